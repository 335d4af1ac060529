//! The file that holds one login. All of its I/O runs off the serving thread.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::record::Record;
use crate::platform::files::FileVersion;
use crate::util::blocking;
use crate::util::pending_writes::PendingWrites;
use crate::util::sync::Mutex;

pub struct CredentialsFile {
    pub path: PathBuf,
    /// The name of the server that the login is for.
    server: String,
    pending_writes: PendingWrites,
    /// This lock is held during I/O, so the serving thread must never take it.
    state: Arc<Mutex<State>>,
    /// Set when the server is removed, and cleared by the next read.
    is_abandoned: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The version of the file when it was last read or written.
    version: Option<FileVersion>,
    /// The record that waits to be written.
    unsaved: Option<Record>,
}

impl CredentialsFile {
    pub fn new(path: PathBuf, server: String, pending_writes: PendingWrites) -> Self {
        Self { path, server, pending_writes, state: Arc::default(), is_abandoned: Arc::default() }
    }

    /// Reads the file if another process has changed or deleted it. Returns `None` if none has.
    pub async fn read_if_changed(&self) -> Option<io::Result<Option<Record>>> {
        let is_abandoned = self.is_abandoned.clone();
        self.with_state(move |path, state| {
            let version = FileVersion::of(path);
            let was_abandoned = is_abandoned.swap(false, Ordering::Relaxed) && state.version.is_none();
            if version == state.version && !was_abandoned {
                return None;
            }
            *state = State { version, unsaved: None };
            Some(Record::load(path))
        })
        .await
    }

    /// Writes `record`. If that fails, it is written later, unless the file has been deleted or replaced by then.
    pub async fn save(&self, mut record: Record) -> io::Result<()> {
        record.server = Some(self.server.clone());
        self.with_state(|_, state| state.unsaved = Some(record)).await;
        let (path, state) = (self.path.clone(), self.state.clone());
        let is_abandoned = self.is_abandoned.clone();
        let write = move || {
            let mut state = state.lock();
            if is_abandoned.load(Ordering::Relaxed) && state.version.is_none() {
                state.unsaved = None;
            }
            write_unsaved(&path, &mut state)
        };
        self.pending_writes.write(&self.path, write).await
    }

    /// Gives up a login that has never been written, and so has no file whose deletion could end it.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// Deletes the file, and any record that waits to be written. Returns whether there was a file.
    pub async fn delete(&self) -> io::Result<bool> {
        self.with_state(|path, state| {
            let existed = FileVersion::of(path).is_some();
            if existed {
                std::fs::remove_file(path)?;
            }
            *state = State::default();
            Ok(existed)
        })
        .await
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path, &mut State) -> T + Send + 'static,
    ) -> T {
        let (path, state) = (self.path.clone(), self.state.clone());
        blocking::always(move || work(&path, &mut state.lock())).await
    }
}

fn write_unsaved(path: &Path, state: &mut State) -> io::Result<()> {
    // The command `remove` deletes the file without the daemon, and a late write must not bring it back.
    if let Some(record) = &state.unsaved
        && FileVersion::of(path) == state.version
    {
        record.save(path)?;
        state.version = FileVersion::of(path);
    }
    state.unsaved = None;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_write_does_not_bring_back_a_deleted_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.json");
        let stored = r#"{"version":1,"resource":"","issuer":"","clientId":"","scopes":[],"accessToken":"","receivedAt":0}"#;
        std::fs::write(&path, stored).unwrap();
        let mut state = State { version: FileVersion::of(&path), unsaved: Record::load(&path).unwrap() };
        assert!(state.unsaved.is_some());
        std::fs::remove_file(&path).unwrap();
        write_unsaved(&path, &mut state).unwrap();
        assert!(!path.exists());
    }
}
