//! Traces, which go to an OpenTelemetry collector over OTLP/HTTP.
//!
//! A [`Span`] that ends goes into a bounded queue, from which the [`Exporter`] posts batches. Nothing here knows
//! what a call is: `call/spans.rs` decides which spans there are, and what they hold.

mod config;
mod exporter;
mod otlp;
mod queue;
mod sampler;
mod span;

use std::sync::Arc;

use super::metrics::Metrics;
use crate::platform::variables::Variables;
use crate::protocol::trace_context::TraceContext;
use config::Config;
pub use exporter::Exporter;
pub use otlp::SpanKind;
use queue::SpanQueue;
use sampler::Sampler;
pub use span::Span;

/// Starts spans. While tracing is off, each of them is empty and does nothing.
pub struct Tracer {
    enabled: Option<Enabled>,
    /// What is wrong with the `OTEL_*` variables, and what follows from that.
    problems: Vec<String>,
}

struct Enabled {
    sampler: Sampler,
    queue: Arc<SpanQueue>,
    /// The collector's scheme, host and port. The rest of its URL may hold a secret.
    origin: String,
}

impl Tracer {
    /// `otlp_endpoint` is the setting of that name. If tracing is on, this also returns an exporter, which the caller
    /// must run.
    pub fn new(
        otlp_endpoint: Option<&str>,
        variables: &Variables,
        metrics: Arc<Metrics>,
    ) -> (Self, Option<Exporter>) {
        let (config, problems) = Config::read(otlp_endpoint, variables);
        let Some(config) = config else { return (Self { enabled: None, problems }, None) };
        let queue = Arc::new(SpanQueue::new(config.queue_size, config.batch_size, metrics));
        let enabled = Enabled { sampler: config.sampler, queue: queue.clone(), origin: config.origin() };
        (Self { enabled: Some(enabled), problems }, Some(Exporter::new(config, queue)))
    }

    pub fn is_on(&self) -> bool {
        self.enabled.is_some()
    }

    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Returns the collector's scheme, host and port, if tracing is on.
    pub fn collector(&self) -> Option<&str> {
        Some(&self.enabled.as_ref()?.origin)
    }

    /// Says why the latest export failed, if it did.
    pub fn export_failure(&self) -> Option<String> {
        self.enabled.as_ref()?.queue.failure()
    }

    /// Starts the first span of a request, and decides whether its spans are recorded. `caller` is the span that
    /// the request named as its parent.
    pub fn start_request(&self, caller: Option<&TraceContext>) -> Span {
        let Some(Enabled { sampler, queue, .. }) = &self.enabled else { return Span::default() };
        let mut context = match caller {
            Some(caller) => caller.with_span_id(new_span_id()),
            None => TraceContext::root(new_trace_id(), new_span_id()),
        };
        context.set_sampled(sampler.samples(context.trace_id, caller.map(TraceContext::is_sampled)));
        Span::start(queue, context, caller.map(|caller| caller.span_id), SpanKind::Server)
    }

    /// Starts a span under another of the daemon's own.
    pub fn start_child(&self, parent: &TraceContext, kind: SpanKind) -> Span {
        let Some(Enabled { queue, .. }) = &self.enabled else { return Span::default() };
        Span::start(queue, parent.with_span_id(new_span_id()), Some(parent.span_id), kind)
    }

    /// Gives the spans that still wait a short time to reach the collector. Call this as the daemon exits.
    pub async fn flush(&self) {
        if let Some(enabled) = &self.enabled {
            enabled.queue.flush().await;
        }
    }
}

/// The ids come from the system, because daemons that start together must not choose the same ones.
fn new_span_id() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)).max(1)
}

fn new_trace_id() -> u128 {
    (u128::from(new_span_id()) << 64) | u128::from(new_span_id())
}
