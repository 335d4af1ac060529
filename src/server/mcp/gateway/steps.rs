//! The argument `steps` of the gateway's tool `batch`.

use crate::util::json::{self, JsonText};

/// Renames each step's `server`, the gateway's word, to the action API's `mcpName`. Whatever is not a list of objects
/// stays as it is, for the API's parser to refuse.
pub fn rename_servers(steps: JsonText) -> JsonText {
    let rename = |step: &JsonText| match json::members(step.as_str()) {
        Some(members) if !members.contains_key("mcpName") => JsonText::object(
            members
                .iter()
                .map(|(key, value)| (if key == "server" { "mcpName" } else { key.as_str() }, value.get())),
        ),
        _ => step.clone(),
    };
    match serde_json::from_str::<Vec<JsonText>>(steps.as_str()) {
        Ok(list) => JsonText::array(&list.iter().map(rename).collect::<Vec<_>>()),
        Err(_) => steps,
    }
}
