//! The secrets that callers have set, in one private file for each caller. All of this blocks.
//!
//! A `caller` is the key that [`super::Tenant::caller`] holds, and `None` stands for the owner.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Home;
use crate::api::units::Size;
use crate::api::{Code, Error, SecretValue};
use crate::platform::{files, paths};
use crate::util::clock;

const FORMAT_VERSION: u32 = 1;
const MAX_SECRETS_PER_CALLER: usize = 128;
/// This holds the most secrets of the largest size, even if JSON has to escape every byte.
const MAX_FILE_SIZE: Size = Size::mebibytes(16);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSecret {
    pub value: String,
    /// When the value was last changed, in RFC 3339.
    pub updated: String,
    /// The server whose `install` asked for this secret. Removing that server deletes the secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installed_with: Option<String>,
}

impl StoredSecret {
    pub fn new(value: &SecretValue, installed_with: Option<String>) -> Self {
        let updated = clock::format_rfc3339(SystemTime::now());
        Self { value: value.expose().to_owned(), updated, installed_with }
    }
}

/// One caller's secrets, by name.
pub type StoredSecrets = BTreeMap<String, StoredSecret>;

#[derive(Serialize, Deserialize)]
struct SecretsFile {
    version: u32,
    caller: Option<String>,
    secrets: StoredSecrets,
}

#[derive(Clone)]
pub struct SecretStore {
    home: Home,
}

impl SecretStore {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone() }
    }

    pub fn path(&self, caller: Option<&str>) -> PathBuf {
        self.home.secrets().join(match caller {
            Some(caller) => format!("caller-{}.json", paths::safe_file_stem(caller)),
            None => "owner.json".to_owned(),
        })
    }

    pub fn read(&self, caller: Option<&str>) -> Result<StoredSecrets, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.path(caller);
        let unreadable = |cause: &str| {
            Code::FileError.error(format!("Cannot read the secrets in {}: {cause}.", path.display()))
        };
        let content = match files::read_bounded(&path, MAX_FILE_SIZE.0) {
            Ok(content) => content,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(StoredSecrets::new()),
            Err(cause) => return Err(unreadable(&cause.to_string())),
        };
        if serde_json::from_slice::<Versioned>(&content).is_ok_and(|file| file.version > FORMAT_VERSION) {
            return Err(unreadable("the file is from a newer version; upgrade mcp-on-demand"));
        }
        match serde_json::from_slice::<SecretsFile>(&content) {
            Ok(file) if file.caller.as_deref() == caller => Ok(file.secrets),
            Ok(_) => Err(unreadable("the file is another caller's; delete it, and set the secrets again")),
            // serde's own message could quote a value.
            Err(_) => Err(unreadable("the file is damaged; delete it, and set the secrets again")),
        }
    }

    /// Applies `change` to the caller's secrets and saves them. The daemon and `install` both edit the store, so an
    /// edit holds a lock.
    pub fn edit<T>(
        &self,
        caller: Option<&str>,
        change: impl FnOnce(&mut StoredSecrets) -> T,
    ) -> Result<T, Error> {
        let _lock = self.lock()?;
        let before = self.read(caller)?;
        let mut secrets = before.clone();
        let outcome = change(&mut secrets);
        if secrets == before {
            return Ok(outcome);
        }
        if secrets.len() > MAX_SECRETS_PER_CALLER.max(before.len()) {
            return Err(Code::TooLarge.error(format!(
                "A caller may have {MAX_SECRETS_PER_CALLER} secrets. Make room with: mcp-on-demand secret remove NAME"
            )));
        }
        self.write(caller, secrets).map_err(|cause| self.home.write_error(&cause))?;
        Ok(outcome)
    }

    /// Deletes all secrets of a caller, even if their file cannot be read. Returns whether there were any.
    pub fn delete_all(&self, caller: &str) -> Result<bool, Error> {
        let path = self.path(Some(caller));
        if files::FileVersion::of(&path).is_none() {
            return Ok(false);
        }
        let _lock = self.lock()?;
        match fs::remove_file(&path) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(Code::FileError.error(format!(
                "Cannot delete the secrets in {}: {cause}. Delete that file.",
                path.display()
            ))),
        }
    }

    fn write(&self, caller: Option<&str>, secrets: StoredSecrets) -> io::Result<()> {
        let path = self.path(caller);
        if secrets.is_empty() {
            return fs::remove_file(path);
        }
        let file = SecretsFile { version: FORMAT_VERSION, caller: caller.map(str::to_owned), secrets };
        files::write_atomically(&path, &serde_json::to_vec(&file)?)
    }

    fn lock(&self) -> Result<fs::File, Error> {
        let folder = self.home.secrets();
        files::create_private_dir(&folder)
            .and_then(|()| files::lock_with_timeout(&folder.join("edit.lock")))
            .map_err(|cause| self.home.write_error(&cause))
    }
}
