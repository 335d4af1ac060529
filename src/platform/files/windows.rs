//! A file is private by the access list that it inherits from the state folder.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::MetadataExt;
use std::path::Path;

use crate::platform::security::PrivateAccess;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    PrivateAccess::new()?.apply_to(path)
}

pub fn private_folder() -> fs::DirBuilder {
    fs::DirBuilder::new()
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true);
    options
}

pub fn open_without_waiting(path: &Path) -> io::Result<fs::File> {
    fs::File::open(path)
}

/// Access lists are not read, so there is never a warning.
pub fn is_open_to_others(_: &Path) -> bool {
    false
}

pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (0, metadata.creation_time())
}

pub fn last_change(metadata: &Metadata) -> i128 {
    metadata.last_write_time().into()
}
