//! Decides what is mounted where in a sandbox's root.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use crate::platform::sandbox::links;
use crate::platform::sandbox::linux::layout::{self, Access, Layout};

/// The address of our resolver inside the network namespace.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 53);

/// The private temp folders. The first that no grant replaces becomes `TMPDIR`.
pub const TEMP_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Debug, PartialEq)]
pub enum Node {
    /// The host's file or folder of the same path.
    Host(Access),
    /// An empty, read-only folder, which may come to hold mount points.
    EmptyFolder,
    /// The same, but it cannot be listed. It covers a hidden folder.
    HiddenFolder,
    /// A file that cannot be opened. It covers a hidden file.
    HiddenFile,
    /// A read-only file with this text.
    Text(String),
    Temp,
    Proc,
    Terminals,
    /// A symbolic link with this target. This is no mount.
    Link(PathBuf),
    /// A plain folder in the mount around it. This is no mount.
    Folder,
}

/// The nodes by their paths. In this order, a folder comes before all that it holds.
pub struct MountPlan(pub BTreeMap<PathBuf, Node>);

impl MountPlan {
    pub fn of(layout: &Layout) -> Self {
        let mut plan = Self(BTreeMap::from([("/".into(), Node::EmptyFolder)]));
        plan.add_own_mounts();
        plan.add_host_files(layout);
        plan.add_resolver_files();
        for (location, target) in &layout.links {
            plan.add_unless_from_host(location, Node::Link(target.clone()));
        }
        plan.add_unless_from_host(&layout.directory, Node::Folder);
        plan
    }

    fn add_own_mounts(&mut self) {
        let own = [("/proc", Node::Proc), ("/dev", Node::EmptyFolder), ("/dev/pts", Node::Terminals)];
        self.0.extend(own.map(|(path, node)| (path.into(), node)));
        self.0.extend(DEVICE_LINKS.map(|(path, target)| (path.into(), Node::Link(target.into()))));
        for path in TEMP_FOLDERS
            .map(Path::new)
            .into_iter()
            .filter(|path| path.canonicalize().is_ok_and(|real| real == *path))
        {
            self.0.insert(path.into(), Node::Temp);
        }
        // A read-only mount still lets a device be written, but keeps its mode from being changed.
        for device in layout::DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
            self.0.insert(device.into(), Node::Host(Access::Read));
        }
    }

    /// Adds the shown and the hidden paths, outermost first, because each depends on what is around it.
    fn add_host_files(&mut self, layout: &Layout) {
        let mut paths: BTreeMap<_, _> =
            layout.shown.iter().map(|(path, access)| (path, Some(*access))).collect();
        paths.extend(layout.hidden.iter().map(|path| (path, None)));
        for (path, access) in paths {
            match (access, self.host_access(path)) {
                (Some(access), around) if around < Some(access) => {
                    drop(self.0.insert(path.clone(), Node::Host(access)))
                }
                (None, Some(around)) => self.hide(path, around),
                _ => {}
            }
        }
    }

    fn hide(&mut self, path: &Path, around: Access) {
        // A mount point cannot be renamed, so the server cannot put a folder of its own in the hidden one's place.
        for folder in path.ancestors().skip(1).filter(|_| around == Access::Write) {
            if self.0.contains_key(folder) {
                break;
            }
            self.0.insert(folder.to_owned(), Node::Host(Access::Write));
        }
        self.0.insert(path.to_owned(), if path.is_dir() { Node::HiddenFolder } else { Node::HiddenFile });
    }

    fn add_resolver_files(&mut self) {
        let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let files = [
            ("/etc/resolv.conf", format!("nameserver {}\nsearch .\n", RESOLVER.ip())),
            ("/etc/hosts", format!("127.0.0.1 localhost {}\n::1 localhost\n", host_name.trim())),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ];
        for (path, text) in files {
            let path = Path::new(path);
            if self.host_access(path).is_none() {
                self.0.insert(path.to_owned(), Node::Text(text));
            } else if let Ok(file) = links::resolve(path) {
                // The host's own file is granted, and may be a link. Ours goes where that leads.
                self.0.insert(file.real, Node::Text(text));
                for (place, target) in file.links {
                    self.add_unless_from_host(&place, Node::Link(target));
                }
            }
        }
    }

    fn add_unless_from_host(&mut self, path: &Path, node: Node) {
        if self.host_access(path).is_none() {
            self.0.entry(path.to_owned()).or_insert(node);
        }
    }

    /// Returns the access to `path`, if the nearest node at or around it shows the host's files.
    fn host_access(&self, path: &Path) -> Option<Access> {
        match path.ancestors().find_map(|folder| self.0.get(folder)) {
            Some(Node::Host(access)) => Some(*access),
            _ => None,
        }
    }
}
