//! A blocking connection to a daemon: this user's own, or the one that the setting `url` names.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use url::Url;

use crate::config::remote::is_loopback;
use crate::config::{Home, Settings};
use crate::platform::{host_sandbox, socket};

pub enum Address {
    Socket(PathBuf),
    Http(Url),
}

pub enum ConnectError {
    /// The sandbox that this process runs in refused the connection.
    Sandboxed,
    Other(io::Error),
}

impl From<io::Error> for ConnectError {
    fn from(cause: io::Error) -> Self {
        Self::Other(cause)
    }
}

impl Address {
    /// Returns the daemon's address, or the reason why the setting `url` cannot be used.
    pub fn of(home: &Home, settings: &Settings) -> Result<Self, &'static str> {
        let Some(url) = &settings.url else { return Ok(Self::Socket(settings.socket_in(home))) };
        match (url.strip_prefix("unix://"), Url::parse(url)) {
            (Some(path), _) => Ok(Self::Socket(path.into())),
            (_, Ok(url)) if url.scheme() == "https" => Ok(Self::Http(url)),
            (_, Ok(url)) if url.scheme() == "http" && (is_loopback(&url) || settings.allow_plaintext) => {
                Ok(Self::Http(url))
            }
            (_, Ok(url)) if url.scheme() == "http" => {
                Err("it would send the token unencrypted; use https, or set allow_plaintext")
            }
            _ => Err("expected https://host:port or unix:///path"),
        }
    }

    /// The value of the `Host` header.
    pub fn host(&self) -> &str {
        match self {
            Self::Socket(_) => "localhost",
            Self::Http(url) => &url[url::Position::BeforeHost..url::Position::AfterPort],
        }
    }

    /// Connects. `timeout` bounds each step of connecting, and every read and write afterwards.
    pub fn connect(&self, ca_file: Option<&Path>, timeout: Duration) -> Result<Stream, ConnectError> {
        let url = match self {
            Self::Socket(path) => {
                return match socket::connect(path, timeout) {
                    Ok(local) => Ok(Stream::new(Transport::Local(local), timeout)),
                    Err(cause) if host_sandbox::refused_local_socket(&cause) => Err(ConnectError::Sandboxed),
                    Err(cause) => Err(cause.into()),
                };
            }
            Self::Http(url) => url,
        };
        let mut tcp = match connect_tcp(url, timeout) {
            Ok(tcp) => tcp,
            Err(_) if host_sandbox::refused_network() => return Err(ConnectError::Sandboxed),
            Err(cause) => return Err(cause.into()),
        };
        if url.scheme() == "http" {
            return Ok(Stream::from_tcp(tcp, timeout));
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let config = tls_config(ca_file).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(config.into(), name).map_err(io::Error::other)?;
        // The handshake is completed here, so that a refused certificate is not taken for a lost request.
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        Ok(Stream::new(Transport::Tls(Box::new(StreamOwned::new(tls, tcp))), timeout))
    }
}

/// Tries each address of the URL's host in turn.
fn connect_tcp(url: &Url, timeout: Duration) -> io::Result<TcpStream> {
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in url.socket_addrs(|| None)? {
        connected = TcpStream::connect_timeout(&address, timeout);
        if connected.is_ok() {
            break;
        }
    }
    let tcp = connected?;
    tcp.set_read_timeout(Some(timeout))?;
    tcp.set_write_timeout(Some(timeout))?;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

fn tls_config(ca_file: Option<&Path>) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
    let extra_roots = match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|cause| format!("its ca_file cannot be read: {cause}"))?,
        None => Vec::new(),
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(extra_roots, provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

pub struct Stream {
    transport: Transport,
    read_timeout: Duration,
    deadline: Option<Instant>,
}

enum Transport {
    Local(socket::Stream),
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// Closes a [`Stream`] from another thread.
pub type Closer = Box<dyn FnOnce() + Send>;

impl Stream {
    fn new(transport: Transport, read_timeout: Duration) -> Self {
        Self { transport, read_timeout, deadline: None }
    }

    /// Wraps a connection whose read timeout is `read_timeout`, or that will be given a deadline.
    pub fn from_tcp(tcp: TcpStream, read_timeout: Duration) -> Self {
        Self::new(Transport::Tcp(tcp), read_timeout)
    }

    pub fn is_local(&self) -> bool {
        matches!(self.transport, Transport::Local(_))
    }

    /// Returns a second handle, so that one thread can write while another reads. Only a Unix socket has one.
    pub fn try_clone(&self) -> Option<Self> {
        let Transport::Local(local) = &self.transport else { return None };
        Some(Self::new(Transport::Local(socket::try_clone(local)?), self.read_timeout))
    }

    /// Waits until a read would not block. Only a Unix socket can tell, and any other stream returns true at once.
    pub fn becomes_readable_within(&self, timeout: Duration) -> bool {
        let Transport::Local(local) = &self.transport else { return true };
        socket::becomes_readable_within(local, timeout)
    }

    /// Whether a small write would not block. Only a Unix socket can tell, and any other stream returns true.
    pub fn has_room(&self) -> bool {
        let Transport::Local(local) = &self.transport else { return true };
        socket::has_room(local)
    }

    /// Closes the connection for all of its handles.
    pub fn close(&self) {
        if let Ok(close) = self.closer() {
            close();
        }
    }

    pub fn closer(&self) -> io::Result<Closer> {
        let tcp = match &self.transport {
            Transport::Local(local) => return Ok(Box::new(socket::closer(local)?)),
            Transport::Tcp(tcp) => tcp.try_clone()?,
            Transport::Tls(tls) => tls.sock.try_clone()?,
        };
        Ok(Box::new(move || drop(tcp.shutdown(Shutdown::Both))))
    }

    /// Sets the longest time that one read waits.
    pub fn set_read_timeout(&mut self, timeout: Duration) {
        self.read_timeout = timeout;
        // This fails only on a connection that has closed, and reads from that do not wait.
        let _ = match &self.transport {
            Transport::Local(local) => socket::set_read_timeout(local, timeout),
            Transport::Tcp(tcp) => tcp.set_read_timeout(Some(timeout)),
            Transport::Tls(tls) => tls.sock.set_read_timeout(Some(timeout)),
        };
    }

    /// Makes reads time out from `deadline` on, even if the peer keeps sending.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if time_left.is_zero() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.set_read_timeout(time_left.min(self.read_timeout));
        }
        match &mut self.transport {
            Transport::Local(local) => local.read(buffer),
            Transport::Tcp(tcp) => tcp.read(buffer),
            Transport::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.transport {
            Transport::Local(local) => local.write(bytes),
            Transport::Tcp(tcp) => tcp.write(bytes),
            Transport::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.transport {
            Transport::Tls(tls) => tls.flush(),
            Transport::Local(_) | Transport::Tcp(_) => Ok(()),
        }
    }
}
