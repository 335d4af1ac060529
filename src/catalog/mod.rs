//! Catalogs: the tools, resources and prompts of each server. They are cached on disk, so that finding a tool
//! does not start any server.

mod memory;
pub mod pins;
mod screen;
pub mod search;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use crate::api::{Code, Error};
use crate::config::Server;
use crate::protocol::{List, ServerInfo, apps};
use crate::util::json::{self, JsonText};
use crate::util::{blocking, compute, text};
pub use screen::Screen;
pub use store::{Catalogs, cached, forget};

/// Everything that one server listed, apart from what is held until it is approved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    pub server_info: ServerInfo,
    /// The lists other than tools, each as a JSON array. A list is missing if it is unknown or too large to
    /// cache.
    pub lists: BTreeMap<List, JsonText>,
    /// How long the server says that its list of tools stays fresh, if it says so.
    pub lifetime: Option<Duration>,
    /// The tool definitions as one JSON array, each as the server wrote it.
    json: Arc<str>,
    /// The byte range of each tool's definition in `json`, by tool name.
    tools: IndexMap<String, Range<usize>>,
    /// Whether some definition may say that its tool is for apps only.
    may_have_app_tools: bool,
    held: Option<Arc<Held>>,
}

/// What `"onToolChange": "hold"` has taken out of a catalog.
#[derive(Debug, PartialEq, Eq)]
struct Held {
    tools: BTreeSet<String>,
    /// Tells a caller what is held, and what to do about it.
    notice: String,
    /// The catalog with the held text, which only the cache and its [`Screen`] may read.
    listed: Catalog,
}

/// A tool's name and its unparsed definition.
#[derive(Clone, Copy)]
pub struct Tool<'a> {
    pub name: &'a str,
    pub json: &'a str,
}

impl Catalog {
    pub fn new(server_info: ServerInfo, definitions: IndexMap<String, JsonText>) -> Self {
        let json: Arc<str> = JsonText::array(definitions.values()).into_string().into();
        let may_have_app_tools = apps::may_limit_visibility(&json);
        let mut tools = IndexMap::with_capacity(definitions.len());
        let mut end = 0;
        for (name, definition) in definitions {
            // One byte, the opening bracket or a comma, comes before each definition.
            let start = end + 1;
            end = start + definition.size();
            tools.insert(name, start..end);
        }
        Self {
            server_info,
            lists: BTreeMap::new(),
            lifetime: None,
            json,
            tools,
            may_have_app_tools,
            held: None,
        }
    }

    #[must_use]
    pub fn with_lifetime(self, lifetime: Option<Duration>) -> Self {
        Self { lifetime, ..self }
    }

    pub fn get(&self, name: &str) -> Option<Tool<'_>> {
        self.nth(self.tools.get_index_of(name)?)
    }

    pub fn nth(&self, index: usize) -> Option<Tool<'_>> {
        self.tools.get_index(index).map(|(name, span)| Tool { name, json: &self.json[span.clone()] })
    }

    pub fn tools(&self) -> impl ExactSizeIterator<Item = Tool<'_>> {
        self.tools.iter().map(|(name, span)| Tool { name, json: &self.json[span.clone()] })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.tools.keys().map(String::as_str)
    }

    /// Returns the names of the tools that the server lists, and that are held.
    pub fn held_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.held.iter().flat_map(|held| &held.tools).map(String::as_str)
    }

    pub fn is_held(&self, tool: &str) -> bool {
        self.held.as_ref().is_some_and(|held| held.tools.contains(tool))
    }

    /// Says what is held, if anything is.
    pub fn held_notice(&self, server: &Server) -> Option<String> {
        self.held.as_ref().map(|held| pins::notice_for_caller(server, &held.notice))
    }

    /// Fails if `tool` is held.
    pub fn check_approved(&self, server: &Server, tool: &str) -> Result<(), Error> {
        if !self.is_held(tool) {
            return Ok(());
        }
        let notice = self.held_notice(server).unwrap_or_default();
        Err(Code::Denied.error(format!("{} is not approved. {notice}", text::printable_name(tool))))
    }

    /// Returns the tools and the server's own text as they were listed, with whatever is held.
    fn as_listed(&self) -> &Self {
        self.held.as_ref().map_or(self, |held| &held.listed)
    }

    /// Returns a copy with only the tools that `is_kept` accepts.
    fn only(&self, is_kept: impl Fn(&Tool) -> bool) -> Self {
        let tools = self.tools().filter(is_kept);
        let tools = tools.map(|tool| (tool.name.to_owned(), JsonText::trusted(tool.json.to_owned())));
        Self {
            lists: self.lists.clone(),
            lifetime: self.lifetime,
            held: self.held.clone(),
            ..Self::new(self.server_info.clone(), tools.collect())
        }
    }

    /// Copies the parts of the catalog that are pinned.
    pub fn definitions(&self) -> pins::Definitions {
        pins::Definitions::new(&self.server_info, self.tools().map(|tool| (tool.name, tool.json)))
    }

    /// Estimates the memory that the catalog takes, in bytes.
    fn size(&self) -> usize {
        /// What the index holds for each tool besides its name.
        const BYTES_PER_TOOL: usize = 64;
        /// Roughly how many times larger parsed JSON is than its text.
        const PARSED_SIZE_FACTOR: usize = 10;
        let index: usize = self.names().map(|name| name.len() + BYTES_PER_TOOL).sum();
        let lists: usize = self.lists.values().map(JsonText::size).sum();
        let held = self.held.as_ref().map_or(0, |held| held.listed.size());
        self.json.len() + index + lists + held + JsonText::of(&self.server_info).size() * PARSED_SIZE_FACTOR
    }

    /// Returns all tool definitions as one JSON array.
    pub fn json(&self) -> &Arc<str> {
        &self.json
    }
}

impl Tool<'_> {
    /// Parses the definition, or returns null if it is too large or nested too deeply. The catalog keeps definitions
    /// as text because parsed values take ten times the memory.
    pub fn definition(&self) -> Value {
        json::parse_tree(self.json).unwrap_or_default()
    }

    /// Runs `work`, which reads the definition and takes about as long as parsing `cost` bytes. Costly work runs on
    /// another thread.
    pub async fn analyze<T: Send + 'static>(
        self,
        cost: usize,
        work: impl FnOnce(Tool) -> T + Send + 'static,
    ) -> T {
        if cost < blocking::LARGE {
            return work(self);
        }
        // The copy is made only when its turn has come, so that waiting requests hold none.
        let turn = compute::turn().await;
        let (name, json) = (self.name.to_owned(), self.json.to_owned());
        turn.run(move || work(Tool { name: &name, json: &json })).await
    }

    /// Whether the server marks the tool with `readOnlyHint`.
    pub fn is_read_only(&self) -> bool {
        crate::config::read_only_hint(self.json) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_is_found_with_its_exact_definition() {
        let definitions = [("a", r#"{"name":"a", "x":1e400}"#), ("é", r#"{"name":"é"}"#)];
        let owned = definitions.map(|(name, json)| (name.to_owned(), JsonText::trusted(json.to_owned())));
        let catalog = Catalog::new(ServerInfo::default(), owned.into());
        assert_eq!(catalog.tools().map(|tool| (tool.name, tool.json)).collect::<Vec<_>>(), definitions);
        assert_eq!(catalog.get("é").unwrap().definition()["name"], "é");
        assert!(catalog.get("b").is_none());
    }
}
