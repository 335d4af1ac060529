//! Builds a sandbox's root from its plan, and moves this process into it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::mount_plan::{MountPlan, Node, TEMP_FOLDERS};
use crate::platform::sandbox::linux::layout::{self, Access, Layout};

/// The folder that a scratch file system covers while the root is built. Every system has one.
const WORKSPACE: &str = "/dev";

/// The parts of `/proc` that change the whole machine. Root could write them even without capabilities.
const KERNEL_SETTINGS: [&str; 9] =
    ["acpi", "asound", "bus", "dynamic_debug", "fs", "irq", "scsi", "sys", "sysrq-trigger"];

/// Makes the files of `layout` the only ones of this mount namespace. Returns the private temp folders.
pub fn mount_root(layout: &Layout) -> io::Result<Vec<PathBuf>> {
    let plan = MountPlan::of(layout).0;
    let at = |path: &Path, cause: io::Error| io::Error::other(format!("{}: {cause}", path.display()));
    // The modes below are meant as written. The program gets the original mask back.
    let umask = rustix::process::umask(Mode::empty());

    // The host's files are taken before the workspace covers any of them.
    let mut host_files = Vec::new();
    for (path, node) in &plan {
        host_files.push(match node {
            Node::Host(access) => Some(copy_host_mount(path, *access).map_err(|cause| at(path, cause))?),
            _ => None,
        });
    }
    let workspace = new_file_system("tmpfs", &[])?;
    attach(&workspace, &layout::open_without_links(Path::new(WORKSPACE))?)?;

    let mut builder =
        RootBuilder { hidden: &layout.hidden, workspace, files_made: 0, root: None, to_seal: Vec::new() };
    for ((path, node), host_file) in plan.iter().zip(host_files) {
        builder.add(path, node, host_file).map_err(|cause| at(path, cause))?;
    }
    builder.enter()?;
    rustix::process::umask(umask);
    Ok(TEMP_FOLDERS
        .into_iter()
        .map(PathBuf::from)
        .filter(|path| plan.get(path) == Some(&Node::Temp))
        .collect())
}

struct RootBuilder<'a> {
    hidden: &'a [PathBuf],
    workspace: OwnedFd,
    files_made: usize,
    root: Option<OwnedFd>,
    /// The mounts that become read-only once they hold all their mount points.
    to_seal: Vec<OwnedFd>,
}

impl RootBuilder<'_> {
    fn add(&mut self, path: &Path, node: &Node, host_file: Option<OwnedFd>) -> io::Result<()> {
        let mount = match node {
            Node::Host(_) => host_file.ok_or(Errno::NOENT)?,
            Node::EmptyFolder => self.sealed_later("555")?,
            Node::HiddenFolder => self.sealed_later("111")?,
            Node::HiddenFile => self.read_only_file("", Mode::empty())?,
            Node::Text(text) => self.read_only_file(text, Mode::from(0o444))?,
            Node::Temp => new_file_system("tmpfs", &[("mode", "1777")])?,
            Node::Proc => new_file_system("proc", &[])?,
            Node::Terminals => new_file_system("devpts", &[("ptmxmode", "666")])?,
            Node::Folder => return self.open_or_create(path, true).map(drop),
            Node::Link(target) => {
                let folder = self.open_or_create(path.parent().unwrap_or(path), true)?;
                return Ok(rustix::fs::symlinkat(target, folder, path.file_name().unwrap_or_default())?);
            }
        };
        if self.root.is_none() {
            rustix::fs::mkdirat(&self.workspace, "root", Mode::RWXU)?;
            attach(&mount, &open_entry(&self.workspace, "root")?)?;
            self.root = Some(mount);
            return Ok(());
        }
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&mount)?.st_mode).is_dir();
        attach(&mount, &self.open_or_create(path, is_folder)?)
    }

    fn sealed_later(&mut self, mode: &str) -> io::Result<OwnedFd> {
        let mount = new_file_system("tmpfs", &[("mode", mode)])?;
        self.to_seal.push(mount.try_clone()?);
        Ok(mount)
    }

    fn read_only_file(&mut self, text: &str, mode: Mode) -> io::Result<OwnedFd> {
        self.files_made += 1;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.workspace, self.files_made.to_string(), flags, mode)?;
        rustix::io::write(&file, text.as_bytes())?;
        copy_mount(&file, Access::Read)
    }

    /// Opens `path` in the new root without following a link, and creates the parts that are missing. Those
    /// cannot be written, so that a write beside a granted path fails even inside a temp folder.
    fn open_or_create(&self, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        let root = self.root.as_ref().ok_or(Errno::NOENT)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return root.try_clone() };
        match open_entry(root, path.strip_prefix("/").unwrap_or(path)) {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => {}
            opened => return opened,
        }
        let parent = self.open_or_create(parent, true)?;
        if is_folder {
            let is_hidden = self.hidden.iter().any(|hidden| path.starts_with(hidden));
            rustix::fs::mkdirat(&parent, name, Mode::from(if is_hidden { 0o111 } else { 0o555 }))?;
        } else {
            rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::empty(), 0)?;
        }
        open_entry(&parent, name)
    }

    /// Finishes the root, and replaces the host's with it.
    fn enter(self) -> io::Result<()> {
        let root = self.root.ok_or(Errno::NOENT)?;
        for settings in
            KERNEL_SETTINGS.iter().filter_map(|name| open_entry(&root, format!("proc/{name}")).ok())
        {
            attach(&copy_mount(&settings, Access::Read)?, &settings)?;
        }
        for mount in &self.to_seal {
            make_read_only(mount, 0)?;
        }
        rustix::process::fchdir(&root)?;
        // The old root ends up on top of the new one, from where it is detached.
        rustix::process::pivot_root(".", ".")?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(rustix::process::chdir("/")?)
    }
}

fn open_entry(folder: &OwnedFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(folder, path.as_ref(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn new_file_system(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        rustix::mount::fsconfig_set_string(&context, *key, *value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

fn copy_host_mount(path: &Path, access: Access) -> io::Result<OwnedFd> {
    copy_mount(&layout::open_without_links(path)?, access)
}

/// Returns a new mount of `file`, with all the mounts below it, that is not attached anywhere yet.
fn copy_mount(file: &OwnedFd, access: Access) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = rustix::mount::open_tree(file, "", flags)?;
    if access == Access::Read {
        make_read_only(&mount, libc::AT_RECURSIVE)?;
    }
    Ok(mount)
}

fn attach(mount: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", place, "", flags)?)
}

#[expect(unsafe_code, reason = "rustix has no `mount_setattr`")]
fn make_read_only(mount: &OwnedFd, flags: libc::c_int) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: The call reads the empty path and `change`, whose size it is given. Both outlive it.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
