//! The MCP registry's `server.json`, in its current spelling and its earlier ones.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::config::document;
use crate::util::text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerFile {
    pub description: Option<String>,
    pub packages: Vec<Package>,
    pub remotes: Vec<Transport>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Package {
    #[serde(alias = "registry_type", alias = "registry_name")]
    pub registry_type: String,
    #[serde(alias = "registry_base_url")]
    pub registry_base_url: Option<String>,
    pub identifier: Option<String>,
    /// The earliest files have this in place of `identifier`.
    pub name: Option<String>,
    #[serde(deserialize_with = "scalar")]
    pub version: Option<String>,
    #[serde(alias = "file_sha256")]
    pub file_sha256: Option<String>,
    pub transport: Transport,
    #[serde(alias = "runtime_arguments")]
    pub runtime_arguments: Vec<Input>,
    #[serde(alias = "package_arguments")]
    pub package_arguments: Vec<Input>,
    #[serde(alias = "environment_variables")]
    pub environment_variables: Vec<Input>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Transport {
    #[serde(rename = "type", alias = "transport_type")]
    pub kind: Option<String>,
    pub url: Option<String>,
    pub headers: Vec<Input>,
    pub variables: IndexMap<String, Input>,
}

/// An argument, an environment variable, a header, or a `{variable}` inside the value of one of those.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Input {
    /// For an argument, `named` or `positional`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: Option<String>,
    #[serde(alias = "value_hint")]
    pub value_hint: Option<String>,
    pub description: Option<String>,
    pub format: Option<String>,
    #[serde(alias = "is_required")]
    pub is_required: bool,
    #[serde(alias = "is_secret")]
    pub is_secret: bool,
    /// The value that the file fixes.
    #[serde(deserialize_with = "scalar")]
    pub value: Option<String>,
    #[serde(deserialize_with = "scalar")]
    pub default: Option<String>,
    pub choices: Vec<Value>,
    pub variables: IndexMap<String, Input>,
}

impl Input {
    /// Returns the flag of a named argument.
    pub fn flag(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.kind.as_deref() != Some("positional"))
    }

    pub fn choices(&self) -> Vec<String> {
        self.choices.iter().map(text::of_value).collect()
    }
}

impl ServerFile {
    /// Parses a file, or a reply of the registry's API that holds one server. The error is a clause.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut value = document::parse("".as_ref(), bytes)?;
        if let Some(list) = value.get("servers").unwrap_or(&value).as_array() {
            let [only] = &list[..] else {
                return Err(format!("it lists {}, and must hold one", text::count(list.len(), "server")));
            };
            value = only.clone();
        }
        if value["server"].is_object() {
            value = value["server"].take();
        }
        if value["packages"].is_null() && value["remotes"].is_null() {
            return Err("it has no packages and no remotes; for a client's config, use import".to_owned());
        }
        remove_nulls(&mut value);
        serde_path_to_error::deserialize(value).map_err(|cause| {
            format!(
                "its {} is not as the registry's schema has it",
                text::printable_name(&cause.path().to_string())
            )
        })
    }
}

/// The registry's API writes null for a member that a file would leave out.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Reads a string, or a number or boolean that stands for one.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom("expected a string")),
        value => Ok(Some(text::of_value(&value))),
    }
}
