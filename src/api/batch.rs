//! A batch: calls that run in order, and how an unfinished run of them is resumed.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assignment::Assignment;
use super::call::{CallOptions, Detach, Shaping, Step};
use crate::util::json::JsonText;

/// What `resume` takes in place of an id, for the caller's latest run in the same directory, if it is unfinished.
pub const LAST_RUN: &str = "last";

#[derive(Clone, Debug)]
pub struct Batch {
    /// The server of each step that names none.
    pub server: Option<String>,
    pub steps: Vec<BatchStep>,
    /// A JSON object that the steps' jq filters can read.
    pub params: Arc<JsonText>,
    pub options: CallOptions,
    pub stop_on_error: bool,
    pub shaping: Shaping,
    /// Only the gateway sets this; it has no wire form.
    pub detach: Detach,
    /// The earlier run to continue, whose steps are used.
    pub resume: Option<Resume>,
    /// What the caller should know about the way the steps were written. This has no wire form.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct BatchStep {
    pub call: Step,
    /// The filter `if`. A call is left out if it yields false, null or nothing.
    pub condition: Option<String>,
    /// The filter `forEach`, which yields the items to make one call for.
    pub for_each: Option<String>,
    /// How many of those calls may be under way at once.
    pub concurrency: NonZeroUsize,
}

#[derive(Clone, Debug)]
pub struct Resume {
    pub id: String,
    pub unfinished: Option<Unfinished>,
}

/// The user's decision about the calls that were sent, and failed or got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unfinished {
    Skip,
    Rerun,
}

impl Batch {
    pub const MAX_CONCURRENCY: usize = 16;

    /// Returns the number of bytes in the parameters and in the steps.
    pub fn size(&self) -> usize {
        self.params.size() + self.steps.iter().map(BatchStep::size).sum::<usize>()
    }
}

impl BatchStep {
    pub fn filters(&self) -> impl Iterator<Item = &String> {
        self.condition.iter().chain(&self.for_each)
    }

    fn size(&self) -> usize {
        let assignments: usize = self.call.assignments.iter().map(Assignment::size).sum();
        self.call.args.size() + assignments + self.filters().map(String::len).sum::<usize>()
    }
}
