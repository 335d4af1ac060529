//! Every wait ends, a freeze moves deadlines by the time that was lost, and waiting for a person holds up nobody.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::*;

/// Replaces the keys in the entry of `s`, and has the daemon read the edit.
fn edit(fixture: &Fixture, script: Value, keys: Value) {
    fixture.configure(json!({"s": fixture.scripted("s", script, keys)}));
    fixture.run(&["list"]).ok();
}

#[test]
fn every_command_behind_a_long_call_after_an_edit_gives_up_and_says_why() {
    let fixture = Fixture::plain();
    let held = fixture.hold_call("s", "held");
    edit(&fixture, json!({}), json!({"env": {"A": "1"}, "startTimeout": "300ms", "callTimeout": "200ms"}));
    for (action, limit) in [("start", "300ms"), ("tools", "300ms"), ("describe", "300ms"), ("call", "200ms")]
    {
        let reply = fixture.post(json!({"action": action, "mcpName": "s", "toolName": "echo"}));
        assert_error(&reply, "busy", &format!("still finishing calls after a wait of {limit}"));
    }
    let refused = fixture.run(&["start", "s"]).fails(3, "mcp-on-demand restart s");
    assert_eq!(refused.stderr.matches("try again").count(), 1, "{refused:?}");

    edit(&fixture, json!({}), json!({"env": {"A": "1"}}));
    fixture.release("held");
    held.finish().ok();
    assert_eq!(fixture.info("s")["env"]["A"], "1");
}

#[test]
fn a_wait_for_a_distant_restart_ends() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let restart = json!({"initial": "1h", "max": "1h"});
    edit(&fixture, json!({}), json!({"startTimeout": "200ms", "stopTimeout": "50ms", "restart": restart}));
    os::signal(pid, os::Signal::KILL);
    fixture.wait_for_state("s", "backoff");
    fixture.run(&["call", "s", "echo"]).fails(3, "waiting to restart after a fault, after a wait of 300ms");
    assert_eq!(fixture.session_status("s")["waiting"], 0);
}

#[test]
fn a_call_still_times_out_while_its_process_is_being_stopped() {
    let fixture = Fixture::with_server(json!({"stubborn": true}), json!({"stopTimeout": "10m"}));
    let pid = fixture.pid_of("s");
    let call = fixture.spawn(&["call", "s", "wait", "--timeout", "3s"]);
    fixture.wait_for_record("s", "call wait");
    let _stop = fixture.spawn(&["stop", "s"]);
    fixture.wait_for_state("s", "stopping");
    let timed_out = call.finish().fails(4, "silent for 3s");
    assert_eq!(timed_out.stderr.matches("may have had effects").count(), 1, "{timed_out:?}");
    os::signal(pid, os::Signal::KILL);
}

#[test]
fn a_freeze_extends_a_deadline_by_the_time_that_was_lost_and_no_more() {
    const LIMIT: Duration = Duration::from_secs(9);
    let fixture = Fixture::new().set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "1m");
    fixture.configure(json!({
        "silent": fixture.scripted("silent", json!({}), json!({"callTimeout": "9s"})),
        "long": fixture.scripted("long", json!({}), json!({"maxCallTime": "9s"})),
    }));
    for server in ["silent", "long"] {
        fixture.run(&["start", server]).ok();
    }
    let daemon = fixture.daemon_pid();
    let began = Instant::now();
    let calls = [
        (fixture.hold_call("silent", "held"), "silent for 9s"),
        (fixture.hold_call("long", "held"), "did not finish within 9s"),
    ];

    // The passing of time is what this test is about, so it sleeps. The deadlines fall within the freeze.
    sleep((LIMIT * 2 / 3).saturating_sub(began.elapsed()));
    os::freeze(daemon);
    let before_freeze = began.elapsed();
    sleep(LIMIT * 2 / 3);
    let thawed = Instant::now();
    os::signal(daemon, os::Signal::CONT);

    for (call, message) in calls {
        call.finish().fails(4, message);
        let after_freeze = thawed.elapsed();
        // The clock may take up to one heartbeat of the freeze for running time.
        let running_time = before_freeze + after_freeze + Duration::from_millis(300);
        assert!(running_time >= LIMIT, "the freeze used up the deadline: {running_time:?}");
        assert!(after_freeze < LIMIT, "the deadline began again after the freeze");
    }
}

/// Returns the arguments that make the tool `ask` put one question to its caller.
fn ask_arguments() -> Value {
    let form = json!({"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}});
    json!({"method": "elicitation/create", "params": form})
}

/// Connects a host to `s` and calls a tool that asks a question. Returns the ids of the call and the question.
fn leave_question_open(fixture: &Fixture) -> (Host, u64, Value) {
    let host = Host::connect(fixture, Some("s"), ERAS[0], json!({"elicitation": {}}));
    let call = host.send("tools/call", json!({"name": "ask", "arguments": ask_arguments()}));
    let question = host.wait_for_message("elicitation/create")["id"].clone();
    (host, call, question)
}

#[test]
fn a_call_that_waits_for_a_person_holds_no_slot_and_outlives_every_limit() {
    for era in ERAS {
        let keys =
            json!({"maxConcurrency": 1, "callTimeout": "3s", "maxCallTime": "3s", "idleTimeout": "5ms"});
        let fixture = Fixture::with_server(json!({"protocol": era}), keys);
        let (host, call, question) = leave_question_open(&fixture);
        let pid = fixture.pid_of("s");
        fixture.run(&["call", "s", "wait", r#"{"progress":true}"#]).fails(4, "did not finish within 3s");
        assert_eq!(fixture.pid_of("s"), pid);

        host.write(json!({"id": question, "result": {"action": "accept"}}));
        let response = host.response(call);
        assert_eq!(response["result"]["structuredContent"]["result"]["action"], "accept", "{response}");
    }
}

#[test]
fn a_call_that_waits_for_a_person_keeps_an_edited_server_only_until_someone_needs_the_new_one() {
    for era in ERAS {
        let fixture = Fixture::with_server(json!({"protocol": era}), json!({}));
        let (host, call, _) = leave_question_open(&fixture);
        let pid = fixture.pid_of("s");
        edit(&fixture, json!({"protocol": era}), json!({"env": {"A": "1"}}));
        assert_eq!(fixture.session_status("s")["state"], "ready");

        assert_eq!(fixture.info("s")["env"]["A"], "1");
        assert!(!os::is_alive(pid));
        assert_contains(host.response(call).to_string(), "its definition changed while running ask");
    }
}

#[test]
fn a_call_that_waits_for_a_person_does_not_delay_a_shutdown() {
    for era in ERAS {
        let fixture = Fixture::with_server(json!({"protocol": era}), json!({}))
            .set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "10m")
            .set("MCP_ON_DEMAND_ANSWER_TIMEOUT", "10m");
        let _open = leave_question_open(&fixture);
        let pids = [fixture.pid_of("s"), fixture.daemon_pid()];
        os::signal(pids[1], os::Signal::TERM);
        os::wait_for_exit(&pids);
    }
}

#[test]
fn a_question_with_a_ready_answer_does_not_end_an_edited_server_early() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let arguments = ask_arguments().to_string();
    // The frozen server asks its question only after the edit, once another call waits for the new process.
    os::freeze(pid);
    let answered = fixture.spawn(&["call", "s", "ask", &arguments, "--answer", "accept"]);
    wait_until("the call to be sent", || fixture.session_status("s")["inFlight"] == 1);
    edit(&fixture, json!({}), json!({"env": {"A": "1"}}));
    let next = fixture.spawn(&["call", "s", "echo"]);
    wait_until("the next call to wait", || fixture.session_status("s")["waiting"] == 1);
    os::signal(pid, os::Signal::CONT);

    assert_eq!(answered.finish().structured()["result"]["action"], "accept");
    next.finish().ok();
}
