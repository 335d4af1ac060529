//! Forwards each of the host's messages, and makes sure that each request gets one response.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::cancel::CancelHandle;
use super::channel::{Channel, Ending, Receiver};
use super::incoming::Incoming;
use super::output::Output;
use super::request::{InFlight, OpenRequest};
use super::session::Session;
use super::transport::{Outcome, Outgoing, Transport};
use crate::api::{self, Code, Error};
use crate::client::Failure;
use crate::protocol::RpcError;
use crate::protocol::message::{self, Message, Params, RpcRequest};
use crate::util::json::JsonText;
use crate::util::sync::Mutex;
use crate::util::text;

const MAX_REQUESTS: usize = 1024;
/// The pause before a stream of notifications is opened again. Reopening never starts a daemon, because the user
/// may have shut it down on purpose.
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

pub struct StdioProxy {
    transport: Transport,
    is_pass_through: bool,
    session: Session,
    channel: Channel,
    /// The requests in flight, by the text of their id.
    requests: Mutex<HashMap<String, Arc<OpenRequest>>>,
    pub output: Output,
}

impl StdioProxy {
    pub fn new(transport: Transport, is_pass_through: bool, write: fn(&str)) -> Arc<Self> {
        Arc::new(Self {
            transport,
            is_pass_through,
            session: Session::default(),
            channel: Channel::default(),
            requests: Mutex::default(),
            output: Output::new(write),
        })
    }

    /// Handles one line from the host.
    pub fn receive(self: &Arc<Self>, line: Vec<u8>, in_flight: &InFlight) {
        // The daemon enforces the real limit on depth.
        let message = match Message::parse(&line, usize::MAX) {
            Ok(message) => message,
            Err(error) => return self.respond_with_error(message::id_of_refused(&line).as_ref(), error),
        };
        // A message that parsed is valid UTF-8, so nothing is replaced here.
        let (line, _) = text::from_bytes(line);
        match message {
            // A ping is answered here, so that it does not restart a daemon that was shut down on purpose.
            Message::Request(request) if request.method == "ping" && self.session.id().is_some() => {
                self.output.send(message::response(&request.id, &Ok(JsonText::empty_object())).as_str());
            }
            Message::Request(request) if request.method == "initialize" => {
                self.initialize(&OpenRequest::new(request, line, in_flight));
            }
            Message::Request(request) => self.begin(Arc::new(OpenRequest::new(request, line, in_flight))),
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                if let Some(id) = Params::of(&params).take("requestId") {
                    self.cancel(&id);
                }
            }
            Message::Notification { method, .. } if method != "notifications/roots/list_changed" => {}
            Message::Notification { .. } | Message::Response { .. } => {
                // If an answer is lost, the call that asked says so. A new daemon asks for the roots by itself.
                let _ = self.transport.send_quietly(Outgoing::Message(&line), self.session.id().as_deref());
            }
        }
    }

    pub fn end_session(&self) {
        if let Some(id) = self.session.id() {
            let _ = self.transport.send_quietly(Outgoing::EndSession, Some(&id));
        }
    }

    pub fn respond_with_error(&self, id: Option<&JsonText>, error: RpcError) {
        let null = JsonText::of(&());
        self.output.send(message::response(id.unwrap_or(&null), &Err(error)).as_str());
    }

    /// Runs on the reading thread, because a host may send further requests before it has the response.
    fn initialize(self: &Arc<Self>, request: &OpenRequest) {
        let had_session = self.session.id().is_some();
        self.session.reset();
        self.forward(request);
        if !had_session && self.is_pass_through && self.session.id().is_some() {
            let proxy = self.clone();
            let _ = thread::Builder::new().spawn(move || proxy.listen());
        }
    }

    fn begin(self: &Arc<Self>, request: Arc<OpenRequest>) {
        let is_full = self.requests.lock().len() >= MAX_REQUESTS;
        if is_full {
            return self.refuse_as_busy(&request);
        }
        self.requests.lock().insert(request.rpc.id.as_str().to_owned(), request.clone());
        if !request.fits_channel() || !self.channel.send(&request, self.session.id().as_deref()) {
            self.spawn_thread(request);
        }
    }

    fn spawn_thread(self: &Arc<Self>, request: Arc<OpenRequest>) {
        let (proxy, served) = (self.clone(), request.clone());
        let serve = move || {
            if served.is_subscription() {
                proxy.keep_subscription(&served);
            } else {
                proxy.forward(&served);
            }
            proxy.forget(&served);
        };
        if thread::Builder::new().spawn(serve).is_err() {
            self.forget(&request);
            self.refuse_as_busy(&request);
        }
    }

    fn refuse_as_busy(&self, request: &OpenRequest) {
        let busy = Code::Busy.error("Too many requests are under way.").temporary().with_advice();
        self.respond_with_error(Some(&request.rpc.id), busy.into_rpc_error());
    }

    fn cancel(&self, id: &JsonText) {
        let Some(request) = self.requests.lock().get(id.as_str()).cloned() else { return };
        request.cancel.cancel();
        if self.channel.cancel(&request) {
            self.forget(&request);
            self.withdraw_question(&request);
        }
    }

    /// The host may have used the id again by now, and the entry is then that of another request.
    fn forget(&self, request: &Arc<OpenRequest>) {
        let (mut requests, id) = (self.requests.lock(), request.rpc.id.as_str());
        if requests.get(id).is_some_and(|current| Arc::ptr_eq(current, request)) {
            requests.remove(id);
        }
    }

    /// Sends a request to the daemon over HTTP, and writes its response or an error to the host.
    fn forward(self: &Arc<Self>, request: &OpenRequest) {
        let outcome = self.transport.client.with_autostart(may_have_effects(&request.rpc.method), || {
            let mut on_message = |text: &str, question| self.pass_on(request, text, question);
            self.session.send(
                &self.transport,
                Outgoing::Message(&request.line),
                &request.cancel,
                &mut on_message,
            )
        });
        match &outcome {
            Ok(Outcome::Response { response, new_session }) => {
                if !response.is_error && !request.cancel.is_cancelled() {
                    self.session.record(&request.rpc, &request.line, new_session.clone());
                }
                self.open_channel();
            }
            _ => self.withdraw_question(request),
        }
        if !request.cancel.is_cancelled() {
            self.respond(&request.rpc, outcome);
        }
    }

    /// Opens the channel to a daemon that has just responded, so that the host's next request can use it.
    fn open_channel(self: &Arc<Self>) {
        if self.transport.may_have_channel() && !self.channel.has_reader() {
            let (proxy, (opening, opened)) = (self.clone(), mpsc::channel());
            let _ =
                thread::Builder::new().spawn(move || proxy.channel.run(&proxy.transport, &proxy, opening));
            let _ = opened.recv_timeout(api::HEARTBEAT);
        }
    }

    /// Writes a message that precedes the response to `request`. `question` is its id, if it is a request itself.
    fn pass_on(&self, request: &OpenRequest, text: &str, question: Option<JsonText>) {
        if question.is_some() {
            *request.last_question.lock() = question;
        }
        self.output.send(text);
    }

    /// Makes the host close the dialog of a request that gets no response. A host that has answered ignores this.
    fn withdraw_question(&self, request: &OpenRequest) {
        let Some(id) = request.last_question.lock().take() else { return };
        let params = JsonText::empty_object().with_json("requestId", &id);
        self.output.send(message::notification("notifications/cancelled", &params).as_str());
    }

    /// Passes on the notifications of a session that began with `initialize`, until this process exits.
    fn listen(&self) {
        loop {
            let cancel = CancelHandle::default();
            let _ = self
                .session
                .send(&self.transport, Outgoing::Listen, &cancel, &mut |text, _| self.output.send(text));
            thread::sleep(RECONNECT_DELAY);
        }
    }

    /// Serves `subscriptions/listen`, and renews it on each new daemon. The host sees only the first
    /// acknowledgement, which is the first message of each stream.
    fn keep_subscription(&self, OpenRequest { rpc: request, line, cancel, .. }: &OpenRequest) {
        let mut is_acknowledged = false;
        let mut outcome = self.transport.client.with_autostart(false, || {
            self.transport.send(Outgoing::Message(line), None, cancel, &mut |text, _| {
                is_acknowledged = true;
                self.output.send(text);
            })
        });
        while !cancel.is_cancelled() {
            if !is_acknowledged || matches!(outcome, Ok(Outcome::Response { .. })) {
                return self.respond(request, outcome);
            }
            thread::sleep(RECONNECT_DELAY);
            let mut is_first = true;
            let renewed = self.transport.send(Outgoing::Message(line), None, cancel, &mut |text, _| {
                if !is_first {
                    self.output.send(text);
                }
                is_first = false;
            });
            outcome = Ok(renewed.unwrap_or(Outcome::NoResponse));
        }
    }

    /// Writes the one response that `request` gets.
    fn respond(&self, request: &RpcRequest, outcome: Result<Outcome, Error>) {
        let explain = |failure| self.transport.client.explain(&failure, may_have_effects(&request.method));
        let error = match outcome {
            Ok(Outcome::Response { response, .. }) => {
                return self.output.send(&response.into_text(&request.id));
            }
            Ok(Outcome::Refused(error)) | Err(error) => error,
            Ok(Outcome::NoResponse) => explain(Failure::ConnectionLost),
            Ok(Outcome::SessionLost) => explain(Failure::NotDelivered(io::Error::other(
                "it lost the session that it had just opened",
            ))),
        };
        // A host shows a tool's result to its model, but may hide a JSON-RPC error.
        if request.method == "tools/call" {
            let result = error.to_tool_result().with("resultType", &"complete");
            self.output.send(message::response(&request.id, &Ok(result)).as_str());
        } else {
            self.respond_with_error(Some(&request.id), error.into_rpc_error());
        }
    }
}

impl Receiver for Arc<StdioProxy> {
    fn on_message(&self, request: &OpenRequest, text: &str) {
        if let Incoming::Message { text, request_id } = Incoming::parse(text.to_owned()) {
            self.pass_on(request, &text, request_id);
        }
    }

    fn on_ending(&self, request: Arc<OpenRequest>, ending: Ending) {
        match ending {
            Ending::NotTaken => return self.spawn_thread(request),
            Ending::Response(text) => self.output.send(text),
            Ending::Failed(failure) => {
                self.withdraw_question(&request);
                let error = self.transport.client.explain(failure, may_have_effects(&request.rpc.method));
                self.respond(&request.rpc, Err(error));
            }
        }
        self.forget(&request);
    }
}

/// Whether a host that gets no response has to assume that something happened. An unknown method counts.
fn may_have_effects(method: &str) -> bool {
    !matches!(
        method,
        "initialize"
            | "server/discover"
            | "ping"
            | "tools/list"
            | "prompts/list"
            | "resources/list"
            | "resources/templates/list"
            | "completion/complete"
            | "subscriptions/listen"
    )
}
