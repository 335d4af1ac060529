//! How the daemon reads a server's stdout: protocol versions, stray output and malformed replies.

use crate::support::*;

/// Has the server write `output` in place of a reply.
fn raw(fixture: &Fixture, output: &str) -> Value {
    fixture.call("s", "raw", json!({"output": format!("{output}\n")}))
}

fn tool_names(fixture: &Fixture) -> Vec<String> {
    let reply = fixture.post(json!({"action": "start", "mcpName": "s"}));
    let tools = reply["tools"].as_array().unwrap_or_else(|| panic!("{reply}"));
    tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_protocol_version_is_spoken() {
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let fixture = Fixture::with_server(json!({"protocol": version}), json!({}));
        assert_eq!(
            fixture.call("s", "echo", json!({"a": 1}))["result"]["structuredContent"],
            json!({"a": 1})
        );
        assert_eq!(fixture.session_status("s")["protocolVersion"], version);
    }
}

#[test]
fn the_era_that_worked_is_tried_first_next_time() {
    let fixture = Fixture::with_server(json!({"protocol": "2026-07-28"}), json!({}));
    fixture.run(&["start", "s"]).ok();
    fixture.run(&["restart", "s"]).ok();
    assert_eq!(
        (fixture.recorded("s", "initialize").len(), fixture.recorded("s", "server/discover").len()),
        (1, 2)
    );
}

#[test]
fn json_passes_through_unchanged_in_both_directions() {
    let args = r#"{"z":123456789012345678901234567890,"a":1.10,"e":1E400,"z":"\u00e9\/","_meta":{"x":-0.0}}"#;
    let outcome = Fixture::plain().run(&["call", "s", "echo", args]).ok();
    assert_eq!(
        outcome.stdout,
        format!("{{\"success\":true,\"result\":{{\"content\":[],\"structuredContent\":{args}}}}}\n")
    );
}

#[test]
fn stray_output_is_skipped_and_logged() {
    let fixture = Fixture::plain();
    let reply = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"hologram"}]}}"#;
    for before in [
        "Server ready!\n",
        "\u{feff}",
        "\x1b[32mINFO\x1b[0m {half ",
        "{\"level\":\"error\",\"id\":$ID,\"error\":\"a log line\"}\r\n",
        "{\"level\":30}",
        "$FF$FF",
    ] {
        assert_eq!(
            raw(&fixture, &format!("{before}{reply}\r"))["result"],
            json!({"content": [{"type": "hologram"}]}),
            "{before}"
        );
    }
    let log = fixture.run(&["logs", "s"]).ok().stdout;
    assert_contains(&log, "stdout Server ready!\n");
    assert_contains(&log, "stdout INFO {half\n");
}

#[test]
fn a_json_log_line_is_logged_and_not_taken_for_a_message() {
    let fixture = Fixture::plain();
    let lines = [
        r#"{"id":$ID,"error":"row not found"}"#,
        r#"{"id":$ID,"error":{"code":404,"message":"no such page"}}"#,
        r#"{"id":$ID,"result":"saved"}"#,
        r#"{"id":$ID,"result":{"rows":3}}"#,
        r#"{"id":$ID,"error":None}"#,
        r#"{"id":$ID,"message":"started"}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"message":"received"}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":["cut"]},"level":"debug"}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{}}"#,
        r#"{"id":$ID,"method":"elicitation/create","params":{},"took":3}"#,
        r#"{"id":$ID,"method":"ping","level":"info"}"#,
    ];
    let output = format!("{}\n{}", lines.join("\n"), r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":1}}"#);
    assert_eq!(raw(&fixture, &output), json!({"success": true, "result": {"v": 1}}));
    let log = fixture.run(&["logs", "s"]).ok().stdout;
    for line in lines {
        assert_contains(&log, line.split_once("$ID").unwrap().1);
    }
    // The server has read all that was sent to it once it has replied again.
    fixture.run(&["call", "s", "echo"]).ok();
    assert_eq!(fixture.recorded("s", "got"), [""; 0], "a log line was answered");
}

#[test]
fn an_oversized_log_line_fails_no_call() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_MAX_MESSAGE_SIZE", "10KiB");
    let log_line = format!(r#"{{"id":$ID,"result":"{}"}}"#, "x".repeat(20_000));
    let reply = raw(&fixture, &format!("{log_line}\n{}", r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":1}}"#));
    assert_eq!(reply["result"], json!({"v": 1}));
}

#[test]
fn a_flawed_reply_is_repaired_where_its_meaning_is_clear_and_says_so() {
    let fixture = Fixture::plain();
    for (output, value, repair) in [
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":"a$FFb"}}"#, json!("a\u{fffd}b"), "invalid UTF-8"),
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":"\ud83d"}}"#, json!("\u{fffd}"), "lone surrogate"),
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":[NaN,-Infinity]}}"#, json!([null, null]), "NaN"),
        ("{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{\"v\":\"\t\"}}", json!("\t"), "control character"),
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":1},"error":null}"#, json!(1), "null result or error"),
        (r#"{"jsonrpc":"2.0","id":"$ID","result":{"v":3}}"#, json!(3), "its id"),
        (r#"done {"jsonrpc":"2.0","id":$ID,"result":{"v":5}}"#, json!(5), "other output"),
    ] {
        let reply = raw(&fixture, output);
        assert_eq!(reply["result"], json!({"v": value}), "{output}");
        assert_contains(reply["notice"].as_str().unwrap(), repair);
    }
    let batch = raw(&fixture, r#"[{"jsonrpc":"2.0","id":$ID,"result":{"v":4}}]"#);
    assert_eq!(batch, json!({"success": true, "result": {"v": 4}}));
}

#[test]
fn a_reply_without_jsonrpc_counts_if_it_cannot_be_a_log_line() {
    let fixture = Fixture::plain();
    let reply = raw(&fixture, r#"{"id":$ID,"result":{"content":[]}}"#);
    assert_eq!(reply["result"], json!({"content": []}));
    assert_contains(reply["notice"].as_str().unwrap(), "jsonrpc");
    assert_error(
        &raw(&fixture, r#"{"id":$ID,"error":{"code":-1,"message":"not so"}}"#),
        "server_error",
        "not so",
    );
}

#[test]
fn a_server_that_never_sends_jsonrpc_is_understood() {
    let fixture = Fixture::with_server(json!({"omitJsonrpc": true}), json!({}));
    assert_eq!(raw(&fixture, r#"{"id":$ID,"result":{"v":2}}"#)["result"], json!({"v": 2}));
    assert_error(&raw(&fixture, r#"{"id":$ID,"error":"not so"}"#), "server_error", "not so");
}

#[test]
fn a_broken_reply_fails_its_call_at_once() {
    let fixture = Fixture::with_server(json!({}), json!({"callTimeout": "never"}));
    for (output, part) in [
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"cut":"#, "invalid JSON"),
        (r#"{"result":{"a":undefined},"jsonrpc":"2.0","id":$ID}"#, "invalid JSON"),
        (r#"{"jsonrpc":"2.0","id":$ID}"#, "neither a result nor an error"),
        (r#"{"jsonrpc":"2.0","id":$ID,"result":"text"}"#, "not an object"),
        (
            r#"{"jsonrpc":"2.0","id":$ID,"error":{"message":"no code","data":{"why":1}}}"#,
            r#"no code {"why":1}"#,
        ),
        (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#, "Parse error"),
        (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"Invalid"}}"#, "Invalid"),
    ] {
        assert_error(&raw(&fixture, output), "server_error", part);
    }
    assert_eq!(fixture.recorded("s", "start").len(), 1);
}

#[test]
fn late_and_repeated_replies_reach_no_other_caller() {
    let fixture = Fixture::plain();
    let late = json!({"tag": "late", "until": fixture.path("late")}).to_string();
    fixture.run(&["call", "s", "wait", &late, "--timeout", "50ms"]).fails(4, "silent");
    let waiting = fixture.hold_call("s", "mine");
    fixture.release("late");
    fixture.wait_for_record("s", "answered late");
    let twice = [1, 2].map(|n| format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"n":{n}}}}}"#)).join("\n");
    assert_eq!(raw(&fixture, &twice)["result"]["n"], 1);
    fixture.release("mine");
    assert_eq!(waiting.finish().structured()["tag"], "mine");
}

#[test]
fn a_server_that_exits_on_cancellation_is_restarted() {
    let fixture = Fixture::with_server(json!({"exitOnCancel": true}), json!({}));
    let pid = fixture.pid_of("s");
    fixture.run(&["call", "s", "wait", "--timeout", "50ms"]).fails(4, "silent");
    os::wait_for_exit(&[pid]);
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "status 5");
}

#[test]
fn every_request_of_the_server_gets_an_answer() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_ANSWER_TIMEOUT", "100ms");
    let ask = |method| {
        // An interactive caller who never answers lets a question run into its timeout.
        let request = json!({"action": "call", "mcpName": "s", "toolName": "ask", "args": {"method": method}, "stream": true, "interactive": true});
        let (_, lines) = fixture.post_raw(&[], request.to_string());
        serde_json::from_str::<Value>(lines.lines().last().unwrap()).unwrap()["result"]["structuredContent"]
            .clone()
    };
    assert_eq!(ask("ping")["result"], json!({}));
    assert_eq!(ask("elicitation/create")["result"], json!({"action": "cancel"}));
    for method in ["sampling/createMessage", "vendor/unknown"] {
        assert_eq!(ask(method)["error"]["code"], -32601, "{method}");
    }
}

#[test]
fn each_tool_is_listed_once_however_the_list_is_paged_or_malformed() {
    let both = &["a", "b"][..];
    for (listing, expected) in [
        ("paged", both),
        ("empty-cursor-continues", both),
        ("empty-cursor-restarts", both),
        ("empty-cursor-refused", &["a"]),
        ("repeating", both),
        ("endless", both),
        ("malformed", both),
        ("none", &[]),
        ("silent", &[]),
    ] {
        assert_eq!(
            tool_names(&Fixture::with_server(json!({"listing": listing}), json!({}))),
            expected,
            "{listing}"
        );
    }
    assert_eq!(tool_names(&Fixture::with_server(json!({"listing": "unoffered"}), json!({})))[0], "echo");
}

#[test]
fn the_catalog_follows_a_changing_tool_list() {
    for protocol in ["2025-11-25", "2026-07-28"] {
        let fixture = Fixture::with_server(json!({"protocol": protocol}), json!({}));
        fixture.run(&["start", "s"]).ok();
        if protocol == "2026-07-28" {
            fixture.wait_for_record("s", "subscriptions/listen");
        }
        fixture.call("s", "add_tool", json!({"name": "announced", "announce": true}));
        assert_eq!(tool_names(&fixture).last().unwrap(), "announced");
        fixture.call("s", "add_tool", json!({"name": "quiet"}));
        assert_eq!(text_of(&fixture.call("s", "quiet", json!({}))), "quiet");
    }
}

#[test]
fn a_dying_servers_last_line_counts_only_if_it_is_whole() {
    let fixture = Fixture::plain();
    let last_line = |output| fixture.call("s", "raw", json!({"output": output, "exit": true}));
    assert_error(&last_line(r#"{"jsonrpc":"2.0","id":$ID,"result":{"cu"#), "outcome_unknown", "status 6");
    assert_eq!(last_line(r#"{"jsonrpc":"2.0","id":$ID,"result":{"v":1}}"#)["result"]["v"], 1);
}

#[test]
fn a_change_is_picked_up_even_if_listing_is_slow() {
    let fixture = Fixture::with_server(json!({"listMs": 2500}), json!({}));
    fixture.call("s", "add_tool", json!({"name": "late", "announce": true}));
    assert_eq!(text_of(&fixture.call("s", "late", json!({}))), "late");
}
