//! Tracks how many tokens each server's tool definitions and results contain, and how many of them were
//! delivered to callers. The difference is the saving.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::counter::{TokenCount, TokenCounter};
use crate::telemetry::metrics::{Metrics, ResultKind};

const QUEUE_CAPACITY: usize = 16_384;
/// How many bytes of results may wait to be counted. The tokens of further results are estimated.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// How many bytes of tool lists and definitions may wait to be counted. Further ones are not counted.
const MAX_DEFINITION_BYTES: usize = 64 << 20;
/// How long results are collected before they are counted. Asking the helper about each would cost more than its call.
const BATCH_DELAY: Duration = Duration::from_millis(20);
/// How long after the helper has stopped further results wait for its next start, unless somebody reads the counts. An
/// agent calls every few seconds, and would otherwise have the helper started for each call.
const RESTART_DELAY: Duration = Duration::from_secs(30);
/// The most events that the serving thread applies in one go.
const MAX_BATCH: usize = 512;
/// How long the helper process is kept without work. Starting it again takes a quarter of a second.
const HELPER_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Queues events for a background task, which counts their tokens in order and updates the metrics.
#[derive(Clone)]
pub struct TokenSavings {
    events: mpsc::Sender<QueuedEvent>,
    /// Ends the wait of the results that are being collected.
    count_now: Arc<Notify>,
    /// One permit for each byte of [`MAX_BACKLOG_BYTES`].
    backlog: Arc<Semaphore>,
    /// One permit for each byte of [`MAX_DEFINITION_BYTES`].
    definition_backlog: Arc<Semaphore>,
    metrics: Arc<Metrics>,
}

enum QueuedEvent {
    OfServer {
        server: String,
        event: Event,
        /// The event's bytes in one of the two backlogs.
        _permit: Option<OwnedSemaphorePermit>,
    },
    /// The config has changed, and now has the servers with these names.
    Configured(HashSet<String>),
}

enum Event {
    CatalogLoaded(Arc<str>),
    DefinitionsDelivered(Arc<str>),
    ServerStopped,
    CountRequested(Arc<str>, oneshot::Sender<u64>),
    Result { full: Arc<str>, media: Vec<Arc<str>>, delivered: Arc<str> },
}

/// The token counts of one server.
#[derive(Default)]
struct ServerTotals {
    catalog_tokens: Option<u64>,
    /// The hashes of the distinct definitions delivered since the server last stopped.
    delivered_hashes: HashSet<u64>,
    /// The tokens of those definitions.
    delivered_tokens: u64,
    /// Tokens of results that were counted as saved, but that a caller read later. A Prometheus counter
    /// cannot decrease, so these are subtracted from the next savings.
    overcounted_tokens: u64,
}

impl TokenSavings {
    pub fn start(metrics: Arc<Metrics>) -> Self {
        let (events, queue) = mpsc::channel(QUEUE_CAPACITY);
        let count_now = Arc::<Notify>::default();
        tokio::spawn(process_events(queue, count_now.clone(), metrics.clone()));
        Self {
            events,
            count_now,
            backlog: Arc::new(Semaphore::new(MAX_BACKLOG_BYTES)),
            definition_backlog: Arc::new(Semaphore::new(MAX_DEFINITION_BYTES)),
            metrics,
        }
    }

    /// Has the results that wait counted without further delay, for somebody who reads the counts.
    pub fn count_now(&self) {
        self.count_now.notify_one();
    }

    /// Records a server's full tool list.
    pub fn catalog(&self, server: &str, tools: Arc<str>) {
        self.send_definitions(server, tools.len(), Event::CatalogLoaded(tools));
    }

    /// Records tool definitions that were delivered to a caller.
    pub fn delivered(&self, server: &str, definitions: Arc<str>) {
        self.send_definitions(server, definitions.len(), Event::DefinitionsDelivered(definitions));
    }

    /// Counts the tokens of `text` without changing any metric.
    pub async fn count(&self, text: Arc<str>) -> Option<u64> {
        let (reply, tokens) = oneshot::channel();
        self.send_definitions("", text.len(), Event::CountRequested(text, reply));
        tokens.await.ok()
    }

    /// Records that a server stopped, which resets its count of delivered definitions.
    pub fn stopped(&self, server: &str) {
        self.send(server, Event::ServerStopped, None);
    }

    /// Records which servers the config has. The tools of any other are no longer saved in a prompt.
    pub fn configured(&self, servers: HashSet<String>) {
        self.enqueue(QueuedEvent::Configured(servers));
    }

    /// Records a result of which the caller got only `delivered`. `full` is the result's JSON without its
    /// `media`, or is empty when the caller reads more of an earlier result.
    pub fn result(&self, server: &str, full: String, media: Vec<String>, delivered: &str) {
        let media_size: usize = media.iter().map(String::len).sum();
        // With this minimum size, results fill at most half of the queue, which leaves room for other events.
        let size = (full.len() + media_size + delivered.len()).max(2 * MAX_BACKLOG_BYTES / QUEUE_CAPACITY);
        match try_acquire(&self.backlog, size) {
            Some(permit) => {
                let media = media.into_iter().map(Arc::from).collect();
                let event = Event::Result { full: full.into(), media, delivered: delivered.into() };
                self.send(server, event, Some(permit));
            }
            None => {
                // Both estimates are on the low side: a token is about 3.5 bytes of JSON, or 1.45 of base64.
                let text_size = full.len().saturating_sub(delivered.len());
                self.metrics.count_estimated_tokens(server, ResultKind::Text, text_size as u64 / 4);
                self.metrics.count_estimated_tokens(server, ResultKind::Media, media_size as u64 * 2 / 3);
            }
        }
    }

    fn send_definitions(&self, server: &str, size: usize, event: Event) {
        match try_acquire(&self.definition_backlog, size) {
            Some(permit) => self.send(server, event, Some(permit)),
            None => {
                tracing::debug!("too much waits for the token counter, so the savings metrics miss an event")
            }
        }
    }

    fn send(&self, server: &str, event: Event, permit: Option<OwnedSemaphorePermit>) {
        self.enqueue(QueuedEvent::OfServer { server: server.to_owned(), event, _permit: permit });
    }

    fn enqueue(&self, event: QueuedEvent) {
        let has_full_batch = QUEUE_CAPACITY - self.events.capacity() >= MAX_BATCH;
        let has_large_backlog = self.backlog.available_permits() < MAX_BACKLOG_BYTES / 2;
        if has_full_batch || has_large_backlog || !event.is_result() {
            self.count_now();
        }
        if self.events.try_send(event).is_err() {
            tracing::debug!("the token counter's queue is full, so the savings metrics miss an event");
        }
    }
}

fn try_acquire(backlog: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    backlog.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok()
}

async fn process_events(
    mut queue: mpsc::Receiver<QueuedEvent>,
    count_now: Arc<Notify>,
    metrics: Arc<Metrics>,
) {
    let mut counter = TokenCounter::default();
    let mut totals_by_server = HashMap::<String, ServerTotals>::new();
    let mut next_start = Instant::now();
    loop {
        let first = tokio::select! {
            next = queue.recv() => match next {
                Some(next) => next,
                None => return,
            },
            () = tokio::time::sleep(HELPER_IDLE_TIMEOUT), if counter.is_helper_running() => {
                counter.stop_helper().await;
                next_start = Instant::now() + RESTART_DELAY;
                continue;
            }
        };
        if first.is_result() && queue.len() < MAX_BATCH {
            let batch_end = Instant::now() + BATCH_DELAY;
            let deadline = if counter.is_helper_running() { batch_end } else { batch_end.max(next_start) };
            let _ = tokio::time::timeout_at(deadline, count_now.notified()).await;
        }
        let waiting = std::iter::from_fn(|| queue.try_recv().ok());
        let batch: Vec<_> = std::iter::once(first).chain(waiting).take(MAX_BATCH).collect();
        let texts = batch.iter().flat_map(QueuedEvent::texts).cloned().collect();
        let mut counts = counter.count(texts).await.unwrap_or_default().into_iter();
        for queued in batch {
            let is_result = queued.is_result();
            let (server, event) = match queued {
                QueuedEvent::OfServer { server, event, .. } => (server, event),
                QueuedEvent::Configured(servers) => {
                    forget_catalogs(&mut totals_by_server, &servers, &metrics);
                    continue;
                }
            };
            let totals = totals_by_server.entry(server.clone()).or_default();
            totals.apply(&server, event, &mut counts, &metrics);
            if let Some(catalog) = totals.catalog_tokens.filter(|_| !is_result) {
                metrics.set_context_tokens(&server, catalog, catalog.saturating_sub(totals.delivered_tokens));
            }
        }
    }
}

impl QueuedEvent {
    fn is_result(&self) -> bool {
        matches!(self, Self::OfServer { event: Event::Result { .. }, .. })
    }

    /// Returns the texts to count, in the order in which [`ServerTotals::apply`] takes their counts.
    fn texts(&self) -> Vec<&Arc<str>> {
        let Self::OfServer { event, .. } = self else { return Vec::new() };
        match event {
            Event::CatalogLoaded(text)
            | Event::DefinitionsDelivered(text)
            | Event::CountRequested(text, _) => {
                vec![text]
            }
            Event::Result { full, media, delivered } => [full, delivered].into_iter().chain(media).collect(),
            Event::ServerStopped => Vec::new(),
        }
    }
}

/// Forgets the tool lists of the servers that are not among `configured`, so that none counts for a later server of the
/// same name.
fn forget_catalogs(
    totals: &mut HashMap<String, ServerTotals>,
    configured: &HashSet<String>,
    metrics: &Metrics,
) {
    totals.retain(|server, totals| {
        let is_removed = totals.catalog_tokens.is_some() && !configured.contains(server);
        if is_removed {
            metrics.set_context_tokens(server, 0, 0);
        }
        !is_removed
    });
}

impl ServerTotals {
    /// Returns `None` if counting failed. The counter has then logged the cause.
    fn apply(
        &mut self,
        server: &str,
        event: Event,
        counts: &mut impl Iterator<Item = TokenCount>,
        metrics: &Metrics,
    ) -> Option<()> {
        match event {
            Event::CatalogLoaded(_) => self.catalog_tokens = Some(counts.next()?.tokens),
            Event::DefinitionsDelivered(_) => {
                let count = counts.next()?;
                metrics.count_schema_tokens(server, count.tokens);
                // Once the saving has dropped to zero, more hashes would only take memory.
                let has_savings = self.catalog_tokens.is_none_or(|catalog| self.delivered_tokens < catalog);
                if has_savings && self.delivered_hashes.insert(count.hash) {
                    self.delivered_tokens += count.tokens;
                }
            }
            Event::CountRequested(_, reply) => {
                let _ = reply.send(counts.next()?.tokens);
            }
            Event::ServerStopped => {
                self.delivered_hashes = HashSet::new();
                self.delivered_tokens = 0;
            }
            Event::Result { media, .. } => {
                let full_tokens = counts.next()?.tokens;
                let spent_tokens = self.overcounted_tokens + counts.next()?.tokens;
                self.overcounted_tokens = spent_tokens.saturating_sub(full_tokens);
                metrics.count_saved_tokens(
                    server,
                    ResultKind::Text,
                    full_tokens.saturating_sub(spent_tokens),
                );
                for count in counts.take(media.len()) {
                    metrics.count_saved_tokens(server, ResultKind::Media, count.tokens);
                }
            }
        }
        Some(())
    }
}
