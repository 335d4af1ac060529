//! The tools that a server's `directTools` lists beside the gateway's own.

use sha2::{Digest, Sha256};

use crate::actions::KnownServer;
use crate::catalog::Tool;
use crate::util::json::{self, JsonText};

/// Models accept 64 characters, and a host puts a prefix such as `mcp__mcp-on-demand__` before the name.
const MAX_NAME_LENGTH: usize = 44;
const HASH_BYTES: usize = 4;

pub struct DirectTool<'a> {
    /// The name under which the gateway lists the tool.
    pub name: String,
    pub tool: Tool<'a>,
}

pub fn direct_tools(servers: &[KnownServer]) -> impl Iterator<Item = DirectTool<'_>> {
    servers.iter().flat_map(|known| {
        let tools = known.catalog.iter().flat_map(|catalog| catalog.tools());
        tools
            .filter(|tool| known.server.is_direct_tool(tool.name))
            .map(|tool| DirectTool { name: listed_name(&known.name, tool.name), tool })
    })
}

/// Returns the server and the tool that are listed as `name`, or that would be if the tool were not held.
pub fn find<'a>(servers: &'a [KnownServer], name: &str) -> Option<(&'a str, &'a str)> {
    servers.iter().find_map(|known| {
        let catalog = known.catalog.as_ref()?;
        let mut tools = catalog.names().chain(catalog.held_names());
        let tool =
            tools.find(|tool| known.server.is_direct_tool(tool) && listed_name(&known.name, tool) == name)?;
        Some((known.name.as_str(), tool))
    })
}

impl DirectTool<'_> {
    /// Returns the server's definition under the listed name. The gateway replies with text, so `outputSchema` is left
    /// out, as is whatever else only the server itself could honour.
    pub fn definition(&self) -> JsonText {
        let original = json::members(self.tool.json).unwrap_or_default();
        let mut definition = JsonText::empty_object().with("name", &self.name);
        for key in ["title", "description", "annotations", "inputSchema"] {
            if let Some(&value) = original.get(key) {
                definition = definition.with_json(key, &value.into());
            }
        }
        definition
    }
}

/// Returns `SERVER__TOOL`. A name that a model would not accept, or that could be another tool's too, is shortened
/// and ends in a hash. No name depends on other servers, so a host's approval of it never moves to another tool.
fn listed_name(server: &str, tool: &str) -> String {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    let name = format!("{server}__{tool}");
    let is_unambiguous = name.find("__") == Some(server.len());
    if is_unambiguous && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_allowed) {
        return name;
    }
    let hash = hex::encode(&Sha256::digest(JsonText::of(&(server, tool)).as_str())[..HASH_BYTES]);
    let allowed = name.chars().map(|character| if is_allowed(character) { character } else { '_' });
    format!("{}-{hash}", allowed.take(MAX_NAME_LENGTH - hash.len() - 1).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_valid_and_distinct() {
        assert_eq!(listed_name("files", "read_file"), "files__read_file");
        let long = "x".repeat(100);
        let pairs = [
            ("a__b", "c"),
            ("a", "b__c"),
            ("a_", "b"),
            ("a", "_b"),
            ("é", "t"),
            ("è", "t"),
            ("s", &long),
            ("s", &long[1..]),
        ];
        let names: std::collections::HashSet<_> =
            pairs.iter().map(|(server, tool)| listed_name(server, tool)).collect();
        assert_eq!(names.len(), pairs.len());
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_LENGTH && name.is_ascii()), "{names:?}");
    }

    #[test]
    fn a_definition_gets_the_listed_name_and_loses_its_output_schema() {
        let json = r#"{"name":"t","inputSchema":{"type":"object"},"outputSchema":{"type":"object"}}"#;
        let listed = DirectTool { name: "s__t".to_owned(), tool: Tool { name: "t", json } }.definition();
        assert_eq!(listed.as_str(), r#"{"name":"s__t","inputSchema":{"type":"object"}}"#);
    }
}
