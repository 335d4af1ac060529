//! Faults of the daemon and of its machine. The tests with a really full or read-only disk need root, and are in
//! `real::disks`.

use std::fs;
use std::io::Read;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

#[test]
fn a_panic_in_a_session_actor_fails_only_its_calls_in_flight() {
    let fixture = Fixture::new();
    let trigger = fixture.path("panic");
    let fixture = fixture.set("TEST_PANIC_FILE", trigger.display());
    fixture.configure(
        ["s", "other"].map(|name| (name, fixture.scripted(name, json!({}), json!({})))).into_iter().collect(),
    );
    let (doomed, spared) = (fixture.hold_call("s", "doomed"), fixture.hold_call("other", "spared"));
    let (daemon, server) = (fixture.daemon_pid(), fixture.pid_of("s"));

    fixture.write("panic", "");
    let unsent = fixture.run(&["call", "s", "echo"]).ok().json();
    assert_contains(unsent["notice"].as_str().unwrap(), "internal error");
    doomed.finish().fails(5, "internal error");
    assert!(!os::is_alive(server));
    fixture.release("spared");
    spared.finish().ok();
    assert_eq!(fixture.daemon_pid(), daemon);
    assert_contains(fixture.run(&["logs"]).ok().stdout, "a test asked for this panic");
}

#[test]
fn health_fails_once_the_supervisor_has_died_and_a_shutdown_still_stops_the_servers() {
    let fixture = Fixture::plain();
    let trigger = fixture.path("panic");
    let fixture = fixture.set("TEST_PANIC_FILE", trigger.display());
    let pid = fixture.pid_of("s");
    assert_eq!(fixture.get("/health", &[]).0, 200);

    fixture.write("panic", "");
    fixture.post(json!({"action": "stop", "mcpName": "s"}));
    assert_eq!(fixture.get("/health", &[]).0, 503);
    assert_error(&fixture.call("demo", "echo", json!({"message": "hi"})), "unavailable", "internal error");
    assert_eq!(fixture.session_status("s")["pid"], pid);

    fixture.run(&["shutdown"]).ok();
    os::wait_for_exit(&[pid]);
    fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
}

#[test]
fn logs_that_cannot_be_written_fail_no_call() {
    let fixture = Fixture::plain();
    fs::create_dir(fixture.home.join("logs")).unwrap();
    for log in ["daemon.log", "server-s.log"] {
        std::os::unix::fs::symlink("/dev/full", fixture.home.join("logs").join(log)).unwrap();
    }
    fixture.run(&["call", "s", "stderr", r#"{"line":"lost\n","times":50000}"#]).ok();
    fs::remove_file(fixture.home.join("logs/daemon.log")).unwrap();
    wait_until("the loss to be reported", || {
        fixture.run(&["logs"]).ok().stdout.contains("log lines were dropped")
    });
}

#[test]
fn a_daemon_whose_folder_is_deleted_finishes_its_calls_and_exits() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "1m");
    let held = fixture.hold_call("s", "held");
    let old = [fixture.daemon_pid(), fixture.pid_of("s")];
    wait_until("the folder to go", || fs::remove_dir_all(&fixture.home).is_ok());
    fixture.run(&["call", "demo", "echo", r#"{"message":"hi"}"#]).ok();
    let successor = fixture.daemon_pid();

    fixture.release("held");
    held.finish().ok();
    os::wait_for_exit(&old);
    assert_contains(fixture.run(&["status"]).ok().stdout, &format!("PID: {successor}\n"));
    assert_eq!(fixture.daemon_pid(), successor, "the old daemon leaves the new one's files alone");
}

#[test]
fn an_unusable_state_folder_is_named() {
    let mut fixture = Fixture::new();
    fixture.home = fixture.write("file", "").join("home");
    fixture.run(&["list"]).fails(3, &format!("Cannot use the state folder {}", fixture.home.display()));
}

#[test]
fn a_very_long_home_path_works() {
    let mut fixture = Fixture::new();
    fixture.home = fixture.path(&vec!["long".repeat(50); 8].join("/"));
    fixture.run(&["call", "demo", "echo", r#"{"message":"hi"}"#]).ok();
    fixture.run(&["status"]).ok();
}

#[test]
fn running_out_of_descriptors_refuses_new_work_until_some_are_free() {
    let fixture = Fixture::plain().counting_tokens();
    let pid = fixture.pid_of("s");
    let daemon = fixture.daemon_pid();
    wait_until("the tokenizer to exit", || {
        fixture.metric("catalog_tokens", &[]).is_some() && os::descendants(daemon).len() == 2
    });
    let limit = |current| {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        prlimit(Pid::from_raw(daemon.cast_signed()), Resource::Nofile, Rlimit { current, maximum })
            .unwrap()
            .current
    };
    let before = limit(Some(0));
    // This call uses the connection that is open already.
    assert_eq!(fixture.pid_of("s"), pid);
    assert_error(&fixture.call("demo", "echo", json!({})), "start_failed", "Too many open files");
    let waiting = fixture.spawn(&["call", "s", "echo"]);
    limit(before);
    waiting.finish().ok();
    fixture.run(&["start", "demo"]).ok();
}

#[test]
fn many_silent_connections_lock_out_neither_the_cli_nor_a_start() {
    let fixture = Fixture::plain();
    RunningCommand::start(fixture.program("sh").args(["-c", r#"ulimit -n 64; "$0" start"#, BINARY]))
        .finish()
        .ok();
    let connections: Vec<_> = (0..100).map(|_| fixture.send_bytes("POST / HT")).collect();
    fixture.run(&["call", "s", "echo"]).ok();
    drop(connections);
    assert_eq!(fixture.get("/health", &[]).0, 200);
}

#[test]
fn stalled_clients_are_dropped_and_hold_up_no_one() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_STALL_TIMEOUT", "1s");
    let connections = || {
        let daemon = procfs::process::Process::new(fixture.daemon_pid().cast_signed()).unwrap();
        let is_socket = |target| matches!(target, procfs::process::FDTarget::Socket(_));
        daemon
            .fd()
            .unwrap()
            .flatten()
            .map(|file| file.target)
            .filter(|target| is_socket(target.clone()))
            .count()
    };
    fixture.run(&["start", "s"]).ok();
    let before = connections();

    let mut half_a_body =
        fixture.send_bytes("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{");
    let _half_a_head = fixture.send_bytes("POST / HT");
    let _half_a_second_head = fixture.send_bytes("GET /health HTTP/1.1\r\nhost: localhost\r\n\r\nGET /hea");
    let _not_reading = fixture.post_unread(
        &json!({"action": "call", "mcpName": "s", "toolName": "big", "args": {"bytes": 30 << 20}}),
    );
    fixture.wait_for_record("s", "call big");
    fixture.run(&["call", "s", "echo"]).ok();

    let mut response = String::new();
    half_a_body.read_to_string(&mut response).unwrap();
    assert_contains(response, "stall_timeout");
    wait_until("all four to be dropped", || connections() <= before);
}

#[test]
fn a_pause_of_the_whole_machine_times_nothing_out() {
    let fixture = Fixture::with_server(json!({}), json!({"callTimeout": "2s"}))
        .set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "1m");
    let paused = [fixture.pid_of("s"), fixture.daemon_pid()];
    let held = fixture.hold_call("s", "held");
    paused.into_iter().for_each(os::freeze);
    Fixture::new().run(&["call", "demo", "wait", r#"{"seconds":4}"#]).ok();
    for pid in paused {
        os::signal(pid, os::Signal::CONT);
    }
    assert_eq!(fixture.session_status("s")["inFlight"], 1);
    fixture.release("held");
    held.finish().ok();
}

#[test]
fn servers_still_start_after_the_binary_is_replaced_or_deleted() {
    let fixture = Fixture::plain().counting_tokens();
    let installed = fixture.path("installed");
    // Another process makes the copy, because a file that this one had open for writing might not run yet.
    RunningCommand::start(fixture.program("cp").arg(BINARY).arg(&installed)).finish().ok();
    RunningCommand::start(fixture.program(&installed).arg("start")).finish().ok();
    fs::remove_file(&installed).unwrap();
    fixture.run(&["call", "s", "echo"]).ok();
    fixture.write("installed", "not a program");
    fixture.run(&["call", "demo", "echo", r#"{"message":"hi"}"#]).ok();
    wait_for("a token count", || fixture.metric("catalog_tokens", &[("server", "demo")]));
}

#[test]
fn commands_to_a_hung_daemon_time_out_and_force_ends_it() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "2s");
    fixture.run(&["call", "s", "wait", r#"{"ms":3000}"#]).ok();
    let (server, daemon) = (fixture.pid_of("s"), fixture.daemon_pid());
    os::freeze(daemon);
    let [call, shutdown, status] =
        [&["call", "s", "echo"][..], &["shutdown"], &["status"]].map(|args| fixture.spawn(args));
    call.finish().fails(4, "shutdown --force");
    shutdown.finish().fails(4, "shutdown --force");
    let status = status.finish();
    assert_eq!(status.status, Some(1));
    assert_contains(status.stdout, "Status: UNRESPONSIVE");

    fixture.run(&["shutdown", "--force"]).ok();
    assert!(!os::is_alive(server) && !os::is_alive(daemon));
    assert_eq!(fixture.session_file(), None);
    fixture.run(&["call", "s", "echo"]).ok();
}
