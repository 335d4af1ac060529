//! A login in the user's browser: the authorization code grant with PKCE.
//!
//! An error here continues the sentence "Cannot log in to the server:", so "it" is the server.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use indexmap::IndexSet;
use rmcp::transport::auth::WWWAuthenticateParams;
use sha2::{Digest, Sha256};
use url::Url;

use super::assertion::random_text;
use super::client::OAuthHttpClient;
use super::discovery::Issuer;
use super::metadata::Metadata;
use super::quirks::Provider;
use super::record::Record;
use super::registration;
use super::token::{self, Client};
use crate::accommodations::Accommodation;
use crate::config::remote::{GrantType, OAuth};
use crate::process::Endpoint;

const OFFLINE_ACCESS: &str = "offline_access";

/// What the user asks of a login.
pub struct AuthorizationRequest {
    /// The redirect URI to use, unless the server's entry names one.
    pub redirect_uri: String,
    /// The scopes to request on top of those that the previous login had.
    pub more_scopes: Vec<String>,
}

/// A login that waits for the user's browser.
pub struct Flow {
    pub redirect_uri: String,
    /// Whether this login adds scopes to the previous one.
    pub is_step_up: bool,
    http: OAuthHttpClient,
    server: Url,
    config: OAuth,
    challenge: Option<String>,
    issuer: Issuer,
    client: Client,
    scopes: Vec<String>,
    state: String,
    code_verifier: String,
}

impl Flow {
    /// `challenge` is the server's last `WWW-Authenticate`, and `previous` is the login that this one replaces.
    pub async fn begin(
        endpoint: Endpoint,
        request: AuthorizationRequest,
        challenge: Option<String>,
        previous: Option<Record>,
    ) -> Result<Self, String> {
        let config = browser_login_config(&endpoint)?;
        let http = OAuthHttpClient::new(&endpoint).await?;
        http.check_address(&endpoint.url)?;
        let challenge = if challenge.is_some() { challenge } else { http.probe_challenge().await? };
        let discovered = Issuer::discover(&http, &endpoint.url, &config, challenge.as_deref()).await;
        let issuer = discovered.map_err(|error| error.to_string())?;
        if challenge.is_none() && issuer.is_guess {
            return Err("it asks for no login, and names nowhere to log in".to_owned());
        }
        check_code_grant(&issuer.metadata)?;
        if let Some(previous) = &previous {
            check_issuer_of_client(&config, &issuer, previous)?;
        }
        let previous = previous.filter(|previous| previous.issuer == issuer.name());

        let demanded =
            challenge.as_ref().map(|challenge| WWWAuthenticateParams::parse(challenge, &endpoint.url));
        let wants_more_scopes = !request.more_scopes.is_empty()
            || demanded.as_ref().is_some_and(|demanded| demanded.is_insufficient_scope());
        let mut scopes =
            if config.scopes.is_empty() { issuer.server_scopes.clone() } else { config.scopes.clone() };
        if wants_more_scopes {
            let granted = previous.as_ref().map(|previous| previous.scopes.clone()).unwrap_or_default();
            let demanded = demanded.and_then(|demanded| demanded.scope).unwrap_or_default();
            let demanded = demanded.split_whitespace().map(str::to_owned).collect();
            scopes = [granted, scopes, request.more_scopes, demanded].concat();
        }
        let scopes = with_offline_access(scopes, &issuer);

        let redirect_uri = config.redirect_uri.clone().unwrap_or(request.redirect_uri);
        let client = choose_client(&http, &config, &issuer.metadata, &redirect_uri, &scopes).await?;
        Ok(Self {
            redirect_uri,
            is_step_up: wants_more_scopes && previous.is_some(),
            http,
            server: endpoint.url,
            config,
            challenge,
            issuer,
            client,
            scopes,
            state: random_text()?,
            code_verifier: random_text()?,
        })
    }

    /// The address to open in the user's browser.
    pub fn authorization_url(&self) -> Result<Url, String> {
        let endpoint = self.issuer.metadata.text("authorization_endpoint").unwrap_or_default();
        let mut url = Url::parse(&endpoint)
            .map_err(|_| "its issuer has no authorization endpoint; set oauth.authorizationUrl or oauth.grantType in its entry")?;
        self.http.check_address(&url)?;
        let provider = Provider::of(&endpoint);
        if matches!(provider, Provider::EntraId | Provider::Google) {
            self.http.accommodations.record(Accommodation::ProviderParameters);
        }
        let code_challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&self.code_verifier));
        // A parameter may appear only once, so each source replaces the ones before it.
        let of_provider = provider.authorization_params().iter();
        let mut params: BTreeMap<_, _> =
            of_provider.map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        params.extend(url.query_pairs().into_owned());
        params.extend(self.config.authorization_params.clone());
        params.extend(token::form([
            ("response_type", Some("code")),
            ("client_id", Some(&self.client.id)),
            ("redirect_uri", Some(&self.redirect_uri)),
            ("state", Some(&self.state)),
            ("code_challenge", Some(&code_challenge)),
            ("code_challenge_method", Some("S256")),
            ("scope", Some(&self.scopes.join(" "))),
            ("resource", self.resource().as_deref()),
        ]));
        url.query_pairs_mut().clear().extend_pairs(params);
        Ok(url)
    }

    /// Whether `redirect` carries this login's `state`.
    pub fn is_answered_by(&self, redirect: &Url) -> bool {
        parameter(redirect, "state").as_ref() == Some(&self.state)
    }

    pub async fn finish(mut self, redirect: &Url) -> Result<Record, String> {
        // The issuer is checked first, because another issuer's words must not be shown as this issuer's.
        self.check_responding_issuer(redirect)?;
        if let Some(error) = parameter(redirect, "error") {
            let description = parameter(redirect, "error_description").unwrap_or_default();
            let hint = if error == "invalid_target" {
                "; set oauth.resource in its entry, or set that to false"
            } else {
                ""
            };
            return Err(format!("the issuer said {error} {description}").trim_end().to_owned() + hint);
        }
        let code = parameter(redirect, "code").ok_or("that address holds no code")?;
        let resource = self.resource();
        let form = token::form([
            ("grant_type", Some("authorization_code")),
            ("code", Some(&code)),
            ("code_verifier", Some(&self.code_verifier)),
            ("redirect_uri", Some(&self.redirect_uri)),
            ("resource", resource.as_deref()),
        ]);
        let granted = self.client.request_first_grant(&self.http, &self.issuer.token_endpoint, form).await;
        let grant = granted.map_err(|error| error.to_string())?;
        let access = self.client.access_to(&self.issuer, resource);
        let mut record = Record::new(&self.server, self.issuer.name(), self.client.id, access, grant.tokens);
        record.challenge = self.challenge;
        record.client_secret = self.client.secret.filter(|_| self.config.client_id.is_none());
        record.scopes = if grant.scopes.is_empty() { self.scopes } else { grant.scopes };
        record.add_accommodations(&self.http.accommodations);
        Ok(record)
    }

    fn resource(&self) -> Option<String> {
        self.issuer.resource(&self.config, &self.scopes)
    }

    /// Checks the redirect's `iss` (RFC 9207), so that one issuer's code is never sent to another.
    fn check_responding_issuer(&self, redirect: &Url) -> Result<(), String> {
        let metadata = &self.issuer.metadata;
        let named = &self.config.addresses;
        let is_required = metadata.is_true("authorization_response_iss_parameter_supported")
            && parameter(redirect, "error").is_none();
        match (parameter(redirect, "iss"), metadata.text("issuer")) {
            (None, _) if is_required => Err("the redirect does not say which issuer answered".to_owned()),
            (None, _) => Ok(()),
            (Some(responding), Some(expected)) if responding == expected => Ok(()),
            // No server can swap an issuer whose two endpoints are both in the entry.
            (Some(_), _)
                if named.issuer.is_none() && named.authorization.is_some() && named.token.is_some() =>
            {
                Ok(())
            }
            (Some(_), _) => Err("another issuer answered".to_owned()),
        }
    }
}

fn browser_login_config(endpoint: &Endpoint) -> Result<OAuth, String> {
    let config = endpoint.oauth.clone().ok_or("its entry turns oauth off")?;
    if endpoint.has_own_authorization() {
        return Err("its entry sends an Authorization header of its own; remove that first".to_owned());
    }
    if config.grant_type == GrantType::ClientCredentials {
        return Err("its entry uses client credentials, with which calls need no login".to_owned());
    }
    Ok(config)
}

/// Fails if the issuer rules out the code grant or PKCE. Many issuers have both, and list neither.
fn check_code_grant(metadata: &Metadata) -> Result<(), String> {
    for (list, needed) in [("response_types_supported", "code"), ("code_challenge_methods_supported", "S256")]
    {
        let listed = metadata.list(list);
        if !listed.is_empty() && !listed.iter().any(|value| value == needed) {
            return Err(format!("its issuer has no {needed} in {list}"));
        }
    }
    Ok(())
}

/// A configured client's secret must not go to another issuer without the user's consent.
fn check_issuer_of_client(config: &OAuth, issuer: &Issuer, previous: &Record) -> Result<(), String> {
    let is_same_client = config.client_id.as_ref() == Some(&previous.client_id);
    if is_same_client && previous.issuer != issuer.name() && !config.addresses.name_the_issuer() {
        return Err(format!(
            "it now names the issuer {}, and its clientId belongs to {}; if that is right, run logout first",
            issuer.name(),
            previous.issuer
        ));
    }
    Ok(())
}

/// Removes repeated scopes, and asks for a refresh token. An empty list stays empty, because it stands for the
/// issuer's default scopes.
fn with_offline_access(scopes: Vec<String>, issuer: &Issuer) -> Vec<String> {
    let mut scopes = IndexSet::<_>::from_iter(scopes);
    let is_supported = issuer.metadata.list("scopes_supported").iter().any(|scope| scope == OFFLINE_ACCESS)
        || Provider::of(&issuer.token_endpoint).needs_offline_access_scope();
    if is_supported && !scopes.is_empty() {
        scopes.insert(OFFLINE_ACCESS.to_owned());
    }
    Vec::from_iter(scopes)
}

async fn choose_client(
    http: &OAuthHttpClient,
    config: &OAuth,
    metadata: &Metadata,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<Client, String> {
    if let Some(id) = &config.client_id {
        return Ok(Client::new(id.clone(), config.client_secret.clone(), None, config, metadata));
    }
    if let Some(document_url) = &config.client_metadata_url
        && metadata.is_true("client_id_metadata_document_supported")
    {
        return Ok(Client::new(document_url.clone(), None, None, config, metadata));
    }
    registration::register(http, metadata, redirect_uri, scopes).await.map_err(|cause| {
        format!("{cause}; register a client with the issuer yourself, and put its clientId under oauth in the server's entry")
    })
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
