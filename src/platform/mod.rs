//! Everything that depends on the operating system: Linux, macOS or Windows. Each module has one interface
//! for all systems, and a file for each system where the implementations differ much.

#[cfg_attr(unix, path = "accounts/unix.rs")]
#[cfg_attr(windows, path = "accounts/windows.rs")]
pub mod accounts;
pub mod browser;
pub mod files;
pub mod host_sandbox;
#[cfg_attr(unix, path = "lock/unix.rs")]
#[cfg_attr(windows, path = "lock/windows.rs")]
pub mod lock;
pub mod own_process;
pub mod paths;
pub mod peer;
pub mod processes;
pub mod sandbox;
#[cfg(windows)]
mod security;
pub mod service;
pub mod signals;
#[cfg_attr(unix, path = "socket/unix.rs")]
#[cfg_attr(windows, path = "socket/windows.rs")]
pub mod socket;
pub mod tree;
mod user_id;
pub mod variables;
#[cfg_attr(target_os = "linux", path = "watch/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "watch/elsewhere.rs")]
pub mod watch;
