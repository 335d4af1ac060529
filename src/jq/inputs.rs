//! Finds the JSON in a tool result that a filter is most likely meant for.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::protocol::Input;
use crate::util::json::{self, JsonText};

/// How many brackets that begin no valid JSON are tried. Each attempt may read to the end of the text.
const MAX_FAILED_PARSES: usize = 1000;
/// The same limit for a search inside the daemon, which has no deadline.
const MAX_FAILED_PARSES_IN_DAEMON: usize = 16;
/// JSON that is less than one part in this many of a text is probably there by chance.
const FRAGMENT_RATIO: usize = 20;

/// One possible input of a filter.
pub struct Candidate {
    /// A sequence of JSON values.
    pub json: String,
    /// A fallback is tried only if it comes first, or if the filter raised an error on the first candidate.
    /// An output of null from the first candidate is accepted as the answer.
    pub is_fallback: bool,
    pub input: Input,
}

/// Returns the possible inputs, the likeliest first: the structured content, the JSON found in the text, and
/// the text itself as one string. `structured` is empty if the result has no structured content.
pub fn candidates(text: &str, structured: &str) -> Vec<Candidate> {
    let likely = |json: &str, input| Candidate { json: json.to_owned(), is_fallback: false, input };
    let fallback = |json: String, input| Candidate { json, is_fallback: true, input };
    let is_wrapper = only_wraps(structured, text);

    let mut candidates = Vec::new();
    if !structured.is_empty() && !is_wrapper {
        candidates.push(likely(structured, Input::Json));
    }
    if let Some(json) = find_json(text, MAX_FAILED_PARSES) {
        let is_fragment = json.len() < text.len() / FRAGMENT_RATIO;
        candidates.push(likely(json, if is_fragment { Input::Fragment } else { Input::Json }));
    }
    // A filter that is written for a string may also be used on the text of a JSON result.
    let has_json = candidates.iter().any(|candidate| candidate.input == Input::Json);
    let text_input = if has_json { Input::Json } else { Input::Text };
    candidates.push(fallback(JsonText::of(&text).into_string(), text_input));
    if is_wrapper {
        candidates.push(fallback(structured.to_owned(), Input::Json));
    }
    candidates
}

/// Returns the span of the objects or arrays that a filter finds in `text`, if they are most of it.
pub fn main_json(text: &str) -> Option<Range<usize>> {
    let json = find_json(text, MAX_FAILED_PARSES_IN_DAEMON)?.trim();
    let start = json.as_ptr().addr() - text.as_ptr().addr();
    (json.starts_with(['{', '[']) && json.len() > text.len() / 2).then(|| start..start + json.len())
}

/// Returns whether the structured content is like `{"content":"<the text>"}`. Such a wrapper is never
/// printed, so a caller is unlikely to write a filter for it.
pub fn only_wraps(structured: &str, text: &str) -> bool {
    json::members(structured).is_some_and(|members| {
        members.len() == 1 && json::member::<String>(&members, &members.keys()[0]).as_deref() == Some(text)
    })
}

/// Returns the whole text if it is JSON or JSON lines, and otherwise the largest object or array in it.
fn find_json(text: &str, max_failed_parses: usize) -> Option<&str> {
    let values = |text| serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if !text.trim().is_empty() && values(text).all(|value| value.is_ok()) {
        return Some(text);
    }
    // From truncated JSON, only the complete top-level values are used. A nested value would be mistaken for
    // the whole document.
    let beginning = json::compact(&text[..text.floor_char_boundary(200)]);
    if beginning.trim_start_matches('[').starts_with("{\"") {
        let mut parser = values(text);
        while let Some(Ok(_)) = parser.next() {}
        let complete = text[..parser.byte_offset()].trim();
        return (!complete.is_empty()).then_some(complete);
    }

    let mut largest = "";
    let mut position = 0;
    let mut failed_parses = 0;
    while let Some(offset) = text[position..].find(['{', '[']) {
        let start = position + offset;
        let mut parser = values(&text[start..]);
        if let Some(Ok(_)) = parser.next() {
            position = start + parser.byte_offset();
            if position - start > largest.len() {
                largest = &text[start..position];
            }
        } else if failed_parses < max_failed_parses {
            position = start + 1;
            failed_parses += 1;
        } else {
            break;
        }
    }
    (!largest.is_empty()).then_some(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_json(text: &str) -> Option<&str> {
        super::find_json(text, MAX_FAILED_PARSES)
    }

    #[test]
    fn the_largest_value_in_prose_is_found() {
        assert_eq!(find_json(r#"Page [1] {of}: {"a":[2]} or {"b":[3]}"#), Some(r#"{"a":[2]}"#));
        assert_eq!(find_json("no {JSON} here"), None);
    }

    #[test]
    fn truncated_json_yields_only_complete_top_level_values() {
        assert_eq!(find_json("{\"a\":1}\n{\"a\":"), Some(r#"{"a":1}"#));
        assert_eq!(find_json(r#"[{"a":1},{"a""#), None);
    }

    #[test]
    fn structured_content_comes_first_unless_it_only_wraps_the_text() {
        let order = |structured| {
            let candidates = candidates("[1]", structured);
            candidates.into_iter().map(|candidate| candidate.json).collect::<Vec<_>>()
        };
        assert_eq!(order(r#"{"rows":1}"#), [r#"{"rows":1}"#, "[1]", r#""[1]""#]);
        assert_eq!(order(r#"{"content":"[1]"}"#), ["[1]", r#""[1]""#, r#"{"content":"[1]"}"#]);
    }
}
