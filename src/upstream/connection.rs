//! Requests to one server. They run concurrently, and one that is dropped or times out is cancelled.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rmcp::RoleClient;
use rmcp::model::{ClientNotification, RequestId, RequestMetaObject};
use rmcp::service::{RequestHandle, RunningService, serve_directly};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::capabilities::ClientCapabilities;
use super::error::{DisconnectReason, RequestError};
use super::http::{HttpTarget, Remote};
use super::question::ServerRequestHandler;
use super::request::{PendingRequest, Requester};
use super::rmcp_adapter::{self, RmcpAdapter};
use super::roots::RootsRequests;
use super::router::Router;
use super::state::ConnectionState;
use super::stdio::Reader;
use super::task_watch::TaskWatches;
use super::timer::{RequestTimer, Timeout};
use crate::accommodations::Accommodations;
use crate::api::units::Size;
use crate::platform::tree;
use crate::protocol::{ServerNotification, headers, task};
use crate::telemetry::logs::ServerLog;
use crate::util::clock;
use crate::util::json::JsonText;
use crate::util::secrets::Secrets;

/// A caller who hangs up after at least this long is taken to have timed out, on a limit of their own.
const HANG_UP_IS_TIMEOUT_AFTER: Duration = Duration::from_secs(1);

/// What a caller's request has, and the daemon's own requests lack.
#[derive(Clone, Copy)]
pub struct RequestOptions<'a> {
    pub requester: &'a Requester,
    /// Answers what the server asks during the request.
    pub handler: &'a dyn ServerRequestHandler,
    /// The definition of the tool, if one is called.
    pub tool: Option<&'a str>,
    /// Members for the request's `_meta`. They replace the connection's own members of the same name.
    pub meta: &'a serde_json::Map<String, Value>,
    /// Receives the JSON-RPC id of the first request that is sent with these options.
    pub first_id: &'a OnceLock<i64>,
}

pub struct ConnectOptions {
    /// Receives the notifications that belong to no request.
    pub on_notification: Arc<dyn Fn(ServerNotification) + Send + Sync>,
    pub capabilities: ClientCapabilities,
    pub log: ServerLog,
    pub max_message_size: Size,
    pub accommodations: Accommodations,
}

pub struct Connection {
    service: RunningService<RoleClient, ClientCapabilities>,
    state: Arc<ConnectionState>,
    /// What the daemon offers the server.
    pub capabilities: ClientCapabilities,
    /// The `_meta` of every request, in the protocol versions that have no handshake.
    pub(super) request_meta: OnceLock<RequestMetaObject>,
    pub(super) max_message_size: Size,
    /// The secrets to redact from what the server says about itself and its tools.
    pub(super) secrets: Secrets,
    pub(super) log: ServerLog,
    transport: Transport,
}

enum Transport {
    Pipes { reader: AbortOnDropHandle<()> },
    Http { remote: Arc<Remote>, _end_on_drop: DropGuard },
}

impl Connection {
    pub fn over_pipes(stdin: tree::Input, stdout: tree::Output, options: ConnectOptions) -> Self {
        Self::open(options, |router, max_message_size| {
            let state = router.state.clone();
            tokio::spawn(async move {
                if state.outbox.write_to(stdin).await.is_err() {
                    state.outbox.close();
                    let _ = state.disconnect_reason.set(DisconnectReason::StdinClosed);
                }
            });
            let reader = tokio::spawn(Reader::new(router, max_message_size).run(stdout));
            Transport::Pipes { reader: AbortOnDropHandle::new(reader) }
        })
    }

    pub fn over_http(access: HttpTarget, options: ConnectOptions) -> Self {
        Self::open(options, |router, max_message_size| {
            let remote = Remote::new(access, router, max_message_size);
            Transport::Http { _end_on_drop: remote.ended.clone().drop_guard(), remote }
        })
    }

    fn open(options: ConnectOptions, start_transport: impl FnOnce(Router, Size) -> Transport) -> Self {
        let ConnectOptions { on_notification, capabilities, log, max_message_size, accommodations } = options;
        let state = Arc::new(ConnectionState::new(accommodations));
        let (service, inbound) = mpsc::channel(16);
        let router =
            Router { state: state.clone(), service, log: log.clone(), on_notification, stream_of: None };
        let transport = start_transport(router, max_message_size);
        let adapter = RmcpAdapter { state: state.clone(), remote: transport.remote().cloned(), inbound };
        Self {
            service: serve_directly(capabilities.clone(), adapter, None),
            state,
            capabilities,
            request_meta: OnceLock::new(),
            secrets: log.secrets.without_plain_words(),
            log,
            max_message_size,
            transport,
        }
    }

    pub(super) fn remote(&self) -> Option<&Arc<Remote>> {
        self.transport.remote()
    }

    /// The record of the accommodations that this server has needed.
    pub fn accommodations(&self) -> &Accommodations {
        &self.state.accommodations
    }

    /// Whether a request has been written and not answered.
    pub fn awaits_reply(&self) -> bool {
        self.state.pending.lock().values().any(|request| request.is_sent())
    }

    /// Whether the server may keep state that ends with this connection.
    pub fn has_state(&self) -> bool {
        self.remote().is_none_or(|remote| remote.has_session())
    }

    pub fn tasks(&self) -> &TaskWatches {
        &self.state.tasks
    }

    pub fn roots_requests(&self) -> &RootsRequests {
        &self.state.roots
    }

    /// The secrets that the server was given.
    pub fn secrets(&self) -> &Arc<Secrets> {
        &self.log.secrets
    }

    /// Adds a warning to the server's log.
    pub async fn warn(&self, line: String) {
        self.log.clone().output("warn", vec![line]).await;
    }

    pub fn redact_json(&self, json: JsonText) -> JsonText {
        self.log.secrets.redact_json(json)
    }

    pub(super) fn set_protocol_version(&self, version: Option<&str>) {
        *self.state.version.lock() = version.map(str::to_owned);
    }

    /// Whether requests repeat parts of their body in HTTP headers.
    pub fn mirrors_headers(&self) -> bool {
        self.remote().is_some() && self.state.is_modern()
    }

    /// Sends a request once. Dropping the future cancels the request at the server, and so does `timer`.
    pub async fn request(
        &self,
        method: &'static str,
        params: JsonText,
        options: Option<RequestOptions<'_>>,
        timer: &impl RequestTimer,
    ) -> Result<JsonText, RequestError> {
        let tool = options.and_then(|options| options.tool);
        let request = Arc::new(PendingRequest {
            headers: if self.mirrors_headers() {
                Box::pin(headers::headers(method, &params, tool)).await
            } else {
                Vec::new()
            },
            max_retry_wait: timer.shortest_limit(),
            ..PendingRequest::new(params, options.map(|options| options.requester.clone()))
        });
        let mut meta = self.request_meta.get().cloned();
        for (key, value) in options.into_iter().flat_map(|options| options.meta) {
            meta.get_or_insert_default().insert(key.clone(), value.clone());
        }
        if let Some(meta) = &mut meta
            && let Some(capabilities) = meta.get_mut("io.modelcontextprotocol/clientCapabilities")
        {
            task::declare_for(method, capabilities);
        }
        let handle = rmcp_adapter::send_request(&self.service, method, &request, meta).await?;
        if let (Some(options), RequestId::Number(id)) = (options, &handle.id) {
            options.first_id.get_or_init(|| *id);
        }
        let mut cancel_on_drop =
            CancelOnDrop { state: &self.state, request: &request, began: Instant::now(), handle: None };
        let handle = cancel_on_drop.handle.insert(handle);

        tokio::select! {
            biased;
            _ = &mut handle.rx => {}
            error = timer.expired() => return Err(request.failure.get_or_init(|| error).clone()),
            never = follow_activity(&request, options, timer) => match never {},
        }
        cancel_on_drop.handle = None;
        rmcp_adapter::take_outcome(&self.state, &request)
    }

    pub(super) async fn notify(&self, notification: ClientNotification) -> Result<(), RequestError> {
        self.service.send_notification(notification).await.map_err(|_closed| RequestError::NotSent)
    }

    /// Waits until the connection can carry no more messages.
    pub async fn disconnected(&self) -> DisconnectReason {
        self.state.disconnect_reason.wait().await.clone()
    }

    /// Returns a hint if the server printed something on stdout that is not MCP.
    pub fn stray_output_hint(&self) -> Option<String> {
        let line = self.state.first_stray_output.get()?;
        Some(format!(
            "The server printed {line:?} on stdout, which is for MCP alone; \
             it should log to stderr, and may need a flag such as --stdio."
        ))
    }

    /// Returns a receiver that changes whenever the server acknowledges a `subscriptions/listen`.
    pub fn acknowledgements(&self) -> watch::Receiver<()> {
        self.state.acknowledgements.subscribe()
    }

    /// Returns a receiver of how many times the server's tools have changed.
    pub fn tool_changes(&self) -> watch::Receiver<u64> {
        self.state.tool_changes.subscribe()
    }

    /// Has the tools listed again before their next use.
    pub fn invalidate_tools(&self) {
        self.state.tools_changed();
    }

    /// Waits until several calls have timed out with no message from the server, and the server has then left
    /// a probe unanswered for `probe_timeout`. One tool that hangs is no reason to lose a server's state. The
    /// probe is `tools/list`, because some healthy servers ignore `ping`.
    pub async fn wedged(&self, probe_timeout: Duration) {
        loop {
            self.state.unresponsive.notified().await;
            if self.state.seems_unresponsive() {
                let timeout = Timeout::after(probe_timeout);
                let _ = self.request("tools/list", JsonText::empty_object(), None, &timeout).await;
            }
            if self.state.seems_unresponsive() {
                return;
            }
        }
    }

    /// Sends nothing more, and closes a process's stdin. The server may still answer what it was sent.
    pub fn close_input(&self) {
        match &self.transport {
            Transport::Pipes { .. } => self.state.outbox.close(),
            Transport::Http { remote, .. } => remote.close_input(),
        }
    }

    /// Waits up to `timeout` for the server's last replies, and then fails every request that is left.
    pub async fn close(&self, timeout: Duration) {
        match &self.transport {
            Transport::Pipes { reader } => {
                clock::timeout(timeout, self.state.read_to_end.wait()).await;
                reader.abort();
            }
            Transport::Http { remote, .. } => remote.close(timeout).await,
        }
    }
}

impl Transport {
    fn remote(&self) -> Option<&Arc<Remote>> {
        match self {
            Self::Pipes { .. } => None,
            Self::Http { remote, .. } => Some(remote),
        }
    }
}

/// Puts the server's questions to the caller, and tells `timer` about them and about progress.
async fn follow_activity(
    request: &PendingRequest,
    options: Option<RequestOptions<'_>>,
    timer: &impl RequestTimer,
) -> Infallible {
    loop {
        if let Some(question) = request.questions.pop()
            && let Some(options) = options
        {
            let _responding = Responding::begin(timer);
            Box::pin(question.put_to(options.handler)).await;
        } else {
            request.activity.notified().await;
            timer.record_activity();
        }
    }
}

/// Tells a timer that a response has ended, even if the request ends first.
struct Responding<'a, T: RequestTimer>(&'a T);

impl<'a, T: RequestTimer> Responding<'a, T> {
    fn begin(timer: &'a T) -> Self {
        timer.begin_response();
        Self(timer)
    }
}

impl<T: RequestTimer> Drop for Responding<'_, T> {
    fn drop(&mut self) {
        self.0.end_response();
    }
}

/// Cancels a request unless it was answered.
struct CancelOnDrop<'a> {
    state: &'a ConnectionState,
    request: &'a PendingRequest,
    began: Instant,
    /// Cleared once the reply has come.
    handle: Option<RequestHandle<RoleClient>>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.request.questions.close();
        let Some(handle) = self.handle.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        self.state.outbox.withdraw(self.request);
        let has_timed_out = self.request.failure.get().is_some();
        if let RequestId::Number(id) = handle.id
            && self.request.requester.is_some()
            && (has_timed_out || self.began.elapsed() >= HANG_UP_IS_TIMEOUT_AFTER)
        {
            self.state.call_timed_out(id);
        }
        let reason = if has_timed_out { "timed out" } else { "the caller went away" };
        runtime.spawn(handle.cancel(Some(reason.to_owned())));
    }
}
