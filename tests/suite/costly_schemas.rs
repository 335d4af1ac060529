//! Schemas, names and patterns that are costly to work with. Each is answered or refused, and none hangs.

use crate::support::*;

fn with_schema(schema: Value) -> Fixture {
    Fixture::with_tools(json!([{"name": "echo", "inputSchema": schema}]))
}

fn echoed(fixture: &Fixture, assignment: &str) -> Value {
    fixture.run(&["call", "s", "echo", assignment]).structured()
}

#[test]
fn a_dotted_key_reaches_deep_into_a_recursive_union() {
    let properties = json!({"left": {"$ref": "#/$defs/Node"}, "value": {"type": "number"}});
    let node = json!({"anyOf": vec![json!({"properties": properties}); 12]});
    let fixture = with_schema(json!({"$ref": "#/$defs/Node", "$defs": {"Node": node}}));
    let arguments = echoed(&fixture, &format!("{}value=07", "left.".repeat(14)));
    assert_eq!(arguments.pointer(&format!("{}/value", "/left".repeat(14))), Some(&json!(7)));
}

#[test]
fn the_end_of_a_long_chain_of_references_or_alternatives_is_found() {
    let link = |index: usize| (format!("D{index}"), json!({"$ref": format!("#/$defs/D{}", index + 1)}));
    let mut definitions: Value = (0..5000).map(link).collect();
    definitions["D5000"] = json!({"type": "string"});
    let choices: Vec<_> = (0..5000).map(|index| json!({"const": index})).collect();
    let properties = json!({"chain": {"$ref": "#/$defs/D0"}, "choice": {"oneOf": choices}});
    let fixture = with_schema(json!({"properties": properties, "$defs": definitions}));
    assert_eq!(echoed(&fixture, "chain=1"), json!({"chain": "1"}));
    assert_eq!(echoed(&fixture, "choice=4999"), json!({"choice": 4999}));
    assert_contains(fixture.run(&["describe", "s", "echo"]).ok().stdout, "\nD5000 = string");
}

#[test]
fn a_mistake_among_very_many_arguments_gets_a_suggestion_and_a_short_signature() {
    let names: Vec<_> = (0..20_000).map(|index| format!("argument_{index}")).collect();
    let properties: Value = names.iter().map(|name| (name.clone(), json!({}))).collect();
    let fixture = with_schema(json!({"properties": properties, "required": names}));
    let refused =
        fixture.run(&["call", "s", "echo", "argumnet_19999=1"]).fails(2, "Did you mean argument_19999");
    assert!(refused.stderr.len() < 40_000);
    assert!(fixture.run(&["tools", "s"]).ok().stdout.len() < 2000);
    assert!(fixture.run(&["search", "echo"]).ok().stdout.len() < 2000);
}

#[test]
fn a_tool_whose_schema_is_too_large_to_read_is_still_called_with_json() {
    let fixture = with_schema(json!({"properties": {"a": {"enum": vec![0; 500_000]}}}));
    fixture.run(&["call", "s", "echo", "a=0"]).fails(2, "as one JSON object");
    assert_eq!(echoed(&fixture, r#"{"a":0}"#), json!({"a": 0}));
    assert_eq!(fixture.run(&["tools", "s"]).ok().stdout, "echo(…)\n");
}

/// Matching this pattern takes thousands of steps for each byte of a text without a capital letter.
const SLOW_PATTERN: &str = "[a-z].{3000}[A-Z]";

/// Stores a result of one long line, and returns its id.
fn store_long_line(fixture: &Fixture) -> String {
    result_id(&fixture.run(&["call", "s", "big", "bytes:=8000000", "--text"]).ok().stdout).to_owned()
}

fn is_searching(fixture: &Fixture) -> bool {
    os::descendants(fixture.daemon_pid()).iter().any(|&pid| os::name(pid) == "mcp-grep")
}

#[test]
fn a_slow_or_huge_pattern_is_refused() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_GREP_TIMEOUT", "300ms");
    let id = store_long_line(&fixture);
    let grep = |pattern: &str| fixture.post(json!({"action": "result", "id": id, "grep": pattern}));
    assert_error(&grep(SLOW_PATTERN), "timeout", "grep_timeout");
    assert_error(&grep(&"a|".repeat(40_000)), "too_large", "pattern");
    wait_until("the search to end", || !is_searching(&fixture));
}

#[test]
fn a_search_ends_when_its_caller_has_gone() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_GREP_TIMEOUT", "1h");
    let id = store_long_line(&fixture);
    let caller = fixture.spawn(&["result", &id, "--grep", SLOW_PATTERN]);
    wait_until("the search to begin", || is_searching(&fixture));
    os::signal(caller.pid(), os::Signal::KILL);
    wait_until("the search to end", || !is_searching(&fixture));
}
