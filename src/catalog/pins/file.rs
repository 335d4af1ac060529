//! The file that holds one server's pins. The daemon and commands both use it, so every use reads it afresh and every
//! edit takes a lock. All of this blocks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::definitions::Definitions;
use super::record::{DEFAULT_SOURCE, Record};
use crate::config::Home;
use crate::platform::{files, paths};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    record: Record,
}

pub struct PinFile {
    path: PathBuf,
}

impl PinFile {
    /// `server` is a [`crate::config::Server::name`]. The pins outlast every edit of that server's entry.
    pub fn of(home: &Home, server: &str) -> Self {
        Self { path: home.path().join("pins").join(paths::safe_file_stem(server) + ".json") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Approves `definitions`, which the user has been shown or has gone back to. Call this before the server's entry
    /// is switched, so that its next start finds them approved.
    pub fn approve(&self, definitions: &Definitions) -> io::Result<()> {
        self.edit(|record| record.approve_listing(DEFAULT_SOURCE, definitions))
    }

    /// Forgets the pins, so that the next listing counts as the first.
    pub fn delete(&self) {
        for extension in ["json", "damaged", "lock"] {
            let _ = fs::remove_file(self.path.with_extension(extension));
        }
    }

    /// A missing file gives an empty record. A file that is damaged, or has another version, approves nothing.
    pub fn read(&self) -> io::Result<Record> {
        Ok(self.read_if_intact()?.unwrap_or_else(Record::after_damage))
    }

    /// Applies `change` to the record and saves it. A damaged file is kept beside the new one.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Record) -> T) -> io::Result<T> {
        // A state folder that the user has deleted stays deleted.
        if let Some(folder) = self.path.parent().filter(|folder| folder.parent().is_some_and(Path::is_dir)) {
            files::create_private_dir(folder)?;
        }
        let _lock = files::lock_with_timeout(&self.path.with_extension("lock"))?;
        let mut record = match self.read_if_intact()? {
            Some(record) => record,
            None => {
                fs::copy(&self.path, self.path.with_extension("damaged"))?;
                Record::after_damage()
            }
        };
        let outcome = change(&mut record);
        files::write_atomically(
            &self.path,
            &serde_json::to_vec(&Stored { version: FORMAT_VERSION, record })?,
        )?;
        Ok(outcome)
    }

    fn read_if_intact(&self) -> io::Result<Option<Record>> {
        let content = match files::read_bounded(&self.path, u64::MAX) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Some(Record::default())),
            content => content?,
        };
        let stored = serde_json::from_slice::<Stored>(&content).ok();
        Ok(stored.filter(|stored| stored.version == FORMAT_VERSION).map(|stored| stored.record))
    }
}
