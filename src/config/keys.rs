//! Reads one key of a server's entry. An error says what was expected rather than what was found,
//! which may be a secret.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A string, or a number or boolean that stands for one.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Word {
    Text(String),
    Number(serde_json::Number),
    Boolean(bool),
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        match word {
            Word::Text(text) => text,
            Word::Number(number) => number.to_string(),
            Word::Boolean(boolean) => boolean.to_string(),
        }
    }
}

pub fn key<T: DeserializeOwned>(entry: &Value, name: &str, expected: &str) -> Result<Option<T>, String> {
    serde_path_to_error::deserialize(&entry[name]).map_err(|cause| match cause.path().iter().next() {
        Some(part) => format!("{name}: expected {expected}; see {part}"),
        None => format!("{name}: expected {expected}"),
    })
}

/// An object of strings, less those that are null.
pub fn strings(entry: &Value, name: &str) -> Result<BTreeMap<String, String>, String> {
    let words: BTreeMap<String, Option<Word>> = key(entry, name, "an object of strings")?.unwrap_or_default();
    Ok(words.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect())
}
