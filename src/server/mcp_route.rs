//! `/mcp` and `/mcp/NAME`: MCP's Streamable HTTP transport, in front of the gateway and pass-through.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use actix_web::dev::RequestHead;
use actix_web::http::{Method, StatusCode, header};
use actix_web::web::{self, Bytes};
use actix_web::{HttpRequest, HttpResponse};
use futures_util::{FutureExt, StreamExt, stream};
use percent_encoding::percent_decode_str;

use super::body::Body;
use super::intake::{self, Accepted};
use super::mcp::{HttpMeta, McpResponse, Outgoing, parse_within_limits};
use super::response;
use super::stall::Busy;
use super::state::State;
use crate::api::{self, Principal, SESSION_HEADER, StdioHost};
use crate::call::{Frontend, RequestContext};
use crate::protocol::message::Message;
use crate::protocol::{INVALID_REQUEST, RpcError};
use crate::telemetry::metrics::Refusal;
use crate::util::blocking;
use crate::util::json::JsonText;

/// A stream gets a comment after this long without a message, so that no proxy closes the connection.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const KEEP_ALIVE_COMMENT: Bytes = Bytes::from_static(b":\n\n");
/// A session keeps the name of its server, whether or not there is such a server.
const MAX_SERVER_NAME_BYTES: usize = 1024;

pub async fn handle(state: State, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    let Accepted { principal, body, busy } = match intake::accept(&state, &http, payload).await {
        Ok(accepted) => accepted,
        Err(refusal) => return *refusal,
    };
    if let Some(refusal) =
        intake::refuse_if_retiring(&state, &http, &principal, StatusCode::SERVICE_UNAVAILABLE).await
    {
        return refusal;
    }
    let mut meta = http_meta(http.head(), http.uri().path(), principal.clone());
    meta.context.trace_parent = intake::trace_parent(&state, &http);
    let reject = |status, refusal, error| {
        intake::record_rejection(&state, http.path(), Some(&principal), refusal);
        McpResponse::error(status, None, error)
    };
    // The stdio proxy needs a heartbeat to tell a slow call from a hung daemon.
    let keep_alive =
        if http.method() == Method::POST && meta.proxy_id.is_some() { api::HEARTBEAT } else { KEEP_ALIVE };
    let max_depth = state.router.settings().max_json_depth;
    let mut only_listens = http.method() == Method::GET;
    let mcp_response = match (http.method(), body, check_names(&meta)) {
        (_, Err(rejection), _) => {
            let (status, refusal) = (rejection.status.as_u16(), rejection.refusal());
            Some(reject(status, refusal, RpcError::new(INVALID_REQUEST, rejection.error.message)))
        }
        (_, _, Err((refusal, message))) => {
            Some(reject(400, refusal, RpcError::new(INVALID_REQUEST, message)))
        }
        (&Method::POST, Ok(Body { bytes, reservation }), _) => {
            meta.context.body_reservation = reservation;
            match blocking::if_large(bytes.len(), move || parse_within_limits(&bytes, max_depth)).await {
                Ok(message) => {
                    only_listens = matches!(&message, Message::Request(request) if request.method == "subscriptions/listen");
                    Some(state.mcp.receive(message, meta).await)
                }
                Err(refused) => {
                    intake::record_rejection(&state, http.path(), Some(&principal), Refusal::BadRequest);
                    Some(refused.into_response())
                }
            }
        }
        (&Method::GET, ..) => state.mcp.open_stream(meta).await,
        (&Method::DELETE, ..) => state.mcp.close_session(&meta),
        _ => None,
    };
    let Some(McpResponse { session_id, messages }) = mcp_response else {
        return HttpResponse::MethodNotAllowed().insert_header((header::ALLOW, "POST")).finish();
    };
    let access_ended = if only_listens {
        intake::until_rights_change(state, http.clone(), principal).boxed_local()
    } else {
        intake::until_access_is_lost(state, http.clone()).boxed_local()
    };
    let messages = messages.take_until(access_ended).boxed_local();
    respond(&http, McpResponse { session_id, messages }, keep_alive, busy).await
}

/// Checks the names in the URL of a request.
pub fn check_names(meta: &HttpMeta) -> Result<(), (Refusal, String)> {
    if meta.context.instance.as_ref().is_some_and(|name| !api::is_plain_name(name)) {
        return Err((Refusal::BadRequest, format!("An instance is {}.", api::PLAIN_NAME)));
    }
    if meta.server.as_ref().is_some_and(|name| name.len() > MAX_SERVER_NAME_BYTES) {
        return Err((Refusal::TooLarge, format!("A server's name may have {MAX_SERVER_NAME_BYTES} bytes.")));
    }
    Ok(())
}

/// `path` is that of the MCP endpoint.
pub fn http_meta(head: &RequestHead, path: &str, mut principal: Rc<Principal>) -> HttpMeta {
    let mut headers: HashMap<_, _> = head
        .headers
        .iter()
        .filter(|(name, _)| name.as_str().starts_with("mcp-"))
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect();
    let proxy = headers.remove(StdioHost::HEADER).and_then(|value| StdioHost::decode(&value));
    let cwd =
        proxy.as_ref().and_then(|it| it.cwd.as_ref()).map(PathBuf::from).filter(|cwd| cwd.is_absolute());
    let env = proxy.as_ref().and_then(|it| it.env.as_ref()).map(JsonText::of);
    let parameter = |key: &str| {
        let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(name, _)| name == key).map(|(_, value)| value.into_owned())
    };
    let selected_servers =
        parameter("servers").map(|globs| globs.split(',').map(|glob| glob.trim().to_owned()).collect());
    let is_selection = selected_servers.is_some();
    if is_selection {
        principal = Rc::new(Principal { selected_servers, ..(*principal).clone() });
    }
    let context = RequestContext {
        instance: parameter("instance"),
        ..RequestContext::new(principal, Frontend::Mcp, cwd, env)
    };

    let name = path.strip_prefix("/mcp/").unwrap_or_default().trim_end_matches('/');
    let is_gateway = name.is_empty() || (is_selection && name == api::SELECTED_SERVERS_PATH);
    let server = (!is_gateway).then(|| percent_decode_str(name).decode_utf8_lossy().into_owned());
    let session_id = headers.remove(SESSION_HEADER).map(|id| id.trim().to_owned());
    HttpMeta { server, session_id, headers, proxy_id: proxy.map(|it| it.id), context }
}

/// Sends plain JSON if the response is the only message, and otherwise an event stream. When the host hangs up,
/// actix drops the messages, which cancels the request.
async fn respond(
    http: &HttpRequest,
    mcp: McpResponse,
    keep_alive: Duration,
    busy: Option<Busy>,
) -> HttpResponse {
    let McpResponse { session_id, mut messages } = mcp;
    let is_get = http.method() == Method::GET;
    let accept = http.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or("*/*");
    let first = if is_get || accept.contains("text/event-stream") || accept.contains("*/*") {
        tokio::time::timeout(if is_get { Duration::ZERO } else { keep_alive }, messages.next()).await
    } else {
        let is_response =
            |message: &Outgoing| std::future::ready(matches!(message, Outgoing::Response { .. }));
        Ok(messages.by_ref().filter(is_response).next().await)
    };
    let mut builder = HttpResponse::Ok();
    if let Some(id) = session_id {
        builder.insert_header((SESSION_HEADER, id));
    }
    let first_event = match first {
        Ok(None) => return builder.status(StatusCode::ACCEPTED).finish(),
        Ok(Some(Outgoing::Response { status, json })) => {
            builder.status(StatusCode::from_u16(status).unwrap_or(StatusCode::OK));
            return builder
                .content_type(header::ContentType::json())
                .body(response::body(json.into_string()));
        }
        Ok(Some(message)) => sse_event(&message),
        Err(_) => KEEP_ALIVE_COMMENT,
    };
    let later_events = stream::unfold((messages, busy), move |(mut messages, busy)| async move {
        let event = match tokio::time::timeout(keep_alive, messages.next()).await {
            Ok(message) => sse_event(&message?),
            Err(_) => KEEP_ALIVE_COMMENT,
        };
        Some((event, (messages, busy)))
    });
    builder
        .content_type("text/event-stream")
        .insert_header(("x-accel-buffering", "no"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .streaming(stream::iter([first_event]).chain(later_events).map(Ok::<_, Infallible>))
}

fn sse_event(message: &Outgoing) -> Bytes {
    let (Outgoing::Message(json) | Outgoing::Response { json, .. }) = message;
    ["data: ", json.as_str(), "\n\n"].concat().into()
}
