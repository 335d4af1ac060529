//! What this process can do to itself, and how it starts copies of itself.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::path::PathBuf;

pub use os::*;

/// The running binary. On Linux that holds even after its file was replaced or deleted.
pub fn binary() -> PathBuf {
    if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe().unwrap_or_default()
    }
}
