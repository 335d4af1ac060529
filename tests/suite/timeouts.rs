//! Call timeouts, cancellation, idle shutdown, and servers that stop answering.

use crate::support::*;

/// Makes a call that the server never answers, and checks that it times out.
fn time_out(fixture: &Fixture, args: &Value) {
    let reply = fixture
        .post(json!({"action": "call", "mcpName": "s", "toolName": "wait", "args": args, "timeout": 50}));
    assert_error(&reply, "timeout", "silent for 50ms");
}

#[test]
fn a_timeout_cancels_the_call_and_leaves_the_same_process_serving() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    fixture.run(&["call", "s", "wait", "--timeout", "100ms"]).fails(4, "silent for 100ms");
    fixture.wait_for_record("s", "notifications/cancelled");
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn progress_resets_the_call_timeout_up_to_max_call_time() {
    let fixture = Fixture::with_server(json!({}), json!({"callTimeout": "1500ms", "maxCallTime": "3s"}));
    fixture.run(&["call", "s", "wait", r#"{"progress":true}"#]).fails(4, "did not finish within 3s");
}

#[test]
fn calls_to_one_server_run_concurrently() {
    let fixture = Fixture::plain();
    let (first, second) = (fixture.hold_call("s", "first"), fixture.hold_call("s", "second"));
    assert_eq!(fixture.session_status("s")["inFlight"], 2);
    for (call, tag) in [(second, "second"), (first, "first")] {
        fixture.release(tag);
        assert_eq!(call.finish().structured()["tag"], tag);
    }
}

#[test]
fn a_caller_who_hangs_up_cancels_the_call() {
    let fixture = Fixture::plain();
    let cli = fixture.hold_call("s", "cli");
    let connection = fixture
        .post_unread(&json!({"action": "call", "mcpName": "s", "toolName": "wait", "args": {"tag": "api"}}));
    fixture.wait_for_record("s", "call wait api");
    os::signal(cli.pid(), os::Signal::TERM);
    drop(connection);
    wait_until("two cancellations", || fixture.recorded("s", "notifications/cancelled").len() == 2);
    assert_eq!(fixture.metric("calls_total", &[("outcome", "cancelled")]), Some(2.0));
    assert_eq!(fixture.session_status("s")["inFlight"], 0);
}

#[test]
fn an_idle_server_stops_and_a_closing_stop_still_succeeds() {
    let fixture = Fixture::with_server(json!({}), json!({"idleTimeout": "100ms"}));
    let pid = fixture.pid_of("s");
    fixture.wait_for_state("s", "stopped");
    assert!(!os::is_alive(pid));
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "idle");
    fixture.wait_for_state("s", "stopped");
    fixture.run(&["stop", "s"]).ok();
    assert_eq!(fixture.metric("session_stops_total", &[("reason", "idle")]), Some(2.0));
}

#[test]
fn idle_shutdown_never_cuts_a_call() {
    let fixture = Fixture::with_server(json!({}), json!({"idleTimeout": "2ms"}));
    fixture.run(&["call", "s", "wait", r#"{"ms":500}"#]).ok();
    // The calls to the demo take about the idle time, so that the calls to `s` arrive before, during and after a stop.
    for round in 0..150 {
        fixture.call("demo", "echo", json!({"message": "x".repeat(round % 15 * 2000)}));
        let reply = fixture.call("s", "echo", json!({"tag": round.to_string()}));
        assert_eq!(reply["result"]["structuredContent"]["tag"], round.to_string(), "{reply}");
    }
    assert_eq!(fixture.recorded("s", "call echo").len(), 150);
    assert!(fixture.recorded("s", "start").len() > 1);
}

#[test]
fn a_tool_that_keeps_hanging_causes_no_restart_while_the_server_answers() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    for _ in 0..3 {
        time_out(&fixture, &json!({}));
    }
    wait_until("the probe", || fixture.recorded("s", "tools/list").len() == 2);
    // An unanswered probe would have timed out during this call.
    fixture.run(&["call", "demo", "wait", r#"{"seconds":3}"#]).ok();
    assert_eq!(fixture.pid_of("s"), pid);
    assert_eq!(fixture.recorded("s", "ping"), [""; 0]);
}

#[test]
fn a_server_that_answers_nothing_is_restarted() {
    let fixture = Fixture::with_server(json!({}), json!({"stopTimeout": "50ms"}));
    let pid = fixture.pid_of("s");
    fixture.call("s", "deaf", json!({}));
    for _ in 0..3 {
        time_out(&fixture, &json!({}));
    }
    os::wait_for_exit(&[pid]);
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "stopped answering");
    assert_eq!(fixture.metric("session_stops_total", &[("reason", "wedged")]), Some(1.0));
}

#[test]
fn calls_to_a_frozen_server_time_out_and_those_never_written_never_run() {
    let fixture = Fixture::plain();
    let held = fixture.hold_call("s", "held");
    let pid = fixture.pid_of("s");
    os::freeze(pid);
    // The first call fills the pipe, so the others are never written.
    for tag in ["first", "second", "third", "fourth"] {
        time_out(&fixture, &json!({"tag": tag, "padding": "x".repeat(2 << 20)}));
    }
    os::signal(pid, os::Signal::CONT);
    fixture.release("held");
    held.finish().ok();
    assert_eq!(fixture.pid_of("s"), pid, "timeouts behind an older call are no reason to restart");
    assert_eq!(fixture.recorded("s", "call wait"), ["call wait held", "call wait first"]);
    assert_eq!(fixture.recorded("s", "notifications/cancelled").len(), 1);
}
