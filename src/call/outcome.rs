//! What the pipeline hands back to a front end.

use std::sync::Arc;
use std::time::Duration;

use crate::api::{Code, Delivery, Error, Question, StepResponse};
use crate::util::json::{self, JsonText};
use crate::util::text;

/// How a call, a batch or a workflow ended. A front end turns the [`CallError`] into an [`Error`] with advice.
pub struct CallOutcome<E = CallError> {
    /// A result may come with an error, if the server went on without an answer to its question.
    pub result: Option<CallResult>,
    pub error: Option<E>,
    /// The steps that ran, for a batch or workflow.
    pub batch: Option<BatchResults>,
    pub notices: Vec<String>,
    /// Whether the error is in the audit log and the metrics already.
    pub is_error_recorded: bool,
}

impl<E> CallOutcome<E> {
    pub fn failed(error: E) -> Self {
        Self { result: None, error: Some(error), batch: None, notices: Vec::new(), is_error_recorded: false }
    }
}

/// The result of a tool, a resource or a prompt, still as the text that the server wrote.
#[derive(Clone, Debug)]
pub struct CallResult {
    pub json: JsonText,
    pub is_error: bool,
    /// The tool's signature, if the error seems to be about the arguments.
    pub signature: Option<String>,
}

impl CallResult {
    /// Returns `None` if `json` is not an object.
    pub fn parse(json: JsonText) -> Option<Self> {
        if !json.as_str().starts_with('{') {
            return None;
        }
        Some(Self { is_error: Self::is_error(&json), json, signature: None })
    }

    /// The result of a call that a batch has skipped, which is `null`.
    pub fn skipped() -> Self {
        Self { json: JsonText::of(&()), is_error: false, signature: None }
    }

    /// The result of a step with `forEach`, which is the list of its calls' results.
    pub fn of_items(results: &[Option<Self>]) -> Self {
        let skipped = Self::skipped();
        let json = JsonText::array(results.iter().map(|result| &result.as_ref().unwrap_or(&skipped).json));
        let mut made = results.iter().flatten();
        let signature = made.clone().find_map(|result| result.signature.clone());
        Self { json, is_error: made.any(|result| result.is_error), signature }
    }

    /// Whether `json` is the result of a tool that failed.
    pub fn is_error(json: &JsonText) -> bool {
        let text = json.as_str();
        // Searching is far quicker than parsing, and nearly always shows that there is no error.
        let is_followed_by_true = |at: usize| {
            text[at..].split_once(':').is_some_and(|(_, rest)| rest.trim_start().starts_with("true"))
        };
        memchr::memmem::find_iter(text.as_bytes(), br#""isError""#).any(is_followed_by_true)
            && json::members(text).is_some_and(|members| json::member(&members, "isError") == Some(true))
    }
}

#[derive(Debug)]
pub enum CallError {
    /// An error that reads the same at every front end.
    Other(Error),
    /// The policy requires a confirmation, and nobody gave one.
    Unconfirmed {
        server: String,
        tool: String,
        could_ask: bool,
    },
    Unanswered(Box<Unanswered>),
    /// The request answers a question whose call is no longer open.
    NoLongerOpen {
        delivery: Delivery,
        calls_run: usize,
        result_id: Option<String>,
        /// Whether an earlier request had already continued the call.
        was_continued: bool,
    },
}

/// A server's question that has no answer.
#[derive(Debug)]
pub struct Unanswered {
    pub question: Question,
    pub state: UnansweredState,
    /// What the server returned after it was told that the question was cancelled.
    pub result: Option<CallResult>,
    pub delivery: Delivery,
}

#[derive(Debug)]
pub enum UnansweredState {
    /// The call waits for its caller to repeat the request with an answer.
    Open {
        /// Why the answer that came with the request was not used.
        problem: Option<String>,
        has_earlier_answers: bool,
    },
    TimedOut(Duration),
    /// The client was asked, and replied with an error.
    ClientFailed,
    /// The same call is open already, or its caller has too many open calls.
    CannotStayOpen,
}

impl Unanswered {
    pub fn new(question: Question, state: UnansweredState) -> Self {
        Self { question, state, result: None, delivery: Delivery::MaybeRan }
    }
}

impl CallError {
    pub fn code(&self) -> Code {
        match self {
            Self::Other(error) => error.code,
            Self::Unconfirmed { .. } | Self::Unanswered(_) => Code::ConfirmationRequired,
            Self::NoLongerOpen { delivery: Delivery::MaybeRan, .. } => Code::OutcomeUnknown,
            Self::NoLongerOpen { .. } => Code::NoSession,
        }
    }

    /// Whether the call that failed ran. Earlier steps of a batch do not count here.
    pub fn delivery(&self) -> Delivery {
        match self {
            Self::Other(error) => error.delivery,
            Self::Unconfirmed { .. } => Delivery::NotSent,
            Self::Unanswered(unanswered) => unanswered.delivery,
            Self::NoLongerOpen { delivery, .. } => *delivery,
        }
    }

    /// Takes the result that the server made without an answer.
    pub fn take_result(&mut self) -> Option<CallResult> {
        match self {
            Self::Unanswered(unanswered) => unanswered.result.take(),
            _ => None,
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Unanswered> for CallError {
    fn from(unanswered: Unanswered) -> Self {
        Self::Unanswered(Box::new(unanswered))
    }
}

/// The results of a batch so far.
#[derive(Clone)]
pub struct BatchResults {
    pub steps: Vec<Arc<StepResult>>,
    /// The index of the step that is running, or that failed or was refused in advance. `None` once all have finished.
    pub current_step: Option<usize>,
    /// The item of the current step whose call failed.
    pub current_item: Option<usize>,
    /// How many calls have run without ending the batch, in this attempt or an earlier one.
    pub finished_calls: usize,
    /// The id by which the run can be resumed.
    pub run_id: Option<String>,
    /// The values that filters read as `.params`.
    pub params: Arc<JsonText>,
    /// Whether any step names a server of its own, in which case each result names its server.
    pub names_servers: bool,
}

pub struct StepResult {
    pub server: String,
    pub tool: String,
    pub result: CallResult,
}

impl StepResult {
    pub fn is_skipped(&self) -> bool {
        self.result.json.as_str() == "null"
    }

    pub fn has_items(&self) -> bool {
        self.result.json.as_str().starts_with('[')
    }

    /// Returns the result of each call that the step made, with the line that names the call in text. A step that
    /// made no call gives one line without a result.
    pub fn labelled_calls(&self, index: usize, names_server: bool) -> Vec<(String, Option<CallResult>)> {
        let name = if names_server { format!("{} {}", self.server, self.tool) } else { self.tool.clone() };
        let name = text::printable_name(&name);
        let labelled = |place: String, result: CallResult| {
            let status = if result.is_error { " failed" } else { "" };
            (format!("[{place}] {name}{status}"), Some(result))
        };
        if !self.is_skipped() && !self.has_items() {
            return vec![labelled(index.to_string(), self.result.clone())];
        }
        let items = serde_json::from_str::<Vec<JsonText>>(self.result.json.as_str()).unwrap_or_default();
        let mut signature = self.result.signature.clone();
        let mut calls = Vec::new();
        for (position, json) in items.into_iter().enumerate() {
            if let Some(mut result) = CallResult::parse(json) {
                result.signature = signature.take_if(|_| result.is_error);
                calls.push(labelled(format!("{index}.{position}"), result));
            }
        }
        if calls.is_empty() { vec![(format!("[{index}] {name} skipped"), None)] } else { calls }
    }
}

impl BatchResults {
    pub fn size(&self) -> usize {
        self.steps.iter().map(|step| step.result.json.size()).sum()
    }

    pub fn to_responses(&self) -> Vec<StepResponse> {
        let to_response = |step: &Arc<StepResult>| StepResponse {
            tool: step.tool.clone(),
            mcp_name: self.names_servers.then(|| step.server.clone()),
            result: step.result.json.clone(),
            signature: step.result.signature.clone(),
        };
        self.steps.iter().map(to_response).collect()
    }

    /// The input of a step's `$jq` filters and of a workflow's `output`.
    pub fn to_filter_input(&self) -> JsonText {
        let results = StepResponse::encode_all(&self.to_responses());
        JsonText::empty_object().with_large_json("results", results).with_json("params", &self.params)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_top_level_is_error_marks_a_result() {
        let is_error =
            |text: &str| CallResult::parse(JsonText::trusted(text.to_owned())).map(|it| it.is_error);
        assert_eq!(is_error(r#"{"isError" : true}"#), Some(true));
        assert_eq!(is_error(r#"{"isError":false,"structuredContent":{"isError":true}}"#), Some(false));
        assert_eq!(is_error("[]"), None);
    }
}
