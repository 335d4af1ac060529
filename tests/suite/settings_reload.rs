//! `reload` and SIGHUP, which apply `settings.toml` to a running daemon.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::*;

fn wait_for_log(fixture: &Fixture, part: &str) {
    let path = fixture.home.join("logs/daemon.log");
    wait_until(part, || std::fs::read_to_string(&path).is_ok_and(|log| log.contains(part)));
}

#[test]
fn reloads_under_load_lose_no_call_and_restart_no_session() {
    let team = Team::with("");
    let original = team.fixture.read_state("settings.toml");
    let routes = [("first", "s"), ("second", "s"), ("first", "common"), ("second", "common")];
    let pids = routes.map(|(caller, server)| team.pid(caller, server));
    let member = team.member("first");
    let host = Host::connect(&member, Some("s"), ERAS[0], json!({}));
    let held = member.spawn(&["call", "s", "wait", &json!({"until": member.path("go")}).to_string()]);
    team.fixture.wait_for_record("s", "call wait");

    let is_done = AtomicBool::new(false);
    let answered = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for ((caller, server), pid) in routes.into_iter().zip(pids) {
            let (team, is_done, answered) = (&team, &is_done, &answered);
            // The deadline ends the load if the reloading thread fails.
            let deadline = std::time::Instant::now() + DEADLINE;
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) && std::time::Instant::now() < deadline {
                    assert_eq!(team.pid(caller, server), pid);
                    answered.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        for round in 100..120 {
            let before = answered.load(Ordering::Relaxed);
            let edits = format!("call_timeout = '{round}s'\nmax_calls_per_caller = {round}\n");
            team.fixture.write_state("settings.toml", edits + &original);
            let reply = team.post("admin", json!({"action": "reload"}));
            assert_eq!(reply["applied"], json!(["max_calls_per_caller", "call_timeout"]), "{reply}");
            os::signal(team.fixture.daemon_pid(), Signal::HUP);
            assert_eq!(host.call("info", json!({}))["result"]["structuredContent"]["pid"], pids[0]);
            wait_until("more calls", || answered.load(Ordering::Relaxed) >= before + routes.len());
        }
        is_done.store(true, Ordering::Relaxed);
    });

    member.release("go");
    held.finish().ok();
    let count = |prefix| ["s", "common"].map(|server| team.fixture.recorded(server, prefix).len());
    assert_eq!(count("start"), [2, 1]);
    assert_eq!(count("call info").iter().sum::<usize>(), routes.len() + 20 + answered.into_inner());
}

#[test]
fn a_removed_or_narrowed_caller_loses_access_on_what_is_already_open() {
    let team = Team::with("");
    let (first, second) = (team.member("first"), team.member("second"));
    let hosts = [&first, &second].map(|member| Host::connect(member, Some("s"), ERAS[0], json!({})));
    let followers = [&first, &second].map(|member| member.spawn(&["logs", "s", "-f"]));
    wait_until("the logs", || followers.iter().all(|it| !it.stdout_so_far().is_empty()));
    let held = second.spawn(&["call", "s", "wait", &json!({"until": second.path("go")}).to_string()]);
    team.fixture.wait_for_record("s", "call wait");

    // This agent keeps its connection open from one request to the next.
    let kept_alive = agent();
    let status_of_first = || {
        let headers = [("authorization", "Bearer first")];
        post_to(&kept_alive, &team.fixture.url(), &headers, br#"{"action":"list"}"#).0
    };
    assert_eq!(status_of_first(), 200);
    let listen = json!({"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": {
        "notifications": {"toolsListChanged": true},
        "_meta": {"io.modelcontextprotocol/protocolVersion": ERAS[1], "io.modelcontextprotocol/clientCapabilities": {}},
    }})
    .to_string();
    let mut stream = team.fixture.send_bytes(&format!(
        "POST /mcp/s HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer second\r\nconnection: close\r\n\
         mcp-protocol-version: {}\r\nmcp-method: subscriptions/listen\r\ncontent-length: {}\r\n\r\n{listen}",
        ERAS[1],
        listen.len()
    ));
    let mut status_line = [0; 12];
    stream.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 200");

    let edited = team
        .fixture
        .read_state("settings.toml")
        .replace("name = 'first'", "name = 'newcomer'")
        .replace(&token_hash("first"), &token_hash("newcomer"))
        .replace("name = 'second'", "name = 'second'\nservers = ['common']");
    team.fixture.write_state("settings.toml", edited);
    assert_eq!(team.post("newcomer", json!({"action": "list"}))["code"], "auth_required");
    assert_eq!(
        team.member("admin").run(&["reload"]).ok().stdout.lines().next(),
        Some("Reloaded. Applied: callers")
    );

    assert_eq!(status_of_first(), 401);
    team.pid("newcomer", "s");
    team.pid("second", "common");
    for (host, cause) in hosts.iter().zip(["bearer token", "may not use s"]) {
        assert_contains(host.call("echo", json!({})).to_string(), cause);
    }
    assert_eq!(team.fixture.recorded("s", "call echo"), [""; 0]);
    for follower in followers {
        assert_eq!(follower.finish().status, Some(6));
    }
    assert_contains(std::io::read_to_string(stream).unwrap(), "subscriptions/acknowledged");
    second.release("go");
    held.finish().ok();
}

#[test]
fn a_reload_applies_what_it_can_and_names_the_rest() {
    let fixture = Fixture::plain();
    assert_contains(fixture.run(&["reload"]).ok().stdout, "not running");
    assert_eq!(fixture.session_file(), None);
    let _daemon = RunningCommand::start(
        fixture.command(&["manager", "--host", "127.0.0.1"]).env("MCP_ON_DEMAND_MAX_BATCH_CALLS", "2"),
    );
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    let pid = fixture.pid_of("s");
    let status_for_name = || fixture.get("/health", &[("host", "mcp.example.com")]).0;
    assert_eq!(status_for_name(), 403);

    fixture.write_state(
        "settings.toml",
        "host = '127.0.0.2'\nmax_batch_calls = 1\naudit = false\nallowed_hosts = ['mcp.example.com']\n\
         log_level = 'debug'\nmax_request_size = '50KiB'\ncallTimeout = '70ms'\n\
         [[callers]]\nuser = 'no-such-user'\nrole = 'viewer'",
    );
    let report = fixture.run(&["doctor", "demo"]).ok().stdout;
    assert_contains(&report, "warn settings: Not yet applied: allowed_hosts, callers, log_level");
    assert_contains(&report, "warn settings: Restart the daemon to apply: audit\n");
    assert_eq!(report.matches("no-such-user").count(), 1, "{report}");

    let reply = fixture.run(&["reload", "--json"]).ok().json();
    assert_eq!(
        reply["applied"],
        json!(["allowed_hosts", "callers", "log_level", "max_request_size", "call_timeout"])
    );
    assert_eq!(reply["needsRestart"], json!(["audit"]));
    assert_eq!(reply["overridden"], json!(["host", "max_batch_calls"]));
    assert_contains(reply["warnings"].to_string(), "no-such-user");
    assert_eq!(status_for_name(), 200);
    assert_eq!(fixture.post_raw(&[], " ".repeat(52_000)).0, 413);
    fixture.run(&["call", "s", "wait"]).fails(4, "silent for 70ms");
    wait_for_log(&fixture, r#""debug""#);

    fixture.write_state("settings.toml", "max_batch_calls = 1\naudit = false");
    let reply = fixture.post(json!({"action": "reload"}));
    assert_eq!(reply["needsRestart"], json!(["audit"]), "{reply}");
    fixture.run(&["batch", "s", r#"[{"tool":"echo"},{"tool":"echo"}]"#]).ok();
    assert_eq!(fixture.pid_of("s"), pid);
    assert!(!fixture.run(&["doctor", "demo"]).ok().stdout.contains("Not yet applied"));
}

#[test]
fn a_broken_file_is_named_with_its_place_and_changes_nothing() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let good_line = "allowed_hosts = ['mcp.example.com']\n";
    for (mistake, place) in [
        ("token = 'hunter2", "2:17"),
        ("  idleTimout = '1m'", "2:3"),
        ("\nmaxRequestSize = 'lots'", "3:1"),
        ("[restart]\nattempts = 'many'", "3:1"),
        ("host = '0.0.0.0'", "2:1"),
        ("[[callers]]\nuser = 'a'\nrole = 'admin'\n[[callers]]\nuser = 'b'\nrole = 'root'", "7:1"),
        ("[[callers]]\nuser = 'a'\nrole = 'admin'\n  server = ['s']", "5:3"),
        ("\n[[callers]]\nrole = 'admin'", "3:1"),
        ("sandbox = 'yes'", "2:1"),
    ] {
        fixture.write_state("settings.toml", format!("\u{feff}{good_line}{mistake}").replace('\n', "\r\n"));
        let error = fixture.run(&["reload"]).fails(1, &format!("settings.toml:{place}.")).stderr;
        assert!(!error.contains("hunter2"), "{error}");
    }
    fixture.run(&["manager", "--check"]).fails(1, "settings.toml:2:1");
    assert_eq!(fixture.run(&["doctor", "demo"]).stdout.matches("FAIL settings: ").count(), 1);
    fixture.write_state("settings.toml", format!("{good_line}\n\n\nprot = 1"));
    os::signal(fixture.daemon_pid(), Signal::HUP);
    wait_for_log(&fixture, "settings.toml:5:1");

    fixture.write_state("settings.toml", good_line);
    let servers = std::fs::read(fixture.home.join("mcp-configs.json")).unwrap();
    fixture.write_state("mcp-configs.json", "{\n\"a\": ]");
    fixture.run(&["reload"]).fails(1, "line 2 column 6");
    let status_for_name = || fixture.get("/health", &[("host", "mcp.example.com")]).0;
    assert_eq!(status_for_name(), 403);

    fixture.write_state("mcp-configs.json", servers);
    fixture.run(&["manager", "--check"]).ok();
    os::signal(fixture.daemon_pid(), Signal::HUP);
    wait_until("the reload", || status_for_name() == 200);
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn a_daemon_in_a_terminal_reloads_at_sighup_and_ends_with_the_terminal() {
    let fixture = Fixture::plain();
    let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
    let path = ptsname(&controller, []).unwrap().into_string().unwrap();
    let device = rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
    // `env` restores SIGHUP, in case these tests run under `nohup`.
    let mut daemon = fixture
        .program("env")
        .args(["--default-signal=HUP", "setsid", "--ctty", BINARY, "manager"])
        .stdin(File::from(device.unwrap()))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    let server = fixture.pid_of("s");

    os::signal(daemon.id(), Signal::HUP);
    wait_for_log(&fixture, "Reloaded");
    assert_eq!(fixture.pid_of("s"), server);

    drop(controller);
    os::wait_for_exit(&[daemon.id(), server]);
    assert!(daemon.wait().unwrap().success());
    assert_eq!(fixture.session_file(), None);
}
