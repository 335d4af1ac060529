//! The parts of a server's listing that are pinned, and what counts as a change of one.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api;
use crate::protocol::ServerInfo;
use crate::util::json::{self, JsonText, Kind, Token};

/// A definition that nests deeper than this is compared with its keys in their written order.
const MAX_SORTED_DEPTH: usize = 128;

/// One part of a listing, which is pinned and approved by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Instructions,
    /// The server's `serverInfo`, without its version.
    ServerInfo,
    Tool(String),
}

impl Subject {
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Tool(name) => Some(name),
            Self::Instructions | Self::ServerInfo => None,
        }
    }

    /// Returns the tool's name if it is too plain to carry a message of its own.
    pub fn plain_tool_name(&self) -> Option<&str> {
        self.tool().filter(|name| api::is_plain_name(name))
    }
}

/// Names the subject in words that a model may read even while its text is held.
impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.plain_tool_name()) {
            (Self::Instructions, _) => formatter.write_str("instructions"),
            (Self::ServerInfo, _) => formatter.write_str("serverInfo"),
            (Self::Tool(_), Some(name)) => write!(formatter, "tool {name}"),
            (Self::Tool(_), None) => formatter.write_str("a tool with an unusual name"),
        }
    }
}

/// The instructions, the `serverInfo` and the whole definition of each tool, as one server listed them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definitions(#[serde(with = "indexmap::map::serde_seq")] IndexMap<Subject, JsonText>);

impl Definitions {
    /// `tools` has the name and the JSON text of each tool.
    pub fn new<'a>(server: &ServerInfo, tools: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut info = server.info.clone();
        if let Value::Object(members) = &mut info {
            members.shift_remove("version");
        }
        let mut definitions = IndexMap::from([
            (Subject::Instructions, JsonText::of(&server.instructions)),
            (Subject::ServerInfo, JsonText::of(&info)),
        ]);
        for (name, json) in tools {
            definitions.insert(Subject::Tool(name.to_owned()), JsonText::trusted(json.to_owned()));
        }
        Self(definitions)
    }

    pub fn get(&self, subject: &Subject) -> Option<&JsonText> {
        self.0.get(subject)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Subject, &JsonText)> {
        self.0.iter()
    }
}

impl FromIterator<(Subject, JsonText)> for Definitions {
    fn from_iter<I: IntoIterator<Item = (Subject, JsonText)>>(definitions: I) -> Self {
        Self(definitions.into_iter().collect())
    }
}

/// Whether two definitions differ at most in the order of keys, in white space between tokens and in escapes.
pub fn is_same(a: &JsonText, b: &JsonText) -> bool {
    a == b || canonical(a) == canonical(b)
}

/// Rewrites a definition with sorted keys and the shortest escapes. Numbers and repeated keys stay as they are.
pub fn canonical(definition: &JsonText) -> String {
    let text = definition.as_str();
    if json::depth(text) > MAX_SORTED_DEPTH {
        return json::compact(text);
    }
    let mut tokens = json::tokens(text);
    tokens.next().map(|first| canonical_value(first, &mut tokens)).unwrap_or_default()
}

/// Rewrites the value that begins with `first`, and takes its other tokens from `rest`.
fn canonical_value<'a>(first: Token<'a>, rest: &mut impl Iterator<Item = Token<'a>>) -> String {
    if first.kind != Kind::Open {
        return canonical_scalar(first);
    }
    let mut members = Vec::new();
    let mut key = String::new();
    while let Some(token) = rest.next() {
        match token.kind {
            Kind::Close => break,
            Kind::Comma | Kind::Colon => {}
            Kind::Key => key = canonical_scalar(token) + ":",
            Kind::Open | Kind::String | Kind::Word => {
                members.push((std::mem::take(&mut key), canonical_value(token, rest)));
            }
        }
    }
    // The sort is stable, so an array's items, whose keys are all empty, keep their order.
    members.sort_by(|a, b| a.0.cmp(&b.0));
    let members: Vec<_> = members.into_iter().map(|(key, value)| key + &value).collect();
    let close = if first.text == "{" { "}" } else { "]" };
    [first.text, &members.join(","), close].concat()
}

fn canonical_scalar(token: Token) -> String {
    match token.unquoted() {
        Some(content) => JsonText::of(&content).into_string(),
        None => token.text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_same(a: &str, b: &str) -> bool {
        is_same(&JsonText::trusted(a.to_owned()), &JsonText::trusted(b.to_owned()))
    }

    #[test]
    fn layout_key_order_and_escapes_are_no_change() {
        assert!(are_same(
            r#"{"b":[{"y":1,"x":"é/"}],"a":{}}"#,
            r#"{ "a": {}, "b": [{"x":"\u00e9\/", "y":1}] }"#
        ));
    }

    #[test]
    fn any_other_difference_is_a_change() {
        for (a, b) in [
            (r#"{"a":1}"#, r#"{"a":1,"x-vendor":null}"#),
            (r#"{"a":[1,2]}"#, r#"{"a":[2,1]}"#),
            (r#"{"a":"x y"}"#, r#"{"a":"x  y"}"#),
            (r#"{"a":1}"#, r#"{"a":"1"}"#),
            (r#"{"a":{}}"#, r#"{"a":[]}"#),
            (r#"{"a":"shown"}"#, r#"{"a":"hidden","a":"shown"}"#),
            (r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#),
            ("123456789012345678901234567890", "123456789012345678901234567891"),
        ] {
            assert!(!are_same(a, b), "{a} {b}");
        }
    }

    #[test]
    fn deep_nesting_is_compared_without_recursion() {
        let nested = |leaf| format!("{}{leaf}{}", "[".repeat(100_000), "]".repeat(100_000));
        assert!(are_same(&nested("1"), &nested(" 1")) && !are_same(&nested("1"), &nested("2")));
    }
}
