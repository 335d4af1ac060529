//! The socket between the shim and the processes that set a sandbox up. The socket closes when the server's
//! program has replaced the last of them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::{Deserialize, Serialize};

const MAX_DESCRIPTORS: usize = 3;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The namespaces exist, and the shim has to map their user ids.
    Unshared,
    /// The shim's reply to [`Self::Unshared`].
    Mapped,
    Forked {
        init: i32,
        server: i32,
    },
    /// The server's process is restricted. The message carries the seccomp listener, the relay's listening socket
    /// and, with namespaces, the resolver's socket.
    Restricted(BrokerRules),
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// This system does not offer the mechanism, for this reason. Another mechanism may work.
    Unavailable(String),
    /// No mechanism can help. The text says why, and what to do.
    Refused(String),
    /// The sandbox was ready, but running the program failed with this error number.
    Exec(i32),
}

/// The part of a layout that the broker enforces. Paths are as the server sees them, and have no links.
#[derive(Serialize, Deserialize)]
pub struct BrokerRules {
    pub writable: Vec<PathBuf>,
    pub socket_places: Vec<SocketPlace>,
}

/// A folder whose Unix sockets the server may connect to, or one such socket.
#[derive(Serialize, Deserialize)]
pub struct SocketPlace {
    pub path: PathBuf,
    /// The id of the place's mount, which tells it from a granted folder that is mounted inside it.
    pub mount: u64,
}

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &Message, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(descriptors));
        let bytes = serde_json::to_vec(message)?;
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut rights, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Tells the shim why the setup ends. If even that fails, the shim sees the socket close too early.
    pub fn fail(&self, failure: Failure) {
        let _ = self.send(&Message::Failed(failure), &[]);
    }

    /// Returns the next message with its descriptors, or `None` once the other end is closed.
    pub fn receive(&self) -> io::Result<Option<(Message, Vec<OwnedFd>)>> {
        let (_, length) = rustix::net::recv(&self.0, &mut [0; 0], RecvFlags::PEEK | RecvFlags::TRUNC)?;
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut rights,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let descriptors = match rights.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }
}

impl Failure {
    /// Returns a function that turns the error of `step` into [`Self::Unavailable`].
    pub fn unavailable<E: std::fmt::Display>(step: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Unavailable(format!("{step}: {cause}"))
    }
}
