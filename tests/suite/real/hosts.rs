//! The official SDKs' clients as hosts, in front of real servers.

use super::{installed, peer};
use crate::support::*;

/// What each client reports of `steps`, in each era and over each transport.
fn as_each_host(sandbox: &Sandbox, server: Option<&str>, steps: &Value, check: impl Fn(&Value)) {
    let stdio = json!([BINARY, "mcp"].into_iter().chain(server).collect::<Vec<_>>()).to_string();
    let url = format!(
        "http://127.0.0.1:{}/mcp{}",
        sandbox.port(),
        server.map(|name| format!("/{name}")).unwrap_or_default()
    );
    for [interpreter, script] in [peer("host.mjs"), peer("host.py")] {
        for (era, version) in ["legacy", "modern"].into_iter().zip(ERAS) {
            for target in [&stdio, &url] {
                println!("{script} {era} {target}");
                let host = Running::start(sandbox.program(&interpreter).args([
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

fn call(tool: &str, arguments: Value) -> Value {
    json!({"method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

fn text(report: &Value, step: usize) -> &str {
    report["results"][step]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{report}"))
}

#[test]
#[ignore = "needs the SDKs"]
fn they_find_and_call_a_tool_through_the_gateway() {
    let (sandbox, [python, script]) = (Sandbox::new(), peer("server.py"));
    sandbox.configure(json!({
        "everything": {"command": installed("node_modules/.bin/mcp-server-everything")},
        "python": {"command": python, "args": [script, "stdio"]},
    }));
    for server in ["everything", "python"] {
        sandbox.run(&["start", server]).ok();
    }
    let steps = json!([
        {"method": "tools/list", "params": {}},
        call("search", json!({"query": "sum of two numbers"})),
        call("call", json!({"server": "everything", "tool": "get-sum", "args": {"a": 2, "b": 3}})),
        call("call", json!({"server": "everything", "tool": "get-tiny-image"})),
        call("call", json!({"server": "python", "tool": "greet"})),
        call("call", json!({"server": "python", "tool": "work"})),
    ]);
    as_each_host(&sandbox, None, &steps, |report| {
        assert_eq!(report["results"][0]["tools"].as_array().unwrap().len(), 5);
        assert_has(text(report, 1), "everything get-sum(");
        assert_eq!(text(report, 2), "[from everything]\nThe sum of 2 and 3 is 5.");
        assert_eq!(report["results"][3]["content"][1]["type"], "image");
        assert_eq!(
            (text(report, 4), &report["questions"]),
            ("[from python]\nHello Ada x1", &json!(["python: Who are you?"]))
        );
        assert_eq!(report["progress"], 3);
    });
}

#[test]
#[ignore = "needs the SDKs"]
fn they_use_a_server_of_either_era_as_itself() {
    for [interpreter, script] in [peer("server-v2.mjs"), peer("server.py")] {
        let sandbox = Sandbox::new();
        sandbox.configure(json!({"s": {"command": interpreter, "args": [script, "stdio"]}}));
        let steps = json!([
            call("add", json!({"a": 2, "b": 3})),
            call("greet", json!({})),
            {"method": "resources/read", "params": {"uri": "note://hello"}},
            {"method": "prompts/list", "params": {}},
        ]);
        as_each_host(&sandbox, Some("s"), &steps, |report| {
            assert_eq!((text(report, 0), text(report, 1)), ("5", "Hello Ada x1"));
            assert_eq!(
                (&report["results"][2]["contents"][0]["text"], &report["results"][3]["prompts"][0]["name"]),
                (&json!("hello"), &json!("review"))
            );
        });
    }
}
