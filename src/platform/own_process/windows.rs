//! Much of what Unix needs has no counterpart here, and does nothing.

#![expect(unsafe_code, reason = "standard handles and job objects have no safe wrapper")]

use std::fs::File;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, IntoRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null;

use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{
    BELOW_NORMAL_PRIORITY_CLASS, CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS,
    GetCurrentProcess, SetPriorityClass,
};

use crate::platform::security::succeeded;

/// This very binary in one of its internal roles, without a console, and with what Windows needs of an environment.
pub fn helper(role: &str) -> Command {
    let mut command = Command::new(super::binary());
    command.arg(role).creation_flags(DETACHED_PROCESS).env_clear();
    command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    command
}

/// Without a console, and if it is allowed, outside the job that a terminal or an agent may end with us.
pub fn spawn_detached(daemon: &mut Command) -> io::Result<Child> {
    // A child gets every inheritable handle, and whoever reads our output would wait for the daemon's end.
    // A shell may have passed on more than the standard three. Handles are small multiples of four.
    for handle in (4..0x1_0000).step_by(4) {
        // SAFETY: it only changes a flag, and fails harmlessly for a handle that is missing.
        unsafe { SetHandleInformation(std::ptr::without_provenance_mut(handle), HANDLE_FLAG_INHERIT, 0) };
    }
    let flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    daemon
        .creation_flags(flags | CREATE_BREAKAWAY_FROM_JOB)
        .spawn()
        .or_else(|_| daemon.creation_flags(flags).spawn())
}

/// Lets go of stdout, so that its reader sees the end.
pub fn close_stdout() -> io::Result<()> {
    let (old, nowhere) = (io::stdout().as_raw_handle(), File::options().write(true).open("NUL")?);
    // SAFETY: the standard library asks for the handle anew at each write, so nothing uses the old one after this.
    unsafe {
        succeeded(SetStdHandle(STD_OUTPUT_HANDLE, nowhere.into_raw_handle()))?;
        drop(OwnedHandle::from_raw_handle(old));
    }
    Ok(())
}

/// Past this, an allocation fails and the process aborts.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    let mut limits =
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION { ProcessMemoryLimit: bytes as usize, ..Default::default() };
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    // SAFETY: the limits go with their size. A job that could not be made fails the next call; one that was lives as long as we do.
    unsafe {
        let (job, size) = (CreateJobObjectW(null(), null()), size_of_val(&limits) as u32);
        succeeded(SetInformationJobObject(
            job,
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size,
        ))?;
        succeeded(AssignProcessToJobObject(job, GetCurrentProcess()))
    }
}

pub fn lower_priority() {
    // SAFETY: it takes no pointers, and that handle is always valid.
    unsafe { SetPriorityClass(GetCurrentProcess(), BELOW_NORMAL_PRIORITY_CLASS) };
}

/// Stdout without the standard library's line buffer, unless it is a console, which needs its conversion from UTF-8.
pub fn unbuffered_stdout() -> io::Result<Box<dyn io::Write>> {
    if io::IsTerminal::is_terminal(&io::stdout()) {
        return Ok(Box::new(io::stdout()));
    }
    Ok(Box::new(File::from(io::stdout().as_handle().try_clone_to_owned()?)))
}

pub fn open_files_limit() -> u64 {
    u64::MAX
}

pub fn set_open_files_limit(_: u64) {}

pub fn set_name(_: &std::ffi::CStr) {}

pub fn leave_session() {}

pub fn close_inherited_files() {}

pub fn end_with_parent() {}

pub fn return_large_allocations() {}

pub fn reserve_in_huge_pages(buffer: &mut Vec<u8>, more: usize) {
    buffer.reserve(more);
}
