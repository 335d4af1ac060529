//! The fields that were added to the actions of release 1.0.0, and without which a request means something else.
//!
//! `allowExcerpt` and `runId` are not among them: that release sends every argument, and records no run.

use crate::api::{Action, Batch, JobCommand, LineFilter, Shaping, TokenCommand};

/// Names the first such feature that `action` uses.
pub fn new_feature(action: &Action) -> Option<&'static str> {
    match action {
        Action::Call(call) | Action::Prompt(call) | Action::Run(Some(call)) => of_shaping(&call.shaping),
        Action::Read(read) => of_shaping(&read.shaping),
        Action::Job(JobCommand::Wait { shaping, .. } | JobCommand::Result { shaping, .. }) => {
            of_shaping(shaping)
        }
        Action::Result(excerpt) => of_grep_options(&excerpt.lines),
        Action::Batch(batch) => of_batch(batch),
        Action::Token(TokenCommand::Create { caller, .. }) if !caller.tool_limits.is_empty() => {
            Some("a token's tool limits")
        }
        _ => None,
    }
}

fn of_shaping(shaping: &Shaping) -> Option<&'static str> {
    let Shaping { diff, lines, jq: _, save: _, full: _ } = shaping;
    first_used([(*diff, "--diff"), (lines.grep.is_some(), "--grep"), (lines.lines.is_some(), "--lines")])
        .or_else(|| of_grep_options(lines))
}

fn of_grep_options(filter: &LineFilter) -> Option<&'static str> {
    let LineFilter { after, before, context, ignore_case, count, grep: _, lines: _ } = filter;
    first_used([
        (after.is_some(), "--after-context"),
        (before.is_some(), "--before-context"),
        (context.is_some(), "--context"),
        (*ignore_case, "--ignore-case"),
        (*count, "--count"),
    ])
}

fn of_batch(batch: &Batch) -> Option<&'static str> {
    first_used([
        (batch.resume.is_some(), "--resume"),
        (batch.shaping.jq.is_some(), "--jq on a batch"),
        (batch.steps.iter().any(|step| step.condition.is_some()), "a step with if"),
        (batch.steps.iter().any(|step| step.for_each.is_some()), "a step with forEach"),
    ])
}

fn first_used<const N: usize>(features: [(bool, &'static str); N]) -> Option<&'static str> {
    features.into_iter().find_map(|(is_used, name)| is_used.then_some(name))
}
