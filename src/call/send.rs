//! Sends a verified call to its server, and turns the reply into a result or an error that knows its delivery.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::context::CallContext;
use super::denials::SandboxedCall;
use super::elicitation::Elicitor;
use super::outcome::{CallError, CallResult};
use super::request::{CallRequest, HostRequest, Method};
use super::spans::ClientSpan;
use super::verify::VerifiedCall;
use super::{arguments, lease, redaction, round_trips, task, url_elicitation};
use crate::api::{Code, Delivery, Error};
use crate::catalog::Tool;
use crate::config::Server;
use crate::protocol::task::Task;
use crate::protocol::{HEADER_MISMATCH, INVALID_PARAMS, Level, ProtocolFamily, apps};
use crate::session::{Lease, ReadySession};
use crate::telemetry::traces::Span;
use crate::upstream::{NotificationSink, RequestError, RequestNotification, RequestOptions, Requester};
use crate::util::json::JsonText;
use crate::util::sync::Mutex;
use crate::util::{blocking, text};

pub enum SendResult {
    Replied(CallResult),
    /// The process ended before any of the request was written.
    NotSent,
    /// The server refused the request before running it, because its HTTP headers do not match its arguments.
    HeadersRefused(Error),
}

pub async fn send(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    lease: &Lease,
    call: VerifiedCall,
    call_span: &Span,
) -> Result<SendResult, CallError> {
    let (history, session) = (&context.history, lease.session());
    history.delivery.set(Delivery::MaybeRan);
    let sandboxed = SandboxedCall::begin(server, lease);
    let elicitor = Elicitor::new(context, request, server, lease);
    let span = ClientSpan::start(context, call_span, request, server, session);
    let reply = request_with_options(context, request, server, lease, &call, &elicitor, &span).await;
    let reply = match reply {
        Ok(Some(json)) => {
            parse_result(redaction::redact_result(context, server, session, json).await).await.map(Some)
        }
        Ok(None) => Ok(None),
        Err(error) => Err(error),
    };
    span.end(&reply);
    let delivery = match &reply {
        Ok(Some(_)) => Delivery::Ran,
        Ok(None) => Delivery::MaybeRan,
        Err(_) if !lease.has_reached_server() => Delivery::NotSent,
        Err(error) if error.delivery() == Delivery::Ran => Delivery::Ran,
        // A request that was refused leaves open what an earlier round trip, or the call's task, has done.
        Err(_) => Delivery::MaybeRan,
    };
    history.delivery.set(delivery);
    if matches!(reply, Err(RequestError::NotSent)) {
        return Ok(SendResult::NotSent);
    }

    if let Some(pinned) = &request.pinned {
        pinned.pin(server, lease);
    }
    history.add_notices(session.take_notice());
    if let Some(path) = &call.arguments.relative_path {
        history.add_notices(Box::pin(relative_path_notice(context, server, session, path)).await);
    }
    match (reply, elicitor.into_failure()) {
        (Ok(result), Some(failure)) => Err(with_reply(failure, delivery, result)),
        (Err(RequestError::Rejected { .. }), Some(failure)) => Err(with_reply(failure, delivery, None)),
        (Ok(None), None) => Err(unsupported_input(server).into()),
        (Ok(Some(mut result)), None) => {
            if result.is_error {
                // The TypeScript SDK turns the protocol's error into a result, and keeps its code in the text.
                let blames_arguments = result.json.as_str().contains(&INVALID_PARAMS.to_string());
                result.signature =
                    Box::pin(signature(context, request, server, &call, blames_arguments)).await;
                if let Some(sandboxed) = &sandboxed {
                    Box::pin(sandboxed.explain_result(context, request, &call.arguments.json, &mut result))
                        .await;
                }
            }
            Ok(SendResult::Replied(result))
        }
        (Err(error), _) => Box::pin(explain(context, request, server, lease, &call, sandboxed, error)).await,
    }
}

/// Returns `Ok(None)` if the server asked for input that nobody gave, and so has no result.
async fn request_with_options(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    lease: &Lease,
    call: &VerifiedCall,
    elicitor: &Elicitor<'_>,
    span: &ClientSpan,
) -> Result<Option<JsonText>, RequestError> {
    let host = context.caller.host_request.as_deref();
    // A host cannot override roots that the config sets.
    let host_may_set_roots = server.launch.roots.is_none();
    let has_roots = host_may_set_roots && host.is_some_and(|host| host.capabilities["roots"].is_object());
    let host_round_trip = host.and_then(|host| host.round_trip.as_ref()).filter(|_| host_may_set_roots);
    let mut meta = match host {
        Some(host) => pass_through_meta(host, lease.session(), has_roots, host_round_trip.is_none()),
        None => Map::new(),
    };
    span.write_to_meta(&mut meta);

    let for_notices = Arc::new(Mutex::new(Vec::new()));
    let sink = notification_sink(context, for_notices.clone());
    let requester = Requester { requester_id: context.requester_id, notify: sink, has_roots };
    let definition = call.definition(request);
    let tool = definition.filter(|_| request.method == Method::CallTool).map(|tool| tool.json);
    let options = RequestOptions {
        requester: &requester,
        handler: elicitor,
        tool,
        meta: &meta,
        first_id: &span.request_id,
    };

    let method = request.method.name();
    let session = lease.session();
    let task_parameter = tool.and_then(|tool| task::parameter(context, server, session, tool));
    let watch = task_parameter.as_ref().map(|_| session.connection.tasks().begin(&requester));
    let is_modern = session.handshake.family == ProtocolFamily::Discover;
    let params = || {
        let round_trip = host_round_trip.filter(|_| is_modern).into_iter().flatten();
        let mut params = base_params(call, definition);
        for (key, value) in round_trip {
            params = params.with_json(key, value);
        }
        match &task_parameter {
            Some(parameter) => params.with_json("task", parameter),
            None => params,
        }
    };
    let reply = if is_modern && host_round_trip.is_none() {
        Box::pin(round_trips::request_until_complete(lease, method, params, options)).await
    } else {
        url_elicitation::request(lease, method, params, options).await.map(Some)
    };
    let reply = match reply {
        Ok(Some(reply)) if tool.is_some() && Task::may_be_in(&reply) => {
            let call_timeout = lease::deadlines(server, &request.options).inactivity;
            Box::pin(task::final_result(context, lease, options, call_timeout, watch, reply)).await
        }
        reply => reply,
    };
    let received = std::mem::take(&mut *for_notices.lock());
    context.history.add_notices(received.into_iter().filter_map(|it| notice_for(server, it)));
    reply
}

fn base_params(call: &VerifiedCall, definition: Option<Tool>) -> JsonText {
    match definition {
        Some(tool) => {
            JsonText::empty_object().with("name", &tool.name).with_json("arguments", &call.arguments.json)
        }
        None => (*call.arguments.json).clone(),
    }
}

/// Passes progress and log messages to the client, and collects what becomes a notice on the reply.
fn notification_sink(
    context: &CallContext,
    for_notices: Arc<Mutex<Vec<RequestNotification>>>,
) -> NotificationSink {
    let client_sink = context.client.notification_sink();
    Arc::new(move |notification| match notification {
        RequestNotification::Progress(_) | RequestNotification::Log(_) => client_sink.lock()(notification),
        RequestNotification::QuestionDeclined | RequestNotification::ReplyRepaired(_) => {
            let mut collected = for_notices.lock();
            if !collected.iter().any(|it| std::mem::discriminant(it) == std::mem::discriminant(&notification))
            {
                collected.push(notification);
            }
        }
    })
}

fn notice_for(server: &Server, notification: RequestNotification) -> Option<String> {
    match notification {
        RequestNotification::QuestionDeclined => Some(format!(
            "{} asked a question without saying which of several callers it was for, so it was declined.",
            text::printable_name(&server.name)
        )),
        RequestNotification::ReplyRepaired(notice) => Some(notice),
        RequestNotification::Progress(_) | RequestNotification::Log(_) => None,
    }
}

/// A server of the newer era is told with each request what the host can answer, and how much it wants logged.
fn pass_through_meta(
    host: &HostRequest,
    session: &ReadySession,
    host_has_roots: bool,
    daemon_makes_round_trips: bool,
) -> Map<String, Value> {
    let mut meta = host.meta.clone();
    if session.handshake.family == ProtocolFamily::Discover {
        let mut capabilities = host.capabilities.as_object().cloned().unwrap_or_default();
        capabilities.retain(|name, _| {
            matches!(name.as_str(), "elicitation" | "sampling") || (host_has_roots && name == "roots")
        });
        if daemon_makes_round_trips && session.connection.capabilities.has_roots() {
            capabilities.entry("roots").or_insert(serde_json::json!({}));
        }
        let mut capabilities = Value::from(capabilities);
        if apps::is_declared_in(&host.capabilities) {
            capabilities["extensions"][apps::EXTENSION] =
                host.capabilities["extensions"][apps::EXTENSION].clone();
        }
        meta.insert("io.modelcontextprotocol/clientCapabilities".to_owned(), capabilities);
        let level = host.log_level.unwrap_or(Level::Info).min(Level::Info);
        meta.insert("io.modelcontextprotocol/logLevel".to_owned(), <&str>::from(level).into());
    }
    meta
}

async fn parse_result(json: JsonText) -> Result<CallResult, RequestError> {
    let result = blocking::if_large(json.size(), || CallResult::parse(json)).await;
    result.ok_or_else(|| RequestError::Malformed("the result is not an object".to_owned()))
}

/// Adds what the server did after its question got no answer.
fn with_reply(mut failure: CallError, delivery: Delivery, result: Option<CallResult>) -> CallError {
    match &mut failure {
        CallError::Unanswered(unanswered) => {
            unanswered.delivery = delivery;
            unanswered.result = result;
        }
        CallError::Other(error) => error.delivery = delivery,
        CallError::Unconfirmed { .. } | CallError::NoLongerOpen { .. } => {}
    }
    failure
}

fn unsupported_input(server: &Server) -> Error {
    let message = format!(
        "{} asks for something that this client did not offer, such as a model's reply. Use another tool.",
        text::printable_name(&server.name)
    );
    Code::ServerError.error(message).with_delivery(Delivery::Ran)
}

async fn explain(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    lease: &Lease,
    call: &VerifiedCall,
    sandboxed: Option<SandboxedCall<'_>>,
    error: RequestError,
) -> Result<SendResult, CallError> {
    let rpc_code = if let RequestError::Rejected { code, .. } = &error { Some(*code) } else { None };
    let mut error = lease.explain(error, &request.name).await;
    if rpc_code == Some(HEADER_MISMATCH) && request.method == Method::CallTool && !lease.has_reached_server()
    {
        context.history.delivery.set(Delivery::NotSent);
        return Ok(SendResult::HeadersRefused(error));
    }
    if let Some(sandboxed) = sandboxed {
        sandboxed.explain_error(context, request, &call.arguments.json, &mut error).await;
    }
    if let Some(code) = rpc_code {
        let blames_arguments = code == INVALID_PARAMS && request.method == Method::CallTool;
        if let Some(signature) = signature(context, request, server, call, blames_arguments).await {
            error = error.with_hint(signature);
        }
    }
    Err(error.into())
}

/// A pass-through host has the whole definition, and gets the server's reply unchanged.
async fn signature(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    call: &VerifiedCall,
    server_blames_arguments: bool,
) -> Option<String> {
    let tool = call.definition(request).filter(|_| context.caller.host_request.is_none())?;
    arguments::signature_if_misused(
        context,
        server,
        tool,
        call.arguments.json.clone(),
        server_blames_arguments,
    )
    .await
}

/// Warns that a relative path means something else to a server that runs in another directory than its caller.
async fn relative_path_notice(
    context: &CallContext,
    server: &Server,
    session: &ReadySession,
    path: &str,
) -> Option<String> {
    let caller_directory = context.caller.cwd.as_ref().filter(|_| !server.is_remote())?;
    let directory = &session.connection.capabilities.directory;
    if caller_directory == directory {
        return None;
    }
    let (callers, servers) = (caller_directory.clone(), directory.clone());
    let are_same = move || callers.canonicalize().ok() == servers.canonicalize().ok();
    if blocking::on_disk(caller_directory, are_same).await == Some(true) {
        return None;
    }
    Some(format!(
        "{} runs in {}, so {path} is relative to that. Send an absolute path instead.",
        text::printable_name(&server.name),
        directory.display()
    ))
}
