//! A blocking connection to a daemon: this user's own, or the one that the setting `url` names.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use url::Url;

use crate::config::remote::is_loopback;
use crate::config::{Home, Settings};
use crate::platform::socket;

pub enum Address {
    Socket(PathBuf),
    Web(Url),
}

impl Address {
    pub fn of(home: &Home, settings: &Settings) -> Result<Self, &'static str> {
        let Some(url) = &settings.url else { return Ok(Self::Socket(settings.socket_in(home))) };
        match (url.strip_prefix("unix://"), Url::parse(url)) {
            (Some(path), _) => Ok(Self::Socket(path.into())),
            (_, Ok(url)) if url.scheme() == "https" => Ok(Self::Web(url)),
            (_, Ok(url)) if url.scheme() == "http" && (is_loopback(&url) || settings.allow_plaintext) => {
                Ok(Self::Web(url))
            }
            (_, Ok(url)) if url.scheme() == "http" => {
                Err("it would send the token unencrypted; use https, or set allow_plaintext")
            }
            _ => Err("expected https://host:port or unix:///path"),
        }
    }

    /// For the `Host` header.
    pub fn host(&self) -> &str {
        match self {
            Self::Socket(_) => "localhost",
            Self::Web(url) => &url[url::Position::BeforeHost..url::Position::AfterPort],
        }
    }

    /// `patience` bounds each step of it, and every read and write afterwards.
    pub fn connect(&self, ca_file: Option<&Path>, patience: Duration) -> io::Result<Stream> {
        let url = match self {
            Self::Socket(path) => return socket::connect(path, patience).map(Stream::Local),
            Self::Web(url) => url,
        };
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in url.socket_addrs(|| None)? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
        }
        let mut tcp = outcome?;
        tcp.set_read_timeout(Some(patience))
            .and(tcp.set_write_timeout(Some(patience)))
            .and(tcp.set_nodelay(true))?;
        if url.scheme() == "http" {
            return Ok(Stream::Tcp(tcp));
        }
        let name =
            ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned());
        let config = tls_config(ca_file).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(config.into(), name.map_err(io::Error::other)?)
            .map_err(io::Error::other)?;
        // Now, so that a refused certificate is not taken for a request that was cut off.
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        Ok(Stream::Tls(Box::new(StreamOwned::new(tls, tcp))))
    }
}

fn tls_config(ca_file: Option<&Path>) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
    let read = |path| CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let own =
        ca_file.map(read).transpose().map_err(|cause| format!("its ca_file cannot be read: {cause}"))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier =
        rustls_platform_verifier::Verifier::new_with_extra_roots(own.unwrap_or_default(), provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

pub enum Stream {
    Local(socket::Stream),
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// Closes a [`Stream`] from another thread.
pub type Closer = Box<dyn FnOnce() + Send>;

impl Stream {
    pub fn closer(&self) -> io::Result<Closer> {
        let of_tcp = |tcp: TcpStream| Box::new(move || drop(tcp.shutdown(Shutdown::Both))) as Closer;
        match self {
            Self::Local(local) => socket::closer(local).map(|close| Box::new(close) as Closer),
            Self::Tcp(tcp) => tcp.try_clone().map(of_tcp),
            Self::Tls(tls) => tls.sock.try_clone().map(of_tcp),
        }
    }

    pub fn set_read_timeout(&self, limit: Duration) -> io::Result<()> {
        match self {
            Self::Local(local) => socket::set_read_timeout(local, limit),
            Self::Tcp(tcp) => tcp.set_read_timeout(Some(limit)),
            Self::Tls(tls) => tls.sock.set_read_timeout(Some(limit)),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Local(local) => local.read(buffer),
            Self::Tcp(tcp) => tcp.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local(local) => local.write(bytes),
            Self::Tcp(tcp) => tcp.write(bytes),
            Self::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::Tls(tls) = self { tls.flush() } else { Ok(()) }
    }
}
