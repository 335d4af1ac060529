//! Forks the shim, and waits for its forks.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};

/// Runs `work` in a copy of this process, which then exits. Call this only while the process has one thread.
#[expect(unsafe_code, reason = "the standard library can fork only to run another program at once")]
pub fn fork(work: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: The shim starts its first thread after its last fork, so the copy holds no other thread's lock.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(child) = Pid::from_raw(pid) {
        return Ok(child);
    }
    let status = i32::from(catch_unwind(AssertUnwindSafe(work)).is_err());
    // SAFETY: `_exit` ends the copy without running destructors, which belong to the original.
    unsafe { libc::_exit(status) }
}

pub fn wait_for(child: Pid) {
    while matches!(rustix::process::waitpid(Some(child), WaitOptions::empty()), Err(Errno::INTR)) {}
}
