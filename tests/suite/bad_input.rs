//! Bad input gets an error that names its cause and place, and disturbs no session.

use crate::support::*;

#[test]
fn bad_requests_name_their_cause() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let cases: [(&[u8], _, _, _); 12] = [
        (b"{\"action\":\n\"list\",}", 400, "bad_request", "line 2 column 8"),
        (b"", 400, "bad_request", "Invalid JSON"),
        (b"[]", 400, "bad_request", "Send one object"),
        (b"{\"action\":\"\xff\"}", 400, "bad_request", "utf-8"),
        (b"{}", 200, "bad_request", "Missing field action"),
        (br#"{"action":"lsit"}"#, 200, "bad_request", "Unknown action: lsit. Did you mean list?"),
        (br#"{"action":"start","mcpName":7}"#, 200, "bad_request", "Invalid field mcpName"),
        (br#"{"action":"start","mcpName":"nope"}"#, 200, "unknown_server", "Unknown MCP: nope. Known: s."),
        (
            br#"{"action":"call","mcpName":"s","toolName":"echo","args":[]}"#,
            200,
            "bad_request",
            "args: expected a JSON object",
        ),
        (br#"{"action":"call","mcpName":"s","toolName":"echo","timeout":-1}"#, 200, "bad_request", "timeout"),
        (
            br#"{"action":"batch","mcpName":"s","toolCalls":[{"tool":"echo"},{}]}"#,
            200,
            "bad_request",
            "toolCalls[1].tool",
        ),
        (br#"{"action":"list","cwd":"here"}"#, 200, "bad_request", "absolute"),
    ];
    for (body, status, code, part) in cases {
        let (actual, reply) = fixture.post_raw(&[], body);
        assert_eq!(actual, status, "{reply}");
        assert_error(&serde_json::from_str(&reply).unwrap(), code, part);
    }
    assert_eq!(fixture.pid_of("s"), pid);
    assert_eq!(fixture.recorded("s", "call echo"), [""; 0]);
}

#[test]
fn usage_errors_exit_2_without_a_daemon() {
    let fixture = Fixture::plain();
    fixture.run(&["call", "s", "echo", "{oops"]).fails(2, "column 2");
    fixture.run(&["call", "s"]).fails(2, "<TOOL>");
    fixture.run(&["lst"]).fails(2, "list");
    fixture.run(&["call", "s", "echo", "--timeout", "soon"]).fails(2, "not a duration");
    fixture.run(&["call", "s", "echo", "--answer", "maybe"]).fails(2, "each is key=value");
    fixture.run(&["result", "1", "--lines", "9-1"]).fails(2, "expected 40-80");
    fixture.run(&["batch", "s", r#"[{"tool":"echo"},{}]"#]).fails(2, "toolCalls[1].tool");
    assert_eq!(fixture.session_file(), None);
}

#[test]
fn a_misspelt_tool_is_suggested_and_never_run() {
    let fixture = Fixture::plain();
    let outcome = fixture.run(&["call", "s", "ehco"]).fails(1, "s has no tool ehco. Did you mean echo?");
    assert_eq!(outcome.stdout, "");
    assert_eq!(fixture.recorded("s", "call"), [""; 0]);
}

#[test]
fn escape_sequences_in_a_name_do_not_reach_the_terminal() {
    let outcome = Fixture::plain().run(&["start", "a\x1b[2J\nb"]).fails(1, "Unknown MCP: a b.");
    assert!(!outcome.stderr.contains('\x1b'));
}
