//! A home of its own for each test, with a daemon on a free port that ends with the test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Outcome, Running, Value, json, os, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_mcp-on-demand");
pub const SCRIPTED_SERVER: &str = env!("CARGO_BIN_EXE_scripted-server");

pub struct Sandbox {
    root: TempDir,
    pub home: PathBuf,
    /// Passed to every command, and so to a daemon that one starts.
    pub env: Vec<(&'static str, String)>,
    pub(super) agent: ureq::Agent,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = TempDir::with_prefix("mod-test-").unwrap();
        let env = vec![("MCP_ON_DEMAND_PORT", "0".to_owned())];
        Self { home: root.path().join(".mcp-on-demand"), root, env, agent: super::http::agent() }
    }

    /// With one scripted server, `s`.
    pub fn with_server(script: Value, keys: Value) -> Self {
        let sandbox = Self::new();
        sandbox.configure(json!({"s": sandbox.scripted("s", script, keys)}));
        sandbox
    }

    pub fn plain() -> Self {
        Self::with_server(json!({}), json!({}))
    }

    /// The config entry of a scripted server that records to `{name}.record`.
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

    /// The same for one that lists `tools`. Those named like its usual ones behave like them.
    pub fn listing(&self, name: &str, tools: &Value) -> Value {
        let catalog = self.write(&format!("{name}.tools"), tools.to_string());
        self.scripted(name, json!({"catalog": catalog}), json!({}))
    }

    pub fn with_tools(tools: Value) -> Self {
        let sandbox = Self::new();
        sandbox.configure(json!({"s": sandbox.listing("s", &tools)}));
        sandbox
    }

    pub fn configure(&self, servers: Value) {
        self.write_state("mcp-configs.json", servers.to_string());
    }

    pub fn write_state(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(&self.home).unwrap();
        // A new file, so that the daemon never sees half of it.
        let draft = self.write(".draft", content);
        fs::copy(&draft, self.home.join(".draft")).unwrap();
        fs::rename(self.home.join(".draft"), self.home.join(name)).unwrap();
    }

    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Also the directory that commands run in.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Any program, in the sandbox's environment.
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

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(args);
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.run_with(args, |command| command)
    }

    #[track_caller]
    pub fn run_with(&self, args: &[&str], adjust: impl FnOnce(&mut Command) -> &mut Command) -> Outcome {
        Running::start(adjust(&mut self.command(args))).finish()
    }

    /// Starts a call that lasts until [`Self::release`], and returns once the server has it.
    pub fn hold_call(&self, server: &str, tag: &str) -> Running {
        let call =
            self.spawn(&["call", server, "wait", &json!({"tag": tag, "until": self.path(tag)}).to_string()]);
        self.wait_for_record(server, &format!("call wait {tag}"));
        call
    }

    /// What a scripted server says of its own process, asked through the CLI.
    #[track_caller]
    pub fn info(&self, server: &str) -> Value {
        self.run(&["call", server, "info"]).ok().json()["result"]["structuredContent"].clone()
    }

    pub fn release(&self, tag: &str) {
        self.write(tag, "");
    }

    pub fn session(&self) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.home.join("session.json")).ok()?).ok()
    }

    pub fn daemon_pid(&self) -> u32 {
        self.session().unwrap()["pid"].as_u64().unwrap() as u32
    }

    /// The lines of a scripted server's own record that start with `prefix`.
    pub fn recorded(&self, server: &str, prefix: &str) -> Vec<String> {
        let record = fs::read_to_string(self.path(&format!("{server}.record"))).unwrap_or_default();
        record.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_record(&self, server: &str, prefix: &str) {
        wait_until(&format!("{server} to record {prefix}"), || !self.recorded(server, prefix).is_empty());
    }

    /// Every live process that inherited this sandbox's HOME: daemons, servers and their children.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("HOME={} ", self.root().display());
        os::all().into_iter().filter(|&pid| os::strings(pid, "environ").contains(&mark)).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Killing the daemon is enough: the shims end the rest.
        let _ = self
            .command(&["shutdown", "--force"])
            .env("MCP_ON_DEMAND_PORT", "0")
            .env_remove("MCP_ON_DEMAND_URL")
            .output();
    }
}
