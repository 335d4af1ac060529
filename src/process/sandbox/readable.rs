//! Tells which files the daemon may read for a sandboxed server. Everything here blocks.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::links;
use crate::platform::files;
use crate::platform::sandbox::Spec;
use crate::platform::sandbox::links::is_inside_any;

/// Outside the sandbox, these show the daemon's view of processes and devices, whatever was granted.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/dev"];

/// The real paths of what one sandbox may read.
pub struct ReadableFiles {
    granted: Vec<PathBuf>,
    /// The folders that are readable although they are inside a hidden one.
    own: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

pub enum OpenError {
    /// No grant covers the file, which has this real path.
    NotGranted(PathBuf),
    /// No grant can cover the file.
    Hidden,
    Io(io::Error),
}

impl ReadableFiles {
    pub fn of(spec: &Spec) -> Self {
        let own = spec.own_read.iter().chain(&spec.own_write).chain([&spec.private_home]);
        let hidden = spec.hidden.iter().map(|path| links::real_path(path));
        Self {
            granted: links::real_grants(spec),
            own: own.map(|path| links::real_path(path)).collect(),
            hidden: hidden.chain(KERNEL_FOLDERS.map(PathBuf::from)).collect(),
        }
    }

    /// Opens a file, and judges the file that was opened, so that the server gains nothing by changing a link.
    pub fn open(&self, path: &Path) -> Result<File, OpenError> {
        let file = files::open_nonblocking(path).map_err(OpenError::Io)?;
        let real = files::real_path_of(&file).map_err(OpenError::Io)?;
        if is_inside_any(&real, &self.own) {
            Ok(file)
        } else if is_inside_any(&real, &self.hidden) {
            Err(OpenError::Hidden)
        } else if is_inside_any(&real, &self.granted) {
            Ok(file)
        } else {
            Err(OpenError::NotGranted(real))
        }
    }
}

/// Whether `path` is among those that no grant opens.
pub fn is_hidden(spec: &Spec, path: &Path) -> bool {
    let real = links::real_path(path);
    spec.hidden.iter().any(|hidden| real.starts_with(links::real_path(hidden)))
}
