//! The copy of this program in the state folder, and the two ways in which an upgrade reaches it.
//!
//! A newer version replaces the copy whenever it runs a command. A user may upgrade and then only start a host, so the
//! copy also looks at the installed command when it starts, and runs that command if it has changed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::location::{self, PROGRAM_NAME, is_same_file, running_binary};
use crate::api;
use crate::config::Home;
use crate::platform::{files, own_process};
use crate::util::clock::show;
use crate::util::subprocess;

const FORMAT_VERSION: u32 = 1;
const MAX_RECORD_SIZE: u64 = 64 << 10;
/// Codex gives a server 10 seconds to start, and the gateway needs some of them.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(6);
/// A virus scanner may hold up the first start of a new file.
const FIRST_START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    version: u32,
    /// The release that the copy holds.
    release: String,
    /// The installed command whose upgrades the copy takes over.
    follows: Option<PathBuf>,
    /// The file of `follows`, as it was at the last check that found no upgrade.
    last_seen: Option<FileStamp>,
    /// The user's Node. That command may be a script for Node, which is not on a desktop host's PATH.
    node: Option<PathBuf>,
}

/// Changes when a package manager replaces a file, and unlike an inode's number stays the same over a reboot.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FileStamp {
    size: u64,
    modified: SystemTime,
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self { size: metadata.len(), modified: metadata.modified().ok()?.max(SystemTime::UNIX_EPOCH) })
    }
}

impl Record {
    fn path(home: &Home) -> PathBuf {
        home.program_copy().with_file_name("copy.json")
    }

    /// Returns `None` if there is no copy. `doctor` reports a copy whose record cannot be read.
    fn load(home: &Home) -> Option<Self> {
        let content = files::read_bounded(&Self::path(home), MAX_RECORD_SIZE).ok()?;
        serde_json::from_slice(&content).ok().filter(|record: &Self| record.version == FORMAT_VERSION)
    }

    fn save(&self, home: &Home) -> io::Result<()> {
        files::write_atomically(&Self::path(home), &serde_json::to_vec(self)?)
    }

    /// Whether this binary should replace the copy unasked. A pre-release does so only through `connect`.
    fn is_outdated(&self) -> bool {
        let versions = Version::parse(&self.release).ok().zip(Version::parse(api::version()).ok());
        versions.is_some_and(|(copied, own)| own > copied && own.pre.is_empty())
    }
}

/// Returns the release that the copy holds.
pub fn copied_version(home: &Home) -> Option<String> {
    Record::load(home).map(|record| record.release)
}

/// Returns the installed command, unless that is the copy itself.
pub fn command_to_follow(home: &Home) -> Option<PathBuf> {
    let command = location::installed_command(PROGRAM_NAME)?;
    location::in_real_folder(&command).filter(|command| !is_same_file(command, &home.program_copy()))
}

/// Makes the copy from this binary.
pub fn make(home: &Home, follows: Option<&Path>) -> io::Result<()> {
    let _lock = lock(home)?;
    write(home, follows.map(Path::to_owned), follows.and_then(FileStamp::of))
}

/// Replaces a copy that is older than this binary. Returns the release that was replaced.
pub fn update_if_older(home: &Home) -> io::Result<Option<String>> {
    let outdated = || Record::load(home).filter(Record::is_outdated);
    if outdated().is_none() || running_binary().is_some_and(|binary| location::is_cargo_build(&binary)) {
        return Ok(None);
    }
    let _lock = lock(home)?;
    let Some(earlier) = outdated() else { return Ok(None) };
    let follows = command_to_follow(home).or(earlier.follows);
    // The installed command may be newer still, so it counts as not yet seen.
    write(home, follows, None)?;
    Ok(Some(earlier.release))
}

/// If this process is the copy and the installed command has changed, lets that command update the copy. Returns
/// whether the copy now holds another release.
pub fn follow_installed_command(home: &Home) -> io::Result<bool> {
    let Some(Record { release, follows: Some(command), last_seen, node, .. }) = Record::load(home) else {
        return Ok(false);
    };
    let stamp = FileStamp::of(&command);
    let is_copy = || running_binary().is_some_and(|binary| is_same_file(&binary, &home.program_copy()));
    if stamp.is_none() || stamp == last_seen || !is_copy() {
        return Ok(false);
    }
    run_update(&command, node.as_deref())
        .map_err(|cause| io::Error::other(format!("running {} failed: {cause}", command.display())))?;
    let _lock = lock(home)?;
    let Some(record) = Record::load(home) else { return Ok(false) };
    let is_updated = record.release != release;
    Record { follows: Some(command), last_seen: stamp, ..record }.save(home)?;
    Ok(is_updated)
}

fn lock(home: &Home) -> io::Result<std::fs::File> {
    let path = home.program_copy().with_file_name("copy.lock");
    path.parent().map_or(Ok(()), files::create_private_dir)?;
    files::lock_with_timeout(&path)
}

/// The record is written last, so that the next command repeats an update that was cut short.
fn write(home: &Home, follows: Option<PathBuf>, last_seen: Option<FileStamp>) -> io::Result<()> {
    let copy = home.program_copy();
    files::copy_program(&own_process::binary(), &copy)?;
    // The state folder may be on a file system from which nothing can be run.
    run_quietly(Command::new(copy).arg("--version"), FIRST_START_TIMEOUT)?;
    let node = location::installed_command("node").and_then(|node| location::in_real_folder(&node));
    let node = node.or_else(|| Record::load(home)?.node);
    Record { version: FORMAT_VERSION, release: api::version().to_owned(), follows, last_seen, node }
        .save(home)
}

fn run_update(command: &Path, node: Option<&Path>) -> io::Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        node.and_then(Path::parent).map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
    let path = std::env::join_paths(folders).map_err(io::Error::other)?;
    run_quietly(Command::new(command).arg(subprocess::UPDATE_COPY).env("PATH", path), UPDATE_TIMEOUT)
}

/// Runs a command away from stdin and stdout, which may carry a host's messages.
fn run_quietly(command: &mut Command, timeout: Duration) -> io::Result<()> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => std::thread::sleep(POLL_INTERVAL),
        }
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other(format!("it did not finish within {}", show(timeout))))
}
