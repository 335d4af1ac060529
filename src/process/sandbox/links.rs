//! Finds the paths whose meaning a sandboxed server could change, by putting a symbolic link in a folder that it may
//! write. Everything here blocks.

use std::path::{Path, PathBuf};

use crate::platform::paths;
use crate::platform::sandbox::Spec;
use crate::platform::sandbox::links::{Resolved, is_inside_any};

/// Resolves the symbolic links in a path that need not exist.
pub fn real_path(path: &Path) -> PathBuf {
    Resolved::of(path).real
}

/// Returns the real paths of the grants, without those that lead through a link that the server could have made.
pub fn real_grants(spec: &Spec) -> Vec<PathBuf> {
    let writable = writable_paths(spec);
    let grants = spec.read.iter().chain(&spec.write).map(|grant| Resolved::of(grant));
    grants.filter(|grant| grant.link_inside(&writable).is_none()).map(|grant| grant.real).collect()
}

fn writable_paths(spec: &Spec) -> Vec<PathBuf> {
    let paths = spec.write.iter().chain(&spec.own_write).chain([&spec.private_home]);
    paths.filter_map(|path| paths::canonical(path).ok()).collect()
}

/// Whether the server could choose what is read at `path`.
pub fn can_change(spec: &Spec, path: &Path) -> bool {
    let writable = writable_paths(spec);
    let path = Resolved::of(path);
    path.link_inside(&writable).is_some() || is_inside_any(&path.real, &writable)
}
