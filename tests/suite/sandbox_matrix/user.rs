//! An unprivileged user with a scratch home and a daemon.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::kernel::Kernel;
use crate::support::*;

/// The user that a test acts as if it runs as root. Otherwise the test acts as whoever runs it.
pub const UID: u32 = 61010;

pub struct User {
    daemon: Option<RunningCommand>,
    pub home: Fixture,
    /// Holds the two binaries, because the user may be unable to read the checkout.
    programs: TempDir,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl User {
    pub fn new() -> Self {
        let home = Fixture::new();
        let programs = TempDir::with_prefix("mod-programs-").unwrap();
        fs::set_permissions(programs.path(), PermissionsExt::from_mode(0o755)).unwrap();
        for (binary, name) in [(BINARY, "mcp-on-demand"), (SCRIPTED_SERVER, "scripted-server")] {
            let copy = programs.path().join(name);
            if fs::hard_link(binary, &copy).is_err() {
                RunningCommand::start(home.program("cp").arg(binary).arg(copy)).finish().ok();
            }
        }
        Self { daemon: None, home, programs }
    }

    pub fn binary(&self) -> PathBuf {
        self.programs.path().join("mcp-on-demand")
    }

    /// Builds the entry of a scripted server that has the probing tools. `keys` holds the entry's other keys.
    pub fn probing_server(&self, mut script: Value, mut keys: Value) -> Value {
        script["probes"] = json!(true);
        keys["command"] = json!(self.programs.path().join("scripted-server"));
        keys["args"] = json!([script.to_string()]);
        keys
    }

    /// Prepares a command that runs as this user.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.home.program(program);
        if is_root() {
            command.uid(UID).gid(UID);
        }
        command
    }

    /// Gives the user all that the test has put in the home.
    pub fn take_ownership(&self) {
        if is_root() {
            let mut chown = self.home.program("chown");
            chown.args(["--recursive", "--no-dereference", &format!("{UID}:{UID}")]).arg(self.home.root());
            RunningCommand::start(&mut chown).finish().ok();
        }
    }

    pub fn start_daemon(&mut self, kernel: Kernel) {
        self.start_daemon_with(kernel, self.program(self.binary()).arg("manager"));
    }

    /// Starts the daemon with a command that becomes the daemon's process.
    pub fn start_daemon_with(&mut self, kernel: Kernel, command: &mut Command) {
        self.take_ownership();
        let daemon = kernel.start(command);
        wait_until("the daemon", || {
            assert!(os::is_alive(daemon.pid()), "the daemon ended: {}", daemon.stderr_so_far());
            self.home.session_file().is_some_and(|session| session["pid"] == daemon.pid())
        });
        self.daemon = Some(daemon);
    }

    /// Posts an action with a token, and returns the reply.
    pub fn post_as(&self, token: &str, request: Value) -> Value {
        let bearer = format!("Bearer {token}");
        let (status, body) = self.home.post_raw(&[("authorization", &bearer)], request.to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Posts an action as the daemon's owner, and returns the reply.
    pub fn post(&self, request: Value) -> Value {
        self.post_as(self.home.read_state("token").trim(), request)
    }

    pub fn call(&self, server: &str, tool: &str, args: Value) -> Value {
        self.post(json!({"action": "call", "mcpName": server, "toolName": tool, "args": args}))
    }

    #[track_caller]
    pub fn stop(&self, server: &str) {
        let reply = self.post(json!({"action": "stop", "mcpName": server}));
        assert_eq!(reply["success"], true, "{reply}");
    }

    /// Returns the server's session from the reply to `list`, or null if the server is stopped.
    pub fn session_status(&self, server: &str) -> Value {
        let list = self.post(json!({"action": "list"}));
        let mut sessions = list["details"].as_array().unwrap().iter();
        sessions.find(|session| session["name"] == server).cloned().unwrap_or_default()
    }

    /// Returns the pid that the server has outside its sandbox, and starts the server if it is stopped.
    #[track_caller]
    pub fn pid_of(&self, server: &str) -> u32 {
        let reply = self.call(server, "echo", json!({}));
        assert_eq!(reply["success"], true, "{reply}");
        self.session_status(server)["pid"].as_u64().unwrap() as u32
    }

    /// Returns the shim that this process runs under.
    pub fn shim_of(&self, mut pid: u32) -> u32 {
        while os::parent(pid) != self.home.daemon_pid() {
            pid = os::parent(pid);
        }
        pid
    }
}
