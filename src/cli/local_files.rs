//! Reading `file://` references and saving results. A daemon does this for its owner, but a remote daemon cannot
//! reach the caller's files, so the CLI does it here.

use std::path::Path;

use serde_json::value::RawValue;

use crate::api::{Assigned, Assignment, Error, Response};
use crate::call::FileRefs;
use crate::client::Client;
use crate::render::store::ResultStore;
use crate::render::{Part, flat, part};
use crate::util::json::{self, JsonText};

/// Replaces each `file://` string in `json` with the file's text.
pub fn expand(client: &Client, json: &JsonText) -> Result<JsonText, Error> {
    FileRefs::find(json).expand(json, Path::new("."), client.settings.max_request_size, None)
}

/// Does the same for the value of one `key=value` argument.
pub fn expand_assignment(client: &Client, assignment: &mut Assignment) -> Result<(), Error> {
    let key = assignment.key.as_str();
    // The value is expanded under its key, because a key such as `url` keeps a `file://` string as it is.
    let expand_value = |value: &JsonText| expand(client, &JsonText::object([(key, value.as_str())]));
    let expanded = match &assignment.value {
        Assigned::Text(text) => only_member(&expand_value(&JsonText::of(text))?, key).map(Assigned::Text),
        Assigned::Json(json) => only_member(&expand_value(json)?, key).map(Assigned::Json),
        Assigned::FileText(_) => None,
    };
    if let Some(value) = expanded {
        assignment.value = value;
    }
    Ok(())
}

fn only_member<T: serde::de::DeserializeOwned>(object: &JsonText, key: &str) -> Option<T> {
    json::member(&json::members(object.as_str())?, key)
}

pub struct SavedResult {
    /// The text to print, with the path of each file that was written.
    pub text: String,
    /// Why `--save` failed, if it did. Nothing is lost then: what was not saved is in `text` or in the store.
    pub error: Option<Error>,
}

/// Writes a response's media to `save_path`, or else to the result store. If there are no media, the text of a
/// successful response goes to `save_path`.
pub fn save_result(client: &Client, response: &Response, save_path: Option<&Path>) -> SavedResult {
    let store = ResultStore::new(&client.home, &client.settings);
    let mut media_writer = store.media_writer(response.source.as_deref().unwrap_or_default());
    let mut rest = response.text.as_deref().unwrap_or_default();
    let mut text = String::new();
    let mut without_placeholder = String::new();
    let mut error = None;
    let mut save = |index, extension, bytes: &[u8]| match flat::save(save_path?, index, extension, bytes) {
        Ok(path) => Some(path),
        Err(cause) => {
            error = Some(flat::save_failed(&cause));
            None
        }
    };
    for (index, block) in response.media.iter().enumerate() {
        let Ok(Part::Media(media)) = serde_json::from_str::<&RawValue>(block.as_str()).map(part) else {
            continue;
        };
        let put_in_store = || {
            client.home.create().ok()?;
            media_writer.put(&media.bytes, media.extension).ok()
        };
        let shown = match save(index, media.extension, &media.bytes).or_else(put_in_store) {
            Some(path) => path.display().to_string(),
            None => block.as_str().to_owned(),
        };
        // The placeholders are in the order of the media.
        match rest.split_once(&flat::media_placeholder(index)) {
            Some((before, after)) => {
                text.extend([before, &shown]);
                rest = after;
            }
            None => without_placeholder.extend(["\n", &shown]),
        }
    }
    text.extend([rest, &without_placeholder]);
    let has_failed = response.is_error || response.error.is_some();
    if response.media.is_empty()
        && !has_failed
        && let Some(path) = save(0, "txt", text.as_bytes())
    {
        text = path.display().to_string();
    }
    SavedResult { text, error }
}
