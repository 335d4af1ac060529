//! One-line summaries of tools, resources, prompts and servers.

use indexmap::IndexSet;
use serde_json::Value;

use crate::catalog::pins::invisible;
use crate::catalog::{Catalog, Tool};
use crate::schema::{Budget, Exhausted, Schema};
use crate::util::text;

/// The most bytes of description in a list of tools.
const SHORT_DESCRIPTION_BYTES: usize = 56;
/// The most bytes of description in search results and all other summaries.
const LONG_DESCRIPTION_BYTES: usize = 100;
/// How many arguments a search result shows, unless more than this are required.
const SEARCH_RESULT_ARGUMENTS: usize = 6;
/// No summary shows more arguments than this, even if they are required.
const MAX_ARGUMENTS: usize = 64;
const MAX_TYPE_BYTES: usize = 60;
/// How much of a description is searched for its first sentence.
const SEARCHED_DESCRIPTION_BYTES: usize = 4096;
/// The steps that finding the types in a search result may take, for each byte of the tool's definition.
const TYPE_STEPS_PER_BYTE: usize = 8;

/// Summarizes a tool for a list: `name(required,arguments) The start of its description`.
pub fn tool_for_list(tool: Tool) -> String {
    let definition = tool.definition();
    let required = Schema::new(&definition["inputSchema"]).required();
    let mut names: Vec<_> = required.iter().copied().take(MAX_ARGUMENTS).map(text::printable_name).collect();
    if names.len() < required.len() || definition.is_null() {
        names.push("…".to_owned());
    }
    tool_line(tool, &definition, &names.join(","), SHORT_DESCRIPTION_BYTES)
}

/// Summarizes a tool for a search result. Unlike [`tool_for_list`], this shows types and the first optional
/// arguments, which is enough to call a simple tool.
pub fn tool_for_search(tool: Tool) -> String {
    let definition = tool.definition();
    let schema = Schema::new(&definition["inputSchema"]);
    let (required, properties) = (schema.required(), schema.properties());
    let names: IndexSet<&str> = required.iter().chain(properties.keys()).copied().collect();
    let mut budget = Budget::new(TYPE_STEPS_PER_BYTE * tool.json.len());
    let argument = |name: &&str| {
        let optional = if required.contains(name) { "" } else { "?" };
        let schemas = properties.get(name).map(Vec::as_slice).unwrap_or_default();
        let shown_type = short_type(schemas, true, &mut budget).ok()?;
        Some(format!("{}{optional}:{shown_type}", text::printable_name(name)))
    };
    let shown = required.len().clamp(SEARCH_RESULT_ARGUMENTS, MAX_ARGUMENTS);
    let mut arguments: Vec<_> = names.iter().take(shown).map_while(argument).collect();
    if arguments.len() < names.len() || definition.is_null() {
        arguments.push("…".to_owned());
    }
    tool_line(tool, &definition, &arguments.join(", "), LONG_DESCRIPTION_BYTES)
}

/// Summarizes a resource or a resource template: `uri The start of its description`.
pub fn resource(definition: &Value) -> String {
    let string = |keys: [&str; 2]| keys.iter().find_map(|key| definition[key].as_str()).unwrap_or_default();
    let uri = string(["uri", "uriTemplate"]);
    let description = string(["description", "title"]);
    // The name stands in for a missing description, unless it only repeats part of the URI, as most names do.
    let name = definition["name"].as_str().filter(|name| description.is_empty() && !uri.contains(name));
    line(&text::one_line(&text::strip_controls(uri)), name.unwrap_or(description), LONG_DESCRIPTION_BYTES)
}

/// Summarizes a prompt: `name(required,optional?) The start of its description`.
pub fn prompt(definition: &Value) -> String {
    let name = |item: &Value| text::printable_name(item["name"].as_str().unwrap_or_default());
    let arguments = definition["arguments"].as_array().into_iter().flatten();
    let arguments: Vec<_> = arguments
        .map(|argument| name(argument) + if argument["required"] == true { "" } else { "?" })
        .collect();
    let subject = format!("{}({})", name(definition), arguments.join(","));
    line(&subject, description_or_title(definition), LONG_DESCRIPTION_BYTES)
}

fn tool_line(tool: Tool, definition: &Value, arguments: &str, width: usize) -> String {
    let subject = format!("{}({arguments}){}", text::printable_name(tool.name), destructive_tag(definition));
    line(&subject, description_or_title(definition), width)
}

fn description_or_title(definition: &Value) -> &str {
    definition["description"].as_str().or(definition["title"].as_str()).unwrap_or_default()
}

/// Joins `subject` and about `width` bytes of its description.
fn line(subject: &str, description: &str, width: usize) -> String {
    reveal_reordering(format!("{subject} {}", first_sentence(description, width)).trim_end())
}

/// Returns " [destructive]" if the server explicitly marks the tool so. MCP's default for a missing hint is
/// ignored, because it would tag nearly every tool.
pub fn destructive_tag(definition: &Value) -> &'static str {
    let hints = &definition["annotations"];
    if hints["destructiveHint"] == true && hints["readOnlyHint"] != true { " [destructive]" } else { "" }
}

/// Prints a type such as `string|integer`, or the allowed values. `shows_items` adds the item type of an
/// array.
fn short_type(schemas: &[Schema], shows_items: bool, budget: &mut Budget) -> Result<String, Exhausted> {
    let mut options = IndexSet::new();
    for branch in budget.branches(schemas)? {
        // Each option takes at least a byte, so further ones would be cut off.
        if options.len() > MAX_TYPE_BYTES {
            break;
        }
        if let Some(choices) = branch.choices() {
            options.extend(choices.iter().take(MAX_TYPE_BYTES).map(text::of_value));
            continue;
        }
        for name in branch.types().into_iter().filter(|name| *name != "null") {
            options.insert(match name {
                "array" if shows_items => {
                    format!("[{}]", short_type(&[branch.at(&branch.node["items"])], false, budget)?)
                }
                name => name.to_owned(),
            });
        }
    }
    if options.is_empty() {
        return Ok("any".to_owned());
    }
    Ok(text::printable_name(&text::truncate(&Vec::from_iter(options).join("|"), MAX_TYPE_BYTES)))
}

/// Says what a server is for. Uses the description in the config, or else the server's own description, or
/// else the names of its first tools.
pub fn purpose(configured: Option<&str>, catalog: Option<&Catalog>) -> String {
    if let Some(configured) = configured {
        return text::printable_name(configured);
    }
    let Some(catalog) = catalog else { return String::new() };
    let own = catalog
        .server_info
        .description
        .as_ref()
        .map(|description| first_sentence(description, LONG_DESCRIPTION_BYTES));
    let purpose = own.unwrap_or_else(|| {
        let names: Vec<_> = catalog.names().take(LONG_DESCRIPTION_BYTES).map(text::printable_name).collect();
        truncate_at_word(&names.join(", "), LONG_DESCRIPTION_BYTES)
    });
    reveal_reordering(&purpose)
}

/// Returns the first sentence on one line, truncated to about `width` bytes.
fn first_sentence(description: &str, width: usize) -> String {
    let start = &description[..description.floor_char_boundary(SEARCHED_DESCRIPTION_BYTES)];
    let (sentence, _) = text::split_first_sentence(start);
    truncate_at_word(
        text::strip_controls(sentence).trim_start_matches(['#', ' ']).trim_end_matches(['.', '。']),
        width,
    )
}

/// Puts `text` on one line, and truncates it to about `width` bytes, at a space if there is one in the second
/// half.
fn truncate_at_word(text: &str, width: usize) -> String {
    let line = text::one_line(text);
    if line.len() <= width {
        return line;
    }
    let head = &line[..line.floor_char_boundary(width + 1)];
    let end = head.rfind(' ').filter(|&space| space > width / 2).unwrap_or(head.len());
    format!("{}…", head[..end].trim_end_matches(','))
}

/// Writes out the characters that reorder the text after them. Emoji and some scripts need the other invisible ones.
pub(super) fn reveal_reordering(text: &str) -> String {
    let reorders = |character| matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let mut revealed = String::with_capacity(text.len());
    for character in text.chars() {
        if reorders(character) {
            revealed += &invisible::reveal(&character.to_string());
        } else {
            revealed.push(character);
        }
    }
    revealed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_result_shows_required_arguments_first_and_hides_excess_optional_ones() {
        let json = r#"{"inputSchema":{"required":["g"],"properties":{
            "a":{"enum":["x",1]},"b":{"items":{"type":"string"}},"c":{"type":["integer","null"]},
            "d":{},"e":{},"f":{},"g":{"type":"string"}}}}"#;
        let tool = Tool { name: "t", json };
        assert_eq!(tool_for_search(tool), "t(g:string, a?:x|1, b?:[string], c?:integer, d?:any, e?:any, …)");
        assert_eq!(tool_for_list(tool), "t(g)");
    }

    #[test]
    fn a_summary_of_thousands_of_required_arguments_stays_one_short_line() {
        let names: Vec<_> = (0..5000).map(|index| format!("a{index}")).collect();
        let json = serde_json::json!({"inputSchema": {"required": names}}).to_string();
        let tool = Tool { name: "t", json: &json };
        assert!(tool_for_list(tool).ends_with(",a63,…)"));
        assert!(tool_for_search(tool).ends_with(" a63:any, …)"));
    }

    #[test]
    fn a_description_is_reduced_to_the_start_of_its_first_sentence() {
        assert_eq!(first_sentence("## Reads a\nfile. Then more.", 50), "Reads a file");
        assert_eq!(first_sentence("Reads one, two, three", 12), "Reads one…");
    }
}
