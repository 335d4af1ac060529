//! What the action API and MCP both do first: authenticate the caller, read the body, and check that the daemon is
//! still serving.

use std::rc::Rc;
use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};

use super::body::Body;
use super::identity::ConnectionSource;
use super::response::{self, Rejection};
use super::stall::{Activity, Busy};
use super::state::{ServerState, State};
use crate::api::{self, Code, Error, Principal};
use crate::call::Frontend;
use crate::protocol::trace_context::{TRACEPARENT, TRACESTATE, TraceContext};
use crate::session;
use crate::telemetry::metrics::Refusal;
use crate::util::json::JsonText;

const ACCESS_CHECK_PERIOD: Duration = Duration::from_secs(10);

/// A request whose sender is known.
pub struct Accepted {
    pub principal: Rc<Principal>,
    pub body: Result<Body, Rejection>,
    /// Hold this until the reply is complete, or a slow call's connection is dropped as stalled.
    pub busy: Option<Busy>,
}

/// Authenticates the caller and reads the body. Every front end begins with this.
pub async fn accept(
    state: &ServerState,
    http: &HttpRequest,
    payload: web::Payload,
) -> Result<Accepted, Box<HttpResponse>> {
    let principal = authenticate(state, http).await?;
    let mut guest_slot = principal.guest_name().map(|guest| state.connection_slot(guest));
    if guest_slot.as_mut().is_some_and(|slot| !slot.try_grow(1)) {
        let message = "You have too many requests and streams open (the setting max_connections_per_caller).";
        return Ok(Accepted { principal, busy: None, body: Err(Rejection::busy(message.to_owned())) });
    }
    let busy = http.conn_data().map(|activity: &Rc<Activity>| activity.busy(guest_slot));
    let body = state.bodies.read(http, payload, &principal, &state.router.settings()).await;
    Ok(Accepted { principal, busy, body })
}

pub fn source(http: &HttpRequest) -> ConnectionSource {
    http.conn_data().copied().unwrap_or(ConnectionSource::Local(None))
}

/// Reads the caller's span from the headers, if tracing is on. Two `traceparent` headers count as a malformed one.
pub fn trace_parent(state: &ServerState, http: &HttpRequest) -> Option<Rc<TraceContext>> {
    if !state.router.is_tracing() {
        return None;
    }
    let mut parents = http.headers().get_all(TRACEPARENT);
    let (Some(parent), None) = (parents.next(), parents.next()) else { return None };
    let states: Option<Vec<_>> =
        http.headers().get_all(TRACESTATE).map(|value| value.to_str().ok()).collect();
    let tracestate = states.map(|states| states.join(","));
    TraceContext::parse(parent.to_str().ok()?, tracestate.as_deref()).map(Rc::new)
}

/// Records a request that never became an action.
pub fn record_rejection(state: &ServerState, path: &str, principal: Option<&Principal>, refusal: Refusal) {
    let frontend = if path.starts_with("/mcp") { Frontend::Mcp } else { Frontend::Api };
    state.router.record_rejection(frontend, principal, refusal);
}

pub async fn authenticate(
    state: &ServerState,
    http: &HttpRequest,
) -> Result<Rc<Principal>, Box<HttpResponse>> {
    state.router.wait_for_reload().await;
    state.access.authenticate(source(http), http.headers(), &state.router).await.map_err(|error| {
        record_rejection(state, http.path(), None, Refusal::Unauthenticated);
        let mut refusal = response::error(StatusCode::UNAUTHORIZED, &error);
        refusal.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        Box::new(refusal)
    })
}

/// A call may run for days, and must not outlast its token.
pub async fn until_access_is_lost(state: State, http: HttpRequest) -> Error {
    loop {
        tokio::time::sleep(ACCESS_CHECK_PERIOD).await;
        if let Err(error) = state.access.authenticate(source(&http), http.headers(), &state.router).await {
            return error;
        }
    }
}

/// Returns once the caller is no longer `principal`, with exactly its rights. A stream that only listens ends then,
/// because its rights were checked only when it was opened. A reload is noticed at once.
pub async fn until_rights_change(state: State, http: HttpRequest, principal: Rc<Principal>) -> Error {
    let mut reloads = state.router.current_settings().subscribe();
    loop {
        match state.access.authenticate(source(&http), http.headers(), &state.router).await {
            Ok(current) if current == principal => {}
            Ok(_) => {
                return Code::Denied.error("Your rights on this daemon have changed. Run the command again.");
            }
            Err(error) => return error,
        }
        let _ = tokio::time::timeout(ACCESS_CHECK_PERIOD, reloads.changed()).await;
    }
}

/// Refuses the request if the daemon is shutting down. A request from a newer CLI may start that shutdown.
pub async fn refuse_if_retiring(
    state: &ServerState,
    http: &HttpRequest,
    principal: &Principal,
    status: StatusCode,
) -> Option<HttpResponse> {
    if principal.guest_name().is_none() && !state.router.shutdown().is_cancelled() {
        retire_for_newer_version(state, http).await;
    }
    state
        .router
        .shutdown()
        .is_cancelled()
        .then(|| retiring_response(status, session::shutting_down().with_advice().reply()))
}

/// The response of a daemon that is shutting down. Its header tells a client that the request was not acted on.
pub fn retiring_response(status: StatusCode, reply: JsonText) -> HttpResponse {
    HttpResponse::build(status)
        .content_type(header::ContentType::json())
        .insert_header((api::RETIRING_HEADER, "1"))
        .body(reply.into_string())
}

/// An idle daemon that the CLI started shuts down for a newer CLI, which then starts its own.
async fn retire_for_newer_version(state: &ServerState, http: &HttpRequest) {
    let Some(client_version) = http.headers().get(api::VERSION_HEADER).and_then(|value| value.to_str().ok())
    else {
        return;
    };
    let versions =
        semver::Version::parse(client_version).ok().zip(semver::Version::parse(api::version()).ok());
    let is_client_newer = versions.is_some_and(|(client, daemon)| client > daemon);
    if state.is_replaceable && is_client_newer && Box::pin(state.router.is_idle()).await {
        tracing::info!(version = client_version, "making way for a newer version");
        state.router.shutdown().cancel();
    }
}
