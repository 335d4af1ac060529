//! Gets tokens without the user: by a refresh token, or by the client's own credentials.

use super::client::OAuthHttpClient;
use super::discovery::Issuer;
use super::metadata::Metadata;
use super::quirks::{self, ErrorKind};
use super::record::{IssuerAccess, Record, RefreshForm};
use super::reply::IssuerError;
use super::token::{self, Client, Form};
use crate::accommodations::Accommodation;
use crate::config::remote::OAuth;
use crate::process::Endpoint;

const REFRESH_FORMS: [RefreshForm; 3] =
    [RefreshForm::WithResource, RefreshForm::Bare, RefreshForm::WithScope];

pub enum RefreshError {
    /// Only a new login will do.
    Ended(String),
    /// The issuer refused the secret or the key in the server's entry. The login is good once that is mended.
    ClientRefused(String),
    /// The login may still be good.
    Failed(String),
}

/// Spends the refresh token, and returns the record with the new tokens.
pub async fn refresh(endpoint: &Endpoint, config: &OAuth, record: &Record) -> Result<Record, RefreshError> {
    let http = OAuthHttpClient::new(endpoint).await.map_err(RefreshError::Failed)?;
    let (client, mut access) =
        client_of(&http, endpoint, config, record).await.map_err(RefreshError::Failed)?;
    let usual_form = refresh_form(record, &access, access.refresh_form);
    let mut outcome = client.request_grant(&http, &access.token_endpoint, usual_form.clone()).await;
    // A refusal proves that the token was not spent, so it can be sent again with other parameters.
    let mut tried = vec![usual_form];
    for kind in REFRESH_FORMS {
        let form = refresh_form(record, &access, kind);
        if outcome.as_ref().is_err_and(may_be_about_parameters) && !tried.contains(&form) {
            outcome = client.request_grant(&http, &access.token_endpoint, form.clone()).await;
            access.refresh_form = kind;
            http.accommodations.record(Accommodation::OtherRefreshParameters);
            tried.push(form);
        }
    }
    let mut tokens = match outcome {
        Ok(grant) => grant.tokens,
        Err(error) if record.client_secret.is_none() && client.has_proof() && blames_proof(&error) => {
            return Err(RefreshError::ClientRefused(error.to_string()));
        }
        Err(error) if ends_login(&error) => return Err(RefreshError::Ended(error.to_string())),
        Err(error) => return Err(RefreshError::Failed(error.to_string())),
    };
    // An issuer that does not rotate refresh tokens sends none.
    tokens.refresh_token = tokens.refresh_token.or_else(|| record.tokens.refresh_token.clone());
    let mut renewed = record.clone();
    renewed.tokens = tokens;
    renewed.access = Some(access);
    renewed.add_accommodations(&http.accommodations);
    Ok(renewed)
}

fn refresh_form(record: &Record, access: &IssuerAccess, kind: RefreshForm) -> Form {
    token::form([
        ("grant_type", Some("refresh_token")),
        ("refresh_token", record.tokens.refresh_token.as_deref()),
        ("resource", access.resource.as_deref().filter(|_| kind == RefreshForm::WithResource)),
        ("scope", (kind == RefreshForm::WithScope).then(|| record.scopes.join(" ")).as_deref()),
    ])
}

fn may_be_about_parameters(error: &IssuerError) -> bool {
    matches!(error, IssuerError::Refused(_)) && error.kind() == ErrorKind::Other && !ends_login(error)
}

/// `unauthorized_client` does not count, because Atlassian sends it for a refresh token that it has dropped.
fn blames_proof(error: &IssuerError) -> bool {
    matches!(error, IssuerError::Refused(refusal)
        if refusal.kind() == ErrorKind::ClientRejected && refusal.code != "unauthorized_client")
}

fn ends_login(error: &IssuerError) -> bool {
    match (error.kind(), error) {
        (ErrorKind::GrantEnded | ErrorKind::ClientRejected, _) => true,
        (ErrorKind::Other, IssuerError::Refused(refusal)) => [&refusal.code, &refusal.description]
            .iter()
            .any(|text| quirks::describes_dead_refresh_token(text)),
        _ => false,
    }
}

/// The client that `record` was granted to, and how it reaches its issuer.
pub async fn client_of(
    http: &OAuthHttpClient,
    endpoint: &Endpoint,
    config: &OAuth,
    record: &Record,
) -> Result<(Client, IssuerAccess), String> {
    if let Some(access) = &record.access {
        return Ok((Client::of_record(record, config, &Metadata::default()), access.clone()));
    }
    let discovered = Issuer::discover(http, &endpoint.url, config, record.challenge.as_deref()).await;
    let issuer = discovered.map_err(|error| error.to_string())?;
    if issuer.name() != record.issuer {
        return Err(format!("the server no longer names the issuer {}", record.issuer));
    }
    let client = Client::of_record(record, config, &issuer.metadata);
    let access = client.access_to(&issuer, issuer.resource(config, &record.scopes));
    Ok((client, access))
}

/// Gets a token by the client-credentials grant. `previous` is the last result for the same entry.
pub async fn request_client_token(
    endpoint: &Endpoint,
    config: &OAuth,
    previous: Option<Record>,
) -> Result<Record, IssuerError> {
    let http = OAuthHttpClient::new(endpoint).await.map_err(IssuerError::Misconfigured)?;
    http.check_address(&endpoint.url).map_err(IssuerError::Misconfigured)?;
    if let Some(mut record) = previous {
        let (client, access) = client_of(&http, endpoint, config, &record).await?;
        let form = client_credentials_form(config, &record.scopes, access.resource.as_deref());
        record.tokens = client.request_grant(&http, &access.token_endpoint, form).await?.tokens;
        return Ok(record);
    }
    let challenge = http.probe_challenge().await?;
    let issuer = Issuer::discover(&http, &endpoint.url, config, challenge.as_deref()).await?;
    let scopes = if config.scopes.is_empty() { &issuer.server_scopes } else { &config.scopes };
    let resource = issuer.resource(config, scopes);
    let id = config.client_id.clone().unwrap_or_default();
    let mut client = Client::new(id, config.client_secret.clone(), None, config, &issuer.metadata);
    let form = client_credentials_form(config, scopes, resource.as_deref());
    let grant = client.request_first_grant(&http, &issuer.token_endpoint, form).await?;
    let access = client.access_to(&issuer, resource);
    let mut record = Record::new(&endpoint.url, issuer.name(), client.id, access, grant.tokens);
    record.scopes = scopes.clone();
    record.add_accommodations(&http.accommodations);
    Ok(record)
}

fn client_credentials_form(config: &OAuth, scopes: &[String], resource: Option<&str>) -> Form {
    let mut form = token::form([
        ("grant_type", Some("client_credentials")),
        ("scope", Some(&scopes.join(" "))),
        ("resource", resource),
    ]);
    form.extend(config.authorization_params.clone());
    form
}
