//! File access with owner-only permissions, atomic writes and size limits.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod program;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

pub use os::{create_private_dir, is_open_to_others, open_nonblocking, private_file_options};
pub use program::copy_program;

/// Replaces a file so that readers see either the old content or all of the new. Only the owner can read the
/// file.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let temporary = write_temporary(path, content)?;
    temporary.as_file().sync_data()?;
    replace(path, temporary)
}

/// Works like [`write_atomically`], but does not wait for the disk, so a power cut may lose the file. Creates
/// the file's folder but not that folder's parents, so that a state folder which the user deleted stays
/// deleted.
pub fn write_cache(path: &Path, content: &[u8]) -> io::Result<()> {
    let _ = path.parent().map(|folder| os::private_dir_builder().create(folder));
    replace(path, write_temporary(path, content)?)
}

/// Writes atomically to a path that the user chose, creating its folders. Follows symbolic links, and never
/// replaces a device such as `/dev/null`.
pub fn write_for_user(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = super::paths::canonical(path).unwrap_or_else(|_| path.to_owned());
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(not_a_regular_file());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    write_atomically(&path, content)
}

/// Atomically replaces another program's file, and keeps its permissions and any symbolic link to it. Returns `false`,
/// and writes nothing, if the file no longer holds `expected`. `None` expects that there is no file.
pub fn replace_if_unchanged(path: &Path, expected: Option<&[u8]>, content: &[u8]) -> io::Result<bool> {
    let path = super::paths::canonical(path).unwrap_or_else(|_| path.to_owned());
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let temporary = write_temporary(&path, content)?;
    if let Ok(metadata) = fs::metadata(&path) {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    temporary.as_file().sync_data()?;
    // The comparison comes after the slow steps, which leaves the other program the least time to write.
    let is_unchanged = match read_bounded(&path, expected.map_or(0, |bytes| bytes.len() as u64)) {
        Ok(current) => expected == Some(&current),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => expected.is_none(),
        Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => false,
        Err(cause) => return Err(cause),
    };
    if is_unchanged {
        replace(&path, temporary)?;
    }
    Ok(is_unchanged)
}

fn not_a_regular_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")
}

fn write_temporary(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content).map(|()| file)
}

/// Renames the temporary file to `path`. This uses the standard library's rename, because on Windows the one
/// in `tempfile` fails while another process is reading the old file.
fn replace(path: &Path, temporary: tempfile::NamedTempFile) -> io::Result<()> {
    let temporary_path = temporary.into_temp_path().keep()?;
    let renamed = fs::rename(&temporary_path, path);
    if renamed.is_err() {
        let _ = fs::remove_file(&temporary_path);
    }
    renamed
}

/// Reads a regular file. Fails with [`io::ErrorKind::FileTooLarge`] if it has more than `limit` bytes.
pub fn read_bounded(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_open_file(open_nonblocking(path)?, limit)
}

/// Returns the path, without symbolic links, at which an open file is now. Only Linux can tell.
pub fn real_path_of(file: &File) -> io::Result<PathBuf> {
    #[cfg(target_os = "linux")]
    return fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)));
    #[cfg(not(target_os = "linux"))]
    {
        let _ = file;
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can enforce a sandbox"))
    }
}

/// Works like [`read_bounded`] on a file that is open.
pub fn read_open_file(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(not_a_regular_file());
    }
    let mut content = Vec::new();
    if metadata.len() <= limit {
        content.reserve(usize::try_from(metadata.len()).unwrap_or(0));
        // Files under /proc, and files that are growing, hold more than their reported size.
        file.take(limit.saturating_add(1)).read_to_end(&mut content)?;
    }
    if metadata.len().max(content.len() as u64) > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

/// Locks the file at `path`, waiting up to ten seconds. Dropping the returned file releases the lock.
pub fn lock_with_timeout(path: &Path) -> io::Result<File> {
    let file = private_file_options().write(true).open(path)?;
    for _ in 0..2000 {
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(5)),
            outcome => return Ok(outcome.map(|()| file)?),
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "another command is editing it"))
}

/// Identifies a file, so that its replacement by another file at the same path can be noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId((u64, u64));

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|metadata| Self(os::identity(&metadata)))
    }
}

/// A value that changes whenever the file is modified or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    identity: (u64, u64),
    size: u64,
    changed_at: i128,
}

impl FileVersion {
    /// The version of a file that cannot be looked up, as in a closed folder. Such a file may exist and hold
    /// restrictions, so it must not pass for missing.
    const UNKNOWN: Self = Self { identity: (0, 0), size: 0, changed_at: 0 };

    /// Returns `None` if there is no such file.
    pub fn of(path: &Path) -> Option<Self> {
        Self::from_lookup(fs::metadata(path))
    }

    pub fn size(self) -> u64 {
        self.size
    }

    fn from_lookup(lookup: io::Result<fs::Metadata>) -> Option<Self> {
        match lookup {
            Ok(metadata) => Some(Self {
                identity: os::identity(&metadata),
                size: metadata.len(),
                changed_at: os::last_change(&metadata),
            }),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                None
            }
            Err(_) => Some(Self::UNKNOWN),
        }
    }
}

/// A file as it was at one moment, which may have been missing. Tells cheaply whether it has changed since.
#[derive(Clone, Debug)]
pub struct WatchedFile {
    path: PathBuf,
    /// The version of the directory entry itself, which may be a symbolic link.
    entry: Option<FileVersion>,
    /// The version of the file that the path leads to.
    target: Option<FileVersion>,
    is_on_network: bool,
}

impl WatchedFile {
    /// Notes how the file is now. Call this before reading it, and off the serving thread.
    pub fn observe(path: PathBuf) -> Self {
        let version = FileVersion::of(&path);
        Self::at_version(path, version)
    }

    /// Works like [`Self::observe`] for a file that has been read already, when it had `version`.
    pub fn at_version(path: PathBuf, version: Option<FileVersion>) -> Self {
        // A link and its target may be on different file systems, and a missing file is on that of its folder.
        let is_on_network = os::is_on_network(&path).unwrap_or(false)
            || path.ancestors().skip(1).find_map(|folder| os::is_on_network(folder).ok()).unwrap_or(false);
        let entry = if path.is_symlink() { entry_version(&path) } else { version };
        Self { path, entry, target: version, is_on_network }
    }

    /// Whether the file is as it was. A link that is new is not followed, since it may lead anywhere.
    pub fn is_unchanged(&self) -> bool {
        let is_link = self.entry != self.target;
        entry_version(&self.path) == self.entry && (!is_link || FileVersion::of(&self.path) == self.target)
    }

    /// Works like [`Self::is_unchanged`], but is safe on the serving thread. For a file on a network disk, where
    /// even a `stat` can hang, it returns false without looking.
    pub fn is_known_unchanged(&self) -> bool {
        !self.is_on_network && self.is_unchanged()
    }
}

fn entry_version(path: &Path) -> Option<FileVersion> {
    FileVersion::from_lookup(fs::symlink_metadata(path))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_watched_file_changes_with_its_creation_its_link_and_its_target() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target, other] = ["link", "target", "other"].map(|name| folder.path().join(name));
        let changes_by = |change: &dyn Fn() -> io::Result<()>| {
            let watched = WatchedFile::observe(link.clone());
            assert!(watched.is_unchanged());
            change().unwrap();
            !watched.is_unchanged()
        };
        assert!(changes_by(&|| std::os::unix::fs::symlink(&target, &link)));
        assert!(changes_by(&|| fs::write(&target, "new")));
        assert!(changes_by(&|| fs::write(&target, "longer")));
        assert!(!changes_by(&|| fs::write(&other, "other")));
        assert!(changes_by(&|| fs::rename(&other, &link)));
    }
}
