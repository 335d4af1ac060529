//! Tools that are denied, and tools that need a confirmation, at every door.

use crate::support::*;

fn sandbox_with(keys: Value) -> Sandbox {
    let sandbox = Sandbox::with_server(json!({}), keys);
    let workflow =
        json!({"description": "d", "mcpName": "s", "toolCalls": [{"tool": "info"}, {"tool": "echo"}]});
    sandbox.write(".mcp-on-demand/workflows/w.json", workflow.to_string());
    sandbox
}

const WAYS: [&[&str]; 4] = [
    &["call", "s", "echo"],
    &["call", "s", "echo", "--detach"],
    &["batch", "s", r#"[{"tool":"info"},{"tool":"echo"}]"#],
    &["run", "w"],
];

/// Each with the tool to call there, and its arguments.
fn hosts(sandbox: &Sandbox, capabilities: &Value) -> Vec<(Host, &'static str, Value)> {
    let doors = [
        (Some("s"), "echo", json!({"to": "all"})),
        (None, "call", json!({"server": "s", "tool": "echo", "args": {"to": "all"}})),
        (None, "call", json!({"server": "workflows", "tool": "w"})),
    ];
    let in_era = |era| {
        doors.clone().map(|(server, tool, args)| {
            (Host::connect(sandbox, server, era, capabilities.clone()), tool, args)
        })
    };
    ERAS.into_iter().flat_map(in_era).collect()
}

#[test]
fn a_denied_tool_is_neither_listed_nor_called_whatever_is_confirmed() {
    let sandbox =
        sandbox_with(json!({"denyTools": ["ec*"], "confirmTools": ["echo"], "allowTools": ["echo", "info"]}));
    for way in WAYS {
        let outcome = sandbox.run(&[way, &["--confirm"]].concat());
        assert_ne!(outcome.status, Some(0), "{outcome:?}");
    }
    for (host, tool, args) in hosts(&sandbox, &json!({"elicitation": {}})) {
        assert_eq!(host.call(tool, args)["result"]["isError"], true);
    }
    assert_eq!(sandbox.recorded("s", "call echo").len(), 0);
    assert!(!sandbox.run(&["search", "echo"]).stdout.contains("s echo"));
    assert_eq!(sandbox.run(&["start", "s"]).ok().json()["toolCount"], 1);
    assert_eq!(sandbox.metric("calls_total", &[("tool", "echo")]), None);
}

#[test]
fn a_script_is_told_to_confirm_before_anything_runs() {
    let sandbox = sandbox_with(json!({"confirmTools": ["echo"]}));
    for way in WAYS {
        sandbox.run(way).fails(6, "add --confirm");
        sandbox.run(&[way, &["--answer", "accept"]].concat()).fails(6, "add --confirm");
    }
    assert_eq!(sandbox.recorded("s", "start").len(), 0);
    WAYS.iter().for_each(|way| drop(sandbox.run(&[way, &["--confirm"][..]].concat()).ok()));
    wait_until("the calls", || sandbox.recorded("s", "call echo").len() == WAYS.len());
}

#[test]
fn a_terminal_shows_the_call_and_asks() {
    let sandbox = sandbox_with(json!({"confirmTools": ["echo"]}));
    for (answer, status, calls) in [("n", 6, 0), ("y", 0, 1)] {
        let mut terminal = Terminal::start(sandbox.command(&["call", "s", "echo", "to=all"]));
        terminal.expect("Call echo of s?").expect("\"all\"").expect("]").enter(answer);
        assert_eq!(
            (terminal.finish().status.code(), sandbox.recorded("s", "call echo").len()),
            (Some(status), calls)
        );
    }
}

#[test]
fn a_host_asks_its_user_and_its_model_cannot_answer() {
    let sandbox = sandbox_with(json!({"confirmTools": ["echo"]}));
    for (host, tool, mut args) in hosts(&sandbox, &json!({})) {
        args["answers"] = json!(["accept"]);
        assert_has(text_of(&host.call(tool, args)), "This host cannot ask its user");
    }
    for (done, (host, tool, args)) in hosts(&sandbox, &json!({"elicitation": {}})).into_iter().enumerate() {
        let (question, refused) = host.call_answering(tool, args.clone(), json!({"action": "decline"}));
        assert_has(question["params"]["message"].as_str().unwrap(), "Call echo of s?");
        assert_has(text_of(&refused), "The user declined");
        assert_eq!(sandbox.recorded("s", "call echo").len(), done);
        assert_eq!(
            host.call_answering(tool, args, json!({"action": "accept"})).1["result"]["isError"],
            Value::Null
        );
    }
}

#[test]
fn a_setting_covers_whatever_is_not_marked_read_only() {
    let tools = json!([{"name": "info", "annotations": {"readOnlyHint": true}}, {"name": "echo"}]);
    for (verdict, refusal, listed) in [("confirm", "add --confirm", 2), ("deny", "echo", 1)] {
        let sandbox = Sandbox::with_tools(tools.clone()).set("MCP_ON_DEMAND_MUTATING_TOOLS", verdict);
        sandbox.run(&["call", "s", "echo"]).fails(6, refusal);
        sandbox.run(&["call", "s", "info"]).ok();
        assert_eq!(sandbox.run(&["start", "s"]).ok().json()["toolCount"], listed);
        assert_eq!(sandbox.recorded("s", "call"), ["call info"]);
    }
}
