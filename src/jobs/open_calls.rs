//! Keeps a call open while nobody can answer its question. When its caller repeats the request with an answer, the
//! same call continues, and the tool does not run a second time.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use tokio::sync::oneshot;

use super::call_key::{self, CallIdentity};
use super::capacity::{Capacity, Reservation};
use super::open_call_store::{OpenCallRecord, OpenCallStore};
use crate::api::{Code, Delivery, Error, Principal, ToolLimits};
use crate::call::{
    BatchResults, CallContext, CallError, CallOutcome, CallResult, Unanswered, question_digest,
};
use crate::config::{Home, Settings};
use crate::render::store::{ResultStore, Stored};
use crate::util::fair_share::Consumer;
use crate::util::json::JsonText;
use crate::util::pending_writes::PendingWrites;
use crate::util::{blocking, clock};

/// The record of a call is kept for this long after the call can last have been open.
const RECORD_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// A call, a batch or a workflow. A batch has no result of its own: its steps' results are in the history.
pub type Work = LocalBoxFuture<'static, Result<Option<CallResult>, CallError>>;

pub struct OpenCalls {
    /// The calls that wait for an answer, by key. Each lives in a task of its own.
    waiting: RefCell<HashMap<String, WaitingCall>>,
    /// The keys of the calls that a request has continued, and that still run.
    continuing: RefCell<HashSet<String>>,
    /// Each call in `waiting` has a reservation here.
    capacity: Rc<Capacity>,
    store: OpenCallStore,
    results: ResultStore,
}

struct WaitingCall {
    label: String,
    caller: Option<String>,
    /// The server whose question is open.
    server: String,
    /// The limits of the request that began the call, under which it goes on.
    tool_limits: ToolLimits,
    shown_question: String,
    /// Asks the call's task to hand the call over.
    claim: oneshot::Sender<oneshot::Sender<RunningCall>>,
}

impl WaitingCall {
    /// Returns the error for a guest whose rights have been narrowed since the call began.
    fn refusal(&self, principal: &Principal) -> Option<Error> {
        if principal.guest_name().is_some() && !principal.may_use(&self.server) {
            return Some(principal.server_refusal(&self.server));
        }
        let limits = &principal.tool_limits;
        (!limits.is_empty() && self.tool_limits != *limits).then(|| {
            Code::Denied.error("The same call is open, but was begun under other tool limits than yours.")
        })
    }
}

struct RunningCall {
    /// The context of the request that began the call.
    context: Rc<CallContext>,
    work: Work,
}

/// A call whose question nobody can answer now, and which has a place among the open calls.
struct Suspension {
    key: String,
    unanswered: Unanswered,
    reservation: Reservation,
}

/// Why a request stopped running its call.
enum Interruption {
    Ended(Result<Option<CallResult>, CallError>),
    Suspended(Box<Suspension>),
}

/// Marks a call as being continued, until it is dropped.
struct Continuing<'a> {
    keys: &'a RefCell<HashSet<String>>,
    key: String,
}

impl Drop for Continuing<'_> {
    fn drop(&mut self) {
        self.keys.borrow_mut().remove(&self.key);
    }
}

impl OpenCalls {
    pub fn load(home: &Home, settings: &Settings, results: ResultStore, writes: PendingWrites) -> Self {
        let (max_count, max_size) = (settings.max_open_calls, settings.max_open_calls_size);
        Self {
            waiting: RefCell::default(),
            continuing: RefCell::default(),
            capacity: Capacity::new("open call", "max_open_calls", max_count, max_size),
            store: OpenCallStore::load(
                home.open_calls(),
                settings.answer_timeout.0 + RECORD_LIFETIME,
                writes,
            ),
            results,
        }
    }

    pub fn set_limits(&self, settings: &Settings) {
        self.capacity.set_limits(settings.max_open_calls, settings.max_open_calls_size);
    }

    /// Whether this request would continue a call.
    pub async fn is_open(&self, context: &CallContext, identity: &impl CallIdentity) -> bool {
        self.recorded_key(context, identity).await.is_some_and(|key| self.waiting.borrow().contains_key(&key))
    }

    /// Continues the open call that this request repeats, or else runs the work that `begin` makes. Returns when the
    /// work ends, when the request is cancelled, or when the work waits for an answer.
    pub async fn run(
        self: &Rc<Self>,
        context: &Rc<CallContext>,
        identity: &impl CallIdentity,
        begin: impl FnOnce() -> Work,
    ) -> CallOutcome {
        let key = self.recorded_key(context, identity).await;
        let continued = match &key {
            Some(key) => match Box::pin(self.continue_call(context, key)).await {
                Ok(continued) => continued,
                Err(no_longer_open) => return CallOutcome::failed(no_longer_open),
            },
            None => None,
        };
        let (mut call, continuing) = match continued {
            Some((call, continuing)) => (call, Some(continuing)),
            None => {
                self.mention_similar_open_call(context, identity);
                context.client.allow_suspension();
                (RunningCall { context: context.clone(), work: begin() }, None)
            }
        };

        let was_continued = continuing.is_some();
        let interruption = self.run_until_interrupted(context, identity, &mut call).await;
        drop(continuing);
        let ending = match interruption {
            Interruption::Ended(ending) => ending,
            Interruption::Suspended(suspension) => {
                return Box::pin(self.keep_open(identity.label(), call, *suspension)).await;
            }
        };
        let RunningCall { context: call_context, work } = call;
        drop(work);
        // A new call that sent nothing settles nothing about the earlier one, whose record therefore stays.
        if let Some(key) = key.filter(|_| was_continued || call_context.history.has_sent_anything()) {
            Box::pin(self.forget(&key)).await;
        }
        call_context.history.outcome(ending)
    }

    /// Runs `call` for the request of `context`. A question that cannot stay open is cancelled, and the call goes on.
    async fn run_until_interrupted(
        &self,
        context: &CallContext,
        identity: &impl CallIdentity,
        call: &mut RunningCall,
    ) -> Interruption {
        loop {
            let cancelled = OptionFuture::from(context.caller.cancel.as_ref().map(|token| token.cancelled()));
            let unanswered = tokio::select! {
                biased;
                ending = &mut call.work => return Interruption::Ended(ending),
                Some(()) = cancelled => return Interruption::Ended(Err(cancellation(&call.context))),
                unanswered = call.context.client.next_suspension() => unanswered,
            };
            let key = Box::pin(call_key::key(&context.caller, identity)).await;
            let bytes = identity.size() + JsonText::of(&unanswered.question).size();
            if let Some(reservation) = self.reserve(&key, &call.context, bytes) {
                return Interruption::Suspended(Box::new(Suspension { key, unanswered, reservation }));
            }
            call.context.client.forbid_suspension();
        }
    }

    /// Removes the record of a call that has ended, unless an identical call is open.
    async fn forget(&self, key: &str) {
        if !self.waiting.borrow().contains_key(key) {
            self.store.records().remove(key);
            let _ = self.store.save().await;
        }
    }

    /// Most requests have no record, and that is seen without computing their key.
    async fn recorded_key(&self, context: &CallContext, identity: &impl CallIdentity) -> Option<String> {
        if self.store.records().is_empty() {
            return None;
        }
        let label = identity.label();
        if self.store.records().values().all(|record| record.label != label) {
            return None;
        }
        let key = call_key::key(&context.caller, identity).await;
        self.store.records().contains_key(&key).then_some(key)
    }

    /// Returns `None` if the request should begin a new call.
    async fn continue_call(
        &self,
        context: &CallContext,
        key: &str,
    ) -> Result<Option<(RunningCall, Continuing<'_>)>, CallError> {
        if self.continuing.borrow().contains(key) {
            let error =
                Code::Busy.error("Another request has continued the same call, which is still running.");
            return Err(error.with_delivery(Delivery::MaybeRan).into());
        }
        let refusal = self.waiting.borrow().get(key).and_then(|open| open.refusal(&context.caller.principal));
        if let Some(error) = refusal {
            return Err(error.with_delivery(Delivery::MaybeRan).into());
        }
        let waiting = self.waiting.borrow_mut().remove(key);
        if let Some(WaitingCall { shown_question, claim, .. }) = waiting {
            self.continuing.borrow_mut().insert(key.to_owned());
            let continuing = Continuing { keys: &self.continuing, key: key.to_owned() };
            let (hand_over, handed_over) = oneshot::channel();
            let _ = claim.send(hand_over);
            if let Ok(call) = handed_over.await {
                // This is saved before the answer can reach the server.
                if let Some(record) = self.store.records().get_mut(key) {
                    record.was_continued = true;
                }
                let _ = self.store.save().await;
                call.context.client.resume_with(&context.client, shown_question);
                return Ok(Some((call, continuing)));
            }
        }

        let has_answers = !context.client.answers.borrow().is_empty();
        let Some(record) = self.store.records().get(key).cloned() else { return Ok(None) };
        if has_answers && !record.is_reported {
            self.store
                .records()
                .insert(key.to_owned(), OpenCallRecord { is_reported: true, ..record.clone() });
            let _ = self.store.save().await;
            let OpenCallRecord { delivery, calls_run, result_id, was_continued, .. } = record;
            return Err(CallError::NoLongerOpen { delivery, calls_run, result_id, was_continued });
        }
        if !record.is_reported {
            let notice = "The same call was made before, and its outcome was never reported. \
                          It may have had effects, and this is a new call.";
            context.history.add_notice(notice.to_owned());
        }
        // The new call may ask something else, which these answers were not meant for.
        context.client.answers.borrow_mut().bind_to(record.questions);
        Ok(None)
    }

    /// A caller who repeats a call inexactly would otherwise believe that the answers went to the open one.
    fn mention_similar_open_call(&self, context: &CallContext, identity: &impl CallIdentity) {
        if context.client.answers.borrow().is_empty() {
            return;
        }
        let (label, caller) = (identity.label(), context.caller.principal.guest_name());
        if self.waiting.borrow().values().any(|open| open.label == label && open.caller.as_deref() == caller)
        {
            let notice = format!(
                "This was a new call. An earlier call of {label}, written differently, is still open."
            );
            context.history.add_notice(notice);
        }
    }

    /// Takes a place for a call that holds `bytes` and the results of its earlier steps. Returns `None` if an identical
    /// call is open or if there is no room.
    fn reserve(&self, key: &str, context: &CallContext, bytes: usize) -> Option<Reservation> {
        if self.waiting.borrow().contains_key(key) {
            return None;
        }
        let earlier_results = context.history.batch.borrow().as_ref().map_or(0, BatchResults::size);
        match self.capacity.reserve(consumer_of(context), bytes + earlier_results) {
            Ok(reservation) => Some(reservation),
            Err(no_room) => {
                context.history.add_notice(format!("{no_room}."));
                None
            }
        }
    }

    /// Moves the call to a task of its own, and returns the outcome that shows its question.
    async fn keep_open(
        self: &Rc<Self>,
        label: String,
        call: RunningCall,
        suspension: Suspension,
    ) -> CallOutcome {
        let Suspension { key, unanswered, reservation } = suspension;
        let Consumer { caller, server } = consumer_of(&call.context);
        let shown_question = question_digest(&unanswered.question);
        let mut questions = call.context.client.answers.borrow().answered_questions().to_vec();
        questions.push(shown_question.clone());
        let mut outcome = call.context.history.outcome(Err(unanswered.into()));
        let record = OpenCallRecord {
            label: label.clone(),
            caller: caller.clone(),
            server: server.clone(),
            shown_at: clock::unix_seconds(),
            questions,
            delivery: Delivery::MaybeRan,
            calls_run: outcome.batch.as_ref().map_or(0, |batch| batch.finished_calls),
            result_id: None,
            was_continued: false,
            is_reported: false,
        };
        self.store.records().insert(key.clone(), record);

        let (claim, claimed) = oneshot::channel();
        let tool_limits = call.context.caller.principal.tool_limits.clone();
        let waiting = WaitingCall { label, caller, server, tool_limits, shown_question, claim };
        self.waiting.borrow_mut().insert(key.clone(), waiting);
        tokio::task::spawn_local(self.clone().wait_for_claim(key, call, claimed, reservation));
        self.store
            .evict(|key| self.waiting.borrow().contains_key(key) || self.continuing.borrow().contains(key));
        if let Err(cause) = self.store.save().await {
            outcome.notices.push(format!(
                "The open call cannot be recorded in the state folder yet ({cause}). \
                 If the daemon stops first, repeating the call runs it again."
            ));
        }
        outcome
    }

    /// Keeps polling the call, which ends by itself after `answer_timeout` or when its server does.
    async fn wait_for_claim(
        self: Rc<Self>,
        key: String,
        mut call: RunningCall,
        mut claimed: oneshot::Receiver<oneshot::Sender<RunningCall>>,
        _reservation: Reservation,
    ) {
        tokio::select! {
            biased;
            Ok(hand_over) = &mut claimed => drop(hand_over.send(call)),
            ending = &mut call.work => {
                // A request that claims the call from now on waits until `claimed` is dropped, and then reads the record.
                self.record_ending(&key, &call.context, ending).await;
                drop(claimed);
                self.waiting.borrow_mut().retain(|_, waiting| !waiting.claim.is_closed());
                let _ = self.store.save().await;
            }
        }
    }

    /// Keeps what the server returned without an answer, for a caller who comes back late.
    async fn record_ending(
        &self,
        key: &str,
        context: &CallContext,
        ending: Result<Option<CallResult>, CallError>,
    ) {
        let outcome = context.history.outcome(ending);
        let delivery = match &outcome.error {
            Some(error) if error.delivery() != Delivery::Ran => Delivery::MaybeRan,
            _ => Delivery::Ran,
        };
        let calls_run = outcome.batch.as_ref().map_or(0, |batch| batch.finished_calls);
        let server = context.history.asking_server.take();
        let results = self.results.of(context.caller.principal.guest_name());
        let (result, batch) = (outcome.result, outcome.batch.filter(|batch| !batch.steps.is_empty()));
        let store_result = move || {
            let json = result.map(|result| result.json).or_else(|| Some(batch?.to_filter_input()))?;
            let stored = results.put(&Stored { server, text: json.into_string(), structured: None });
            stored.inspect_err(|cause| tracing::warn!("cannot keep the result of an open call: {cause}")).ok()
        };
        let result_id = blocking::always(store_result).await;
        if let Some(record) = self.store.records().get_mut(key) {
            *record = OpenCallRecord { delivery, calls_run, result_id, ..record.clone() };
        }
    }
}

fn consumer_of(context: &CallContext) -> Consumer {
    Consumer::new(context.caller.principal.guest_name(), &context.history.asking_server.borrow())
}

fn cancellation(context: &CallContext) -> CallError {
    let delivery = context.history.delivery.get();
    let code = if delivery.may_have_run() { Code::OutcomeUnknown } else { Code::Unavailable };
    // A workflow's error names the workflow and the step before this sentence.
    let message =
        if context.history.batch.borrow().is_some() { "It was cancelled." } else { "The job was cancelled." };
    code.error(message).with_delivery(delivery).into()
}
