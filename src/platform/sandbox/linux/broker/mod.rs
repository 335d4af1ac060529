//! The broker: threads in the shim that decide the system calls which seccomp cannot judge by itself, because
//! that takes an address, a path or a process.
//!
//! The broker copies a call's arguments, judges the copy, and makes the call itself. So a server cannot change an
//! argument between the check and its use.

mod address;
mod call;
mod metadata;
mod signals;
mod sockets;
mod unix_sockets;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use super::channel::BrokerRules;
use crate::platform::accounts::{self, Account};
use crate::platform::sandbox::denial::Denial;
use crate::platform::sandbox::network::Network;
use crate::platform::sandbox::spec::Mechanism;
use call::Call;
use sockets::Sockets;
use unix_sockets::UnixSockets;

/// How many connections may be in the making at once. Each takes a thread, because `connect` can block.
const MAX_PENDING_CONNECTS: usize = 256;

pub struct Broker {
    sockets: Arc<Sockets>,
    writable: Vec<PathBuf>,
}

impl Broker {
    /// Starts serving. `descriptors` are those that came with `rules`.
    pub fn start(
        mechanism: Mechanism,
        rules: BrokerRules,
        descriptors: Vec<OwnedFd>,
        user: Option<Account>,
        network: Network,
        report: Arc<dyn Fn(Denial) + Send + Sync>,
    ) -> io::Result<()> {
        let mut descriptors = descriptors.into_iter();
        let listener = Arc::new(descriptors.next().ok_or(Errno::BADF)?);
        let relay = descriptors.next().ok_or(Errno::BADF)?;
        if let Some(resolver) = descriptors.next() {
            network.serve_dns(resolver.into())?;
        }
        let unix = UnixSockets { places: rules.socket_places, user, report };
        let sockets = Arc::new(Sockets::new(mechanism, relay.into(), network, unix)?);
        let broker = Self { sockets, writable: rules.writable };
        std::thread::Builder::new().spawn(move || {
            // Under Landlock the broker changes files for the server, so it must have no more rights than that has.
            if mechanism == Mechanism::Landlock && accounts::drop_capabilities().is_err() {
                return;
            }
            while let Some(call) = Call::next(&listener) {
                broker.serve(call);
            }
        })?;
        Ok(())
    }

    fn serve(&self, call: Call) {
        match call.number {
            libc::SYS_connect => self.connect_in_background(call),
            libc::SYS_listen => call.answer(self.sockets.listen(&call)),
            _ if signals::CALLS.contains(&call.number) => call.answer(signals::judge(&call)),
            _ => call.answer(metadata::change(&call, &self.writable)),
        }
    }

    fn connect_in_background(&self, call: Call) {
        let call = Arc::new(call);
        let (sockets, pending) = (self.sockets.clone(), call.clone());
        let connect = move || pending.answer(sockets.connect(&pending));
        if Arc::strong_count(&self.sockets) > MAX_PENDING_CONNECTS
            || std::thread::Builder::new().spawn(connect).is_err()
        {
            call.answer(Err(Errno::AGAIN.into()));
        }
    }
}
