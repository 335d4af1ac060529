//! Makes the real connection for a destination that the grants admit, and copies bytes both ways.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::net::sockopt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::policy::{Destination, Policy};
use super::reporter::Reporter;
use super::upstream_proxy::{ProxyVariables, UpstreamProxy};
use crate::platform::sandbox::denial::DenialReason;
use crate::platform::sandbox::host::{Host, HostName, LOCALHOST};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a proxy, this machine's resolver may never answer for an outside name.
const LOOKUP_TIMEOUT_WITH_PROXY: Duration = Duration::from_secs(2);
/// How long one address of a name is tried alone, as RFC 8305 recommends.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(1);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// Why there is no connection.
pub enum ConnectError {
    Denied(DenialReason),
    /// The host is unknown or cannot be reached, as it would be without a sandbox.
    Unreachable(io::Error),
}

impl From<DenialReason> for ConnectError {
    fn from(reason: DenialReason) -> Self {
        Self::Denied(reason)
    }
}

impl From<io::Error> for ConnectError {
    fn from(cause: io::Error) -> Self {
        Self::Unreachable(cause)
    }
}

pub struct Relay {
    pub policy: Arc<Policy>,
    pub proxies: ProxyVariables,
    pub reporter: Reporter,
}

impl Relay {
    /// Judges a destination and connects to it. A denial is reported before this returns.
    pub async fn connect(&self, destination: &Destination) -> Result<TcpStream, ConnectError> {
        let connected = self.check_and_connect(destination).await;
        if let Err(ConnectError::Denied(reason)) = &connected {
            self.reporter.connection_refused(destination, reason.clone());
        }
        connected
    }

    async fn check_and_connect(&self, destination: &Destination) -> Result<TcpStream, ConnectError> {
        self.policy.check(destination)?;
        let proxy = match &destination.host {
            Host::Address(address) if is_loopback(*address) => None,
            Host::Name(name) if is_in_domain(name, "localhost") => None,
            _ => self.proxies.proxy_for(destination).map_err(DenialReason::NotRelayed)?,
        };
        let addresses = match (&destination.host, &proxy) {
            (Host::Address(address), _) => self.with_other_localhost(*address, destination.port),
            (Host::Name(name), Some(proxy)) if proxy.resolves_names() => {
                return self.connect_by_name(proxy, name, destination.port).await;
            }
            (Host::Name(name), _) => self.permitted(resolve(name).await?, destination.port)?,
        };
        match (proxy, addresses.iter().find(|address| !is_loopback(**address))) {
            (Some(proxy), Some(address)) => tunnel(&proxy, Host::Address(*address), destination.port).await,
            _ => Ok(connect_to_any(&addresses, destination.port).await?),
        }
    }

    /// Gives the proxy the name, because proxies' rules go by names and this machine may be unable to resolve
    /// it. The proxy may pick any address of the name, so all that are known here must be permitted.
    async fn connect_by_name(
        &self,
        proxy: &UpstreamProxy,
        name: &HostName,
        port: u16,
    ) -> Result<TcpStream, ConnectError> {
        // A proxy on this machine would lend its user's rights, if it resolved the name to loopback.
        if self.policy.is_daemon_port(port) {
            return Err(DenialReason::DaemonPort.into());
        }
        let addresses = match timeout(LOOKUP_TIMEOUT_WITH_PROXY, resolve(name)).await {
            Ok(Ok(addresses)) => addresses,
            Ok(Err(_)) | Err(_) => Vec::new(),
        };
        for address in &addresses {
            self.policy.check_resolved(*address, port)?;
        }
        if !addresses.is_empty() && addresses.iter().all(|address| is_loopback(*address)) {
            return Ok(connect_to_any(&addresses, port).await?);
        }
        tunnel(proxy, Host::Name(name.clone()), port).await
    }

    /// Keeps those of a name's addresses that may be used. If there is none, the first one's refusal is the error.
    fn permitted(&self, addresses: Vec<IpAddr>, port: u16) -> Result<Vec<IpAddr>, DenialReason> {
        let mut permitted = Vec::new();
        let mut refusal = None;
        for address in addresses {
            match self.policy.check_resolved(address, port) {
                Ok(()) => permitted.push(address),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        match refusal {
            Some(reason) if permitted.is_empty() => Err(reason),
            _ => Ok(permitted),
        }
    }

    /// A client tries the other address of `localhost` when the first refuses. In the sandbox its `connect`
    /// has already succeeded by then, so the relay tries the other address for it, if that is granted too.
    fn with_other_localhost(&self, address: IpAddr, port: u16) -> Vec<IpAddr> {
        let mut addresses = vec![address];
        if LOCALHOST.contains(&address) {
            let is_usable =
                |other: &IpAddr| *other != address && self.policy.check_resolved(*other, port).is_ok();
            addresses.extend(LOCALHOST.into_iter().filter(is_usable));
        }
        addresses
    }
}

/// Linux connects the unspecified address to loopback.
fn is_loopback(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

fn is_in_domain(name: &HostName, top_level_domain: &str) -> bool {
    name.as_str().rsplit('.').next() == Some(top_level_domain)
}

/// Resolves a granted name. RFC 6761 fixes the answers below `localhost` and `invalid`.
async fn resolve(name: &HostName) -> io::Result<Vec<IpAddr>> {
    if is_in_domain(name, "localhost") {
        return Ok(LOCALHOST.to_vec());
    }
    if is_in_domain(name, "invalid") {
        return Err(io::Error::new(io::ErrorKind::NotFound, "the name does not exist"));
    }
    let found = timeout(CONNECT_TIMEOUT, lookup_host((name.as_str(), 0))).await??;
    Ok(found.map(|address| address.ip().to_canonical()).collect())
}

async fn tunnel(proxy: &UpstreamProxy, host: Host, port: u16) -> Result<TcpStream, ConnectError> {
    let opened = timeout(CONNECT_TIMEOUT, proxy.open_tunnel(&Destination { host, port })).await;
    let opened = opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    opened.map_err(|cause| DenialReason::NotRelayed(proxy.describe_failure(&cause)).into())
}

/// Returns the first connection that succeeds. Each attempt starts when an earlier one has failed, or after a
/// short delay, so that a broken route for one address family costs little.
async fn connect_to_any(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut untried = alternate_families(addresses).into_iter().take(MAX_ADDRESSES);
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::ErrorKind::HostUnreachable.into();
    loop {
        if let Some(address) = untried.next() {
            attempts.push(timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))));
        }
        tokio::select! {
            finished = attempts.next() => match finished {
                Some(Ok(Ok(stream))) => return Ok(stream),
                Some(Ok(Err(cause))) => last_error = cause,
                Some(Err(elapsed)) => last_error = elapsed.into(),
                None => return Err(last_error),
            },
            () = sleep(ATTEMPT_DELAY), if untried.len() > 0 => {}
        }
    }
}

/// Keeps the resolver's order within IPv4 and within IPv6, and takes from the two in turn.
fn alternate_families(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let prefers_ipv4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (preferred, others): (Vec<IpAddr>, Vec<IpAddr>) =
        addresses.iter().partition(|address| address.is_ipv4() == prefers_ipv4);
    let mut others = others.into_iter();
    let mut ordered = Vec::new();
    for address in preferred {
        ordered.push(address);
        ordered.extend(others.next());
    }
    ordered.extend(others);
    ordered
}

/// Copies until both sides have finished sending. The end of one direction is passed on while the other goes
/// on. A failure resets both connections, so that neither side takes cut-off data for complete.
pub async fn copy_both_ways(mut client: TcpStream, mut upstream: TcpStream) {
    // The connection works without these options. The server's own options apply only as far as the relay.
    let _ = upstream.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(&upstream, true);
    let _ = sockopt::set_tcp_keepidle(&upstream, KEEPALIVE_AFTER);
    if copy_until_closed(&mut client, &mut upstream).await.is_err() {
        reset(client);
        reset(upstream);
    }
}

async fn copy_until_closed(client: &mut TcpStream, upstream: &mut TcpStream) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_upstream, mut to_upstream) = upstream.split();
    let upload_failed = AtomicBool::new(false);
    let upload = async {
        if let Err(cause) = tokio::io::copy(&mut from_client, &mut to_upstream).await {
            // A host that refuses an upload replies and closes. That reply should still reach the client.
            upload_failed.store(true, Ordering::Relaxed);
            sleep(LAST_REPLY_TIMEOUT).await;
            return Err(cause);
        }
        to_upstream.shutdown().await
    };
    let download = async {
        tokio::io::copy(&mut from_upstream, &mut to_client).await?;
        // The kernel reports a reset only once. After that, a read looks like the end of the data.
        if upload_failed.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        to_client.shutdown().await
    };
    tokio::try_join!(upload, download).map(drop)
}

/// Closes a connection so that its peer gets an error, and not the end of the data.
pub fn reset(stream: impl AsFd) {
    let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    async fn connected_pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_reply_that_refuses_an_upload_arrives_before_the_reset() {
        let (mut client, from_client) = connected_pair().await;
        let (upstream, mut host) = connected_pair().await;
        client.write_all(b"an upload").await.unwrap();
        host.write_all(b"too large").await.unwrap();
        reset(host);
        from_client.readable().await.unwrap();
        upstream.ready(tokio::io::Interest::ERROR).await.unwrap();

        copy_both_ways(from_client, upstream).await;
        let mut received = Vec::new();
        let ending = client.read_to_end(&mut received).await.unwrap_err();
        assert_eq!((&received[..], ending.kind()), (&b"too large"[..], io::ErrorKind::ConnectionReset));
    }

    #[test]
    fn both_address_families_are_tried_early() {
        let parse = |texts: [&str; 5]| texts.map(|text| text.parse::<IpAddr>().unwrap());
        let resolved = parse(["fd00::1", "fd00::2", "fd00::3", "10.0.0.1", "10.0.0.2"]);
        assert_eq!(
            alternate_families(&resolved),
            parse(["fd00::1", "10.0.0.1", "fd00::2", "10.0.0.2", "fd00::3"])
        );
    }
}
