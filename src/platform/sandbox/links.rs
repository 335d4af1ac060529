//! Follows a path through its symbolic links, and remembers them. A link matters because a sandboxed server can
//! make one wherever it may write. Everything here blocks.

use std::io;
use std::path::{Component, Path, PathBuf};

/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;

#[derive(Default)]
pub struct Resolved {
    /// The path without links.
    pub real: PathBuf,
    /// The place and the target of each link on the way. A place itself leads through no link.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Why a part of the path could not be looked up.
    error: Option<io::Error>,
}

/// Resolves an absolute path that exists.
#[cfg(target_os = "linux")]
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut resolved = Resolved::of(path);
    resolved.error.take().map_or(Ok(resolved), Err)
}

impl Resolved {
    /// Resolves an absolute path as far as it exists, and keeps the rest as it is written.
    pub fn of(path: &Path) -> Self {
        let mut resolved = Self::default();
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components().filter(|component| *component != Component::CurDir) {
            if component == Component::ParentDir {
                self.real.pop();
                continue;
            }
            self.real.push(component);
            match std::fs::read_link(&self.real) {
                Ok(target) if self.links.len() < MAX_LINKS => {
                    self.links.push((self.real.clone(), target.clone()));
                    self.real.pop();
                    self.follow(&target);
                }
                Ok(_) => self.fail(io::Error::other("it leads through too many symbolic links")),
                Err(no_link) if no_link.kind() == io::ErrorKind::InvalidInput => {}
                Err(cause) => self.fail(cause),
            }
        }
    }

    fn fail(&mut self, cause: io::Error) {
        self.error.get_or_insert(cause);
    }

    /// Returns the first link that lies inside one of `folders`.
    pub fn link_inside(&self, folders: &[PathBuf]) -> Option<&Path> {
        self.links.iter().map(|(place, _)| place.as_path()).find(|place| is_inside_any(place, folders))
    }
}

pub fn is_inside_any(path: &Path, folders: &[impl AsRef<Path>]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_is_reported_and_a_loop_is_an_error() -> io::Result<()> {
        let temp = tempfile::tempdir()?;
        let root = temp.path().canonicalize()?;
        std::fs::create_dir_all(root.join("real/inner"))?;
        symlink("real/inner", root.join("first"))?;
        symlink(root.join("first/../inner"), root.join("second"))?;
        symlink("loop", root.join("loop"))?;

        let resolved = resolve(&root.join("./second"))?;
        assert_eq!(resolved.real, root.join("real/inner"));
        let locations: Vec<_> = resolved.links.into_iter().map(|(place, _)| place).collect();
        assert_eq!(locations, [root.join("second"), root.join("first")]);
        assert!(resolve(&root.join("loop")).is_err());
        assert!(resolve(&root.join("first/missing")).is_err());
        assert_eq!(Resolved::of(&root.join("first/missing")).real, root.join("real/inner/missing"));
        Ok(())
    }
}
