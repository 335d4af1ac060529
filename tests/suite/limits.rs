//! A request that passes a limit is refused at once with the limit's name, and nothing else is affected.

use std::io::Read;

use crate::support::*;

#[test]
fn an_oversized_request_gets_413() {
    let fixture = Fixture::plain()
        .set("MCP_ON_DEMAND_MAX_REQUEST_SIZE", "16KiB")
        .set("MCP_ON_DEMAND_STALL_TIMEOUT", "3s");
    for framing in [
        "content-length: 99999999999\r\n\r\n".to_owned(),
        format!("transfer-encoding: chunked\r\n\r\n5000\r\n{}\r\n", "x".repeat(0x5000)),
    ] {
        let mut response = String::new();
        let request = format!("POST / HTTP/1.1\r\nhost: localhost\r\n{framing}");
        fixture.send_bytes(&request).read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 413"), "{response}");
        assert_contains(response, "larger than 16 KiB (the setting max_request_size)");
    }
    let large = json!({"x": "x".repeat(4 << 20)}).to_string();
    let mut cli = fixture.command(&["call", "s", "echo", "-"]);
    RunningCommand::start(cli.env_remove("MCP_ON_DEMAND_MAX_REQUEST_SIZE"))
        .with_stdin(&large)
        .finish()
        .fails(1, "16 KiB");

    fixture.write("half", "x".repeat(9000));
    assert_eq!(fixture.call("s", "echo", json!({"a": "file://half"}))["success"], true);
    assert_error(
        &fixture.call("s", "echo", json!({"a": ["file://half", "file://half"]})),
        "too_large",
        "max_request_size",
    );
}

#[test]
fn a_request_may_nest_128_deep() {
    let fixture = Fixture::plain();
    let nested = |depth: usize| {
        let value = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
        fixture.post_raw(
            &[],
            format!(r#"{{"action":"call","mcpName":"s","toolName":"echo","args":{{"a":{value}}}}}"#),
        )
    };
    assert_contains(nested(128).1, r#""success":true"#);
    for depth in [129, 1_000_000] {
        assert_contains(nested(depth).1, "deeper than 128 levels");
    }
}

#[test]
fn a_batch_may_hold_1000_calls() {
    let fixture = Fixture::plain();
    let batch = |calls| {
        fixture.post(
            json!({"action": "batch", "mcpName": "s", "toolCalls": vec![json!({"tool": "echo"}); calls]}),
        )
    };
    assert_error(&batch(1001), "too_large", "max_batch_calls");
    assert_eq!(batch(1000)["results"].as_array().unwrap().len(), 1000);
    assert_eq!(fixture.recorded("s", "call").len(), 1000);
}

#[test]
fn an_oversized_config_is_refused_by_name() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_MAX_CONFIG_SIZE", 20);
    fixture.run(&["start", "s"]).fails(1, "max_config_size");
}

#[test]
fn an_oversized_reply_fails_only_its_own_call() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_MAX_MESSAGE_SIZE", "1MiB");
    let held = fixture.hold_call("s", "held");
    for id_last in [false, true] {
        let reply = fixture.call("s", "big", json!({"bytes": 3 << 20, "idLast": id_last}));
        assert_error(&reply, "too_large", "larger than 1 MiB (the setting max_message_size)");
    }
    assert_eq!(text_of(&fixture.call("s", "big", json!({"bytes": 1_000_000}))).len(), 1_000_000);
    fixture.release("held");
    held.finish().ok();

    let steps = vec![json!({"tool": "big", "args": {"bytes": 600_000}}); 3];
    let reply = fixture.post(json!({"action": "batch", "mcpName": "s", "toolCalls": steps}));
    assert_eq!((&reply["code"], &reply["failedIndex"]), (&json!("too_large"), &json!(2)));
}

#[test]
fn an_endless_line_is_cut_off_and_the_server_replaced() {
    let fixture =
        Fixture::plain().set("MCP_ON_DEMAND_MAX_MESSAGE_SIZE", "1MiB").set("MCP_ON_DEMAND_STOP_TIMEOUT", 100);
    let pid = fixture.pid_of("s");
    assert_error(&fixture.call("s", "endless", json!({})), "too_large", "max_message_size");
    os::wait_for_exit(&[pid]);
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "endless line");
}

/// Makes a fixture with the servers `a`, `b` and `c`, of which two may run at a time.
fn three_servers_in_room_for_two() -> Fixture {
    Fixture::with_servers(&["a", "b", "c"]).set("MCP_ON_DEMAND_MAX_SESSIONS", 2)
}

/// Runs a batch with one step on each of `servers`, and returns the pid that served each step.
fn pids_in_batch(fixture: &Fixture, servers: &[&str]) -> Vec<Value> {
    let steps: Vec<_> = servers.iter().map(|server| json!({"mcpName": server, "tool": "info"})).collect();
    let reply = fixture.post(json!({"action": "batch", "toolCalls": steps}));
    assert_eq!(reply["success"], true, "{reply}");
    let results = reply["results"].as_array().unwrap();
    results.iter().map(|step| step["result"]["structuredContent"]["pid"].clone()).collect()
}

#[test]
fn a_batch_does_not_evict_a_running_server_that_a_later_step_needs() {
    let fixture = three_servers_in_room_for_two();
    let (longest_idle, unneeded) = (fixture.pid_of("b"), fixture.pid_of("c"));
    assert_eq!(pids_in_batch(&fixture, &["a", "b"])[1], longest_idle);
    os::wait_for_exit(&[unneeded]);
}

#[test]
fn a_batch_makes_room_by_evicting_a_server_that_it_has_finished_with() {
    let pids = pids_in_batch(&three_servers_in_room_for_two(), &["a", "b", "c", "a"]);
    assert_eq!(pids[0], pids[3]);
}

#[test]
fn calls_over_max_concurrency_queue_in_order_up_to_a_bound() {
    let fixture = Fixture::with_server(json!({}), json!({"maxConcurrency": 1}))
        .set("MCP_ON_DEMAND_MAX_WAITING_CALLS", 4);
    let held = fixture.hold_call("s", "held");
    fixture
        .run(&["call", "s", "echo", "--timeout", "50ms"])
        .fails(3, "stayed at its maxConcurrency of 1 for 50ms");

    let enqueue = |place: usize| {
        let call = fixture.spawn(&["call", "s", "echo", &json!({"tag": place.to_string()}).to_string()]);
        wait_until("the call to queue", || fixture.session_status("s")["waiting"] == place);
        call
    };
    let mut queued: Vec<_> = (1..=4).map(enqueue).collect();
    fixture.run(&["call", "s", "echo"]).fails(3, "4 calls waiting already (the setting max_waiting_calls)");
    drop(queued.remove(1));
    wait_until("the caller who hung up to leave the queue", || fixture.session_status("s")["waiting"] == 3);

    fixture.release("held");
    for call in queued.into_iter().chain([held]) {
        call.finish().ok();
    }
    assert_eq!(fixture.recorded("s", "call echo"), ["call echo 1", "call echo 3", "call echo 4"]);
}

#[test]
fn queued_calls_survive_a_crash_because_they_were_not_sent() {
    let fixture = Fixture::with_server(json!({}), json!({"maxConcurrency": 1}));
    let pid = fixture.pid_of("s");
    let held = fixture.hold_call("s", "held");
    let queued = fixture.spawn(&["call", "s", "echo"]);
    wait_until("the call to queue", || fixture.session_status("s")["waiting"] == 1);
    os::signal(pid, os::Signal::KILL);
    held.finish().fails(5, "signal 9");
    queued.finish().ok();
}
