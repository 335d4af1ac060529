//! Writes messages to the host, in order. While the host is not reading they wait here, so that the daemon's replies
//! are still taken, and outlast the daemon.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crate::platform::socket;

/// Whoever writes a further message waits for the host.
const MAX_WAITING_MESSAGES: usize = 1024;
/// A pipe that has room takes a line of this size at once.
const MAX_DIRECT_BYTES: usize = 4000;

pub struct Output {
    write: fn(&str),
    /// The queue of the thread that waits for the host, which is started when it is first needed. `None` if it could
    /// not be started.
    queue: OnceLock<Option<SyncSender<Entry>>>,
    waiting: Arc<AtomicUsize>,
}

enum Entry {
    Message(String),
    /// The sender is dropped once all earlier messages are written.
    Flush(#[expect(dead_code, reason = "only dropping it matters")] Sender<()>),
}

impl Output {
    /// `write` writes one message to stdout, and blocks until the host has made room for it.
    pub fn new(write: fn(&str)) -> Self {
        Self { write, queue: OnceLock::new(), waiting: Arc::default() }
    }

    pub fn send(&self, message: &str) {
        let is_immediate = message.len() <= MAX_DIRECT_BYTES
            && self.waiting.load(Ordering::Acquire) == 0
            && socket::has_room(&io::stdout());
        if !is_immediate && let Some(queue) = self.queue.get_or_init(|| self.start_thread()) {
            self.waiting.fetch_add(1, Ordering::AcqRel);
            let _ = queue.send(Entry::Message(message.to_owned()));
        } else {
            (self.write)(message);
        }
    }

    /// Waits, for at most `timeout`, until the host has been given every message.
    pub fn flush(&self, timeout: Duration) {
        let Some(queue) = self.queue.get().cloned().flatten() else { return };
        let (done, flushed) = mpsc::channel();
        // The queue may be full, and sending to it has no timeout.
        let _ = thread::Builder::new().spawn(move || drop(queue.send(Entry::Flush(done))));
        let _ = flushed.recv_timeout(timeout);
    }

    fn start_thread(&self) -> Option<SyncSender<Entry>> {
        let (queue, entries) = mpsc::sync_channel(MAX_WAITING_MESSAGES);
        let (write, waiting) = (self.write, self.waiting.clone());
        let write_all = move || {
            for entry in entries {
                if let Entry::Message(message) = entry {
                    write(&message);
                    waiting.fetch_sub(1, Ordering::AcqRel);
                }
            }
        };
        thread::Builder::new().spawn(write_all).ok().map(|_| queue)
    }
}
