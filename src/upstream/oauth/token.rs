//! Requests to an issuer's token and revocation endpoints, at which the client has to prove who it is.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Method, RequestBuilder, header};
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::assertion;
use super::client::OAuthHttpClient;
use super::discovery::Issuer;
use super::metadata::Metadata;
use super::quirks::{self, ErrorKind, Provider};
use super::record::{IssuerAccess, Record, RefreshForm, Tokens};
use super::reply::{self, IssuerError};
use crate::accommodations::Accommodation;
use crate::config::remote::{AuthMethod, OAuth};
use crate::util::blocking;
use crate::util::secrets::Secrets;

/// The parameters whose values must not appear in an error, although an issuer may quote them.
const SECRET_PARAMS: [&str; 5] = ["code", "code_verifier", "refresh_token", "token", "client_assertion"];

pub type Form = Vec<(String, String)>;

/// Builds a form of the parameters that have a value.
pub fn form<const N: usize>(params: [(&str, Option<&str>); N]) -> Form {
    let with_value =
        params.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?)));
    with_value.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// What the token endpoint gave out.
pub struct Grant {
    pub tokens: Tokens,
    /// The scopes that were granted. The list is empty if they are the ones that were requested.
    pub scopes: Vec<String>,
}

/// An OAuth client, and the way in which it authenticates.
#[derive(Clone)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    method: AuthMethod,
    /// Whether the entry or the registration named `method`. Otherwise it is a guess.
    is_method_known: bool,
    private_key: Option<String>,
    key_id: Option<String>,
    /// The audience of a signed assertion. `None` stands for the address that the assertion is sent to.
    audience: Option<String>,
}

impl Client {
    /// `registered` is the method that the issuer named when it registered the client.
    pub fn new(
        id: String,
        secret: Option<String>,
        registered: Option<AuthMethod>,
        config: &OAuth,
        metadata: &Metadata,
    ) -> Self {
        let secret = secret.filter(|secret| !secret.is_empty());
        let supported = metadata.list("token_endpoint_auth_methods_supported");
        let supports = |method: &str| supported.iter().any(|supported| supported == method);
        let guess = match &secret {
            _ if config.private_key.is_some() => AuthMethod::PrivateKeyJwt,
            None => AuthMethod::None,
            Some(_) if supports("client_secret_post") && !supports("client_secret_basic") => {
                AuthMethod::ClientSecretPost
            }
            Some(_) => AuthMethod::ClientSecretBasic,
        };
        let known = registered.or(config.auth_method);
        Self {
            id,
            secret,
            method: known.unwrap_or(guess),
            is_method_known: known.is_some(),
            private_key: config.private_key.clone(),
            key_id: config.key_id.clone(),
            audience: metadata.text("issuer"),
        }
    }

    /// The client that `record` was granted to. The entry's secret and key count only if they are that client's.
    pub fn of_record(record: &Record, config: &OAuth, metadata: &Metadata) -> Self {
        let is_configured = [&config.client_id, &config.client_metadata_url]
            .iter()
            .any(|id| id.as_ref() == Some(&record.client_id));
        let config = if is_configured { config.clone() } else { OAuth::default() };
        let secret = record.client_secret.clone().or(config.client_secret.clone());
        let mut client = Self::new(record.client_id.clone(), secret, None, &config, metadata);
        if let Some(access) = &record.access {
            client.method = config.auth_method.unwrap_or(access.auth_method);
            client.audience = access.assertion_audience.clone();
        }
        client
    }

    /// Whether the client proves itself with a secret or a key.
    pub fn has_proof(&self) -> bool {
        self.secret.is_some() || self.private_key.is_some()
    }

    /// What a later request of this client's to `issuer` has to know.
    pub fn access_to(&self, issuer: &Issuer, resource: Option<String>) -> IssuerAccess {
        let needs_scope = Provider::of(&issuer.token_endpoint).needs_scope_on_refresh();
        IssuerAccess {
            named_issuer: issuer.named.clone(),
            token_endpoint: issuer.token_endpoint.clone(),
            revocation_endpoint: issuer.metadata.text("revocation_endpoint"),
            auth_method: self.method,
            assertion_audience: self.audience.clone(),
            resource,
            refresh_form: if needs_scope { RefreshForm::WithScope } else { RefreshForm::WithResource },
        }
    }

    /// Makes the client's first token request. If the issuer refuses it, and the way to authenticate was a guess,
    /// the other common way is tried, and kept if it works.
    pub async fn request_first_grant(
        &mut self,
        http: &OAuthHttpClient,
        endpoint: &str,
        form: Form,
    ) -> Result<Grant, IssuerError> {
        let error = match self.request_grant(http, endpoint, form.clone()).await {
            Err(error) if matches!(error.kind(), ErrorKind::ClientRejected | ErrorKind::Other) => error,
            outcome => return outcome,
        };
        let other = match self.method {
            AuthMethod::ClientSecretBasic if !self.is_method_known => {
                Self { method: AuthMethod::ClientSecretPost, ..self.clone() }
            }
            // RFC 7523 allows the token endpoint as the audience, and some issuers accept nothing else.
            AuthMethod::PrivateKeyJwt if self.audience.is_some() => Self { audience: None, ..self.clone() },
            _ => return Err(error),
        };
        let grant = other.request_grant(http, endpoint, form).await.map_err(|_| error)?;
        http.accommodations.record(Accommodation::OtherClientAuthentication);
        *self = other;
        Ok(grant)
    }

    pub async fn request_grant(
        &self,
        http: &OAuthHttpClient,
        endpoint: &str,
        form: Form,
    ) -> Result<Grant, IssuerError> {
        let reply = self.post(http, endpoint, form).await?;
        let fields = quirks::token_fields(&reply);
        let access_token = reply::text(fields, "access_token")
            .filter(|token| header::HeaderValue::from_str(token).is_ok())
            .ok_or("the issuer's reply holds no usable access_token")?;
        Ok(Grant {
            tokens: Tokens::new(
                access_token,
                reply::text(fields, "refresh_token"),
                reply::seconds(fields, "expires_in"),
            ),
            scopes: reply::words(fields, "scope"),
        })
    }

    /// Posts `form` with the client's authentication, and returns the fields of the reply.
    pub async fn post(
        &self,
        http: &OAuthHttpClient,
        endpoint: &str,
        mut form: Form,
    ) -> Result<Map<String, Value>, IssuerError> {
        let mut request = http.request(Method::POST, endpoint)?;
        let mut add = |name: &str, value: &str| form.push((name.to_owned(), value.to_owned()));
        match (self.method, &self.secret) {
            (AuthMethod::ClientSecretBasic, Some(_)) => request = self.with_basic_auth(request),
            (AuthMethod::ClientSecretPost, Some(secret)) => {
                add("client_id", &self.id);
                add("client_secret", secret);
            }
            (AuthMethod::PrivateKeyJwt, _) => {
                add("client_id", &self.id);
                add("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
                add(
                    "client_assertion",
                    &self.sign_assertion(endpoint).await.map_err(IssuerError::Misconfigured)?,
                );
            }
            _ => add("client_id", &self.id),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish();
        let request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body);
        self.send(http, request, &form).await
    }

    /// Sends a request that holds `params`. An error repeats neither their secrets nor the client's.
    pub async fn send(
        &self,
        http: &OAuthHttpClient,
        request: RequestBuilder,
        params: &Form,
    ) -> Result<Map<String, Value>, IssuerError> {
        http.send(request).await?.into_result().map_err(|mut refusal| {
            let mut secrets = Secrets::default();
            for (_, value) in params.iter().filter(|(name, _)| SECRET_PARAMS.contains(&name.as_str())) {
                secrets.add(value);
            }
            if let Some(secret) = &self.secret {
                secrets.add(secret);
                secrets.add(&self.basic_credentials());
            }
            refusal.code = secrets.redact(&refusal.code).into_owned();
            refusal.description = secrets.redact(&refusal.description).into_owned();
            IssuerError::Refused(refusal)
        })
    }

    pub fn with_basic_auth(&self, request: RequestBuilder) -> RequestBuilder {
        request.header(header::AUTHORIZATION, format!("Basic {}", self.basic_credentials()))
    }

    /// RFC 6749 has both parts form-encoded before they are joined.
    fn basic_credentials(&self) -> String {
        let parts = [self.id.as_str(), self.secret.as_deref().unwrap_or_default()];
        let encoded = parts.map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        BASE64_STANDARD.encode(encoded.join(":"))
    }

    async fn sign_assertion(&self, endpoint: &str) -> Result<String, String> {
        let key = self.private_key.clone().ok_or("its entry lacks oauth.privateKey")?;
        let key_id = self.key_id.clone();
        let id = self.id.clone();
        let audience = self.audience.clone().unwrap_or_else(|| endpoint.to_owned());
        blocking::always(move || assertion::sign(&key, key_id.as_deref(), &id, &audience)).await
    }
}
