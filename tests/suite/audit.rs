//! The audit log, `audit.jsonl`.

use crate::support::*;

/// Waits until the audit log has at least `count` lines, and returns all of them.
fn wait_for_audit_lines(fixture: &Fixture, count: usize) -> Vec<Value> {
    wait_for("the audit lines", || Some(fixture.audit_lines()).filter(|lines| lines.len() >= count))
}

#[test]
fn every_call_and_refusal_is_logged_once_without_its_arguments() {
    let team = Team::with("");
    team.call("first", "s", "echo", json!({"password": "hunter2"}));
    team.post(
        "second",
        json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "fail"}, {"tool": "no\npe"}]}),
    );
    team.call("viewer", "s", "echo", json!({}));
    team.call("unknown", "s", "echo", json!({}));
    let through_gateway = json!({"name": "call", "arguments": {"server": "s", "tool": "reject"}});
    team.send(
        "first",
        "/mcp",
        &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": through_gateway}),
    );
    team.post("admin", json!({"action": "stop", "mcpName": "s", "caller": "first"}));

    let lines = wait_for_audit_lines(&team.fixture, 7);
    let summary = |line: &Value| {
        ["caller", "door", "action", "server", "outcome"]
            .map(|key| line[key].as_str().unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(
        lines.iter().map(summary).collect::<Vec<_>>(),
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
    assert_eq!(first["version"], 1);
    assert_eq!(first["tool"], "echo");
    assert_eq!(first["args"], Value::Null);
    assert!(first["durationMs"].as_f64() > Some(0.0));
    assert!(humantime::parse_rfc3339(first["time"].as_str().unwrap()).is_ok());
    let refusals = |reason| team.fixture.metric("refusals_total", &[("reason", reason)]);
    assert_eq!(["denied", "unauthenticated", "busy"].map(refusals), [Some(1.0), Some(1.0), Some(0.0)]);
}

#[test]
fn settings_add_arguments_to_the_log_or_turn_it_off() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_AUDIT_ARGUMENTS", true);
    fixture.run(&["call", "s", "echo", "to=all"]).ok();
    assert_eq!(wait_for_audit_lines(&fixture, 1)[0]["args"], json!({"to": "all"}));

    let audit_off = Fixture::plain().set("MCP_ON_DEMAND_AUDIT", false);
    audit_off.run(&["call", "s", "echo"]).ok();
    audit_off.run(&["shutdown"]).ok();
    assert!(!audit_off.home.join("audit.jsonl").exists());
}

#[test]
fn the_log_is_rotated_and_lines_that_cannot_be_written_are_counted() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_AUDIT_MAX_SIZE", "1KiB");
    let count_log_files = || {
        let names = std::fs::read_dir(&fixture.home).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("audit.jsonl")).count()
    };
    wait_until("five audit log files", || {
        fixture.call("s", "echo", json!({}))["success"] == true && count_log_files() == 5
    });
    for _ in 0..200 {
        fixture.call("s", "echo", json!({}));
    }
    fixture.run(&["shutdown"]).ok();
    assert_eq!(count_log_files(), 5);

    let unwritable = Fixture::plain();
    // This makes `audit.jsonl` a directory, so that the daemon cannot open it.
    unwritable.write(".mcp-on-demand/audit.jsonl/in-the-way", "");
    for _ in 0..3 {
        assert_eq!(unwritable.call("s", "echo", json!({}))["success"], true);
    }
    wait_until("three lost lines to be counted", || {
        unwritable.get("/metrics", &[]).1.contains("\nmcp_on_demand_audit_lines_lost_total 3\n")
    });
}
