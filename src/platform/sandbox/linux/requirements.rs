//! What a sandbox needs of the system, and what the user can do where that is missing.

use std::io;
use std::os::fd::AsRawFd;

use rustix::process::{PidfdFlags, PidfdGetfdFlags};

/// The oldest Linux with `mount_setattr`, the newest of the calls that a sandbox needs.
const OLDEST_KERNEL: (u8, u8) = (5, 12);
/// From this level of Yama, only the owner of a process's user namespace may inspect the process.
const YAMA_ADMIN_ONLY: u8 = 2;
const YAMA_NOBODY: u8 = 3;

/// Says why neither mechanism can work on this system, if that is plain before either is tried.
pub fn check_common() -> Result<(), String> {
    let (major, minor) = OLDEST_KERNEL;
    if procfs::KernelVersion::current().is_ok_and(|kernel| (kernel.major, kernel.minor) < OLDEST_KERNEL) {
        return Err(refusal(&format!("it needs Linux {major}.{minor} or later"), "upgrade"));
    }
    if yama_level() >= YAMA_NOBODY {
        return Err(refusal(
            "kernel.yama.ptrace_scope is 3, so its connections cannot be judged",
            "lower that",
        ));
    }
    copy_own_descriptor().map_err(|cause| {
        let reason = format!("the daemon may not call pidfd_getfd ({cause}), as is usual in a container");
        refusal(&reason, "allow that system call")
    })
}

/// Says why the broker could not inspect a server that has no user namespace, if it could not.
pub fn check_without_namespaces() -> Result<(), String> {
    if yama_level() >= YAMA_ADMIN_ONLY {
        return Err("without them kernel.yama.ptrace_scope must be below 2".to_owned());
    }
    Ok(())
}

pub fn explain_neither_mechanism(namespaces: &str, landlock: &str) -> String {
    let reason = format!("user namespaces are not available ({namespaces}), and {landlock}");
    refusal(&reason, "allow user namespaces (\"Where it works\" in the manual's page on sandboxes)")
}

pub fn explain_seccomp_error(cause: &io::Error) -> String {
    if cause.raw_os_error() == Some(libc::EBUSY) {
        let reason = "the daemon runs under another seccomp supervisor, such as WSL's mirrored networking";
        return refusal(reason, "run the daemon outside that");
    }
    refusal(&format!("the kernel refused its seccomp filter ({cause})"), "use a kernel with seccomp")
}

fn refusal(reason: &str, remedy: &str) -> String {
    format!(
        "its sandbox cannot be enforced: {reason}. Ask the user to {remedy}, or to set \"sandbox\": false if they \
         trust this server"
    )
}

fn yama_level() -> u8 {
    let level = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    level.trim().parse().unwrap_or(0)
}

fn copy_own_descriptor() -> io::Result<()> {
    let process = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
    rustix::process::pidfd_getfd(&process, process.as_raw_fd(), PidfdGetfdFlags::empty())?;
    Ok(())
}
