//! Reads tools' JSON Schemas, as far as typing and checking arguments takes.

mod assign;
mod check;
mod complete;

use indexmap::IndexMap;
use serde_json::Value;

pub use assign::assign;
pub use check::{fits, fits_within};
pub use complete::complete;

/// Schemas come from outside, and may refer to themselves.
const MAX_BRANCHES: usize = 512;

/// One schema within a tool's.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    root: &'a Value,
    pub node: &'a Value,
}

impl<'a> Schema<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, node: root }
    }

    pub fn at(self, node: &'a Value) -> Self {
        Self { node, ..self }
    }

    /// What a reference within this tool's schema points to.
    pub fn resolve(self, reference: &str) -> Option<Self> {
        let pointer =
            percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        self.root.pointer(&pointer).map(|node| self.at(node))
    }

    pub fn list(self, keyword: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.node[keyword].as_array().into_iter().flatten().map(move |node| self.at(node))
    }

    /// This schema and all that it reaches through `$ref` and the given combinators, each once.
    fn reach(self, combinators: &[&str]) -> Vec<Self> {
        let mut found = vec![self];
        let mut next = 0;
        while let Some(&schema) = found.get(next) {
            let target = schema.node["$ref"].as_str().and_then(|reference| schema.resolve(reference));
            for other in combinators.iter().flat_map(|keyword| schema.list(keyword)).chain(target) {
                if found.len() < MAX_BRANCHES
                    && !found.iter().any(|known| std::ptr::eq(known.node, other.node))
                {
                    found.push(other);
                }
            }
            next += 1;
        }
        found
    }

    /// Every schema that a value here may have to meet.
    pub fn branches(self) -> Vec<Self> {
        self.reach(&["allOf", "anyOf", "oneOf"])
    }

    /// The types that this very schema names or implies.
    pub fn types(self) -> Vec<&'a str> {
        let mut types = match &self.node["type"] {
            Value::String(name) => vec![name.as_str()],
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            _ if self.node.get("properties").is_some() => vec!["object"],
            _ if self.node.get("items").is_some() || self.node.get("prefixItems").is_some() => vec!["array"],
            _ => Vec::new(),
        };
        types.extend((self.node["nullable"] == true && !types.is_empty()).then_some("null"));
        types
    }

    /// The only values that this very schema allows, if it lists them.
    pub fn choices(self) -> Option<&'a [Value]> {
        self.node
            .get("const")
            .map(std::slice::from_ref)
            .or_else(|| self.node["enum"].as_array().map(Vec::as_slice))
    }

    /// Each property, with its schema in every branch that has it.
    pub fn properties(self) -> IndexMap<&'a str, Vec<Self>> {
        let mut properties = IndexMap::<_, Vec<_>>::new();
        for branch in self.branches() {
            for (name, node) in branch.node["properties"].as_object().into_iter().flatten() {
                properties.entry(name.as_str()).or_default().push(self.at(node));
            }
        }
        properties
    }

    /// The properties that are needed whichever branch is taken.
    pub fn required(self) -> indexmap::IndexSet<&'a str> {
        let lists = self.reach(&["allOf"]).into_iter().flat_map(|schema| schema.list("required"));
        lists.filter_map(|name| name.node.as_str()).collect()
    }
}
