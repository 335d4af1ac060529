//! Has rmcp follow and check the documents by which a server names its issuer.

use std::sync::Arc;

use rmcp::transport::auth::{
    self, AuthError, AuthorizationManager, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest,
};
use url::Url;

use super::client::OAuthHttpClient;
use super::metadata::Metadata;
use super::reply::{self, Reply};
use crate::config::remote::{OAuth, Resource};
use crate::util::sync::Mutex;
use crate::util::text::root_cause;

const MAX_ISSUERS: usize = 16;
/// The members of metadata that rmcp requires to be lists of strings.
const LISTS: [&str; 4] = [
    "authorization_servers",
    "scopes_supported",
    "response_types_supported",
    "code_challenge_methods_supported",
];

/// Where the server's own documents lead.
pub enum Advertised {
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
pub struct Document {
    pub url: String,
    pub metadata: Metadata,
}

/// Returns where the server's documents lead, and the server's own metadata, which may be empty.
pub async fn follow_server(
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
pub fn address_without_query(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

fn describe(error: AuthError) -> String {
    match std::error::Error::source(&error) {
        Some(source) => format!("{error}: {}", root_cause(source)),
        None => error.to_string(),
    }
}
