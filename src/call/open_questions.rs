//! The list of questions and confirmations that wait for an answer, for the status page.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::api::Principal;
use crate::api::overview::OpenQuestion;
use crate::telemetry::metrics::{self, Metrics};

#[derive(Default)]
pub struct OpenQuestions {
    /// The questions in the order in which they were asked.
    entries: RefCell<BTreeMap<u64, Entry>>,
    next_key: Cell<u64>,
}

struct Entry {
    /// The guest who was asked. `None` is the owner.
    guest: Option<String>,
    question: OpenQuestion,
}

/// Keeps a question in the list and in the metrics until it is dropped.
pub struct ListedQuestion<'a> {
    list: &'a OpenQuestions,
    key: u64,
    _counted: metrics::OpenQuestion,
}

impl OpenQuestions {
    pub(super) fn add(
        &self,
        asked: &Principal,
        question: OpenQuestion,
        metrics: &Metrics,
    ) -> ListedQuestion<'_> {
        let key = self.next_key.replace(self.next_key.get() + 1);
        let counted = metrics.question_opened(&question.server);
        let guest = asked.guest_name().map(str::to_owned);
        self.entries.borrow_mut().insert(key, Entry { guest, question });
        ListedQuestion { list: self, key, _counted: counted }
    }

    /// Returns the reader's own questions, oldest first. An admin gets those of other callers too, but without their
    /// text, which may quote a call's arguments. An admin with tool limits does not, because they name other tools.
    pub fn visible_to(&self, reader: &Principal) -> Vec<OpenQuestion> {
        let mut visible = Vec::new();
        for Entry { guest, question } in self.entries.borrow().values() {
            if guest.as_deref() == reader.guest_name() {
                visible.push(question.clone());
            } else if reader.is_admin_of_all_tools() {
                visible.push(OpenQuestion { message: None, ..question.clone() });
            }
        }
        visible
    }
}

impl Drop for ListedQuestion<'_> {
    fn drop(&mut self) {
        self.list.entries.borrow_mut().remove(&self.key);
    }
}
