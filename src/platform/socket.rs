//! The local socket between the CLI and the daemon.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub use std::os::unix::net::UnixStream as Stream;
pub use tokio::net::{UnixListener as Listener, UnixStream as Accepted};

/// Replaces a stale socket, so only the lock's holder may call it.
pub fn bind(path: &Path, is_for_all: bool) -> io::Result<Listener> {
    let _ = fs::remove_file(path);
    let listener = with_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(if is_for_all { 0o666 } else { 0o600 }))?;
    listener.set_nonblocking(true)?;
    Listener::from_std(listener)
}

/// `patience` bounds every read and write, and the wait behind a hung daemon's full backlog.
pub fn connect(path: &Path, patience: Duration) -> io::Result<Stream> {
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(patience))?;
    with_short_path(path, |path| Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?))?;
    Ok(socket.into())
}

/// A socket's address holds 107 bytes. A longer path is reached through its open folder.
fn with_short_path<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > 100 => {
            let folder = File::open(folder)?;
            operation(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => operation(path),
    }
}
