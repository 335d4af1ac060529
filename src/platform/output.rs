//! A pipe from a server, which widens while much flows through it. It does not stay wide: a user
//! whose pipes add up to too much gets tiny ones, in all their programs.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe::Receiver;

const USUAL_SIZE: usize = 64 * 1024;
const WIDE_SIZE: usize = 1024 * 1024;

pub struct Output {
    pipe: Receiver,
    is_wide: bool,
}

impl Output {
    pub fn new(pipe: OwnedFd) -> io::Result<Self> {
        Ok(Self { pipe: Receiver::from_owned_fd(pipe)?, is_wide: false })
    }
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.pipe).poll_read(context, buffer))?;
        let read = &buffer.filled()[before..];
        let wants_width = !read.ends_with(b"\n") && (self.is_wide || read.len() >= USUAL_SIZE);
        let size = if wants_width { WIDE_SIZE } else { USUAL_SIZE };
        if wants_width != self.is_wide && rustix::pipe::fcntl_setpipe_size(&self.pipe, size).is_ok() {
            self.is_wide = wants_width;
        }
        Poll::Ready(Ok(()))
    }
}
