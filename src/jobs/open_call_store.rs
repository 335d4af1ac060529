//! `open-calls.json`: the calls that showed a question and have not been answered. It outlasts the calls and the
//! daemon, so that a late answer is told what may have run instead of running the tool a second time.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::Delivery;
use crate::platform::files;
use crate::util::clock;
use crate::util::fair_share::{self, Consumer};
use crate::util::json::JsonText;
use crate::util::pending_writes::PendingWrites;

const FORMAT_VERSION: u32 = 1;
const MAX_RECORDS: u64 = 1024;
const MAX_FILE_SIZE: u64 = 16 << 20;

/// Holds no argument and no text of a question, only their digests.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenCallRecord {
    pub label: String,
    /// The guest who made the call. `None` is the owner.
    pub caller: Option<String>,
    /// The server that asked the question.
    #[serde(default)]
    pub server: String,
    /// When the question was last shown, in seconds since 1970.
    pub shown_at: u64,
    /// The digests of the call's questions in order. The last is the one that was shown.
    pub questions: Vec<String>,
    pub delivery: Delivery,
    /// How many calls of a batch finished before the one that asked.
    #[serde(rename = "stepsRun")]
    pub calls_run: usize,
    /// The stored result that the server returned without an answer.
    pub result_id: Option<String>,
    /// Whether a request has continued the call since, so that an answer may have reached the server.
    pub was_continued: bool,
    /// Whether the caller has been told that the call is no longer open.
    pub is_reported: bool,
}

type Records = BTreeMap<String, OpenCallRecord>;

#[derive(Serialize, Deserialize)]
struct OpenCallFile {
    version: u32,
    calls: Records,
}

pub struct OpenCallStore {
    path: PathBuf,
    max_age: Duration,
    records: RefCell<Records>,
    writes: PendingWrites,
}

impl OpenCallStore {
    /// Reads the file, which blocks. The daemon does so before it serves.
    pub fn load(path: PathBuf, max_age: Duration, writes: PendingWrites) -> Self {
        let read = || match files::read_bounded(&path, MAX_FILE_SIZE) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Records::new()),
            bytes => match serde_json::from_slice::<OpenCallFile>(&bytes?)? {
                OpenCallFile { version: FORMAT_VERSION, calls } => Ok(calls),
                OpenCallFile { version, .. } => {
                    Err(io::Error::other(format!("it has format version {version}")))
                }
            },
        };
        let records = read().unwrap_or_else(|cause| {
            tracing::warn!("cannot read {}, so earlier questions are forgotten: {cause}", path.display());
            Records::new()
        });
        let store = Self { path, max_age, records: RefCell::new(records), writes };
        store.forget_expired();
        store
    }

    pub fn records(&self) -> RefMut<'_, Records> {
        self.records.borrow_mut()
    }

    /// Writes the records. A write that fails is logged, and repeated in the background.
    pub async fn save(&self) -> io::Result<()> {
        self.forget_expired();
        let path = self.path.clone();
        let file = OpenCallFile { version: FORMAT_VERSION, calls: self.records().clone() };
        let write = move || files::write_atomically(&path, JsonText::of(&file).as_str().as_bytes());
        let written = self.writes.write(&self.path, write).await;
        if let Err(cause) = &written {
            tracing::warn!("cannot record the open calls yet: {cause}");
        }
        written
    }

    /// Forgets the records that are too many, except those of calls that still run.
    pub fn evict(&self, is_running: impl Fn(&str) -> bool) {
        let mut records = self.records();
        if records.len() as u64 <= MAX_RECORDS {
            return;
        }
        let mut by_age = Vec::new();
        for (key, record) in records.iter().filter(|(key, _)| !is_running(key)) {
            by_age.push((
                record.shown_at,
                key.clone(),
                Consumer::new(record.caller.as_deref(), &record.server),
            ));
        }
        by_age.sort_by_key(|(shown_at, ..)| *shown_at);
        let items: Vec<_> = by_age.iter().map(|(.., consumer)| (consumer, 1)).collect();
        for index in fair_share::choose_evictions(&items, MAX_RECORDS) {
            records.remove(&by_age[index].1);
        }
    }

    fn forget_expired(&self) {
        let oldest_kept = clock::unix_seconds().saturating_sub(self.max_age.as_secs());
        self.records().retain(|_, record| record.shown_at >= oldest_kept);
    }
}
