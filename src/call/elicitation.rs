//! Answers the requests that a server makes during a call. A question is answered from the request's preset answers,
//! or else by the client. If neither can, the call is suspended until a later request brings an answer.

use std::cell::RefCell;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::context::CallContext;
use super::open_questions::ListedQuestion;
use super::outcome::{CallError, Unanswered, UnansweredState};
use super::policy;
use super::request::CallRequest;
use crate::api::overview::AnswerBy;
use crate::api::{Delivery, Error, Question};
use crate::config::Server;
use crate::protocol::{ELICITATION, ProtocolFamily, task};
use crate::session::Lease;
use crate::upstream::ServerRequestHandler;
use crate::util::clock;
use crate::util::json::{self, JsonText};

/// The status page shows this much of a question.
const MAX_MESSAGE_BYTES: usize = 300;

pub struct Elicitor<'a> {
    context: &'a CallContext,
    request: &'a CallRequest,
    server: &'a Server,
    lease: &'a Lease,
    /// A server may ask several questions at once. The caller sees them one after another.
    turn: tokio::sync::Mutex<()>,
    /// Why the first question that got no answer got none.
    failure: RefCell<Option<CallError>>,
}

impl ServerRequestHandler for Elicitor<'_> {
    fn respond<'a>(&'a self, method: &'a str, params: &'a JsonText) -> LocalBoxFuture<'a, Option<JsonText>> {
        async move {
            // The id of the server's task means nothing to a host.
            let params = &task::with_related_task(params.clone(), None);
            if self.context.caller.host_request.is_some() {
                return self.forward_to_host(method, params).await;
            }
            if method != ELICITATION {
                return None;
            }
            match self.elicit(params).await? {
                Ok(answer) => Some(answer),
                Err(failure) => {
                    self.context.client.forbid_suspension();
                    self.failure.borrow_mut().get_or_insert(failure);
                    None
                }
            }
        }
        .boxed_local()
    }
}

impl<'a> Elicitor<'a> {
    pub fn new(
        context: &'a CallContext,
        request: &'a CallRequest,
        server: &'a Server,
        lease: &'a Lease,
    ) -> Self {
        Self {
            context,
            request,
            server,
            lease,
            turn: tokio::sync::Mutex::default(),
            failure: RefCell::default(),
        }
    }

    pub fn into_failure(self) -> Option<CallError> {
        self.failure.into_inner()
    }

    /// In pass-through, every request goes to the host unchanged.
    async fn forward_to_host(&self, method: &str, params: &JsonText) -> Option<JsonText> {
        let peer = self.context.client.peer();
        if !peer.supports(method, params) {
            return None;
        }
        let _turn = if peer.follows_tasks() { None } else { Some(self.turn.lock().await) };
        let _listed = (method == ELICITATION).then(|| {
            let members = json::members(params.as_str()).unwrap_or_default();
            self.list_question(
                &json::member::<String>(&members, "message").unwrap_or_default(),
                AnswerBy::Client,
            )
        });
        let timeout = self.context.settings.answer_timeout.0;
        let reply = clock::timeout(timeout, peer.request(self.server.unqualified_name(), method, params));
        // The call keeps its slot only while the server waits for the host's software rather than for a person.
        let keeps_slot =
            method != ELICITATION && self.lease.session().handshake.family == ProtocolFamily::Initialize;
        let reply = if keeps_slot { reply.await } else { self.lease.waiting_for_client(reply).await? };
        let reply = reply.flatten()?;
        if let Err(denied) = self.check_still_allowed().await {
            self.failure.borrow_mut().get_or_insert(denied.into());
            return None;
        }
        Some(reply)
    }

    /// Returns `None` if `params` cannot be read, or if the server's process ended during the wait.
    async fn elicit(&self, params: &JsonText) -> Option<Result<JsonText, CallError>> {
        let question = Question::from_params(
            self.server.unqualified_name(),
            &serde_json::from_str(params.as_str()).ok()?,
        );
        let _turn = self.turn.lock().await;
        self.context.history.asking_server.replace(self.server.name.clone());
        // If the call stays open and nobody comes back, its first reply is the only one that anyone reads.
        self.context.history.add_notices(self.lease.session().take_notice());
        let problem = match self.preset_answer(&question, params) {
            Some(Ok(answer)) => return Some(Ok(answer)),
            Some(Err(problem)) => Some(problem),
            None => None,
        };
        Some(match self.lease.waiting_for_client(self.wait_for_answer(&question, params, problem)).await? {
            Ok(answer) => self.check_still_allowed().await.map(|()| answer).map_err(CallError::from),
            Err(state) => Err(Unanswered::new(question, state).into()),
        })
    }

    fn preset_answer(&self, question: &Question, params: &JsonText) -> Option<Result<JsonText, String>> {
        let client = &self.context.client;
        if !client.peer().allows_preset_answer(params) {
            return None;
        }
        client.answers.borrow_mut().take_for(question)
    }

    /// `problem` says why a preset answer was not used.
    async fn wait_for_answer(
        &self,
        question: &Question,
        params: &JsonText,
        mut problem: Option<String>,
    ) -> Result<JsonText, UnansweredState> {
        let client = &self.context.client;
        let timeout = self.context.settings.answer_timeout.0;
        let timed_out = || UnansweredState::TimedOut(timeout);
        loop {
            let peer = client.peer();
            if problem.is_none() && peer.supports(ELICITATION, params) {
                let _listed = self.list_question(&question.message, AnswerBy::Client);
                let reply = clock::timeout(timeout, peer.request(&question.mcp_name, ELICITATION, params));
                return reply.await.ok_or_else(timed_out)?.ok_or(UnansweredState::ClientFailed);
            }
            let _listed = self.list_question(&question.message, AnswerBy::Repeat);
            let resumed = clock::timeout(timeout, client.suspend(question, problem.take()));
            if !resumed.await.ok_or_else(timed_out)? {
                return Err(UnansweredState::CannotStayOpen);
            }
            match self.preset_answer(question, params) {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(cause)) => problem = Some(cause),
                None => {}
            }
        }
    }

    fn list_question(&self, message: &str, answer_by: AnswerBy) -> ListedQuestion<'a> {
        let message = self.lease.session().connection.secrets().excerpt(message, MAX_MESSAGE_BYTES);
        self.context.list_question(self.server, self.request, &message, answer_by)
    }

    /// The tool may have been denied while its question waited, and then the answer must not reach it.
    async fn check_still_allowed(&self) -> Result<(), Error> {
        let server = self.context.resolve_again(&self.request.server).await;
        let catalog = self.lease.session().last_catalog();
        let decision = server.and_then(|server| {
            policy::decide(&self.context.caller, &server, self.request.tool(), Some(&catalog))
        });
        decision.map(drop).map_err(|error| error.with_delivery(Delivery::MaybeRan))
    }
}
