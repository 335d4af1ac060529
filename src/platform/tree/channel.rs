//! The private socket between the daemon and a shim. The server's stdio pipes are passed over it as
//! descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use super::pipes::{ErrorOutput, Input, Output, Pipes};

/// Creates the socket and makes it the stdin of `shim`. Also creates the server's three stdio pipes, and
/// sends the server's ends over the socket. Returns the daemon's ends of the socket and the pipes.
pub fn attach(shim: &mut Command) -> io::Result<(tokio::net::UnixStream, Pipes)> {
    let (ours, theirs) = UnixStream::pair()?;
    let (their_stdin, stdin) = io::pipe()?;
    let (stdout, their_stdout) = io::pipe()?;
    let (stderr, their_stderr) = io::pipe()?;

    let ends = [their_stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&ends));
    rustix::net::sendmsg(&ours, &[IoSlice::new(b"\0")], &mut rights, SendFlags::empty())?;

    shim.stdin(OwnedFd::from(theirs));
    ours.set_nonblocking(true)?;
    let pipes = Pipes {
        stdin: Input::from_owned_fd(stdin.into())?,
        stdout: Output::from_owned_fd(stdout.into())?,
        stderr: ErrorOutput::from_owned_fd(stderr.into())?,
    };
    Ok((tokio::net::UnixStream::from_std(ours)?, pipes))
}

/// The server's ends of its stdin, stdout and stderr, as the shim receives them.
pub struct ServerStdio([OwnedFd; 3]);

/// Receives, in the shim, the socket and the pipes that [`attach`] created.
pub fn accept() -> io::Result<(UnixStream, ServerStdio)> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty())?;
    let ends: Vec<OwnedFd> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(ends)) => ends.collect(),
        _ => Vec::new(),
    };
    ends.iter().try_for_each(|end| rustix::io::fcntl_setfd(end, rustix::io::FdFlags::CLOEXEC))?;
    let ends = ends.try_into().map_err(|_| io::Error::other("the server's pipes did not arrive"))?;
    Ok((socket, ServerStdio(ends)))
}

impl ServerStdio {
    /// Moves the pipes into `server`. Drop that once it has started, so that each pipe closes as soon as the
    /// server's processes have closed it.
    pub fn give_to(self, server: &mut Command) {
        let [stdin, stdout, stderr] = self.0;
        server.stdin(stdin).stdout(stdout).stderr(stderr);
    }
}
