//! Schemas and definitions that bend the rules, and values that a model put in quotes.

use crate::support::*;

fn typed_tool() -> Value {
    let properties = json!({
        "tags": {"type": "array", "items": {"type": "string"}},
        "count": {"type": "int"},
        "id": {"type": "STRING"},
        "any": {"anyOf": [{}, {"type": "null"}]},
    });
    json!({"name": "echo", "inputSchema": {"type": "object", "properties": properties}})
}

#[test]
fn key_value_works_with_foreign_type_names_and_alternatives_that_allow_anything() {
    let fixture = Fixture::with_tools(json!([typed_tool()]));
    let reply = fixture.run(&["call", "s", "echo", "count=07", "id=7", "any=blue"]).ok().json();
    assert_eq!(reply["result"]["structuredContent"], json!({"count": 7, "id": "7", "any": "blue"}));
}

#[test]
fn quoted_values_are_converted_at_the_gateway_and_nowhere_else() {
    let fixture = Fixture::with_tools(json!([typed_tool()]));
    let args = json!({"tags": r#"["1"]"#, "count": "4", "id": "7", "any": "7"});
    let gateway = Host::connect(&fixture, None, ERAS[0], json!({}));
    let reply = gateway.call("call", json!({"server": "s", "tool": "echo", "args": args}));
    assert_contains(text_of(&reply), r#"{"tags":["1"],"count":4,"id":"7","any":"7"}"#);
    assert_contains(text_of(&reply), "Notice: The schema allows no string for tags, count,");

    let reply = gateway.call("call", json!({"server": "s", "tool": "echo", "args": {"id": "7"}}));
    assert_eq!(text_of(&reply), "[from s]\n{\"id\":\"7\"}");
    assert_eq!(fixture.call("s", "echo", args.clone())["result"]["structuredContent"], args);
    let host = Host::connect(&fixture, Some("s"), ERAS[0], json!({}));
    assert_eq!(host.call("echo", args.clone())["result"]["structuredContent"], args);
}

#[test]
fn a_malformed_definition_is_repaired_for_hosts_and_reported() {
    let output_schema = json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/Gone"}}});
    let odd = json!({"name": "odd", "description": null, "inputSchema": {"required": ["a"]}, "outputSchema": output_schema});
    let fixture = Fixture::new();
    let mut entry = fixture.scripted_with_tools("s", &json!([typed_tool(), odd]));
    entry["directTools"] = json!(["odd"]);
    fixture.configure(json!({"s": entry}));

    let repaired = |name| json!({"name": name, "inputSchema": {"type": "object", "required": ["a"]}});
    for era in ERAS {
        let tools = |server| {
            Host::connect(&fixture, server, era, json!({})).request("tools/list", json!({}))["result"]["tools"].take()
        };
        assert_eq!(tools(Some("s")), json!([typed_tool(), repaired("odd")]));
        assert_eq!(tools(None).as_array().unwrap().last(), Some(&repaired("s__odd")));
    }
    assert_eq!(fixture.run(&["describe", "s", "odd", "--json"]).ok().json()["tool"], odd);
    wait_until("the log to name the tool", || {
        fixture.run(&["logs", "s"]).stdout.contains("odd (description, inputSchema, outputSchema)")
    });
    assert_contains(fixture.run(&["doctor", "s"]).stdout, "invalid_definition");
}

#[test]
fn a_workflow_takes_quoted_parameters_at_the_gateway() {
    let fixture = Fixture::plain();
    let step = json!({"mcpName": "s", "tool": "echo", "args": {"n": {"$jq": ".params.count"}}});
    let workflow = json!({"description": "Echoes.", "parameters": {"count": "integer"}, "toolCalls": [step]});
    fixture.write_workflow("echo", &workflow);
    let gateway = Host::connect(&fixture, None, ERAS[0], json!({}));
    let reply = gateway.call("call", json!({"server": "workflows", "tool": "echo", "args": {"count": "4"}}));
    assert_contains(text_of(&reply), "{\"n\":4}\nNotice: The schema allows no string for count,");
}
