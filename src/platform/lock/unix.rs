//! The lock that a daemon holds for life. The kernel frees it however the daemon ends, and names
//! its holder, so no pid read from a file is ever trusted.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    /// `None` while another process holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = crate::platform::files::private().write(true).open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The pid that holds it. Never ask from the holder: closing the file would free the lock.
    pub fn holder(path: &Path) -> Option<u32> {
        let file = File::open(path).ok()?;
        let conflict = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
        u32::try_from(conflict.pid?.as_raw_pid()).ok()
    }
}
