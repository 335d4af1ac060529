//! Starts, crashes, backoff and the failed state.

use crate::support::*;

/// Returns the delay before each restart in milliseconds, according to the daemon's own log.
fn restart_delays(fixture: &Fixture) -> Vec<u128> {
    let log = fixture.post(json!({"action": "logs", "mcpName": "s", "limit": 1000}));
    let times = |is_wanted: fn(&Value) -> bool| {
        let lines = log["lines"].as_array().unwrap().iter().filter(move |line| is_wanted(line));
        lines.map(|line| humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap())
    };
    let starts = times(|line| line["message"] == "started").skip(1);
    let crashes = times(|line| line["fields"]["reason"] == "crashed");
    crashes.zip(starts).map(|(crash, start)| start.duration_since(crash).unwrap().as_millis()).collect()
}

fn wait_for_new_process(fixture: &Fixture, pid: u32) -> u32 {
    wait_for("a new process", || {
        let detail = fixture.session_status("s");
        let current = detail["pid"].as_u64()? as u32;
        (detail["state"] == "ready" && current != pid).then_some(current)
    })
}

#[test]
fn a_killed_server_restarts_by_itself_with_growing_delays() {
    let fixture = Fixture::with_server(json!({}), json!({"restart": {"initial": "100ms"}}));
    let mut pid = fixture.pid_of("s");
    for _ in 0..4 {
        os::signal(pid, os::Signal::KILL);
        pid = wait_for_new_process(&fixture, pid);
    }
    // Load only lengthens a delay, so lower bounds are safe. The simulation checks the upper ones.
    let delays = restart_delays(&fixture);
    assert!(
        delays.len() == 4 && delays.iter().zip([79, 159, 319, 639]).all(|(&delay, least)| delay >= least),
        "{delays:?}"
    );
    assert_eq!(fixture.session_status("s")["restarts"], 4);

    let notice = fixture.call("s", "echo", json!({}))["notice"].clone();
    assert_contains(notice.as_str().unwrap(), "was reset: its previous process was killed by signal 9");
    assert_eq!(fixture.call("s", "echo", json!({})).get("notice"), None);
}

#[test]
fn a_dead_server_is_never_shown_as_alive_and_stop_still_succeeds() {
    let fixture = Fixture::with_server(json!({}), json!({"restart": {"initial": "1h", "max": "1h"}}));
    // The child keeps stdout open, which hides the exit from whoever watches only the pipe.
    fixture.call("s", "spawn", json!({"kind": "plain"}));
    os::signal(fixture.pid_of("s"), os::Signal::KILL);
    fixture.wait_for_state("s", "backoff");
    assert_eq!(fixture.session_status("s")["pid"], Value::Null);
    assert_contains(fixture.get("/health", &[]).1, r#""activeSessions":[]"#);
    fixture.run(&["stop", "s"]).ok();
    assert_eq!(fixture.session_status("s"), Value::Null);
}

#[test]
fn a_call_cut_off_by_a_crash_is_never_repeated() {
    let fixture = Fixture::plain();
    let other_call = fixture.hold_call("s", "held");
    let crashed = fixture.run(&["call", "s", "crash"]).fails(5, "s exited with status 7 while running crash");
    assert_contains(crashed.stderr, "about to crash");
    other_call.finish().fails(5, "not repeated");
    fixture.run(&["call", "s", "echo"]).ok();
    assert_eq!(fixture.recorded("s", "call"), ["call wait held", "call crash", "call echo"]);
}

#[test]
fn a_call_that_could_not_be_written_waits_for_the_next_process() {
    let fixture = Fixture::with_server(json!({}), json!({"stopTimeout": "50ms"}));
    fixture.call("s", "close", json!({}));
    fixture.wait_for_record("s", "closed");
    let reply = fixture.run(&["call", "s", "echo"]).ok().json();
    assert_contains(reply["notice"].as_str().unwrap(), "closed its stdin");
    assert_eq!(fixture.recorded("s", "call echo").len(), 1);
}

#[test]
fn a_flapping_server_ends_failed_although_each_handshake_succeeds() {
    let restart = json!({"initial": "10ms", "max": "1h", "attempts": 3});
    let fixture = Fixture::with_server(json!({"flapWhile": "broken"}), json!({"restart": restart}));
    fixture.write("broken", "");
    fixture.run(&["start", "s"]);
    fixture.wait_for_state("s", "failed");
    let refused =
        fixture.run(&["call", "s", "echo"]).fails(3, "keeps failing; last time it exited with status 4");
    assert_contains(refused.stderr, "flapping");
    assert_eq!(fixture.recorded("s", "start").len(), 3);

    fixture.remove("broken");
    fixture.run(&["start", "s"]).ok();
    fixture.run(&["call", "s", "echo"]).ok();
}

#[test]
fn a_failed_server_is_tried_again_by_a_call_after_the_cooldown() {
    let restart = json!({"initial": "10ms", "max": "300ms", "attempts": 2});
    let fixture = Fixture::with_server(json!({"failWhile": "broken"}), json!({"restart": restart}));
    fixture.write("broken", "");
    fixture.run(&["start", "s"]);
    fixture.wait_for_state("s", "failed");
    fixture.remove("broken");
    wait_until("a call to succeed", || fixture.call("s", "echo", json!({}))["success"] == true);
    assert_eq!(fixture.recorded("s", "start").len(), 3);
}

#[test]
fn a_changed_definition_is_tried_at_once() {
    let restart = json!({"restart": {"max": "1h", "attempts": 1}});
    let fixture = Fixture::with_server(json!({"failWhile": "."}), restart.clone());
    fixture.run(&["call", "s", "echo"]).fails(3, "did not start");
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), restart)}));
    fixture.run(&["call", "s", "echo"]).ok();
}

#[test]
fn a_start_failure_shows_the_exit_status_and_stderr() {
    let fixture = Fixture::with_server(json!({"failWhile": "."}), json!({}));
    let reply = fixture.call("s", "echo", json!({}));
    assert_error(&reply, "start_failed", "exited with status 3");
    assert!(reply["error"].as_str().unwrap().ends_with("\nfatal: the database is locked"), "{reply}");
}

#[test]
fn a_start_that_hangs_is_reported_as_a_timeout_not_a_kill() {
    let keys = json!({"startTimeout": "200ms", "stopTimeout": "50ms", "restart": {"attempts": 1}});
    let fixture = Fixture::with_server(json!({"holdWhile": "."}), keys);
    fixture.run(&["start", "s"]).fails(3, "was not ready within 200ms (startTimeout)");
    fixture.wait_for_state("s", "failed");
    assert_contains(fixture.session_status("s")["lastError"].as_str().unwrap(), "startTimeout");
    assert_eq!(fixture.processes(), [fixture.daemon_pid()]);
}

#[test]
fn callers_share_one_start_that_may_outlast_the_call_timeout() {
    let fixture = Fixture::with_server(json!({"holdWhile": "slow"}), json!({}));
    fixture.write("slow", "");
    let calls: Vec<_> = (0..8).map(|_| fixture.spawn(&["call", "s", "echo", "--timeout", "2s"])).collect();
    wait_until("all to wait", || fixture.session_status("s")["waiting"] == 8);
    // The timeouts of the waiting calls would have run out during this call.
    fixture.run(&["call", "demo", "wait", r#"{"seconds":3}"#]).ok();
    fixture.remove("slow");
    for call in calls {
        call.finish().ok();
    }
    assert_eq!(fixture.recorded("s", "start").len(), 1);
}

#[test]
fn restart_replaces_the_process_and_the_next_caller_is_told() {
    let fixture = Fixture::plain();
    let first = fixture.pid_of("s");
    fixture.run(&["restart", "s"]).ok();
    assert!(!os::is_alive(first));
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "restarted on request");

    fixture.run(&["stop", "s"]).ok();
    assert_eq!(
        fixture.run(&["start", "s"]).ok().json().get("notice"),
        None,
        "stop and start asks for a fresh process"
    );
}

#[test]
fn stop_refuses_the_calls_that_wait_for_a_start() {
    let fixture = Fixture::with_server(json!({"holdWhile": "."}), json!({"stopTimeout": "50ms"}));
    let call = fixture.spawn(&["call", "s", "echo"]);
    fixture.wait_for_record("s", "start");
    fixture.run(&["stop", "s"]).ok();
    call.finish().fails(3, "stopped while the call waited for it. The call was not sent");
    assert_eq!(fixture.session_status("s"), Value::Null);
}

#[test]
fn a_batch_does_not_go_on_in_a_new_process() {
    let fixture = Fixture::with_server(json!({"stubborn": true}), json!({"stopTimeout": "1m"}));
    let steps = json!([{"tool": "wait", "args": {"until": fixture.path("go")}}, {"tool": "echo"}]);
    let batch = fixture.spawn(&["batch", "s", &steps.to_string()]);
    fixture.wait_for_record("s", "call wait");
    let _stop = fixture.spawn(&["stop", "s"]);
    fixture.wait_for_state("s", "stopping");
    fixture.release("go");
    let reply = batch.finish().fails(1, "stopped on request between two calls").json();
    assert_eq!((&reply["failedIndex"], &reply["delivery"]), (&json!(1), &json!("ran")));
    assert_eq!(fixture.session_status("s")["waiting"], 0);
}

#[test]
fn an_automatic_restart_follows_the_config_as_it_is_now() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    fixture.configure(json!({"s": fixture.scripted("edited", json!({}), json!({}))}));
    os::signal(pid, os::Signal::KILL);
    let pid = wait_for_new_process(&fixture, pid);
    assert_eq!(fixture.recorded("edited", "start").len(), 1);

    fixture.configure(json!({"s": fixture.scripted("edited", json!({}), json!({"disabled": true}))}));
    os::signal(pid, os::Signal::KILL);
    fixture.wait_for_state("s", "stopped");
    assert_eq!(fixture.recorded("edited", "start").len(), 1);
}

#[test]
fn an_automatic_restart_keeps_the_variables_that_a_later_caller_lacked() {
    let fixture = Fixture::with_server(json!({}), json!({"inheritEnv": ["OLD", "NEW"]}));
    fixture.run_with(&["start", "s"], |command| command.env("OLD", "1")).ok();
    fixture.run_with(&["call", "s", "crash"], |command| command.env("NEW", "2")).fails(5, "status 7");
    let env = &fixture.call("s", "info", json!({}))["result"]["structuredContent"]["env"];
    assert_eq!((&env["OLD"], &env["NEW"]), (&json!("1"), &json!("2")));
}

#[test]
fn a_server_whose_directory_is_gone_runs_in_the_next_callers_directory_and_never_in_the_parent() {
    let fixture =
        Fixture::with_server(json!({}), json!({"restart": {"initial": "10ms", "max": "1h", "attempts": 2}}));
    let project = fixture.write("top/project/file", "").with_file_name("");
    fixture.run_with(&["start", "s"], |command| command.current_dir(&project)).ok();
    let pid = fixture.session_status("s")["pid"].as_u64().unwrap() as u32;
    std::fs::remove_dir_all(&project).unwrap();
    os::signal(pid, os::Signal::KILL);
    fixture.wait_for_state("s", "failed");
    assert_contains(fixture.session_status("s")["lastError"].as_str().unwrap(), "top/project does not exist");

    // The daemon was launched there too, and this request names no directory.
    let cwd = fixture.call("s", "info", json!({}))["result"]["structuredContent"]["cwd"].clone();
    assert_eq!(cwd, json!(fixture.home.join("scratch")));
}

#[test]
fn restart_says_why_it_counts_fewer_tools() {
    let fixture = Fixture::new();
    let tools = |description: &str| {
        json!([{"name": "echo", "description": description}, {"name": "info"}]).to_string()
    };
    let catalog = fixture.write("s.tools", tools("First."));
    fixture.configure(
        json!({"s": fixture.scripted("s", json!({"catalog": catalog}), json!({"onToolChange": "hold"}))}),
    );
    fixture.run(&["start", "s"]).ok();
    fixture.write("s.tools", tools("Second."));
    for _ in 0..2 {
        let restarted = fixture.run(&["restart", "s"]).ok();
        assert_eq!(restarted.stdout, "Restarted s with 1 tool\n");
        assert_contains(restarted.stderr, "mcp-on-demand review s");
    }
}

#[test]
fn status_shows_a_session_that_nothing_will_restart_as_down() {
    let fixture = Fixture::new();
    fixture
        .configure(json!({"s": fixture.scripted("s", json!({}), json!({"env": {"KEY": "${secret:KEY}"}}))}));
    fixture.run(&["start", "s"]).fails(3, "secret set");
    let is_down = || {
        let status = fixture.run(&["status"]).ok().stdout;
        status.lines().any(|row| row.split_whitespace().take(2).eq(["s", "down"]))
    };
    wait_until("the session to be shown as down", is_down);
    fixture.run(&["stop", "s"]).ok();
    wait_until("the fault to be cleared", || !is_down());
}
