//! Describes JSON that is too large to print: each jq path in it, with its types, its lengths and a sample.

use std::collections::VecDeque;
use std::fmt::Write as _;

use indexmap::IndexMap;

use super::note::Source;
use super::store::Stored;
use crate::api::units::Size;
use crate::jq;
use crate::util::json::{self, JsonText, Kind};
use crate::util::text;

/// How many values at one path are examined.
const MAX_VALUES: usize = 10_000;
/// How many levels are described. Each level reads the JSON once more.
const MAX_DEPTH: usize = 10;
/// Objects with more keys than this, whose values are all objects or all arrays, are described as maps.
const MAX_RECORD_KEYS: usize = 20;
/// Objects with more keys than this are described as maps, whatever their values are.
const MAX_KEYS: usize = 150;
const SAMPLE_BYTES: usize = 50;

/// Returns the shape of a result in about half of `budget`, or `None` if the result is not mostly JSON.
pub fn describe(stored: &Stored, budget: usize, source: Source) -> Option<String> {
    let whole = stored.text.as_str();
    let span = jq::main_json(whole)?;
    // A filter reads the structured content first, so its paths are the ones to show, unless it is only a summary.
    let structured = stored.structured.as_ref().map(JsonText::as_str);
    let structured = structured.filter(|json| json.len() >= span.len() / 8 && !jq::only_wraps(json, whole));
    let json = structured.unwrap_or(&whole[span.clone()]);

    let (values, count) = first_and_count(items(json, 0).map(|(_, value)| value));
    let what =
        if count > 1 { format!("{count} JSON values, each filtered alone") } else { "JSON".to_owned() };
    let summary = format!(
        "The result is {what} ({}). Only its shape is shown: jq path, type, sample.",
        Size(whole.len() as u64)
    );
    let mut shape = source.note(&summary, "--jq FILTER, --grep REGEX or --full", "jq, grep or page");
    for line in path_lines(values, budget / 2) {
        let _ = write!(shape, "\n{line}");
    }
    for (side, prose) in [("before", whole[..span.start].trim()), ("after", whole[span.end..].trim())] {
        if !prose.is_empty() {
            let _ = write!(shape, "\nText {side} the JSON: {}", text::truncate(prose, budget / 8));
        }
    }
    Some(shape)
}

/// All the values that one jq path yields.
#[derive(Default)]
struct Node<'a> {
    /// The path, which is empty for the root.
    path: String,
    /// The node's index among its siblings, after that of each of its ancestors.
    position: Vec<usize>,
    values: Vec<&'a str>,
    /// Whether some of the parent's objects lack the key.
    is_optional: bool,
    /// Whether the path may also yield null, because a key on the way is missing or null.
    may_be_missing: bool,
}

/// Describes the shallowest paths that fit in `budget`, in the order of the document.
fn path_lines(values: Vec<&str>, budget: usize) -> Vec<String> {
    let root = Node { values, ..Node::default() };
    let mut queue = VecDeque::from([root]);
    let mut lines = Vec::new();
    let mut used = 0;
    let mut is_complete = true;
    while let Some(node) = queue.pop_front() {
        let (line, children) = node.describe();
        used += line.len() + 1;
        if used > budget {
            is_complete = false;
            break;
        }
        if node.position.len() < MAX_DEPTH {
            queue.extend(children);
        } else if !children.is_empty() {
            is_complete = false;
        }
        lines.push((node.position, line));
    }
    lines.sort();
    let more = (!is_complete).then(|| "Further paths are not shown.".to_owned());
    lines.into_iter().map(|(_, line)| line).chain(more).collect()
}

impl<'a> Node<'a> {
    /// Returns the node's line and its children.
    fn describe(&self) -> (String, Vec<Self>) {
        let mut by_type = IndexMap::<&str, Vec<&'a str>>::new();
        for &value in &self.values {
            by_type.entry(type_of(value)).or_default().push(value);
        }
        let mut children = Vec::new();
        let mut types = Vec::new();
        for (&name, values) in &by_type {
            // Without `?`, jq fails on a value of another type. It lets only a key be read from null.
            let key_suffix = if by_type.keys().all(|it| ["object", "null"].contains(it)) { "" } else { "?" };
            let each = if by_type.len() == 1 && !self.may_be_missing { "[]" } else { "[]?" };
            types.push(match name {
                "array" => self.describe_arrays(values, each, &mut children),
                "object" => self.describe_objects(values, each, key_suffix, &mut children),
                "null" => name.to_owned(),
                _ => format!("{name} {}", sample(values)),
            });
        }
        let path = if self.path.is_empty() { "." } else { &self.path };
        let optional = if self.is_optional { " (optional)" } else { "" };
        (format!("{path} {}{optional}", types.join(" | ")), children)
    }

    fn describe_arrays(&self, arrays: &[&'a str], each: &str, children: &mut Vec<Self>) -> String {
        let mut values = Vec::new();
        let (mut shortest, mut longest) = (usize::MAX, 0);
        for &array in arrays {
            let (first, length) = first_and_count(items(array, 1).map(|(_, value)| value));
            values.extend(first.into_iter().take(MAX_VALUES - values.len()));
            (shortest, longest) = (shortest.min(length), longest.max(length));
        }
        if !values.is_empty() {
            children.push(self.child(each, children.len(), values, false));
        }
        if shortest == longest { format!("array[{longest}]") } else { format!("array[{shortest}-{longest}]") }
    }

    fn describe_objects(
        &self,
        objects: &[&'a str],
        each: &str,
        key_suffix: &str,
        children: &mut Vec<Self>,
    ) -> String {
        let mut by_key = IndexMap::<&'a str, Vec<&'a str>>::new();
        let mut most_keys = 0;
        for &object in objects {
            let mut keys = 0;
            for (key, value) in items(object, 1) {
                keys += 1;
                if by_key.len() <= MAX_KEYS || by_key.contains_key(key) {
                    let values = by_key.entry(key).or_default();
                    values.extend((values.len() < MAX_VALUES).then_some(value));
                }
            }
            most_keys = most_keys.max(keys);
        }
        let all_are = |name| by_key.values().flatten().all(|value| type_of(value) == name);
        if by_key.len() > MAX_KEYS
            || (by_key.len() > MAX_RECORD_KEYS && (all_are("object") || all_are("array")))
        {
            let values = by_key.values().flatten().copied().take(MAX_VALUES).collect();
            children.push(self.child(each, children.len(), values, false));
            let keys: Vec<_> = by_key.keys().take(3).map(|key| sample(&[key])).collect();
            let up_to = if objects.len() > 1 { "up to " } else { "" };
            return format!("object with {up_to}{most_keys} keys, such as {}", keys.join(", "));
        }
        for (key, values) in by_key {
            let is_optional = values.len() < objects.len();
            children.push(self.child(&(accessor(key) + key_suffix), children.len(), values, is_optional));
        }
        "object".to_owned()
    }

    fn child(&self, step: &str, index: usize, values: Vec<&'a str>, is_optional: bool) -> Self {
        let parent = if self.path.is_empty() && step.starts_with('[') { "." } else { &self.path };
        let reads_key = !step.starts_with("[]");
        let may_read_null = self.may_be_missing || self.values.contains(&"null");
        Self {
            path: format!("{parent}{step}"),
            position: [&self.position[..], &[index]].concat(),
            values,
            is_optional,
            may_be_missing: is_optional || (reads_key && may_read_null),
        }
    }
}

/// Returns the step of a jq path that reads `quoted_key`.
fn accessor(quoted_key: &str) -> String {
    let key = quoted_key.trim_matches('"');
    let is_identifier = key.starts_with(|first: char| !first.is_ascii_digit())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_identifier { format!(".{key}") } else { format!("[{quoted_key}]") }
}

fn type_of(value: &str) -> &'static str {
    match value.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// Shows the first value that is not an empty string. A long one is cut, and followed by its size.
fn sample(values: &[&str]) -> String {
    let value = values.iter().find(|value| **value != "\"\"").copied().unwrap_or("\"\"");
    if value.len() <= SAMPLE_BYTES {
        return value.to_owned();
    }
    format!("{} ({})", text::truncate(value, SAMPLE_BYTES), Size(value.len() as u64))
}

fn first_and_count<'a>(mut values: impl Iterator<Item = &'a str>) -> (Vec<&'a str>, usize) {
    let first: Vec<_> = values.by_ref().take(MAX_VALUES).collect();
    let count = first.len() + values.count();
    (first, count)
}

/// Yields the values that are nested `level` deep in valid JSON, each with its quoted key, or else with "".
fn items(json: &str, level: usize) -> impl Iterator<Item = (&str, &str)> {
    let (mut depth, mut key, mut start) = (0_usize, "", 0);
    json::tokens(json).filter_map(move |token| {
        match token.kind {
            Kind::Open => {
                if depth == level {
                    start = token.start;
                }
                depth += 1;
            }
            Kind::Close => {
                depth = depth.saturating_sub(1);
                return (depth == level).then(|| (key, &json[start..token.span().end]));
            }
            Kind::Key if depth == level => key = token.text,
            Kind::String | Kind::Word if depth == level => return Some((key, token.text)),
            _ => {}
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_at_one_path_are_described_together() {
        let json = r#"[{"id":1,"a-b":[],"x":null},{"id":2,"a-b":["","t"],"x":{"y":true},"z":[0]}]"#;
        let expected = [
            ". array[2]",
            ".[] object",
            ".[].id number 1",
            r#".[]["a-b"] array[0-2]"#,
            r#".[]["a-b"][] string "t""#,
            ".[].x null | object",
            ".[].x.y boolean true",
            ".[].z array[1] (optional)",
            ".[].z[]? number 0",
        ];
        assert_eq!(path_lines(vec![json], 1000), expected);
    }

    #[test]
    fn shallow_paths_are_kept_when_not_all_fit() {
        let lines = path_lines(vec![r#"{"a":{"deep":1},"b":2}"#], 35);
        assert_eq!(lines, [". object", ".a object", ".b number 2", "Further paths are not shown."]);
    }
}
