//! The spans that wait for the exporter, and the account of those that are lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::otlp::Span;
use crate::telemetry::metrics::Metrics;
use crate::util::sync::Mutex;
use crate::util::text;

/// How long the last spans may delay the daemon's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct SpanQueue {
    capacity: usize,
    batch_size: usize,
    state: Mutex<State>,
    /// Wakes the exporter for the first span of a batch, and when a batch is full.
    has_grown: Notify,
    has_finished_batch: Notify,
    /// Cancelled when the daemon exits. From then on the exporter neither waits for more spans nor retries.
    pub closing: CancellationToken,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Span>,
    /// The size of the batch that is being exported.
    in_flight: usize,
    /// Why the latest export failed.
    failure: Option<String>,
    has_overflowed: bool,
}

/// The spans of a batch that the collector did not take.
pub struct Loss {
    pub spans: usize,
    /// A sentence for the operator.
    pub cause: String,
}

impl SpanQueue {
    pub fn new(capacity: usize, batch_size: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            capacity,
            batch_size,
            state: Mutex::new(State::default()),
            has_grown: Notify::new(),
            has_finished_batch: Notify::new(),
            closing: CancellationToken::new(),
            metrics,
        }
    }

    /// Never waits. If the queue is full, the span is lost.
    pub fn push(&self, span: Span) {
        let mut state = self.state.lock();
        if state.waiting.len() >= self.capacity {
            self.metrics.count_lost_spans(1);
            if !std::mem::replace(&mut state.has_overflowed, true) {
                tracing::warn!(
                    "Spans are lost, because the collector does not keep up (OTEL_BSP_MAX_QUEUE_SIZE is {}). \
                     The metric spans_lost_total counts them.",
                    self.capacity
                );
            }
            return;
        }
        state.waiting.push_back(span);
        if state.waiting.len() == 1 || state.waiting.len() == self.batch_size {
            self.has_grown.notify_one();
        }
    }

    /// Waits for a span, and then up to `delay` for a full batch. No timer runs while the queue is empty.
    pub async fn next_batch(&self, delay: Duration) -> Vec<Span> {
        self.wait_for_length(1).await;
        tokio::select! {
            _ = tokio::time::timeout(delay, self.wait_for_length(self.batch_size)) => {}
            () = self.closing.cancelled() => {}
        }
        let mut state = self.state.lock();
        let size = state.waiting.len().min(self.batch_size);
        state.in_flight = size;
        state.waiting.drain(..size).collect()
    }

    async fn wait_for_length(&self, length: usize) {
        while self.state.lock().waiting.len() < length {
            self.has_grown.notified().await;
        }
    }

    /// Records how the export of the last batch ended. Of several failures in a row, only the first is logged.
    pub fn finish_batch(&self, outcome: Result<(), Loss>) {
        let mut state = self.state.lock();
        state.in_flight = 0;
        match outcome {
            Ok(()) => {
                if state.failure.take().is_some() {
                    tracing::info!("The collector takes spans again.");
                }
            }
            Err(Loss { spans, cause }) => {
                self.metrics.count_lost_spans(spans as u64);
                if state.failure.is_none() {
                    tracing::warn!("{cause} The metric spans_lost_total counts the spans that are lost.");
                }
                state.failure = Some(cause);
            }
        }
        self.has_finished_batch.notify_one();
    }

    pub fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    pub async fn flush(&self) {
        self.closing.cancel();
        let emptied = async {
            while self.unfinished() > 0 {
                self.has_finished_batch.notified().await;
            }
        };
        if tokio::time::timeout(FLUSH_TIMEOUT, emptied).await.is_err() {
            let spans = text::count(self.unfinished(), "span");
            tracing::warn!("The daemon exits with {spans} that the collector has not taken.");
        }
    }

    fn unfinished(&self) -> usize {
        let state = self.state.lock();
        state.waiting.len() + state.in_flight
    }
}
