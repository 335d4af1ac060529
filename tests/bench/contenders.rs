//! The tools that are compared, each in a home of its own, and the bare web server.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use actix_web::{App, HttpResponse, HttpServer, web};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::child::{self, Call};
use crate::system::{self, Guard};

pub const BARE_ROLE: &str = "__bare";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Ours,
    Mcporter,
    Mcpc,
}

pub const PEERS: [Tool; 2] = [Tool::Mcporter, Tool::Mcpc];

pub struct Contender {
    pub tool: Tool,
    home: TempDir,
}

impl Contender {
    pub fn new(tool: Tool) -> Self {
        Self::with_servers(tool, 1)
    }

    /// They are named `s`, `s1`, `s2` and so on.
    pub fn with_servers(tool: Tool, count: usize) -> Self {
        let mut entry = json!({"command": std::env::current_exe().unwrap(), "args": [child::ROLE]});
        match tool {
            // So that each call is held to a policy.
            Tool::Ours => {
                (entry["denyTools"], entry["confirmTools"]) = (json!(["drop_*"]), json!(["send_*"]))
            }
            Tool::Mcporter => entry["lifecycle"] = json!("keep-alive"),
            Tool::Mcpc => {}
        }
        let name = |n| if n == 0 { "s".to_owned() } else { format!("s{n}") };
        let mut config =
            json!({"mcpServers": (0..count).map(|n| (name(n), entry.clone())).collect::<Value>()});
        if tool == Tool::Mcporter {
            config["imports"] = json!([]);
        }
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("mcp-configs.json"), config.to_string()).unwrap();
        Self { tool, home }
    }

    pub fn name(&self) -> &'static str {
        match self.tool {
            Tool::Ours => "mcp-on-demand",
            Tool::Mcporter => "mcporter",
            Tool::Mcpc => "mcpc",
        }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Any program, in its environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home());
        command.env("MCP_ON_DEMAND_HOME", self.home()).env("MCP_ON_DEMAND_PORT", "0");
        command.current_dir(self.home()).stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn command(&self, args: &[&str]) -> Command {
        let variable = |name| PathBuf::from(std::env::var_os(name).expect("start this with tests/bench/run"));
        let mut command = self.program(match self.tool {
            Tool::Ours => variable("BINARY"),
            _ => variable("PEERS").join("node_modules/.bin").join(self.name()),
        });
        if self.tool == Tool::Mcporter {
            command.args(["--config", "mcp-configs.json"]);
        }
        command.args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{} {args:?}: {printed}", self.name());
        printed
    }

    /// What a user must run before the first call.
    pub fn prepare(&self) {
        if self.tool == Tool::Mcpc {
            self.run(&["connect", "mcp-configs.json:s", "@s"]);
        }
    }

    pub fn echo(&self, n: usize) {
        let arguments = Call::Echo(n).arguments();
        let printed = self.run(&match self.tool {
            Tool::Ours => ["call", "s", "echo", &arguments],
            Tool::Mcporter => ["call", "s.echo", "--args", &arguments],
            Tool::Mcpc => ["@s", "tools-call", "echo", &arguments],
        });
        assert!(printed.contains(&format!("echo-{n}")), "{}: {printed}", self.name());
    }

    pub fn shut_down(&self) {
        let _ = self
            .command(match self.tool {
                Tool::Ours => &["shutdown"],
                Tool::Mcporter => &["daemon", "stop"],
                Tool::Mcpc => &["close", "@s"],
            })
            .output();
        system::wait_for(|| system::node_processes(self.home()).is_empty().then_some(()));
    }

    /// Starts our daemon, and returns its port and pid.
    pub fn start_daemon(&self) -> (u16, u32) {
        let status: Value = serde_json::from_str(&self.run(&["start"])).unwrap();
        (status["port"].as_u64().unwrap() as u16, status["pid"].as_u64().unwrap() as u32)
    }

    /// Has a peer serve MCP over HTTP, and returns the URL.
    pub fn serve_http(&self) -> (String, Option<Guard>) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = if self.tool == Tool::Mcporter {
            let mut command = self.command(&["serve", "--http", &port.to_string()]);
            Some(Guard(command.stdout(Stdio::null()).spawn().unwrap()))
        } else {
            self.run(&["connect", "mcp-configs.json:s", "@s", "--proxy", &port.to_string()]);
            None
        };
        system::wait_for(|| TcpStream::connect(("127.0.0.1", port)).ok());
        (format!("http://127.0.0.1:{port}{}", if server.is_some() { "/mcp/s" } else { "/" }), server)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// Returns its port.
pub fn start_bare() -> (u16, Guard) {
    let mut server = Guard(system::myself(BARE_ROLE).stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (port.parse().unwrap(), server)
}

/// One worker, as the daemon has. It reads the body, and answers as if to `Call::Echo(0)`.
pub fn serve_bare() {
    let reply = &*format!(r#"{{"success":true,"result":{}}}"#, Call::Echo(0).result()).leak();
    let handler = move |_: web::Bytes| async move { HttpResponse::Ok().body(reply) };
    let server = HttpServer::new(move || App::new().route("/", web::post().to(handler)));
    let server = server.workers(1).bind(("127.0.0.1", 0)).unwrap();
    println!("{}", server.addrs()[0].port());
    actix_web::rt::System::new().block_on(server.run()).unwrap();
}
