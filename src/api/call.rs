//! One call, with its options and the way its result is shown.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::assignment::Assignment;
use super::line_filter::LineFilter;
use super::units::Limit;
use crate::util::json::JsonText;

#[derive(Debug)]
pub struct Call {
    pub step: Step,
    pub options: CallOptions,
    pub shaping: Shaping,
    pub detach: Detach,
}

/// When a call becomes a job.
#[derive(Clone, Copy, Debug)]
pub enum Detach {
    Never,
    Now,
    /// The call becomes a job if it takes longer than this. Only the gateway sets it; it has no wire form.
    After(Duration),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub server: String,
    pub tool: String,
    /// The tool's arguments, as a JSON object.
    pub args: Arc<JsonText>,
    pub assignments: Vec<Assignment>,
}

#[derive(Clone, Debug)]
pub struct CallOptions {
    pub timeout: Option<Limit>,
    /// Whether `file://` strings in the arguments are replaced with the files' text.
    pub file_refs: bool,
    /// The directory of relative `file://` references. `None` is the caller's. This field has no wire form.
    pub file_base: Option<PathBuf>,
    /// Whether an argument may hold a shortened result.
    pub allow_excerpt: bool,
    /// The id under which a batch or workflow is recorded. A caller who chooses it can resume without any reply.
    pub run_id: Option<String>,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { timeout: None, file_refs: true, file_base: None, allow_excerpt: false, run_id: None }
    }
}

/// How a result is filtered, saved and shortened.
#[derive(Clone, Debug, Default)]
pub struct Shaping {
    pub jq: Option<String>,
    /// Whether to show only what has changed since the caller's last result of the same tool.
    pub diff: bool,
    pub lines: LineFilter,
    pub save: Option<PathBuf>,
    pub full: bool,
}

impl Shaping {
    /// Whether only a part of the result's text is wanted.
    pub fn selects(&self) -> bool {
        self.jq.is_some() || self.diff || !self.lines.is_empty()
    }

    /// Whether the reply is text, whichever format was asked for.
    pub fn implies_text(&self) -> bool {
        self.selects() || self.save.is_some()
    }
}
