//! Recognizes the sandbox in which a host runs its model's shell commands. A sandbox is blamed only for an
//! error that ordinary file permissions cannot cause.

use std::io;

/// Codex sets this variable for a command that has no network.
const CODEX_WITHOUT_NETWORK: &str = "CODEX_SANDBOX_NETWORK_DISABLED";
/// Claude Code's sandbox sets this variable, and lets a command reach the network only through a proxy.
const SANDBOX_RUNTIME: &str = "SANDBOX_RUNTIME";

/// The variables that a host sets only inside its sandbox, each with that host's name for `connect`.
const MARKERS: [(&str, &str); 3] =
    [(CODEX_WITHOUT_NETWORK, "codex"), ("CODEX_SANDBOX", "codex"), (SANDBOX_RUNTIME, "claude-code")];

/// Returns the name of the host whose sandbox this process runs in, if the environment tells.
pub fn host() -> Option<&'static str> {
    // On Linux, Codex marks no sandbox that has a network. Every command of Codex's has this variable, and only
    // a sandboxed one is barred from gaining privileges.
    if is_set("CODEX_THREAD_ID") && has_no_new_privileges() {
        return Some("codex");
    }
    MARKERS.into_iter().find(|(variable, _)| is_set(variable)).map(|(_, host)| host)
}

/// Returns whether a sandbox caused this failure to connect to a local socket.
pub fn refused_local_socket(cause: &io::Error) -> bool {
    // Windows has one error for every refusal, so there only the environment can tell.
    is_forbidden(cause) && (cfg!(unix) || host().is_some())
}

/// Returns whether a sandbox caused this failure to resolve a name or to connect by TCP. A firewall causes
/// the same errors, so only the environment can tell.
pub fn refused_network() -> bool {
    is_set(CODEX_WITHOUT_NETWORK) || is_set(SANDBOX_RUNTIME)
}

/// Returns whether a sandbox caused this failure to write a file.
pub fn refused_write(cause: &io::Error) -> bool {
    (is_forbidden(cause) || cause.kind() == io::ErrorKind::ReadOnlyFilesystem) && host().is_some()
}

/// Seccomp and macOS's Seatbelt refuse with `EPERM`, while a file's mode refuses with `EACCES`.
#[cfg(unix)]
fn is_forbidden(cause: &io::Error) -> bool {
    cause.raw_os_error() == Some(libc::EPERM)
}

#[cfg(windows)]
fn is_forbidden(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied && cause.raw_os_error().is_some()
}

#[cfg(target_os = "linux")]
fn has_no_new_privileges() -> bool {
    rustix::thread::no_new_privs().unwrap_or(false)
}

#[cfg(not(target_os = "linux"))]
fn has_no_new_privileges() -> bool {
    false
}

fn is_set(variable: &str) -> bool {
    super::variables::non_empty(variable).is_some()
}
