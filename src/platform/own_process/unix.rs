//! The current process on Unix: its session, file descriptors, limits and allocator. Functions for Linux-only
//! features do nothing on macOS.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns a command that runs this binary in one of its helper roles, with an empty environment.
pub fn helper(role: &str) -> Command {
    let mut command = Command::new(super::binary());
    command.arg0("mcp-on-demand").arg(role).env_clear();
    command
}

/// Starts the daemon or its launcher. The daemon then detaches itself by calling [`leave_session`].
pub fn spawn_detached(command: &mut Command) -> io::Result<std::process::Child> {
    command.spawn()
}

/// Replaces this process with `program`, which gets the same arguments. Returns only if that fails.
pub fn continue_as(program: &std::path::Path) -> io::Result<()> {
    Err(Command::new(program).args(std::env::args_os().skip(1)).exec())
}

/// Sets the process name that `top` shows. A [`helper`] would otherwise be shown as "exe".
pub fn set_name(name: &std::ffi::CStr) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(name);
    #[cfg(not(target_os = "linux"))]
    let _ = name;
}

/// Detaches from the terminal and process group of the parent process.
pub fn leave_session() {
    // This fails only if the process already leads its process group.
    let _ = rustix::process::setsid();
}

/// Closes every inherited descriptor except stdio, because another process may be waiting for one of them to
/// close. Call this before the process opens any file.
#[expect(unsafe_code, reason = "no safe call closes a descriptor that we did not open")]
pub fn close_inherited_files() {
    let descriptor_folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let Ok(entries) = std::fs::read_dir(descriptor_folder) else { return };
    let open: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: Nothing in this process owns a descriptor yet. The directory listing's descriptor is
        // already closed, and closing it again only returns an error.
        unsafe { libc::close(descriptor) };
    }
}

/// Redirects stdout to `/dev/null`, so that its reader sees the end of the stream.
pub fn close_stdout() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdout(std::fs::File::options().write(true).open("/dev/null")?)?)
}

/// Asks the kernel to kill this process when its parent dies.
pub fn die_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
}

/// Limits this process's address space. Beyond the limit an allocation fails, and the process aborts without
/// a core dump. If macOS refuses the limit, the process runs without it.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let bytes = Some(bytes.min(getrlimit(Resource::As).maximum.unwrap_or(u64::MAX)));
    let limited = setrlimit(Resource::As, Rlimit { current: bytes, maximum: bytes });
    if cfg!(target_os = "linux") { Ok(limited?) } else { Ok(()) }
}

pub fn lower_priority() {
    let _ = rustix::process::nice(10);
}

pub fn open_files_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns the limit on open files that this process was started with.
pub fn original_open_files_limit() -> u64 {
    static ORIGINAL: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    *ORIGINAL.get_or_init(open_files_limit)
}

/// Sets the soft limit on open files, as far as the hard limit allows.
pub fn set_open_files_limit(wanted: u64) {
    // The first call records the original limit, so it has to come before the change.
    original_open_files_limit();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS has a lower ceiling of its own, which `getrlimit` does not report.
    let ceiling = if cfg!(target_os = "macos") { 10_240 } else { u64::MAX };
    let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)).min(ceiling));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Makes the allocator give each large block its own mapping, so that freeing the block returns its memory to
/// the system. By default glibc raises the threshold for this after each large block, and then keeps the
/// memory. Also limits glibc's arenas, each of which takes 64 MiB of address space.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "mallopt has no safe wrapper"))]
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets a tuning parameter, and takes no pointers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
        // A lower trim threshold would make the heap shrink and grow again with each burst of calls.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1024 * 1024);
        libc::mallopt(libc::M_ARENA_MAX, 6);
        // Blocks in fast bins are merged only by `malloc_trim`, which does not shrink another thread's arena.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Returns the free pages in the middle of the heap to the system. By itself glibc shrinks only the heap's end.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "malloc_trim has no safe wrapper"))]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Reserves at least `additional` bytes, backed by huge pages on Linux. The reserved bytes take no memory
/// until they are written.
#[cfg_attr(target_os = "linux", expect(unsafe_code, reason = "madvise has no safe wrapper"))]
pub fn reserve_in_huge_pages(buffer: &mut Vec<u8>, additional: usize) {
    buffer.reserve(additional);
    #[cfg(target_os = "linux")]
    // SAFETY: `MADV_HUGEPAGE` changes how pages are backed, never their content. The range covers the whole
    // of each page that the buffer touches, so that the allocator's mapping is not split and can grow without
    // a copy.
    unsafe {
        let offset_in_page = buffer.as_ptr().addr() % rustix::param::page_size();
        libc::madvise(
            buffer.as_mut_ptr().wrapping_sub(offset_in_page).cast(),
            buffer.capacity() + offset_in_page,
            libc::MADV_HUGEPAGE,
        )
    };
}

/// Returns stdout without the standard library's line buffering.
pub fn unbuffered_stdout() -> io::Result<impl io::Write> {
    Ok(UnbufferedStdout)
}

struct UnbufferedStdout;

impl io::Write for UnbufferedStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stdout(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
