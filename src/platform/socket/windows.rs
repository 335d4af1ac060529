//! The named pipe between the CLI and the daemon. A file in the socket's place holds its name, which is
//! new each time: anyone could take a known name first, and a dead daemon's clients keep theirs taken.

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
use crate::platform::peer::UserId;
use crate::platform::security::{self, PrivateAccess};

const PREFIX: &str = r"\\.\pipe\mcp-on-demand-";

#[expect(unsafe_code, reason = "tokio does not say whose the other end of a pipe is")]
fn client_of(pipe: &NamedPipeServer) -> Option<UserId> {
    let mut pid = 0;
    // SAFETY: the pipe is open, and a pid is all that is written.
    security::succeeded(unsafe { GetNamedPipeClientProcessId(pipe.as_raw_handle(), &raw mut pid) }).ok()?;
    security::user_of(pid)
}

pub struct Listener {
    name: String,
    access: PrivateAccess,
    /// Each connection takes an instance of the pipe.
    next: RefCell<Option<NamedPipeServer>>,
}

/// It is this user's alone: other callers need a token, and come by TCP.
pub fn bind(path: &Path, _is_for_all: bool) -> io::Result<Listener> {
    let id = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?.to_string();
    let listener =
        Listener { name: format!("{PREFIX}{id}"), access: PrivateAccess::new()?, next: RefCell::default() };
    listener.next.replace(Some(listener.instance(true)?));
    files::write_cache(path, id.as_bytes())?;
    Ok(listener)
}

impl Listener {
    #[expect(unsafe_code, reason = "tokio takes security attributes only as a pointer")]
    fn instance(&self, is_first: bool) -> io::Result<NamedPipeServer> {
        let (mut options, mut attributes) = (ServerOptions::new(), self.access.attributes());
        // SAFETY: the attributes, and the descriptor that they point to, outlive the call.
        unsafe {
            options
                .first_pipe_instance(is_first)
                .create_with_security_attributes_raw(&self.name, (&raw mut attributes).cast())
        }
    }

    pub async fn accept(&self) -> io::Result<(NamedPipeServer, Option<UserId>)> {
        let pipe = self.next.take().map_or_else(|| self.instance(false), Ok)?;
        let connected = pipe.connect().await;
        // Before this one can close, or for a moment there would seem to be no daemon.
        self.next.replace(self.instance(false).ok());
        let user = client_of(&pipe);
        connected.map(|()| (pipe, user))
    }
}

/// A blocking pipe has no timeouts, so this one has a runtime of its own.
pub struct Stream {
    pipe: NamedPipeClient,
    runtime: Runtime,
    patience: Duration,
    read_patience: Cell<Duration>,
    closed: CancellationToken,
}

/// `patience` bounds every read and write, and the wait for a busy daemon.
pub fn connect(path: &Path, patience: Duration) -> io::Result<Stream> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let began = Instant::now();
    let open = || {
        // Read anew each time, since a daemon that begins to drain deletes it.
        let id: u64 = std::fs::read_to_string(path)?.parse().map_err(|_| io::ErrorKind::NotFound)?;
        let _context = runtime.enter();
        ClientOptions::new().open(format!("{PREFIX}{id}"))
    };
    let pipe = loop {
        match open() {
            Err(cause) if cause.raw_os_error() != Some(ERROR_PIPE_BUSY.cast_signed()) => return Err(cause),
            Err(_) if began.elapsed() > patience => return Err(io::ErrorKind::TimedOut.into()),
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
            Ok(pipe) => break pipe,
        }
    };
    // Anyone may make a pipe with a dead daemon's name, and a request holds our environment.
    if security::owner_of(&pipe)? != security::own_sid()? {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user holds its pipe"));
    }
    Ok(Stream { pipe, runtime, patience, read_patience: patience.into(), closed: CancellationToken::new() })
}

pub fn set_read_timeout(stream: &Stream, limit: Duration) -> io::Result<()> {
    stream.read_patience.set(limit);
    Ok(())
}

pub fn closer(stream: &Stream) -> io::Result<impl FnOnce() + Send + use<>> {
    let closed = stream.closed.clone();
    Ok(move || closed.cancel())
}

async fn within(
    limit: Duration,
    closed: &CancellationToken,
    transfer: impl Future<Output = io::Result<usize>>,
) -> io::Result<usize> {
    tokio::time::timeout(limit, closed.run_until_cancelled(transfer)).await?.unwrap_or(Ok(0))
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(within(self.read_patience.get(), &self.closed, self.pipe.read(buffer)))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(within(self.patience, &self.closed, self.pipe.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A pipe breaks in the same way whether or not the request was read.
pub fn proves_unread(_: &io::Error) -> bool {
    false
}
