//! Jobs on disk. `ID.json` is written before the call is sent, and `ID.result` when it has a result. Every function
//! here blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::api::{Error, JobSummary, LineFilter, Shaping};
use crate::config::{Home, Settings};
use crate::platform::files;
use crate::util::bounded_folder::{BoundedFolder, InUse, Limits};
use crate::util::fair_share::Consumer;
use crate::util::json::JsonText;

const FORMAT_VERSION: u32 = 1;
const MAX_JOBS: u64 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRecord {
    version: u32,
    #[serde(flatten)]
    pub summary: JobSummary,
    /// The guest who started the job. `None` is the owner.
    pub caller: Option<String>,
    /// The server to which the tokens saved on its result are credited.
    pub session: String,
    /// The filter that came with the call.
    pub jq: Option<String>,
    /// The choice of lines that came with the call.
    #[serde(default, skip_serializing_if = "LineFilter::is_empty")]
    pub lines: LineFilter,
    /// Whether the call asked for a diff.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub diff: bool,
    /// The paths that `--save` wrote.
    pub saved: Option<String>,
    pub failure: Option<Error>,
    pub signature: Option<String>,
    pub notices: Vec<String>,
}

impl JobRecord {
    pub fn new(summary: JobSummary, caller: Option<String>, session: String, shaping: &Shaping) -> Self {
        Self {
            version: FORMAT_VERSION,
            summary,
            caller,
            session,
            jq: shaping.jq.clone(),
            lines: shaping.lines.clone(),
            diff: shaping.diff,
            saved: None,
            failure: None,
            signature: None,
            notices: Vec::new(),
        }
    }

    pub(super) fn consumer(&self) -> Consumer {
        Consumer::new(self.caller.as_deref(), &self.session)
    }
}

#[derive(Clone)]
pub struct JobStore {
    folder: Arc<BoundedFolder>,
}

impl JobStore {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        let limits =
            Limits { entries: MAX_JOBS, bytes: settings.result_store_size.0, age: settings.job_max_age.0 };
        let read_consumer = |folder: &Path, id: &str| Some(read_record(folder, id)?.consumer());
        Self { folder: Arc::new(BoundedFolder::new(home.jobs(), limits, read_consumer)) }
    }

    pub fn record_path(&self, id: &str) -> PathBuf {
        self.folder.path().join(format!("{id}.json"))
    }

    /// Writes the result first, so that a record never promises one that is not there.
    pub fn save(&self, record: &JobRecord, result: Option<&JsonText>, in_use: &InUse) -> io::Result<()> {
        match fs::create_dir(self.folder.path()) {
            Err(cause) if !self.folder.path().is_dir() => return Err(cause),
            _ => {}
        }
        let write = |extension: &str, content: &JsonText| {
            let name = format!("{}.{extension}", record.summary.id);
            let write_file = |path: &Path| files::write_atomically(path, content.as_str().as_bytes());
            self.folder.write(&name, content.size(), &record.consumer(), in_use, write_file).map(drop)
        };
        if let Some(result) = result {
            write("result", result)?;
        }
        write("json", &JsonText::of(record))
    }

    pub fn record(&self, id: &str) -> Option<JobRecord> {
        read_record(self.folder.path(), id)
    }

    pub fn result(&self, id: &str) -> Option<JsonText> {
        serde_json::from_slice(&read(self.folder.path(), id, "result")?).ok()
    }

    /// Deletes the jobs that have expired, and returns the others that `caller` has.
    pub fn summaries(&self, caller: Option<&str>) -> Vec<JobSummary> {
        let records = self.folder.list().into_iter().filter_map(|id| self.record(&id));
        records.filter(|record| record.caller.as_deref() == caller).map(|record| record.summary).collect()
    }
}

fn read_record(folder: &Path, id: &str) -> Option<JobRecord> {
    let record: JobRecord = serde_json::from_slice(&read(folder, id, "json")?).ok()?;
    (record.version == FORMAT_VERSION).then_some(record)
}

fn read(folder: &Path, id: &str, extension: &str) -> Option<Vec<u8>> {
    if !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    files::read_bounded(&folder.join(format!("{id}.{extension}")), u64::MAX).ok()
}
