//! The state that a connection shares with its reader, its writer and rmcp's transport.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::{Notify, SetOnce, watch};

use super::exchange::Exchange;
use super::http::HttpError;
use super::outbox::Outbox;
use crate::api::units::Size;
use crate::sync::Mutex;

/// The protocol version that has no handshake.
pub const MODERN: &str = "2026-07-28";

/// How many calls must time out, with nothing heard meanwhile, before the server is suspect.
const SILENT_CALLS: u32 = 3;

/// Why a connection can carry no more.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Breakdown {
    #[error("closed its stdout")]
    StdoutClosed,
    #[error("closed its stdin")]
    StdinClosed,
    #[error("sent an endless line, far beyond {0} (the setting max_message_size)")]
    EndlessLine(Size),
    #[error(transparent)]
    Http(HttpError),
}

#[derive(Default)]
pub struct Wire {
    pub outbox: Outbox,
    /// Unanswered requests by id. Ids grow, so the first is the oldest.
    pub pending: Mutex<BTreeMap<i64, Arc<Exchange>>>,
    /// The protocol version that is spoken, or being tried.
    pub version: Mutex<Option<String>>,
    pub breakdown: SetOnce<Breakdown>,
    /// The first thing on stdout that was not MCP.
    pub noise: std::sync::OnceLock<String>,
    pub read_to_end: SetOnce<()>,
    /// Counts the server's announcements that its tools changed.
    pub tool_changes: watch::Sender<u64>,
    silent_calls: AtomicU32,
    pub suspected: Notify,
}

impl Wire {
    pub fn is_modern(&self) -> bool {
        self.version.lock().as_deref() == Some(MODERN)
    }

    pub fn tools_changed(&self) {
        self.tool_changes.send_modify(|count| *count += 1);
    }

    /// The calls that may have caused a message which came `within` one request's stream, or on none.
    pub fn suspects(&self, within: Option<i64>) -> Vec<Arc<Exchange>> {
        let pending = self.pending.lock();
        let running = pending.iter().filter(|(_, exchange)| exchange.is_running_call());
        running
            .filter(|(id, _)| within.is_none_or(|it| it == **id))
            .map(|(_, exchange)| exchange.clone())
            .collect()
    }

    pub fn heard_from_server(&self) {
        self.silent_calls.store(0, Ordering::Relaxed);
    }

    pub fn call_timed_out(&self, id: i64) {
        // A server that takes one call at a time is rightly silent while an older one runs.
        let is_oldest = !self.pending.lock().range(..id).any(|(_, older)| older.is_running_call());
        if is_oldest && self.silent_calls.fetch_add(1, Ordering::Relaxed) + 1 >= SILENT_CALLS {
            self.suspected.notify_one();
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.silent_calls.load(Ordering::Relaxed) >= SILENT_CALLS
    }
}
