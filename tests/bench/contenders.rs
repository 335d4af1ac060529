//! Runs the programs that are compared, each in its own temporary home, and a bare web server as a baseline.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use actix_web::{App, HttpResponse, HttpServer, web};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::child::{self, Call};
use crate::system::{self, KillOnDrop};

/// The argument that makes the benchmark's executable run as the bare web server.
pub const BARE_SUBCOMMAND: &str = "__bare";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Ours,
    Mcporter,
    Mcpc,
}

/// The other products that ours is compared with.
pub const PEERS: [Product; 2] = [Product::Mcporter, Product::Mcpc];

/// One product, with its config in a temporary home. Dropping this shuts down the product's daemon.
pub struct Contender {
    pub product: Product,
    home: TempDir,
}

impl Contender {
    pub fn new(product: Product) -> Self {
        Self::with_servers(product, 1)
    }

    /// Configures `count` servers, named `s`, `s1`, `s2` and so on.
    pub fn with_servers(product: Product, count: usize) -> Self {
        let mut entry = json!({"command": std::env::current_exe().unwrap(), "args": [child::SUBCOMMAND]});
        match product {
            // These rules make the measured time include a policy check.
            Product::Ours => {
                entry["denyTools"] = json!(["drop_*"]);
                entry["confirmTools"] = json!(["send_*"]);
            }
            Product::Mcporter => entry["lifecycle"] = json!("keep-alive"),
            Product::Mcpc => {}
        }
        let name = |n| if n == 0 { "s".to_owned() } else { format!("s{n}") };
        let mut config =
            json!({"mcpServers": (0..count).map(|n| (name(n), entry.clone())).collect::<Value>()});
        if product == Product::Mcporter {
            config["imports"] = json!([]);
        }
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("mcp-configs.json"), config.to_string()).unwrap();
        Self { product, home }
    }

    pub fn name(&self) -> &'static str {
        match self.product {
            Product::Ours => "mcp-on-demand",
            Product::Mcporter => "mcporter",
            Product::Mcpc => "mcpc",
        }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Prepares a command that runs any program in this contender's environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = program_in_home(program, self.home());
        command.env("MCP_ON_DEMAND_HOME", self.home()).env("MCP_ON_DEMAND_PORT", "0");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(match self.product {
            Product::Ours => path_variable("BINARY"),
            _ => path_variable("PEERS").join("node_modules/.bin").join(self.name()),
        });
        if self.product == Product::Mcporter {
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

    /// Runs the command, if any, that a user must run before the first call.
    pub fn prepare(&self) {
        if self.product == Product::Mcpc {
            self.run(&["connect", "mcp-configs.json:s", "@s"]);
        }
    }

    pub fn echo(&self, n: usize) {
        let arguments = Call::Echo(n).arguments();
        let printed = self.run(&match self.product {
            Product::Ours => ["call", "s", "echo", &arguments],
            Product::Mcporter => ["call", "s.echo", "--args", &arguments],
            Product::Mcpc => ["@s", "tools-call", "echo", &arguments],
        });
        assert!(printed.contains(&format!("echo-{n}")), "{}: {printed}", self.name());
    }

    pub fn shut_down(&self) {
        let _ = self
            .command(match self.product {
                Product::Ours => &["shutdown"],
                Product::Mcporter => &["daemon", "stop"],
                Product::Mcpc => &["close", "@s"],
            })
            .output();
        system::wait_for(|| system::node_processes(self.home()).is_empty().then_some(()));
    }

    /// Starts our daemon, and returns its port and pid.
    pub fn start_daemon(&self) -> (u16, u32) {
        let status: Value = serde_json::from_str(&self.run(&["start"])).unwrap();
        (status["port"].as_u64().unwrap() as u16, status["pid"].as_u64().unwrap() as u32)
    }

    /// Makes a peer serve MCP over HTTP. Returns the URL, and the process if it runs in the foreground.
    pub fn serve_http(&self) -> (String, Option<KillOnDrop>) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = if self.product == Product::Mcporter {
            let mut command = self.command(&["serve", "--http", &port.to_string()]);
            Some(KillOnDrop(command.stdout(Stdio::null()).spawn().unwrap()))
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

/// Reads a path that `tests/bench/run` has put in the environment.
pub fn path_variable(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(name).expect("start this with tests/bench/run"))
}

/// Prepares a command that runs in `home`, with telemetry off and none of the user's settings.
pub fn program_in_home(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    command.env("DO_NOT_TRACK", "1").current_dir(home).stdin(Stdio::null()).stderr(Stdio::null());
    command
}

/// Starts the bare web server, and returns its port and process.
pub fn start_bare() -> (u16, KillOnDrop) {
    let mut server =
        KillOnDrop(system::own_executable(BARE_SUBCOMMAND).stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (port.parse().unwrap(), server)
}

/// Runs actix-web with one worker, as the daemon has. The handler reads each request's body, and always sends
/// the reply to `Call::Echo(0)`.
pub fn serve_bare() {
    let reply = &*format!(r#"{{"success":true,"result":{}}}"#, Call::Echo(0).result()).leak();
    let handler = move |_: web::Bytes| async move { HttpResponse::Ok().body(reply) };
    let server = HttpServer::new(move || App::new().route("/", web::post().to(handler)));
    let server = server.workers(1).bind(("127.0.0.1", 0)).unwrap();
    println!("{}", server.addrs()[0].port());
    actix_web::rt::System::new().block_on(server.run()).unwrap();
}
