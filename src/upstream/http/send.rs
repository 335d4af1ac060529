//! Sends one HTTP request, and repeats it only after a status which says that it did not run.

use std::time::{Duration, SystemTime};

use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::remote::Remote;
use crate::accommodations::Accommodation;
use crate::api::SESSION_HEADER;
use crate::upstream::error::HttpError;

const MAX_RETRIES: u32 = 3;
/// Rather than wait longer than this, a caller is told when to come back.
pub const MAX_RETRY_WAIT: Duration = Duration::from_secs(30);
/// A longer `Retry-After` counts as this long.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// The first pause after a 429 that names none. It doubles with each retry.
const DEFAULT_PAUSE: Duration = Duration::from_millis(500);

impl Remote {
    /// Starts a request with the headers of the server's entry.
    pub(super) fn prepare_without_session(&self, method: Method, url: Url) -> RequestBuilder {
        self.target.client.request(method, url).headers(self.target.headers.clone())
    }

    /// Starts a request with the headers of the server's entry and of the session.
    pub(super) fn prepare(&self, method: Method, url: Url) -> RequestBuilder {
        let mut request = self.prepare_without_session(method, url);
        if let Some(version) = self.router.state.version.lock().as_deref() {
            request = request.header("mcp-protocol-version", version);
        }
        if let Some(id) = &self.session.lock().id {
            request = request.header(SESSION_HEADER, id);
        }
        request
    }

    pub(super) fn post(&self, body: String) -> RequestBuilder {
        let url = self.session.lock().legacy_url.clone().unwrap_or_else(|| self.target.endpoint.url.clone());
        with_message(self.prepare(Method::POST, url), body)
    }

    /// Sends `request` with the login's token, and once more if that token is refused and can be renewed.
    ///
    /// If the server asks for a pause, the request waits for at most `max_wait` and is sent again. `None` is for
    /// background messages, which neither observe a pause nor begin one.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        max_wait: Option<Duration>,
    ) -> Result<Response, HttpError> {
        let target = &self.target;
        let deadline = max_wait.map(|wait| Instant::now() + wait.min(MAX_RETRY_WAIT));
        let mut refused_token = None;
        let mut retries = 0;
        loop {
            if let Some(deadline) = deadline {
                self.wait_out_pause(deadline).await?;
            }
            let token = target.login.token(&target.endpoint, refused_token.as_deref()).await?;
            let response = self.send_once(&request, token.as_deref()).await?;
            if response.status().is_success() {
                self.adopt_session_id(&response);
                return Ok(response);
            }
            let pause = match (response.status(), retry_after(response.headers(), SystemTime::now())) {
                (StatusCode::UNAUTHORIZED, _) if token.is_some() && refused_token.is_none() => {
                    refused_token = token;
                    continue;
                }
                _ if deadline.is_none() => return Ok(response),
                // A 503 without `Retry-After` may come from a proxy that lost the server in the middle of the call.
                (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, Some(pause)) => pause,
                (StatusCode::TOO_MANY_REQUESTS, None) => DEFAULT_PAUSE * 2_u32.pow(retries),
                _ => return Ok(response),
            };
            self.begin_pause(pause);
            retries += 1;
            if retries > MAX_RETRIES {
                return Err(HttpError::Throttled(pause));
            }
        }
    }

    /// Sends `request` with the login's token as it is, and takes no note of the response.
    pub(super) async fn send_without_retry(&self, request: RequestBuilder) -> Result<Response, HttpError> {
        let token = self.target.login.token(&self.target.endpoint, None).await?;
        self.send_once(&request, token.as_deref()).await
    }

    /// The spec assigns the id in the response to `initialize`, but other clients take it from any response.
    fn adopt_session_id(&self, response: &Response) {
        let Some(id) = response.headers().get(SESSION_HEADER).filter(|id| !id.is_empty()) else { return };
        if self.router.state.is_modern() {
            return;
        }
        let mut session = self.session.lock();
        if session.id.as_ref() != Some(id) {
            session.id = Some(id.clone());
            if session.initialize.is_some() {
                self.router.state.accommodations.record(Accommodation::ChangedSessionId);
            }
        }
    }

    async fn send_once(&self, request: &RequestBuilder, token: Option<&str>) -> Result<Response, HttpError> {
        // Our bodies are never streams, so only a builder that holds an error cannot be cloned.
        let mut request =
            request.try_clone().ok_or_else(|| HttpError::Refused("a header that HTTP forbids".into()))?;
        if let Some(token) = token {
            self.router.log.secrets.add_token(token);
            request = request.bearer_auth(token);
        }
        Ok(request.send().await?)
    }

    fn begin_pause(&self, pause: Duration) {
        let mut session = self.session.lock();
        session.paused_until = session.paused_until.max(Some(Instant::now() + pause));
    }

    async fn wait_out_pause(&self, deadline: Instant) -> Result<(), HttpError> {
        let Some(end) = self.session.lock().paused_until.filter(|end| *end > Instant::now()) else {
            return Ok(());
        };
        if end >= deadline {
            return Err(HttpError::Throttled(end - Instant::now()));
        }
        tokio::time::sleep_until(end).await;
        Ok(())
    }
}

/// Makes a JSON-RPC message the body of a POST.
pub(super) fn with_message(post: RequestBuilder, message: String) -> RequestBuilder {
    // Passed as a map, these headers replace any of the same name in the server's entry.
    let headers = HeaderMap::from_iter([
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
    ]);
    post.headers(headers).body(message)
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(10);
        for (value, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", Some(20)),
            ("Thu, 01 Jan 1970 00:00:00 GMT", Some(0)),
            ("18446744073709551615", Some(3600)),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, HeaderValue::from_static(value))]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
