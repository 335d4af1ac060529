//! The record of each run of a batch or workflow, from which an unfinished one is resumed.
//!
//! `runs/ID.jsonl` holds a [`Header`] and then an [`Entry`] before and after each call. `runs/ID.done` marks a run
//! that got to its end. An entry that a crash cut short counts as not written.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{Home, Settings};
use crate::platform::files;
use crate::util::blocking;
use crate::util::bounded_folder::{BoundedFolder, InUse, Limits};
use crate::util::fair_share::Consumer;
use crate::util::json::JsonText;
use crate::util::sync::Mutex;

pub const FORMAT_VERSION: u32 = 1;
const MAX_RUNS: u64 = 1000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub version: u32,
    /// The guest who started the run. `None` is the owner.
    pub caller: Option<String>,
    pub directory: PathBuf,
    /// The session of each step. The same server name may mean another one in another project or instance.
    pub sessions: Vec<String>,
    /// The fields of the `batch` action.
    pub batch: JsonText,
    pub file_base: Option<PathBuf>,
    pub workflow: Option<WorkflowOrigin>,
}

/// What a workflow adds to its batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkflowOrigin {
    pub name: String,
    pub output: Option<String>,
}

/// One call of a run, or with no item in a step that has `forEach`, that step as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub step: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The step's `forEach` yielded the list in `json`.
    Items,
    /// The call may be sent from now on. If nothing follows, its outcome is unknown.
    Started,
    NotSent,
    /// The call ran, and `json` is its result.
    Finished,
    /// The call ran and ended the batch. `json` is its result, if it has one.
    Failed,
    /// The call's `if` did not hold, or the user chose to go on without it.
    Skipped,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub at: Place,
    pub event: Event,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json: Option<JsonText>,
}

/// The latest entry of each place.
pub type Progress = HashMap<Place, Entry>;

pub enum OpenError {
    /// The run is under way.
    Active,
    /// This caller has no such run.
    Missing,
    Unreadable(io::Error),
}

pub struct UnfinishedRun {
    pub id: String,
    /// Whether the caller has finished no run in the same directory since.
    pub is_latest: bool,
}

pub struct RunStore {
    folder: BoundedFolder,
    active: Mutex<HashSet<String>>,
}

/// The record of a run that is under way. No other request can resume the run while this exists.
pub struct Journal {
    pub id: String,
    store: Arc<RunStore>,
    consumer: Consumer,
    in_use: InUse,
    /// The open file and its size, until a write fails.
    file: Mutex<Option<(File, usize)>>,
}

impl RunStore {
    pub fn new(home: &Home, settings: &Settings) -> Arc<Self> {
        let limits =
            Limits { entries: MAX_RUNS, bytes: settings.result_store_size.0, age: settings.job_max_age.0 };
        let read_consumer = |folder: &Path, id: &str| Some(read_header(folder, id)?.consumer());
        Arc::new(Self {
            folder: BoundedFolder::new(home.runs(), limits, read_consumer),
            active: Mutex::default(),
        })
    }

    /// Begins the record of a new run. This blocks, and fails with `AlreadyExists` if the id has been used.
    pub fn create(self: &Arc<Self>, id: &str, header: &Header) -> io::Result<Journal> {
        let journal = self.claim(id, header.consumer()).ok_or(io::ErrorKind::AlreadyExists)?;
        match fs::create_dir(self.folder.path()) {
            Err(cause) if !self.folder.path().is_dir() => return Err(io::Error::other(cause)),
            _ => {}
        }
        let file = files::private_file_options().append(true).create_new(true).open(journal.path())?;
        *journal.file.lock() = Some((file, 0));
        if let Err(cause) = journal.append(&JsonText::of(header), false) {
            let _ = journal.discard();
            return Err(cause);
        }
        Ok(journal)
    }

    /// Returns what an earlier run of `caller` was asked to do. This blocks.
    pub fn header(&self, id: &str, caller: Option<&str>) -> Option<Header> {
        let header =
            read_header(self.folder.path(), id).filter(|header| header.caller.as_deref() == caller)?;
        (!self.folder.has_expired(&record_path(self.folder.path(), id))).then_some(header)
    }

    /// Opens the record of an earlier run of `caller`. This blocks.
    pub fn open(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
    ) -> Result<(Journal, Header, Progress), OpenError> {
        let path = record_path(self.folder.path(), id);
        let header = self.header(id, caller).ok_or(OpenError::Missing)?;
        let journal = self.claim(id, header.consumer()).ok_or(OpenError::Active)?;
        let reopen = || {
            let (progress, size) = parse_entries(&files::read_bounded(&path, u64::MAX)?)?;
            File::options().write(true).open(&path)?.set_len(size as u64)?;
            *journal.file.lock() = Some((File::options().append(true).open(&path)?, size));
            Ok(progress)
        };
        let progress = reopen().map_err(OpenError::Unreadable)?;
        Ok((journal, header, progress))
    }

    /// Returns the latest run of `caller` in `directory` that did not get to its end. This blocks.
    pub fn latest_unfinished(&self, caller: Option<&str>, directory: &Path) -> Option<UnfinishedRun> {
        let folder = self.folder.path();
        let mut ids = self.folder.list();
        ids.sort_by_cached_key(|id| record_path(folder, id).metadata().and_then(|file| file.modified()).ok());
        let is_callers = |header: Header| header.caller.as_deref() == caller && header.directory == directory;
        let newest_first = ids.into_iter().rev().filter(|id| read_header(folder, id).is_some_and(is_callers));
        let (later_runs, id) =
            newest_first.enumerate().find(|(_, id)| !folder.join(format!("{id}.done")).exists())?;
        Some(UnfinishedRun { id, is_latest: later_runs == 0 })
    }

    fn claim(self: &Arc<Self>, id: &str, consumer: Consumer) -> Option<Journal> {
        let is_free = self.active.lock().insert(id.to_owned());
        let store = self.clone();
        is_free.then(|| Journal {
            id: id.to_owned(),
            store,
            consumer,
            in_use: InUse::default(),
            file: Mutex::new(None),
        })
    }
}

impl Journal {
    /// Adds an entry. The one that precedes a call is on the disk when this returns, so that not even a power
    /// failure lets the call be repeated unasked.
    pub async fn record(self: &Arc<Self>, entry: Entry) -> io::Result<()> {
        let journal = self.clone();
        blocking::always(move || journal.append(&JsonText::of(&entry), entry.event == Event::Started)).await
    }

    /// Marks the run as complete. This blocks. If it fails, the run only stays a candidate for `last`.
    pub fn finish(&self) {
        let mark = |path: &Path| files::private_file_options().write(true).create(true).open(path).map(drop);
        let _ = self.store.folder.write(&format!("{}.done", self.id), 0, &self.consumer, &self.in_use, mark);
    }

    /// Deletes a record that has missed an entry, because a resume from it could repeat a call. This blocks.
    pub fn discard(&self) -> io::Result<()> {
        self.file.lock().take();
        match fs::remove_file(self.path()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(()),
        }
    }

    fn append(&self, value: &JsonText, must_reach_disk: bool) -> io::Result<()> {
        let mut slot = self.file.lock();
        let (mut file, size) = slot.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        let size = size + value.size() + 1;
        self.store.folder.write(&format!("{}.jsonl", self.id), size, &self.consumer, &self.in_use, |_| {
            file.write_all(value.as_str().as_bytes())?;
            file.write_all(b"\n")?;
            if must_reach_disk { file.sync_data() } else { Ok(()) }
        })?;
        *slot = Some((file, size));
        Ok(())
    }

    fn path(&self) -> PathBuf {
        record_path(self.store.folder.path(), &self.id)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.store.active.lock().remove(&self.id);
    }
}

impl Header {
    fn consumer(&self) -> Consumer {
        Consumer::new(self.caller.as_deref(), crate::api::WORKFLOWS)
    }
}

fn record_path(folder: &Path, id: &str) -> PathBuf {
    folder.join(format!("{id}.jsonl"))
}

fn read_header(folder: &Path, id: &str) -> Option<Header> {
    let file = BufReader::new(File::open(record_path(folder, id)).ok()?);
    let header: Header = serde_json::Deserializer::from_reader(file).into_iter().next()?.ok()?;
    (header.version == FORMAT_VERSION).then_some(header)
}

/// Returns the entries after the header, and the length of the record without a last entry that was cut short.
fn parse_entries(record: &[u8]) -> io::Result<(Progress, usize)> {
    let complete = memchr::memrchr(b'\n', record).map_or(0, |last| last + 1);
    let mut progress = Progress::new();
    for line in record[..complete].split_inclusive(|&byte| byte == b'\n').skip(1) {
        let entry: Entry = serde_json::from_slice(line)?;
        progress.insert(entry.at, entry);
    }
    Ok((progress, complete))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_cut_anywhere_gives_its_complete_entries_and_a_damaged_one_an_error() {
        let header = "{}\n";
        let started = r#"{"at":{"step":0},"event":"started"}"#;
        let finished = r#"{"at":{"step":0},"event":"finished","json":{"content":[1.5,true,"é\u00e9"]}}"#;
        let record = format!("{header}{started}\n{finished}\n");
        for length in header.len() + started.len() + 1..=record.len() {
            let cut = &record.as_bytes()[..length];
            let (progress, size) = parse_entries(cut).unwrap();
            let expected = if length == record.len() { Event::Finished } else { Event::Started };
            assert_eq!(progress[&Place { step: 0, item: None }].event, expected);
            assert!(cut[..size].ends_with(b"}\n"));
        }
        assert!(parse_entries(record.replace("started\"", "started").as_bytes()).is_err());
    }
}
