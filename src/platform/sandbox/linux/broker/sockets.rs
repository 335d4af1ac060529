//! Makes a sandboxed program's `connect` and `listen` calls.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, sockopt};

use super::address::RawAddress;
use super::call::{Call, Reply};
use super::unix_sockets::UnixSockets;
use crate::platform::sandbox::network::Network;
use crate::platform::sandbox::spec::Mechanism;
use crate::util::sync::Mutex;

const DNS_PORT: u16 = 53;
/// How long a connection over loopback may take to arrive.
const ARRIVAL_TIMEOUT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

pub struct Sockets {
    mechanism: Mechanism,
    /// The socket through which connections reach the relay. The lock lets one connection through at a time, and
    /// any other that arrives is dropped. So nobody can use the relay but through the broker.
    relay: Mutex<TcpListener>,
    network: Network,
    unix: UnixSockets,
    /// The ports on which the sandbox itself has listened, inside its network namespace.
    own_ports: Mutex<HashSet<u16>>,
}

impl Sockets {
    pub fn new(
        mechanism: Mechanism,
        relay: TcpListener,
        network: Network,
        unix: UnixSockets,
    ) -> io::Result<Self> {
        relay.set_nonblocking(true)?;
        Ok(Self { mechanism, relay: Mutex::new(relay), network, unix, own_ports: Mutex::default() })
    }

    pub fn listen(&self, call: &Call) -> io::Result<Reply> {
        let socket = call.descriptor(0)?;
        let is_unix = sockopt::socket_domain(&socket)? == AddressFamily::UNIX;
        match self.mechanism {
            Mechanism::Namespaces if is_unix => return Ok(Reply::Proceed),
            // A port would be open to the machine's network, and an abstract name to all its processes.
            Mechanism::Landlock if !is_unix || !has_path(&socket) => return Err(Errno::ACCESS.into()),
            _ => rustix::net::listen(&socket, call.int(1))?,
        }
        if let Ok(port) = local_port(&socket) {
            self.own_ports.lock().insert(port);
        }
        Ok(Reply::Done)
    }

    /// Connects the caller's socket. Call this on a thread that ends afterwards, since it may change its user.
    pub fn connect(&self, call: &Call) -> io::Result<Reply> {
        let socket = call.descriptor(0)?;
        let address = RawAddress::of_connect(call)?;
        let family = sockopt::socket_domain(&socket)?;
        let is_stream = sockopt::socket_type(&socket)? == SocketType::STREAM;
        match (family, address.path(), address.internet()) {
            (AddressFamily::UNIX, Some(path), _) => self.unix.connect(call, &socket, path)?,
            (AddressFamily::INET | AddressFamily::INET6, _, Some(destination))
                if is_stream && !self.is_own(destination) =>
            {
                self.connect_through_relay(&socket, destination)?;
            }
            // Whatever else the address names is inside the network namespace.
            _ if self.mechanism == Mechanism::Namespaces => address.connect(&socket)?,
            _ => return Err(Errno::ACCESS.into()),
        }
        Ok(Reply::Done)
    }

    fn is_own(&self, destination: SocketAddr) -> bool {
        let is_local = destination.ip().is_loopback() || destination.ip().is_unspecified();
        is_local && self.own_ports.lock().contains(&destination.port())
    }

    fn connect_through_relay(&self, socket: &OwnedFd, destination: SocketAddr) -> io::Result<()> {
        // Some programs repeat a `connect` to learn whether it has finished.
        if rustix::net::getpeername(socket).is_ok() {
            return Err(Errno::ISCONN.into());
        }
        let route = if self.mechanism == Mechanism::Landlock && destination.port() == DNS_PORT {
            self.network.dns_route()
        } else {
            self.network.admit(destination).ok_or(Errno::ACCESS)?
        };
        let relay = self.relay.lock();
        while relay.accept().is_ok() {}
        let connected = connect_to_loopback(socket, relay.local_addr()?.port());
        if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            self.network.carry(accept_from(&relay, socket)?, route);
        }
        Ok(connected?)
    }
}

fn connect_to_loopback(socket: &OwnedFd, port: u16) -> Result<(), Errno> {
    if sockopt::socket_domain(socket)? == AddressFamily::INET {
        return rustix::net::connect(socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    }
    if sockopt::ipv6_v6only(socket)? {
        sockopt::set_ipv6_v6only(socket, false)?;
    }
    rustix::net::connect(socket, &SocketAddr::from((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), port)))
}

/// Accepts the connection that `client` has just made.
fn accept_from(listener: &TcpListener, client: &OwnedFd) -> io::Result<TcpStream> {
    let expected = SocketAddr::try_from(rustix::net::getsockname(client)?)?;
    while rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&ARRIVAL_TIMEOUT))? > 0 {
        let (stream, peer) = listener.accept()?;
        if peer == SocketAddr::new(expected.ip().to_canonical(), expected.port()) {
            return Ok(stream);
        }
    }
    Err(Errno::TIMEDOUT.into())
}

fn has_path(socket: &OwnedFd) -> bool {
    let address = rustix::net::getsockname(socket).and_then(SocketAddrUnix::try_from);
    address.is_ok_and(|address| address.path_bytes().is_some_and(|path| !path.is_empty()))
}

fn local_port(socket: &OwnedFd) -> io::Result<u16> {
    Ok(SocketAddr::try_from(rustix::net::getsockname(socket)?)?.port())
}
