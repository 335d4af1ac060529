//! Translates one entry, and lists what the translation leaves out.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::rule_files::RuleFiles;
use super::{oauth, variables};
use crate::config::clients::Client;
use crate::config::servers;

/// Keys that only describe an entry, or that are read under another name.
const DESCRIPTIVE_KEYS: [&str; 5] = ["transportType", "source", "name", "version", "gallery"];

/// Keys that neither limit a server nor change how it is reached. Most of them skip the client's prompts.
#[rustfmt::skip]
const HARMLESS_KEYS: [&str; 9] = [
    "alwaysAllow", "autoApprove", "trust", "required", "dev", "lifecycle", "alwaysLoad", "supports_parallel_tool_calls",
    "settings",
];

/// Keys that ask for something only when they are `true`.
const SWITCHES: [&str; 2] = ["sandboxEnabled", "remote"];

/// The keys, references and rules of a client that are not carried over.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    /// The losses that change how the server is reached or limited.
    pub significant: Vec<String>,
    /// The access that the server had in the client's sandbox, and does not get in ours.
    pub access: Vec<String>,
    pub harmless: Vec<String>,
    /// A project's file whose entry for this server depends on the client's own.
    pub extended_in: Option<PathBuf>,
}

impl Losses {
    /// Returns the losses without which the server may not work as it did.
    pub fn needed(&self) -> Vec<String> {
        [&self.significant[..], &self.access].concat()
    }

    /// Returns each loss once, the significant ones first.
    pub fn all(&self) -> Vec<String> {
        let unique: indexmap::IndexSet<_> =
            self.significant.iter().chain(&self.access).chain(&self.harmless).cloned().collect();
        unique.into_iter().collect()
    }
}

/// Rewrites an entry that `dialect::find` returned. `client` is `None` for a file of unknown origin.
pub fn translate(entry: &mut Value, client: Option<Client>, user_files: &RuleFiles) -> Losses {
    let mut losses = Losses::default();
    if !entry.is_object() {
        return losses;
    }
    if let Some(client) = client {
        variables::translate(entry, client);
        losses.significant.extend(oauth::translate_redirect(entry, client, user_files));
    }
    losses.significant.extend(variables::supplied_only_by_client(entry));
    losses.significant.extend(oauth::unknown_keys(entry));
    note_unknown_keys(entry, &mut losses);
    if matches!(entry["type"].as_str(), Some("ws" | "websocket" | "sdk")) {
        losses.significant.push("type".to_owned());
    }
    losses
}

fn note_unknown_keys(entry: &Value, losses: &mut Losses) {
    for (key, value) in entry.as_object().into_iter().flatten() {
        let key = key.as_str();
        let is_empty = [json!([]), json!({})].contains(value);
        let is_off = *value == false && (HARMLESS_KEYS.contains(&key) || SWITCHES.contains(&key));
        let selects_every_tool = key == "tools" && *value == json!(["*"]);
        if servers::is_our_key(key)
            || DESCRIPTIVE_KEYS.contains(&key)
            || is_empty
            || is_off
            || selects_every_tool
        {
            continue;
        }
        let list = if HARMLESS_KEYS.contains(&key) { &mut losses.harmless } else { &mut losses.significant };
        list.push(key.to_owned());
    }
}
