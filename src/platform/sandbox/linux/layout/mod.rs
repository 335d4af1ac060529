//! Works out which files a sandboxed program may see: the system's, its own code, its grants and its private home.

mod code;
mod system;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::launch::Launch;
use crate::platform::sandbox::links::{Resolved, is_inside_any, resolve};
use crate::platform::variables;
use crate::util::text;
use code::CodeSearch;
pub use system::{DEVICES, RESOLVER_FILES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// The files of one sandbox. No path here leads through a link, except the keys of `home_links`.
#[derive(Default)]
pub struct Layout {
    /// The files and folders that the program may use.
    pub shown: BTreeMap<PathBuf, Access>,
    /// The links on the way to those, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The paths that stay hidden inside a shown folder. What is shown inside them stays shown.
    pub hidden: Vec<PathBuf>,
    pub private_home: PathBuf,
    /// The directory to start in.
    pub directory: PathBuf,
    /// The writable folders that belong to this sandbox alone, and the sockets that a grant names.
    socket_places: Vec<PathBuf>,
    /// The shown paths inside the user's real home, by their place in it.
    home_links: BTreeMap<PathBuf, PathBuf>,
}

impl Layout {
    /// Works out the layout, and creates the private home. The error says what is wrong and what to do.
    pub fn of(launch: &Launch) -> Result<Self, String> {
        let spec = launch.spec;
        let mut layout = Self::default();
        let hidden: Vec<_> = spec.hidden.iter().filter_map(|path| resolve(path).ok()).collect();
        layout.hidden = hidden.iter().map(|hidden| hidden.real.clone()).collect();
        let mut untrusted = layout.add_own_folders(launch)?;

        let write = resolve_grants(&spec.write)?;
        let read = resolve_grants(&spec.read)?;
        let writable: Vec<_> = write.iter().map(|grant| grant.real.clone()).collect();
        if let Some(link) = hidden.iter().find_map(|hidden| hidden.link_inside(&writable)) {
            let link = printable(link);
            return Err(format!(
                "its sandbox may write the link {link}, which leads to files that it must never change. Ask the \
                 user to narrow sandbox.write"
            ));
        }
        layout.socket_places.extend(writable.iter().filter(|path| is_socket(path)).cloned());
        for (grants, access) in [(write, Access::Write), (read, Access::Read)] {
            for grant in grants {
                layout.check_grant(&grant, &writable)?;
                layout.show(grant, access);
            }
        }

        untrusted.extend(writable);
        let user_home = launch.variable("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        layout.add_code(launch, &untrusted, user_home.as_deref());
        if let Some(user_home) = user_home.filter(|home| home != "/") {
            layout.plan_home_links(&user_home);
        }
        layout.add_system_files(launch, &untrusted);
        layout.choose_directory(launch);
        Ok(layout)
    }

    /// Adds the private home and the other folders that the daemon keeps for this program, and returns them.
    fn add_own_folders(&mut self, launch: &Launch) -> Result<Vec<PathBuf>, String> {
        let spec = launch.spec;
        let unusable =
            |path: &Path, cause: io::Error| format!("its sandbox cannot use {}: {cause}", printable(path));
        let home = create_private_home(launch).map_err(|cause| unusable(&spec.private_home, cause))?;
        self.private_home.clone_from(&home.real);
        let mut folders = vec![(home, Access::Write)];
        for (paths, access) in [(&spec.own_write, Access::Write), (&spec.own_read, Access::Read)] {
            for path in paths {
                folders.push((resolve(path).map_err(|cause| unusable(path, cause))?, access));
            }
        }
        let real_paths = folders.iter().map(|(folder, _)| folder.real.clone()).collect();
        for (folder, access) in folders {
            if access == Access::Write {
                self.socket_places.push(folder.real.clone());
            }
            self.show(folder, access);
        }
        Ok(real_paths)
    }

    fn check_grant(&self, grant: &Resolved, writable: &[PathBuf]) -> Result<(), String> {
        let real = printable(&grant.real);
        if is_inside_any(&grant.real, &self.hidden)
            || grant.real.starts_with("/proc")
            || grant.real == *"/dev"
        {
            return Err(format!(
                "its sandbox grants {real}, which no sandbox may reach. Ask the user to remove that grant"
            ));
        }
        // Otherwise a server could widen its next sandbox by replacing a granted path with a link.
        if let Some(link) = grant.link_inside(writable).map(printable) {
            return Err(format!(
                "its sandbox grants {real} by way of the link {link}, which the server itself can change. \
                 Ask the user to check that link, and to grant its target instead if it is right"
            ));
        }
        Ok(())
    }

    fn add_code(&mut self, launch: &Launch, untrusted: &[PathBuf], user_home: Option<&Path>) {
        let mut search = CodeSearch {
            path_variable: launch.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref()),
            directory: launch.directory,
            user_home,
            untrusted,
            hidden: &self.hidden,
            found: Vec::new(),
        };
        // An installed package has all its code in its own folder. Its `#!` line or its `server.json` may have
        // chosen the arguments, so they open nothing.
        let is_installed = !launch.spec.own_read.is_empty();
        let args: Vec<_> = if is_installed { Vec::new() } else { launch.command.get_args().collect() };
        search.add_command(launch.command.get_program(), &args);
        for code in search.found {
            self.show(code, Access::Read);
        }
    }

    fn add_system_files(&mut self, launch: &Launch, untrusted: &[PathBuf]) {
        for files in system::paths().iter().filter_map(|path| resolve(path).ok()) {
            self.show(files, Access::Read);
        }
        let certificates = variables::CERTIFICATES.iter().filter_map(|name| launch.variable(name));
        for path in certificates.map(Path::new).filter(|path| path.is_absolute()) {
            if let Ok(files) = resolve(path)
                && files.link_inside(untrusted).is_none()
                && !self
                    .hidden
                    .iter()
                    .any(|hidden| hidden.starts_with(&files.real) || files.real.starts_with(hidden))
            {
                self.show(files, Access::Read);
            }
        }
    }

    /// Keeps the launch directory if the program can see something of it, or if its code is named relative to it.
    fn choose_directory(&mut self, launch: &Launch) {
        self.directory.clone_from(&self.private_home);
        let Ok(directory) = launch.directory.canonicalize() else { return };
        let mut words =
            std::iter::once(launch.command.get_program()).chain(launch.command.get_args()).map(Path::new);
        let names_shown_file = words.any(|word| {
            word.is_relative() && directory.join(word).canonicalize().is_ok_and(|path| self.is_shown(&path))
        });
        if names_shown_file || self.is_shown(&directory) {
            self.directory = directory;
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        self.access_to(path).is_some()
    }

    /// Returns the widest access that the shown folders around `path` give, up to the nearest hidden one.
    pub fn access_to(&self, path: &Path) -> Option<Access> {
        let around = path.ancestors().take_while(|folder| !self.hidden.iter().any(|hidden| hidden == folder));
        around.filter_map(|folder| self.shown.get(folder).copied()).max()
    }

    fn show(&mut self, path: Resolved, access: Access) {
        self.links.extend(path.links);
        let widest = self.shown.entry(path.real).or_insert(access);
        *widest = access.max(*widest);
    }

    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        self.shown.iter().filter(|(_, access)| **access == Access::Write).map(|(path, _)| path)
    }

    pub fn socket_places(&self) -> impl Iterator<Item = &PathBuf> {
        self.socket_places.iter()
    }

    fn plan_home_links(&mut self, user_home: &Path) {
        for path in self.shown.keys().chain(self.links.keys()) {
            if let Ok(place) = path.strip_prefix(user_home)
                && !is_inside_any(path, &self.hidden)
                && path != user_home
            {
                self.home_links.insert(place.to_owned(), path.clone());
            }
        }
    }

    /// Makes `~/.gitconfig`, if it is granted, appear in the private home too, where programs look for it. Call
    /// this only inside the sandbox, because the server controls what is in that home.
    pub fn link_into_private_home(&self) {
        let is_outermost =
            |place: &Path| !place.ancestors().skip(1).any(|outer| self.home_links.contains_key(outer));
        for (place, target) in self.home_links.iter().filter(|(place, _)| is_outermost(place)) {
            let link = self.private_home.join(place);
            // Both steps fail where the link is there from an earlier start, or the server keeps a file of its own.
            let _ = link.parent().map(std::fs::create_dir_all);
            let _ = std::os::unix::fs::symlink(target, link);
        }
    }
}

/// Opens a path of a layout as a mere handle. This fails if a part of the path has become a link meanwhile.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn create_private_home(launch: &Launch) -> io::Result<Resolved> {
    let home = &launch.spec.private_home;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home)?;
    if let Some(user) = launch.user {
        std::os::unix::fs::lchown(home, Some(user.id), None)?;
    }
    resolve(home)
}

fn resolve_grants(paths: &[PathBuf]) -> Result<Vec<Resolved>, String> {
    let explain = |path: &Path, cause: io::Error| {
        let problem = match cause.kind() {
            io::ErrorKind::NotFound => "which does not exist. Create it".to_owned(),
            _ => format!("which cannot be opened: {cause}. Mend that"),
        };
        format!("its sandbox grants {}, {problem}, or ask the user to remove the grant", printable(path))
    };
    paths.iter().map(|path| resolve(path).map_err(|cause| explain(path, cause))).collect()
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}

fn printable(path: &Path) -> String {
    text::printable_name(&path.to_string_lossy())
}
