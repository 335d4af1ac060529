//! Makes one tool result of a finished batch, for a workflow, a filter or a host.

use serde_json::value::RawValue;

use super::journal::WorkflowOrigin;
use crate::api::{Code, Delivery, Error};
use crate::call::{BatchResults, CallContext, CallResult, StepResult};
use crate::jq;
use crate::util::blocking;
use crate::util::json::{self, JsonText};

/// Returns what a workflow's `output` yields, or without one the result of its last step that ran.
pub async fn of_workflow(context: &CallContext, workflow: &WorkflowOrigin) -> Result<CallResult, Error> {
    let results = results(context)?;
    let size = results.size() + results.params.size();
    let Some(filter) = &workflow.output else {
        return Ok(blocking::if_large(size, move || last_result(&results)).await);
    };
    context.history.delivery.set(Delivery::NotSent);
    let input = blocking::if_large(size, move || results.to_filter_input()).await;
    let output = context.run_filter(jq::value(filter, &input, context.settings.jq_timeout.0)).await?;
    Ok(blocking::if_large(output.as_ref().map_or(0, JsonText::size), move || value_as_result(output)).await)
}

/// Returns a result whose text is the input of a step's filters, so that the batch's own filter reads the same.
pub async fn for_filter(context: &CallContext) -> Result<CallResult, Error> {
    let results = results(context)?;
    if let Some(index) = results.steps.iter().position(|step| step.result.is_error) {
        context.history.add_notice(format!("Step {index} returned an error."));
    }
    let as_text = move || result_of_blocks(&[text_block(results.to_filter_input().as_str())], false);
    Ok(blocking::always(as_text).await)
}

/// Returns a result with the content of every call, each under a line that names it.
pub async fn listing(context: &CallContext) -> Result<CallResult, Error> {
    let results = results(context)?;
    let list = move || {
        let steps = results.steps.iter().enumerate();
        let blocks: Vec<_> =
            steps.flat_map(|(index, step)| labelled_blocks(index, step, results.names_servers)).collect();
        result_of_blocks(&blocks, results.steps.iter().any(|step| step.result.is_error))
    };
    Ok(blocking::always(list).await)
}

fn results(context: &CallContext) -> Result<BatchResults, Error> {
    context.history.batch.borrow().clone().ok_or_else(|| Code::BadConfig.error("The batch has no step."))
}

fn last_result(results: &BatchResults) -> CallResult {
    match results.steps.iter().enumerate().rfind(|(_, step)| !step.is_skipped()) {
        Some((index, step)) if step.has_items() => {
            result_of_blocks(&labelled_blocks(index, step, false), step.result.is_error)
        }
        Some((_, step)) => step.result.clone(),
        None => value_as_result(None),
    }
}

fn labelled_blocks(index: usize, step: &StepResult, names_server: bool) -> Vec<JsonText> {
    let mut blocks = Vec::new();
    for (label, result) in step.labelled_calls(index, names_server) {
        blocks.push(text_block(&label));
        let Some(result) = result else { continue };
        let fields = json::members(result.json.as_str()).unwrap_or_default();
        match (
            json::member::<Vec<JsonText>>(&fields, "content"),
            json::member::<&RawValue>(&fields, "structuredContent"),
        ) {
            (Some(content), _) if !content.is_empty() => blocks.extend(content),
            (_, Some(structured)) => blocks.push(text_block(structured.get())),
            _ => {}
        }
        blocks.extend(result.signature.as_deref().map(text_block));
    }
    blocks
}

fn text_block(text: &str) -> JsonText {
    JsonText::empty_object().with("type", &"text").with("text", &text)
}

fn result_of_blocks(blocks: &[JsonText], is_error: bool) -> CallResult {
    let json = JsonText::empty_object().with_json("content", &JsonText::array(blocks));
    CallResult { json: if is_error { json.with("isError", &true) } else { json }, is_error, signature: None }
}

/// A string becomes plain text. Any other value becomes its JSON, and an object is structured content too.
fn value_as_result(output: Option<JsonText>) -> CallResult {
    let text_of =
        |value: &JsonText| serde_json::from_str(value.as_str()).unwrap_or_else(|_| value.as_str().to_owned());
    let blocks: Vec<_> = output.iter().map(|value| text_block(&text_of(value))).collect();
    let mut result = result_of_blocks(&blocks, false);
    if let Some(object) = output.filter(|output| output.as_str().starts_with('{')) {
        result.json = result.json.with_json("structuredContent", &object);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_becomes_structured_content() {
        let result =
            |output: Option<&str>| value_as_result(output.map(|it| JsonText::trusted(it.to_owned()))).json;
        assert_eq!(result(None).as_str(), r#"{"content":[]}"#);
        assert_eq!(result(Some(r#""hi""#)).as_str(), r#"{"content":[{"type":"text","text":"hi"}]}"#);
        assert_eq!(
            result(Some("{}")).as_str(),
            r#"{"content":[{"type":"text","text":"{}"}],"structuredContent":{}}"#
        );
    }
}
