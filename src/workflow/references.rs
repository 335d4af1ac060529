//! Arguments written `{"$jq": "<filter>"}`, which take their value from earlier steps.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::api::{BatchStep, Code, Error};
use crate::jq;
use crate::util::blocking;
use crate::util::json::{self, JsonText, Kind, Token};

/// The most tokens that describe a reference: a member's key and colon, and the five of `{"$jq": "<filter>"}`.
const WINDOW: usize = 7;

struct Reference {
    /// Where the whole `{"$jq": …}` object stands in the arguments' text.
    span: Range<usize>,
    /// Where the member or item that holds the reference begins.
    slot_start: usize,
    filter: String,
}

fn find(args: &JsonText) -> Vec<Reference> {
    let mut references = Vec::new();
    if !args.as_str().contains("$jq") {
        return references;
    }
    let mut window = VecDeque::new();
    for token in json::tokens(args.as_str()) {
        if window.len() == WINDOW {
            window.pop_front();
        }
        window.push_back(token);
        if token.text == "}" {
            references.extend(reference_at_end(window.make_contiguous()));
        }
    }
    references
}

fn reference_at_end(tokens: &[Token]) -> Option<Reference> {
    let [before @ .., open, key, _colon, filter, close] = tokens else { return None };
    if open.text != "{" || key.text != r#""$jq""# || filter.kind != Kind::String {
        return None;
    }
    let slot_start = match before {
        [.., member_key, colon] if colon.kind == Kind::Colon => member_key.start,
        _ => open.start,
    };
    Some(Reference {
        span: open.start..close.span().end,
        slot_start,
        filter: filter.unquoted()?.into_owned(),
    })
}

pub async fn are_in(args: &Arc<JsonText>) -> bool {
    let args = args.clone();
    blocking::if_large(args.size(), move || !find(&args).is_empty()).await
}

/// Compiles every filter, so that a typo in the last step does not leave the work half done.
pub async fn check(steps: &[BatchStep], timeout: Duration) -> Result<(), Error> {
    let steps = steps.to_vec();
    let size = steps.iter().map(|step| step.call.args.size()).sum();
    let distinct_filters = move || {
        let mut seen = HashSet::new();
        let mut filters = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let in_args = find(&step.call.args).into_iter().map(|reference| reference.filter);
            let of_step = step.filters().cloned().chain(in_args).map(|filter| (index, filter));
            filters.extend(of_step.filter(|(_, filter)| seen.insert(filter.clone())));
        }
        filters
    };
    for (index, filter) in blocking::if_large(size, distinct_filters).await {
        if let Err(error) = jq::check(&filter, timeout).await {
            return Err(error.code.error(format!("Step {index}: {error}")));
        }
    }
    Ok(())
}

/// Replaces each reference with the value of its filter, which is never searched for references in turn. A filter
/// that yields nothing removes its member or item.
pub async fn fill(args: &Arc<JsonText>, input: &JsonText, timeout: Duration) -> Result<Arc<JsonText>, Error> {
    let searched = args.clone();
    let mut size = args.size();
    let mut values = Vec::new();
    for reference in blocking::if_large(size, move || find(&searched)).await {
        let value = jq::value(&reference.filter, input, timeout).await?;
        size += value.as_ref().map_or(0, JsonText::size);
        values.push((reference, value));
    }
    let args = args.clone();
    let filled = blocking::if_large(size, move || JsonText::trusted(splice(args.as_str(), values))).await;
    if !filled.as_str().starts_with('{') {
        return Err(Code::BadRequest.error("The jq filter for all of args must yield an object."));
    }
    Ok(Arc::new(filled))
}

/// Puts each value in the place of its reference. Without a value, the member or item goes, with one comma.
fn splice(text: &str, values: Vec<(Reference, Option<JsonText>)>) -> String {
    let mut filled = String::new();
    let mut copied = 0;
    for (Reference { span, slot_start, .. }, value) in values {
        if let Some(value) = value {
            filled.extend([&text[copied..span.start], value.as_str()]);
            copied = span.end;
            continue;
        }
        filled += &text[copied..slot_start];
        copied = span.end;
        if let Some(after_comma) = text[copied..].trim_start().strip_prefix(',') {
            copied = text.len() - after_comma.len();
        } else if let Some(before_comma) = filled.trim_end().strip_suffix(',') {
            filled.truncate(before_comma.len());
        }
    }
    filled + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_with_nothing_but_a_filter_is_a_reference() {
        let args = r#"{"a":{"$jq":".x"},"b":{"$jq":".y","c":1},"d":"{\"$jq\":\".z\"}","e":[{"$jq":1}]}"#;
        let filters: Vec<_> =
            find(&JsonText::trusted(args.to_owned())).into_iter().map(|it| it.filter).collect();
        assert_eq!(filters, [".x"]);
    }

    #[test]
    fn leaving_a_value_out_keeps_the_json_valid() {
        for (args, expected) in [
            (r#"{"a":REF,"b":1}"#, r#"{"b":1}"#),
            (r#"{"a":1,"b":REF}"#, r#"{"a":1}"#),
            (r#"{"a":REF}"#, "{}"),
            ("[1,REF,2]", "[1,2]"),
            ("[1, REF , REF]", "[1]"),
        ] {
            let args = JsonText::trusted(args.replace("REF", r#"{"$jq":"empty"}"#));
            let values = find(&args).into_iter().map(|reference| (reference, None)).collect();
            assert_eq!(splice(args.as_str(), values), expected);
        }
    }
}
