//! Structured, rotated logs: one for the daemon and one for each server. A dedicated thread writes them, so
//! a slow or full disk loses log lines but never delays a call.

mod file;
mod layer;
mod queue;
mod record;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::api::LogRecord;
use crate::config::{Home, LogLevel, Settings};
use crate::util::byte_budget::ByteBudget;
use crate::util::secrets::Secrets;
pub use file::LogFile;
use queue::{LogQueue, QUEUE_BYTES, QUEUE_CAPACITY, WriterCommand};
pub use record::MAX_MESSAGE_BYTES;
use writer::Writer;

const TAIL_TIMEOUT: Duration = Duration::from_secs(3);
/// How many bytes of one server's output may wait in the queue.
const BYTES_PER_SERVER: u32 = 512 << 10;
/// A batch of lines counts as at least this large, so that one server's short lines cannot take every place in the queue.
const MIN_BATCH_BYTES: usize = 32 << 10;
/// How long a server's output waits for room in the queue before the writer counts as stuck.
const QUEUE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Logs {
    queue: LogQueue,
}

/// Writes to one server's log.
#[derive(Clone)]
pub struct ServerLog {
    queue: LogQueue,
    server: Arc<str>,
    /// The secrets that are redacted from every line.
    pub secrets: Arc<Secrets>,
    /// This server's share of the queue.
    share: ByteBudget,
    /// Whether the last wait for room timed out. Until there is room again, output does not wait.
    is_writer_stuck: bool,
}

impl Logs {
    /// Starts the writer, and routes this crate's `tracing` events to it. If `echo` is set, the daemon's log
    /// is also printed on stderr.
    pub fn start(home: &Home, settings: &Settings, echo: bool) -> std::io::Result<Self> {
        let (sender, receiver) = sync_channel(QUEUE_CAPACITY);
        let queue = LogQueue { sender, budget: ByteBudget::new(QUEUE_BYTES), dropped: Arc::default() };
        let writer = Writer::new(home.logs(), settings.log_max_size.0, echo, queue.dropped.clone());
        std::thread::Builder::new().name("logs".to_owned()).spawn(move || writer.run(&receiver))?;
        layer::install(queue.clone(), settings.log_level);
        Ok(Self { queue })
    }

    pub fn set_level(&self, level: LogLevel) {
        layer::set_level(level);
    }

    pub fn for_server(&self, server: &str, secrets: Arc<Secrets>) -> ServerLog {
        ServerLog {
            queue: self.queue.clone(),
            server: server.into(),
            secrets,
            share: ByteBudget::new(BYTES_PER_SERVER),
            is_writer_stuck: false,
        }
    }

    /// Returns the last `limit` records of a server's log, or of the daemon's if `server` is `None`. Every
    /// later record is sent to `follower`. Returns `None` if the writer is stuck.
    pub async fn tail(
        &self,
        server: Option<&str>,
        limit: usize,
        follower: Option<mpsc::Sender<LogRecord>>,
    ) -> Option<Vec<LogRecord>> {
        let (reply, records) = oneshot::channel();
        let command = WriterCommand::Tail { log: server.map(Arc::from), limit, follower, reply };
        self.queue.sender.try_send(command).ok()?;
        tokio::time::timeout(TAIL_TIMEOUT, records).await.ok()?.ok()
    }

    /// Waits until everything that was logged so far is written.
    pub async fn flush(&self) {
        self.tail(None, 0, None).await;
    }
}

impl ServerLog {
    /// Makes a log that keeps nothing, for a server that runs outside the daemon.
    pub fn discarding(secrets: Arc<Secrets>) -> Self {
        let (sender, _) = sync_channel(0);
        let queue = LogQueue { sender, budget: ByteBudget::new(QUEUE_BYTES), dropped: Arc::default() };
        Logs { queue }.for_server("", secrets)
    }

    /// Logs lines that the server wrote to `stream`. A flood of output is slowed to the speed of the disk. If
    /// the disk is stuck, lines are dropped instead, because the server must never block on its own output.
    pub async fn output(&mut self, stream: &'static str, lines: Vec<String>) {
        let line_count = lines.len() as u64;
        let lines: Vec<_> = lines.iter().map(|line| self.secrets.excerpt(line, MAX_MESSAGE_BYTES)).collect();
        let size = lines.iter().map(|line| size_of::<String>() + line.len()).sum::<usize>();
        let reserve = async {
            let in_share = self.share.reserve(size.max(MIN_BATCH_BYTES)).await?;
            Some([in_share, self.queue.budget.reserve(size).await?])
        };
        let timeout = if self.is_writer_stuck { Duration::ZERO } else { QUEUE_TIMEOUT };
        let reserved = tokio::time::timeout(timeout, reserve).await;
        self.is_writer_stuck = reserved.is_err();
        let Ok(Some(reservations)) = reserved else {
            self.queue.count_dropped(line_count);
            return;
        };
        let command =
            WriterCommand::ServerOutput { server: self.server.clone(), stream, lines, reservations };
        if self.queue.sender.try_send(command).is_err() {
            self.queue.count_dropped(line_count);
        }
    }
}
