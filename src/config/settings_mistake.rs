//! A mistake in the settings, and its place in `settings.toml`.

use std::path::Path;

use config::ConfigError;
use heck::ToSnakeCase;
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};

use super::document;
use crate::api::{Code, Error};
use crate::util::text;

pub struct Mistake {
    message: String,
    /// The keys and list indexes that lead to the bad value. This is empty if no single value is at fault.
    pub keys: Vec<String>,
    /// The offset of a syntax error in the file's text.
    offset: Option<usize>,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), keys: Vec::new(), offset: None }
    }

    pub fn at(key: &str, message: impl Into<String>) -> Self {
        Self::new(message).inside(key)
    }

    /// The text of the line is left out, because it may hold a token.
    pub fn of_syntax(cause: &toml::de::Error) -> Self {
        Self { offset: cause.span().map(|span| span.start), ..Self::new(cause.message()) }
    }

    /// Puts `key` in front of the keys that lead to the mistake.
    #[must_use]
    pub fn inside(mut self, key: &str) -> Self {
        self.keys.insert(0, key.to_owned());
        self
    }

    /// Makes the error for the settings file at `path`, which holds `text`.
    pub fn into_error(self, path: &Path, text: &str) -> Error {
        let path = path.display();
        let place = match self.offset.or_else(|| find_key(text, &self.keys)) {
            Some(offset) => {
                let (line, column) = document::line_and_column(text, offset);
                format!("at {path}:{line}:{column}")
            }
            None => format!("in {path} or in its MCP_ON_DEMAND_* variable"),
        };
        let message = self.message.trim_end();
        let full_stop = if message.ends_with(['.', '?']) { "" } else { "." };
        Code::BadConfig.error(format!("Bad setting: {message}{full_stop}\nFix it {place}."))
    }
}

impl From<ConfigError> for Mistake {
    fn from(cause: ConfigError) -> Self {
        Self::new(cause.to_string())
    }
}

impl From<serde_path_to_error::Error<ConfigError>> for Mistake {
    fn from(cause: serde_path_to_error::Error<ConfigError>) -> Self {
        let keys = cause.path().iter().map_while(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let keys: Vec<_> = keys.collect();
        let path = text::printable_name(&cause.path().to_string());
        let reason = reason_of(cause.into_inner(), keys.last().map_or("", String::as_str));
        Self { keys, ..Self::new(format!("{path}: {reason}")) }
    }
}

/// Says what is wrong with the value of `key`, without the key and the source that `config` appends.
fn reason_of(error: ConfigError, key: &str) -> String {
    let reason = match error {
        ConfigError::At { error, .. } => return reason_of(*error, key),
        ConfigError::Type { unexpected, expected, .. } => {
            format!("expected {expected}, and found {unexpected}")
        }
        // The path ends in the field's name, as in `callers[0]role`.
        ConfigError::NotFound(path) => format!("it needs a {}", path.rsplit(']').next().unwrap_or_default()),
        other => other.to_string(),
    };
    // For a bad choice, `config` names the Rust type and none of its values.
    match key {
        "role" => r#"expected "viewer", "caller" or "admin""#.to_owned(),
        "log_level" => r#"expected "error", "warn", "info" or "debug""#.to_owned(),
        "output" => r#"expected "json" or "text""#.to_owned(),
        _ => reason,
    }
}

/// Follows `keys` as far as the TOML `text` has them, in any spelling, and returns the offset of the last one found.
fn find_key(text: &str, keys: &[String]) -> Option<usize> {
    let top = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &top;
    let mut offset = None;
    for key in keys {
        let Some((child_offset, child)) = find_child(value, key) else { break };
        offset = Some(child_offset);
        value = child;
    }
    offset
}

fn find_child<'a, 'text>(parent: &'a DeValue<'text>, key: &str) -> Option<(usize, &'a DeValue<'text>)> {
    match parent {
        DeValue::Table(table) => {
            let wanted = key.to_snake_case();
            let (key, value) = table.iter().find(|(key, _)| key.get_ref().to_snake_case() == wanted)?;
            Some((key.span().start, value.get_ref()))
        }
        DeValue::Array(items) => {
            let item = items.get(key.parse::<usize>().ok()?)?;
            Some((item.span().start, item.get_ref()))
        }
        _ => None,
    }
}
