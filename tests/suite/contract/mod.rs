//! What scripts written for the Node tool rely on, and the deliberate differences from it. `releases` holds what
//! the users of this program's earlier releases rely on.

mod releases;

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn the_first_command_starts_the_daemon_and_the_demo() {
    let outcome = Fixture::new().run(&["call", "demo", "echo", r#"{"message":"hi"}"#]).ok();
    assert_eq!(text_of(&outcome.json()), "hi");
    assert_eq!(outcome.stdout.lines().count(), 1, "compact when piped, and nothing else");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn the_node_tools_six_actions_keep_the_shape_of_their_replies() {
    let fixture = Fixture::with_server(json!({"listing": "paged"}), json!({}));
    let mut started = fixture.post(json!({"action": "start", "mcpName": "s"}));
    let tools = started.as_object_mut().unwrap().shift_remove("tools").unwrap();
    assert_eq!(
        started,
        json!({"success": true, "mcpName": "s", "toolCount": 2, "message": "Session started with 2 tools"})
    );
    assert_eq!(
        tools[1],
        json!({"name": "b", "description": "Does b.", "inputSchema": {"type": "object"}, "x-vendor": 1})
    );

    let result = |tool| json!({"content": [{"type": "text", "text": tool}]});
    let called = fixture.post(json!({"action": "call", "mcpName": "s", "toolName": "a"}));
    assert_eq!(called, json!({"success": true, "result": result("a")}));
    let batch = fixture.post(
        json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "b"}, {"tool": "a", "args": {}}]}),
    );
    let results = json!([{"tool": "b", "result": result("b")}, {"tool": "a", "result": result("a")}]);
    assert_eq!(batch, json!({"success": true, "results": results}));
    assert_eq!(fixture.post(json!({"action": "list"}))["sessions"], json!(["s"]));

    let stop = json!({"action": "stop", "mcpName": "s"});
    assert_eq!(fixture.post(stop.clone()), json!({"success": true, "message": "Session s stopped"}));
    assert_error(&fixture.post(stop), "no_session", "No active session for s");
    assert_eq!(
        fixture.post(json!({"action": "list"})),
        json!({"success": true, "sessions": [], "details": []})
    );

    let daemon = fixture.daemon_pid();
    assert_eq!(
        fixture.post(json!({"action": "shutdown"})),
        json!({"success": true, "message": "Shutting down"})
    );
    os::wait_for_exit(&[daemon]);
    assert_eq!(fixture.session_file(), None);
}

#[test]
fn health_and_the_session_file_describe_the_daemon() {
    let fixture = Fixture::plain();
    fixture.run(&["start", "s"]).ok();
    let health: Value = serde_json::from_str(&fixture.get("/health", &[]).1).unwrap();
    let uptime = health["uptime"].as_u64().unwrap();
    assert_eq!(
        health,
        json!({"status": "ok", "pid": fixture.daemon_pid(), "uptime": uptime, "activeSessions": ["s"]})
    );
    humantime::parse_rfc3339(fixture.session_file().unwrap()["started"].as_str().unwrap()).unwrap();
    assert_eq!(fixture.get("/", &[]).0, 405);
    assert_eq!(fixture.get("/nowhere", &[]).0, 404);
}

#[test]
fn a_second_start_succeeds_and_list_has_details() {
    let fixture = Fixture::plain();
    fixture.run(&["start", "s"]).ok();
    let again = fixture.run(&["start", "s", "--no-show-tools"]).ok().json();
    assert_eq!((&again["alreadyRunning"], again.get("tools")), (&json!(true), None));
    let detail = &fixture.run(&["list"]).ok().json()["details"][0];
    assert_eq!((&detail["state"], &detail["restarts"]), (&json!("ready"), &json!(0)));
    assert_eq!(detail["pid"], fixture.pid_of("s"));
}

#[test]
fn a_result_with_is_error_prints_and_exits_1() {
    let outcome = Fixture::plain().run(&["call", "s", "fail"]);
    assert_eq!((outcome.status, &outcome.json()["result"]["isError"]), (Some(1), &json!(true)));
    assert_eq!(outcome.json()["success"], true);
}

#[test]
fn a_failed_batch_keeps_its_earlier_results() {
    let fixture = Fixture::plain();
    let steps = r#"[{"tool":"echo"},{"tool":"reject"},{"tool":"info"}]"#;
    let reply = fixture.run(&["batch", "s", steps]).fails(1, "not today").json();
    assert_eq!((&reply["code"], &reply["failedIndex"]), (&json!("server_error"), &json!(1)));
    assert_eq!(reply["results"].as_array().unwrap().len(), 1);
    assert_eq!(fixture.recorded("s", "call"), ["call echo", "call reject"]);
}

#[test]
fn a_step_with_is_error_ends_a_batch_only_when_asked() {
    let fixture = Fixture::plain();
    let steps = r#"[{"tool":"fail"},{"tool":"echo"}]"#;
    let outcome = fixture.run(&["batch", "s", steps]);
    assert_eq!((outcome.status, &outcome.json()["results"][1]["tool"]), (Some(1), &json!("echo")));

    let reply =
        fixture.run(&["batch", "s", steps, "--stop-on-error"]).fails(1, "fail returned an error").json();
    assert_eq!((&reply["failedIndex"], &reply["results"][0]["result"]["isError"]), (&json!(0), &json!(true)));
    assert_eq!(fixture.recorded("s", "call echo").len(), 1);
}

#[test]
fn status_never_starts_the_daemon_and_shutdown_needs_none() {
    let fixture = Fixture::plain();
    let status = fixture.run(&["status"]);
    assert_eq!(status.status, Some(1));
    assert_contains(status.stdout, "Status: NOT RUNNING");
    assert_eq!(fixture.run(&["shutdown"]).ok().json()["success"], true);
    assert_eq!(fixture.processes(), [0; 0]);

    let server = fixture.pid_of("s");
    let (daemon, port) = (fixture.daemon_pid(), fixture.port());
    let status = fixture.run(&["status"]).ok().stdout;
    assert_contains(
        &status,
        &format!("Status: RUNNING\nPID: {daemon}\nPort: {port}\nURL: http://127.0.0.1:{port}\nUptime: "),
    );
    assert_contains(&status, "Active Sessions: 1\n  - s\n");
    fixture.run(&["shutdown"]).ok();
    assert!(!os::is_alive(daemon) && !os::is_alive(server), "shutdown returns once they have gone");
}

#[test]
fn setup_writes_a_private_example_once() {
    let fixture = Fixture::new();
    assert_contains(fixture.run(&["setup"]).ok().stdout, "Created");
    assert_eq!(fixture.home.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    fixture.run(&["start", "_filesystem"]).fails(1, "Unknown MCP: _filesystem");
    fixture.write_state("mcp-configs.json", "{}");
    fixture.run(&["setup"]).ok();
    assert_eq!(std::fs::read(fixture.home.join("mcp-configs.json")).unwrap(), b"{}");
}

#[test]
fn a_streamed_reply_is_events_and_then_the_reply() {
    let fixture = Fixture::plain();
    let args = json!({"ms": 100, "progress": true});
    let request = json!({"action": "call", "mcpName": "s", "toolName": "wait", "args": args, "stream": true});
    let (_, body) = fixture.post_raw(&[], request.to_string());
    let mut lines: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.pop().unwrap()["result"]["structuredContent"], args);
    assert!(lines.contains(&json!({"event": "progress", "progress": 1, "message": "working"})), "{body}");
    assert!(lines.iter().all(|line| line["event"].is_string()));
}

#[test]
fn arguments_can_come_from_stdin() {
    let reply = Fixture::plain()
        .spawn(&["call", "s", "echo", "-"])
        .with_stdin("{\r\n  \"a\": 1\r\n}\r\n")
        .finish()
        .ok()
        .json();
    assert_eq!(reply["result"]["structuredContent"], json!({"a": 1}));
}

#[test]
fn the_output_format_follows_the_flag_then_the_setting() {
    let fixture = Fixture::plain();
    assert_contains(fixture.run(&["restart", "s"]).ok().stdout, "Restarted s with");
    assert_eq!(fixture.run(&["restart", "s", "--json"]).ok().json()["mcpName"], "s");
    assert_eq!(fixture.run(&["--json", "stop", "x"]).fails(1, "No active").json()["code"], "no_session");
    fixture.write_state("settings.toml", "output = 'text'");
    assert_contains(fixture.run(&["list"]).ok().stdout, "s: ready, pid");
    assert_eq!(fixture.run(&["list", "--json"]).ok().json()["sessions"], json!(["s"]));
}

#[test]
fn a_large_reply_is_whole_even_on_a_non_blocking_pipe() {
    let fixture = Fixture::plain();
    let (mut reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut cli =
        fixture.command(&["call", "s", "big", r#"{"bytes":3000000}"#]).stdout(writer).spawn().unwrap();
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    assert!(cli.wait().unwrap().success());
    assert_eq!(text_of(&serde_json::from_str(&output).unwrap()).len(), 3_000_000);
}

#[test]
fn a_closed_stdout_is_not_a_failure() {
    let fixture = Fixture::plain();
    for args in [&["call", "s", "big", r#"{"bytes":3000000}"#][..], &["logs", "s", "-f"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = fixture.command(args).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]), "{args:?}");
    }
}
