//! Unix users, and giving up privileges.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::peer::UserId;

/// Looking one up blocks, perhaps on a directory server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub id: UserId,
    pub home: PathBuf,
    group: u32,
    groups: Vec<u32>,
}

impl Account {
    pub fn named(name: &str) -> Option<Self> {
        User::from_name(name).ok()?.map(Self::of)
    }

    pub fn with_id(id: UserId) -> Option<Self> {
        User::from_uid(id.into()).ok()?.map(Self::of)
    }

    fn of(user: User) -> Self {
        #[cfg(target_os = "linux")]
        let groups = std::ffi::CString::new(user.name.as_str())
            .ok()
            .and_then(|name| nix::unistd::getgrouplist(&name, user.gid).ok());
        #[cfg(not(target_os = "linux"))]
        let groups = Some(vec![user.gid]);
        let groups = groups.into_iter().flatten().map(Into::into).collect();
        Self { name: user.name, id: user.uid.into(), home: user.dir, group: user.gid.into(), groups }
    }

    pub fn is_in(&self, group: &str) -> bool {
        Group::from_name(group)
            .ok()
            .flatten()
            .is_some_and(|group| self.groups.contains(&group.gid.into()) || group.mem.contains(&self.name))
    }

    /// By its owner and mode.
    pub fn could_write(&self, path: &Path) -> bool {
        let is_mounted_read_only =
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ROFS);
        let grants = |it: Metadata| {
            it.uid() == self.id
                || it.mode() & if self.groups.contains(&it.gid()) { 0o020 } else { 0o002 } != 0
        };
        !is_mounted_read_only && path.metadata().is_ok_and(grants)
    }

    pub fn is_root(&self) -> bool {
        self.id == 0
    }
}

/// For this thread and all that it starts. Changing from one ordinary user to another keeps them.
pub fn drop_capabilities() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let none = rustix::thread::CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
    }
    Ok(())
}

/// Only root can change users here, and the standard library drops root's other groups.
#[cfg(not(target_os = "linux"))]
pub fn confine(command: &mut Command, account: Option<&Account>, directory: &Path) -> io::Result<()> {
    account.map(|account| command.uid(account.id).gid(account.group));
    command.current_dir(directory);
    Ok(())
}

/// Has `command` start in `directory` with no capability and no way to gain one, as `account` if there is one.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library cannot set groups or capabilities")]
pub fn confine(command: &mut Command, account: Option<&Account>, directory: &Path) -> io::Result<()> {
    use rustix::thread::{self, Gid, Uid};

    let directory = std::ffi::CString::new(directory.as_os_str().as_encoded_bytes())?;
    let ids = account.map(|it| {
        (
            Uid::from_raw(it.id),
            Gid::from_raw(it.group),
            it.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
        )
    });
    let before_exec = move || {
        if let Some((user, group, groups)) = &ids {
            thread::set_thread_groups(groups)?;
            thread::set_thread_res_gid(*group, *group, *group)?;
            thread::set_thread_res_uid(*user, *user, *user)?;
        }
        drop_capabilities()?;
        thread::set_no_new_privs(true)?;
        // Last, so that it takes that user's rights and not ours.
        Ok(rustix::process::chdir(directory.as_c_str())?)
    };
    // SAFETY: the closure makes system calls alone, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_exec) };
    Ok(())
}

/// Whether this process could change the file or folder, now or after changing its mode.
pub fn can_write(path: &Path) -> bool {
    let is_ours = rustix::fs::stat(path).is_ok_and(|stat| stat.st_uid == super::peer::own_user());
    match rustix::fs::access(path, rustix::fs::Access::WRITE_OK) {
        Ok(()) => true,
        Err(rustix::io::Errno::ROFS) => false,
        Err(_) => is_ours,
    }
}

/// Whether it is a folder like `/tmp`, in which nobody but root can replace what is another's.
pub fn guards_its_entries(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o1000 != 0)
}
