//! Creates the user, mount, pid, IPC and network namespaces of one server.
//!
//! The user namespace belongs to the shim's user, also when the server runs as another. That lets the broker
//! inspect the server, and keeps that other user's processes from doing so.

mod init;
mod mount_plan;
mod mounts;

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use rustix::mount::MountPropagationFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::channel::{Channel, Failure, Message};
use super::fork::fork;
use crate::platform::accounts::Account;
pub use mount_plan::RESOLVER;
pub use mounts::mount_root;

/// Moves this fork of the shim into new namespaces, and starts their init process and then `run_server` in them.
/// The server is no child of the init process, so that the shim adopts it and learns how it ends.
pub fn create(channel: &Channel, from_shim: PipeReader, run_server: impl FnOnce()) {
    let create_all = || {
        unshare().map_err(Failure::unavailable("creating them"))?;
        let reply = channel.send(&Message::Unshared, &[]).and_then(|()| channel.receive());
        if let Some((Message::Failed(failure), _)) =
            reply.map_err(Failure::unavailable("mapping the user"))?
        {
            return Err(failure);
        }
        let init = fork(|| init::run(from_shim)).map_err(Failure::unavailable("starting a process"))?;
        let server = fork(run_server).map_err(Failure::unavailable("starting a process"))?;
        let forked = Message::Forked { init: init.as_raw_pid(), server: server.as_raw_pid() };
        channel.send(&forked, &[]).map_err(Failure::unavailable("reporting to the shim"))
    };
    if let Err(failure) = create_all() {
        channel.fail(failure);
    }
}

#[expect(unsafe_code, reason = "rustix marks `unshare` unsafe for a flag that is not used here")]
fn unshare() -> io::Result<()> {
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWNET;
    // SAFETY: Only `UnshareFlags::FILES` could take descriptors away from other threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Maps the shim's ids, and those of `user`, to themselves in the user namespace of `process`.
pub fn map_ids(process: Pid, user: Option<&Account>) -> io::Result<()> {
    let write =
        |file: &str, text: &str| std::fs::write(format!("/proc/{}/{file}", process.as_raw_pid()), text);
    let mut users = BTreeSet::from([rustix::process::geteuid().as_raw()]);
    let mut groups = BTreeSet::from([rustix::process::getegid().as_raw()]);
    match user {
        Some(user) => {
            users.insert(user.id);
            groups.extend(user.group_ids());
        }
        // The kernel demands this before a process without privileges maps its group.
        None => write("setgroups", "deny")?,
    }
    let identity = |ids: BTreeSet<u32>| ids.iter().map(|id| format!("{id} {id} 1\n")).collect::<String>();
    write("uid_map", &identity(users))?;
    write("gid_map", &identity(groups))
}

/// Keeps mounts from spreading between the host and the sandbox, and brings the loopback interface up. This fails
/// where a user namespace can be created but not used, as on Ubuntu.
pub fn detach_from_host() -> io::Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    bring_loopback_up()
}

fn bring_loopback_up() -> io::Result<()> {
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    configure_interface("lo", libc::SIOCSIFFLAGS, flags)?;
    // With no address but 127.0.0.1, glibc tells a program that asks for IPv4 alone that no name exists.
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data: [0; 14] };
    address.sa_data[2..6].copy_from_slice(&RESOLVER.ip().octets().map(|byte| byte as libc::c_char));
    configure_interface("lo:0", libc::SIOCSIFADDR, libc::__c_anonymous_ifr_ifru { ifru_addr: address })
}

#[expect(unsafe_code, reason = "no safe call configures a network interface")]
fn configure_interface(
    name: &str,
    request: libc::c_ulong,
    value: libc::__c_anonymous_ifr_ifru,
) -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut settings = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    for (place, byte) in settings.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: Both requests read one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as libc::Ioctl, &raw const settings) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
