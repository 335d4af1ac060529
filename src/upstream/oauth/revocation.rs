//! Asks an issuer to revoke a login's tokens (RFC 7009).

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::client::OAuthHttpClient;
use super::metadata::{Metadata, is_same_origin};
use super::quirks::{self, ErrorKind};
use super::record::{Record, Tokens};
use super::renewal;
use super::reply::IssuerError;
use super::token::{self, Client};
use crate::config::remote::OAuth;
use crate::process::Endpoint;

const TIMEOUT: Duration = Duration::from_secs(15);

/// An error says why the tokens may still be valid.
pub async fn revoke(endpoint: &Endpoint, record: &Record) -> Result<(), String> {
    let revoked = tokio::time::timeout(TIMEOUT, revoke_at_issuer(endpoint, record)).await;
    revoked.map_err(|_| "the issuer did not answer in time")?.map_err(|error| error.to_string())
}

async fn revoke_at_issuer(endpoint: &Endpoint, record: &Record) -> Result<(), IssuerError> {
    if !record.is_for(&endpoint.url) {
        return Err("the login was for another url".into());
    }
    let config = endpoint.oauth.clone().unwrap_or_default();
    if record.is_from_other_issuer(&config.addresses) {
        return Err("its entry now names another issuer".into());
    }
    let http = OAuthHttpClient::new(endpoint).await?;
    let (client, access) = renewal::client_of(&http, endpoint, &config, record).await?;
    // An address that the entry gained after the login must not lead the tokens away from their issuer.
    let named = config.addresses.revocation.clone().filter(|url| is_same_origin(url, &access.token_endpoint));
    if let Some(address) = named.or(access.revocation_endpoint) {
        return revoke_each(&http, &client, &address, &record.tokens).await;
    }
    if let Some(address) = quirks::slack_revocation_endpoint(&access.token_endpoint) {
        // Slack takes the token itself as the proof, and would look for it in an `Authorization` header.
        let client = Client::new(client.id, None, None, &OAuth::default(), &Metadata::default());
        return revoke_each(&http, &client, &address, &record.tokens).await;
    }
    let address = quirks::github_token_address(&access.token_endpoint, &client.id)
        .ok_or("the issuer offers no revocation")?;
    let token = &valid_access_token(endpoint, &config, record).await;
    let request = client.with_basic_auth(http.request(Method::DELETE, &address)?);
    let request = request.json(&json!({"access_token": token}));
    client.send(&http, request, &token::form([("token", Some(token))])).await.map(drop)
}

/// GitHub finds a login only by a valid access token, and a refresh token outlives that by months.
async fn valid_access_token(endpoint: &Endpoint, config: &OAuth, record: &Record) -> String {
    if record.tokens.expire_soon()
        && record.tokens.refresh_token.is_some()
        && let Ok(renewed) = renewal::refresh(endpoint, config, record).await
    {
        return renewed.tokens.access_token;
    }
    record.tokens.access_token.clone()
}

async fn revoke_one(
    http: &OAuthHttpClient,
    client: &Client,
    address: &str,
    (hint, token): (&str, &str),
) -> Result<(), IssuerError> {
    let form = token::form([("token", Some(token)), ("token_type_hint", Some(hint))]);
    let reply = client.post(http, address, form).await?;
    // Slack reports the outcome in a member of its own.
    if reply.get("revoked").is_some_and(|revoked| revoked == false) {
        return Err("the issuer declined".into());
    }
    Ok(())
}

async fn revoke_each(
    http: &OAuthHttpClient,
    client: &Client,
    address: &str,
    tokens: &Tokens,
) -> Result<(), IssuerError> {
    if let Some(refresh_token) = &tokens.refresh_token {
        revoke_one(http, client, address, ("refresh_token", refresh_token)).await?;
    }
    match revoke_one(http, client, address, ("access_token", &tokens.access_token)).await {
        // Revoking a refresh token often ends its access token too, and Google and Slack then refuse that one.
        Err(IssuerError::Refused(refusal))
            if tokens.refresh_token.is_some()
                && (refusal.kind() == ErrorKind::GrantEnded || refusal.code == "invalid_token") =>
        {
            Ok(())
        }
        Err(error) if tokens.refresh_token.is_some() => {
            Err(format!("only the refresh token was, and for the access token {error}").into())
        }
        outcome => outcome,
    }
}
