//! Tells public addresses from private ones, and from those of this machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use ipnet::{Ipv4Net, Ipv6Net};
use rustix::io::Errno;

use crate::platform::sandbox::host::PLACEHOLDER_RANGE;

const PRIVATE_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // This host
    v4([10, 0, 0, 0], 8),       // Private use
    v4([100, 64, 0, 0], 10),    // Carrier-grade NAT and VPNs
    v4([127, 0, 0, 0], 8),      // Loopback
    v4([168, 63, 129, 16], 32), // Azure's service for the machine itself
    v4([169, 254, 0, 0], 16),   // Link-local, with most clouds' metadata services
    v4([172, 16, 0, 0], 12),    // Private use
    v4([192, 0, 0, 0], 24),     // Protocol assignments
    v4([192, 0, 2, 0], 24),     // Documentation
    v4([192, 168, 0, 0], 16),   // Private use
    v4([198, 18, 0, 0], 15),    // Benchmarks
    v4([198, 51, 100, 0], 24),  // Documentation
    v4([203, 0, 113, 0], 24),   // Documentation
    v4([224, 0, 0, 0], 3),      // Multicast, reserved and broadcast
    PLACEHOLDER_RANGE,
];

const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
const PRIVATE_IN_GLOBAL_UNICAST: [Ipv6Net; 3] = [
    v6(0x2001, 0, 23),     // Protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // Documentation
    v6(0x3fff, 0, 20),     // Documentation
];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);
const SIX_TO_FOUR: Ipv6Net = v6(0x2002, 0, 16);

const fn v4([a, b, c, d]: [u8; 4], prefix_length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix_length)
}

const fn v6(first: u16, second: u16, prefix_length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix_length)
}

/// Returns whether an address belongs to the internet at large, to judge by its number alone.
pub fn is_public(address: IpAddr) -> bool {
    match embedded_ipv4(address).map_or(address, IpAddr::V4) {
        IpAddr::V4(address) => !PRIVATE_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address)
                && !PRIVATE_IN_GLOBAL_UNICAST.iter().any(|range| range.contains(&address))
        }
    }
}

/// Returns whether a connection to an address would reach this machine. An address that cannot be told
/// counts as this machine's.
pub fn is_own(address: IpAddr) -> bool {
    is_assigned_here(address) || embedded_ipv4(address).is_some_and(|inner| is_assigned_here(inner.into()))
}

/// Asks the kernel, which lets a socket bind only to an address of this machine. No packet is sent. Unlike a
/// list of interfaces, the answer covers local routes too, and needs no netlink socket.
fn is_assigned_here(address: IpAddr) -> bool {
    if address.is_loopback() || address.is_unspecified() {
        return true;
    }
    // With `ip_nonlocal_bind` any IPv4 address can be bound, but no route starts from a foreign one.
    let bound = UdpSocket::bind((address, 0)).and_then(|socket| socket.connect(socket.local_addr()?));
    let cause = bound.err().and_then(|cause| Errno::from_io_error(&cause));
    !matches!(cause, Some(Errno::ADDRNOTAVAIL | Errno::NETUNREACH | Errno::AFNOSUPPORT))
}

/// Returns the IPv4 address to which the kernel or a gateway would translate an IPv6 address.
fn embedded_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    if NAT64.contains(&address) {
        let [.., a, b, c, d] = address.octets();
        return Some(Ipv4Addr::new(a, b, c, d));
    }
    if SIX_TO_FOUR.contains(&address) {
        let [_, _, a, b, c, d, ..] = address.octets();
        return Some(Ipv4Addr::new(a, b, c, d));
    }
    address.to_ipv4_mapped()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_is_private_in_every_spelling() {
        #[rustfmt::skip]
        let addresses = [
            "0.0.0.0", "10.255.0.1", "100.100.100.200", "127.0.0.2", "169.254.169.254", "172.31.0.1",
            "192.168.1.1", "198.19.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1",
            "ff02::1", "::10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:7f00:1::",
            "2001::1",
        ];
        for address in addresses {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn the_neighbours_of_private_ranges_are_public() {
        for address in
            ["11.0.0.0", "172.32.0.0", "198.20.0.0", "2600::1", "::ffff:11.0.0.0", "64:ff9b::11.0.0.0"]
        {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn an_address_for_documentation_is_not_this_machine() {
        assert!(!is_own("203.0.113.77".parse().unwrap()));
    }

    #[test]
    fn loopback_is_this_machine_in_every_spelling() {
        for address in ["127.8.9.1", "0.0.0.0", "::", "::1"] {
            assert!(is_own(address.parse().unwrap()), "{address}");
        }
        assert_eq!(embedded_ipv4("64:ff9b::127.0.0.1".parse().unwrap()), Some(Ipv4Addr::LOCALHOST));
    }
}
