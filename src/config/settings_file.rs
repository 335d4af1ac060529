//! Reads `settings.toml`, the lowest layer of the settings, and refuses the keys that would have no effect.

use std::path::Path;

use config::{ConfigError, File, FileFormat, Map, Source, Value};
use heck::ToSnakeCase;
use toml::de::DeTable;

use super::document;
use super::policy::{MutatingRule, setting};
use super::settings_mistake::Mistake;
use crate::util::text;

#[derive(Clone, Debug, Default)]
pub struct SettingsFile {
    /// The keys are in snake_case, so that `idleTimeout` works here as it does in a server's entry, and a
    /// variable still overrides it.
    keys: Map<String, Value>,
    pub mutating_tools: MutatingRule,
    pub sandbox: bool,
}

/// Returns the text of the settings file, which is empty if there is no such file.
pub fn read_text(path: &Path) -> Result<String, String> {
    if !path.exists() {
        return Ok(String::new());
    }
    document::text(&std::fs::read(path).map_err(|cause| cause.to_string())?)
}

impl SettingsFile {
    /// `known` names the keys that the file may have.
    pub fn parse(path: &Path, content: &str, known: &[&str]) -> Result<Self, Mistake> {
        DeTable::parse(content).map_err(|cause| Mistake::of_syntax(&cause))?;
        let keys = snake_cased(File::from_str(content, FileFormat::Toml).collect()?)?;
        let parsed = document::parse(path, content.as_bytes()).map_err(Mistake::new)?;
        let mutating_tools = read_naming_key(&parsed, |settings| setting::from_file(settings, path))?;
        let sandbox = read_naming_key(&parsed, setting::sandbox_from_file)?;

        if let Some(key) = keys.keys().find(|key| !known.contains(&key.as_str())) {
            let alternatives = text::suggest_or_list(key, known.iter().copied());
            return Err(Mistake::at(
                key,
                format!("unknown key {}. {alternatives}", text::printable_name(key)),
            ));
        }
        Ok(Self { keys, mutating_tools, sandbox })
    }

    /// Returns the keys that lead to each value, in alphabetical order.
    pub fn key_paths(&self) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        for (key, value) in &self.keys {
            match &value.kind {
                config::ValueKind::Table(table) => {
                    paths.extend(table.keys().map(|inner| vec![key.clone(), inner.clone()]));
                }
                _ => paths.push(vec![key.clone()]),
            }
        }
        paths.sort();
        paths
    }
}

/// Runs `read` on the parsed file. After a failure, runs it on each key alone to find the one at fault.
fn read_naming_key<T>(
    parsed: &serde_json::Value,
    read: impl Fn(&serde_json::Value) -> Result<T, String>,
) -> Result<T, Mistake> {
    read(parsed).map_err(|message| {
        let mut members = parsed.as_object().into_iter().flatten();
        match members.find(|&(key, value)| read(&serde_json::json!({key: value})).is_err()) {
            Some((key, _)) => Mistake::at(key, message),
            None => Mistake::new(message),
        }
    })
}

/// Fails for a setting in two spellings, except for `mutating_tools`, whose stricter value is known.
fn snake_cased(table: Map<String, Value>) -> Result<Map<String, Value>, Mistake> {
    let mut converted = Map::new();
    for (key, mut value) in table {
        if let config::ValueKind::Table(inner) = &mut value.kind {
            *inner = snake_cased(std::mem::take(inner)).map_err(|mistake| mistake.inside(&key))?;
        }
        let key = key.to_snake_case();
        if converted.insert(key.clone(), value).is_some() && key != setting::KEY {
            let name = text::printable_name(&key);
            return Err(Mistake::at(&key, format!("{name} is set twice, in two spellings; keep one")));
        }
    }
    Ok(converted)
}

impl Source for SettingsFile {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        Ok(self.keys.clone())
    }
}
