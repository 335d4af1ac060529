//! One entry of a sandbox's network allowlist.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;

use super::host::{Host, HostName, LOCALHOST};

const NOT_A_HOST: &str = "is not a host. Write a name, *.domain, *, an IP address or a CIDR range, with an \
                          optional port, as in api.example.com:443";

/// A set of hosts and optionally a port. Two spellings of one grant are equal, and are displayed alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostGrant {
    pub(super) hosts: HostPattern,
    /// `None` grants every port.
    pub(super) port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum HostPattern {
    /// `*`: every name and every public address.
    Public,
    /// `localhost`: 127.0.0.1 and ::1.
    Localhost,
    Name(HostName),
    /// `*.domain`: the names below a domain at any depth, but not the domain itself.
    Subdomains(HostName),
    /// A CIDR range, or a single address.
    Addresses(IpNet),
}

impl HostGrant {
    /// Returns the grant of one host. Both addresses of `localhost` give that name.
    pub(super) fn of_host(host: Host, port: Option<u16>) -> Self {
        let hosts = match host {
            Host::Name(name) => HostPattern::Name(name),
            Host::Address(address) if LOCALHOST.contains(&address) => HostPattern::Localhost,
            Host::Address(address) => HostPattern::Addresses(address.into()),
        };
        Self { hosts, port }
    }
}

impl FromStr for HostGrant {
    /// Why the text is no grant, as the rest of a sentence that begins with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).map_err(|problem| match grant_for_url(text) {
            Some(grant) => format!("is a URL, but a grant is a host with an optional port. Write {grant}"),
            None => problem,
        })
    }
}

fn parse(text: &str) -> Result<HostGrant, String> {
    let (hosts, port) = split_port(text).ok_or(NOT_A_HOST)?;
    let hosts = parse_pattern(hosts)?;
    let port = port.map(parse_port).transpose()?;
    Ok(HostGrant { hosts, port })
}

/// Returns the grant that was probably meant by a URL, or by a host with a path.
fn grant_for_url(text: &str) -> Option<HostGrant> {
    let url = if text.contains("://") {
        Url::parse(text).ok()?
    } else {
        let (_, path) = text.split_once('/')?;
        if path.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        Url::parse(&format!("unknown://{text}")).ok()?
    };
    let grant = parse(url.host_str()?).ok()?;
    Some(HostGrant { port: url.port_or_known_default().filter(|port| *port != 0), ..grant })
}

/// Splits off the port, and takes the brackets off an IPv6 address or range.
fn split_port(text: &str) -> Option<(&str, Option<&str>)> {
    if let Some(rest) = text.strip_prefix('[') {
        let (hosts, rest) = rest.split_once(']').filter(|(hosts, _)| is_ipv6(hosts))?;
        return if rest.is_empty() {
            Some((hosts, None))
        } else {
            Some((hosts, Some(rest.strip_prefix(':')?)))
        };
    }
    match text.split_once(':') {
        Some((hosts, port)) if !is_ipv6(text) => Some((hosts, Some(port))),
        _ => Some((text, None)),
    }
}

fn is_ipv6(text: &str) -> bool {
    let address = text.split_once('/').map_or(text, |(address, _)| address);
    address.parse::<Ipv6Addr>().is_ok()
}

fn parse_port(text: &str) -> Result<u16, String> {
    if text.contains(':') {
        return Err(format!("{NOT_A_HOST} or [2001:db8::1]:443"));
    }
    parse_decimal(text).filter(|port| *port != 0).ok_or_else(|| {
        "has an invalid port. Write one number from 1 to 65535, or no port to grant them all".to_owned()
    })
}

/// Parses a number that has no sign and no leading zero.
fn parse_decimal<T: FromStr + ToString>(text: &str) -> Option<T> {
    text.parse().ok().filter(|number: &T| number.to_string() == text)
}

fn parse_pattern(text: &str) -> Result<HostPattern, String> {
    if text == "*" {
        return Ok(HostPattern::Public);
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(HostPattern::Addresses(address.to_canonical().into()));
    }
    if let Some((address, prefix_length)) = text.split_once('/') {
        return parse_range(address, prefix_length).map(HostPattern::Addresses);
    }
    if let Some(domain) = text.strip_prefix("*.") {
        return parse_name(domain).map(HostPattern::Subdomains);
    }
    let name = parse_name(text)?;
    Ok(if name.as_str() == "localhost" { HostPattern::Localhost } else { HostPattern::Name(name) })
}

fn parse_range(address: &str, prefix_length: &str) -> Result<IpNet, String> {
    let address: IpAddr = address.parse().map_err(|_| NOT_A_HOST)?;
    if address != address.to_canonical() {
        return Err("is a range of IPv4 addresses in IPv6 form. Write it as in 10.0.0.0/8".to_owned());
    }
    let range = parse_decimal(prefix_length)
        .and_then(|length| IpNet::new(address, length).ok())
        .ok_or("has an invalid prefix length. Write a range as in 10.0.0.0/8:5432 or [fd00::/8]:5432")?;
    if range != range.trunc() {
        let whole = range.trunc();
        return Err(format!(
            "does not begin its range. Write {whole} for the range, or {address} for one host"
        ));
    }
    Ok(range)
}

fn parse_name(text: &str) -> Result<HostName, String> {
    if text.contains('*') {
        return Err(
            "has a misplaced *. Write * alone, or in front of a domain as in *.example.com".to_owned()
        );
    }
    // The parser for URLs, which applies IDNA, would also decode percent escapes.
    if text.contains('%') {
        return Err(NOT_A_HOST.to_owned());
    }
    match url::Host::parse(text) {
        Ok(url::Host::Domain(ascii)) => HostName::parse(&ascii).ok_or_else(|| NOT_A_HOST.to_owned()),
        Ok(url::Host::Ipv4(_)) => Err("is neither a name nor a plain IP address. Write an address as four \
                                       decimal numbers, and a range as in 10.0.0.0/8"
            .to_owned()),
        Ok(url::Host::Ipv6(_)) | Err(_) => Err(NOT_A_HOST.to_owned()),
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public => f.write_str("*"),
            Self::Localhost => f.write_str("localhost"),
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Subdomains(domain) => write!(f, "*.{}", domain.as_str()),
            Self::Addresses(range) if range.prefix_len() == range.max_prefix_len() => range.addr().fmt(f),
            Self::Addresses(range) => range.fmt(f),
        }
    }
}

impl fmt::Display for HostGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.hosts, self.port) {
            (hosts, None) => hosts.fmt(f),
            (hosts @ HostPattern::Addresses(IpNet::V6(_)), Some(port)) => write!(f, "[{hosts}]:{port}"),
            (hosts, Some(port)) => write!(f, "{hosts}:{port}"),
        }
    }
}

impl TryFrom<String> for HostGrant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|problem| format!("{text:?} {problem}"))
    }
}

impl From<HostGrant> for String {
    fn from(grant: HostGrant) -> Self {
        grant.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_displayed_in_its_normal_form_which_parses_to_the_same_grant() {
        for (text, normal) in [
            ("API.Example.com.", "api.example.com"),
            ("*.Example.org.:443", "*.example.org:443"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("my_db:5432", "my_db:5432"),
            ("*", "*"),
            ("*:443", "*:443"),
            ("LOCALHOST.:5432", "localhost:5432"),
            ("10.0.0.1/32", "10.0.0.1"),
            ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
            ("[::1]", "::1"),
            ("[2001:DB8:0::1]:443", "[2001:db8::1]:443"),
            ("fd00::/8", "fd00::/8"),
            ("[fd00::/8]:22", "[fd00::/8]:22"),
            ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
        ] {
            let grant: HostGrant = text.parse().unwrap();
            assert_eq!(grant.to_string(), normal);
            assert_eq!(normal.parse(), Ok(grant));
        }
    }

    #[test]
    fn what_is_not_plainly_a_host_is_refused() {
        let long_label = format!("{}.com", "a".repeat(64));
        let long_name = "abcdefg.".repeat(32) + "com";
        #[rustfmt::skip]
        let texts = [
            "", ".", ":443", " a.com", "a.com\n", "a.com,b.com", "a..com", "a.com..", ".a.com", "-a.com",
            "evil.com\0.a.com", "a%2ecom", "me@a.com", "$(id).com", "*a.com", "a.*.com", "*.", "*.*", "＊.a.com",
            "a.com:", "a.com:0", "a.com:65536", "a.com:+80", "a.com:080", "a.com:*", "a.com:80-90", "a.com:1:2",
            "127.1", "2130706433", "0x7f.0.0.1", "010.0.0.1", "1.2.3.4.", "1.2.3.4.5", "１.２.３.４", "*.0.0.1",
            "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/08", "010.0.0.0/8", "a.com/8", "::ffff:10.0.0.0/104",
            "[a.com]", "[10.0.0.1]", "[::1", "[::1]80", "fe80::1%eth0", &long_label, &long_name,
        ];
        for text in texts {
            assert!(text.parse::<HostGrant>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn an_error_shows_the_grant_that_was_meant() {
        for (text, advice) in [
            ("https://API.example.com/v1?key=1", "Write api.example.com:443"),
            ("postgres://me:secret@localhost:5432/db", "Write localhost:5432"),
            ("https://*.example.com", "Write *.example.com:443"),
            ("http://[::1]:8080", "Write [::1]:8080"),
            ("example.com/api", "Write example.com"),
            ("10.1.2.3/8", "Write 10.0.0.0/8 for the range, or 10.1.2.3 for one host"),
        ] {
            let problem = text.parse::<HostGrant>().unwrap_err();
            assert!(problem.ends_with(advice), "{text} {problem}");
        }
    }

    #[test]
    fn deserialising_validates() {
        let grant: HostGrant = serde_json::from_str(r#""Example.com:443""#).unwrap();
        assert_eq!(serde_json::to_string(&grant).unwrap(), r#""example.com:443""#);
        assert!(serde_json::from_str::<HostGrant>(r#""example.com:0""#).is_err());
    }
}
