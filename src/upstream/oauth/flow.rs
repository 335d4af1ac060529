//! The conversations with an issuer, which rmcp holds: discovery, registration, the code, renewal.

use std::sync::Arc;

use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, AuthorizationMetadataResolution,
    AuthorizationMetadataSource, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
    StoredCredentials, WWWAuthenticateParams,
};
use url::Url;

use super::courier::Courier;
use super::record::{Record, Tokens};
use crate::process::Endpoint;
use crate::upstream::http::root_cause;

/// What the user asks of a login.
pub struct Wish {
    pub redirect_uri: String,
    /// On top of those that the last login had.
    pub more_scopes: Vec<String>,
}

/// A login that waits for the user's browser.
pub struct Flow {
    pub authorization_url: Url,
    pub redirect_uri: String,
    pub is_step_up: bool,
    issuer: Issuer,
    endpoint: Endpoint,
    challenge: Option<String>,
    registered_secret: Option<String>,
}

struct Issuer {
    manager: AuthorizationManager,
    /// rmcp leaves what it was granted here, and we save it in our own format.
    store: InMemoryCredentialStore,
    found: AuthorizationMetadataResolution,
}

impl Issuer {
    async fn discover(
        endpoint: &Endpoint,
        courier: Arc<Courier>,
        challenge: Option<&str>,
    ) -> Result<Self, AuthError> {
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(endpoint.url.clone(), courier).await?;
        let store = InMemoryCredentialStore::new();
        manager.set_credential_store(store.clone());
        let found = manager.resolve_metadata_from_challenge(challenge).await?;
        manager.set_metadata(found.metadata.clone());
        Ok(Self { manager, store, found })
    }

    fn name(&self) -> &str {
        self.found.metadata.issuer.as_ref().unwrap_or(&self.found.metadata.token_endpoint)
    }

    fn use_client(&mut self, id: &str, secret: Option<String>, redirect_uri: &str) -> Result<(), AuthError> {
        let mut client = OAuthClientConfig::new(id, redirect_uri);
        client.client_secret = secret;
        self.manager.configure_client(client)
    }

    async fn granted(&self) -> Result<StoredCredentials, AuthError> {
        self.store.load().await?.ok_or(AuthError::AuthorizationRequired)
    }
}

impl Flow {
    /// `challenge` is the server's last, and `earlier` the login that this one replaces.
    pub async fn begin(
        endpoint: Endpoint,
        wish: Wish,
        challenge: Option<String>,
        earlier: Option<Record>,
    ) -> Result<Self, String> {
        let config = endpoint.oauth.clone().ok_or("its entry turns oauth off")?;
        if endpoint.has_own_authorization() {
            return Err("its entry sends an Authorization header of its own; remove that first".to_owned());
        }
        let courier = Arc::new(Courier::new(&endpoint).await?);
        courier.check(&endpoint.url)?;
        let challenge = if challenge.is_some() { challenge } else { courier.challenge().await? };
        let mut issuer =
            Issuer::discover(&endpoint, courier.clone(), challenge.as_deref()).await.map_err(reason)?;
        if challenge.is_none() && !issuer.found.source.is_discovered() {
            return Err("it asks for no login, and names nowhere to log in".to_owned());
        }
        let (same_issuer, moved): (Vec<_>, Vec<_>) =
            earlier.iter().partition(|it| it.issuer == issuer.name());
        if let Some(moved) = moved.iter().find(|it| Some(&it.client_id) == config.client_id.as_ref()) {
            return Err(format!(
                "it now names the issuer {}, and its clientId belongs to {}; \
                 if that is right, run logout first",
                issuer.name(),
                moved.issuer
            ));
        }

        let demanded =
            challenge.as_ref().map(|challenge| WWWAuthenticateParams::parse(challenge, &endpoint.url));
        let steps_up =
            !wish.more_scopes.is_empty() || demanded.as_ref().is_some_and(|it| it.is_insufficient_scope());
        let usual = if config.scopes.is_empty() {
            issuer.manager.select_initial_scopes(&[]).await
        } else {
            config.scopes
        };
        let kept = same_issuer.iter().filter(|_| steps_up).flat_map(|it| &it.scopes);
        let demanded = demanded.and_then(|it| it.scope).filter(|_| steps_up).unwrap_or_default();
        let scopes = kept
            .chain(&usual)
            .chain(&wish.more_scopes)
            .map(String::as_str)
            .chain(demanded.split_whitespace());
        let scopes: Vec<_> = scopes.collect::<indexmap::IndexSet<_>>().into_iter().collect();

        let redirect_uri = config.redirect_uri.unwrap_or(wish.redirect_uri);
        let takes_documents =
            issuer.found.metadata.additional_fields.get("client_id_metadata_document_supported");
        let document = config.client_metadata_url.filter(|_| takes_documents.is_some_and(|it| it == true));
        let mut registered_secret = None;
        if let Some(id) = &config.client_id {
            issuer.use_client(id, config.client_secret, &redirect_uri).map_err(reason)?;
        } else if let Some(document) = &document {
            issuer.use_client(document, None, &redirect_uri).map_err(reason)?;
        } else {
            // Anew each time: an issuer that has forgotten a client says so only in the browser.
            let client = issuer.manager.register_client("mcp-on-demand", &redirect_uri, &scopes).await;
            let advice =
                "; register a client with its maker, and put its clientId under oauth in the server's entry";
            registered_secret = client.map_err(|cause| reason(cause) + advice)?.client_secret;
        }
        let authorization_url = issuer.manager.get_authorization_url(&scopes).await.map_err(reason)?;
        let authorization_url = Url::parse(&authorization_url).map_err(|cause| cause.to_string())?;
        courier.check(&authorization_url)?;
        let is_step_up = steps_up && !same_issuer.is_empty();
        Ok(Self {
            authorization_url,
            redirect_uri,
            is_step_up,
            issuer,
            endpoint,
            challenge,
            registered_secret,
        })
    }

    /// Whether `redirect` answers this very login.
    pub fn is_answered_by(&self, redirect: &Url) -> bool {
        parameter(redirect, "state") == parameter(&self.authorization_url, "state")
    }

    pub async fn finish(self, redirect: &Url) -> Result<Record, String> {
        if let Some(error) = parameter(redirect, "error") {
            // The words of any other issuer must not be shown as this one's.
            let is_ours = parameter(redirect, "iss").is_none_or(|issuer| issuer == self.issuer.name());
            let words = format!("{error} {}", parameter(redirect, "error_description").unwrap_or_default());
            return Err(if is_ours {
                format!("the issuer said {}", words.trim())
            } else {
                "another issuer answered".into()
            });
        }
        let granted = async {
            let AuthorizationCallback { code, csrf_token, issuer, .. } =
                AuthorizationCallback::from_redirect_url(redirect.as_str())?;
            self.issuer
                .manager
                .exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref())
                .await?;
            self.issuer.granted().await
        };
        let granted = granted.await.map_err(reason)?;
        Ok(Record::new(&self.endpoint.url, &granted, self.challenge, self.registered_secret))
    }
}

/// `None` if only a new login will do: the grant is over, or the server has another issuer now.
pub async fn renew(endpoint: &Endpoint, record: &Record) -> Result<Option<Tokens>, String> {
    let courier = Arc::new(Courier::new(endpoint).await?);
    let configured = endpoint.oauth.clone().filter(|it| it.client_id.as_ref() == Some(&record.client_id));
    let secret = record.client_secret.clone().or(configured.and_then(|it| it.client_secret));
    let renewed = async {
        let mut issuer = Issuer::discover(endpoint, courier.clone(), record.challenge.as_deref()).await?;
        if issuer.name() != record.issuer
            && issuer.found.source != AuthorizationMetadataSource::ProtectedResourceMetadata
        {
            // Only a guess, made because the server's own word on it is missing for now.
            return Err(AuthError::MetadataError("the server does not say who its issuer is".to_owned()));
        }
        issuer.use_client(&record.client_id, secret, endpoint.url.as_str())?;
        issuer.store.save(record.for_rmcp()).await?;
        issuer.manager.refresh_token().await?;
        issuer.granted().await
    };
    match renewed.await {
        Ok(granted) => Ok(Some(Tokens::of(&granted))),
        Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
        Err(AuthError::TokenRefreshFailed(_)) if courier.was_refused() => Ok(None),
        Err(cause) => Err(reason(cause)),
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn reason(error: AuthError) -> String {
    match std::error::Error::source(&error) {
        Some(source) => format!("{error}: {}", root_cause(source)),
        None => error.to_string(),
    }
}
