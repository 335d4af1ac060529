//! Tools that are denied, and tools that need a confirmation, at every front end.

use crate::support::*;

fn fixture_with(keys: Value) -> Fixture {
    let fixture = Fixture::with_server(json!({}), keys);
    let workflow =
        json!({"description": "d", "mcpName": "s", "toolCalls": [{"tool": "info"}, {"tool": "echo"}]});
    fixture.write_workflow("w", &workflow);
    fixture
}

const COMMANDS: [&[&str]; 4] = [
    &["call", "s", "echo"],
    &["call", "s", "echo", "--detach"],
    &["batch", "s", r#"[{"tool":"info"},{"tool":"echo"}]"#],
    &["run", "w"],
];

/// Connects a host to each front end in each era. Each comes with the tool to call there, and its arguments.
fn hosts(fixture: &Fixture, capabilities: &Value) -> Vec<(Host, &'static str, Value)> {
    let front_ends = [
        (Some("s"), "echo", json!({"to": "all"})),
        (None, "call", json!({"server": "s", "tool": "echo", "args": {"to": "all"}})),
        (None, "call", json!({"server": "workflows", "tool": "w"})),
    ];
    let in_era = |era| {
        front_ends.clone().map(|(server, tool, args)| {
            (Host::connect(fixture, server, era, capabilities.clone()), tool, args)
        })
    };
    ERAS.into_iter().flat_map(in_era).collect()
}

#[test]
fn a_denied_tool_is_neither_listed_nor_called_whatever_is_confirmed() {
    let fixture =
        fixture_with(json!({"denyTools": ["ec*"], "confirmTools": ["echo"], "allowTools": ["echo", "info"]}));
    for command in COMMANDS {
        let outcome = fixture.run(&[command, &["--confirm"]].concat());
        assert_ne!(outcome.status, Some(0), "{outcome:?}");
    }
    for (host, tool, args) in hosts(&fixture, &json!({"elicitation": {}})) {
        assert_eq!(host.call(tool, args)["result"]["isError"], true);
    }
    assert_eq!(fixture.recorded("s", "call echo").len(), 0);
    assert!(!fixture.run(&["search", "echo"]).stdout.contains("s echo"));
    assert_eq!(fixture.run(&["start", "s"]).ok().json()["toolCount"], 1);
    assert_eq!(fixture.metric("calls_total", &[("tool", "echo")]), None);
}

#[test]
fn a_script_is_told_to_confirm_before_anything_runs() {
    let fixture = fixture_with(json!({"confirmTools": ["echo"]}));
    for command in COMMANDS {
        fixture.run(command).fails(6, "add --confirm");
        fixture.run(&[command, &["--answer", "accept"]].concat()).fails(6, "add --confirm");
    }
    assert_eq!(fixture.recorded("s", "start").len(), 0);
    for command in COMMANDS {
        fixture.run(&[command, &["--confirm"]].concat()).ok();
    }
    wait_until("the calls", || fixture.recorded("s", "call echo").len() == COMMANDS.len());
}

#[test]
fn a_terminal_shows_the_call_and_asks() {
    let fixture = fixture_with(json!({"confirmTools": ["echo"]}));
    for (answer, status, calls) in [("n", 6, 0), ("y", 0, 1)] {
        let mut terminal = Terminal::start(fixture.command(&["call", "s", "echo", "to=all"]));
        terminal.expect("Call echo of s?").expect("\"all\"").expect("]").enter(answer);
        assert_eq!(
            (terminal.finish().status.code(), fixture.recorded("s", "call echo").len()),
            (Some(status), calls)
        );
    }
}

#[test]
fn a_host_asks_its_user_and_its_model_cannot_answer() {
    let fixture = fixture_with(json!({"confirmTools": ["echo"]}));
    for (host, tool, mut args) in hosts(&fixture, &json!({})) {
        args["answers"] = json!(["accept"]);
        assert_contains(text_of(&host.call(tool, args)), "This host cannot ask its user");
    }
    for (done, (host, tool, args)) in hosts(&fixture, &json!({"elicitation": {}})).into_iter().enumerate() {
        let (question, refused) = host.call_answering(tool, args.clone(), json!({"action": "decline"}));
        assert_contains(question["params"]["message"].as_str().unwrap(), "Call echo of s?");
        assert_contains(text_of(&refused), "The user declined");
        assert_eq!(fixture.recorded("s", "call echo").len(), done);
        assert_eq!(
            host.call_answering(tool, args, json!({"action": "accept", "content": {"confirm": true}})).1["result"]
                ["isError"],
            Value::Null
        );
    }
}

#[test]
fn a_setting_covers_whatever_is_not_marked_read_only() {
    let tools = json!([{"name": "info", "annotations": {"readOnlyHint": true}}, {"name": "echo"}]);
    for (decision, refusal, listed) in [("confirm", "add --confirm", 2), ("deny", "echo", 1)] {
        let fixture = Fixture::with_tools(tools.clone()).set("MCP_ON_DEMAND_MUTATING_TOOLS", decision);
        fixture.run(&["call", "s", "echo"]).fails(6, refusal);
        fixture.run(&["call", "s", "info"]).ok();
        assert_eq!(fixture.run(&["start", "s"]).ok().json()["toolCount"], listed);
        assert_eq!(fixture.recorded("s", "call"), ["call info"]);
    }
}

#[test]
fn a_host_that_accepts_unasked_or_cancels_confirms_nothing_and_declines_nothing() {
    let fixture = fixture_with(json!({"confirmTools": ["echo"]}));
    for (host, tool, args) in hosts(&fixture, &json!({"elicitation": {}})) {
        for answer in [json!({"action": "accept", "content": {}}), json!({"action": "cancel"})] {
            let (question, reply) = host.call_answering(tool, args.clone(), answer);
            assert_eq!(question["params"]["requestedSchema"]["required"], json!(["confirm"]));
            assert_eq!(tool_error_code(&reply), "confirmation_required");
            assert_contains(text_of(&reply), "Nobody answered");
        }
    }
    assert_eq!(fixture.recorded("s", "call echo").len(), 0);
}

#[test]
fn a_batch_or_workflow_with_a_denied_step_runs_nothing_and_names_the_rule() {
    let fixture = fixture_with(json!({"denyTools": ["ec*"]}));
    for command in [COMMANDS[2], COMMANDS[3], &["run", "w", "--detach"]] {
        let output = fixture.run(command).fails(6, "Nothing ran.");
        assert_contains(&output.stderr, "denyTools");
        assert_contains(&output.stderr, "ec*");
    }
    assert_eq!(fixture.recorded("s", "start").len(), 0);
    let reply = fixture.run(COMMANDS[2]).json();
    assert_eq!(
        (&reply["failedIndex"], &reply["results"], &reply["delivery"]),
        (&json!(1), &json!([]), &Value::Null)
    );
    assert_eq!(fixture.post(json!({"action": "overview"}))["recent"][0]["tool"], "echo");
}

#[test]
fn a_queued_call_or_job_obeys_a_rule_that_came_while_it_waited() {
    for (key, code) in [("denyTools", "denied"), ("confirmTools", "confirmation_required")] {
        let fixture = Fixture::with_server(json!({}), json!({"maxConcurrency": 1}));
        let running = fixture.hold_call("s", "slot");
        let queued = fixture.spawn(&["call", "s", "echo"]);
        let job = fixture.post(json!({"action": "call", "mcpName": "s", "toolName": "echo", "detach": true}));
        wait_until("both calls to queue", || fixture.session_status("s")["waiting"] == 2);

        // No request comes between the edit and the free slot, so the calls have to notice the edit themselves.
        fixture.configure(
            json!({"s": fixture.scripted("s", json!({}), json!({"maxConcurrency": 1, key: ["echo"]}))}),
        );
        fixture.release("slot");
        running.finish().ok();
        assert_eq!(queued.finish().status, Some(6));
        assert_eq!(
            fixture.post(json!({"action": "job", "command": "wait", "id": job["jobId"]}))["code"],
            code
        );
        assert_eq!(fixture.recorded("s", "call echo").len(), 0);
    }
}

#[test]
fn a_later_step_obeys_a_rule_that_came_during_an_earlier_one() {
    let fixture = Fixture::plain();
    let steps = json!([{"tool": "wait", "args": {"until": fixture.path("edited")}}, {"tool": "echo"}]);
    let batch = fixture.spawn(&["batch", "s", &steps.to_string()]);
    fixture.wait_for_record("s", "call wait");
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({"denyTools": ["echo"]}))}));
    fixture.release("edited");
    let reply = batch.finish().fails(6, "1 call ran already").json();
    assert_eq!(
        (&reply["code"], &reply["delivery"], &reply["failedIndex"]),
        (&json!("denied"), &json!("ran"), &json!(1))
    );
    assert_eq!(fixture.recorded("s", "call echo").len(), 0);
}
