//! Finds a server's issuer, from what the server advertises and what its entry names. The entry comes first.
//!
//! An error here continues the sentence "Cannot log in to the server:", so "it" is the server.

use std::time::Duration;

use reqwest::Method;
use rmcp::transport::auth::WWWAuthenticateParams;
use serde_json::{Map, Value};
use url::Url;

use super::advertised::{Advertised, Document, address_without_query, follow_server};
use super::client::OAuthHttpClient;
use super::metadata::{Metadata, is_same_origin};
use super::quirks::Provider;
use super::reply::IssuerError;
use crate::accommodations::Accommodation;
use crate::config::remote::{IssuerAddresses, OAuth, Resource};

const TIMEOUT: Duration = Duration::from_secs(60);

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
