//! The lines of a streamed reply that come before the reply itself.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::audit::AuditEvent;
use crate::util::text;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    /// Lets a caller tell a slow action from a hung daemon.
    Heartbeat,
    Progress(Progress),
    Log(LogRecord),
    Question(super::Question),
    #[serde(skip_deserializing)]
    Audit(AuditEvent),
}

impl Event {
    /// Returns `None` for an event of a kind that a newer daemon added.
    pub fn decode(line: &str) -> Option<Self> {
        // serde cannot keep JSON as text inside a tagged enum, which a line of the audit log needs.
        if line.starts_with(r#"{"event":"audit""#) {
            return serde_json::from_str(line).ok().map(Self::Audit);
        }
        serde_json::from_str(line).ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub progress: serde_json::Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<serde_json::Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Printed as a float, 2.0 becomes "2".
        write!(f, "{}", self.progress.as_f64().unwrap_or_default())?;
        if let Some(total) = &self.total {
            write!(f, "/{}", total.as_f64().unwrap_or_default())?;
        }
        if let Some(message) = &self.message {
            write!(f, " {}", text::printable_name(&text::truncate(message, 60)))?;
        }
        Ok(())
    }
}

/// One line of a log file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    pub time: String,
    /// The daemon's log level, or else `stderr` or `stdout` for a line that a server wrote.
    pub source: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub fields: serde_json::Map<String, serde_json::Value>,
}

impl fmt::Display for LogRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.time, self.source, self.message)?;
        for (key, value) in &self.fields {
            write!(f, " {key}={value}")?;
        }
        Ok(())
    }
}
