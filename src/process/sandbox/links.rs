//! Finds the paths whose meaning a sandboxed server could change, by putting a symbolic link in a folder that it may
//! write. Everything here blocks.

use std::path::{Component, Path, PathBuf};

use crate::platform::paths;
use crate::platform::sandbox::Spec;

/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads, and the places of the symbolic links on the way.
#[derive(Default)]
struct Route {
    end: PathBuf,
    links: Vec<PathBuf>,
}

impl Route {
    fn of(path: &Path) -> Self {
        let mut route = Self::default();
        route.follow(path);
        route
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                Component::Prefix(_) | Component::RootDir | Component::Normal(_) => self.end.push(part),
            }
            if self.links.len() <= MAX_LINKS
                && let Ok(target) = std::fs::read_link(&self.end)
            {
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target);
            }
        }
    }
}

/// Resolves the symbolic links in a path that need not exist.
pub fn real_path(path: &Path) -> PathBuf {
    Route::of(path).end
}

/// Returns the real paths of the grants, without those that lead through a link that the server could have made.
pub fn real_grants(spec: &Spec) -> Vec<PathBuf> {
    let writable = writable_paths(spec);
    let routes = spec.read.iter().chain(&spec.write).map(|grant| Route::of(grant));
    routes
        .filter(|route| !route.links.iter().any(|link| is_inside(link, &writable)))
        .map(|route| route.end)
        .collect()
}

fn writable_paths(spec: &Spec) -> Vec<PathBuf> {
    let paths = spec.write.iter().chain(&spec.own_write).chain([&spec.private_home]);
    paths.filter_map(|path| paths::canonical(path).ok()).collect()
}

pub fn is_inside(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Whether the server could choose what is read at `path`.
pub fn can_change(spec: &Spec, path: &Path) -> bool {
    let writable = writable_paths(spec);
    let route = Route::of(path);
    route.links.iter().chain([&route.end]).any(|place| is_inside(place, &writable))
}
