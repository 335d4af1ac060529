//! The `audit` action: its query, the lines of the log, and its reply and events.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::error::Code;
use super::principal::CallerKind;
use crate::util::json::JsonText;
use crate::util::text;

/// The `version` of every line of the audit log.
pub const FORMAT_VERSION: u32 = 1;

/// In a query, this stands for every outcome that is not among [`NOT_FAILED`].
const FAILED: &str = "failed";
const NOT_FAILED: [&str; 4] = ["ok", "cancelled", "notified", "held"];
const FAILED_WITHOUT_CODE: [&str; 3] = ["tool_error", "unauthenticated", "foreign_origin"];

#[derive(Clone, Debug)]
pub struct AuditQuery {
    pub caller: Option<String>,
    pub server: Option<String>,
    /// An empty list selects every outcome.
    pub outcomes: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub limit: usize,
    pub follow: bool,
    /// Where an earlier stream ended. Every later line is sent, whatever the limit.
    pub cursor: Option<Cursor>,
}

impl AuditQuery {
    pub const DEFAULT_LIMIT: usize = 30;

    pub fn selects_outcome(&self, outcome: &str) -> bool {
        let selects =
            |wanted: &String| wanted == outcome || (wanted == FAILED && !NOT_FAILED.contains(&outcome));
        self.outcomes.is_empty() || self.outcomes.iter().any(selects)
    }
}

/// Refuses a misspelt outcome, which would look like a log in which nothing of the kind happened.
pub fn parse_outcome(outcome: &str) -> Result<String, String> {
    let outcome = outcome.trim();
    let known = [&[FAILED][..], &NOT_FAILED, &FAILED_WITHOUT_CODE, Code::VARIANTS].concat();
    if known.contains(&outcome) {
        return Ok(outcome.to_owned());
    }
    Err(format!("{:?} is not an outcome; write one of {}", text::printable_name(outcome), known.join(", ")))
}

/// The fields of a line that queries and the table use. `docs/security.md` describes them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditLine {
    pub version: u32,
    pub time: String,
    pub caller: Option<String>,
    pub caller_kind: Option<CallerKind>,
    pub door: String,
    pub action: String,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub outcome: String,
    pub duration_ms: f64,
    #[serde(rename = "for")]
    pub acting_for: Option<String>,
    pub instance: Option<String>,
    pub target: Option<String>,
    pub left_out: Option<u64>,
    pub args: Option<JsonText>,
}

impl AuditLine {
    /// Returns `None` if the line is damaged or of a later format.
    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|line: &Self| line.version == FORMAT_VERSION)
    }
}

/// A place between two lines of the log. It stays valid when files are rotated and when the daemon restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// A hash of the file's first line.
    pub file: u32,
    pub offset: u64,
}

impl Cursor {
    /// The place before the first line, which is the only place in an empty log.
    pub const START: Self = Self { file: 0, offset: 0 };
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}", self.file, self.offset)
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |(file, offset): (&str, &str)| {
            Some(Self { file: u32::from_str_radix(file, 16).ok()?, offset: offset.parse().ok()? })
        };
        text.split_once('-').and_then(parse).ok_or("expected the cursor of an audit event")
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditReply {
    /// The lines as the log has them, oldest first.
    pub lines: Vec<JsonText>,
    /// How many earlier lines match too.
    pub left_out: usize,
    /// How many lines could not be read.
    pub damaged: usize,
}

/// A step of a stream that follows the log. An event without a line only moves the cursor or brings a notice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEvent {
    pub cursor: Cursor,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<JsonText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}
