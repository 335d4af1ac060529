//! Serves a [channel](crate::api::channel). A request that may not reach the MCP endpoint is declined, so the proxy
//! sends it over HTTP, and `mcp_route` alone words and records such refusals.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use actix_http::{Method, RequestHead};
use actix_web::web::Buf;
use foldhash::HashMap;
use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::identity::ConnectionSource;
use super::mcp::{HttpMeta, McpResponse, Outgoing, parse_within_limits};
use super::mcp_route;
use super::stall::WatchedStream;
use super::state::ServerState;
use crate::api::channel::{self, Kind, RequestNumber, ToDaemon, ToProxy};
use crate::api::{self, Code};
use crate::process::lines::{LineSplitter, Segment};
use crate::protocol::message::Message;
use crate::util::memory;

/// Leaves room for the fields that precede a request.
const MAX_LINE_BYTES: usize = channel::MAX_REQUEST_BYTES + 1024;
const READ_BYTES: usize = 8 * 1024;
/// While this many frames wait for the proxy to read them, the requests wait too.
const MAX_QUEUED_FRAMES: usize = 16;

type Frame = ToProxy<String>;

struct Channel {
    state: Rc<ServerState>,
    /// What the proxy said about its host when it opened the channel.
    meta: HttpMeta,
    /// The task of each request. Dropping it cancels the request.
    requests: RefCell<HashMap<RequestNumber, AbortOnDropHandle<()>>>,
}

/// Takes over a connection whose request asks to leave HTTP, and serves it until either end closes it.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    state: Rc<ServerState>,
    head: &RequestHead,
    mut stream: WatchedStream<S>,
) -> io::Result<()> {
    let mut slot = state.channel_slot();
    let Some(meta) = admit(&state, head, stream.source).await.filter(|_| slot.try_grow(1)) else {
        let body = Code::BadRequest.error("Send plain HTTP requests, without CONNECT or Upgrade.").reply();
        let headers = format!("content-type: application/json\r\ncontent-length: {}\r\n", body.size());
        let response = response_head("400 Bad Request", &headers) + body.as_str();
        return stream.write_all(response.as_bytes()).await;
    };
    // A channel is silent for as long as its host is, which is no stall.
    let _busy = stream.activity.busy(Some(slot));
    stream.write_all(response_head("200 OK", "").as_bytes()).await?;

    let channel = Channel { state, meta, requests: RefCell::default() };
    let (input, output) = tokio::io::split(stream);
    let (frames, queued_frames) = mpsc::channel(MAX_QUEUED_FRAMES);
    // Once the daemon is closing, the reading ends with `None` and drops its sender. The writing then ends when the
    // last request has dropped its own.
    let read = channel.state.closing.run_until_cancelled(channel.read(input, frames));
    tokio::select! {
        biased;
        written = channel.write(output, queued_frames) => written,
        Some(read) = read => read,
    }
}

fn response_head(status: &str, headers: &str) -> String {
    let version = format!("{}: {}", api::VERSION_HEADER, api::version());
    format!("HTTP/1.1 {status}\r\n{version}\r\nconnection: close\r\n{headers}\r\n")
}

/// Only the owner gets a channel, because only the owner's rights cannot change while it is open.
async fn admit(state: &ServerState, head: &RequestHead, source: ConnectionSource) -> Option<HttpMeta> {
    let path = head.uri.path().strip_prefix(channel::PATH)?;
    let has_same_version = head.headers.get(api::VERSION_HEADER)? == api::version();
    if head.method != Method::CONNECT || !has_same_version || !matches!(source, ConnectionSource::Local(_)) {
        return None;
    }
    let principal = state.access.authenticate(source, &head.headers, &state.router).await.ok()?;
    let is_owner = principal.guest_name().is_none();
    let mut meta = mcp_route::http_meta(head, path, principal);
    meta.headers.clear();
    (is_owner && mcp_route::check_names(&meta).is_ok()).then_some(meta)
}

impl Channel {
    async fn read(&self, mut input: impl AsyncRead + Unpin, frames: mpsc::Sender<Frame>) -> io::Result<()> {
        let mut splitter = LineSplitter::new(MAX_LINE_BYTES);
        let mut chunk = Vec::with_capacity(READ_BYTES);
        while input.read_buf(&mut chunk).await? > 0 {
            for segment in splitter.push(&chunk) {
                let Segment::Line(line) = segment else { return Err(io::ErrorKind::InvalidData.into()) };
                match str::from_utf8(&line).ok().and_then(ToDaemon::decode) {
                    Some(ToDaemon::Request { number, session, message }) => {
                        self.begin(Reply { number, frames: frames.clone() }, session, message);
                    }
                    Some(ToDaemon::Cancel(number)) => drop(self.requests.borrow_mut().remove(&number)),
                    None => return Err(io::ErrorKind::InvalidData.into()),
                }
            }
            chunk.clear();
        }
        Ok(())
    }

    fn begin(&self, reply: Reply, session: Option<&str>, text: &str) {
        let settings = self.state.router.settings();
        let message = Some(text.as_bytes())
            .filter(|bytes| bytes.len() <= settings.max_request_size.bytes())
            .and_then(|bytes| parse_within_limits(bytes, settings.max_json_depth).ok());
        let meta = HttpMeta { session_id: session.map(str::to_owned), ..self.meta.clone() };
        let (state, number) = (self.state.clone(), reply.number);
        let task = tokio::task::spawn_local(async move {
            let _activity = memory::Activity::begin();
            match take(&state, message, meta).await {
                Some(response) => reply.forward(response).await,
                None => reply.send(Kind::Declined, String::new()).await,
            }
        });
        self.requests.borrow_mut().insert(number, AbortOnDropHandle::new(task));
    }

    async fn write(
        &self,
        mut output: impl AsyncWrite + Unpin,
        mut frames: mpsc::Receiver<Frame>,
    ) -> io::Result<()> {
        while let Some(frame) = frames.recv().await {
            write_frame(&mut output, &frame).await?;
            if frame.kind.is_last() {
                self.requests.borrow_mut().remove(&frame.number);
            }
        }
        // A request whose task panicked has no last frame, and may have run.
        for number in self.requests.take().into_keys() {
            write_frame(&mut output, &Frame { kind: Kind::Ended, number, text: String::new() }).await?;
        }
        write_frame(&mut output, &Frame { kind: Kind::Closing, number: 0, text: String::new() }).await
    }
}

/// Hands a message to the MCP endpoint. Returns `None` if nothing was done with it.
async fn take(state: &ServerState, message: Option<Message>, meta: HttpMeta) -> Option<McpResponse> {
    state.router.wait_for_reload().await;
    let message = message.filter(|_| !state.router.shutdown().is_cancelled())?;
    Some(state.mcp.receive(message, meta).await).filter(|response| !response.is_session_gone())
}

async fn write_frame(output: &mut (impl AsyncWrite + Unpin), frame: &Frame) -> io::Result<()> {
    let head = frame.head();
    let mut line = Buf::chain(head.as_bytes(), frame.text.as_bytes()).chain(b"\n".as_slice());
    output.write_all_buf(&mut line).await
}

/// Sends the frames of one request.
struct Reply {
    number: RequestNumber,
    frames: mpsc::Sender<Frame>,
}

impl Reply {
    async fn forward(&self, mut response: McpResponse) {
        loop {
            let (kind, text) = match tokio::time::timeout(api::HEARTBEAT, response.messages.next()).await {
                Ok(Some(Outgoing::Message(json))) => (Kind::Message, json.into_string()),
                Ok(Some(Outgoing::Response { json, .. })) => (Kind::Response, json.into_string()),
                Ok(None) => (Kind::Ended, String::new()),
                Err(_) => (Kind::Heartbeat, String::new()),
            };
            self.send(kind, text).await;
            if kind.is_last() {
                return;
            }
        }
    }

    async fn send(&self, kind: Kind, text: String) {
        // The writer is gone only if the channel is, and this task is then about to be cancelled.
        let _ = self.frames.send(Frame { kind, number: self.number, text }).await;
    }
}
