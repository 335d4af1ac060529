//! Judges names and addresses by a sandbox's grants.

use std::net::{IpAddr, SocketAddr};

use super::address;
use crate::platform::sandbox::denial::{Denial, DenialReason};
use crate::platform::sandbox::host::{self, Host, HostName, LOCALHOST};
use crate::platform::sandbox::host_grant::{HostGrant, HostPattern};

/// The host and port that a server wants to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn denial(&self, reason: DenialReason) -> Denial {
        Denial { target: self.host.to_string(), port: Some(self.port), reason }
    }

    /// Returns the host and port as a URL has them.
    pub fn authority(&self) -> String {
        match &self.host {
            Host::Name(name) => format!("{}:{}", name.as_str(), self.port),
            Host::Address(address) => SocketAddr::new(*address, self.port).to_string(),
        }
    }
}

pub struct Policy {
    grants: Vec<HostGrant>,
    daemon_port: Option<u16>,
    /// Tells this machine's addresses. Tests replace it.
    is_own: fn(IpAddr) -> bool,
}

impl Policy {
    pub fn new(grants: Vec<HostGrant>, daemon_port: Option<u16>) -> Self {
        Self { grants, daemon_port, is_own: address::is_own }
    }

    /// Returns whether a name is granted on any port.
    pub fn may_resolve(&self, name: &HostName) -> bool {
        self.grants.iter().any(|grant| covers_name(&grant.hosts, name))
    }

    /// Judges what the server asked for. A name's addresses must then pass `check_resolved`.
    pub fn check(&self, destination: &Destination) -> Result<(), DenialReason> {
        let port = destination.port;
        let is_granted = match destination.host {
            Host::Name(ref name) => self.granted_on(port).any(|hosts| covers_name(hosts, name)),
            Host::Address(address) if self.reaches_daemon(address, port) => {
                return Err(DenialReason::DaemonPort);
            }
            // A placeholder that comes here stands for no name.
            Host::Address(address) if host::is_placeholder(address) => false,
            Host::Address(address) => {
                self.is_granted_as_such(address, port)
                    || (self.granted_on(port).any(|hosts| *hosts == HostPattern::Public)
                        && self.is_public(address))
            }
        };
        if is_granted { Ok(()) } else { Err(DenialReason::HostNotGranted) }
    }

    /// Judges an address to which a granted name resolved.
    pub fn check_resolved(&self, address: IpAddr, port: u16) -> Result<(), DenialReason> {
        if self.reaches_daemon(address, port) {
            return Err(DenialReason::DaemonPort);
        }
        if self.is_granted_as_such(address, port) || self.is_public(address) {
            return Ok(());
        }
        Err(DenialReason::PrivateAddress(address))
    }

    pub fn is_daemon_port(&self, port: u16) -> bool {
        self.daemon_port == Some(port)
    }

    fn reaches_daemon(&self, address: IpAddr, port: u16) -> bool {
        self.is_daemon_port(port) && (self.is_own)(address)
    }

    fn is_public(&self, address: IpAddr) -> bool {
        address::is_public(address) && !(self.is_own)(address)
    }

    fn is_granted_as_such(&self, address: IpAddr, port: u16) -> bool {
        self.granted_on(port).any(|hosts| match hosts {
            HostPattern::Localhost => LOCALHOST.contains(&address),
            HostPattern::Addresses(range) => range.contains(&address),
            HostPattern::Public | HostPattern::Name(_) | HostPattern::Subdomains(_) => false,
        })
    }

    fn granted_on(&self, port: u16) -> impl Iterator<Item = &HostPattern> {
        let grants = self.grants.iter().filter(move |grant| grant.port.is_none_or(|granted| granted == port));
        grants.map(|grant| &grant.hosts)
    }
}

fn covers_name(hosts: &HostPattern, name: &HostName) -> bool {
    match hosts {
        HostPattern::Public => true,
        HostPattern::Name(granted) => granted == name,
        HostPattern::Subdomains(domain) => {
            name.as_str().strip_suffix(domain.as_str()).is_some_and(|front| front.ends_with('.'))
        }
        HostPattern::Localhost | HostPattern::Addresses(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAEMON_PORT: u16 = 7000;
    const OWN_PUBLIC_ADDRESS: &str = "11.0.0.1";

    fn policy(grants: &[&str]) -> Policy {
        Policy {
            grants: grants.iter().map(|grant| grant.parse().unwrap()).collect(),
            daemon_port: Some(DAEMON_PORT),
            is_own: |address| address.is_loopback() || address.to_string() == OWN_PUBLIC_ADDRESS,
        }
    }

    fn check(grant: &str, host: &str, port: u16) -> Result<(), DenialReason> {
        policy(&[grant]).check(&Destination { host: Host::parse(host).unwrap(), port })
    }

    #[test]
    fn a_grant_covers_its_hosts_and_its_port() {
        for (grant, host, port) in [
            ("a.example", "A.Example.", 22),
            ("*.a.example:443", "x.y.a.example", 443),
            ("localhost:5432", "::1", 5432),
            ("localhost:5432", "::ffff:127.0.0.1", 5432),
            ("10.0.0.0/8", "10.9.8.7", 80),
            ("*", "any.example", 80),
            ("*", "11.0.0.2", 80),
            ("*", "11.0.0.2", DAEMON_PORT),
            (OWN_PUBLIC_ADDRESS, OWN_PUBLIC_ADDRESS, 80),
        ] {
            assert_eq!(check(grant, host, port), Ok(()), "{grant} {host} {port}");
        }
    }

    #[test]
    fn a_grant_covers_nothing_else() {
        for (grant, host, port) in [
            ("a.example", "x.a.example", 443),
            ("a.example:443", "a.example", 80),
            ("a.example", "11.0.0.2", 443),
            ("*.a.example", "a.example", 443),
            ("*.a.example", "evila.example", 443),
            ("*.a.example", "x.a.example.evil", 443),
            ("localhost", "127.0.0.2", 80),
            ("10.0.0.0/8", "db.example", 80),
            ("*", "localhost", 80),
            ("*", "169.254.169.254", 80),
            ("*", OWN_PUBLIC_ADDRESS, 80),
            ("0.0.0.0/0", "28.18.0.9", 80),
        ] {
            assert_eq!(check(grant, host, port), Err(DenialReason::HostNotGranted), "{grant} {host} {port}");
        }
    }

    #[test]
    fn a_name_leads_to_a_private_address_only_if_that_is_granted_too() {
        let policy = policy(&["*", "10.0.0.5:5432"]);
        assert_eq!(policy.check_resolved("11.0.0.2".parse().unwrap(), 443), Ok(()));
        assert_eq!(policy.check_resolved("10.0.0.5".parse().unwrap(), 5432), Ok(()));
        for address in ["10.0.0.5", "::1", OWN_PUBLIC_ADDRESS] {
            let address = address.parse().unwrap();
            assert_eq!(policy.check_resolved(address, 443), Err(DenialReason::PrivateAddress(address)));
        }
    }

    #[test]
    fn no_grant_opens_the_daemons_port_on_this_machine() {
        for host in ["127.0.0.1", "127.0.0.2", OWN_PUBLIC_ADDRESS] {
            assert_eq!(check(host, host, DAEMON_PORT), Err(DenialReason::DaemonPort));
            let resolved = policy(&["*", host]).check_resolved(host.parse().unwrap(), DAEMON_PORT);
            assert_eq!(resolved, Err(DenialReason::DaemonPort));
        }
    }
}
