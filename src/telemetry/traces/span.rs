//! One timed operation in a trace.

use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use super::otlp::{self, KeyValue, SpanKind};
use super::queue::SpanQueue;
use crate::protocol::trace_context::TraceContext;
use crate::util::text;

/// A span that is dropped before it has ended counts as cancelled. The default span is empty, and does nothing.
///
/// Names and values are formatted only if the span is recorded. They are cut to 200 characters, and lose their control
/// characters.
#[derive(Default)]
pub struct Span(Option<Box<OpenSpan>>);

struct OpenSpan {
    context: TraceContext,
    /// `None` if the trace is not sampled. Its context is passed on all the same.
    recording: Option<Recording>,
}

struct Recording {
    message: otlp::Span,
    started_at: SystemTime,
    queue: Arc<SpanQueue>,
}

impl Span {
    pub(super) fn start(
        queue: &Arc<SpanQueue>,
        context: TraceContext,
        parent_id: Option<u64>,
        kind: SpanKind,
    ) -> Self {
        let recording = context.is_sampled().then(|| {
            let has_remote_parent = kind == SpanKind::Server && parent_id.is_some();
            let remote_flag = if has_remote_parent { otlp::PARENT_IS_REMOTE } else { 0 };
            let message = otlp::Span {
                trace_id: context.trace_id.to_be_bytes().to_vec(),
                span_id: context.span_id.to_be_bytes().to_vec(),
                trace_state: context.state.as_deref().unwrap_or_default().to_owned(),
                parent_span_id: parent_id.map(|id| id.to_be_bytes().to_vec()).unwrap_or_default(),
                kind: kind.into(),
                flags: u32::from(context.flags()) | otlp::HAS_PARENT_IS_REMOTE | remote_flag,
                ..otlp::Span::default()
            };
            Recording { message, started_at: SystemTime::now(), queue: queue.clone() }
        });
        Self(Some(Box::new(OpenSpan { context, recording })))
    }

    /// Returns what a child of this span needs to know. An empty span has no context.
    pub fn context(&self) -> Option<&TraceContext> {
        Some(&self.0.as_ref()?.context)
    }

    pub fn is_recorded(&self) -> bool {
        self.started_at().is_some()
    }

    /// Returns `None` unless the span is recorded.
    pub fn started_at(&self) -> Option<SystemTime> {
        Some(self.0.as_ref()?.recording.as_ref()?.started_at)
    }

    pub fn set_start(&mut self, time: SystemTime) {
        if let Some(recording) = self.recording() {
            recording.started_at = time;
        }
    }

    pub fn set_name(&mut self, name: impl Display) {
        if let Some(recording) = self.recording() {
            recording.message.name = text::printable_name(&name.to_string());
        }
    }

    /// Adds an attribute. Each key may be added once.
    pub fn add(&mut self, key: &'static str, value: impl Display) {
        if let Some(recording) = self.recording() {
            recording.message.attributes.push(KeyValue::new(key, text::printable_name(&value.to_string())));
        }
    }

    /// Ends the span as a success. A span that has ended is empty.
    pub fn end(&mut self) {
        if self.0.is_some() {
            self.end_at(SystemTime::now());
        }
    }

    pub fn end_at(&mut self, time: SystemTime) {
        let Some(open) = self.0.take() else { return };
        if let Some(Recording { mut message, started_at, queue }) = open.recording {
            message.start_time_unix_nano = unix_nanos(started_at);
            // The system's clock may have been set back.
            message.end_time_unix_nano = unix_nanos(time.max(started_at));
            queue.push(message);
        }
    }

    /// Ends the span as a failure. `error_type` names the kind of failure, and must not be an error's message.
    pub fn fail(&mut self, error_type: impl Display) {
        self.add("error.type", error_type);
        if let Some(recording) = self.recording() {
            recording.message.status = Some(otlp::Status { code: otlp::STATUS_CODE_ERROR });
        }
        self.end();
    }

    fn recording(&mut self) -> Option<&mut Recording> {
        self.0.as_mut()?.recording.as_mut()
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.fail("cancelled");
    }
}

fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
