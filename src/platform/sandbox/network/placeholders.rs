//! The addresses that stand for granted names inside the sandbox.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use ipnet::Ipv4AddrRange;

use crate::platform::sandbox::host::{HostName, PLACEHOLDER_RANGE};

/// The one placeholder that stands for no name, but for the HTTP proxy.
pub const PROXY: Ipv4Addr = Ipv4Addr::new(28, 18, 0, 1);
const FIRST: Ipv4Addr = Ipv4Addr::new(28, 18, 0, 2);
const MAX_NAMES: usize = 4096;

/// Remembers the names that were used last. An address is given out only once, so a client that kept the
/// address of a forgotten name cannot send one host's data to another.
pub struct Placeholders {
    /// The name that was used last comes first.
    names: VecDeque<(HostName, Ipv4Addr)>,
    unused: Ipv4AddrRange,
}

impl Placeholders {
    pub fn new() -> Self {
        Self { names: VecDeque::new(), unused: Ipv4AddrRange::new(FIRST, PLACEHOLDER_RANGE.broadcast()) }
    }

    /// Returns `None` for a new name once every address has been given out.
    pub fn address_for(&mut self, name: &HostName) -> Option<Ipv4Addr> {
        if let Some((_, address)) = self.find(|(known, _)| known == name) {
            return Some(*address);
        }
        let address = self.unused.next()?;
        self.names.truncate(MAX_NAMES - 1);
        self.names.push_front((name.clone(), address));
        Some(address)
    }

    pub fn name_for(&mut self, address: Ipv4Addr) -> Option<HostName> {
        self.find(|(_, known)| *known == address).map(|(name, _)| name.clone())
    }

    /// Finds an entry, and marks it as used last.
    fn find(&mut self, is_wanted: impl Fn(&(HostName, Ipv4Addr)) -> bool) -> Option<&(HostName, Ipv4Addr)> {
        let index = self.names.iter().position(is_wanted)?;
        let entry = self.names.remove(index)?;
        self.names.push_front(entry);
        self.names.front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: usize) -> HostName {
        HostName::parse(&format!("host{number}.example")).unwrap()
    }

    #[test]
    fn the_name_unused_for_longest_is_forgotten_and_its_address_is_not_given_out_again() {
        let mut table = Placeholders::new();
        let addresses: Vec<_> =
            (0..MAX_NAMES).map(|number| table.address_for(&name(number)).unwrap()).collect();
        assert_eq!(table.address_for(&name(0)), Some(addresses[0]));

        let newest = table.address_for(&name(MAX_NAMES)).unwrap();
        assert!(!addresses.contains(&newest));
        assert_eq!(table.name_for(addresses[0]), Some(name(0)));
        assert_eq!(table.name_for(addresses[1]), None);
        assert_eq!(table.name_for(PROXY), None);
    }

    #[test]
    fn known_names_still_resolve_when_the_addresses_have_run_out() {
        let mut table = Placeholders { names: VecDeque::new(), unused: Ipv4AddrRange::new(FIRST, FIRST) };
        assert_eq!(table.address_for(&name(0)), Some(FIRST));
        assert_eq!(table.address_for(&name(1)), None);
        assert_eq!(table.address_for(&name(0)), Some(FIRST));
    }
}
