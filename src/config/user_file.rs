//! The user's own servers, from `mcp-configs.json`.
//!
//! When an edit breaks an entry or the whole file, a server keeps its last good definition, so that its
//! process and state survive. That definition carries an error, which refuses calls until the file is fixed.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::servers::{self, Entries, Entry, Place, Unusable};
use super::unchanged::unchanged_servers;
use super::{Settings, document};
use crate::api::{Code, Error};
use crate::platform::files::FileVersion;
use crate::util::text;

/// A larger file is not kept in memory, so a syntax error in it affects all of its servers.
const MAX_COMPARED_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct UserFile {
    pub path: PathBuf,
    pub entries: Entries,
    /// Set while the file as a whole cannot be read.
    pub error: Option<Error>,
    /// One message for each broken entry that has a last good definition.
    pub entry_errors: Vec<String>,
    /// Whether the broken file may define a server named `demo`.
    pub may_define_demo: bool,
    /// The entries and the text of the last version that parsed.
    last_parsed: (Entries, String),
    /// The version of the file that was read last, or `None` if it has to be read whatever its version.
    seen: Option<Option<FileVersion>>,
}

impl UserFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            entries: Entries::new(),
            error: None,
            entry_errors: Vec::new(),
            may_define_demo: false,
            last_parsed: Default::default(),
            seen: Some(None),
        }
    }

    /// Reads the file if it has changed. Returns whether the entries may have.
    pub fn refresh(&mut self, settings: &Settings) -> bool {
        let version = FileVersion::of(&self.path);
        if self.seen == Some(version) {
            return false;
        }
        let was_unreadable = self.seen.replace(version).is_none();
        match document::read_to_parse(&self.path, settings.max_config_size) {
            Ok(content) => self.load(&content.unwrap_or_default(), settings),
            Err(cause) => {
                // A failure such as running out of descriptors can pass while the file stays the same.
                if cause.kind() != io::ErrorKind::FileTooLarge {
                    self.seen = None;
                }
                self.refuse(&cause.to_string(), None);
                return !was_unreadable;
            }
        }
        true
    }

    /// Makes the next [`Self::refresh`] read the file, if there is one, although it has not changed.
    pub fn forget_version(&mut self) {
        self.seen.take_if(|version| version.is_some());
    }

    /// Whether the last read failed, and so has to be repeated although the file is unchanged.
    pub fn must_retry(&self) -> bool {
        self.seen.is_none()
    }

    fn load(&mut self, content: &[u8], settings: &Settings) {
        // An editor may be half way through saving the file, which must not stop the servers.
        if content.is_empty() && !self.entries.is_empty() {
            return self.refuse("it is missing or empty; to have no servers, write {}", None);
        }
        let place = Place::ConfigFolder(self.path.parent().unwrap_or(&self.path));
        let text = document::text(content).ok().filter(|text| text.len() <= MAX_COMPARED_BYTES);
        let text = text.map(document::braced);
        match servers::parse(&self.path, content, place, &settings.supervision) {
            Ok(entries) => self.adopt(entries, text.unwrap_or_default()),
            Err(cause) => self.refuse(&cause, text.as_deref()),
        }
    }

    fn adopt(&mut self, mut entries: Entries, text: String) {
        self.entry_errors.clear();
        for (name, entry) in &mut entries {
            let Err(Unusable::Invalid(cause)) = &*entry else { continue };
            let Some(last_good @ Ok(_)) = self.entries.get(name) else { continue };
            let error = Code::BadConfig.error(format!(
                "The entry of {} is broken, so its calls are refused: {} Fix it in {}.",
                text::printable_name(name),
                servers::as_sentence(cause),
                self.path.display()
            ));
            self.entry_errors.push(error.message.clone());
            *entry = last_good.clone();
            set_error(entry, Arc::new(error));
        }
        self.last_parsed = (entries.clone(), text);
        self.entries = entries;
        self.error = None;
        self.may_define_demo = false;
    }

    /// Marks the servers that the edit which led to `broken_text` may have been meant for.
    fn refuse(&mut self, cause: &str, broken_text: Option<&str>) {
        let path = self.path.display();
        let error = Code::BadConfig
            .error(format!("Cannot read {path}: {cause}. Fix the file; the next command reads it again."));
        if self.error.as_ref() != Some(&error) {
            tracing::warn!("{error}");
        }
        let (last_entries, last_text) = &self.last_parsed;
        let names: HashSet<&str> = last_entries.keys().map(String::as_str).collect();
        // Valid syntax means that the problem is the file's structure, which concerns every server.
        let unchanged = broken_text
            .filter(|text| document::syntax_tree(text).is_err())
            .map(|text| unchanged_servers(last_text, text, &names))
            .unwrap_or_default();

        let shared_error = Arc::new(error.clone());
        self.entries = last_entries.clone();
        for (name, entry) in &mut self.entries {
            if !unchanged.contains(name.as_str()) {
                set_error(entry, shared_error.clone());
            }
        }
        self.may_define_demo = broken_text.is_some_and(|text| text.contains("\"demo\""));
        self.error = Some(error);
    }
}

fn set_error(entry: &mut Entry, error: Arc<Error>) {
    if let Ok(server) = entry {
        Arc::make_mut(server).entry_error = Some(error);
    }
}
