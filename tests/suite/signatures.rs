//! The signatures that `describe` prints, which must keep every constraint that a caller needs.

use crate::support::*;

fn describe(schema: Value) -> String {
    let output = Fixture::with_tools(json!([{"name": "t", "inputSchema": schema}]))
        .run(&["describe", "s", "t"])
        .ok()
        .stdout;
    output.strip_prefix("t\n").unwrap().to_owned()
}

#[test]
fn nested_objects_enums_defaults_and_bounds_are_all_printed() {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "required": ["edits"],
        "properties": {
            "edits": {"type": "array", "minItems": 1, "description": "What to\nchange", "items": {
                "type": "object",
                "required": ["old"],
                "properties": {"old": {"type": "string", "pattern": "^a"}, "new": {"type": ["string", "null"]}},
            }},
            "mode": {"enum": ["a", 1], "default": "a", "title": "Mode"},
            "count": {"type": "integer", "minimum": 1, "maximum": 9007199254740991_u64},
            "tags": {"type": "array", "items": {"anyOf": [{"type": "string", "format": "uri"}, {"const": 0}]}},
            "point": {"type": "array", "prefixItems": [{"type": "number"}, {"type": "number"}]},
            "headers": {"type": "object", "additionalProperties": {"type": "string"}},
        },
        "dependentRequired": {"mode": ["count"]},
    });
    let expected = r#"edits: {
 old: string pattern="^a"
 new?: string|null
}[] minItems=1 // What to change
mode?: "a"|1 default="a"
count?: integer minimum=1
tags?: ((string format="uri")|0)[]
point?: [number, number]
headers?: {
 [key]: string
}
dependentRequired={"mode":["count"]}
"#;
    assert_eq!(describe(schema), expected);
}

#[test]
fn references_are_printed_once_and_recursion_ends() {
    let node = json!({"$ref": "#/$defs/Node"});
    let schema = json!({
        "properties": {"tree": node, "other": {"allOf": [node], "description": "Another"}, "again": {"$ref": "#"}, "far": {"$ref": "other.json"}},
        "$defs": {"Node": {"properties": {"children": {"type": "array", "items": node}}}, "Unused": {}},
    });
    let expected = "tree?: Node\nother?: Node // Another\nagain?: Self\nfar?: other.json\n\
        Node = {\n children?: Node[]\n}\nSelf = the whole of the above\nother.json = see other.json\n";
    assert_eq!(describe(schema), expected);
}

#[test]
fn top_level_alternatives_and_an_invalid_schema_are_printed() {
    let schema = json!({"type": "object", "properties": {"id": {"type": "integer"}}, "oneOf": [{"required": ["id"]}, {"required": ["name"]}]});
    assert_eq!(describe(schema), "{\n id?: integer\n} & ({\n id: any\n}|{\n name: any\n})\n");
    assert_eq!(describe(json!("nonsense")), "(no arguments)\n");
}

#[test]
fn references_that_double_at_each_level_stay_small() {
    let level = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/L{}", n + 1)});
        (format!("L{n}"), json!({"anyOf": [next, next]}))
    };
    let schema =
        json!({"properties": {"x": {"$ref": "#/$defs/L0"}}, "$defs": (0..60).map(level).collect::<Value>()});
    let fixture = Fixture::with_tools(json!([{"name": "fail", "inputSchema": schema}]));
    assert!(fixture.run(&["describe", "s", "fail"]).ok().stdout.len() < 2000);
    assert_contains(fixture.run(&["call", "s", "fail", "x=1", "--text"]).stdout, "it failed");
}

#[test]
fn summaries_write_out_a_character_that_reorders_text_and_leave_the_joiners_of_scripts() {
    let fixture =
        Fixture::with_tools(json!([{"name": "echo", "description": "Safe\u{202E} to\u{200C}use."}]));
    for command in [&["tools", "s"][..], &["describe", "s", "echo"], &["search", "echo"]] {
        assert_contains(fixture.run(command).ok().stdout, "Safe<U+202E> to\u{200C}use");
    }
}
