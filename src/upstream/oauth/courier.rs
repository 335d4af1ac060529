//! Carries rmcp's OAuth requests. A server chooses their addresses, so each one is checked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{self, HeaderMap};
use rmcp::transport::OAuthAddressPolicy;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest};
use url::Url;

use crate::config::remote::is_loopback;
use crate::process::Endpoint;
use crate::upstream::http::{self, HttpError, client};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;

pub struct Courier {
    client: reqwest::Client,
    server: Url,
    /// The entry's headers, for the server's own origin alone.
    headers: HeaderMap,
    was_refused: AtomicBool,
}

impl Courier {
    pub async fn new(endpoint: &Endpoint) -> Result<Self, String> {
        Ok(Self {
            client: client::build(endpoint).await?,
            server: endpoint.url.clone(),
            headers: client::headers(endpoint)?,
            was_refused: AtomicBool::new(false),
        })
    }

    /// Whether credentials, or the user's browser, may be sent there.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        let is_private = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
        let policy = OAuthAddressPolicy::new(&self.server).allowing_private_addresses();
        if is_private && policy.allows_url(url) {
            return Ok(());
        }
        let place = format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default());
        Err(format!(
            "it leads to {place}, and a login goes only over https, or over loopback for a local server"
        ))
    }

    /// The challenge with which the server turns away a request that has no token, if it does.
    pub async fn challenge(&self) -> Result<Option<String>, String> {
        let request = self.client.post(self.server.clone()).headers(self.headers.clone()).timeout(PATIENCE);
        let request = request.header(header::ACCEPT, "application/json, text/event-stream");
        let probe = request.json(&serde_json::json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list"}));
        let response = probe.send().await.map_err(|cause| format!("it {}", HttpError::of(cause)))?;
        Ok((response.status() == reqwest::StatusCode::UNAUTHORIZED).then(|| challenge_in(&response)))
    }

    /// Whether the last reply said that the issuer does not know the client, or no longer trusts it.
    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed)
    }

    async fn carry(
        &self,
        request: ::http::Request<Vec<u8>>,
    ) -> Result<::http::Response<Vec<u8>>, OAuthHttpClientError> {
        let mut request = reqwest::Request::try_from(request)?;
        self.check(request.url())?;
        if request.url().origin() == self.server.origin() {
            for (name, value) in &self.headers {
                request.headers_mut().entry(name).or_insert_with(|| value.clone());
            }
        }
        *request.timeout_mut() = Some(PATIENCE);
        let mut response = self.client.execute(request).await.map_err(HttpError::of)?;
        let body = http::body(&mut response, MAX_BODY).await?.ok_or("the reply is too large")?;
        let error = serde_json::from_slice::<serde_json::Value>(&body)
            .unwrap_or_default()
            .get("error")
            .cloned()
            .unwrap_or_default();
        self.was_refused
            .store(error == "invalid_client" || error == "unauthorized_client", Ordering::Relaxed);
        let mut reply = ::http::Response::new(body);
        (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
        Ok(reply)
    }
}

impl OAuthHttpClient for Courier {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(self.carry(request.request))
    }
}

pub fn challenge_in(response: &reqwest::Response) -> String {
    let values = response.headers().get_all(header::WWW_AUTHENTICATE);
    values.iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(", ")
}
