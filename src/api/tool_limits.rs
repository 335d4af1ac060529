//! The tools that one caller is limited to. `config/policy/caller.rs` applies the limits to a server.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::util::text;

/// A pattern is a glob of tool names, after an optional glob of server names and a colon, as in `files:read_*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolLimits {
    /// `None` allows every tool that the other limits leave.
    pub allow_tools: Option<Vec<String>>,
    pub deny_tools: Vec<String>,
    /// Whether a tool is denied unless its server marks it with `readOnlyHint`.
    pub read_only: bool,
}

impl ToolLimits {
    pub fn is_empty(&self) -> bool {
        self.allow_tools.is_none() && self.deny_tools.is_empty() && !self.read_only
    }
}

impl fmt::Display for ToolLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if self.read_only {
            parts.push("read-only".to_owned());
        }
        if let Some(patterns) = &self.allow_tools {
            parts.push(format!("allow {}", pattern_list(patterns)));
        }
        if !self.deny_tools.is_empty() {
            parts.push(format!("deny {}", pattern_list(&self.deny_tools)));
        }
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join("; ")) }
    }
}

/// Writes every pattern, separated by commas as the flags of `token create` take them.
pub fn pattern_list(patterns: &[String]) -> String {
    let printable: Vec<_> = patterns.iter().map(|pattern| text::printable_name(pattern)).collect();
    if printable.is_empty() { "none".to_owned() } else { printable.join(",") }
}
