//! The main job, on every system. The rest of the suite looks into `/proc`, and runs only on Linux.

#![allow(clippy::unwrap_used, reason = "this is how tests fail")]

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

struct Home(TempDir);

/// Beside the folder of this test, so that it is found under Wine too.
fn built(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.ancestors().nth(2).unwrap().join(name.to_owned() + std::env::consts::EXE_SUFFIX)
}

fn is_under_wine() -> bool {
    cfg!(windows) && std::env::var_os("WINEPREFIX").is_some()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(target_os = "linux")]
fn is_alive(pid: u64) -> bool {
    procfs::process::Process::new(pid as i32).and_then(|it| it.stat()).is_ok_and(|stat| stat.state != 'Z')
}

#[cfg(not(target_os = "linux"))]
fn is_alive(pid: u64) -> bool {
    let (mut system, pid) = (sysinfo::System::new().unwrap(), sysinfo::Pid::from_u32(pid as u32));
    system.refresh_processes(sysinfo::ProcessesToUpdate::All, true);
    system.process(pid).is_some_and(|it| it.status() != sysinfo::ProcessStatus::Zombie)
}

impl Home {
    fn new() -> Self {
        Self::with(
            &json!({"command": built("scripted-server"), "args": [r#"{"stubborn":true}"#], "stopTimeout": "100ms"}),
        )
    }

    /// As the server `s`.
    fn with(entry: &Value) -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("state/mcp-configs.json", &json!({"s": entry}).to_string());
        home
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
        path
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(built("mcp-on-demand"));
        command
            .args(args)
            .current_dir(&self.0)
            .env_remove("MCP_ON_DEMAND_URL")
            .env_remove("MCP_ON_DEMAND_CONFIG");
        command.env("MCP_ON_DEMAND_HOME", self.0.path().join("state")).env("MCP_ON_DEMAND_PORT", "0");
        command
    }

    /// It waits for the ends of the pipes, so it notices a daemon that keeps one open.
    fn output(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> String {
        let output = self.output(args);
        assert!(output.status.success(), "{args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(args)).unwrap()
    }

    #[track_caller]
    fn structured(&self, args: &[&str]) -> Value {
        self.json(&[&["call", "s"], args].concat())["result"]["structuredContent"].take()
    }

    /// The server, a child of it, and a grandchild whose parent is gone.
    fn family(&self) -> Vec<u64> {
        let spawn = |kind| self.run(&["call", "s", "spawn", kind, "--text"]).trim().parse().unwrap();
        let family = vec![
            self.structured(&["info"])["pid"].as_u64().unwrap(),
            spawn("kind=plain"),
            spawn("kind=double-fork"),
        ];
        assert!(family.iter().copied().all(is_alive));
        family
    }

    fn http(&self, request_line: &str, headers: &str, body: &str) -> String {
        let port = self.json(&["start"])["port"].as_u64().unwrap() as u16;
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        let head = format!("host: localhost\r\nconnection: close\r\n{headers}content-length: {}", body.len());
        stream.write_all(format!("{request_line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.output(&["shutdown", "--force"]);
    }
}

#[test]
fn a_call_starts_the_daemon_and_the_demo_and_shutdown_ends_them() {
    let home = Home::new();
    assert_eq!(home.run(&["call", "demo", "echo", "message=héllo", "--text"]), "héllo\n");
    assert_eq!(home.run(&["call", "demo", "add", "a=2", "b=3", "--jq", ". * 2"]), "10\n");
    let status = home.json(&["status", "--json"]);
    home.run(&["shutdown"]);
    assert!(
        [&status["pid"], &status["details"][0]["pid"]].iter().all(|pid| !is_alive(pid.as_u64().unwrap()))
    );
    assert!(!home.output(&["status"]).status.success());
}

#[test]
fn commands_that_race_share_one_daemon() {
    let home = Home::new();
    let pids: Vec<_> = std::thread::scope(|scope| {
        let calls: Vec<_> =
            (0..4).map(|_| scope.spawn(|| home.structured(&["info"])["pid"].take())).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    assert!(pids.iter().all(|pid| pid.is_u64() && *pid == pids[0]), "{pids:?}");
}

#[test]
fn the_owner_needs_no_token_and_sees_memory_and_savings() {
    let home = Home::new();
    let call = r#"{"action":"call","mcpName":"s","toolName":"echo"}"#;
    assert!(home.http("POST /", "", call).contains(r#"{"success":true"#));
    assert!(home.http("POST /", "authorization: Bearer wrong\r\n", call).starts_with("HTTP/1.1 401"));
    for series in [
        "session_memory_bytes{server=\"s\"} ",
        "catalog_tokens{server=\"s\"} ",
        "\nprocess_start_time_seconds ",
    ] {
        wait_until(|| {
            home.http("GET /metrics", "", "")
                .split_once(series)
                .is_some_and(|(_, value)| !value.starts_with('0'))
        });
    }
}

#[test]
fn no_process_outlives_a_stop_a_crash_or_a_killed_daemon() {
    let home = Home::new();
    for end in [&["stop", "s"][..], &["call", "s", "crash"], &["shutdown", "--force"]] {
        let family = home.family();
        home.output(end);
        wait_until(|| !family.iter().copied().any(is_alive));
    }
}

#[test]
fn files_large_results_and_edits_get_through() {
    let home = Home::new();
    let absolute = home.write("a note", "its text").to_string_lossy().replace('\\', "/");
    for path in ["./a note".to_owned(), format!("/{}", absolute.trim_start_matches('/')), absolute] {
        assert_eq!(home.structured(&["echo", &format!("text=file://{path}")])["text"], "its text");
    }
    assert_eq!(home.run(&["call", "s", "big", "bytes:=3000000", "--text", "--full"]).trim().len(), 3_000_000);
    // Wine 8 cannot replace a file that is open, as Windows 10 can.
    let _reader =
        (!is_under_wine()).then(|| fs::File::open(home.0.path().join("state/mcp-configs.json")).unwrap());
    home.run(&["add", "t", "--", built("scripted-server").to_str().unwrap()]);
    assert!(home.run(&["tools", "t"]).contains("echo"));
}

#[test]
fn a_server_gets_its_variables_and_a_commands_output_and_no_others() {
    let env = json!({"GIVEN": "${cmd:echo one&& echo two}", "MINE": "${MY_SECRET}"});
    let home = Home::with(&json!({"command": built("scripted-server"), "env": env}));
    let output = home.command(&["call", "s", "info"]).env("MY_SECRET", "x").output().unwrap();
    let env = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["result"]["structuredContent"]["env"];
    assert_eq!(env["GIVEN"].as_str().unwrap().lines().collect::<Vec<_>>(), ["one", "two"]);
    assert!(env["MINE"] == "x" && env["MY_SECRET"].is_null() && env["PATH"].is_string(), "{env}");
}

#[test]
fn a_projects_server_runs_once_it_is_trusted() {
    let home = Home::new();
    home.write(".mcp.json", &json!({"mcpServers": {"p": {"command": built("scripted-server")}}}).to_string());
    assert!(!home.output(&["call", "p", "echo"]).status.success());
    home.run(&["trust"]);
    home.run(&["call", "p", "echo"]);
}

#[test]
fn a_host_is_served_on_stdio() {
    let home = Home::new();
    let mut bridge =
        home.command(&["mcp", "s"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"a": 1}}});
    writeln!(bridge.stdin.take().unwrap(), "{call}").unwrap();
    let reply: Value = serde_json::from_slice(&bridge.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(reply["result"]["structuredContent"], json!({"a": 1}));
}

#[test]
#[cfg(windows)]
fn a_cmd_launcher_is_found_on_the_path_and_its_arguments_stay_text() {
    let mut args = vec!["{}", "a b", "one&echo>injected", "x|y"];
    // Wine's cmd does not know the escape that the real one takes for this.
    args.extend((!is_under_wine()).then_some("100%PATH%"));
    let home = Home::with(&json!({"command": "launcher", "args": args}));
    home.write("bin/launcher", "#!/bin/sh");
    home.write("bin/launcher.cmd", &format!("@\"{}\" %*\r\n", built("scripted-server").display()));
    let output =
        home.command(&["call", "s", "info"]).env("Path", home.0.path().join("bin")).output().unwrap();
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(reply["result"]["structuredContent"]["args"], json!(args[1..]));
    assert!(!home.0.path().join("injected").exists());
}
