//! `audit.jsonl`.

use crate::support::*;

fn lines(sandbox: &Sandbox, count: usize) -> Vec<Value> {
    wait_for("the lines", || {
        let text = std::fs::read_to_string(sandbox.home.join("audit.jsonl")).ok()?;
        (text.matches('\n').count() >= count)
            .then(|| text.lines().map(|it| serde_json::from_str(it).unwrap()).collect())
    })
}

#[test]
fn every_call_and_refusal_has_one_line_and_no_argument() {
    let team = Team::with("");
    team.call("first", "s", "echo", json!({"password": "hunter2"}));
    team.post(
        "second",
        json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "fail"}, {"tool": "no\npe"}]}),
    );
    team.call("viewer", "s", "echo", json!({}));
    team.call("stranger", "s", "echo", json!({}));
    let through_gateway = json!({"name": "call", "arguments": {"server": "s", "tool": "reject"}});
    team.send(
        "first",
        "/mcp",
        &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": through_gateway}),
    );
    team.post("admin", json!({"action": "stop", "mcpName": "s", "caller": "first"}));

    let lines = lines(&team.sandbox, 7);
    let essentials = |line: &Value| {
        ["caller", "door", "action", "server", "outcome"]
            .map(|key| line[key].as_str().unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(
        lines.iter().map(essentials).collect::<Vec<_>>(),
        [
            "first api call s ok",
            "second api call s tool_error",
            "second api call s unknown_tool",
            "viewer api call s denied",
            "- api request - unauthenticated",
            "first mcp call s server_error",
            "admin api stop s ok",
        ]
    );
    assert_eq!(lines[6]["for"], "first");
    let first = &lines[0];
    assert_eq!(
        (&first["version"], &first["tool"], &first["args"]),
        (&json!(1), &json!("echo"), &Value::Null)
    );
    assert!(
        first["durationMs"].as_f64() > Some(0.0)
            && humantime::parse_rfc3339(first["time"].as_str().unwrap()).is_ok()
    );
    let refusals = |reason| team.sandbox.metric("refusals_total", &[("reason", reason)]);
    assert_eq!(["denied", "unauthenticated", "busy"].map(refusals), [Some(1.0), Some(1.0), Some(0.0)]);
}

#[test]
fn arguments_are_kept_on_request_and_the_log_can_be_turned_off() {
    let sandbox = Sandbox::plain().set("MCP_ON_DEMAND_AUDIT_ARGUMENTS", true);
    sandbox.run(&["call", "s", "echo", "to=all"]).ok();
    assert_eq!(lines(&sandbox, 1)[0]["args"], json!({"to": "all"}));

    let silent = Sandbox::plain().set("MCP_ON_DEMAND_AUDIT", false);
    silent.run(&["call", "s", "echo"]).ok();
    silent.run(&["shutdown"]).ok();
    assert!(!silent.home.join("audit.jsonl").exists());
}

#[test]
fn it_is_rotated_and_lines_that_cannot_be_written_are_counted() {
    let sandbox = Sandbox::plain().set("MCP_ON_DEMAND_AUDIT_MAX_SIZE", "1KiB");
    let files = || {
        let names = std::fs::read_dir(&sandbox.home).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("audit.jsonl")).count()
    };
    wait_until("five files", || sandbox.call("s", "echo", json!({}))["success"] == true && files() == 5);
    (0..200).for_each(|_| drop(sandbox.call("s", "echo", json!({}))));
    sandbox.run(&["shutdown"]).ok();
    assert_eq!(files(), 5);

    let broken = Sandbox::plain();
    broken.write(".mcp-on-demand/audit.jsonl/in-the-way", "");
    (0..3).for_each(|_| assert_eq!(broken.call("s", "echo", json!({}))["success"], true));
    wait_until("the count", || {
        broken.get("/metrics", &[]).1.contains("\nmcp_on_demand_audit_lines_lost_total 3\n")
    });
}
