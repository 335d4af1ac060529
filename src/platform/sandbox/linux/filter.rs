//! The seccomp filters: the system calls that a sandboxed program may not make, and those that the broker makes
//! on its behalf.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

// New system calls have one number on all architectures, and the libc crate does not name these for all.
pub const SYS_FCHMODAT2: i64 = 452;
const SYS_SETXATTRAT: i64 = 463;
const SYS_REMOVEXATTRAT: i64 = 466;
const SYS_FILE_SETATTR: i64 = 469;

/// What isolates the program besides seccomp. The less that does, the more the filters have to.
#[derive(Clone, Copy)]
pub enum Isolation {
    Namespaces,
    Landlock { limits_signals: bool },
}

/// A comparison of one argument, by its position, with a value.
type Condition = (u8, SeccompCmpOp, u32);

/// System calls by number. A call matches if all conditions of one of its cases hold, or if it has no cases.
#[derive(Default)]
struct Calls(BTreeMap<i64, Vec<Vec<Condition>>>);

/// Restricts this process and all that it starts. Returns the descriptor from which the broker reads their calls.
pub fn apply(isolation: Isolation) -> io::Result<OwnedFd> {
    let listener = install_with_listener(&to_broker(brokered(isolation).compile(SeccompAction::Trace(0))?))?;
    let absent =
        with_x32_absent(absent(isolation).compile(SeccompAction::Errno(libc::ENOSYS.cast_unsigned()))?);
    let denied = denied(isolation).compile(SeccompAction::Errno(libc::EACCES.cast_unsigned()))?;
    let mut programs = vec![absent, denied];
    if matches!(isolation, Isolation::Landlock { .. }) {
        let unsupported = SeccompAction::Errno(libc::EOPNOTSUPP.cast_unsigned());
        programs.push(attribute_changes().compile(unsupported)?);
    }
    for program in programs {
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(listener)
}

fn brokered(isolation: Isolation) -> Calls {
    let mut calls = Calls::default();
    calls.always(&[libc::SYS_connect, libc::SYS_listen]);
    let Isolation::Landlock { limits_signals } = isolation else { return calls };

    // Landlock does not cover a file's mode, owner or times.
    calls.always(&[libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2]);
    calls.always(&[libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat]);
    #[cfg(target_arch = "x86_64")]
    calls.always(&[libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown]);
    // A low limit on another process's CPU time would kill it.
    calls.when(libc::SYS_prlimit64, [(0, Ne, 0)]);
    if !limits_signals {
        calls.always(&[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill]);
        calls.always(&[libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
    }
    calls
}

/// Returns the calls that fail as they would on a kernel without them, which makes programs use another way.
fn absent(isolation: Isolation) -> Calls {
    let mut calls = Calls::default();
    // The operations of io_uring do not pass through seccomp.
    calls.always(&[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]);
    // The kernel's keyrings hold the user's secrets.
    calls.always(&[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
    calls.always(&[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog]);
    let Isolation::Landlock { limits_signals } = isolation else { return calls };

    // Without an IPC namespace, these reach the objects of the user's other programs.
    calls.always(&[
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_shmctl,
        libc::SYS_mq_open,
        libc::SYS_mq_unlink,
    ]);
    calls.always(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl]);
    calls.always(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl]);
    calls.always(&[SYS_SETXATTRAT, SYS_REMOVEXATTRAT, SYS_FILE_SETATTR]);
    #[cfg(target_arch = "x86_64")]
    calls.always(&[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat]);
    if !limits_signals {
        calls.always(&[libc::SYS_pidfd_send_signal]);
    }
    calls
}

fn denied(isolation: Isolation) -> Calls {
    let mut calls = Calls::default();
    // A newer supervisor would outrank the broker.
    calls.when(libc::SYS_seccomp, [has_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)]);
    // Some families, such as vsock, lead out of a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    calls.when(libc::SYS_socket, families.map(|family| is_not(0, family)));
    calls.when(libc::SYS_socketpair, [is_not(0, libc::AF_UNIX)]);
    // A Unix datagram socket can send to any path without connecting.
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            calls.when(call, [is(0, libc::AF_UNIX), is_socket_kind(kind)]);
        }
    }
    if let Isolation::Landlock { limits_signals } = isolation {
        deny_all_networking_but_tcp(&mut calls);
        if !limits_signals {
            deny_signals_for_io(&mut calls);
        }
    }
    calls
}

/// Returns the calls that change extended attributes, such as an access control list, which Landlock does not cover.
/// They fail as on a file system without attributes, so that `cp -p` and `sed -i` fall back to `chmod`.
fn attribute_changes() -> Calls {
    let mut calls = Calls::default();
    calls.always(&[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr]);
    calls.always(&[libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr]);
    calls
}

fn deny_all_networking_but_tcp(calls: &mut Calls) {
    const SOCK_PACKET: i32 = 10;
    for family in [libc::AF_INET, libc::AF_INET6] {
        let other_kinds = [
            libc::SOCK_DGRAM,
            libc::SOCK_RAW,
            libc::SOCK_RDM,
            libc::SOCK_SEQPACKET,
            libc::SOCK_DCCP,
            SOCK_PACKET,
        ];
        for kind in other_kinds {
            calls.when(libc::SYS_socket, [is(0, family), is_socket_kind(kind)]);
        }
        calls.when(libc::SYS_socket, [is(0, family), is_not(2, 0), is_not(2, libc::IPPROTO_TCP)]);
    }
    // Runtimes list the network interfaces through this one netlink protocol.
    calls.when(libc::SYS_socket, [is(0, libc::AF_NETLINK), is_not(2, libc::NETLINK_ROUTE)]);
    // TCP Fast Open connects without `connect`.
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        calls.when(call, [has_flag(flags, libc::MSG_FASTOPEN)]);
    }
}

/// Denies naming the process that gets a signal when a descriptor is ready.
fn deny_signals_for_io(calls: &mut Calls) {
    const F_SETOWN_EX: i32 = 15;
    const FIOSETOWN: i32 = 0x8901;
    const SIOCSPGRP: i32 = 0x8902;
    for command in [libc::F_SETOWN, F_SETOWN_EX] {
        calls.when(libc::SYS_fcntl, [is(1, command)]);
    }
    for request in [FIOSETOWN, SIOCSPGRP] {
        calls.when(libc::SYS_ioctl, [is(1, request)]);
    }
}

fn is(argument: u8, value: i32) -> Condition {
    (argument, Eq, value.cast_unsigned())
}

fn is_not(argument: u8, value: i32) -> Condition {
    (argument, Ne, value.cast_unsigned())
}

fn has_flag(argument: u8, flag: i32) -> Condition {
    (argument, MaskedEq(flag.cast_unsigned().into()), flag.cast_unsigned())
}

/// Compares the second argument of `socket`, whose higher bits are flags.
fn is_socket_kind(kind: i32) -> Condition {
    (1, MaskedEq(0xf), kind.cast_unsigned())
}

impl Calls {
    fn always(&mut self, numbers: &[i64]) {
        self.0.extend(numbers.iter().map(|&number| (number, Vec::new())));
    }

    fn when(&mut self, number: i64, conditions: impl IntoIterator<Item = Condition>) {
        self.0.entry(number).or_default().push(conditions.into_iter().collect());
    }

    /// Compiles a filter that takes `action` for these calls, and allows the others.
    fn compile(self, action: SeccompAction) -> io::Result<BpfProgram> {
        // The kernel reads only 32 bits of these arguments, so the other bits must not affect a comparison.
        let condition = |(argument, operator, value): Condition| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.into())
        };
        let rule = |case: Vec<Condition>| {
            SeccompRule::new(case.into_iter().map(condition).collect::<Result<_, _>>()?)
        };
        let compile = || -> Result<BpfProgram, BackendError> {
            let mut rules = BTreeMap::new();
            for (number, cases) in self.0 {
                rules.insert(number, cases.into_iter().map(rule).collect::<Result<_, _>>()?);
            }
            SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?
                .try_into()
        };
        compile().map_err(io::Error::other)
    }
}

const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

/// Turns a filter's action "trace" into "notify the supervisor", which seccompiler does not offer.
fn to_broker(mut program: BpfProgram) -> BpfProgram {
    for instruction in &mut program {
        if instruction.code == RETURN && instruction.k == libc::SECCOMP_RET_TRACE {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    program
}

/// Makes the calls of the x32 ABI fail. They pass the check of the architecture, but have other numbers.
fn with_x32_absent(program: BpfProgram) -> BpfProgram {
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let load_number =
        sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: 0 };
    let skip_unless_x32 = sock_filter {
        code: (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16,
        jt: 0,
        jf: 1,
        k: FIRST_X32_CALL,
    };
    let fail =
        sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned() };
    [load_number, skip_unless_x32, fail].into_iter().chain(program).collect()
}

#[expect(unsafe_code, reason = "seccompiler cannot install a filter that has a supervisor")]
fn install_with_listener(program: &BpfProgram) -> io::Result<OwnedFd> {
    let length = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        // SAFETY: `program` points to `length` instructions in the kernel's layout, which the kernel only reads.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: With the listener flag, the result is a new descriptor that nothing else owns.
            listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
        }
    };
    // The second flag, from Linux 5.19, keeps a signal from restarting a call that the broker is making.
    match install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
            install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
        }
        installed => installed,
    }
}
