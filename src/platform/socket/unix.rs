//! The local socket between the CLI and the daemon.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
pub use std::os::unix::net::UnixStream as Stream;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};

use super::peer::UserId;

pub struct Listener(tokio::net::UnixListener);

impl Listener {
    pub async fn accept(&self) -> io::Result<(tokio::net::UnixStream, Option<UserId>)> {
        let (stream, _) = self.0.accept().await?;
        let user = stream.peer_cred().ok().map(|credentials| credentials.uid());
        Ok((stream, user))
    }
}

/// Replaces a stale socket, so only the lock's holder may call it.
pub fn bind(path: &Path, is_for_all: bool) -> io::Result<Listener> {
    let _ = fs::remove_file(path);
    let listener = with_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(if is_for_all { 0o666 } else { 0o600 }))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener).map(Listener)
}

/// `patience` bounds every read and write, and the wait behind a hung daemon's full backlog.
pub fn connect(path: &Path, patience: Duration) -> io::Result<Stream> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(patience))?;
    with_short_path(path, |path| Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?))?;
    Ok(socket.into())
}

pub fn set_read_timeout(stream: &Stream, limit: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(limit))
}

/// Closes the stream from another thread.
pub fn closer(stream: &Stream) -> io::Result<impl FnOnce() + Send + use<>> {
    stream.try_clone().map(|it| move || drop(it.shutdown(std::net::Shutdown::Both)))
}

/// A socket's address holds little over 100 bytes. Linux reaches a longer path through its open folder.
fn with_short_path<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if cfg!(target_os = "linux") && path.as_os_str().len() > 100 => {
            let folder = fs::File::open(folder)?;
            operation(
                &Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder))).join(name),
            )
        }
        _ => operation(path),
    }
}

/// Linux resets a local connection only if its peer left data unread.
pub fn proves_unread(cause: &io::Error) -> bool {
    cfg!(target_os = "linux") && cause.kind() == io::ErrorKind::ConnectionReset
}
