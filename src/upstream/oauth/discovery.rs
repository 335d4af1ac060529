//! Finds a server's issuer. rmcp follows and checks what the server advertises, and the server's entry may
//! overrule the result.
//!
//! An error here continues the sentence "Cannot log in to the server:", so "it" is the server.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use rmcp::transport::auth::{
    self, AuthError, AuthorizationManager, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest,
    WWWAuthenticateParams,
};
use serde_json::{Map, Value};
use url::Url;

use super::client::OAuthHttpClient;
use super::quirks::Provider;
use super::record::is_same_issuer;
use super::reply::{self, IssuerError, Reply};
use crate::accommodations::Accommodation;
use crate::config::remote::{IssuerAddresses, OAuth, Resource};
use crate::util::sync::Mutex;
use crate::util::text::root_cause;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ISSUERS: usize = 16;
/// The members of metadata that rmcp requires to be lists of strings.
const LISTS: [&str; 4] = [
    "authorization_servers",
    "scopes_supported",
    "response_types_supported",
    "code_challenge_methods_supported",
];

/// An authorization server's metadata (RFC 8414).
#[derive(Clone, Default)]
pub struct Metadata(Map<String, Value>);

impl Metadata {
    pub fn text(&self, name: &str) -> Option<String> {
        reply::text(&self.0, name)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        reply::words(&self.0, name)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value == true || value == "true")
    }

    fn names_issuer(&self, issuer: &str) -> bool {
        self.text("issuer").is_some_and(|stated| is_same_issuer(&stated, issuer))
    }

    fn has_endpoint_at_origin_of(&self, name: &str, address: &str) -> bool {
        self.text(name).is_some_and(|endpoint| is_same_origin(&endpoint, address))
    }
}

/// A server's issuer, and what the server asks of a login.
pub struct Issuer {
    pub metadata: Metadata,
    pub token_endpoint: String,
    /// What the entry calls the issuer, if it names one.
    pub named: Option<String>,
    /// Whether nothing named the issuer, so that its endpoints are the defaults of protocol 2025-03-26.
    pub is_guess: bool,
    /// The scopes in the server's challenge, or else those in its metadata.
    pub server_scopes: Vec<String>,
    /// The name that the server gives itself.
    server_resource: String,
}

impl Issuer {
    /// `challenge` is the `WWW-Authenticate` header of the server at `server`.
    pub async fn discover(
        http: &OAuthHttpClient,
        server: &Url,
        config: &OAuth,
        challenge: Option<&str>,
    ) -> Result<Self, IssuerError> {
        let discovery = async {
            let (advertised, resource_metadata) = follow_server(http, server, config, challenge).await?;
            if matches!(advertised, Advertised::Mismatched(_)) {
                http.accommodations.record(Accommodation::MismatchedIssuer);
            }
            let is_guess = matches!(advertised, Advertised::Guess(_)) && !config.addresses.name_the_issuer();
            let metadata =
                with_named_endpoints(choose(http, &config.addresses, advertised).await?, &config.addresses);
            let token_endpoint = metadata.text("token_endpoint").ok_or("its issuer has no token endpoint")?;
            let demanded =
                challenge.and_then(|challenge| WWWAuthenticateParams::parse(challenge, server).scope);
            let mut server_scopes: Vec<_> =
                demanded.unwrap_or_default().split_whitespace().map(str::to_owned).collect();
            if server_scopes.is_empty() {
                server_scopes = resource_metadata.list("scopes_supported");
            }
            let server_resource =
                resource_metadata.text("resource").unwrap_or_else(|| address_without_query(server));
            let named = config.addresses.issuer_or_metadata().cloned();
            Ok::<_, IssuerError>(Self {
                metadata,
                token_endpoint,
                named,
                is_guess,
                server_scopes,
                server_resource,
            })
        };
        tokio::time::timeout(TIMEOUT, discovery).await.map_err(|_| "finding its issuer took over a minute")?
    }

    /// The issuer's identifier, or its token endpoint if it has none.
    pub fn name(&self) -> String {
        self.metadata.text("issuer").unwrap_or_else(|| self.token_endpoint.clone())
    }

    /// The `resource` parameter to send with a request for `scopes`.
    pub fn resource(&self, config: &OAuth, scopes: &[String]) -> Option<String> {
        match &config.resource {
            Resource::Named(resource) => Some(resource.clone()),
            Resource::Omitted => None,
            Resource::Advertised if Provider::of(&self.token_endpoint).refuses_resource_with(scopes) => None,
            Resource::Advertised => Some(self.server_resource.clone()),
        }
    }
}

/// Where the server's own documents lead.
enum Advertised {
    /// Metadata that names the issuer at whose address it was found.
    Valid(Document),
    /// Metadata that names another issuer, or none.
    Mismatched(Document),
    /// The server advertises nothing, so these endpoints are guesses.
    Guess(Metadata),
    /// Discovery failed for this reason.
    Failed(String),
}

#[derive(Clone)]
struct Document {
    url: String,
    metadata: Metadata,
}

/// Returns where the server's documents lead, and the server's own metadata, which may be empty.
async fn follow_server(
    http: &OAuthHttpClient,
    server: &Url,
    config: &OAuth,
    challenge: Option<&str>,
) -> Result<(Advertised, Metadata), String> {
    let reader = Arc::new(DocumentReader {
        http: http.clone(),
        server: server.clone(),
        resource: config.resource.clone(),
        last: Mutex::default(),
    });
    let manager = AuthorizationManager::new_with_oauth_http_client(server.clone(), reader.clone())
        .await
        .map_err(describe)?;
    let resolution = manager.resolve_metadata_from_challenge(challenge).await;
    let LastDocuments { of_server, of_issuer } = std::mem::take(&mut *reader.last.lock());
    let advertised = match (resolution, of_issuer) {
        (Ok(resolution), Some(document)) if resolution.source.is_discovered() => Advertised::Valid(document),
        (Ok(resolution), _) => {
            let guess = serde_json::to_value(resolution.metadata).unwrap_or_default();
            Advertised::Guess(Metadata(guess.as_object().cloned().unwrap_or_default()))
        }
        (
            Err(
                AuthError::AuthorizationServerMismatch { .. }
                | AuthError::AuthorizationServerMissingIssuer { .. },
            ),
            Some(document),
        ) => Advertised::Mismatched(document),
        (Err(cause), _) => Advertised::Failed(describe(cause)),
    };
    Ok((advertised, of_server))
}

/// Chooses the metadata to go by. What the entry names comes before what the server advertises.
async fn choose(
    http: &OAuthHttpClient,
    named: &IssuerAddresses,
    advertised: Advertised,
) -> Result<Metadata, IssuerError> {
    if let Some(url) = &named.metadata {
        let metadata = fetch(http, url).await?.ok_or("oauth.authServerMetadataUrl leads to no metadata")?;
        if named.issuer.as_ref().is_some_and(|issuer| !metadata.names_issuer(issuer)) {
            let cause = "the metadata at oauth.authServerMetadataUrl names another issuer than oauth.issuer";
            return Err(IssuerError::Misconfigured(cause.to_owned()));
        }
        return Ok(metadata);
    }
    let document = match &advertised {
        Advertised::Valid(document) | Advertised::Mismatched(document) => Some(document),
        Advertised::Guess(_) | Advertised::Failed(_) => None,
    };
    if let Some(issuer) = &named.issuer {
        if let Some(document) = document.filter(|document| document.can_speak_for(issuer, named)) {
            return Ok(document.metadata.clone());
        }
        return match fetch_from_issuer(http, issuer).await {
            Err(_) if named.token.is_some() => {
                Ok(Metadata(Map::from_iter([("issuer".to_owned(), issuer.clone().into())])))
            }
            fetched => Ok(fetched?),
        };
    }
    if let Some(token_url) = &named.token {
        let metadata = document.map(|document| &document.metadata);
        let of_same_issuer = metadata.filter(|it| it.has_endpoint_at_origin_of("token_endpoint", token_url));
        return Ok(of_same_issuer.cloned().unwrap_or_default());
    }
    match advertised {
        Advertised::Valid(Document { metadata, .. }) | Advertised::Guess(metadata) => Ok(metadata),
        Advertised::Mismatched(document) => Err(IssuerError::Misconfigured(document.explain_mismatch())),
        Advertised::Failed(cause) => Err(cause.into()),
    }
}

fn with_named_endpoints(mut metadata: Metadata, named: &IssuerAddresses) -> Metadata {
    // Revoking sends the credentials too, so the server must not lead them away from the entry's token endpoint.
    if named.token.as_ref().is_some_and(|url| !metadata.has_endpoint_at_origin_of("revocation_endpoint", url))
    {
        metadata.0.shift_remove("revocation_endpoint");
    }
    for (name, address) in [
        ("authorization_endpoint", &named.authorization),
        ("token_endpoint", &named.token),
        ("registration_endpoint", &named.registration),
        ("revocation_endpoint", &named.revocation),
    ] {
        if let Some(address) = address {
            metadata.0.insert(name.to_owned(), address.clone().into());
        }
    }
    metadata
}

impl Document {
    /// Anyone can write an issuer's name into a document. The claim is safe to believe if the document comes from
    /// that issuer's origin, or sends credentials and the user's browser nowhere else.
    fn can_speak_for(&self, issuer: &str, named: &IssuerAddresses) -> bool {
        let is_at_issuer = |name: &str| self.metadata.has_endpoint_at_origin_of(name, issuer);
        let is_harmless = |name: &str| self.metadata.text(name).is_none() || is_at_issuer(name);
        let stays_at_issuer = is_at_issuer("token_endpoint")
            && is_harmless("revocation_endpoint")
            && (named.authorization.is_some() || is_harmless("authorization_endpoint"));
        self.metadata.names_issuer(issuer) && (is_same_origin(&self.url, issuer) || stays_at_issuer)
    }

    fn explain_mismatch(&self) -> String {
        let member =
            |key: &str, name: &str| Some(format!("\"{key}\": {}", Value::from(self.metadata.text(name)?)));
        let stated = self.metadata.text("issuer");
        let members = match &stated {
            Some(issuer) if self.can_speak_for(issuer, &IssuerAddresses::default()) => {
                vec![member("issuer", "issuer")]
            }
            _ => vec![
                member("issuer", "issuer"),
                member("authorizationUrl", "authorization_endpoint"),
                member("tokenUrl", "token_endpoint"),
            ],
        };
        format!(
            "the metadata at {} names {} issuer. If you trust that, add to its entry: \"oauth\": {{{}}}",
            self.url,
            if stated.is_some() { "another" } else { "no" },
            members.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}

/// Looks for metadata at the places that RFC 8414 and OpenID Connect give for `issuer`.
async fn fetch_from_issuer(http: &OAuthHttpClient, issuer: &str) -> Result<Metadata, String> {
    let url = Url::parse(issuer).map_err(|_| "oauth.issuer is not an https address")?;
    let origin = url.origin().ascii_serialization();
    let path = url.path().trim_end_matches('/');
    let mut addresses = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    addresses.dedup();
    for address in addresses {
        // The user chose this address, so its metadata counts even if it has another name for the issuer.
        if let Some(metadata) = fetch(http, &address).await? {
            return Ok(metadata);
        }
    }
    Err(format!("{issuer} publishes no metadata; set oauth.authorizationUrl and oauth.tokenUrl in its entry"))
}

async fn fetch(http: &OAuthHttpClient, address: &str) -> Result<Option<Metadata>, String> {
    let reply = http.send(http.request(Method::GET, address)?).await?;
    match reply.into_result() {
        Ok(fields) => Ok(fields.contains_key("token_endpoint").then_some(Metadata(fields))),
        Err(refusal) if refusal.status.is_server_error() => {
            Err(format!("the issuer answered {}", refusal.status))
        }
        Err(_) => Ok(None),
    }
}

/// Fetches documents for rmcp. It gives their members the types that rmcp requires, and keeps the documents,
/// because rmcp returns none that it has refused.
struct DocumentReader {
    http: OAuthHttpClient,
    server: Url,
    /// The entry's `oauth.resource`.
    resource: Resource,
    last: Mutex<LastDocuments>,
}

#[derive(Default)]
struct LastDocuments {
    of_server: Metadata,
    of_issuer: Option<Document>,
}

impl DocumentReader {
    async fn read(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, OAuthHttpClientError> {
        let request = reqwest::Request::try_from(request)?;
        let url = address_without_query(request.url());
        let mut response = self.http.execute(request).await?;
        let Ok(mut fields) = Reply::read(response.status(), response.body()).into_result() else {
            return Ok(response);
        };
        for name in LISTS {
            let words = reply::words(&fields, name);
            if name == "authorization_servers" && words.len() > MAX_ISSUERS {
                return Err(format!("it names over {MAX_ISSUERS} issuers").into());
            }
            fields.shift_remove(name);
            if !words.is_empty() {
                fields.insert(name.to_owned(), words.into());
            }
        }
        if fields.contains_key("token_endpoint") {
            // An issuer that only has the client-credentials grant has no authorization endpoint.
            let endpoint = reply::text(&fields, "authorization_endpoint").unwrap_or_default();
            fields.insert("authorization_endpoint".to_owned(), endpoint.into());
            self.last.lock().of_issuer = Some(Document { url, metadata: Metadata(fields.clone()) });
        }
        if let Some(resource) = reply::text(&fields, "resource")
            && (is_resource_of(&resource, &self.server) || self.resource == Resource::Named(resource))
        {
            self.last.lock().of_server = Metadata(fields.clone());
            // rmcp would refuse a name that the entry settles, or that only adds a slash to the server's address.
            fields.insert("resource".to_owned(), address_without_query(&self.server).into());
        }
        *response.body_mut() = serde_json::to_vec(&fields)?;
        Ok(response)
    }
}

impl auth::OAuthHttpClient for DocumentReader {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(self.read(request.request))
    }
}

/// Whether a server may call itself `resource`, which must be its own address or a parent of it.
fn is_resource_of(resource: &str, server: &Url) -> bool {
    let with_slash = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource)
        .is_ok_and(|url| url.origin() == server.origin() && with_slash(server).starts_with(&with_slash(&url)))
}

/// A query carries options, and may carry a key, which the issuer must not see.
fn address_without_query(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

pub fn is_same_origin(first: &str, second: &str) -> bool {
    matches!((Url::parse(first), Url::parse(second)), (Ok(first), Ok(second)) if first.origin() == second.origin())
}

fn describe(error: AuthError) -> String {
    match std::error::Error::source(&error) {
        Some(source) => format!("{error}: {}", root_cause(source)),
        None => error.to_string(),
    }
}
