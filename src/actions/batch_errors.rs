//! Completes the error of a batch or workflow: where it stopped, what has run, and how to resume it.

use std::sync::Arc;

use super::advice::{Audience, Position};
use super::context::ActionContext;
use super::{selection, shaping};
use crate::api::{Batch, Code, Error, WORKFLOWS};
use crate::call::{BatchResults, CallError, CallResult, StepResult, UnansweredState};
use crate::render::store::Stored;
use crate::util::json::JsonText;
use crate::util::{blocking, text};

/// How much of a failed call's result an error quotes.
const MAX_QUOTED_RESULT: usize = 2000;

pub fn explain(context: &ActionContext, error: CallError, results: Option<&BatchResults>) -> Error {
    let audience = Audience::of(&context.call);
    let Some(results) = results else {
        return match error {
            // The refusal to resume a run says itself what has run, and what to do.
            CallError::Other(error) if error.delivery.may_have_run() => error.with_own_advice(""),
            error => audience.explain(error, Position::After(0)),
        };
    };
    let is_open =
        matches!(&error, CallError::Unanswered(it) if matches!(it.state, UnansweredState::Open { .. }));
    let mut error = audience.explain(error, Position::After(results.finished_calls));
    // A resumed run has the same steps, so a broken filter or a limit would stop it again.
    let would_recur = matches!(error.code, Code::TooLarge | Code::BadRequest);
    let could_go_on = results.current_step.is_some() && !would_recur && !is_open;
    if let Some(id) = results.run_id.as_deref().filter(|_| could_go_on && results.finished_calls > 0) {
        error.message += &if context.is_for_host() {
            format!("\nTo go on without repeating a call, use batch with resume \"{id}\".")
        } else {
            format!("\nTo go on without repeating a call: mcp-on-demand batch --resume {id}")
        };
    }
    error
}

/// Explains an error whose reply has no list of results. It names the step, and stores the results so far.
pub async fn explain_without_results(
    context: &ActionContext,
    batch: &Batch,
    name: &str,
    mut error: CallError,
    results: Option<&BatchResults>,
) -> Error {
    let Some(results) = results else { return explain(context, error, None) };
    if let CallError::Other(error) = &mut error
        && let Some(call) = failed_call(results).await
        && let Some(quoted) = shaping::text_of_step(context, call).await
    {
        error.message = text::truncate(quoted.trim_end(), MAX_QUOTED_RESULT).into_owned();
    }
    let mut error = explain(context, error, Some(results));
    if let Some((index, step)) = results.current_step.and_then(|index| Some((index, batch.steps.get(index)?)))
    {
        let (name, tool) = (text::printable_name(name), text::printable_name(&step.call.tool));
        let item = results.current_item.map_or_else(String::new, |item| format!(" item {item}"));
        error.message = format!("{name} stopped at step {index}{item} ({tool}): {}", error.message);
    }
    if !results.steps.is_empty() {
        let results = results.clone();
        let text = blocking::if_large(results.size(), move || results.to_filter_input().into_string()).await;
        let kept =
            selection::keep(context, Stored { server: WORKFLOWS.to_owned(), text, structured: None }).await;
        error.message += &format!("\nThe finished steps are stored as one result; {kept}");
    }
    Error { rpc_error: None, ..error }
}

/// Returns the call that ended the batch, if it has a result.
async fn failed_call(results: &BatchResults) -> Option<Arc<StepResult>> {
    let step = results.steps.get(results.current_step?)?.clone();
    let Some(item) = results.current_item else { return Some(step) };
    blocking::if_large(step.result.json.size(), move || {
        let json =
            serde_json::from_str::<Vec<JsonText>>(step.result.json.as_str()).ok()?.into_iter().nth(item)?;
        let result = CallResult::parse(json)?;
        Some(Arc::new(StepResult { server: step.server.clone(), tool: step.tool.clone(), result }))
    })
    .await
}
