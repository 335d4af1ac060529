//! Finds out whether a request failed because the server has lost its session.
//!
//! The spec reports a lost session with 404, but servers use any status and any JSON-RPC error for it. Each of those
//! may also be about the one request, so a request without effects is sent as a probe. The session counts as lost
//! only if the probe fails in the same way.

use std::time::Duration;

use reqwest::header::{COOKIE, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::json;

use super::body::{BodyReader, NoMessage};
use super::remote::Remote;
use super::send::with_message;
use super::sse::SseCursor;
use crate::accommodations::Accommodation;
use crate::api::SESSION_HEADER;
use crate::protocol::METHOD_NOT_FOUND;
use crate::upstream::decode::Inbound;
use crate::upstream::error::{HttpError, RequestError};
use crate::upstream::negotiation::blames_version;
use crate::upstream::router::Router;
use crate::util::clock;

/// How long the probes may hold up the error that led to them.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A larger reply to a probe is no error, and is not read to its end.
const MAX_PROBE_REPLY: usize = 64 * 1024;

/// How a server refused a request.
#[derive(PartialEq, Eq)]
pub(super) struct Failure {
    pub status: StatusCode,
    /// The code of the JSON-RPC error, if there is one.
    pub code: Option<i64>,
    /// The message of that error, or else the start of the body.
    pub message: String,
}

impl Failure {
    pub fn mentions_session(&self) -> bool {
        let message = self.message.to_lowercase();
        message.contains("session") || message.contains("initializ")
    }

    /// Whether this is the spec's status for a lost session, or the one that its SDKs' examples use.
    fn has_usual_status(&self) -> bool {
        matches!(self.status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
    }
}

impl Remote {
    /// `is_call` is false for the daemon's own requests, which are only checked after the usual statuses.
    pub(super) async fn has_lost_session(&self, failure: &Failure, is_call: bool) -> bool {
        let is_initialized = self.initialize_status().is_some_and(|status| status.is_success());
        // A server without session ids may still forget that it was initialized.
        let may_have_state = is_initialized && (self.has_session() || failure.mentions_session());
        if !may_have_state || blames_version(&failure.message) || !(is_call || failure.has_usual_status()) {
            return false;
        }
        // Boxed, or the future of every request would carry the size of the probes.
        let is_lost = Box::pin(clock::timeout(PROBE_TIMEOUT, self.confirm_loss(failure))).await == Some(true);
        if is_lost && failure.status != StatusCode::NOT_FOUND {
            self.router.state.accommodations.record(Accommodation::LostSession);
        }
        is_lost
    }

    async fn confirm_loss(&self, failure: &Failure) -> bool {
        // Servers that wait for a new `initialize` still answer a ping, so only a list shows their state.
        let method = if failure.has_usual_status() { "ping" } else { "tools/list" };
        let body = json!({"jsonrpc": "2.0", "id": format!("probe-{}", fastrand::u32(..)), "method": method});
        let Ok(Probe { failure: Some(repeated), .. }) = self.probe(self.post(body.to_string())).await else {
            return false;
        };
        if repeated.code == Some(METHOD_NOT_FOUND) && !repeated.mentions_session() {
            return false;
        }
        // A request that failed in another way may have run, and the session been lost only after it.
        if (repeated.status, repeated.code) != (failure.status, failure.code) {
            return false;
        }
        if failure.has_usual_status() || (failure.mentions_session() && repeated.mentions_session()) {
            return true;
        }
        // An outage also fails every request, and the session may outlast it. Only an outage refuses a new session.
        (!failure.status.is_success() || repeated == *failure) && self.accepts_new_session().await
    }

    /// Opens a second session, and ends it at once.
    async fn accepts_new_session(&self) -> bool {
        let initialize = self.session.lock().initialize.clone();
        let Some(initialize) = initialize.filter(|_| !self.is_legacy()) else { return false };
        let outside_session = |method| {
            // With a `Cookie` header, the HTTP client adds no cookie that pins this session's replica.
            let request = self.prepare_without_session(method, self.target.endpoint.url.clone());
            request.header(COOKIE, self.target.cookies.configured())
        };
        let post = with_message(outside_session(Method::POST), initialize.body);
        let Ok(Probe { failure: None, session_id }) = self.probe(post).await else { return false };
        if let Some(id) = session_id {
            let _ = self.send_without_retry(outside_session(Method::DELETE).header(SESSION_HEADER, id)).await;
        }
        true
    }

    /// Sends a request of our own, and reads its reply without routing it.
    async fn probe(&self, request: RequestBuilder) -> Result<Probe, HttpError> {
        let response = self.send_without_retry(request).await?;
        let status = response.status();
        let session_id = response.headers().get(SESSION_HEADER).cloned();
        let mut body = BodyReader::new(response, MAX_PROBE_REPLY, SseCursor::default());
        // With a request's id, the router decodes as leniently as for any response. It routes nothing here.
        let router = Router { stream_of: Some(0), ..self.router.clone() };
        let mut text = String::new();
        let outcome = loop {
            match body.next(&router).await {
                Ok(messages) => {
                    if let Some(outcome) = first_reply(messages) {
                        break Some(outcome);
                    }
                }
                Err(NoMessage::Plain(bytes)) => {
                    text = self.excerpt(&bytes);
                    break first_reply(router.decode(bytes).await);
                }
                Err(_) => break None,
            }
        };
        let failure = match outcome {
            Some(Err(RequestError::Rejected { code, message, .. })) => {
                Some(Failure { status, code: Some(code), message })
            }
            _ if status.is_success() => None,
            _ => Some(Failure { status, code: None, message: text }),
        };
        Ok(Probe { failure, session_id })
    }
}

/// What came of a probe.
struct Probe {
    failure: Option<Failure>,
    session_id: Option<HeaderValue>,
}

fn first_reply(messages: Vec<Inbound>) -> Option<Result<(), RequestError>> {
    messages.into_iter().find_map(|message| match message {
        Inbound::Reply { outcome, .. } => Some(outcome.map(drop)),
        _ => None,
    })
}
