//! Keeps the secrets that the user types at `install` out of the config, in files that only the user can read.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::config::Home;
use crate::platform::{files, paths};

/// The new secrets of one server. Dropping this deletes them, unless [`Self::keep`] was called.
pub struct TypedSecrets<'a> {
    home: &'a Home,
    folder: PathBuf,
    files: Vec<TempPath>,
}

impl<'a> TypedSecrets<'a> {
    pub fn new(home: &'a Home, server: &str) -> Self {
        Self { home, folder: folder_of(home, server), files: Vec::new() }
    }

    /// Saves a secret in a new file, so that an entry which is being replaced keeps its own. Returns the
    /// placeholder that reads the file.
    pub fn save(&mut self, secret: &str) -> io::Result<String> {
        files::create_private_dir(&self.folder)?;
        let mut file = tempfile::Builder::new().prefix("").tempfile_in(&self.folder)?;
        file.write_all(secret.as_bytes())?;
        file.as_file().sync_all()?;
        // A relative path starts at the config's folder.
        let path: &Path = file.path().strip_prefix(self.home.config()).unwrap_or(file.path());
        let placeholder = format!("${{file:{}}}", path.display());
        self.files.push(file.into_temp_path());
        Ok(placeholder)
    }

    pub fn keep(mut self) {
        for file in &mut self.files {
            file.disable_cleanup(true);
        }
    }
}

/// Deletes the typed secrets of a server, but for those that some entry still names.
pub fn remove_unused_secrets(home: &Home, server: &str) {
    let folder = folder_of(home, server);
    let Ok(config) = std::fs::read(home.servers()) else { return };
    for file in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
        if memchr::memmem::find(&config, file.file_name().as_encoded_bytes()).is_none() {
            let _ = std::fs::remove_file(file.path());
        }
    }
    let _ = std::fs::remove_dir(folder);
}

fn folder_of(home: &Home, server: &str) -> PathBuf {
    home.path().join("secrets").join(paths::safe_file_stem(server))
}
