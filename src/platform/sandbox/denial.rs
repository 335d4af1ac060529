//! A connection that the sandbox refused.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    /// A host name, an IP address without brackets, or the path of a Unix socket. The server chose it, so it
    /// is outside text.
    pub target: String,
    /// The port, unless only a name was looked up or the target is a socket.
    pub port: Option<u16>,
    pub reason: DenialReason,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DenialReason {
    /// No grant covers the host and port.
    HostNotGranted,
    /// The name is granted, but resolves to this private address, which is not.
    PrivateAddress(IpAddr),
    /// The port is the daemon's own, which no grant opens.
    DaemonPort,
    /// The target is a Unix socket outside the sandbox. A `write` grant of the socket itself opens it.
    SocketNotGranted,
}
