//! The local socket between the CLI and the daemon.

use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
pub use std::os::unix::net::UnixStream as Stream;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};

use super::user_id::UserId;

pub struct Listener(tokio::net::UnixListener);

impl Listener {
    /// Accepts a connection, and returns it with the user at the other end.
    pub async fn accept(&self) -> io::Result<(tokio::net::UnixStream, Option<UserId>)> {
        let (stream, _) = self.0.accept().await?;
        let user = stream.peer_cred().ok().map(|credentials| credentials.uid());
        Ok((stream, user))
    }
}

/// Listens at `path`, replacing any stale socket. Only the holder of the daemon's lock may call this.
pub fn bind(path: &Path, allows_all_users: bool) -> io::Result<Listener> {
    let _ = fs::remove_file(path);
    let listener = with_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(if allows_all_users { 0o666 } else { 0o600 }))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener).map(Listener)
}

/// Connects to the daemon. `timeout` limits each read and write, and the wait for room in a hung daemon's
/// backlog.
pub fn connect(path: &Path, timeout: Duration) -> io::Result<Stream> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(timeout))?;
    with_short_path(path, |path| Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?))?;
    Ok(socket.into())
}

pub fn set_read_timeout(stream: &Stream, limit: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(limit))
}

/// Whether [`try_clone`] can succeed.
pub const CAN_CLONE: bool = true;

pub fn try_clone(stream: &Stream) -> Option<Stream> {
    stream.try_clone().ok()
}

/// Returns true after a failure too, which the read will then report.
pub fn becomes_readable_within(stream: &Stream, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    let wait = || rustix::event::poll(&mut [PollFd::new(stream, PollFlags::IN)], timeout.as_ref());
    rustix::io::retry_on_intr(wait) != Ok(0)
}

/// Whether a small write to a socket or pipe would not block. Returns true after a failure too.
pub fn has_room(output: &impl AsFd) -> bool {
    rustix::event::poll(&mut [PollFd::new(output, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
}

/// Returns a function that closes the stream, and that may be called from another thread.
pub fn closer(stream: &Stream) -> io::Result<impl FnOnce() + Send + use<>> {
    let stream = stream.try_clone()?;
    Ok(move || drop(stream.shutdown(std::net::Shutdown::Both)))
}

/// Calls `operation` with a path that fits in a socket address, which holds little more than 100 bytes. On
/// Linux, a longer path is reached through a descriptor of its folder.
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

/// Returns whether `cause` proves that the daemon did not read the whole request. Linux resets a local
/// connection only if the peer closed it with unread data.
pub fn proves_request_unread(cause: &io::Error) -> bool {
    cfg!(target_os = "linux") && cause.kind() == io::ErrorKind::ConnectionReset
}
