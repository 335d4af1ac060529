//! Stores media, and results that are too large to print, as private files. The store is limited in total
//! size, number of results and age. Functions here block on the disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::served_pages::ServedPages;
use crate::config::{Home, Settings};
use crate::platform::files;
use crate::util::bounded_folder::{BoundedFolder, InUse, Limits};
use crate::util::fair_share::Consumer;
use crate::util::json::{self, JsonText};

const FORMAT_VERSION: u32 = 1;
/// All the media of one result count as one result.
const MAX_RESULTS: u64 = 2000;
/// The length of an id. Ids consist of digits, which take fewer tokens than letters.
pub const ID_LENGTH: usize = 9;
/// How much of a result's file is read to find its caller and server, which come before its text.
const HEADER_BYTES: u64 = 4096;

/// A handle to the store. Nothing that was stored through a handle is evicted while it or a clone of it exists.
#[derive(Clone)]
pub struct ResultStore {
    folder: Arc<BoundedFolder>,
    /// The caller whose results this handle stores and finds. Other callers' results are invisible to it.
    caller: Option<String>,
    in_use: InUse,
    pages: Arc<ServedPages>,
}

/// Stores the media of one result as `ID.png`, `ID-2.png` and so on, which are kept and evicted together.
pub struct MediaWriter<'a> {
    store: &'a ResultStore,
    server: &'a str,
    id: String,
    count: usize,
}

/// A stored result. Its file is `ID.result`, and holds one JSON object.
pub struct Stored {
    pub server: String,
    pub text: String,
    pub structured: Option<JsonText>,
}

pub fn new_id() -> String {
    std::iter::repeat_with(|| fastrand::digit(10)).take(ID_LENGTH).collect()
}

impl ResultStore {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        let limits = Limits {
            entries: MAX_RESULTS,
            bytes: settings.result_store_size.0,
            age: settings.result_max_age.0,
        };
        let folder = Arc::new(BoundedFolder::new(home.results(), limits, read_consumer));
        Self { folder, caller: None, in_use: InUse::default(), pages: Arc::default() }
    }

    /// Returns a handle to the same store for one request of `caller`.
    pub fn of(&self, caller: Option<&str>) -> Self {
        Self {
            folder: self.folder.clone(),
            caller: caller.map(str::to_owned),
            in_use: InUse::default(),
            pages: self.pages.clone(),
        }
    }

    /// Stores a result, and returns its id.
    pub fn put(&self, stored: &Stored) -> io::Result<String> {
        let mut content = JsonText::empty_object()
            .with("version", &FORMAT_VERSION)
            .with("caller", &self.caller)
            .with("server", &stored.server)
            .with("text", &stored.text);
        if let Some(structured) = &stored.structured {
            content = content.with_json("structured", structured);
        }
        let id = new_id();
        self.write(&format!("{id}.result"), &stored.server, content.as_str().as_bytes()).map(|_| id)
    }

    pub fn media_writer<'a>(&'a self, server: &'a str) -> MediaWriter<'a> {
        MediaWriter { store: self, server, id: new_id(), count: 0 }
    }

    /// Returns `None` if the result does not exist, has expired, or belongs to another caller.
    pub fn get(&self, id: &str) -> Option<Stored> {
        // The id comes from the caller, and must not be able to name another file.
        if !id.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let path = self.folder.path().join(format!("{id}.result"));
        if self.folder.has_expired(&path) {
            return None;
        }
        let content = String::from_utf8(files::read_bounded(&path, u64::MAX).ok()?).ok()?;
        let members = json::members(&content).filter(|members| {
            json::member(members, "version") == Some(FORMAT_VERSION)
                && json::member(members, "caller") == self.caller
        })?;
        Some(Stored {
            server: json::member(&members, "server")?,
            text: json::member(&members, "text")?,
            structured: members.get("structured").map(|&raw| raw.into()),
        })
    }

    /// Whether this caller has a result with the id `id`, which must consist of digits.
    pub fn contains(&self, id: &str) -> bool {
        read_consumer(self.folder.path(), id).is_some_and(|consumer| consumer.caller == self.caller)
    }

    /// Records that this caller was given `page`, which is one of several pages of the result `id`. This does not block.
    pub fn record_page(&self, id: &str, page: &str) {
        self.pages.record(self.caller.as_deref(), id, page);
    }

    /// Returns the id of the result of which a string in `json` is a recorded page. This does not block.
    pub fn find_page_in(&self, json: &str) -> Option<String> {
        self.pages.find_in_json(self.caller.as_deref(), json)
    }

    pub fn delete_expired(&self) {
        self.folder.list();
    }

    fn write(&self, name: &str, server: &str, content: &[u8]) -> io::Result<PathBuf> {
        let consumer = Consumer::new(self.caller.as_deref(), server);
        self.folder
            .write(name, content.len(), &consumer, &self.in_use, |path| files::write_cache(path, content))
    }
}

impl MediaWriter<'_> {
    pub fn put(&mut self, bytes: &[u8], extension: &str) -> io::Result<PathBuf> {
        self.count += 1;
        let name = match self.count {
            1 => format!("{}.{extension}", self.id),
            count => format!("{}-{count}.{extension}", self.id),
        };
        self.store.write(&name, self.server, bytes)
    }
}

/// Media do not name their server, so those of an earlier daemon count together as the owner's.
fn read_consumer(folder: &Path, id: &str) -> Option<Consumer> {
    let mut header = Vec::new();
    File::open(folder.join(format!("{id}.result"))).ok()?.take(HEADER_BYTES).read_to_end(&mut header).ok()?;
    let header = String::from_utf8_lossy(&header);
    let before_text = format!("{}}}", header.split_once(r#","text":"#)?.0);
    let members = json::members(&before_text)?;
    Some(Consumer { caller: json::member(&members, "caller"), server: json::member(&members, "server")? })
}
