//! The event stream that belongs to no request. It is optional in Streamable HTTP, and carries every message of
//! the server on the legacy transport.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use tokio::sync::oneshot;

use super::backoff::ReconnectBackoff;
use super::body::{BodyReader, NoMessage};
use super::remote::Remote;
use super::sse::{self, SseCursor};
use crate::accommodations::Accommodation;
use crate::upstream::decode::Inbound;
use crate::upstream::error::{HttpError, RequestError};

/// How long the handshake waits for the stream to open. Some servers send its headers only with its first event.
const OPEN_TIMEOUT: Duration = Duration::from_millis(250);

impl Remote {
    /// Sends the GET that opens a stream, or resumes one after `cursor`. `max_wait` is as for [`Self::send`].
    pub(super) async fn open_stream(
        &self,
        cursor: &SseCursor,
        max_wait: Option<Duration>,
    ) -> Result<Response, HttpError> {
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static(sse::CONTENT_TYPE));
        // Compression makes many servers and proxies hold back events until a buffer is full.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(id) = cursor.last_id.as_ref().and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert("last-event-id", id);
        }
        let request = self.prepare(Method::GET, self.target.endpoint.url.clone()).headers(headers);
        self.send(request, max_wait).await
    }

    /// Keeps Streamable HTTP's optional stream open in the background. Returns once it is open, because a server
    /// drops the messages that it has no stream for.
    pub async fn listen(self: &Arc<Self>) {
        if self.is_legacy() {
            return;
        }
        self.is_listening.send_replace(true);
        let remote = self.clone();
        let (on_open, opened) = oneshot::channel();
        tokio::spawn(async move {
            remote.ended.run_until_cancelled(remote.keep_listening(on_open)).await;
            remote.is_listening.send_replace(false);
        });
        let _ = tokio::time::timeout(OPEN_TIMEOUT, opened).await;
    }

    /// Drops `on_open` once the first attempt has had its response.
    async fn keep_listening(&self, on_open: oneshot::Sender<()>) {
        let mut on_open = Some(on_open);
        let mut cursor = SseCursor::default();
        let mut backoff = ReconnectBackoff::default();
        loop {
            let response = self.open_stream(&cursor, None).await;
            let is_first_attempt = on_open.take().is_some();
            let mut can_resume = false;
            match response {
                Ok(response) if response.status().is_success() => {
                    self.is_listening.send_replace(true);
                    let mut body = BodyReader::new(response, self.max_message_size.bytes(), cursor);
                    let end = self.route_events(&mut body).await;
                    cursor = body.into_cursor();
                    match end {
                        // The server answers a GET with a page or a health report.
                        NoMessage::Plain(_) if is_first_attempt => return,
                        // A resumed stream would begin with the same event.
                        NoMessage::Overlong => cursor.last_id = None,
                        _ => can_resume = cursor.last_id.is_some(),
                    }
                }
                Ok(response) if is_temporary(response.status()) => {}
                // The server offers no such stream, or does not offer it to us.
                Ok(_) if is_first_attempt => return,
                Err(error) if error.needs_user() => return,
                Ok(response) => {
                    let error = self.status_error(response, None).await;
                    if matches!(error, RequestError::Http(HttpError::NeedsLogin { .. })) {
                        return;
                    }
                    self.disconnect_if_over(&error, false);
                }
                Err(error) => {
                    self.disconnect_if_over(&error.into(), false);
                }
            }
            self.is_listening.send_replace(can_resume);
            backoff.wait(cursor.retry).await;
        }
    }

    /// Routes the stream's messages until it ends, and returns why it ended.
    pub(super) async fn route_events(&self, body: &mut BodyReader) -> NoMessage {
        let mut router = self.router.clone();
        loop {
            let messages = match body.next(&router).await {
                Ok(messages) => messages,
                Err(NoMessage::Endpoint(_)) => continue,
                Err(end) => return end,
            };
            for inbound in messages {
                let is_misplaced_reply = !self.is_legacy()
                    && matches!(inbound, Inbound::Reply { id: Some(id), .. } if self.is_pending(id));
                if is_misplaced_reply {
                    router.state.accommodations.record(Accommodation::ReplyOnGetStream);
                }
                router.route(inbound).await;
                if is_misplaced_reply {
                    // This wakes the request's task, which may be waiting for this stream.
                    self.is_listening.send_modify(|_| {});
                }
            }
        }
    }
}

fn is_temporary(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}
