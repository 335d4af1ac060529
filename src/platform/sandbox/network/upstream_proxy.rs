//! Chooses the user's upstream proxy for a connection, and opens a tunnel through it.
//!
//! No message here contains a proxy's URL, which may hold a password, or any text that a proxy sent.

use std::collections::BTreeMap;
use std::io;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::policy::Destination;
use super::{http_head, socks};

/// The user's proxy variables.
pub struct ProxyVariables(pub BTreeMap<String, String>);

impl ProxyVariables {
    /// Returns the proxy for a destination, or `None` if the connection is direct. A variable that applies but
    /// cannot be used is an error, so that no connection bypasses the proxy.
    pub fn proxy_for(&self, destination: &Destination) -> Result<Option<UpstreamProxy>, String> {
        // The relay sees no URL, so the port has to tell the scheme.
        let candidates: &[&'static str] = match destination.port {
            80 => &["HTTP_PROXY", "ALL_PROXY"],
            443 => &["HTTPS_PROXY", "ALL_PROXY"],
            _ => &["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"],
        };
        match candidates.iter().find_map(|variable| Some((*variable, self.get(variable)?))) {
            Some((variable, url)) if !self.is_exempt(destination) => {
                UpstreamProxy::parse(variable, url).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The lower-case spelling wins, as it does for curl.
    fn get(&self, variable: &str) -> Option<&str> {
        let spellings = [variable.to_lowercase(), variable.to_owned()];
        spellings
            .iter()
            .filter_map(|name| self.0.get(name))
            .map(|value| value.trim())
            .find(|value| !value.is_empty())
    }

    fn is_exempt(&self, destination: &Destination) -> bool {
        let Some(exempt) = self.get("NO_PROXY") else { return false };
        let Ok(url) = format!("http://{}", destination.authority()).parse::<Uri>() else { return false };
        // The matcher applies `*` only to names.
        exempt == "*" || Matcher::builder().all("proxy.invalid").no(exempt).build().intercept(&url).is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Http,
    /// SOCKS 5 with addresses, which the client resolves.
    Socks5,
    /// SOCKS 5 with names, which the proxy resolves.
    Socks5h,
}

pub struct UpstreamProxy {
    variable: &'static str,
    protocol: Protocol,
    url: Intercept,
}

impl UpstreamProxy {
    fn parse(variable: &'static str, url: &str) -> Result<Self, String> {
        let unusable = || format!("{variable} is not an http://, socks5:// or socks5h:// proxy");
        let matcher = Matcher::builder().all(url).build();
        let url = matcher.intercept(&Uri::from_static("http://any.invalid")).ok_or_else(unusable)?;
        let protocol = match url.uri().scheme_str() {
            Some("http") => Protocol::Http,
            Some("socks5") => Protocol::Socks5,
            Some("socks5h") => Protocol::Socks5h,
            _ => return Err(unusable()),
        };
        Ok(Self { variable, protocol, url })
    }

    pub fn resolves_names(&self) -> bool {
        self.protocol != Protocol::Socks5
    }

    /// Describes a failure of this proxy, as a clause.
    pub fn describe_failure(&self, cause: &io::Error) -> String {
        format!("the proxy in {} failed: {cause}", self.variable)
    }

    pub async fn open_tunnel(&self, destination: &Destination) -> io::Result<TcpStream> {
        let default_port = if self.protocol == Protocol::Http { 80 } else { 1080 };
        let host = self.url.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let mut stream =
            TcpStream::connect((host, self.url.uri().port_u16().unwrap_or(default_port))).await?;
        match self.protocol {
            Protocol::Http => self.request_http_tunnel(&mut stream, destination).await?,
            Protocol::Socks5 | Protocol::Socks5h => {
                socks::request_tunnel(&mut stream, destination, self.url.raw_auth()).await?;
            }
        }
        Ok(stream)
    }

    async fn request_http_tunnel(&self, stream: &mut TcpStream, destination: &Destination) -> io::Result<()> {
        let authority = destination.authority();
        let mut request = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n");
        if let Some(credentials) = self.url.basic_auth().and_then(|value| value.to_str().ok()) {
            request += &format!("Proxy-Authorization: {credentials}\r\n");
        }
        request += "\r\n";
        stream.write_all(request.as_bytes()).await?;
        match status_of(&http_head::read(stream).await?) {
            Some(200..300) => Ok(()),
            Some(status) => Err(io::Error::other(format!("it answered CONNECT with status {status}"))),
            None => Err(io::Error::other("its reply is not HTTP")),
        }
    }
}

fn status_of(head: &[u8]) -> Option<u16> {
    let mut headers = [httparse::EMPTY_HEADER; http_head::MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(head).ok()?;
    response.code
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::sandbox::host::Host;

    /// Returns the host of the proxy that is chosen.
    fn choose(variables: &[(&str, &str)], host: &str, port: u16) -> Result<Option<String>, String> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let proxy =
            ProxyVariables(variables).proxy_for(&Destination { host: Host::parse(host).unwrap(), port })?;
        Ok(proxy.map(|proxy| proxy.url.uri().host().unwrap().to_owned()))
    }

    #[test]
    fn the_port_chooses_the_variable() {
        let variables = [
            ("HTTP_PROXY", "upper:1"),
            ("http_proxy", "plain:1"),
            ("HTTPS_PROXY", "tls:1"),
            ("all_proxy", "all:1"),
        ];
        for (port, proxy) in [(80, "plain"), (443, "tls"), (5432, "all")] {
            assert_eq!(choose(&variables, "a.example", port), Ok(Some(proxy.to_owned())));
        }
        assert_eq!(choose(&variables[..3], "a.example", 5432), Ok(Some("tls".to_owned())));
        assert_eq!(choose(&variables[..2], "a.example", 443), Ok(None));
    }

    #[test]
    fn no_proxy_exempts_domains_and_ranges() {
        let variables = [("ALL_PROXY", "socks5h://all"), ("NO_PROXY", ".a.example, 10.0.0.0/8, fd00::1")];
        for host in ["x.a.example", "10.1.2.3", "fd00::1"] {
            assert_eq!(choose(&variables, host, 443), Ok(None), "{host}");
        }
        assert_eq!(choose(&variables, "b.example", 443), Ok(Some("all".to_owned())));
        assert_eq!(choose(&[variables[0], ("no_proxy", "*")], "11.0.0.1", 443), Ok(None));
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_not_bypassed_and_its_password_is_not_shown() {
        for url in ["https://me:secret@proxy", "socks4://proxy", "ftp://proxy", "http://me:secret@ proxy"] {
            let problem =
                choose(&[("HTTPS_PROXY", url), ("ALL_PROXY", "all:1")], "a.example", 443).unwrap_err();
            assert!(problem.contains("HTTPS_PROXY") && !problem.contains("secret"), "{problem}");
        }
    }
}
