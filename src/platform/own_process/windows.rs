//! The current process on Windows. Functions that have no Windows counterpart do nothing.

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

use crate::platform::security::check_success;

/// Returns a command that runs this binary in one of its helper roles, without a console. The environment
/// holds only `SystemRoot`, which Windows needs.
pub fn helper(role: &str) -> Command {
    let mut command = Command::new(super::binary());
    command.arg(role).creation_flags(DETACHED_PROCESS).env_clear();
    command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    command
}

/// Starts the daemon or its launcher without a console. If permitted, the new process also leaves our job
/// object, which a terminal or an agent may terminate when this process exits.
pub fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    // A child inherits every inheritable handle, so the reader of our output would wait until the daemon
    // exits. A shell may have passed us more than the three standard handles. Handle values are small
    // multiples of four.
    for handle in (4..0x1_0000).step_by(4) {
        // SAFETY: The call only changes a flag, and fails harmlessly for a handle that does not exist.
        unsafe { SetHandleInformation(std::ptr::without_provenance_mut(handle), HANDLE_FLAG_INHERIT, 0) };
    }
    let flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    command
        .creation_flags(flags | CREATE_BREAKAWAY_FROM_JOB)
        .spawn()
        .or_else(|_| command.creation_flags(flags).spawn())
}

/// Redirects stdout to `NUL`, so that its reader sees the end of the stream.
pub fn close_stdout() -> io::Result<()> {
    let (old, nowhere) = (io::stdout().as_raw_handle(), File::options().write(true).open("NUL")?);
    // SAFETY: The standard library looks up the handle for each write, so nothing uses the old one after
    // this.
    unsafe {
        check_success(SetStdHandle(STD_OUTPUT_HANDLE, nowhere.into_raw_handle()))?;
        drop(OwnedHandle::from_raw_handle(old));
    }
    Ok(())
}

/// Limits this process's memory. Beyond the limit an allocation fails, and the process aborts.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    let mut limits =
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION { ProcessMemoryLimit: bytes as usize, ..Default::default() };
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    // SAFETY: `limits` is passed with its size. If the job could not be created, the next call fails.
    // Otherwise the job lives as long as this process.
    unsafe {
        let (job, size) = (CreateJobObjectW(null(), null()), size_of_val(&limits) as u32);
        check_success(SetInformationJobObject(
            job,
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size,
        ))?;
        check_success(AssignProcessToJobObject(job, GetCurrentProcess()))
    }
}

pub fn lower_priority() {
    // SAFETY: The call takes no pointers, and the current process's handle is always valid.
    unsafe { SetPriorityClass(GetCurrentProcess(), BELOW_NORMAL_PRIORITY_CLASS) };
}

/// Returns stdout without the standard library's line buffering. A console keeps the standard library's
/// writer, which converts from UTF-8.
pub fn unbuffered_stdout() -> io::Result<Box<dyn io::Write>> {
    if io::IsTerminal::is_terminal(&io::stdout()) {
        return Ok(Box::new(io::stdout()));
    }
    Ok(Box::new(File::from(io::stdout().as_handle().try_clone_to_owned()?)))
}

/// Windows cannot replace a process, so this one goes on as it is.
pub fn continue_as(_: &std::path::Path) -> io::Result<()> {
    Ok(())
}

pub fn open_files_limit() -> u64 {
    u64::MAX
}

pub fn set_open_files_limit(_: u64) {}

pub fn set_name(_: &std::ffi::CStr) {}

pub fn leave_session() {}

pub fn close_inherited_files() {}

pub fn die_with_parent() {}

pub fn tune_allocator() {}

pub fn release_free_memory() {}

pub fn reserve_in_huge_pages(buffer: &mut Vec<u8>, additional: usize) {
    buffer.reserve(additional);
}
