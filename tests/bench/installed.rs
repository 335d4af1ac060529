//! Measures a cold call to a real npm server: through `npx`, installed in its sandbox, and with no daemon at all.
//! The contenders take turns, so that a busy moment on the machine slows them all.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::report::{self, Samples};
use crate::system::KillOnDrop;

const PACKAGE: &str = "@modelcontextprotocol/server-filesystem@2026.8.31";
const PROGRAM: &str = "node_modules/.bin/mcp-server-filesystem";
const TEXT: &str = "the text of the note";
/// Node's start varies by more than the difference that is measured, so this takes many rounds.
const ROUNDS: usize = 61;

pub fn measure() {
    let setup = Setup::new();
    let mut npx = Samples::default();
    let mut offline_npx = Samples::default();
    let mut installed = Samples::default();
    let mut direct = Samples::default();
    let program = find_program(setup.state.path()).expect("the installed program");
    for round in 0..ROUNDS {
        if round % 4 == 0 {
            setup.time_cold_call("npx", &mut npx);
            setup.time_cold_call("offline-npx", &mut offline_npx);
        }
        // The two swap places, so that neither always follows the other.
        if round % 2 == 0 {
            setup.time_cold_call("installed", &mut installed);
        }
        drop(direct.time(|| setup.call_directly(&program)));
        if round % 2 == 1 {
            setup.time_cold_call("installed", &mut installed);
        }
    }

    let differences = installed.0.iter().zip(&direct.0).map(|(installed, direct)| installed - direct);
    let difference = Samples(differences.collect()).median();
    let npx = npx.show("Cold call through `npx -y`", "ms");
    let offline_npx = offline_npx.show("Cold call through `npx --offline`", "ms");
    let installed = installed.show("Cold call, installed, in its sandbox", "ms");
    direct.show("The same program, started directly", "ms");
    report::show("`npx -y` ÷ installed", npx / installed, "×");
    report::show("`npx --offline` ÷ installed", offline_npx / installed, "×");
    report::show("Installed − directly, round by round", difference, "ms");
}

/// A daemon with three entries for the one package. The user's environment is kept for npm's registry settings.
struct Setup {
    state: TempDir,
    /// The folder that the server serves.
    notes: TempDir,
}

impl Setup {
    fn new() -> Self {
        let setup = Self { state: TempDir::new().unwrap(), notes: TempDir::new().unwrap() };
        let notes = setup.notes.path().to_str().unwrap();
        fs::write(setup.notes.path().join("note"), TEXT).unwrap();
        setup.run(&["add", "npx", "npx", "-y", PACKAGE, notes]);
        setup.run(&["add", "offline-npx", "npx", "--offline", "-y", PACKAGE, notes]);
        setup.run(&["install", "--allow-read", notes, "installed", &format!("npm:{PACKAGE}"), "--", notes]);
        // These calls fill npm's cache and the daemon's cache of tools.
        for server in ["npx", "offline-npx", "installed"] {
            setup.time_cold_call(server, &mut Samples::default());
        }
        setup
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(std::env::var_os("BINARY").expect("start this with tests/bench/run"));
        command.env_remove("MCP_ON_DEMAND_URL").env_remove("MCP_ON_DEMAND_CONFIG");
        command.env("MCP_ON_DEMAND_HOME", self.state.path()).env("MCP_ON_DEMAND_PORT", "0");
        command.args(args).current_dir(&self.notes).stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn arguments(&self) -> Value {
        json!({"path": self.notes.path().join("note")})
    }

    /// Times a call from the command line, and then stops the server.
    fn time_cold_call(&self, server: &str, samples: &mut Samples) {
        let arguments = self.arguments().to_string();
        samples.time(|| assert!(self.run(&["call", server, "read_text_file", &arguments]).contains(TEXT)));
        self.run(&["stop", server]);
    }

    /// Starts the program, makes the handshake, lists the tools and calls one, as a host would.
    fn call_directly(&self, program: &Path) -> KillOnDrop {
        let mut command = Command::new("node");
        command.arg(program).arg(self.notes.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = KillOnDrop(command.spawn().unwrap());
        let mut stdin = server.0.stdin.as_ref().unwrap();
        let mut replies = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let client = json!({"name": "benchmark", "version": "1"});
        let handshake = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        let call = json!({"name": "read_text_file", "arguments": self.arguments()});
        let mut reply = String::new();
        for message in [
            json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": handshake}),
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
            json!({"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": call}),
        ] {
            stdin.write_all(format!("{message}\n").as_bytes()).unwrap();
            if message.get("id").is_some() {
                reply = replies.next().unwrap().unwrap();
            }
        }
        assert!(reply.contains(TEXT), "{reply}");
        server
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        let _ = self.command(&["shutdown"]).output();
    }
}

/// Searches `folder` and those below it for the installed program.
fn find_program(folder: &Path) -> Option<PathBuf> {
    let program = folder.join(PROGRAM);
    if program.exists() {
        return Some(program);
    }
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| find_program(&entry.path()))
}
