//! The named pipe between the CLI and the daemon.
//!
//! A file at the socket's path holds the pipe's name, which is random for each daemon. Another user could
//! claim a predictable name first, and the clients of a dead daemon keep its name in use.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;
use windows_sys::Win32::System::Pipes::GetNamedPipeClientProcessId;

use crate::platform::files;
use crate::platform::security::{self, PrivateAccess};
use crate::platform::user_id::UserId;

const PREFIX: &str = r"\\.\pipe\mcp-on-demand-";

#[expect(unsafe_code, reason = "tokio does not expose the client of a pipe")]
fn client_user(pipe: &NamedPipeServer) -> Option<UserId> {
    let mut pid = 0;
    // SAFETY: The pipe is open, and the call writes only the pid.
    security::check_success(unsafe { GetNamedPipeClientProcessId(pipe.as_raw_handle(), &raw mut pid) })
        .ok()?;
    security::user_of(pid)
}

pub struct Listener {
    name: String,
    access: PrivateAccess,
    /// The pipe instance for the next client. Each connection uses up one instance.
    next: RefCell<Option<NamedPipeServer>>,
}

/// Creates a pipe that only this user can open. Other users connect over TCP, with a token.
pub fn bind(path: &Path, _allows_all_users: bool) -> io::Result<Listener> {
    let id = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?.to_string();
    let listener =
        Listener { name: format!("{PREFIX}{id}"), access: PrivateAccess::new()?, next: RefCell::default() };
    listener.next.replace(Some(listener.create_instance(true)?));
    files::write_cache(path, id.as_bytes())?;
    Ok(listener)
}

impl Listener {
    #[expect(unsafe_code, reason = "tokio takes security attributes only as a pointer")]
    fn create_instance(&self, is_first: bool) -> io::Result<NamedPipeServer> {
        let (mut options, mut attributes) = (ServerOptions::new(), self.access.attributes());
        // SAFETY: The attributes, and the descriptor that they point to, outlive the call.
        unsafe {
            options
                .first_pipe_instance(is_first)
                .create_with_security_attributes_raw(&self.name, (&raw mut attributes).cast())
        }
    }

    pub async fn accept(&self) -> io::Result<(NamedPipeServer, Option<UserId>)> {
        let pipe = self.next.take().map_or_else(|| self.create_instance(false), Ok)?;
        let connected = pipe.connect().await;
        // The next instance is created before this one can close. Otherwise clients would briefly find no
        // daemon.
        self.next.replace(self.create_instance(false).ok());
        let user = client_user(&pipe);
        connected.map(|()| (pipe, user))
    }
}

/// A blocking connection to the daemon. Blocking pipes have no timeouts, so this wraps an async pipe and a
/// runtime.
pub struct Stream {
    pipe: NamedPipeClient,
    runtime: Runtime,
    timeout: Duration,
    read_timeout: Cell<Duration>,
    closed: CancellationToken,
}

/// Connects to the daemon. `timeout` limits each read and write, and the wait for a busy daemon.
pub fn connect(path: &Path, timeout: Duration) -> io::Result<Stream> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let began = Instant::now();
    let open = || {
        // The file is read for each attempt, because a daemon deletes it when it starts shutting down.
        let id: u64 = std::fs::read_to_string(path)?.parse().map_err(|_| io::ErrorKind::NotFound)?;
        let _context = runtime.enter();
        ClientOptions::new().open(format!("{PREFIX}{id}"))
    };
    let pipe = loop {
        match open() {
            Err(cause) if cause.raw_os_error() != Some(ERROR_PIPE_BUSY.cast_signed()) => return Err(cause),
            Err(_) if began.elapsed() > timeout => return Err(io::ErrorKind::TimedOut.into()),
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
            Ok(pipe) => break pipe,
        }
    };
    // Any user can create a pipe with a dead daemon's name, and a request contains our environment variables.
    if security::owner_of(&pipe)? != security::own_sid()? {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user holds its pipe"));
    }
    Ok(Stream { pipe, runtime, timeout, read_timeout: timeout.into(), closed: CancellationToken::new() })
}

pub fn set_read_timeout(stream: &Stream, limit: Duration) -> io::Result<()> {
    stream.read_timeout.set(limit);
    Ok(())
}

/// Whether [`try_clone`] can succeed. A stream owns the runtime that drives its pipe, so it has only one handle.
pub const CAN_CLONE: bool = false;

pub fn try_clone(_: &Stream) -> Option<Stream> {
    None
}

/// Always returns `true`, and leaves the waiting to the read.
pub fn becomes_readable_within(_: &Stream, _: Duration) -> bool {
    true
}

/// Always returns `true`, because a pipe does not tell.
pub fn has_room<Output>(_: &Output) -> bool {
    true
}

/// Returns a function that closes the stream, and that may be called from another thread.
pub fn closer(stream: &Stream) -> io::Result<impl FnOnce() + Send + use<>> {
    let closed = stream.closed.clone();
    Ok(move || closed.cancel())
}

async fn with_timeout(
    limit: Duration,
    closed: &CancellationToken,
    transfer: impl Future<Output = io::Result<usize>>,
) -> io::Result<usize> {
    tokio::time::timeout(limit, closed.run_until_cancelled(transfer)).await?.unwrap_or(Ok(0))
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(with_timeout(self.read_timeout.get(), &self.closed, self.pipe.read(buffer)))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(with_timeout(self.timeout, &self.closed, self.pipe.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Always returns `false`, because a pipe breaks in the same way whether or not the request was read.
pub fn proves_request_unread(_: &io::Error) -> bool {
    false
}
