//! The shim's side of starting a sandboxed server: it tries namespaces, then Landlock, and starts the broker.

use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustix::process::Pid;
use tempfile::TempDir;

use super::broker::Broker;
use super::channel::{BrokerRules, Channel, Failure, Message};
use super::launch::Launch;
use super::{entry, fork, namespaces, requirements};
use crate::platform::accounts::Account;
use crate::platform::own_process;
use crate::platform::sandbox::denial::Denial;
use crate::platform::sandbox::network::Network;
use crate::platform::sandbox::spec::{Mechanism, Spec};
use crate::platform::sandbox::start_error::StartError;

/// A server that runs in its sandbox. Keep this value until the server's last process has exited.
pub struct Running {
    pub pid: u32,
    pub mechanism: Mechanism,
    /// The pipe to the init process of the namespaces. Closing it kills every process in them.
    to_init: Option<PipeWriter>,
    /// The private temp folder, where no namespace provides one.
    _temp: Option<TempDir>,
}

impl Running {
    /// Lets the sandbox end as soon as the server's remaining descendants have.
    pub fn server_has_ended(&self) {
        if let Some(mut to_init) = self.to_init.as_ref() {
            // The write fails only if the init process is gone already.
            let _ = to_init.write_all(b"\n");
        }
    }
}

/// What the shim has learnt from the processes that set a sandbox up.
#[derive(Default)]
struct Setup {
    init: Option<Pid>,
    server: Option<Pid>,
    restricted: Option<(BrokerRules, Vec<OwnedFd>)>,
    failure: Option<Failure>,
}

/// A server's process that is restricted and runs its program, but has no broker yet.
struct Started {
    server: Pid,
    rules: BrokerRules,
    descriptors: Vec<OwnedFd>,
    to_init: Option<PipeWriter>,
    temp: Option<TempDir>,
}

/// Starts `command` in the sandbox that `spec` describes, as a child of this process. This process must be a
/// subreaper, and must not have started a thread yet.
pub fn start(
    spec: &Spec,
    command: Command,
    directory: &Path,
    user: Option<&Account>,
    report: Arc<dyn Fn(Denial) + Send + Sync>,
) -> Result<Running, StartError> {
    if directory.try_exists().is_ok_and(|exists| !exists) {
        return Err(StartError::Spawn(io::ErrorKind::NotFound.into()));
    }
    requirements::check_common().map_err(StartError::Refused)?;
    let mut launch = Launch { spec, command, directory, user };
    let (mechanism, started) = match with_namespaces(&mut launch) {
        Ok(started) => (Mechanism::Namespaces, started),
        Err(Failure::Unavailable(denied)) => match with_landlock(&mut launch) {
            Ok(started) => (Mechanism::Landlock, started),
            Err(Failure::Unavailable(reason)) => {
                return Err(StartError::Refused(requirements::explain_neither_mechanism(&denied, &reason)));
            }
            Err(failure) => return Err(start_error(failure)),
        },
        Err(failure) => return Err(start_error(failure)),
    };

    let Started { server, rules, descriptors, to_init, temp } = started;
    // The server has its own limit by now, and each relayed connection takes two descriptors here.
    own_process::set_open_files_limit(u64::MAX);
    let network = Network::new(spec, report.clone());
    if let Err(cause) = Broker::start(mechanism, rules, descriptors, user.cloned(), network, report) {
        let _ = rustix::process::kill_process_group(server, rustix::process::Signal::KILL);
        return Err(StartError::Spawn(cause));
    }
    Ok(Running { pid: server.as_raw_pid().unsigned_abs(), mechanism, to_init, _temp: temp })
}

fn with_namespaces(launch: &mut Launch) -> Result<Started, Failure> {
    let (ours, theirs) = Channel::pair().map_err(Failure::unavailable("making a socket"))?;
    let (from_shim, to_init) = io::pipe().map_err(Failure::unavailable("making a pipe"))?;
    let first_fork = fork::fork(|| {
        namespaces::create(&theirs, from_shim, || entry::run_in_namespaces(launch, &theirs));
    })
    .map_err(Failure::unavailable("starting a process"))?;
    drop(theirs);

    let setup = Setup::follow(&ours, || namespaces::map_ids(first_fork, launch.user));
    // When the first fork has exited, its two children are ours.
    fork::wait_for(first_fork);
    setup.finish(Some(to_init), None)
}

fn with_landlock(launch: &mut Launch) -> Result<Started, Failure> {
    if launch.user.is_some() || launch.spec.hides_processes {
        return Err(Failure::Unavailable("Landlock alone cannot keep users' processes apart".to_owned()));
    }
    requirements::check_without_namespaces().map_err(Failure::Unavailable)?;
    let temp = tempfile::Builder::new()
        .prefix("mcp-sandbox-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .map_err(Failure::unavailable("making a temp folder"))?;
    let (ours, theirs) = Channel::pair().map_err(Failure::unavailable("making a socket"))?;
    let server = fork::fork(|| entry::run_with_landlock(launch, temp.path(), &theirs))
        .map_err(Failure::unavailable("starting a process"))?;
    drop(theirs);
    Setup { server: Some(server), ..Setup::follow(&ours, || Ok(())) }.finish(None, Some(temp))
}

impl Setup {
    /// Reads messages until the server's program runs, or the setup has failed.
    fn follow(channel: &Channel, map_ids: impl Fn() -> io::Result<()>) -> Self {
        let mut setup = Self::default();
        while let Ok(Some((message, descriptors))) = channel.receive() {
            match message {
                Message::Unshared => match map_ids() {
                    Ok(()) => drop(channel.send(&Message::Mapped, &[])),
                    Err(cause) => channel.fail(Failure::unavailable("mapping the user")(cause)),
                },
                Message::Forked { init, server } => {
                    setup.init = Pid::from_raw(init);
                    setup.server = Pid::from_raw(server);
                }
                Message::Restricted(rules) => setup.restricted = Some((rules, descriptors)),
                Message::Failed(failure) => setup.failure = Some(failure),
                Message::Mapped => {}
            }
        }
        setup
    }

    fn finish(self, to_init: Option<PipeWriter>, temp: Option<TempDir>) -> Result<Started, Failure> {
        if let (Some(server), Some((rules, descriptors)), None) =
            (self.server, self.restricted, &self.failure)
        {
            return Ok(Started { server, rules, descriptors, to_init, temp });
        }
        drop(to_init);
        // An init process can exit only after the other processes of its namespace were reaped.
        for process in [self.server, self.init].into_iter().flatten() {
            let _ = rustix::process::kill_process(process, rustix::process::Signal::KILL);
            fork::wait_for(process);
        }
        Err(self.failure.unwrap_or_else(|| Failure::Unavailable("the setup was killed".to_owned())))
    }
}

fn start_error(failure: Failure) -> StartError {
    match failure {
        Failure::Unavailable(reason) | Failure::Refused(reason) => StartError::Refused(reason),
        Failure::Exec(number) => StartError::Spawn(io::Error::from_raw_os_error(number)),
    }
}
