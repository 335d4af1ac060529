//! One request of a host's, from its start to its response, with every message on the way.
//!
//! A host of the newer era takes no requests. A question for it ends its request with `input_required`, and the work
//! is suspended here until the host comes back with the answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client_session::ClientSession;
use super::era;
use super::message::{Outgoing, OutgoingStream, RpcResult, random_id};
use super::peer::{RequestEvent, RequestToHost};
use crate::api;
use crate::config::CurrentSettings;
use crate::protocol::message::{self, Params, RpcRequest};
use crate::protocol::{INVALID_PARAMS, RpcError};
use crate::upstream::RequestNotification;
use crate::util::json::JsonText;
use crate::util::{blocking, clock};

/// Tells the daemon's `requestState` from a server's.
const STATE_PREFIX: &str = "mcp-on-demand:";
const QUESTION_KEY: &str = "question";
/// When a caller has more suspended requests than this, or their questions take more bytes, the oldest expire early.
const MAX_SUSPENDED_PER_CALLER: usize = 512;
const MAX_SUSPENDED_BYTES_PER_CALLER: usize = 32 << 20;

/// The task that serves a request. Dropping it cancels the request at the server.
pub struct RequestTask {
    pub result: AbortOnDropHandle<RpcResult>,
    pub events: mpsc::Receiver<RequestEvent>,
}

/// The requests that wait for a host's answer, by the `requestState` that resumes each.
pub struct SuspendedRequests {
    by_state: RefCell<HashMap<String, Suspended>>,
    settings: CurrentSettings,
}

struct Suspended {
    identity: RequestIdentity,
    task: RequestTask,
    question: RequestToHost,
    since: Instant,
    /// The task that removes this entry when its time is up.
    _expiry: AbortOnDropHandle<()>,
}

/// What a request must have in common with the request that it resumes.
#[derive(Clone, PartialEq, Eq)]
struct RequestIdentity {
    caller: Option<String>,
    server: Option<String>,
    method: String,
    name: Option<String>,
}

impl SuspendedRequests {
    pub fn new(settings: CurrentSettings) -> Rc<Self> {
        Rc::new(Self { by_state: RefCell::default(), settings })
    }

    /// Returns the `requestState` that resumes the request.
    fn insert(
        self: &Rc<Self>,
        identity: RequestIdentity,
        task: RequestTask,
        question: RequestToHost,
    ) -> String {
        self.make_room(&identity.caller, question.request.size());
        let state = format!("{STATE_PREFIX}{}", random_id());
        let (requests, expiring) = (self.clone(), state.clone());
        let expiry = tokio::task::spawn_local(async move {
            clock::expiry(Some(requests.settings.get().answer_timeout.0)).await;
            requests.expire(&expiring);
        });
        let suspended = Suspended {
            identity,
            task,
            question,
            since: Instant::now(),
            _expiry: AbortOnDropHandle::new(expiry),
        };
        self.by_state.borrow_mut().insert(state.clone(), suspended);
        state
    }

    /// Expires the oldest requests of `caller`, until one more with a question of `bytes` is within the limits.
    fn make_room(&self, caller: &Option<String>, mut bytes: usize) {
        let by_state = self.by_state.borrow();
        let mut own: Vec<_> = by_state.iter().filter(|(_, it)| it.identity.caller == *caller).collect();
        own.sort_by_key(|(_, suspended)| std::cmp::Reverse(suspended.since));
        let mut too_old = Vec::new();
        for (newer, (state, suspended)) in own.into_iter().enumerate() {
            bytes += suspended.question.request.size();
            if newer + 1 >= MAX_SUSPENDED_PER_CALLER || bytes > MAX_SUSPENDED_BYTES_PER_CALLER {
                too_old.push(state.clone());
            }
        }
        drop(by_state);
        for state in too_old {
            self.expire(&state);
        }
    }

    fn expire(&self, state: &str) {
        let expired = self.by_state.borrow_mut().remove(state);
        drop(expired);
    }

    fn take(&self, state: &str, identity: &RequestIdentity) -> Option<Suspended> {
        let mut by_state = self.by_state.borrow_mut();
        if by_state.get(state)?.identity != *identity {
            return None;
        }
        by_state.remove(state)
    }
}

pub struct InboundRequest {
    suspended: Rc<SuspendedRequests>,
    session: Rc<ClientSession>,
    id: JsonText,
    identity: RequestIdentity,
    progress_token: Option<Value>,
    cancel: CancellationToken,
    /// The id of the request that was last sent to the host.
    request_to_host: Option<String>,
}

impl InboundRequest {
    pub fn new(suspended: Rc<SuspendedRequests>, session: Rc<ClientSession>, request: &RpcRequest) -> Self {
        let cancel = CancellationToken::new();
        session.requests.borrow_mut().insert(request.id.as_str().to_owned(), cancel.clone());
        let identity = RequestIdentity {
            caller: session.caller.clone(),
            server: session.server.clone(),
            method: request.method.clone(),
            name: request.params.get("name").or_else(|| request.params.get("uri")),
        };
        let progress_token = request.meta.get("progressToken").filter(|token| !token.is_null()).cloned();
        Self {
            suspended,
            session,
            id: request.id.clone(),
            identity,
            progress_token,
            cancel,
            request_to_host: None,
        }
    }

    pub fn is_resumption(request: &RpcRequest) -> bool {
        let state = request.params.raw("requestState").and_then(|state| state.as_str().strip_prefix('"'));
        state.is_some_and(|state| state.starts_with(STATE_PREFIX))
    }

    /// Continues a suspended request. It never begins the work again, which would run the call twice.
    pub async fn resume(self, mut params: Params) -> OutgoingStream {
        let state: String = params.get("requestState").unwrap_or_default();
        let answer = params.take("inputResponses").and_then(|all| Params::of(&all).take(QUESTION_KEY));
        let answer = answer.filter(|answer| answer.as_str().starts_with('{'));
        let result = match (self.suspended.take(&state, &self.identity), answer) {
            (Some(Suspended { task, question, .. }), Some(answer)) => {
                let _ = question.reply.send(answer);
                return self.into_stream(task);
            }
            (Some(Suspended { task, question, .. }), None) => Ok(self.suspend(task, question)),
            (None, _) => {
                let advice = api::Delivery::MaybeRan.advice(false);
                Err(RpcError::new(
                    INVALID_PARAMS,
                    format!("This requestState has expired, or was used already. {advice}"),
                ))
            }
        };
        stream::iter([self.response(result).await]).boxed_local()
    }

    /// Returns the messages that `task` has for the host, ending with the response.
    pub fn into_stream(self, task: RequestTask) -> OutgoingStream {
        let next = async |state: Option<(Self, RequestTask)>| {
            let (mut request, task) = state?;
            let (message, task) = request.next_message(task).await?;
            Some((message, task.map(|task| (request, task))))
        };
        stream::unfold(Some((self, task)), next).boxed_local()
    }

    /// Returns the next message, and the task unless that message is the last.
    async fn next_message(&mut self, mut task: RequestTask) -> Option<(Outgoing, Option<RequestTask>)> {
        loop {
            let event = tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Some((Outgoing::Message(self.withdraw_request()?), None)),
                Some(event) = task.events.recv() => event,
                result = &mut task.result => {
                    let result = result.unwrap_or_else(|_| Err(api::internal_error().into_rpc_error()));
                    return Some((self.response(result).await, None));
                }
            };
            let message = match event {
                RequestEvent::Request(question) if self.session.is_modern => {
                    return Some((self.response(Ok(self.suspend(task, question))).await, None));
                }
                RequestEvent::Request(request) => Some(self.send_request(request)),
                RequestEvent::RequestWithdrawn => self.withdraw_request(),
                RequestEvent::Notification(notification) => self.notification(notification),
            };
            if let Some(message) = message {
                return Some((Outgoing::Message(message), Some(task)));
            }
        }
    }

    async fn response(&self, result: RpcResult) -> Outgoing {
        let (id, method, is_modern) = (self.id.clone(), self.identity.method.clone(), self.session.is_modern);
        blocking::if_large(result.as_ref().map_or(0, JsonText::size), move || {
            let result = if is_modern {
                era::upgrade(&method, result)
            } else {
                result.map(|it| era::downgrade(&method, it))
            };
            let status = result.as_ref().err().filter(|_| is_modern).map_or(200, era::http_status);
            Outgoing::Response { status, json: message::response(&id, &result) }
        })
        .await
    }

    fn notification(&self, notification: RequestNotification) -> Option<JsonText> {
        match notification {
            RequestNotification::Progress(progress) => {
                let params = JsonText::of(&progress).with("progressToken", self.progress_token.as_ref()?);
                Some(message::notification("notifications/progress", &params))
            }
            RequestNotification::Log(params) if self.session.wants_log(&params) => {
                Some(message::notification("notifications/message", &params))
            }
            _ => None,
        }
    }

    fn send_request(&mut self, RequestToHost { request, reply }: RequestToHost) -> JsonText {
        let id = JsonText::of(&random_id());
        self.session.awaited_replies.borrow_mut().insert(id.as_str().to_owned(), reply);
        self.request_to_host = Some(id.as_str().to_owned());
        request.with("jsonrpc", &"2.0").with_json("id", &id)
    }

    /// Returns the notification that makes the host close a dialog which no longer matters.
    fn withdraw_request(&mut self) -> Option<JsonText> {
        let id = self.request_to_host.take()?;
        self.session.awaited_replies.borrow_mut().remove(&id)?;
        let params = JsonText::empty_object().with_json("requestId", &JsonText::trusted(id));
        Some(message::notification("notifications/cancelled", &params))
    }

    /// Returns the `input_required` result.
    fn suspend(&self, task: RequestTask, question: RequestToHost) -> JsonText {
        let requests = JsonText::empty_object().with_json(QUESTION_KEY, &question.request);
        let state = self.suspended.insert(self.identity.clone(), task, question);
        let result = JsonText::empty_object().with("resultType", &"input_required");
        result.with_json("inputRequests", &requests).with("requestState", &state)
    }
}

impl Drop for InboundRequest {
    fn drop(&mut self) {
        self.session.requests.borrow_mut().remove(self.id.as_str());
        self.withdraw_request();
    }
}
