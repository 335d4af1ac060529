//! The definitions of the gateway's own tools. A host carries them in every prompt, so every word costs tokens.

use serde_json::{Value, json};

use crate::util::json::JsonText;

/// The fields that `call` and `call_readonly` take.
pub const CALL_FIELDS: [&str; 7] = ["server", "tool", "args", "jq", "grep", "flags", "answers"];

pub fn own_tools() -> Vec<JsonText> {
    let string = json!({"type": "string"});
    // Some hosts take an object that declares no properties for one that allows none.
    let open_object = json!({"type": "object", "additionalProperties": true});
    let strings = json!({"type": "array", "items": string});
    let call_fields = json!({
        "server": string, "tool": string, "args": open_object,
        "jq": string, "grep": string, "flags": string, "answers": strings,
    });
    let tools = [
        read_only(tool(
            "search",
            "Find tools on the user's MCP servers by purpose. No query lists the servers.",
            json!({"query": string}),
            &[],
        )),
        read_only(tool(
            "describe",
            "Show a tool's arguments, or a server's tools.",
            json!({"server": string, "tool": string}),
            &["server"],
        )),
        tool(
            "call",
            "Call a tool that search found. flags: -C2 -i -c --lines --diff",
            call_fields.clone(),
            &["server", "tool"],
        ),
        read_only(tool(
            "call_readonly",
            "Use instead of call for [read-only] tools.",
            call_fields,
            &["server", "tool"],
        )),
        tool(
            "batch",
            "Run calls in one turn. Step: {server,tool,args,if,forEach}. if, forEach, jq and any arg {$jq:F} are jq on .results[N].result and .item.",
            json!({"steps": {"type": "array", "items": open_object}, "jq": string, "resume": string, "unfinished": string, "answers": strings}),
            &[],
        ),
        read_only(tool(
            "read",
            "Get or list a server's resources or prompts.",
            json!({"server": string, "uri": string, "prompt": string, "args": open_object}),
            &["server"],
        )),
        read_only(tool(
            "result",
            "Read more of a cut result.",
            json!({"id": string, "grep": string, "flags": string, "page": {"type": "integer"}, "jq": string}),
            &["id"],
        )),
        tool(
            "job",
            "Wait for or cancel a slow call.",
            json!({"id": string, "flags": string, "cancel": {"type": "boolean"}}),
            &["id"],
        ),
    ];
    tools.iter().map(JsonText::of).collect()
}

fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Value {
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn read_only(mut tool: Value) -> Value {
    tool["annotations"] = json!({"readOnlyHint": true});
    tool
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_call_tools_declare_exactly_the_fields_that_they_take() {
        let tools = own_tools().into_iter().map(|tool| serde_json::from_str::<Value>(tool.as_str()).unwrap());
        let calls: Vec<_> = tools.filter(|tool| tool["name"].as_str().unwrap().starts_with("call")).collect();
        assert_eq!(calls.len(), 2);
        for tool in calls {
            assert!(tool["inputSchema"]["properties"].as_object().unwrap().keys().eq(CALL_FIELDS), "{tool}");
        }
    }
}
