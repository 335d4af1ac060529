//! An edit takes effect by the next command.

use crate::support::*;

/// Configures the servers `a` and `b`, each with these extra keys.
fn configure(fixture: &Fixture, a: Value, b: Value) {
    fixture.configure(
        json!({"a": fixture.scripted("a", json!({}), a), "b": fixture.scripted("b", json!({}), b)}),
    );
}

#[test]
fn editing_one_server_while_another_holds_a_long_call_disturbs_neither() {
    let fixture = Fixture::new();
    configure(&fixture, json!({}), json!({}));
    let pids = [fixture.pid_of("a"), fixture.pid_of("b")];
    let held = fixture.hold_call("b", "held");
    configure(
        &fixture,
        json!({"env": {"V": "new"}}),
        json!({"callTimeout": "9m", "description": "No reason to restart"}),
    );
    fixture.run(&["list"]).ok();
    os::wait_for_exit(&pids[..1]);

    let reply = fixture.call("a", "info", json!({}));
    assert_eq!(reply["result"]["structuredContent"]["env"]["V"], "new");
    assert_contains(reply["notice"].as_str().unwrap(), "its definition changed");
    fixture.release("held");
    held.finish().ok();
    assert_eq!((fixture.pid_of("b"), fixture.recorded("a", "start").len()), (pids[1], 2));
}

#[test]
fn an_edited_server_restarts_after_its_calls_finish_and_new_calls_wait_for_that() {
    let fixture = Fixture::new();
    configure(&fixture, json!({}), json!({}));
    let held = fixture.hold_call("a", "held");
    configure(&fixture, json!({"env": {"V": "new"}}), json!({}));
    let next = fixture.spawn(&["call", "a", "info"]);
    wait_until("the call to wait", || fixture.session_status("a")["waiting"] == 1);
    fixture.release("held");
    held.finish().ok();
    assert_eq!(next.finish().structured()["env"]["V"], "new");
}

#[test]
fn a_removed_server_stops_after_its_calls_finish() {
    let fixture = Fixture::plain();
    let held = fixture.hold_call("s", "held");
    fixture.run(&["remove", "s"]).ok();
    fixture.run(&["call", "s", "echo"]).fails(1, "Unknown MCP: s");
    fixture.release("held");
    held.finish().ok();
    wait_until("the server to go", || fixture.processes() == [fixture.daemon_pid()]);
}

#[test]
fn a_broken_edit_refuses_calls_keeps_the_process_and_shows_in_status_and_metrics() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let assert_error_count = |count| {
        assert_contains(fixture.get("/metrics", &[]).1, &format!("\nmcp_on_demand_config_errors {count}\n"))
    };
    assert_error_count(0);
    for (edit, part) in [
        ("{\"s\": [}", "mcp-configs.json"),
        ("", "missing or empty"),
        (r#"{"mcpServers": {}, "s": {"comand": "x"}}"#, "Did you mean command"),
        (r#"{"s": {"command": "x", "idleTimeout": "soon"}}"#, "The entry of s is broken"),
    ] {
        fixture.write_state("mcp-configs.json", edit);
        assert_error_count(1);
        assert_contains(fixture.run(&["status"]).ok().stderr, part);
        assert_error(&fixture.call("s", "echo", json!({})), "bad_config", part);
        assert_eq!(fixture.session_status("s")["pid"], pid);
    }
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({}))}));
    assert_error_count(0);
    assert_eq!(fixture.pid_of("s"), pid);
}
