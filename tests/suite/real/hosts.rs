//! The official SDKs' clients act as hosts, and use real servers through the daemon.

use super::{installed, peer_command};
use crate::support::*;

/// Runs `steps` with each SDK's client, in each protocol era and over each transport, and passes each report
/// to `check`. The client connects to `server` by pass-through, or to the gateway if `server` is `None`.
fn run_with_each_sdk_client(fixture: &Fixture, server: Option<&str>, steps: &Value, check: impl Fn(&Value)) {
    let stdio = json!([BINARY, "mcp"].into_iter().chain(server).collect::<Vec<_>>()).to_string();
    let url = format!(
        "http://127.0.0.1:{}/mcp{}",
        fixture.port(),
        server.map(|name| format!("/{name}")).unwrap_or_default()
    );
    for [interpreter, script] in [peer_command("host.mjs"), peer_command("host.py")] {
        for (era, version) in ["legacy", "modern"].into_iter().zip(ERAS) {
            for target in [&stdio, &url] {
                println!("{script} {era} {target}");
                let host = RunningCommand::start(fixture.program(&interpreter).args([
                    &script,
                    era,
                    target,
                    &steps.to_string(),
                ]));
                let report = host.finish().ok().json();
                assert_eq!(report["protocolVersion"], version);
                check(&report);
            }
        }
    }
}

fn call_step(tool: &str, arguments: Value) -> Value {
    json!({"method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

fn result_text(report: &Value, step: usize) -> &str {
    report["results"][step]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{report}"))
}

#[test]
#[ignore = "needs the SDKs"]
fn sdk_clients_find_and_call_tools_through_the_gateway() {
    let fixture = Fixture::new();
    let [python, script] = peer_command("server.py");
    fixture.configure(json!({
        "everything": {"command": installed("node_modules/.bin/mcp-server-everything")},
        "python": {"command": python, "args": [script, "stdio"]},
    }));
    for server in ["everything", "python"] {
        fixture.run(&["start", server]).ok();
    }
    let steps = json!([
        {"method": "tools/list", "params": {}},
        call_step("search", json!({"query": "sum of two numbers"})),
        call_step("call", json!({"server": "everything", "tool": "get-sum", "args": {"a": 2, "b": 3}})),
        call_step("call", json!({"server": "everything", "tool": "get-tiny-image"})),
        call_step("call", json!({"server": "python", "tool": "greet"})),
        call_step("call", json!({"server": "python", "tool": "work"})),
    ]);
    run_with_each_sdk_client(&fixture, None, &steps, |report| {
        assert_eq!(report["results"][0]["tools"].as_array().unwrap().len(), 8);
        assert_contains(result_text(report, 1), "everything get-sum(");
        assert_eq!(result_text(report, 2), "[from everything]\nThe sum of 2 and 3 is 5.");
        assert_eq!(report["results"][3]["content"][1]["type"], "image");
        assert_eq!(result_text(report, 4), "[from python]\nHello World x1");
        assert_eq!(report["questions"], json!(["python: Who are you?"]));
        assert_eq!(report["progress"], 3);
    });
}

#[test]
#[ignore = "needs the SDKs"]
fn sdk_clients_use_a_server_of_either_era_by_pass_through() {
    for [interpreter, script] in [peer_command("server-v2.mjs"), peer_command("server.py")] {
        let fixture = Fixture::new();
        fixture.configure(json!({"s": {"command": interpreter, "args": [script, "stdio"]}}));
        let steps = json!([
            call_step("add", json!({"a": 2, "b": 3})),
            call_step("greet", json!({})),
            {"method": "resources/read", "params": {"uri": "note://hello"}},
            {"method": "prompts/list", "params": {}},
        ]);
        run_with_each_sdk_client(&fixture, Some("s"), &steps, |report| {
            assert_eq!(result_text(report, 0), "5");
            assert_eq!(result_text(report, 1), "Hello World x1");
            assert_eq!(report["results"][2]["contents"][0]["text"], "hello");
            assert_eq!(report["results"][3]["prompts"][0]["name"], "review");
        });
    }
}
