//! A connection that the sandbox refused.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::host::{self, Host};
use super::host_grant::HostGrant;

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
    /// The host is granted, but the relay could not carry the connection, because of the user's upstream proxy
    /// or a limit. The text is ours, and says why in a clause such as "the proxy in HTTPS_PROXY answered 407".
    NotRelayed(String),
}

impl Denial {
    /// Returns the network grant that would lift this denial, if one would. The grant names one host and never
    /// a pattern, whatever the server chose as the target. Its text has no character that is special to a
    /// shell, except for the brackets around an IPv6 address.
    pub fn grant(&self) -> Option<HostGrant> {
        let host = match &self.reason {
            DenialReason::HostNotGranted => match Host::parse(&self.target)? {
                Host::Address(address) if host::is_placeholder(address) => return None,
                host => host,
            },
            DenialReason::PrivateAddress(address) => Host::Address(address.to_canonical()),
            DenialReason::DaemonPort | DenialReason::SocketNotGranted | DenialReason::NotRelayed(_) => {
                return None;
            }
        };
        (self.port != Some(0)).then(|| HostGrant::of_host(host, self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(target: &str, port: Option<u16>, reason: DenialReason) -> Option<String> {
        Denial { target: target.to_owned(), port, reason }.grant().map(String::from)
    }

    #[test]
    fn the_grant_names_what_was_missing() {
        let missing = |target, port| grant(target, port, DenialReason::HostNotGranted).unwrap();
        assert_eq!(missing("api.example.com", None), "api.example.com");
        assert_eq!(missing("::1", Some(5432)), "localhost:5432");
        assert_eq!(missing("fd00::1", Some(22)), "[fd00::1]:22");
        let private = DenialReason::PrivateAddress([10, 0, 0, 5].into());
        assert_eq!(grant("db.example.com", Some(5432), private).unwrap(), "10.0.0.5:5432");
    }

    #[test]
    fn a_server_cannot_have_a_wide_or_useless_grant_suggested() {
        for target in ["*", "*.com", "0.0.0.0/0", "a.com; id", "--help", "127.1", "28.18.0.9", ""] {
            assert_eq!(grant(target, None, DenialReason::HostNotGranted), None, "{target}");
        }
        assert_eq!(grant("a.com", Some(0), DenialReason::HostNotGranted), None);
        assert_eq!(grant("127.0.0.1", Some(7000), DenialReason::DaemonPort), None);
    }
}
