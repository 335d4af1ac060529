//! What is known of a failed call or start, cut to a size that is quick to search.

use std::time::Instant;

use crate::util::json::{self, JsonText, Kind};

/// How much of the start, and of the end, of a longer text is searched.
const BYTES_PER_END: usize = 8 * 1024;

#[derive(Default)]
pub struct Failure {
    /// What the server said: its error, its result or the end of its stderr.
    pub(super) text: String,
    /// The strings in the call's arguments.
    pub(super) arguments: Vec<String>,
    /// The name of the tool that failed.
    pub(super) tool: String,
    /// When the work began. `None` means with the process.
    pub(super) began: Option<Instant>,
    /// Whether other callers use the process too.
    pub(super) is_shared: bool,
}

impl Failure {
    /// Describes work that has been under way since `began`, or with `None` since the process started.
    pub fn new(began: Option<Instant>, is_shared: bool) -> Self {
        Self { began, is_shared, ..Self::default() }
    }

    #[must_use]
    pub fn with_text(mut self, text: &str) -> Self {
        for part in ends_of(text) {
            self.text.push_str(part);
            self.text.push('\n');
        }
        self
    }

    #[must_use]
    pub fn with_result(self, result: &JsonText) -> Self {
        self.with_text(&strings_in(result).join("\n"))
    }

    #[must_use]
    pub fn with_call(self, tool: &str, arguments: &JsonText) -> Self {
        let tool = tool[..tool.floor_char_boundary(BYTES_PER_END)].to_owned();
        Self { tool, arguments: strings_in(arguments), ..self }
    }
}

/// Returns a short text whole, and the two ends of a long one.
fn ends_of(text: &str) -> Vec<&str> {
    if text.len() <= 2 * BYTES_PER_END {
        return vec![text];
    }
    let head_end = text.floor_char_boundary(BYTES_PER_END);
    vec![&text[..head_end], &text[text.ceil_char_boundary(text.len() - BYTES_PER_END)..]]
}

fn strings_in(value: &JsonText) -> Vec<String> {
    match ends_of(value.as_str()).as_slice() {
        [whole] => {
            let strings = json::tokens(whole).filter(|token| token.kind == Kind::String);
            strings.filter_map(|token| Some(token.unquoted()?.into_owned())).collect()
        }
        // An end is not JSON by itself, so its strings can only be approximated.
        ends => {
            let text = ends.join("\"").replace("\\n", "\n").replace("\\\"", "'");
            text.split('"').map(str::to_owned).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_ends_of_a_large_value_are_searched_and_its_middle_is_not() {
        let padding = "é".repeat(20_000);
        let value =
            JsonText::of(&json!({"a": "/first", "b": format!("{padding}middle{padding}"), "c": "/last"}));
        let failure = Failure::default().with_call("t", &value).with_result(&value);
        assert!(["/first", "/last"].iter().all(|path| failure.arguments.iter().any(|it| it == path)));
        assert!(failure.text.contains("/last") && !failure.text.contains("middle"));
    }
}
