//! The spans of a call, which follow OpenTelemetry's semantic conventions for MCP. `docs/monitoring.md` lists them.
//!
//! Spans hold names and error codes. Arguments, results, a resource's URI, a server's address and the text of an error
//! may hold secrets, and must not be added.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};

use super::context::CallContext;
use super::outcome::{CallError, CallResult};
use super::request::{CallRequest, Method};
use crate::api::{Code, Error};
use crate::config::Server;
use crate::session::{Lease, ReadySession};
use crate::telemetry::traces::{Span, SpanKind};
use crate::upstream::RequestError;
use crate::util::json;

const SERVER_NAME: &str = "mcp_on_demand.server";
const RPC_STATUS_CODE: &str = "rpc.response.status_code";
const TOOL_ERROR: &str = "tool_error";
const WAIT_FOR_SLOT: &str = "wait slot";
/// A shorter wait for a quota is only the time that its check took.
const MIN_QUOTA_WAIT: Duration = Duration::from_millis(1);
/// Larger parameters of a host's `prompts/get` are not searched for the prompt's name.
const MAX_PROMPT_PARAMS_BYTES: usize = 64 * 1024;

/// Runs a batch, or the workflow `workflow`, under a span that becomes the parent of its calls.
pub async fn of_batch(
    context: &CallContext,
    workflow: Option<&str>,
    run: impl Future<Output = Result<Option<CallResult>, CallError>>,
) -> Result<Option<CallResult>, CallError> {
    let mut span = start_request(context);
    match workflow {
        Some(name) => span.set_name(format_args!("workflow {name}")),
        None => span.set_name("batch"),
    }
    context.history.batch_span.replace(span.context().cloned());
    let result = run.await;
    end(&mut span, result.as_ref().map(|result| result.as_ref().is_some_and(|result| result.is_error)));
    result
}

/// Starts the span that covers all stages of a call.
pub(super) fn start_call(context: &CallContext, request: &CallRequest) -> Span {
    let mut span = match &*context.history.batch_span.borrow() {
        Some(batch) => context.deps.shared.tracer.start_child(batch, SpanKind::Internal),
        None => start_request(context),
    };
    describe_request(&mut span, request);
    span
}

pub(super) fn add_server(call: &mut Span, server: &Server) {
    call.add(SERVER_NAME, &server.name);
}

pub(super) fn end_call(call: &mut Span, request: &CallRequest, result: &Result<CallResult, CallError>) {
    // Backends group spans by name, so a name that a caller made up is left out of it.
    if result.as_ref().is_err_and(|error| matches!(error.code(), Code::UnknownServer | Code::UnknownTool)) {
        call.set_name(request.method.name());
    }
    end(call, result.as_ref().map(|result| result.is_error));
}

/// Records a wait behind the caller's other calls that has just ended.
pub(super) fn record_quota_wait(context: &CallContext, call: &Span, waited: Duration) {
    if waited >= MIN_QUOTA_WAIT && call.is_recorded() {
        let mut span = start_child(context, call, SpanKind::Internal);
        span.set_name("wait quota");
        span.set_start(SystemTime::now() - waited);
        span.end();
    }
}

pub(super) fn start_confirmation(context: &CallContext, call: &Span) -> Span {
    let mut span = start_child(context, call, SpanKind::Internal);
    span.set_name("wait confirmation");
    span
}

/// Starts the span of the wait for a lease. Until the lease is there, its name goes by the server's present state.
pub(super) fn start_acquiring(context: &CallContext, call: &Span, server: &Server) -> Span {
    let mut span = start_child(context, call, SpanKind::Internal);
    if span.is_recorded() && context.deps.shared.hubs.running(server).is_none() {
        span.set_name(format_args!("start {}", server.name));
    } else {
        span.set_name(WAIT_FOR_SLOT);
    }
    add_server(&mut span, server);
    span
}

/// If the server became ready during the wait, this splits the wait there, into its start and the wait for a slot.
pub(super) fn end_acquiring(
    context: &CallContext,
    call: &Span,
    server: &Server,
    mut span: Span,
    lease: &Result<Lease, Error>,
) {
    let ready_at = match lease {
        Ok(lease) => lease.session().ready_at,
        Err(error) => return span.fail(<&str>::from(error.code)),
    };
    if span.started_at().is_some_and(|began| began < ready_at) {
        span.set_name(format_args!("start {}", server.name));
        span.end_at(ready_at);
        span = start_child(context, call, SpanKind::Internal);
        span.set_start(ready_at);
        add_server(&mut span, server);
    }
    span.set_name(WAIT_FOR_SLOT);
    span.end();
}

/// The span from sending a call to its server until the final reply, with any round trips and the server's task.
pub(super) struct ClientSpan {
    span: Span,
    /// The JSON-RPC id of the first request.
    pub request_id: OnceLock<i64>,
}

impl ClientSpan {
    pub fn start(
        context: &CallContext,
        call: &Span,
        request: &CallRequest,
        server: &Server,
        session: &ReadySession,
    ) -> Self {
        let mut span = start_child(context, call, SpanKind::Client);
        describe_request(&mut span, request);
        add_server(&mut span, server);
        span.add("mcp.protocol.version", &session.handshake.protocol_version);
        if server.is_remote() {
            span.add("network.transport", "tcp");
            span.add("network.protocol.name", "http");
        } else {
            span.add("network.transport", "pipe");
        }
        Self { span, request_id: OnceLock::new() }
    }

    /// Makes this span the parent of the server's spans. While tracing is off, `meta` stays as it is.
    pub fn write_to_meta(&self, meta: &mut Map<String, Value>) {
        if let Some(context) = self.span.context() {
            context.write_to_meta(meta);
        }
    }

    /// `Ok(None)` stands for a server that asked for input which nobody gave.
    pub fn end(mut self, reply: &Result<Option<CallResult>, RequestError>) {
        self.add_request_id();
        match reply {
            Ok(Some(result)) if result.is_error => self.span.fail(TOOL_ERROR),
            Ok(Some(_)) => self.span.end(),
            Ok(None) => self.span.fail("input_required"),
            Err(RequestError::Rejected { code, .. }) => fail_with_rpc_code(&mut self.span, *code),
            Err(RequestError::NotSent) => self.span.fail("not_sent"),
            Err(RequestError::Lost) => self.span.fail("connection_lost"),
            Err(RequestError::Inactive(_) | RequestError::MaxDurationExceeded(_)) => {
                self.span.fail("timeout")
            }
            Err(RequestError::TooLarge(_)) => self.span.fail("too_large"),
            Err(RequestError::Malformed(_)) => self.span.fail("malformed_reply"),
            Err(RequestError::TaskUnfinished(_)) => self.span.fail("task_unfinished"),
            Err(RequestError::Http(_)) => self.span.fail("http_error"),
        }
    }

    fn add_request_id(&mut self) {
        if let Some(id) = self.request_id.take() {
            self.span.add("jsonrpc.request.id", id);
        }
    }
}

impl Drop for ClientSpan {
    fn drop(&mut self) {
        self.add_request_id();
    }
}

/// Starts the first span of a request, under the caller's span if they named one.
fn start_request(context: &CallContext) -> Span {
    let caller = &context.caller;
    let mut span = context.deps.shared.tracer.start_request(caller.trace_parent.as_deref());
    if !span.is_recorded() {
        return span;
    }
    span.add("mcp_on_demand.caller", caller.principal.unique_name());
    span.add("mcp_on_demand.door", <&str>::from(caller.frontend));
    if let Some(instance) = &caller.instance {
        span.add("mcp_on_demand.instance", instance);
    }
    span
}

fn start_child(context: &CallContext, parent: &Span, kind: SpanKind) -> Span {
    match parent.context() {
        Some(parent) => context.deps.shared.tracer.start_child(parent, kind),
        None => Span::default(),
    }
}

fn describe_request(span: &mut Span, request: &CallRequest) {
    if !span.is_recorded() {
        return;
    }
    let method = request.method.name();
    span.add("mcp.method.name", method);
    if let Some(tool) = request.tool() {
        span.set_name(format_args!("{method} {tool}"));
        span.add("gen_ai.operation.name", "execute_tool");
        span.add("gen_ai.tool.name", tool);
    } else if let Some(prompt) = prompt_name(request) {
        span.set_name(format_args!("{method} {prompt}"));
        span.add("gen_ai.prompt.name", prompt);
    } else {
        span.set_name(method);
    }
}

fn prompt_name(request: &CallRequest) -> Option<String> {
    let params = &request.arguments.json;
    match request.method {
        Method::GetPrompt => Some(request.name.clone()),
        Method::Other("prompts/get") if params.size() <= MAX_PROMPT_PARAMS_BYTES => {
            json::member(&json::members(params.as_str())?, "name")
        }
        Method::CallTool | Method::Other(_) => None,
    }
}

/// `Ok` holds whether the result is a tool's error.
fn end(span: &mut Span, outcome: Result<bool, &CallError>) {
    match outcome {
        Ok(false) => span.end(),
        Ok(true) => span.fail(TOOL_ERROR),
        Err(CallError::Other(Error { rpc_error: Some(error), .. })) => fail_with_rpc_code(span, error.code),
        Err(error) => span.fail(<&str>::from(error.code())),
    }
}

fn fail_with_rpc_code(span: &mut Span, code: i64) {
    span.add(RPC_STATUS_CODE, code);
    span.fail(code);
}
