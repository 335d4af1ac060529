//! Filtering results with `--jq`.

use crate::results::{lean, text};
use crate::support::*;

#[test]
fn a_filter_finds_the_json_wherever_the_result_has_it() {
    let fixture = Fixture::plain();
    let json = r#"{"rows":[{"name":"a"},{"name":"b"}]}"#;
    for result in [
        json!({"content": [text("2 rows")], "structuredContent": serde_json::from_str::<Value>(json).unwrap()}),
        json!({"content": [text(json)]}),
        json!({"content": [text(json)], "structuredContent": {"content": json}}),
        json!({"content": [text(&format!("Page [1] {{returned}}:\n```json\n{json}\n```"))]}),
        json!({"content": [text(r#"{"rows":[{"name":"a"}]}"#), text(r#"{"rows":[{"name":"b"}]}"#)]}),
    ] {
        assert_eq!(lean(&fixture, result, &["--jq", ".rows[].name"]).ok().stdout, "a\nb\n");
    }
    assert_eq!(
        lean(&fixture, json!({"content": [text("a b")]}), &["--jq", r#"split(" ")"#]).ok().stdout,
        "[\"a\",\"b\"]\n"
    );
    let exact =
        fixture.run(&["call", "s", "echo", r#"{"id":123456789012345678901234567890}"#, "--jq", ".id"]);
    assert_eq!(exact.ok().stdout, "123456789012345678901234567890\n");
}

#[test]
fn a_filter_that_does_not_compile_sends_no_call() {
    let fixture = Fixture::plain();
    for (filter, part) in
        [(".a[", "expected"), ("lenght", "no filter lenght"), (r#"include "x"; ."#, "modules")]
    {
        assert_contains(
            fixture.run(&["call", "s", "echo", "--jq", filter]).fails(2, part).stderr,
            "not sent",
        );
    }
    assert_eq!(fixture.recorded("s", "start"), [""; 0]);
}

#[test]
fn after_a_filter_fails_the_result_can_be_filtered_again() {
    let fixture = Fixture::plain();
    let stderr = fixture.run(&["call", "s", "echo", "a=1", "--jq", ".a.b"]).fails(2, "The call ran").stderr;
    assert_eq!(fixture.run(&["result", result_id(&stderr), "--jq", ".a + 1"]).ok().stdout, "2\n");
    assert_eq!(fixture.recorded("s", "call").len(), 1);
}

#[test]
fn a_filter_has_time_and_memory_limits_and_no_access_to_files_or_variables() {
    let fixture = Fixture::plain().set("SECRET", "hunter2").set("MCP_ON_DEMAND_JQ_TIMEOUT", "3s");
    let pid = fixture.pid_of("s");
    let jq = |filter| fixture.run(&["call", "s", "echo", "--jq", filter]);
    assert_eq!(jq("env").ok().stdout, "{}\n");
    jq(r#"import "token" as $t {search: "."}; $t"#).fails(2, "not sent");
    jq("last(range(1e15))").fails(4, "jq_timeout");
    jq(r#""x" * 2000000000 | length"#).fails(1, "memory");
    jq("def f: 1 + f; f").fails(1, "recurses too deeply");
    jq("halt").fails(2, "halted");
    assert_eq!(fixture.pid_of("s"), pid);
    wait_until("the helpers to exit", || {
        os::descendants(fixture.daemon_pid()).iter().all(|&pid| os::name(pid) != "mcp-jq")
    });
}

#[test]
fn a_filter_ignores_truncated_json_and_uses_a_wrapper_only_as_a_fallback() {
    let fixture = Fixture::plain();
    let jq = |file: &str, filter| {
        lean(
            &fixture,
            json!({"content": [text(file)], "structuredContent": {"content": file}}),
            &["--jq", filter],
        )
    };
    jq(r#"{"items":[{"id":1},{"id":2},{"i"#, ".id").fails(2, "The call ran");
    assert_eq!(jq("{\"a\":1}\n{\"a\":2}\n{\"a\":", ".a").ok().stdout, "1\n2\n");
    assert_eq!(jq("hello", "length").ok().stdout, "5\n");
    assert_eq!(jq("hello", ".content").ok().stdout, "hello\n");
    assert_eq!(
        jq(r#"[1,"a\t\"b",null]"#, "@csv, @tsv, (.[0] | IN(1, 2))").ok().stdout,
        "1,\"a\t\"\"b\",\n1\ta\\t\"b\t\ntrue\n"
    );

    let nothing = jq(r#"{"content":null,"a":1}"#, ".content").ok();
    assert_eq!(nothing.stdout, "null\n");
    assert_eq!(fixture.run(&["result", result_id(&nothing.stderr), "--jq", ".a"]).ok().stdout, "1\n");
}
