//! Batches whose steps use several servers, and workflows, which are batches saved under a name.

use crate::support::*;

/// Returns a workflow that passes its parameters through the `echo` tool of `a` and then of `b`.
fn greet_workflow() -> Value {
    json!({
        "version": 1,
        "description": "Greets a visitor loudly.",
        "parameters": {"name": "string", "times": {"type": "integer", "default": 2}, "title": {"type": "string", "required": false}},
        "toolCalls": [
            {"mcpName": "a", "tool": "echo", "args": {"name": {"$jq": ".params.name"}, "title": {"$jq": ".params.title // empty"}}},
            {"mcpName": "b", "tool": "echo", "args": {"$jq": ".results[0].result.structuredContent + {times: .params.times}"}},
        ],
        "output": ".results[1].result.structuredContent",
    })
}

#[test]
fn data_moves_between_servers_unchanged_and_is_never_expanded() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    let reference = format!("file://{}", fixture.write("private", "the file's text").display());
    let steps = format!(
        r#"[{{"tool":"echo","args":{{"n":123456789012345678901234567890,"url":"{reference}","trap":{{"$jq":"{{\"$jq\":\"1\"}}"}}}}}},
            {{"mcpName":"b","tool":"echo","args":{{"own":"{reference}","deep":[{{"$jq":".results[0].result.structuredContent"}}],
              "text":{{"$jq":".results[0].result.structuredContent.url"}}}}}}]"#
    );
    let output = fixture.run(&["batch", "a", &steps]).ok();
    assert_contains(&output.stdout, r#""deep":[{"n":123456789012345678901234567890,"#);
    let second_step = &output.json()["results"][1];
    let received = &second_step["result"]["structuredContent"];
    assert_eq!(
        (&second_step["mcpName"], &received["own"], &received["text"]),
        (&json!("b"), &json!("the file's text"), &json!(reference))
    );
    assert_eq!(received["deep"][0]["trap"], json!({"$jq": "1"}));
}

#[test]
fn a_filter_that_yields_nothing_omits_its_key_or_item() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    let empty_filter = json!({"$jq": "empty"});
    let args = json!({"first": empty_filter, "list": [empty_filter, 1, empty_filter, empty_filter], "only": {"it": empty_filter}, "null": {"$jq": ".params.x"}, "last": empty_filter});
    let reply = fixture
        .run(&["batch", &json!([{"mcpName": "a", "tool": "echo", "args": args}]).to_string()])
        .ok()
        .json();
    assert_eq!(
        reply["results"][0]["result"]["structuredContent"],
        json!({"list": [1], "only": {}, "null": null})
    );
}

#[test]
fn an_invalid_batch_runs_nothing_and_a_filter_that_fails_later_keeps_earlier_results() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    let run_after_echo =
        |step: Value| fixture.run(&["batch", "a", &json!([{"tool": "echo"}, step]).to_string()]);
    run_after_echo(json!({"mcpName": "c", "tool": "echo"})).fails(1, "Unknown MCP: c");
    run_after_echo(json!({"tool": "echo", "args": {"x": {"$jq": ".["}}}))
        .fails(2, "Step 1: The jq filter failed");
    run_after_echo(json!({"server": "b", "tool": "echo"})).fails(2, "toolCalls[1].server: write mcpName");
    run_after_echo(json!({"tool": "echo", "arguments": {"x": 1}}))
        .fails(2, "toolCalls[1].arguments: write args");
    fixture.run(&["batch", "a", "@steps.json"]).fails(2, "- <FILE");
    fixture.run(&["batch", r#"[{"tool":"echo"}]"#]).fails(2, "Missing field mcpName");
    assert_eq!(fixture.recorded("a", "start").len(), 0);

    let reply = run_after_echo(json!({"tool": "echo", "args": {"x": {"$jq": "1, 2"}}}))
        .fails(2, "several values")
        .json();
    assert_eq!((&reply["failedIndex"], reply["results"].as_array().unwrap().len()), (&json!(1), 1));
}

#[test]
fn a_workflow_is_run_found_described_and_called_like_a_tool() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    fixture.write_workflow("greet", &greet_workflow());
    let stdout_of = |args: &[&str]| fixture.run(args).ok().stdout;
    assert_eq!(stdout_of(&["run", "greet", "name=007"]), "{\"name\":\"007\",\"times\":2}\n");
    assert_eq!(
        stdout_of(&["call", "workflows", "greet", "name=x", "times=3", "title=Dr", "--jq", ".title, .times"]),
        "Dr\n3\n"
    );
    assert_eq!(stdout_of(&["run"]), "greet(name) Greets a visitor loudly\n");
    assert!(
        stdout_of(&["search", "greet a visitor"]).starts_with("workflows greet(name:string, times?:integer")
    );
    assert_contains(stdout_of(&["describe", "workflows", "greet"]), "times?: integer default=2");
    assert_contains(stdout_of(&["servers"]), "workflows (stopped, 1 tool)");
    let id = stdout_of(&["run", "greet", "name=later", "--detach"]);
    assert_contains(stdout_of(&["job", "wait", id.trim()]), "later");

    let reference = format!("file://{}", fixture.write("private", "the file's text").display());
    assert_contains(stdout_of(&["run", "greet", &format!("name={reference}")]), &reference);
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    assert_contains(
        text_of(
            &host.call("call", json!({"server": "workflows", "tool": "greet", "args": {"name": reference}})),
        ),
        &reference,
    );

    let calls_before = fixture.recorded("a", "call").len();
    for (argument, expected) in [
        ("times=1", "The input needs name"),
        ("nmae=x", "Did you mean name"),
        (r#"{"name":1}"#, "The input has no valid name"),
    ] {
        fixture.run(&["run", "greet", argument]).fails(2, expected);
    }
    fixture.run(&["run", "gret"]).fails(1, "Did you mean greet");
    assert_eq!(fixture.recorded("a", "call").len(), calls_before);
}

#[test]
fn a_workflow_stops_at_a_failed_step_and_keeps_earlier_results() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    fixture.write(".mcp-on-demand/workflows/script.js", "from the folder");
    let steps =
        json!([{"tool": "echo", "args": {"text": "file://script.js"}}, {"tool": "fail"}, {"tool": "echo"}]);
    fixture.write_workflow("half", &json!({"description": "Fails.", "mcpName": "a", "toolCalls": steps}));
    let failed = fixture.run(&["run", "half"]).fails(1, "half stopped at step 1 (fail): it failed");
    let stored = fixture.run(&[
        "result",
        result_id(&failed.stderr),
        "--jq",
        ".results[0].result.structuredContent.text",
    ]);
    assert_eq!(
        (stored.ok().stdout.as_str(), fixture.recorded("a", "call echo").len()),
        ("from the folder\n", 1)
    );
}

#[test]
fn a_broken_workflow_is_reported_and_the_others_still_load() {
    let fixture = Fixture::with_servers(&["a", "b"]);
    fixture.write_workflow("greet", &greet_workflow());
    for (key, value, expected) in [
        ("output", json!(".["), "output: The jq filter failed"),
        ("ouptut", json!("."), "Did you mean output"),
        ("parameters", json!({"name": "text"}), "parameters.name: expected a schema"),
        ("toolCalls", json!([{"tool": "echo"}]), "Missing field mcpName"),
        (
            "toolCalls",
            json!([{"tool": "echo", "arg": {}}]),
            "toolCalls[0]: unknown key arg. Did you mean args",
        ),
        ("description", Value::Null, "description: it is missing"),
        ("version", json!(2), "reads only 1"),
    ] {
        let mut broken = greet_workflow();
        broken[key] = value;
        fixture.write_workflow("broken", &broken);
        fixture.run(&["run", "broken", "name=x"]).fails(1, expected);
        let listed = fixture.run(&["run"]).ok();
        assert!(listed.stderr.contains(expected) && listed.stdout.lines().count() == 1, "{listed:?}");
    }
    fixture.write_workflow(
        "broken",
        &json!({"description": "A typo.", "toolCalls": [{"mcpName": "a", "tool": "ecoh"}]}),
    );
    let report = fixture.run(&["doctor"]).stdout;
    assert_contains(&report, "FAIL workflow broken: a has no tool ecoh");
    assert_contains(report, "ok workflow greet: 2 steps");
}

#[test]
fn a_configured_server_named_workflows_takes_precedence_in_call() {
    let fixture = Fixture::new();
    fixture.configure(json!({"workflows": fixture.scripted("w", json!({}), json!({}))}));
    fixture.write_workflow("echo", &json!({"description": "Adds.", "toolCalls": [{"mcpName": "demo", "tool": "add", "args": {"a": 1, "b": 1}}]}),
    );
    fixture.run(&["call", "workflows", "echo"]).ok();
    assert_eq!(
        (fixture.run(&["run", "echo"]).ok().stdout.as_str(), fixture.recorded("w", "call").len()),
        ("2\n", 1)
    );
}

#[test]
fn a_server_does_not_go_idle_between_the_steps_of_a_batch() {
    let fixture = Fixture::new();
    let short_lived =
        fixture.scripted("brief", json!({}), json!({"idleTimeout": "50ms", "maxConcurrency": 1}));
    fixture.configure(json!({"brief": short_lived, "s": fixture.scripted("s", json!({}), json!({}))}));
    let steps =
        json!([{"tool": "echo"}, {"mcpName": "s", "tool": "wait", "args": {"ms": 400}}, {"tool": "echo"}]);
    fixture.run(&["batch", "brief", &steps.to_string()]).ok();
    fixture.wait_for_state("brief", "stopped");
    assert_eq!(fixture.recorded("brief", "start").len(), 1);
}
