//! The first process of a sandbox's pid namespace. When it exits, the kernel kills all the others.

use std::io::{PipeReader, Read};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::platform::own_process;

const CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Returns when the shim is gone, or once the server has ended and no other process is left.
pub fn run(from_shim: PipeReader) {
    own_process::set_name(c"mcp-init");
    if rustix::stdio::dup2_stdin(from_shim).is_err() {
        return;
    }
    release_inherited();
    let mut from_shim = std::io::stdin();
    if from_shim.read_exact(&mut [0]).is_err() {
        return;
    }
    let interval = Timespec::try_from(CHECK_INTERVAL).ok();
    let is_shim_gone =
        || rustix::event::poll(&mut [PollFd::new(&from_shim, PollFlags::IN)], interval.as_ref()) == Ok(1);
    while has_other_processes() && !is_shim_gone() {}
}

/// Closes the copies of the server's pipes, which would keep them open, and has the kernel reap orphans.
#[expect(unsafe_code, reason = "no safe call closes foreign descriptors or ignores a signal")]
fn release_inherited() {
    // SAFETY: This process never returns to the code that owns the descriptors. Ignoring a signal runs no handler.
    unsafe {
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    }
}

/// Returns whether the namespace has another process.
#[expect(unsafe_code, reason = "rustix cannot address every process")]
fn has_other_processes() -> bool {
    // SAFETY: Signal 0 is not delivered. The call only tells whether there would be a receiver.
    unsafe { libc::kill(-1, 0) == 0 }
}
