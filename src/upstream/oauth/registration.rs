//! Registers a client with an issuer (RFC 7591).

use reqwest::Method;
use serde_json::{Map, Value, json};

use super::client::OAuthHttpClient;
use super::metadata::Metadata;
use super::quirks::ErrorKind;
use super::reply::{self, IssuerError};
use super::token::Client;
use crate::accommodations::Accommodation;
use crate::config::remote::OAuth;

/// Registers a new client. A client is never reused, because an issuer that has forgotten one says so only in the
/// browser.
pub async fn register(
    http: &OAuthHttpClient,
    metadata: &Metadata,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<Client, String> {
    let endpoint =
        metadata.text("registration_endpoint").ok_or("its issuer does not let clients register")?;
    let mut request = json!({
        "client_name": "mcp-on-demand",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    if !scopes.is_empty() {
        request["scope"] = scopes.join(" ").into();
    }
    let mut outcome = post(http, &endpoint, &request).await;
    if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Temporary)
        && let Some(narrower) = narrow_to_supported(&request, metadata)
    {
        http.accommodations.record(Accommodation::NarrowerRegistration);
        outcome = post(http, &endpoint, &narrower).await;
    }
    let fields = outcome.map_err(|error| format!("registering a client failed, because {error}"))?;
    let id = reply::text(&fields, "client_id").ok_or("the issuer registered a client without a client_id")?;
    // The issuer may register another method than the one that was requested.
    let method =
        fields.get("token_endpoint_auth_method").and_then(|it| serde_json::from_value(it.clone()).ok());
    Ok(Client::new(id, reply::text(&fields, "client_secret"), method, &OAuth::default(), metadata))
}

async fn post(
    http: &OAuthHttpClient,
    endpoint: &str,
    body: &Value,
) -> Result<Map<String, Value>, IssuerError> {
    let request = http.request(Method::POST, endpoint)?.json(body);
    http.send(request).await?.into_result().map_err(IssuerError::Refused)
}

/// Returns a request for only the method and the grants that the issuer lists, if that differs from `request`. It is
/// the second choice, because many issuers accept more than they list.
fn narrow_to_supported(request: &Value, metadata: &Metadata) -> Option<Value> {
    let mut narrower = request.clone();
    let methods = metadata.list("token_endpoint_auth_methods_supported");
    let preferred = ["none", "client_secret_post", "client_secret_basic"];
    if let Some(method) = preferred.into_iter().find(|method| methods.iter().any(|listed| listed == method)) {
        narrower["token_endpoint_auth_method"] = method.into();
    }
    let grants = metadata.list("grant_types_supported");
    if !grants.is_empty() && !grants.iter().any(|grant| grant == "refresh_token") {
        narrower["grant_types"] = json!(["authorization_code"]);
    }
    (narrower != *request).then_some(narrower)
}
