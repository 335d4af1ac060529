//! What the daemon and the jq helper process agree on.
//!
//! The daemon writes one [`Mode`] byte and three texts: the filter, the input text and the structured
//! content. The helper prints the output and exits with status 0, or prints an error and exits with status 1.
//! The output for a tool result is followed by one [`Input`] byte.

use crate::api::units::Size;

pub const MEMORY_LIMIT: Size = Size::mebibytes(1024);

#[derive(Clone, Copy)]
pub enum Mode {
    /// Only compiles the filter.
    Check,
    /// Runs the filter on the JSON found in a tool result, and prints strings without quotes.
    ToolResult,
    /// Runs the filter on the input text exactly as given, and prints JSON.
    Value,
}

/// What a filter was given of a tool result.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Input {
    Json = b'j',
    /// A little JSON in a text that is otherwise not JSON.
    Fragment = b'f',
    /// The text as one string, because it is not JSON.
    Text = b't',
}

impl Input {
    pub fn from_marker(marker: char) -> Option<Self> {
        [Self::Json, Self::Fragment, Self::Text].into_iter().find(|input| input.marker() == marker)
    }

    pub fn marker(self) -> char {
        char::from(self as u8)
    }

    /// Returns a clause that says what the filter ran on, unless that was the result's JSON.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Json => None,
            Self::Fragment => {
                Some("is not JSON, so jq got only a small piece of JSON from it (grep searches text)")
            }
            Self::Text => Some("is not JSON, so jq got it as one string (grep searches text)"),
        }
    }
}

/// Returns whether a filter's output is empty or only nulls, as it is after a mistyped path.
pub fn is_empty_or_null(output: &str) -> bool {
    output.lines().all(|line| line == "null")
}
