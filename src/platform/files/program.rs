//! Copying a program over one that may be running.

use std::fs;
use std::io;
use std::path::Path;

use super::{create_private_dir, replace, write_temporary};

const SET_ASIDE_PREFIX: &str = "replaced-";

/// Makes `target` a copy of the program `source` that only its owner can run, unless it is one already. Processes that
/// run the earlier file go on.
pub fn copy_program(source: &Path, target: &Path) -> io::Result<()> {
    let content = fs::read(source)?;
    if fs::read(target).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let folder = target.parent().unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let temporary = write_temporary(target, &content)?;
    #[cfg(unix)]
    temporary.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    temporary.as_file().sync_data()?;
    if !(cfg!(windows) && target.exists()) {
        return replace(target, temporary);
    }
    // Windows can rename a running program, but cannot replace or delete it.
    let set_aside = folder.join(format!("{SET_ASIDE_PREFIX}{}", fastrand::u64(..)));
    fs::rename(target, &set_aside)?;
    if let Err(cause) = replace(target, temporary) {
        fs::rename(&set_aside, target)?;
        return Err(cause);
    }
    remove_replaced_programs(folder);
    Ok(())
}

/// A program that still runs cannot be removed, and is left for the next time.
fn remove_replaced_programs(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(SET_ASIDE_PREFIX) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
