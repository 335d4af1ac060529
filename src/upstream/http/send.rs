//! One HTTP request, sent again only after a status which says that it did not run.

use std::time::{Duration, SystemTime};

use reqwest::header::{self, HeaderMap};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::{HttpError, Remote};
use crate::api::SESSION_HEADER;

pub const EVENT_STREAM: &str = "text/event-stream";

const MAX_RETRIES: u32 = 3;
/// Rather than wait longer than this, a caller is told when to come back.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

impl Remote {
    pub(super) fn prepare(&self, method: Method, url: Url) -> RequestBuilder {
        let mut request = self.access.client.request(method, url).headers(self.access.headers.clone());
        if let Some(version) = self.router.wire.version.lock().as_deref() {
            request = request.header("mcp-protocol-version", version);
        }
        if let Some(session) = &self.state.lock().session {
            request = request.header(SESSION_HEADER, session);
        }
        request
    }

    pub(super) fn post(&self, body: String) -> RequestBuilder {
        let url = self.state.lock().message_url.clone().unwrap_or_else(|| self.access.endpoint.url.clone());
        let ours = [
            (header::CONTENT_TYPE, "application/json"),
            (header::ACCEPT, "application/json, text/event-stream"),
        ];
        // As a map they replace any of the same name in the server's entry.
        let ours = ours.into_iter().map(|(name, value)| (name, header::HeaderValue::from_static(value)));
        self.prepare(Method::POST, url).headers(ours.collect()).body(body)
    }

    /// Waits at most `patience` where the server asks for a pause. Without one it is a message on the
    /// side, which neither keeps a pause nor begins one.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        patience: Option<Duration>,
    ) -> Result<Response, HttpError> {
        let latest = Instant::now() + patience.unwrap_or_default().min(LONGEST_WAIT);
        let (mut refused_token, mut retries) = (None, 0);
        loop {
            let not_before =
                self.state.lock().not_before.filter(|time| patience.is_some() && *time > Instant::now());
            match not_before {
                Some(time) if time >= latest => return Err(HttpError::Throttled(time - Instant::now())),
                Some(time) => tokio::time::sleep_until(time).await,
                None => {}
            }
            let token = self.access.login.token(&self.access.endpoint, refused_token.as_deref()).await?;
            let mut attempt =
                request.try_clone().ok_or_else(|| HttpError::Refused("a header that HTTP forbids".into()))?;
            if let Some(token) = &token {
                self.router.log.secrets.add_token(token);
                attempt = attempt.bearer_auth(token);
            }
            let response = attempt.send().await.map_err(HttpError::of)?;
            let pause = match (response.status(), retry_after(response.headers())) {
                (StatusCode::UNAUTHORIZED, _) if token.is_some() && refused_token.is_none() => {
                    refused_token = token;
                    continue;
                }
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                    return self
                        .access
                        .login
                        .refusal(&self.access.endpoint, &response)
                        .await
                        .map_or(Ok(response), Err);
                }
                _ if patience.is_none() => return Ok(response),
                // A bare 503 may come from a proxy that lost the server half way through the call.
                (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, Some(pause)) => pause,
                (StatusCode::TOO_MANY_REQUESTS, None) => Duration::from_millis(500 << retries),
                _ => return Ok(response),
            };
            let mut state = self.state.lock();
            state.not_before = state.not_before.max(Some(Instant::now() + pause));
            retries += 1;
            if retries > MAX_RETRIES {
                return Err(HttpError::Throttled(pause));
            }
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
        .map(|pause| pause.min(LONGEST_RETRY_AFTER))
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success() && kind.is_some_and(|kind| kind.to_lowercase().starts_with(EVENT_STREAM))
}

/// `None` if it is larger than `limit`.
pub async fn body(response: &mut Response, limit: usize) -> Result<Option<Vec<u8>>, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(HttpError::of)? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
