//! Parses the fields of a batch.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;

use super::fields::{Fields, MAX_ITEMS};
use crate::api::batch::{Batch, BatchStep, Resume};
use crate::api::call::Detach;
use crate::api::error::Error;
use crate::util::json::{self, JsonText};
use crate::util::text;

const STEP_KEYS: [&str; 7] = ["mcpName", "tool", "args", "assignments", "if", "forEach", "concurrency"];
/// The keys that are refused unless they change nothing.
const TOLERATED_KEYS: [&str; 2] = ["server", "arguments"];
const MAX_NOTICES: usize = 3;

impl Batch {
    /// Parses an object that has the fields of the `batch` action.
    pub fn read(object: &JsonText) -> Result<Self, Error> {
        Fields::top_level(json::members(object.as_str()).unwrap_or_default()).batch()
    }
}

impl Fields<'_> {
    pub(super) fn batch(&self) -> Result<Batch, Error> {
        let server = self.optional::<String>("mcpName")?;
        let assignments = Cell::new(0);
        let notices = RefCell::new(Vec::new());
        let step = |step: &Self| {
            assignments.set(assignments.get() + step.length_of("assignments"));
            if assignments.get() > MAX_ITEMS {
                return Err(step.too_many_items("assignments"));
            }
            step.note_unknown_keys(&mut notices.borrow_mut())?;
            let server =
                step.optional("mcpName")?.or(server.clone()).ok_or_else(|| self.missing("mcpName"))?;
            // The gateway calls this field `server`. If that were ignored, the step would run on the wrong server.
            match json::member::<String>(&step.members, "server") {
                Some(meant) if meant != server => Err(step.invalid("server", "write mcpName instead")),
                _ => step.batch_step(server),
            }
        };
        let resume = self.resume()?;
        let key = if self.members.contains_key("toolCalls") || !self.members.contains_key("steps") {
            "toolCalls"
        } else {
            "steps"
        };
        let steps =
            if resume.is_some() { self.optional(key)?.unwrap_or_default() } else { self.required(key)? };
        Ok(Batch {
            steps: self.each(key, steps, step)?,
            params: self.object("params")?.unwrap_or_else(JsonText::empty_object).into(),
            options: self.call_options()?,
            stop_on_error: self.flag("stopOnError")?,
            shaping: self.shaping()?,
            detach: Detach::Never,
            resume,
            notices: notices.take(),
            server,
        })
    }

    fn resume(&self) -> Result<Option<Resume>, Error> {
        match (self.run_id("resume")?, self.optional("unfinished")?) {
            (None, Some(_)) => Err(self.invalid("unfinished", "it needs resume")),
            (id, unfinished) => Ok(id.map(|id| Resume { id, unfinished })),
        }
    }

    fn batch_step(&self, server: String) -> Result<BatchStep, Error> {
        let concurrency = self.optional("concurrency")?.unwrap_or(NonZeroUsize::MIN);
        if concurrency.get() > Batch::MAX_CONCURRENCY {
            return Err(self.invalid("concurrency", &format!("it may be at most {}", Batch::MAX_CONCURRENCY)));
        }
        Ok(BatchStep {
            call: self.step(server, "tool")?,
            condition: self.optional("if")?,
            for_each: self.optional("forEach")?,
            concurrency,
        })
    }

    /// A key that starts with `_` is a comment.
    fn note_unknown_keys(&self, notices: &mut Vec<String>) -> Result<(), Error> {
        let is_known =
            |key: &str| key.starts_with('_') || STEP_KEYS.contains(&key) || TOLERATED_KEYS.contains(&key);
        for key in self.members.keys().filter(|key| !is_known(key)) {
            let key = text::printable_name(key);
            // If one of these were ignored, the call would run when it should not, or without its item.
            let plain = key.replace(['_', '-'], "");
            if let Some(meant) = ["if", "forEach"].iter().find(|meant| meant.eq_ignore_ascii_case(&plain)) {
                return Err(self.invalid(&key, &format!("write {meant} instead")));
            }
            if notices.len() < MAX_NOTICES {
                let suggestion = text::suggest_or_list(&key, STEP_KEYS);
                notices.push(format!("The unknown key {}{key} was ignored. {suggestion}", self.path));
            }
        }
        Ok(())
    }
}
