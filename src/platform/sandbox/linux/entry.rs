//! The server's process from its fork to its exec: it restricts itself step by step, and then runs the program.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::channel::{BrokerRules, Channel, Failure, Message, SocketPlace};
use super::filter::{self, Isolation};
use super::launch::Launch;
use super::layout::Layout;
use super::{environment, file_rules, namespaces, requirements};
use crate::platform::accounts;

/// Runs the program, as the second process of new namespaces. Returns only after reporting a failure.
pub fn run_in_namespaces(launch: &mut Launch, channel: &Channel) {
    let Err(failure) = enter_namespaces(launch, channel);
    channel.fail(failure);
}

/// Runs the program under Landlock, with `temp` as its temp folder. Returns only after reporting a failure.
pub fn run_with_landlock(launch: &mut Launch, temp: &Path, channel: &Channel) {
    let Err(failure) = enter_landlock(launch, temp, channel);
    channel.fail(failure);
}

fn enter_namespaces(launch: &mut Launch, channel: &Channel) -> Result<Infallible, Failure> {
    namespaces::detach_from_host().map_err(Failure::unavailable("using the namespaces"))?;
    let layout = Layout::of(launch).map_err(Failure::Refused)?;
    let temp_folders = namespaces::mount_root(&layout).map_err(Failure::unavailable("mounting"))?;
    let resolver = UdpSocket::bind(namespaces::RESOLVER).map_err(Failure::unavailable("opening a port"))?;
    let rules = broker_rules(&layout, &temp_folders).map_err(Failure::unavailable("inspecting a mount"))?;
    drop_privileges(launch)?;
    file_rules::restrict_writes(&layout, &temp_folders, file_rules::abi(launch.spec))
        .map_err(Failure::unavailable("applying Landlock"))?;
    environment::set(launch, &layout, temp_folders.first().unwrap_or(&layout.private_home));
    run(launch, &layout, Isolation::Namespaces, rules, Some(resolver), channel)
}

fn enter_landlock(launch: &mut Launch, temp: &Path, channel: &Channel) -> Result<Infallible, Failure> {
    let abi = file_rules::abi(launch.spec);
    let layout = Layout::of(launch).map_err(Failure::Refused)?;
    file_rules::check_sufficient(&layout, abi).map_err(Failure::Unavailable)?;
    let temp = temp.canonicalize().map_err(Failure::unavailable("finding the temp folder"))?;
    let rules = broker_rules(&layout, std::slice::from_ref(&temp))
        .map_err(Failure::unavailable("inspecting a mount"))?;
    drop_privileges(launch)?;
    file_rules::restrict_all(&layout, &temp, abi).map_err(Failure::unavailable("Landlock failed"))?;
    environment::set(launch, &layout, &temp);
    environment::point_to_proxy(launch);
    let isolation = Isolation::Landlock { limits_signals: file_rules::limits_signals(abi) };
    run(launch, &layout, isolation, rules, None, channel)
}

fn broker_rules(layout: &Layout, temp_folders: &[PathBuf]) -> io::Result<BrokerRules> {
    let mut socket_places = Vec::new();
    for path in layout.socket_places().chain(temp_folders) {
        let mount = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id;
        socket_places.push(SocketPlace { path: path.clone(), mount });
    }
    Ok(BrokerRules { writable: layout.writable().chain(temp_folders).cloned().collect(), socket_places })
}

fn drop_privileges(launch: &Launch) -> Result<(), Failure> {
    let drop_all = || {
        // In a session of its own, the server cannot signal the shim's process group, or join it.
        rustix::process::setsid()?;
        if let Some(user) = launch.user {
            user.credentials().assume()?;
        }
        accounts::drop_capabilities()?;
        io::Result::Ok(rustix::thread::set_no_new_privs(true)?)
    };
    drop_all().map_err(Failure::unavailable("dropping privileges"))
}

/// Applies the seccomp filter, hands the broker what it needs, and runs the program.
fn run(
    launch: &mut Launch,
    layout: &Layout,
    isolation: Isolation,
    rules: BrokerRules,
    resolver: Option<UdpSocket>,
    channel: &Channel,
) -> Result<Infallible, Failure> {
    layout.link_into_private_home();
    let relay =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(Failure::unavailable("opening a port"))?;
    let notifications = filter::apply(isolation)
        .map_err(|cause| Failure::Refused(requirements::explain_seccomp_error(&cause)))?;
    let mut descriptors = vec![notifications.as_fd(), relay.as_fd()];
    descriptors.extend(resolver.as_ref().map(AsFd::as_fd));
    channel
        .send(&Message::Restricted(rules), &descriptors)
        .map_err(Failure::unavailable("starting the broker"))?;
    let cause = launch.command.current_dir(&layout.directory).exec();
    Err(Failure::Exec(cause.raw_os_error().unwrap_or(libc::EINVAL)))
}
