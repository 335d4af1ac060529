//! The `audit` action, which reads the audit log for callers who cannot read the daemon's files.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::context::ActionContext;
use crate::api::audit::{AuditEvent, AuditLine, AuditQuery, AuditReply, Cursor};
use crate::api::{Code, Error, Event, Format, Response};
use crate::platform::files::FileVersion;
use crate::render::audit_table;
use crate::telemetry::audit::{Audit, Damage, Filter, Match, Part, Reader};
use crate::util::{blocking, clock, text};

/// The most lines and bytes in one reply, whatever the query's limit.
const MAX_LINES: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;
/// How often a follower looks for new lines. The writer cannot announce them all, since `update` writes some itself.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

const GAP_NOTICE: &str =
    "Lines may be missing here: the file that was being followed has left the audit log, or was edited.";

pub async fn audit(context: &ActionContext, mut query: AuditQuery) -> Result<Response, Error> {
    query.server = query.server.map(|name| text::normalize_unicode(&name).into_owned());
    let follows = query.follow;
    let filter = Filter {
        principal: context.principal().clone(),
        query,
        instance: context.call.caller.instance.clone(),
    };
    let search =
        Search { log: &context.shared().audit, path: context.daemon.home.audit(), filter: Arc::new(filter) };

    let peer = context.call.client.peer();
    if let Some(events) = peer.event_stream().filter(|_| follows) {
        context.daemon.shutdown.run_until_cancelled(search.follow(events)).await.transpose()?;
        return Ok(context.respond(&AuditReply { lines: Vec::new(), left_out: 0, damaged: 0 }, String::new()));
    }
    let tail = search.tail().await?;
    context.call.history.add_notices(tail.notices());
    let format = context.format;
    Ok(blocking::if_large(tail.bytes, move || tail.into_response(format)).await)
}

/// One caller's query of the log.
struct Search<'a> {
    log: &'a Audit,
    path: PathBuf,
    filter: Arc<Filter>,
}

impl Search<'_> {
    async fn tail(&self) -> Result<Tail, Error> {
        let mut tail = Tail::new(self.filter.query.limit);
        let mut reader = self.open().await?;
        while !reader.is_at_end() {
            let part;
            (reader, part) = self.read_part(reader).await?;
            tail.add(part);
        }
        tail.end = reader.cursor();
        Ok(tail)
    }

    /// Sends the last lines, or those after the query's cursor, and then each new line. Returns only on an error.
    async fn follow(&self, events: &mpsc::Sender<Event>) -> Result<(), Error> {
        let mut cursor = match self.filter.query.cursor {
            Some(cursor) => cursor,
            None => {
                let tail = self.tail().await?;
                // A follower who asks for no earlier lines need not be told that there are some.
                let notices = if tail.limit == 0 { Vec::new() } else { tail.notices() };
                send(events, tail.matches, tail.end, notices).await?;
                tail.end
            }
        };
        let mut read_version = None;
        loop {
            let path = self.path.clone();
            let version = Some(self.on_disk(move || Ok(FileVersion::of(&path))).await?);
            if version != read_version {
                cursor = self.send_lines_after(cursor, events).await?;
                read_version = version;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the place at which the log ends now.
    async fn send_lines_after(&self, cursor: Cursor, events: &mpsc::Sender<Event>) -> Result<Cursor, Error> {
        let mut reader = self.open().await?;
        let skip = move || reader.skip_to(cursor).map(|was_found| (reader, was_found));
        let (mut reader, was_found) = self.on_disk(skip).await?;
        if !was_found {
            send(events, [], reader.cursor(), vec![GAP_NOTICE.to_owned()]).await?;
        }
        while !reader.is_at_end() {
            let part;
            (reader, part) = self.read_part(reader).await?;
            send(events, part.matches, reader.cursor(), Vec::from_iter(damage_notice(&part.damage))).await?;
        }
        Ok(reader.cursor())
    }

    async fn open(&self) -> Result<Reader, Error> {
        let opened = clock::timeout(blocking::DISK_TIMEOUT, self.log.open()).await.ok_or_else(disk_hangs)?;
        let Some(reader) = opened else {
            return Err(Code::BadConfig.error(
                "The audit log is off, so nothing is recorded. To turn it on, set `audit = true` in the daemon's \
                 settings.toml, and restart the daemon.",
            ));
        };
        reader.map_err(|cause| cannot_read(&cause))
    }

    async fn read_part(&self, mut reader: Reader) -> Result<(Reader, Part), Error> {
        let filter = self.filter.clone();
        self.on_disk(move || reader.read_part(&filter).map(|part| (reader, part))).await
    }

    /// All readers take turns on one thread, so a long search neither holds up another nor outlasts its caller.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        blocking::on_disk(&self.path, work).await.ok_or_else(disk_hangs)?.map_err(|cause| cannot_read(&cause))
    }
}

/// Sends an event for each line, and then one with the notices and the place up to which the log has been read.
async fn send(
    events: &mpsc::Sender<Event>,
    matches: impl IntoIterator<Item = Match>,
    end: Cursor,
    notices: Vec<String>,
) -> Result<(), Error> {
    let lines =
        matches.into_iter().map(|it| AuditEvent { cursor: it.cursor, line: Some(it.line), notice: None });
    let last =
        AuditEvent { cursor: end, line: None, notice: (!notices.is_empty()).then(|| notices.join(" ")) };
    for event in lines.chain([last]) {
        events
            .send(Event::Audit(event))
            .await
            .map_err(|_| Code::Unavailable.error("The caller has gone."))?;
    }
    Ok(())
}

/// The last lines that match.
struct Tail {
    limit: usize,
    matches: VecDeque<Match>,
    bytes: usize,
    left_out: usize,
    damage: Damage,
    end: Cursor,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self {
            limit,
            matches: VecDeque::new(),
            bytes: 0,
            left_out: 0,
            damage: Damage::default(),
            end: Cursor::START,
        }
    }

    fn add(&mut self, part: Part) {
        self.damage.add(part.damage);
        self.bytes += part.matches.iter().map(|it| it.line.size()).sum::<usize>();
        self.matches.extend(part.matches);
        while (self.matches.len() > self.limit.min(MAX_LINES) || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.matches.pop_front()
        {
            self.bytes -= oldest.line.size();
            self.left_out += 1;
        }
    }

    fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if self.left_out > 0 {
            let shown = self.matches.len();
            let advice = if shown < self.limit {
                "One reply holds no more. To see earlier lines, use --until."
            } else {
                "To see more, raise --limit (-n)."
            };
            let matching = text::count(shown + self.left_out, "matching line");
            notices.push(format!("Showing the last {shown} of {matching}. {advice}"));
        }
        notices.extend(damage_notice(&self.damage));
        notices
    }

    fn into_response(self, format: Format) -> Response {
        let lines: Vec<_> = self.matches.into_iter().map(|it| it.line).collect();
        match format {
            Format::Json => {
                Response::of(&AuditReply { lines, left_out: self.left_out, damaged: self.damage.count })
            }
            Format::Text if lines.is_empty() && self.left_out == 0 => Response::text("No lines match"),
            Format::Text => Response::text(audit_table::render(
                lines.iter().filter_map(|it| AuditLine::parse(it.as_str())),
            )),
        }
    }
}

fn damage_notice(damage: &Damage) -> Option<String> {
    let file = damage.first_file.as_ref()?;
    let lines = text::count(damage.count, "line");
    Some(format!("Skipped {lines} that cannot be read (damaged, or of a later format), starting in {file}."))
}

fn cannot_read(cause: &io::Error) -> Error {
    Code::FileError.error(format!("Cannot read the audit log: {cause}. Check the daemon's state folder."))
}

fn disk_hangs() -> Error {
    Code::Unavailable.error("The audit log did not answer in time. Check the disk of the state folder.")
}
