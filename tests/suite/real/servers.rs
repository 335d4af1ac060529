//! Uses the MCP project's reference servers through the CLI and through plain curl.

use super::installed;
use crate::support::*;

/// Runs `start`, `call`, `batch` and `stop` through the CLI, and again through the API. Each tool result must
/// contain `expected`.
fn start_call_batch_and_stop(fixture: &Fixture, entry: Value, tool: &str, args: Value, expected: &str) {
    fixture.configure(json!({"real": entry}));
    let steps = json!([{"tool": tool, "args": args}, {"tool": tool, "args": args}]);
    let by_cli = [
        &["start", "real"][..],
        &["call", "real", tool, &args.to_string()],
        &["batch", "real", &steps.to_string()],
        &["stop", "real"],
    ]
    .map(|args| fixture.run(args).ok().json());
    let by_curl = [
        json!({"action": "start", "mcpName": "real"}),
        json!({"action": "call", "mcpName": "real", "toolName": tool, "args": args}),
        json!({"action": "batch", "mcpName": "real", "toolCalls": steps}),
        json!({"action": "stop", "mcpName": "real"}),
    ]
    .map(|request| {
        RunningCommand::start(fixture.program("curl").args([
            "-s",
            &fixture.url(),
            "-d",
            &request.to_string(),
        ]))
        .finish()
        .ok()
        .json()
    });

    for [started, called, batch, stopped] in [by_cli, by_curl] {
        assert!(
            started["tools"].as_array().unwrap().iter().any(|listed| listed["name"] == tool),
            "{started}"
        );
        for reply in [&called, &batch["results"][0], &batch["results"][1]] {
            assert_contains(text_of(reply), expected);
        }
        assert_eq!(stopped["message"], "Session real stopped");
    }
    assert_eq!(fixture.processes(), [fixture.daemon_pid()]);
}

/// Builds the config entry of the reference server that is named "everything".
pub fn everything_entry() -> Value {
    json!({"command": installed("node_modules/.bin/mcp-server-everything")})
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_everything_server_works_through_npx() {
    let entry = json!({
        "command": "npx",
        "args": ["--offline", "mcp-server-everything"],
        "cwd": installed(""),
        "env": {"npm_config_update_notifier": "false"},
    });
    start_call_batch_and_stop(&Fixture::new(), entry, "get-sum", json!({"a": 2, "b": 40}), "42");
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_filesystem_server_works() {
    let fixture = Fixture::new();
    let note = fixture.write("files/note.txt", "héllo");
    let entry =
        json!({"command": installed("node_modules/.bin/mcp-server-filesystem"), "args": [note.parent()]});
    start_call_batch_and_stop(&fixture, entry, "read_text_file", json!({"path": note}), "héllo");
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_git_server_works() {
    let fixture = Fixture::new();
    let repository = fixture.write("repository/new.txt", "").with_file_name("");
    RunningCommand::start(fixture.program("git").arg("init").arg(&repository)).finish().ok();
    let entry = json!({"command": installed("git/bin/mcp-server-git")});
    start_call_batch_and_stop(&fixture, entry, "git_status", json!({"repo_path": repository}), "new.txt");
}

#[test]
#[ignore = "needs tests/real/run"]
fn progress_is_streamed_and_a_timeout_keeps_the_server_running() {
    let fixture = Fixture::new();
    fixture.configure(json!({"real": everything_entry()}));
    let tool = "trigger-long-running-operation";
    let request = json!({"action": "call", "mcpName": "real", "toolName": tool, "args": {"duration": 1, "steps": 4}, "stream": true});
    assert_eq!(fixture.post_raw(&[], request.to_string()).1.matches(r#""event":"progress""#).count(), 4);

    let pid = fixture.session_status("real")["pid"].clone();
    fixture
        .run(&["call", "real", tool, r#"{"duration":60,"steps":1}"#, "--timeout", "200ms"])
        .fails(4, "silent");
    fixture.run(&["call", "real", "echo", r#"{"message":"still here"}"#]).ok();
    assert_eq!(fixture.session_status("real")["pid"], pid);
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_everything_servers_task_reports_its_status_and_asks_its_question() {
    let fixture = Fixture::new();
    fixture.configure(json!({"real": everything_entry()}));
    let call = ["call", "real", "simulate-research-query", "topic=python", "ambiguous=true", "--text"];
    fixture.run(&call).fails(6, "multiple interpretations");
    let answered = fixture.run(&[&call[..], &["--answer", "interpretation=snake"]].concat());
    assert_contains(answered.ok().stdout, "Research Report: python (snake)");

    let host = Host::connect(&fixture, Some("real"), ERAS[0], json!({"tasks": {}}));
    let params = json!({"name": "simulate-research-query", "arguments": {"topic": "tea"}, "task": {}});
    let created = host.request("tools/call", params)["result"]["task"].clone();
    let task = json!({"taskId": created["taskId"]});
    wait_until("a status", || host.request("tasks/get", task.clone())["result"]["statusMessage"].is_string());
    assert_contains(text_of(&host.request("tasks/result", task)), "Research Report: tea");
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_everything_servers_demand_for_a_web_page_is_a_question() {
    let fixture = Fixture::new();
    fixture.configure(json!({"real": everything_entry()}));
    let call = ["call", "real", "trigger-url-elicitation", "url=https://example.invalid/", "errorPath=true"];
    fixture.run(&call).fails(6, "satisfy the prerequisite");
    let answered = fixture.run(&[&call[..], &["--answer", "accept", "--answer", "accept"]].concat());
    assert_contains(answered.ok().stdout, "User completed the URL elicitation flow");
}
