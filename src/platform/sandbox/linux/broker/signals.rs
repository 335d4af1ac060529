//! Keeps signals, and changes of resource limits, among the sandbox's own processes where it has no pid namespace.

use std::io;

use procfs::FromRead;
use procfs::process::Stat;
use rustix::io::Errno;

use super::call::{Call, Reply};

/// The calls whose first argument names a process, a thread, or with a minus sign a process group.
pub const CALLS: [i64; 6] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_prlimit64,
];

/// A bound on the walk up the process tree, which changes while it is read.
const MAX_DEPTH: usize = 1024;

pub fn judge(call: &Call) -> io::Result<Reply> {
    let is_allowed = match call.int(0) {
        // The caller's own process group is within the sandbox's session.
        0 => true,
        -1 => false,
        // A process group is judged by its leader, whose id it has.
        target => descends_from_shim(target.unsigned_abs())?,
    };
    if is_allowed { Ok(Reply::Proceed) } else { Err(Errno::PERM.into()) }
}

fn descends_from_shim(mut process: u32) -> Result<bool, Errno> {
    for _ in 0..MAX_DEPTH {
        process =
            Stat::from_file(format!("/proc/{process}/stat")).map_err(|_| Errno::SRCH)?.ppid.unsigned_abs();
        if process == std::process::id() || process == 0 {
            return Ok(process != 0);
        }
    }
    Ok(false)
}
