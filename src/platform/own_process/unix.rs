//! Sessions, descriptors, limits and the allocator. What only Linux has does nothing on macOS.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// This very binary in one of its internal roles, with an empty environment.
pub fn helper(role: &str) -> Command {
    let mut command = Command::new(super::binary());
    command.arg0("mcp-on-demand").arg(role).env_clear();
    command
}

/// The daemon leaves our session by itself.
pub fn spawn_detached(daemon: &mut Command) -> io::Result<std::process::Child> {
    daemon.spawn()
}

/// What `top` shows. It would be "exe" for a [`helper`].
pub fn set_name(name: &std::ffi::CStr) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(name);
    #[cfg(not(target_os = "linux"))]
    let _ = name;
}

/// Leaves the terminal and process group of whoever started us.
pub fn leave_session() {
    // Fails only for a process that leads its group already.
    let _ = rustix::process::setsid();
}

/// Closes all that the parent left open beyond stdio: someone may be waiting for the end of a
/// pipe among them. Call it before this process opens anything.
#[expect(unsafe_code, reason = "no safe call closes a descriptor that we did not open")]
pub fn close_inherited_files() {
    let Ok(entries) = std::fs::read_dir(if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" })
    else {
        return;
    };
    let open: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet. The listing's own is closed
        // already, and closing it again only reports an error.
        unsafe { libc::close(descriptor) };
    }
}

/// Lets go of stdout, so that its reader sees the end.
pub fn close_stdout() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdout(std::fs::File::options().write(true).open("/dev/null")?)?)
}

pub fn end_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
}

/// Past this, an allocation fails and the process aborts, without leaving a core file. macOS may refuse the limit.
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

/// The limit that this process was started with.
pub fn original_open_files_limit() -> u64 {
    static ORIGINAL: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    *ORIGINAL.get_or_init(open_files_limit)
}

/// Sets the soft limit, as far as the hard one allows.
pub fn set_open_files_limit(wanted: u64) {
    original_open_files_limit();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS has a ceiling of its own, which it does not report here.
    let ceiling = if cfg!(target_os = "macos") { 10_240 } else { u64::MAX };
    let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)).min(ceiling));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Has the allocator map large blocks on their own, so that freeing one returns it to the system.
/// By default glibc raises this threshold with each large block, and then keeps their memory.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "mallopt has no safe wrapper"))]
pub fn return_large_allocations() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a tunable, and takes no pointers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
        // Or the heap would shrink and grow again with each wave of calls.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1024 * 1024);
    }
}

/// Reserves at least `more` bytes. None of them takes memory before it is written.
#[cfg_attr(target_os = "linux", expect(unsafe_code, reason = "madvise has no safe wrapper"))]
pub fn reserve_in_huge_pages(buffer: &mut Vec<u8>, more: usize) {
    buffer.reserve(more);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes how pages are backed and never what they hold. It covers the pages that the buffer
    // touches, whole, so that the allocator's mapping stays in one piece and can grow without a copy.
    unsafe {
        let lead = buffer.as_ptr().addr() % rustix::param::page_size();
        libc::madvise(
            buffer.as_mut_ptr().wrapping_sub(lead).cast(),
            buffer.capacity() + lead,
            libc::MADV_HUGEPAGE,
        )
    };
}

/// Stdout without the standard library's line buffer.
pub fn unbuffered_stdout() -> io::Result<std::fs::File> {
    std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(Into::into)
}
