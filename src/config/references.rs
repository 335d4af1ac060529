//! Finds the variables and other references that a server's entry uses.

use std::collections::BTreeSet;

use serde_json::Value;
use wildmatch::WildMatch;

use super::policy::sandbox;
use super::template::{self, Segment};
use crate::platform::variables;

/// The keys whose strings are expanded when a server starts.
pub const EXPANDED_KEYS: [&str; 11] =
    ["command", "args", "env", "envFile", "cwd", "url", "headers", "oauth", "caFile", "roots", "sandbox"];

/// How deeply references inside defaults and file names are followed.
const MAX_NESTING: usize = 16;

/// Returns the segments of every expanded string in `entry`, including the nested ones.
pub fn segments_in(entry: &Value) -> Vec<Segment<'_>> {
    let is_ignored = |key: &str| key == sandbox::KEY && sandbox::is_foreign(&entry[key]);
    let mut segments = Vec::new();
    let mut values: Vec<&Value> =
        EXPANDED_KEYS.iter().filter(|key| !is_ignored(key)).map(|key| &entry[key]).collect();
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => collect_segments(text, 0, &mut segments),
            Value::Array(items) => values.extend(items),
            Value::Object(members) => values.extend(members.values()),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    segments
}

fn collect_segments<'a>(text: &'a str, depth: usize, segments: &mut Vec<Segment<'a>>) {
    for segment in template::segments(text) {
        if let Segment::Variable { default: Some(nested), .. }
        | Segment::Secret { default: Some(nested), .. }
        | Segment::File(nested) = segment
            && depth < MAX_NESTING
        {
            collect_segments(nested, depth + 1, segments);
        }
        segments.push(segment);
    }
}

/// Whether the entry depends on the project that it is called from.
pub fn names_workspace(entry: &Value) -> bool {
    segments_in(entry).iter().any(|segment| matches!(segment, Segment::Workspace | Segment::WorkspaceName))
}

/// Returns the names of the stored secrets that the entry reads.
pub fn secret_names(entry: &Value) -> BTreeSet<String> {
    let name_of = |segment| match segment {
        Segment::Secret { name, .. } => Some(name.to_owned()),
        _ => None,
    };
    segments_in(entry).into_iter().filter_map(name_of).collect()
}

/// Returns the environment variables that one of our entries reads, including the optional ones. A glob in
/// `inheritEnv` stands for the matching variables of this process, but a lone `*` names none, like `true`.
pub fn required_variables(entry: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for segment in segments_in(entry) {
        if let Segment::Variable { name, .. } = segment {
            names.insert(name);
        }
    }
    for inherited in entry["inheritEnv"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if inherited == "*" {
            continue;
        }
        if inherited.contains(['*', '?']) {
            let glob = WildMatch::new(inherited);
            names.extend(variables::own().into_keys().filter(|name| glob.matches(name)));
        } else {
            names.insert(inherited.to_owned());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_found_in_defaults_file_names_and_inherited_lists() {
        let entry = json!({
            "command": "${A}", "args": ["${B:-${C}}", "$NOT", "$${NOR}"], "env": {"X": "${file:${D}/key}"},
            "headers": {"H": "{env:E}"}, "inheritEnv": ["F"], "description": "${NEITHER}",
        });
        assert_eq!(Vec::from_iter(required_variables(&entry)), ["A", "B", "C", "D", "E", "F"]);
    }
}
