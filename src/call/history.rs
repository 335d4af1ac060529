//! What a request has done so far. It is kept outside the request's future, so that it can still be reported when
//! the future is cancelled or waits for an answer.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::outcome::{BatchResults, CallError, CallOutcome, CallResult};
use crate::api::{Code, Delivery};
use crate::config::Server;
use crate::protocol::trace_context::TraceContext;
use crate::util::secrets::Secrets;

#[derive(Default)]
pub struct History {
    notices: RefCell<Vec<String>>,
    /// The delivery of the latest call, which in a batch is the current step.
    pub delivery: Cell<Delivery>,
    /// The server that asked the latest question.
    pub asking_server: RefCell<String>,
    /// The server and tenant of the session that the request chose by its id.
    pub chosen_session: RefCell<Option<Arc<Server>>>,
    pub batch: RefCell<Option<BatchResults>>,
    /// The span of the batch or workflow, which is the parent of its calls' spans.
    pub batch_span: RefCell<Option<TraceContext>>,
    /// The code of the latest call's error, which that call's observer has recorded.
    pub recorded_error: Cell<Option<Code>>,
    /// The secrets of the process that the latest call was given, until that call's observer takes them.
    pub secrets: Cell<Option<Arc<Secrets>>>,
}

impl History {
    /// Adds a sentence for the caller to the reply. A sentence that is there already is not added again.
    pub fn add_notice(&self, notice: String) {
        let mut notices = self.notices.borrow_mut();
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn add_notices(&self, notices: impl IntoIterator<Item = String>) {
        for notice in notices {
            self.add_notice(notice);
        }
    }

    pub fn has_sent_anything(&self) -> bool {
        self.delivery.get().may_have_run()
            || self.batch.borrow().as_ref().is_some_and(|batch| batch.finished_calls > 0)
    }

    pub fn take_notices(&self) -> Vec<String> {
        self.notices.take()
    }

    /// Combines the way that the request's work ended with all that happened before.
    pub fn outcome(&self, ending: Result<Option<CallResult>, CallError>) -> CallOutcome {
        let (result, error) = match ending {
            Ok(result) => (result, None),
            Err(mut error) => (error.take_result(), Some(error)),
        };
        CallOutcome {
            result,
            is_error_recorded: error.as_ref().map(CallError::code) == self.recorded_error.get(),
            error,
            batch: self.batch.borrow().clone(),
            notices: self.take_notices(),
        }
    }
}
