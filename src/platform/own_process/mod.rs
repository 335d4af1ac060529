//! Settings of the current process, and starting copies of this binary.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use super::files;
use crate::util::testing;
pub use os::*;

static KEPT_BINARY: OnceLock<PathBuf> = OnceLock::new();

/// Returns a path of the running binary. On Linux, and elsewhere after [`keep_binary`], the path works even after the
/// file was replaced or deleted.
pub fn binary() -> PathBuf {
    if has_proc_self_exe() {
        return "/proc/self/exe".into();
    }
    KEPT_BINARY.get().cloned().or_else(|| std::env::current_exe().ok()).unwrap_or_default()
}

/// Copies the running binary to `path` on systems that cannot run a deleted file, and makes [`binary`] return that.
pub fn keep_binary(path: PathBuf) -> io::Result<()> {
    if !has_proc_self_exe() {
        files::copy_program(&binary(), &path)?;
        KEPT_BINARY.get_or_init(|| path);
    }
    Ok(())
}

fn has_proc_self_exe() -> bool {
    cfg!(target_os = "linux") && !testing::without_proc_self_exe()
}
