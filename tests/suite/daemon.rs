//! Starting, finding, replacing and ending the daemon.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::support::*;

fn with_default_port(port: u16) -> Fixture {
    Fixture::plain().set("MCP_ON_DEMAND_PORT", "").set("TEST_DEFAULT_PORT", port)
}

#[test]
fn twenty_first_commands_start_one_daemon_despite_stale_files() {
    let fixture = Fixture::plain();
    for stale in ["manager.lock", "manager.sock", "daemon.lock", "token"] {
        fixture.write_state(stale, "1");
    }
    fixture.write_state("session.json", "{\"port\":");
    let commands: Vec<_> = (0..20).map(|_| fixture.spawn(&["call", "s", "info"])).collect();
    let pids: Vec<_> =
        commands.into_iter().map(|command| command.finish().structured()["pid"].clone()).collect();
    assert!(pids.iter().all(|pid| *pid == pids[0]));
    wait_until("one daemon and one server", || fixture.processes().len() == 2);
}

#[test]
fn the_daemon_inherits_no_descriptor_session_or_directory_from_its_starter() {
    let fixture = Fixture::plain();
    // `finish` waits for the end of stdout, which descriptor 7 is a copy of.
    RunningCommand::start(fixture.program("sh").args(["-c", r#""$0" start s 7>&1"#, BINARY])).finish().ok();
    let daemon = procfs::process::Process::new(fixture.daemon_pid().cast_signed()).unwrap();
    assert_eq!(daemon.stat().unwrap().session, daemon.pid);
    assert_eq!(daemon.cwd().unwrap(), std::path::Path::new("/"));
}

#[test]
fn sigterm_lets_calls_finish_and_a_later_command_gets_a_new_daemon() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "1m");
    let manager = fixture.spawn(&["manager"]);
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    fixture.run(&["manager"]).fails(3, "running already");
    let held = fixture.hold_call("s", "held");
    os::signal(manager.pid(), os::Signal::TERM);
    wait_until("the drain", || !fixture.home.join("manager.sock").exists());
    let later = fixture.spawn(&["call", "s", "echo"]);

    fixture.release("held");
    held.finish().ok();
    assert_contains(manager.finish().ok().stderr, "listening on");
    later.finish().ok();
    assert_eq!((fixture.recorded("s", "start").len(), fixture.recorded("s", "eof").len()), (2, 1));
}

#[test]
fn a_call_that_outlasts_the_drain_has_an_unknown_outcome() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "100ms");
    let held = fixture.hold_call("s", "held");
    fixture.run(&["shutdown"]).ok();
    held.finish().fails(5, "s was stopped on request while running wait");
}

#[test]
fn a_taken_port_is_avoided_by_default_and_an_error_when_chosen() {
    let first = Fixture::plain();
    let taken = first.port();
    let second = with_default_port(taken);
    let started = second.run(&["start"]).ok();
    assert_contains(
        started.stderr,
        &format!("Port {taken} is taken, so the daemon listens on {}", second.url()),
    );
    assert_ne!(second.pid_of("s"), first.pid_of("s"));

    let third = Fixture::new().set("MCP_ON_DEMAND_PORT", taken);
    third.run(&["list"]).fails(3, &format!("Cannot listen on 127.0.0.1 port {taken}"));
    third.run(&["shutdown"]).ok();
    assert!(os::is_alive(first.daemon_pid()));
}

#[test]
fn a_running_node_daemon_blocks_the_start_until_shutdown_stops_it() {
    // This thread answers as the Node daemon does, and a child stands in for its process.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let fixture = with_default_port(listener.local_addr().unwrap().port());
    let node = RunningCommand::start(&mut std::process::Command::new(SCRIPTED_SERVER));
    let pid = node.pid();
    let answering = std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(stream.try_clone().unwrap());
            let head: Vec<_> =
                request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            if head[0].starts_with("POST / ") {
                assert_eq!(
                    serde_json::Deserializer::from_reader(request)
                        .into_iter::<Value>()
                        .next()
                        .unwrap()
                        .unwrap(),
                    json!({"action": "shutdown"})
                );
                return drop(node);
            }
            let body = json!({"status": "ok", "pid": pid, "uptime": 1, "activeSessions": []}).to_string();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                body.len()
            )
            .unwrap();
        }
    });
    fixture.run(&["list"]).fails(3, &format!("The Node version of mcp-on-demand is running (pid {pid}"));
    fixture.run(&["shutdown"]).ok();
    assert!(!os::is_alive(pid));
    answering.join().unwrap();
}

#[test]
fn a_newer_cli_replaces_only_an_idle_daemon_that_a_cli_started() {
    let fixture = Fixture::plain();
    let as_version = |version: &str, args: &[&str]| {
        fixture.run_with(args, |command| command.env("TEST_VERSION", version)).ok()
    };
    as_version("1.9.0", &["start", "s"]);
    let old = fixture.daemon_pid();
    assert_contains(
        as_version("1.10.0", &["list"]).stderr,
        "The daemon is version 1.9.0 and this command 1.10.0",
    );
    as_version("1.9.0", &["stop", "s"]);
    assert_contains(as_version("1.8.0", &["list"]).stderr, "version 1.9.0");
    as_version("1.10.0", &["status"]);
    assert_eq!(
        fixture.daemon_pid(),
        old,
        "a busy daemon stays, and neither an older CLI nor status replaces one"
    );

    assert_eq!(as_version("1.10.0", &["call", "s", "echo"]).stderr, "");
    os::wait_for_exit(&[old]);
    assert_eq!(fixture.recorded("s", "call echo").len(), 1);

    fixture.run(&["shutdown"]).ok();
    let manager = fixture.spawn(&["manager"]);
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    assert_contains(as_version("99.0.0", &["list"]).stderr, "To switch");
    assert_eq!(fixture.daemon_pid(), manager.pid());
}
