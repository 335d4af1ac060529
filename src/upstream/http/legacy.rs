//! The legacy HTTP+SSE transport, where a session lasts as long as its one stream does.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use url::Url;

use super::body::{BodyReader, NoMessage};
use super::remote::Remote;
use super::send::MAX_RETRY_WAIT;
use super::sse::SseCursor;
use crate::upstream::error::{HttpError, RequestError};
use crate::util::clock;

/// How long a server may take to send its `endpoint` event.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

impl Remote {
    /// Switches to HTTP+SSE.
    pub async fn open_legacy(self: &Arc<Self>) -> Result<(), RequestError> {
        self.forget_initialize();
        let response = self.open_stream(&SseCursor::default(), Some(MAX_RETRY_WAIT)).await?;
        if !response.status().is_success() {
            return Err(self.status_error(response, None).await);
        }
        let mut body = BodyReader::new(response, self.max_message_size.bytes(), SseCursor::default());
        let Some(Some(address)) = clock::timeout(ENDPOINT_TIMEOUT, self.read_endpoint(&mut body)).await
        else {
            return Err(RequestError::Malformed("no event stream that names an endpoint".to_owned()));
        };
        let url = legacy_url(&self.target.endpoint.url, &address)?;
        {
            let mut session = self.session.lock();
            session.prefixed_urls = with_path_prefixes(&self.target.endpoint.url, &url);
            session.legacy_url = Some(url);
        }
        let remote = self.clone();
        tokio::spawn(async move { remote.ended.run_until_cancelled(remote.read_legacy_stream(body)).await });
        Ok(())
    }

    /// Skips the greetings and keep-alives that some servers send first.
    async fn read_endpoint(&self, body: &mut BodyReader) -> Option<String> {
        loop {
            match body.next(&self.router).await {
                Ok(_) => {}
                Err(NoMessage::Endpoint(address)) => return Some(address),
                Err(_) => return None,
            }
        }
    }

    async fn read_legacy_stream(&self, mut body: BodyReader) {
        let mut cause = "ended its event stream".to_owned();
        if let NoMessage::Overlong = self.route_events(&mut body).await {
            let error = RequestError::TooLarge(self.max_message_size);
            // With several requests in flight, there is no telling whose reply this is.
            if self.router.state.pending.lock().len() == 1 {
                self.router.fail_all(&error).await;
            }
            cause = error.to_string();
        }
        self.disconnect(HttpError::OutcomeUnknown(cause));
    }

    /// If the endpoint answered `initialize` with 404, moves to the next address that it may have behind a proxy.
    /// Returns whether it moved.
    pub fn try_next_endpoint(&self) -> bool {
        if self.initialize_status() != Some(StatusCode::NOT_FOUND) {
            return false;
        }
        let mut session = self.session.lock();
        let Some(url) = session.prefixed_urls.pop() else { return false };
        session.legacy_url = Some(url);
        true
    }
}

/// Resolves the `endpoint` event's address. It must keep the origin, since it receives the entry's headers.
fn legacy_url(base: &Url, endpoint: &str) -> Result<Url, RequestError> {
    let url = base
        .join(endpoint.trim())
        .map_err(|_| RequestError::Malformed("its endpoint event holds no valid URL".into()))?;
    if url.origin() != base.origin() {
        let origin = url.origin().ascii_serialization();
        let cause = format!(
            "{origin}, another origin, where it wants its messages; if you trust that, put it in the url"
        );
        return Err(HttpError::Unreachable(cause).into());
    }
    Ok(url)
}

/// `endpoint` below each folder of the stream's URL, the deepest last. A server that is mounted under a prefix often
/// names its endpoint without that prefix.
fn with_path_prefixes(stream: &Url, endpoint: &Url) -> Vec<Url> {
    let path = stream.path().trim_end_matches('/');
    let prefixed = |(end, _): (usize, &str)| {
        let mut url = endpoint.clone();
        url.set_path(&format!("{}{}", &path[..end], endpoint.path()));
        url
    };
    path.match_indices('/').skip(1).map(prefixed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_folder_of_the_stream_is_a_possible_prefix() {
        let url = |path| Url::parse(&format!("https://example.com{path}")).unwrap();
        assert_eq!(with_path_prefixes(&url("/sse"), &url("/post?s=1")), []);
        let expected = [url("/a/post?s=1"), url("/a/b/post?s=1")];
        assert_eq!(with_path_prefixes(&url("/a/b/sse/"), &url("/post?s=1")), expected);
    }
}
