//! The host that a connection is for, in the one spelling that grants are compared with.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

const MAX_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

/// The addresses that stand for names inside a sandbox. No packet to them leaves the sandbox.
///
/// Many servers refuse a name that resolves to a private or reserved address, so these must look public. They are
/// part of a block of the US Department of Defense, which offers no public service there.
pub const PLACEHOLDER_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(28, 18, 0, 0), 15);

/// The addresses that the name `localhost` stands for.
pub const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Name(HostName),
    /// An IP address. An IPv4 address that was mapped into IPv6 is held as IPv4.
    Address(IpAddr),
}

impl Host {
    /// Parses an ASCII name or an IP address without brackets. `localhost` gives its IPv4 address.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = HostName::parse(text)?;
        if name.as_str() == "localhost" {
            return Some(Self::Address(Ipv4Addr::LOCALHOST.into()));
        }
        Some(Self::Name(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A DNS name in lower case and without a trailing dot. It consists of letters, digits, hyphens, underscores
/// and dots, and no resolver can take it for a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(Box<str>);

impl HostName {
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        // A command would take a name with a leading hyphen for a flag.
        let is_valid = name.len() <= MAX_NAME_LENGTH
            && !name.starts_with('-')
            && name.split('.').all(is_label)
            && !name.rsplit('.').next().is_some_and(is_number);
        is_valid.then(|| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_label(label: &str) -> bool {
    (1..=MAX_LABEL_LENGTH).contains(&label.len())
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// `getaddrinfo` reads `2130706433`, `127.1` and `0x7f.0x1` as addresses.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

pub fn is_placeholder(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if PLACEHOLDER_RANGE.contains(&address))
}
