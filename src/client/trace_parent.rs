//! Passes the trace that a command runs in to the daemon.

use crate::protocol::trace_context::{TRACEPARENT, TRACESTATE, TraceContext};

/// Returns the header lines for the variables `TRACEPARENT` and `TRACESTATE`, or nothing if they name no valid parent.
pub fn headers() -> String {
    let Ok(traceparent) = std::env::var("TRACEPARENT") else { return String::new() };
    let tracestate = std::env::var("TRACESTATE").ok();
    let Some(parent) = TraceContext::parse(&traceparent, tracestate.as_deref()) else { return String::new() };
    let state_line = parent.state.as_ref().map(|state| format!("{TRACESTATE}: {state}\r\n"));
    format!("{TRACEPARENT}: {}\r\n{}", parent.traceparent(), state_line.unwrap_or_default())
}
