//! Follows a path through its symbolic links, and remembers them.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

pub struct Link {
    /// Where the link is. This path itself leads through no link.
    pub location: PathBuf,
    pub target: PathBuf,
}

pub struct Resolved {
    /// The path without links.
    pub real: PathBuf,
    pub links: Vec<Link>,
}

/// Resolves an absolute path that exists.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut resolved = Resolved { real: PathBuf::from("/"), links: Vec::new() };
    resolved.follow(path)?;
    Ok(resolved)
}

impl Resolved {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            if component == Component::ParentDir {
                self.real.pop();
                continue;
            }
            if component != Component::CurDir {
                self.real.push(component);
            }
            match std::fs::read_link(&self.real) {
                Ok(_) if self.links.len() == MAX_LINKS => return Err(Errno::LOOP.into()),
                Ok(target) => {
                    self.links.push(Link { location: self.real.clone(), target: target.clone() });
                    self.real.pop();
                    self.follow(&target)?;
                }
                Err(no_link) if no_link.kind() == io::ErrorKind::InvalidInput => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Returns the first link that lies inside one of `folders`.
    pub fn link_inside(&self, folders: &[PathBuf]) -> Option<&Path> {
        self.links
            .iter()
            .map(|link| link.location.as_path())
            .find(|location| is_inside_any(location, folders))
    }
}

pub fn is_inside_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Opens a resolved path as a mere handle. This fails if a part of the path has become a link meanwhile.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

#[cfg(test)]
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
        let locations: Vec<_> = resolved.links.into_iter().map(|link| link.location).collect();
        assert_eq!(locations, [root.join("second"), root.join("first")]);
        assert!(resolve(&root.join("loop")).is_err());
        assert!(resolve(&root.join("first/missing")).is_err());
        Ok(())
    }
}
