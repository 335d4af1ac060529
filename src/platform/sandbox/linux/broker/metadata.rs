//! Changes a file's mode, owner or times for a program under Landlock, which does not restrict those. The file
//! must be one that the program may write.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::call::{self, Call, Reply};
use crate::platform::sandbox::links::is_inside_any;
use crate::platform::sandbox::linux::filter::SYS_FCHMODAT2;

enum Change {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
}

pub fn change(call: &Call, writable: &[PathBuf]) -> io::Result<Reply> {
    let (file, change) = decode(call)?;
    let real = std::fs::read_link(call::path_to(&file))?;
    let is_nameless = real.is_relative() || rustix::fs::fstat(&file)?.st_nlink == 0;
    if !is_nameless && !is_inside_any(&real, writable) {
        return Err(Errno::ACCESS.into());
    }
    match change {
        Change::Mode(mode) => rustix::fs::chmod(call::path_to(&file), mode)?,
        Change::Owner(user, group) => rustix::fs::chownat(&file, "", user, group, AtFlags::EMPTY_PATH)?,
        Change::Times(times) => rustix::fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH)?,
    }
    Ok(Reply::Done)
}

/// Returns the file that a call names, and the change that it asks for.
fn decode(call: &Call) -> io::Result<(OwnedFd, Change)> {
    let at_folder = |flags| open(call, call.int(0), call.path(1)?, flags);
    Ok(match call.number {
        libc::SYS_fchmod => (call.descriptor(0)?, mode(call, 1)),
        libc::SYS_fchmodat => (at_folder(0)?, mode(call, 2)),
        SYS_FCHMODAT2 => (at_folder(call.int(3))?, mode(call, 2)),
        libc::SYS_fchown => (call.descriptor(0)?, owner(call, 1)),
        libc::SYS_fchownat => (at_folder(call.int(4))?, owner(call, 2)),
        libc::SYS_utimensat if call.args[1] == 0 => (call.descriptor(0)?, times(call, 2)?),
        libc::SYS_utimensat => (at_folder(call.int(3))?, times(call, 2)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (open(call, libc::AT_FDCWD, call.path(0)?, 0)?, mode(call, 1)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (open(call, libc::AT_FDCWD, call.path(0)?, 0)?, owner(call, 1)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => {
            (open(call, libc::AT_FDCWD, call.path(0)?, libc::AT_SYMLINK_NOFOLLOW)?, owner(call, 1))
        }
        _ => return Err(Errno::NOSYS.into()),
    })
}

/// Opens `path` as the caller would, starting from its descriptor `folder`, and with the flags of an `…at` call.
fn open(call: &Call, folder: i32, path: PathBuf, flags: i32) -> io::Result<OwnedFd> {
    let handle = OFlags::PATH | OFlags::CLOEXEC;
    let no_follow = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
    if path.is_absolute() {
        // The C library reaches an open file through /proc/self, which here would mean the shim.
        let own_entry = path.strip_prefix("/proc/self").map(|entry| call.proc_path("").join(entry));
        return Ok(rustix::fs::openat(CWD, own_entry.unwrap_or(path), handle | no_follow, Mode::empty())?);
    }
    let start = if folder == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{folder}") };
    let start = rustix::fs::open(call.proc_path(&start), handle, Mode::empty())?;
    if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return Ok(start);
    }
    Ok(rustix::fs::openat(start, path, handle | no_follow, Mode::empty())?)
}

fn mode(call: &Call, position: usize) -> Change {
    Change::Mode(Mode::from_bits_truncate(call.int(position).cast_unsigned()))
}

fn owner(call: &Call, position: usize) -> Change {
    // An id of -1 leaves the owner or the group as it is.
    let id = |position| Some(call.int(position)).filter(|id| *id != -1).map(i32::cast_unsigned);
    Change::Owner(id(position).map(Uid::from_raw), id(position + 1).map(Gid::from_raw))
}

fn times(call: &Call, position: usize) -> io::Result<Change> {
    let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    if call.args[position] == 0 {
        return Ok(Change::Times(Timestamps { last_access: now, last_modification: now }));
    }
    let bytes = call.memory(position, 2 * size_of::<Timespec>())?;
    let &[access_s, access_ns, change_s, change_ns] = bytes.as_chunks::<8>().0 else {
        return Err(Errno::FAULT.into());
    };
    let time = |seconds, nanoseconds| Timespec {
        tv_sec: i64::from_ne_bytes(seconds),
        tv_nsec: i64::from_ne_bytes(nanoseconds),
    };
    Ok(Change::Times(Timestamps {
        last_access: time(access_s, access_ns),
        last_modification: time(change_s, change_ns),
    }))
}
