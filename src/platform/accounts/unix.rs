//! Looks up Unix user accounts, and drops privileges.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::user_id::UserId;

/// A user account. Lookups block, possibly on a directory server such as LDAP.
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
        User::from_name(name).ok()?.map(Self::from_user)
    }

    pub fn with_id(id: UserId) -> Option<Self> {
        User::from_uid(id.into()).ok()?.map(Self::from_user)
    }

    fn from_user(user: User) -> Self {
        #[cfg(target_os = "linux")]
        let groups = std::ffi::CString::new(user.name.as_str())
            .ok()
            .and_then(|name| nix::unistd::getgrouplist(&name, user.gid).ok());
        #[cfg(not(target_os = "linux"))]
        let groups = Some(vec![user.gid]);
        let groups = groups.into_iter().flatten().map(Into::into).collect();
        Self { name: user.name, id: user.uid.into(), home: user.dir, group: user.gid.into(), groups }
    }

    /// Returns whether this user is a member of the named group.
    pub fn is_in_group(&self, group: &str) -> bool {
        Group::from_name(group)
            .ok()
            .flatten()
            .is_some_and(|group| self.groups.contains(&group.gid.into()) || group.mem.contains(&self.name))
    }

    /// Returns whether this user could change `path`, judging by the file's owner and mode.
    pub fn could_write(&self, path: &Path) -> bool {
        let is_mounted_read_only =
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ROFS);
        let allows_writing = |metadata: Metadata| {
            let write_bit = if self.groups.contains(&metadata.gid()) { 0o020 } else { 0o002 };
            metadata.uid() == self.id || metadata.mode() & write_bit != 0
        };
        !is_mounted_read_only && path.metadata().is_ok_and(allows_writing)
    }

    pub fn is_root(&self) -> bool {
        self.id == 0
    }
}

/// An account's ids in the form that the kernel takes.
#[cfg(target_os = "linux")]
pub struct Credentials {
    user: rustix::thread::Uid,
    group: rustix::thread::Gid,
    groups: Vec<rustix::thread::Gid>,
}

#[cfg(target_os = "linux")]
impl Account {
    pub fn group_ids(&self) -> impl Iterator<Item = u32> {
        self.groups.iter().copied().chain([self.group])
    }

    pub fn credentials(&self) -> Credentials {
        use rustix::thread::{Gid, Uid};

        let groups = self.groups.iter().copied().map(Gid::from_raw).collect();
        Credentials { user: Uid::from_raw(self.id), group: Gid::from_raw(self.group), groups }
    }
}

#[cfg(target_os = "linux")]
impl Credentials {
    /// Makes this thread the account's for good. This only makes system calls.
    pub fn assume(&self) -> io::Result<()> {
        rustix::thread::set_thread_groups(&self.groups)?;
        rustix::thread::set_thread_res_gid(self.group, self.group, self.group)?;
        Ok(rustix::thread::set_thread_res_uid(self.user, self.user, self.user)?)
    }
}

/// Drops all Linux capabilities of this thread and of everything it starts. Switching from one ordinary user
/// to another does not drop them.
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

/// Makes `command` start in `directory`, as `account` if one is given. Outside Linux only root can switch
/// users, and the standard library then drops root's supplementary groups.
#[cfg(not(target_os = "linux"))]
pub fn confine(command: &mut Command, account: Option<&Account>, directory: &Path) -> io::Result<()> {
    account.map(|account| command.uid(account.id).gid(account.group));
    command.current_dir(directory);
    Ok(())
}

/// Makes `command` start in `directory`, as `account` if one is given. The process has no capabilities and
/// cannot gain any.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library cannot set groups or capabilities")]
pub fn confine(command: &mut Command, account: Option<&Account>, directory: &Path) -> io::Result<()> {
    let directory = std::ffi::CString::new(directory.as_os_str().as_encoded_bytes())?;
    let credentials = account.map(Account::credentials);
    let before_exec = move || {
        if let Some(credentials) = &credentials {
            credentials.assume()?;
        }
        drop_capabilities()?;
        rustix::thread::set_no_new_privs(true)?;
        // The directory is entered last, so that the new user's permissions apply instead of ours.
        Ok(rustix::process::chdir(directory.as_c_str())?)
    };
    // SAFETY: The closure only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_exec) };
    Ok(())
}

/// Returns whether this process could change the file or folder, either now or after changing its mode.
pub fn can_write(path: &Path) -> bool {
    let is_ours = rustix::fs::stat(path).is_ok_and(|stat| stat.st_uid == super::peer::own_user());
    match rustix::fs::access(path, rustix::fs::Access::WRITE_OK) {
        Ok(()) => true,
        Err(rustix::io::Errno::ROFS) => false,
        Err(_) => is_ours,
    }
}

/// Returns whether `folder` is owned by root and has the sticky bit, like `/tmp`. In such a folder, only root
/// can replace another user's entry.
pub fn is_sticky_root_folder(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|metadata| metadata.uid() == 0 && metadata.mode() & 0o1000 != 0)
}
