//! One session with a remote server: its state, the tasks of its requests, and its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{COOKIE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::cookies::CookieJar;
use crate::accommodations::Accommodations;
use crate::api::units::Size;
use crate::process::Endpoint;
use crate::upstream::error::{DisconnectReason, HttpError, RequestError};
use crate::upstream::http_client;
use crate::upstream::oauth::Login;
use crate::upstream::request::PendingRequest;
use crate::upstream::router::Router;
use crate::util::sync::Mutex;

/// The time limit for a message that has no reply, such as a cancellation.
const ONE_WAY_TIMEOUT: Duration = Duration::from_secs(10);
/// How many such messages are posted at once. Each takes a connection, and a server can ask for any number of replies.
const ONE_WAY_CONNECTIONS: usize = 8;
/// How many bytes of such messages may wait for their turn.
const ONE_WAY_BACKLOG: u32 = 32 << 20;
/// Each waiting message counts as at least this large, which allows 2,048 of them.
const MIN_ONE_WAY_SIZE: u32 = 16 << 10;

/// The address, HTTP client and credentials for one server.
pub struct HttpTarget {
    pub endpoint: Endpoint,
    pub(super) client: reqwest::Client,
    pub(super) headers: HeaderMap,
    pub(super) cookies: Arc<CookieJar>,
    pub(super) login: Arc<Login>,
}

impl HttpTarget {
    /// An error continues a sentence that begins with the server's name.
    pub async fn new(
        endpoint: Endpoint,
        login: Arc<Login>,
        accommodations: Accommodations,
    ) -> Result<Self, String> {
        let mut headers = http_client::headers(&endpoint)?;
        let cookies =
            Arc::new(CookieJar::new(headers.remove(COOKIE), endpoint.secrets.clone(), accommodations));
        let client = http_client::build_with_cookies(&endpoint, cookies.clone()).await?;
        Ok(Self { endpoint, client, headers, cookies, login })
    }
}

/// The other files of this module hold the methods that speak HTTP.
pub struct Remote {
    pub target: HttpTarget,
    pub(super) router: Router,
    pub(super) max_message_size: Size,
    pub(super) session: Mutex<HttpSession>,
    /// The task of each request, so that cancelling a request can close its stream.
    tasks: Mutex<HashMap<i64, AbortHandle>>,
    /// Counts the callers' requests in flight. It is closed once no more may be sent.
    calls: TaskTracker,
    /// Whether the GET stream is open, or is about to be opened or resumed. Each reply on it is signalled too.
    pub(super) is_listening: watch::Sender<bool>,
    one_way_connections: Semaphore,
    /// Has a permit for each byte.
    one_way_backlog: Semaphore,
    has_dropped_messages: AtomicBool,
    /// Ends every task of this session.
    pub ended: CancellationToken,
}

#[derive(Default)]
pub(super) struct HttpSession {
    /// The `Mcp-Session-Id` that the server assigned.
    pub id: Option<HeaderValue>,
    /// Where messages are posted on the legacy transport. `None` on Streamable HTTP.
    pub legacy_url: Option<Url>,
    /// Where to post instead, if `legacy_url` turns out to lack a proxy's prefix.
    pub prefixed_urls: Vec<Url>,
    /// The last `initialize` request that got a response.
    pub initialize: Option<InitializeRequest>,
    /// The end of the pause that a `Retry-After` asked for. The pause applies to every request.
    pub paused_until: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct InitializeRequest {
    pub body: String,
    pub status: StatusCode,
}

impl Remote {
    pub fn new(target: HttpTarget, router: Router, max_message_size: Size) -> Arc<Self> {
        Arc::new(Self {
            target,
            router,
            max_message_size,
            session: Mutex::default(),
            tasks: Mutex::default(),
            calls: TaskTracker::new(),
            is_listening: watch::Sender::new(false),
            one_way_connections: Semaphore::new(ONE_WAY_CONNECTIONS),
            one_way_backlog: Semaphore::new(ONE_WAY_BACKLOG as usize),
            has_dropped_messages: AtomicBool::new(false),
            ended: CancellationToken::new(),
        })
    }

    /// Sends a request in a task and on a stream of its own, so that a slow request holds up no other.
    pub fn spawn_request(
        self: &Arc<Self>,
        id: i64,
        method: String,
        body: String,
        request: Arc<PendingRequest>,
    ) {
        let remote = self.clone();
        let call_token = request.requester.is_some().then(|| self.calls.token());
        let task = async move {
            if request.mark_sent() {
                let outcome = if remote.is_closed() {
                    Err(RequestError::NotSent)
                } else {
                    let reply = remote.post_and_read_reply(id, &method, body, &request);
                    remote.ended.run_until_cancelled(reply).await.unwrap_or(Err(RequestError::Lost))
                };
                if let Err(error) = outcome {
                    // A request that found the session over did not run, and can go to the next session.
                    let is_over = remote.disconnect_if_over(&error, call_token.is_some());
                    remote.router.fail(id, if is_over { RequestError::NotSent } else { error }).await;
                }
            }
            remote.tasks.lock().remove(&id);
            drop(call_token);
        };
        // The lock is taken first, so that the task cannot remove its entry before it is there.
        let mut tasks = self.tasks.lock();
        tasks.insert(id, tokio::spawn(task).abort_handle());
    }

    /// Ends the connection if `error` shows that the session is over, and returns whether it did.
    pub(super) fn disconnect_if_over(&self, error: &RequestError, is_from_call: bool) -> bool {
        let RequestError::Http(cause) = error else { return false };
        let is_over = match cause {
            HttpError::SessionGone => true,
            // A server that is draining refuses new connections, but still answers other calls on the old ones.
            HttpError::Unreachable(_) => self.calls.len() == usize::from(is_from_call),
            _ => false,
        };
        if is_over {
            self.disconnect(cause.clone());
        }
        is_over
    }

    pub(super) fn disconnect(&self, cause: HttpError) {
        let _ = self.router.state.disconnect_reason.set(DisconnectReason::Http(cause));
    }

    /// Whether the server keeps a session for this connection.
    pub fn has_session(&self) -> bool {
        let session = self.session.lock();
        session.id.is_some() || session.legacy_url.is_some()
    }

    /// The HTTP status with which the last `initialize` was answered.
    pub fn initialize_status(&self) -> Option<StatusCode> {
        self.session.lock().initialize.as_ref().map(|initialize| initialize.status)
    }

    /// Forgets what an earlier, refused `initialize` left behind.
    pub(super) fn forget_initialize(&self) {
        let mut session = self.session.lock();
        session.id = None;
        session.initialize = None;
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.session.lock().legacy_url.is_some()
    }

    pub fn close_stream(&self, id: i64) {
        if let Some(task) = self.tasks.lock().remove(&id) {
            task.abort();
        }
    }

    /// Sends a notification or a reply. A failure is ignored: the next request will meet it too, and has a
    /// caller to tell.
    pub async fn send_one_way(self: Arc<Self>, body: String) {
        let size = u32::try_from(body.len()).unwrap_or(u32::MAX).clamp(MIN_ONE_WAY_SIZE, ONE_WAY_BACKLOG);
        let Ok(_place) = self.one_way_backlog.try_acquire_many(size) else {
            if !self.has_dropped_messages.swap(true, Ordering::Relaxed) {
                let line =
                    "dropped messages to the server, which sends requests faster than it takes replies";
                self.router.log.clone().output("warn", vec![line.to_owned()]).await;
            }
            return;
        };
        let post = async {
            let _connection = self.one_way_connections.acquire().await;
            // When the session ends, each waiting message gets its turn at once, and would open a connection.
            if self.ended.is_cancelled() {
                return;
            }
            // Boxed, so that a message that waits for its turn takes little memory.
            let _ = Box::pin(tokio::time::timeout(ONE_WAY_TIMEOUT, self.send(self.post(body), None))).await;
        };
        self.ended.run_until_cancelled(post).await;
    }

    /// Refuses new requests. Those in flight go on.
    pub fn close_input(&self) {
        self.calls.close();
    }

    fn is_closed(&self) -> bool {
        self.calls.is_closed() || self.is_disconnected()
    }

    fn is_disconnected(&self) -> bool {
        self.router.state.disconnect_reason.initialized()
    }

    /// Gives the calls in flight `timeout` to finish, and then the server as long again to end its session.
    pub async fn close(&self, timeout: Duration) {
        self.close_input();
        let _ = tokio::time::timeout(timeout, self.calls.wait()).await;
        self.ended.cancel();
        self.router.fail_all(&RequestError::Lost).await;
        let has_session_id = self.session.lock().id.is_some();
        if has_session_id && !self.is_disconnected() {
            let delete = self.prepare(Method::DELETE, self.target.endpoint.url.clone());
            let _ = tokio::time::timeout(timeout, self.send(delete, None)).await;
        }
    }
}
