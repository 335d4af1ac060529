//! Notices a connection on which nothing happens. actix has no deadline for a client that stops
//! reading its reply, or that never finishes a body which the daemon refused.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use super::identity::ConnectionSource;
use crate::util::budget::Reservation;
use crate::util::{clock, memory};

const MAX_WRITE: usize = 512 * 1024;

pub struct Activity {
    running_actions: Cell<usize>,
    last_activity: Cell<Instant>,
    must_close: Notify,
    _memory: memory::Activity,
}

/// Marks an action as running. Until it is dropped, a silent connection is not the client's fault.
pub struct Busy {
    activity: Rc<Activity>,
    /// Counts the connection toward a limit, such as that of its guest.
    _slot: Option<Reservation>,
    _memory: memory::Activity,
}

impl Activity {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            running_actions: Cell::new(0),
            last_activity: Cell::new(Instant::now()),
            must_close: Notify::new(),
            _memory: memory::Activity::begin(),
        })
    }

    /// Returns `None` while an action runs.
    pub fn idle_since(&self) -> Option<Instant> {
        (self.running_actions.get() == 0).then(|| self.last_activity.get())
    }

    /// Ends the wait of [`Self::until_unwanted`] at once.
    pub fn close(&self) {
        self.must_close.notify_one();
    }

    /// Waits until the connection has stalled for `stall_timeout`, or is told to [`Self::close`].
    pub async fn until_unwanted(&self, stall_timeout: Duration) {
        tokio::select! {
            biased;
            () = self.must_close.notified() => {}
            () = self.stalled(stall_timeout) => {}
        }
    }

    pub fn busy(self: &Rc<Self>, slot: Option<Reservation>) -> Busy {
        self.running_actions.update(|running_actions| running_actions + 1);
        Busy { activity: self.clone(), _slot: slot, _memory: memory::Activity::begin() }
    }

    /// Waits until no action has run, and the client has taken no byte, for `limit`.
    async fn stalled(&self, limit: Duration) {
        loop {
            let last_activity = self.last_activity.get();
            let is_busy = self.running_actions.get() > 0;
            clock::sleep_awake(if is_busy { limit } else { limit.saturating_sub(last_activity.elapsed()) })
                .await;
            if self.running_actions.get() == 0 && self.last_activity.get() == last_activity {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.activity.running_actions.update(|running_actions| running_actions - 1);
        self.activity.last_activity.set(Instant::now());
    }
}

/// A stream that records when it was last written to.
pub struct WatchedStream<S> {
    stream: S,
    must_yield: bool,
    pub source: ConnectionSource,
    pub activity: Rc<Activity>,
}

impl<S> WatchedStream<S> {
    pub fn new(stream: S, source: ConnectionSource, activity: Rc<Activity>) -> Self {
        Self { stream, must_yield: false, source, activity }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// Writes a large reply in slices, and yields to other tasks between them.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.must_yield) && pin!(tokio::task::yield_now()).poll(context).is_pending() {
            return Poll::Pending;
        }
        let stream = Pin::new(&mut self.stream);
        let written = ready!(match parts {
            [first, ..] if parts.len() == 1 || parts.iter().any(|part| part.len() > MAX_WRITE) => {
                stream.poll_write(context, &first[..first.len().min(MAX_WRITE)])
            }
            _ => stream.poll_write_vectored(context, parts),
        })?;
        self.must_yield = written >= MAX_WRITE;
        self.activity.last_activity.set(Instant::now());
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
