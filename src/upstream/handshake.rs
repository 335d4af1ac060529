//! Finds out which family of protocol versions a server speaks, and does that family's handshake.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use rmcp::model::{ClientNotification, InitializedNotification};
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::error::{HttpError, RequestError};
use super::http::{ReconnectBackoff, Remote};
use super::negotiation::{Negotiation, Offer, names_older_version};
use super::timer::Timeout;
use crate::accommodations::Accommodation;
use crate::api;
use crate::protocol::{
    INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, MODERN, PARSE_ERROR, ProtocolFamily, ServerInfo,
    UNSUPPORTED_VERSION,
};
use crate::util::json::{Extent, JsonText};
use crate::util::{clock, text};

/// How long to wait for `server/discover`. An older server may never answer a request that it does not know.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of a refusal is searched for its reason.
const MAX_COMPLAINT: usize = 8192;
/// The reply to the handshake is parsed whole, and parts of it are kept. Inline icons make the largest real ones.
const MAX_RESULT: Extent = Extent { bytes: 1 << 20, values: 5000 };

#[derive(Clone, Debug)]
pub struct Handshake {
    pub family: ProtocolFamily,
    pub protocol_version: String,
    pub server_info: ServerInfo,
}

/// Does the handshake. `last_family` is the family that worked last time. The caller sets the deadline.
pub async fn handshake(
    connection: &Connection,
    negotiation: &Negotiation,
    last_family: Option<ProtocolFamily>,
) -> Result<Handshake, RequestError> {
    match connection.remote() {
        Some(remote) => over_http(connection, negotiation, remote).await,
        // The spec advises `server/discover` first, but some older servers die on an unknown first request.
        None => over_stdio(connection, negotiation, last_family.unwrap_or(ProtocolFamily::Initialize)).await,
    }
}

async fn over_stdio(
    connection: &Connection,
    negotiation: &Negotiation,
    likely: ProtocolFamily,
) -> Result<Handshake, RequestError> {
    let first = match likely {
        ProtocolFamily::Initialize => initialize(connection, negotiation).await,
        ProtocolFamily::Discover => discover(connection).await,
    };
    let rejection = match first {
        Err(rejection @ RequestError::Rejected { .. }) => rejection,
        outcome => return outcome,
    };
    let second = match likely {
        ProtocolFamily::Initialize => clock::timeout(DISCOVER_TIMEOUT, discover(connection)).await,
        ProtocolFamily::Discover => Some(initialize(connection, negotiation).await),
    };
    // The first rejection is the more useful error, unless it only says that the method is unknown.
    let was_unknown_method = matches!(rejection, RequestError::Rejected { code: METHOD_NOT_FOUND, .. });
    match second {
        Some(Ok(handshake)) => Ok(handshake),
        Some(Err(error)) if was_unknown_method || matches!(error, RequestError::Malformed(_)) => Err(error),
        Some(Err(_)) | None => Err(rejection),
    }
}

/// Tries the newest protocol first, as the spec advises. An entry's `type` only moves the legacy SSE transport to
/// the front.
async fn over_http(
    connection: &Connection,
    negotiation: &Negotiation,
    remote: &Arc<Remote>,
) -> Result<Handshake, RequestError> {
    let prefers_sse = remote.target.endpoint.prefers_sse;
    if prefers_sse {
        match remote.open_legacy().await {
            Ok(()) => return initialize_legacy(connection, negotiation, remote).await,
            Err(error) if is_final(&error) => return Err(error),
            Err(_) => {}
        }
    }
    let has_discover_timed_out = match clock::timeout(DISCOVER_TIMEOUT, discover_with_retry(connection)).await
    {
        // An older server may let anyone in, and yet want a login for every request that it does not know.
        Some(Err(RequestError::Http(refusal))) if refusal.needs_user() => {
            return initialize(connection, negotiation).await.map_err(|_| refusal.into());
        }
        Some(Err(error)) if !is_final(&error) => false,
        Some(outcome) => return outcome,
        None => true,
    };
    let rejection = match initialize(connection, negotiation).await {
        Err(rejection) if !is_final(&rejection) => rejection,
        outcome => return outcome,
    };
    if has_discover_timed_out && matches!(rejection, RequestError::Rejected { .. }) {
        // The server was only slow, as after a cold start.
        return discover(connection).await;
    }
    if prefers_sse {
        return Err(rejection);
    }
    match remote.open_legacy().await {
        Ok(()) => initialize_legacy(connection, negotiation, remote).await,
        Err(error) if is_final(&error) => Err(error),
        Err(_) => Err(rejection),
    }
}

/// Whether another protocol family or transport would fare no better.
fn is_final(error: &RequestError) -> bool {
    !matches!(
        error,
        RequestError::Http(HttpError::Refused(_) | HttpError::OutcomeUnknown(_))
            | RequestError::Rejected { .. }
            | RequestError::Malformed(_)
    )
}

/// The spec has a client try again with a version that a rejection names.
async fn discover_with_retry(connection: &Connection) -> Result<Handshake, RequestError> {
    match discover(connection).await {
        Err(RequestError::Rejected { code: UNSUPPORTED_VERSION, data: Some(data), .. })
            if serde_json::from_str(data.as_str())
                .is_ok_and(|data: Value| has_modern(&data["supported"])) =>
        {
            discover(connection).await
        }
        outcome => outcome,
    }
}

fn has_modern(versions: &Value) -> bool {
    versions.as_array().is_some_and(|versions| versions.contains(&MODERN.into()))
}

/// Does the handshake of HTTP+SSE, at the endpoint that the server named or else below a prefix of the stream's path.
async fn initialize_legacy(
    connection: &Connection,
    negotiation: &Negotiation,
    remote: &Remote,
) -> Result<Handshake, RequestError> {
    let mut outcome = initialize(connection, negotiation).await;
    while outcome.is_err() && remote.try_next_endpoint() {
        outcome = initialize(connection, negotiation).await;
        if outcome.is_ok() {
            connection.accommodations().record(Accommodation::EndpointPathPrefix);
        }
    }
    outcome
}

/// Does the handshake of the protocol versions up to 2025-11-25, and offers less for as long as the server refuses.
/// If no offer works, the error is the first refusal.
async fn initialize(connection: &Connection, negotiation: &Negotiation) -> Result<Handshake, RequestError> {
    let mut first_refusal = None;
    loop {
        let offer = negotiation.make_offer(first_refusal.is_some());
        let error = match initialize_with(connection, &offer).await {
            Ok(handshake) => {
                negotiation.record_answer(true);
                offer.record_in(connection.accommodations());
                return Ok(handshake);
            }
            Err(error @ (RequestError::NotSent | RequestError::Lost)) => {
                return Err(first_refusal.unwrap_or(error));
            }
            Err(error) => error,
        };
        negotiation.record_answer(false);
        let status = connection.remote().and_then(|remote| remote.initialize_status());
        let may_be_chance = may_be_chance(&error, status);
        let complaint = complaint_about_offer(&error, status);
        if !complaint.is_some_and(|complaint| negotiation.retry_after_refusal(&complaint, may_be_chance)) {
            return Err(first_refusal.filter(|_| !is_final(&error)).unwrap_or(error));
        }
        first_refusal.get_or_insert(error);
    }
}

/// Whether the kind of a refusal leaves open that the same request would work a moment later.
fn may_be_chance(error: &RequestError, status: Option<StatusCode>) -> bool {
    match error {
        RequestError::Rejected { code, .. } => {
            !matches!(*code, PARSE_ERROR | INVALID_REQUEST | INVALID_PARAMS)
        }
        _ => status.is_none_or(|status| !status.is_client_error()),
    }
}

/// What the server said against an `initialize` request. `None` if a lesser offer would not help.
fn complaint_about_offer(error: &RequestError, status: Option<StatusCode>) -> Option<String> {
    match error {
        RequestError::Rejected { code, message, data } => {
            let complaint = format!("{message} {}", data.as_ref().map_or("", |data| data.as_str()));
            let complaint = text::truncate(&complaint, MAX_COMPLAINT).into_owned();
            let wants_discover =
                matches!(*code, METHOD_NOT_FOUND | UNSUPPORTED_VERSION) || complaint.contains(MODERN);
            (!wants_discover || names_older_version(&complaint)).then_some(complaint)
        }
        RequestError::Http(HttpError::Refused(summary) | HttpError::OutcomeUnknown(summary)) => {
            let blames_body = matches!(status?.as_u16(), 400 | 422 | 500);
            (blames_body || names_older_version(summary)).then(|| summary.clone())
        }
        _ => None,
    }
}

async fn initialize_with(connection: &Connection, offer: &Offer) -> Result<Handshake, RequestError> {
    connection.set_protocol_version(None);
    let params = json!({
        "protocolVersion": offer.protocol_version,
        "capabilities": offer.capabilities(connection.capabilities.capabilities()),
        "clientInfo": client_info(),
    });
    let result = request(connection, "initialize", &params).await?;
    // Any version that the server names will do, since tool calls are the same in all of them.
    let version = result["protocolVersion"]
        .as_str()
        .filter(|version| version.bytes().all(|byte| byte.is_ascii_graphic()));
    connection.set_protocol_version(version);
    connection
        .notify(ClientNotification::InitializedNotification(InitializedNotification::default()))
        .await?;
    let version = text::printable_name(version.unwrap_or("unknown"));
    Ok(finish(connection, ProtocolFamily::Initialize, version, &result).await)
}

/// Asks a server of protocol 2026-07-28 to describe itself.
async fn discover(connection: &Connection) -> Result<Handshake, RequestError> {
    connection.set_protocol_version(Some(MODERN));
    let result = request(connection, "server/discover", &json!({"_meta": client_meta(connection)})).await?;
    if !has_modern(&result["supportedVersions"]) {
        let supported =
            text::printable_name(&connection.secrets.redact(&result["supportedVersions"].to_string()));
        return Err(RequestError::Malformed(format!("it supports only the protocol versions {supported}")));
    }
    Ok(finish(connection, ProtocolFamily::Discover, MODERN.to_owned(), &result).await)
}

async fn request(
    connection: &Connection,
    method: &'static str,
    params: &Value,
) -> Result<Value, RequestError> {
    let result = connection.request(method, JsonText::of(params), None, &Timeout::NONE).await?;
    if !MAX_RESULT.fits(result.as_str()) {
        let Extent { bytes, values } = MAX_RESULT;
        let cause = format!("its answer to {method} has over {} KiB or {values} JSON values", bytes >> 10);
        return Err(RequestError::Malformed(cause));
    }
    serde_json::from_str(result.as_str()).map_err(|cause| RequestError::Malformed(cause.to_string()))
}

fn client_info() -> Value {
    json!({"name": "mcp-on-demand", "version": api::version()})
}

/// Returns what a request of protocol 2026-07-28 says about its client.
fn client_meta(connection: &Connection) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientInfo": client_info(),
        "io.modelcontextprotocol/clientCapabilities": connection.capabilities.capabilities(),
    })
}

/// Prepares the connection for requests, given the `result` of a successful handshake.
async fn finish(
    connection: &Connection,
    family: ProtocolFamily,
    protocol_version: String,
    result: &Value,
) -> Handshake {
    if protocol_version == MODERN {
        let mut meta = client_meta(connection);
        // The level is set whatever the server's capabilities say, because the Python SDK logs without declaring it.
        meta["io.modelcontextprotocol/logLevel"] = "info".into();
        let _ = connection.request_meta.set(serde_json::from_value(meta).unwrap_or_default());
    } else if let Some(remote) = connection.remote() {
        remote.listen().await;
    }
    Handshake { family, protocol_version, server_info: read_server_info(connection, result) }
}

fn read_server_info(connection: &Connection, result: &Value) -> ServerInfo {
    let info = result.get("serverInfo").unwrap_or(&result["_meta"]["io.modelcontextprotocol/serverInfo"]);
    let redacted_text = |value: &Value| {
        let text = connection.secrets.redact(value.as_str()?.trim()).into_owned();
        (!text.is_empty()).then_some(text)
    };
    let redacted_json = |value: &Value| -> Value {
        serde_json::from_str(connection.secrets.redact_json(JsonText::of(value)).as_str()).unwrap_or_default()
    };
    ServerInfo {
        description: redacted_text(&info["description"]),
        instructions: redacted_text(&result["instructions"]),
        info: redacted_json(info),
        capabilities: redacted_json(&result["capabilities"]).as_object().cloned().unwrap_or_default().into(),
    }
}

impl Handshake {
    /// Whether the server declared `capability`.
    pub fn offers(&self, capability: &str) -> bool {
        !self.server_info.capabilities[capability].is_null()
    }

    /// Keeps a `subscriptions/listen` request open. A server of protocol 2026-07-28 announces nothing without one.
    pub async fn listen(&self, connection: &Connection, uris: BTreeSet<String>) {
        let mut filter = Map::new();
        for kind in ["tools", "resources", "prompts"] {
            if self.server_info.capabilities[kind]["listChanged"] == true {
                filter.insert(format!("{kind}ListChanged"), true.into());
            }
        }
        if !uris.is_empty() {
            filter.insert("resourceSubscriptions".to_owned(), json!(uris));
        }
        if filter.is_empty() {
            return;
        }
        let params = JsonText::of(&json!({"notifications": filter}));
        let mut backoff = ReconnectBackoff::default();
        loop {
            let outcome =
                connection.request("subscriptions/listen", params.clone(), None, &Timeout::NONE).await;
            if connection.remote().is_none() || !matches!(outcome, Ok(_) | Err(RequestError::Http(_))) {
                return;
            }
            backoff.wait(None).await;
            // The server may have announced a change while nobody listened.
            connection.invalidate_tools();
        }
    }
}
