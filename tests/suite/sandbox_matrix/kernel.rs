//! Makes this machine's kernel look like another one, to one daemon and its descendants.

use std::collections::BTreeMap;
use std::process::Command;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserNamespaces {
    Allowed,
    /// A user namespace cannot be made, as in a container or with `user.max_user_namespaces = 0`.
    Denied,
    /// A user namespace can be made, but nothing can be mounted in it, as on Ubuntu 24.04.
    WithoutMounts,
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub user_namespaces: UserNamespaces,
    /// The highest Landlock ABI that the daemon uses. `None` leaves the machine's own.
    pub landlock_abi: Option<u32>,
}

const MOUNT_SYSCALLS: [i64; 7] = [
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    libc::SYS_fsopen,
    libc::SYS_fsmount,
    libc::SYS_pivot_root,
];

impl Kernel {
    pub const WITH_NAMESPACES: Self = Self { user_namespaces: UserNamespaces::Allowed, landlock_abi: None };
    /// The oldest kernel on which a sandbox works without namespaces.
    pub const OLDEST_FALLBACK: Self = Self { user_namespaces: UserNamespaces::Denied, landlock_abi: Some(3) };

    pub fn has_namespaces(self) -> bool {
        self.user_namespaces == UserNamespaces::Allowed
    }

    /// Starts a command that sees this kernel.
    pub fn start(self, command: &mut Command) -> RunningCommand {
        command.envs(self.landlock_abi.map(|abi| ("TEST_LANDLOCK_ABI", abi.to_string())));
        // A filter cannot be removed, and applies to one thread and to the processes that the thread starts.
        std::thread::scope(|scope| {
            let filtered = scope.spawn(|| {
                self.restrict_this_thread();
                RunningCommand::start(command)
            });
            filtered.join().unwrap()
        })
    }

    fn restrict_this_thread(self) {
        match self.user_namespaces {
            UserNamespaces::Allowed => {}
            UserNamespaces::Denied => {
                let flag = libc::CLONE_NEWUSER as u64;
                let has_flag =
                    SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag);
                let rules = vec![SeccompRule::new(vec![has_flag.unwrap()]).unwrap()];
                fail_with(libc::EPERM, [(libc::SYS_unshare, rules.clone()), (libc::SYS_clone, rules)].into());
                // A filter cannot read the flags of `clone3`. This error makes its callers use `clone`.
                fail_with(libc::ENOSYS, [(libc::SYS_clone3, Vec::new())].into());
            }
            UserNamespaces::WithoutMounts => {
                fail_with(libc::EACCES, MOUNT_SYSCALLS.map(|syscall| (syscall, Vec::new())).into());
            }
        }
    }
}

fn fail_with(errno: i32, syscalls: BTreeMap<i64, Vec<SeccompRule>>) {
    let refusal = SeccompAction::Errno(errno.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(syscalls, SeccompAction::Allow, refusal, architecture).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}
