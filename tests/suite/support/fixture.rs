//! Gives each test a temporary home directory, and a daemon on a free port that stops when the test ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{CommandOutput, RunningCommand, Value, json, os, wait_until};

/// The path of the binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_mcp-on-demand");
/// The path of the MCP server in `tests/scripted-server`, which misbehaves on request.
pub const SCRIPTED_SERVER: &str = env!("CARGO_BIN_EXE_scripted-server");

const WITHOUT_TOKENIZER: &str = "TEST_WITHOUT_TOKENIZER";

/// A temporary `HOME` to run commands in. The first command that needs a daemon starts one.
pub struct Fixture {
    root: TempDir,
    /// The daemon's state directory, which is `.mcp-on-demand` under [`Self::root`] by default.
    pub home: PathBuf,
    /// Environment variables for every command. A daemon inherits them from the command that starts it.
    pub env: Vec<(&'static str, String)>,
    pub(super) agent: ureq::Agent,
}

impl Fixture {
    /// Creates a fixture with no configured servers.
    pub fn new() -> Self {
        let root = TempDir::with_prefix("mod-test-").unwrap();
        let env = vec![("MCP_ON_DEMAND_PORT", "0".to_owned()), (WITHOUT_TOKENIZER, "1".to_owned())];
        Self { home: root.path().join(".mcp-on-demand"), root, env, agent: super::http::agent() }
    }

    /// Creates a fixture with one scripted server named `s`. See [`Self::scripted`] for the arguments.
    pub fn with_server(script: Value, keys: Value) -> Self {
        let fixture = Self::new();
        fixture.configure(json!({"s": fixture.scripted("s", script, keys)}));
        fixture
    }

    /// Creates a fixture with one well-behaved scripted server named `s`.
    pub fn plain() -> Self {
        Self::with_server(json!({}), json!({}))
    }

    /// Creates a fixture with a well-behaved scripted server of each name.
    pub fn with_servers(names: &[&str]) -> Self {
        let fixture = Self::new();
        let entry = |&name| (name, fixture.scripted(name, json!({}), json!({})));
        fixture.configure(names.iter().map(entry).collect());
        fixture
    }

    /// Creates a fixture with one remote server. `keys` holds further keys of its entry.
    pub fn with_remote(name: &str, url: &str, mut keys: Value) -> Self {
        let fixture = Self::new();
        keys["url"] = json!(url);
        fixture.configure(json!({name: keys}));
        fixture
    }

    /// Builds the config entry of a scripted server, which records what it receives in `{name}.record`.
    /// `script` sets the server's behaviour, and `keys` holds further keys of the entry, such as timeouts.
    pub fn scripted(&self, name: &str, mut script: Value, mut keys: Value) -> Value {
        script["record"] = json!(self.path(&format!("{name}.record")));
        for key in ["failWhile", "holdWhile", "flapWhile"] {
            if let Some(file) = script[key].as_str() {
                script[key] = json!(self.path(file));
            }
        }
        keys["command"] = json!(SCRIPTED_SERVER);
        keys["args"] = json!([script.to_string()]);
        keys
    }

    /// Builds the config entry of a scripted server that lists `tools` in place of its built-in tools. A tool
    /// that has the name of a built-in tool behaves like that tool.
    pub fn scripted_with_tools(&self, name: &str, tools: &Value) -> Value {
        let catalog = self.write(&format!("{name}.tools"), tools.to_string());
        self.scripted(name, json!({"catalog": catalog}), json!({}))
    }

    /// Creates a fixture with one scripted server named `s` that lists `tools`.
    pub fn with_tools(tools: Value) -> Self {
        let fixture = Self::new();
        fixture.configure(json!({"s": fixture.scripted_with_tools("s", &tools)}));
        fixture
    }

    /// Replaces `mcp-configs.json` with these servers.
    pub fn configure(&self, servers: Value) {
        self.write_state("mcp-configs.json", servers.to_string());
    }

    /// Writes a file in the daemon's state directory.
    pub fn write_state(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(&self.home).unwrap();
        // Renaming is atomic, so the daemon never sees a half-written file.
        let draft = self.write(".draft", content);
        fs::copy(&draft, self.home.join(".draft")).unwrap();
        fs::rename(self.home.join(".draft"), self.home.join(name)).unwrap();
    }

    /// Saves a workflow in the daemon's workflows folder.
    pub fn write_workflow(&self, name: &str, workflow: &Value) {
        self.write(&format!(".mcp-on-demand/workflows/{name}.json"), workflow.to_string());
    }

    /// Reads a file in the daemon's state directory.
    #[track_caller]
    pub fn read_state(&self, name: &str) -> String {
        fs::read_to_string(self.home.join(name)).unwrap()
    }

    /// Returns the text of `mcp-configs.json`.
    #[track_caller]
    pub fn config_text(&self) -> String {
        self.read_state("mcp-configs.json")
    }

    /// Parses `mcp-configs.json`, which must have no comments.
    pub fn config(&self) -> Value {
        serde_json::from_str(&self.config_text()).unwrap()
    }

    /// Returns the complete lines of the audit log so far.
    pub fn audit_lines(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.home.join("audit.jsonl")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Sets an environment variable for every later command.
    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Lets the daemon count tokens, as it always does outside the tests. Counting is otherwise off, because
    /// loading the tokenizer for each test would double the suite's work.
    pub fn counting_tokens(mut self) -> Self {
        self.env.retain(|(name, _)| *name != WITHOUT_TOKENIZER);
        self
    }

    /// Returns the temporary directory, which is the `HOME` and the working directory of every command.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Returns the absolute path of a file under [`Self::root`].
    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes a file under [`Self::root`], creating its directories, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Deletes a file under [`Self::root`].
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Prepares a command that runs any program in the fixture's environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.root());
        if self.home != self.path(".mcp-on-demand") {
            command.env("MCP_ON_DEMAND_HOME", &self.home);
        }
        command.envs(self.env.iter().cloned()).current_dir(self.root());
        command
    }

    /// Prepares an `mcp-on-demand` command with these arguments.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(args);
        command
    }

    /// Starts `mcp-on-demand` with these arguments, without waiting for it.
    pub fn spawn(&self, args: &[&str]) -> RunningCommand {
        RunningCommand::start(&mut self.command(args))
    }

    /// Runs `mcp-on-demand` with these arguments, and waits for it to exit.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> CommandOutput {
        self.run_with(args, |command| command)
    }

    /// Runs a command like [`Self::run`] in a folder under [`Self::root`], which is created if it is missing.
    #[track_caller]
    pub fn run_in(&self, folder: impl AsRef<Path>, args: &[&str]) -> CommandOutput {
        let folder = self.root().join(folder);
        fs::create_dir_all(&folder).unwrap();
        self.run_with(args, |command| command.current_dir(folder))
    }

    /// Runs a command like [`Self::run`], after `adjust` has changed it.
    #[track_caller]
    pub fn run_with(
        &self,
        args: &[&str],
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> CommandOutput {
        RunningCommand::start(adjust(&mut self.command(args))).finish()
    }

    /// Starts a call that stays in flight until [`Self::release`] is called with the same tag. Returns once
    /// the server has received the call.
    pub fn hold_call(&self, server: &str, tag: &str) -> RunningCommand {
        let call =
            self.spawn(&["call", server, "wait", &json!({"tag": tag, "until": self.path(tag)}).to_string()]);
        self.wait_for_record(server, &format!("call wait {tag}"));
        call
    }

    /// Calls a scripted server's `info` tool through the CLI. The result has its pid, arguments and
    /// environment.
    #[track_caller]
    pub fn info(&self, server: &str) -> Value {
        self.run(&["call", server, "info"]).structured()
    }

    /// Lets the call that [`Self::hold_call`] started with this tag finish.
    pub fn release(&self, tag: &str) {
        self.write(tag, "");
    }

    /// Reads `session.json`, where a running daemon records its pid and port.
    pub fn session_file(&self) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.home.join("session.json")).ok()?).ok()
    }

    /// Returns the daemon's pid. Panics if there is no `session.json`.
    pub fn daemon_pid(&self) -> u32 {
        self.session_file().unwrap()["pid"].as_u64().unwrap() as u32
    }

    /// Returns the lines that start with `prefix` in a scripted server's record of what it received.
    pub fn recorded(&self, server: &str, prefix: &str) -> Vec<String> {
        let record = fs::read_to_string(self.path(&format!("{server}.record"))).unwrap_or_default();
        record.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
    }

    /// Waits until a scripted server has recorded a line that starts with `prefix`.
    #[track_caller]
    pub fn wait_for_record(&self, server: &str, prefix: &str) {
        wait_until(&format!("{server} to record {prefix}"), || !self.recorded(server, prefix).is_empty());
    }

    /// Returns every running process that inherited this fixture's `HOME`: daemons, servers and their
    /// children.
    pub fn processes(&self) -> Vec<u32> {
        let home_variable = format!("HOME={} ", self.root().display());
        os::all()
            .into_iter()
            .filter(|&pid| os::read_proc_file(pid, "environ").contains(&home_variable))
            .collect()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // Killing the daemon is enough: each server's shim then kills that server's processes.
        let _ = self
            .command(&["shutdown", "--force"])
            .env("MCP_ON_DEMAND_PORT", "0")
            .env_remove("MCP_ON_DEMAND_URL")
            .output();
    }
}
