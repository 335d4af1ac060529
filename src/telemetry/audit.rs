//! The audit log, `audit.jsonl`, which records who did what. A dedicated thread writes it, so a slow or full
//! disk never delays a call. Lines that cannot be written are dropped, and counted in a metric.

mod filter;
mod reader;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::sync::oneshot;

use crate::api::CallerKind;
use crate::api::audit::FORMAT_VERSION;
use crate::config::{Home, Settings};
use crate::telemetry::logs::LogFile;
use crate::telemetry::metrics::Metrics;
use crate::util::byte_budget::{ByteBudget, Reservation};
use crate::util::json::JsonText;
use crate::util::secrets::Secrets;
pub use filter::Filter;
pub use reader::{Damage, Match, Part, Reader};

const QUEUE_CAPACITY: usize = 16_384;
/// How many bytes may wait in the queue.
const QUEUE_BYTES: u32 = 8 << 20;
const ROTATED_FILES: usize = 4;
const MAX_ARGUMENTS_BYTES: usize = 4096;
/// How long the writer collects lines before it writes them. Waking the writer for every line would be the
/// most expensive part of a call.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// One line of the audit log. `docs/security.md` describes the fields.
#[derive(Clone, Default)]
pub struct Entry {
    /// `None` if the caller was not authenticated, or if a sandbox's denial is in a session of no guest.
    pub caller: Option<String>,
    pub caller_kind: Option<CallerKind>,
    pub acting_for: Option<String>,
    pub instance: Option<String>,
    /// The front end that received the request, `daemon` for what the daemon noticed by itself, or `cli` for
    /// what a command did without the daemon.
    pub door: &'static str,
    pub action: &'static str,
    pub server: Option<String>,
    pub tool: Option<String>,
    /// The host and port, or the socket, that a sandbox refused, or the version that a server was switched to.
    pub target: Option<String>,
    /// How many of a sandbox's denials this line stands for, because they got no line of their own.
    pub left_out: Option<u64>,
    pub outcome: &'static str,
    pub duration: Duration,
    pub arguments: Option<Arguments>,
    /// The secrets to redact from `arguments`. The writer does that, since they may be known only after the call.
    pub secrets: Option<Arc<Secrets>>,
}

/// A call's arguments, not yet redacted.
#[derive(Clone)]
pub enum Arguments {
    Whole(JsonText),
    /// The first bytes of long arguments.
    Head(Vec<u8>),
}

impl Arguments {
    fn size(&self) -> usize {
        match self {
            Self::Whole(json) => json.size(),
            Self::Head(head) => head.len(),
        }
    }

    /// Long arguments become a JSON string.
    fn redacted(&self, secrets: &Secrets) -> JsonText {
        match self {
            Self::Whole(json) => secrets.redact_json(json.clone()),
            Self::Head(head) => JsonText::of(&secrets.excerpt_of_head(head, MAX_ARGUMENTS_BYTES)),
        }
    }
}

impl Entry {
    /// The memory that the entry takes, in bytes.
    fn size(&self) -> usize {
        let names = [&self.caller, &self.acting_for, &self.instance, &self.server, &self.tool, &self.target];
        let name_bytes: usize = names.into_iter().flatten().map(String::len).sum();
        size_of::<Self>() + name_bytes + self.arguments.as_ref().map_or(0, Arguments::size)
    }
}

enum WriterCommand {
    Write(SystemTime, Box<Entry>, Reservation),
    /// The writer drops the sender once all earlier lines are written.
    Flush(oneshot::Sender<()>),
    /// The writer opens the log for reading once all earlier lines are written.
    Open(oneshot::Sender<io::Result<Reader>>),
}

/// Clones write to the same log.
#[derive(Clone)]
pub struct Audit {
    /// `None` if auditing is turned off.
    queue: Option<Sender<WriterCommand>>,
    budget: ByteBudget,
    metrics: Arc<Metrics>,
}

impl Audit {
    pub fn start(home: &Home, settings: &Settings, metrics: Arc<Metrics>) -> io::Result<Self> {
        let mut queue = None;
        if settings.audit {
            let (sender, receiver) = channel(QUEUE_CAPACITY);
            let file = LogFile::at(home.audit(), ROTATED_FILES);
            let max_size = settings.audit_max_size.0;
            let metrics = metrics.clone();
            std::thread::Builder::new()
                .name("audit".to_owned())
                .spawn(move || run_writer(receiver, &file, max_size, &metrics))?;
            queue = Some(sender);
        }
        Ok(Self { queue, budget: ByteBudget::new(QUEUE_BYTES), metrics })
    }

    /// Returns the value for [`Entry::arguments`].
    pub fn arguments(json: JsonText) -> Arguments {
        if json.size() <= MAX_ARGUMENTS_BYTES {
            Arguments::Whole(json)
        } else {
            // A secret that the shown part ends in is kept whole, so that it is recognized.
            Arguments::Head(json.as_str().bytes().take(2 * MAX_ARGUMENTS_BYTES).collect())
        }
    }

    pub fn record(&self, entry: Entry) {
        let Some(queue) = &self.queue else { return };
        let reservation = self.budget.try_reserve(entry.size());
        let command = reservation.map(|it| WriterCommand::Write(SystemTime::now(), entry.into(), it));
        if command.is_none_or(|command| queue.try_send(command).is_err()) {
            self.metrics.count_lost_audit_lines(1);
        }
    }

    /// Counts a line as lost that was deliberately not recorded, for example because of a rate limit.
    pub fn skip(&self) {
        if self.queue.is_some() {
            self.metrics.count_lost_audit_lines(1);
        }
    }

    /// Opens the log with every line that was recorded so far. Returns `None` if auditing is turned off. The wait has
    /// no deadline of its own.
    pub async fn open(&self) -> Option<io::Result<Reader>> {
        let (reply, reader) = oneshot::channel();
        // If the writer has ended, `reply` is dropped, and the next line reports that.
        let _ = self.queue.as_ref()?.send(WriterCommand::Open(reply)).await;
        Some(reader.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped"))))
    }

    /// Waits, for a limited time, until all lines recorded so far are written.
    pub async fn flush(&self) {
        let Some(queue) = &self.queue else { return };
        let (done, flushed) = oneshot::channel();
        if queue.try_send(WriterCommand::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
        }
    }
}

/// Writes the lines of a command that acts without the daemon, which may not be running. Only the daemon rotates the
/// files. This blocks.
pub fn record_without_daemon(home: &Home, settings: &Settings, entries: &[Entry]) -> io::Result<()> {
    if !settings.audit || entries.is_empty() {
        return Ok(());
    }
    let now = SystemTime::now();
    let lines: String = entries.iter().map(|entry| encode(now, entry).into_string() + "\n").collect();
    append(&LogFile::at(home.audit(), ROTATED_FILES), &lines, u64::MAX)
}

fn append(file: &LogFile, lines: &str, max_size: u64) -> io::Result<()> {
    file.end_torn_line();
    file.append(lines.as_bytes(), max_size)
}

fn run_writer(mut queue: Receiver<WriterCommand>, file: &LogFile, max_size: u64, metrics: &Metrics) {
    while let Some(first) = queue.blocking_recv() {
        if matches!(first, WriterCommand::Write(..)) {
            std::thread::sleep(BATCH_DELAY);
        }
        let mut lines = String::new();
        // The lines keep their room in the queue until they are written.
        let mut reservations = Vec::new();
        let mut flush_waiters = Vec::new();
        let mut readers = Vec::new();
        let queued = std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE_CAPACITY);
        for command in std::iter::once(first).chain(queued) {
            match command {
                WriterCommand::Write(time, entry, reservation) => {
                    lines.push_str(encode(time, &entry).as_str());
                    lines.push('\n');
                    reservations.push(reservation);
                }
                WriterCommand::Flush(done) => flush_waiters.push(done),
                WriterCommand::Open(reply) => readers.push(reply),
            }
        }
        if !lines.is_empty() && append(file, &lines, max_size).is_err() {
            metrics.count_lost_audit_lines(reservations.len() as u64);
        }
        drop(flush_waiters);
        for reply in readers {
            let _ = reply.send(Reader::open(file));
        }
    }
}

fn encode(time: SystemTime, entry: &Entry) -> JsonText {
    let mut line = JsonText::empty_object()
        .with("version", &FORMAT_VERSION)
        .with("time", &crate::util::clock::format_rfc3339(time))
        .with("caller", &entry.caller)
        .with("door", &entry.door)
        .with("action", &entry.action)
        .with("server", &entry.server)
        .with("tool", &entry.tool)
        .with("outcome", &entry.outcome)
        .with("durationMs", &(entry.duration.as_micros() as f64 / 1000.0));
    if let Some(kind) = &entry.caller_kind {
        line = line.with("callerKind", kind);
    }
    if let Some(name) = &entry.acting_for {
        line = line.with("for", name);
    }
    if let Some(instance) = &entry.instance {
        line = line.with("instance", instance);
    }
    if let Some(target) = &entry.target {
        line = line.with("target", target);
    }
    if let Some(count) = &entry.left_out {
        line = line.with("leftOut", count);
    }
    if let Some(arguments) = &entry.arguments {
        line = line.with_json("args", &arguments.redacted(&entry.secrets.clone().unwrap_or_default()));
    }
    line
}
