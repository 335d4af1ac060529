//! Cuts a server's stdout into lines of bounded length, and hands them to the router.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::api::units::Size;
use crate::platform::tree;
use crate::process::lines::{LineSplitter, Segment};
use crate::upstream::decode::{self, Inbound};
use crate::upstream::error::{DisconnectReason, RequestError};
use crate::upstream::router::Router;
use crate::util::blocking;

/// How long the rest of an overlong line is skipped before the line counts as endless.
const MAX_SKIP_TIME: Duration = Duration::from_secs(3);
/// How much of a line is read to see whether it is a reply, or is quoted in the log.
const HEAD_SIZE: usize = 200;
const CHUNK_SIZE: usize = 64 * 1024;
/// The capacity of the pipe during a large line, so that the server and the daemon need not wake each other for each
/// chunk. It is given back afterwards, because Linux limits the memory of all of a user's pipes.
const LARGE_PIPE_SIZE: usize = 1 << 20;

pub struct Reader {
    router: Router,
    max_message_size: Size,
    /// The task that decodes a large reply while the lines behind it are read.
    large_reply: Option<AbortOnDropHandle<()>>,
    overlong_line: Option<OverlongLine>,
}

/// A line that is over the limit and has not ended yet.
struct OverlongLine {
    deadline: Instant,
    /// The start of the line, kept if the end must show whose reply it is.
    unmatched_head: Option<String>,
}

impl Reader {
    pub fn new(router: Router, max_message_size: Size) -> Self {
        Self { router, max_message_size, large_reply: None, overlong_line: None }
    }

    pub async fn run(mut self, stdout: tree::Output) {
        let reason = self.read(stdout).await;
        self.finish_large_reply().await;
        if let DisconnectReason::EndlessLine(limit) = reason {
            // No other reply can get past that line.
            self.router.fail_all(&RequestError::TooLarge(limit)).await;
        }
        let _ = self.router.state.disconnect_reason.set(reason);
        let _ = self.router.state.read_to_end.set(());
    }

    async fn read(&mut self, mut stdout: tree::Output) -> DisconnectReason {
        let mut splitter = LineSplitter::new(self.max_message_size.bytes());
        let mut chunk = Vec::with_capacity(CHUNK_SIZE);
        let mut bytes_since_yield = 0;
        let mut has_large_pipe = false;
        loop {
            chunk.clear();
            let read = stdout.read_buf(&mut chunk);
            let read = match self.overlong_line.as_ref().map(|line| line.deadline) {
                None => read.await,
                Some(deadline) => match tokio::time::timeout_at(deadline, read).await {
                    Ok(read) if Instant::now() < deadline => read,
                    _ => return DisconnectReason::EndlessLine(self.max_message_size),
                },
            };
            if !matches!(read, Ok(1..)) {
                if let Some(Segment::Line(line)) = splitter.finish() {
                    self.on_last_line(line).await;
                }
                return DisconnectReason::StdoutClosed;
            }
            for segment in splitter.push(&chunk) {
                match segment {
                    Segment::Line(line) => self.on_line(line).await,
                    Segment::Overlong { head } => self.on_overlong_start(&head).await,
                    Segment::OverlongEnd { tail } => self.on_overlong_end(&tail).await,
                }
                // A flood of lines must not hold the thread.
                tokio::task::consume_budget().await;
            }
            if has_large_pipe && splitter.buffered_len() == 0 {
                has_large_pipe = !tree::set_capacity(&stdout, CHUNK_SIZE);
            } else if !has_large_pipe && splitter.buffered_len() >= blocking::LARGE {
                has_large_pipe = tree::set_capacity(&stdout, LARGE_PIPE_SIZE);
            }
            // Long lines must not hold the thread either. Bytes that are only buffered cost far less than those that are decoded.
            bytes_since_yield += chunk.len();
            let is_within_line = splitter.buffered_len() >= chunk.len();
            if bytes_since_yield >= if is_within_line { blocking::LARGE } else { CHUNK_SIZE } {
                bytes_since_yield = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn on_line(&mut self, line: Vec<u8>) {
        if line.len() >= blocking::LARGE
            && decode::starts_like_reply(&String::from_utf8_lossy(&line[..HEAD_SIZE]))
        {
            self.finish_large_reply().await;
            let mut router = self.router.clone();
            let task = tokio::spawn(async move { router.decode_and_route(line).await });
            self.large_reply = Some(AbortOnDropHandle::new(task));
        } else {
            self.router.decode_and_route(line).await;
        }
    }

    async fn finish_large_reply(&mut self) {
        if let Some(task) = self.large_reply.take() {
            let _ = task.await;
        }
    }

    /// A last line without its line break counts only if it is whole. Otherwise the server died while writing
    /// it, and the caller should be told that, not shown a malformed reply.
    async fn on_last_line(&mut self, line: Vec<u8>) {
        for inbound in self.router.decode(line).await {
            if !matches!(inbound, Inbound::Reply { outcome: Err(RequestError::Malformed(_)), .. }) {
                self.router.route(inbound).await;
            }
        }
    }

    async fn on_overlong_start(&mut self, head: &[u8]) {
        let quoted = self.router.log.secrets.excerpt_of_head(head, HEAD_SIZE);
        let head = String::from_utf8_lossy(head).into_owned();
        let line = format!("skipped a line over {}: {quoted}", self.max_message_size);
        self.router.log.output("stdout", vec![line]).await;
        let was_matched = self.fail_overlong_reply(&head, "").await;
        let unmatched_head = (!was_matched).then_some(head);
        self.overlong_line = Some(OverlongLine { deadline: Instant::now() + MAX_SKIP_TIME, unmatched_head });
    }

    async fn on_overlong_end(&mut self, tail: &[u8]) {
        if let Some(head) = self.overlong_line.take().and_then(|line| line.unmatched_head) {
            self.fail_overlong_reply(&head, &String::from_utf8_lossy(tail)).await;
        }
    }

    /// Returns whether the ends of the line showed it to be the reply to a request.
    async fn fail_overlong_reply(&self, head: &str, tail: &str) -> bool {
        let Some(id) = decode::reply_id_at_ends(head, tail, self.router.strictness()) else { return false };
        self.router.fail(id, RequestError::TooLarge(self.max_message_size)).await;
        true
    }
}
