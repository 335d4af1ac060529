//! Exit statuses and advice follow from whether anything ran, in batches, workflows and jobs too.

use crate::support::*;

fn step(server: &str, tool: &str) -> Value {
    json!({"mcpName": server, "tool": tool})
}

#[test]
fn exit_status_3_means_that_no_step_ran() {
    let fixture = Fixture::new();
    fixture.configure(
        json!({"s": fixture.scripted("s", json!({}), json!({})), "bad": {"command": "no-such-program"}}),
    );
    let late = json!([step("s", "echo"), step("bad", "x")]);
    let early = json!([step("bad", "x"), step("s", "echo")]);
    for (steps, status, delivery, calls) in [(early, 3, Value::Null, 0), (late, 1, json!("ran"), 3)] {
        let workflow = json!({"description": "d", "toolCalls": steps});
        fixture.write_workflow("w", &workflow);
        let job = fixture.post(json!({"action": "run", "name": "w", "detach": true}));
        for command in [
            &["batch", &steps.to_string()][..],
            &["run", "w"],
            &["job", "wait", job["jobId"].as_str().unwrap()],
        ] {
            let output = fixture.run(&[command, &["--json"]].concat());
            let reply = output.json();
            assert_eq!(
                (output.status, &reply["code"], &reply["delivery"]),
                (Some(status), &json!("start_failed"), &delivery)
            );
            assert!(status == 3 || !output.stderr.contains("try again"), "{output:?}");
        }
        assert_eq!(fixture.recorded("s", "call echo").len(), calls);
    }
}

#[test]
fn a_step_with_an_unknown_outcome_makes_the_whole_batch_unknown() {
    let fixture = Fixture::plain();
    let reply = fixture
        .run(&["batch", "s", r#"[{"tool":"echo"},{"tool":"crash"}]"#])
        .fails(5, "1 call before it ran")
        .json();
    assert_eq!(reply["delivery"], "maybe_ran");
}

#[test]
fn a_cancelled_job_says_whether_its_call_was_sent() {
    let fixture = Fixture::with_server(json!({}), json!({"maxConcurrency": 1}));
    let detach = |tag| {
        let arguments = json!({"tag": tag, "until": fixture.path("never")}).to_string();
        fixture.run(&["call", "s", "wait", &arguments, "--detach", "--text"]).ok().stdout.trim().to_owned()
    };
    let running = detach("running");
    fixture.wait_for_record("s", "call wait running");
    let queued = detach("queued");
    for (id, status) in [(queued, 3), (running, 5)] {
        fixture.run(&["job", "cancel", &id]).ok();
        fixture.run(&["job", "result", &id]).fails(status, "was cancelled");
    }
    assert_eq!(fixture.recorded("s", "call wait").len(), 1);
}

#[test]
fn detach_refuses_a_tool_that_is_known_not_to_exist() {
    let fixture = Fixture::plain();
    // Before the server's tools were ever listed, only the job can find out.
    let job = fixture.run(&["call", "s", "ecko", "--detach"]).ok().json();
    fixture.run(&["job", "wait", job["jobId"].as_str().unwrap()]).fails(1, "Did you mean echo");
    fixture.run(&["call", "s", "ecko", "--detach"]).fails(1, "Did you mean echo");
    assert_eq!(fixture.post(json!({"action": "job"}))["jobs"].as_array().unwrap().len(), 1);

    // A tool that the server has added without announcing it is not in the cached list, but exists.
    fixture.run(&["call", "s", "add_tool", r#"{"name":"added"}"#]).ok();
    fixture.run(&["call", "s", "added", "--detach"]).ok();
    fixture.wait_for_record("s", "call added");
}

#[test]
fn a_batch_evicts_only_servers_that_it_no_longer_needs() {
    let fixture = Fixture::with_servers(&["a", "b", "c", "d"]).set("MCP_ON_DEMAND_MAX_SESSIONS", 2);
    let starts = |name| fixture.recorded(name, "start").len();
    let run = |names: &[&str]| {
        let steps: Value = names.iter().map(|name| step(name, "echo")).collect();
        fixture.run(&["batch", &steps.to_string()])
    };
    // `a` is the least recently used server when `c` and `d` need room.
    run(&["a", "b", "c", "d", "a"]).ok();
    assert_eq!(starts("a"), 1);
    // `a` now runs from before the batch, and is needed only by its last step.
    run(&["d"]).ok();
    run(&["b", "a"]).ok();
    assert_eq!(starts("a"), 1);

    let calls_before = fixture.recorded("a", "call").len();
    run(&["a", "b", "c", "a", "b"]).fails(1, "need 3 servers running at once");
    assert_eq!(fixture.recorded("a", "call").len(), calls_before);
}

#[test]
fn a_shutdown_does_not_wait_for_a_start_that_hangs() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "1h");
    fixture.configure(json!({"s": {"command": "sleep", "args": ["3600"], "startTimeout": "never"}}));
    fixture.post(json!({"action": "list"}));
    std::thread::scope(|scope| {
        let start = scope.spawn(|| fixture.post(json!({"action": "start", "mcpName": "s"})));
        wait_until("the start to begin", || fixture.session_status("s")["state"] == "starting");
        fixture.run(&["shutdown"]).ok();
        assert_eq!(start.join().unwrap()["code"], "unavailable");
    });
}
