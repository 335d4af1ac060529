//! Runs a workflow: types its parameters, runs its batch, and makes a tool's result of the output.

use std::sync::Arc;

use super::batch;
use crate::api::{Batch, CallOptions, Code, Delivery, Error};
use crate::call::{CallContext, CallError, CallRequest, CallResult, arguments, find_tool, policy};
use crate::catalog::Tool;
use crate::config::Home;
use crate::config::workflow::Workflow;
use crate::render::signature;
use crate::util::json::JsonText;
use crate::util::{blocking, text};
use crate::{jq, schema};

/// Fails if a step names a server that is not configured, or a tool that is denied or missing from the cached list.
pub async fn check(context: &CallContext, workflow: &Workflow) -> Result<(), Error> {
    for step in &workflow.batch.steps {
        let server = context.resolve(&step.server)?;
        policy::decide_early(context, &server, Some(&step.tool)).await?;
        let shared = &context.deps.shared;
        if shared.catalogs.get(&server).await.is_some_and(|cached| cached.get(&step.tool).is_none()) {
            shared.refresh_catalog(&server).await;
        }
        if let Some(catalog) = shared.catalogs.get_visible(&server).await {
            find_tool(&server, &catalog, &step.tool)?;
        }
    }
    Ok(())
}

/// `request` names the workflow and holds its parameters.
pub async fn run(
    context: &CallContext,
    home: &Home,
    workflow: &Arc<Workflow>,
    request: &CallRequest,
) -> Result<CallResult, CallError> {
    let params = complete_params(context, workflow, request).await?;
    // Only `file://` strings in the workflow's own file are expanded, so a caller gains no access to files by it.
    let options = CallOptions {
        timeout: request.options.timeout.or(workflow.batch.options.timeout),
        file_refs: true,
        file_base: Some(home.workflows()),
        allow_excerpt: request.options.allow_excerpt,
    };
    batch::run(context, &Batch { options, params: Arc::new(params), ..workflow.batch.clone() }).await?;

    let results = context.history.batch.borrow().clone().filter(|results| !results.steps.is_empty());
    let results = results.ok_or_else(|| Code::BadConfig.error("The workflow has no step."))?;
    let Some(filter) = &workflow.output else {
        let last = results.steps[results.steps.len() - 1].clone();
        return Ok(blocking::if_large(last.result.json.size(), move || last.result.clone()).await);
    };
    context.history.delivery.set(Delivery::NotSent);
    let input =
        blocking::if_large(results.size() + results.params.size(), move || results.to_filter_input()).await;
    let output = context.run_filter(jq::value(filter, &input, context.deps.settings.jq_timeout.0)).await?;
    Ok(blocking::if_large(output.as_ref().map_or(0, JsonText::size), move || output_as_result(output)).await)
}

/// Types the parameters of `request`, checks them and adds the defaults.
async fn complete_params(
    context: &CallContext,
    workflow: &Workflow,
    request: &CallRequest,
) -> Result<JsonText, Error> {
    let tool = Tool { name: &request.name, json: workflow.definition.as_str() };
    let mut given = request.arguments.clone();
    if arguments::may_need_conversion(context, request).await
        && let Some(converted) = arguments::convert_quoted_json(tool, given.json.clone()).await
    {
        given.json = Arc::new(converted.arguments);
        context.history.add_notice(converted.notice);
    }
    let complete = move |tool: Tool| {
        schema::complete(&tool.definition()["inputSchema"], &given.json, &given.assignments).map_err(
            |cause| {
                let message = format!("{} was not run. {cause}", text::printable_name(tool.name));
                Code::BadRequest.error(message).with_hint(signature::usage(tool))
            },
        )
    };
    // A check may come back to each part of a recursive schema many times, however small the input is.
    tool.analyze(usize::MAX, complete).await
}

/// A string becomes plain text. Any other value becomes its JSON, and an object is structured content too.
fn output_as_result(output: Option<JsonText>) -> CallResult {
    let mut blocks = Vec::new();
    if let Some(output) = &output {
        let text = serde_json::from_str(output.as_str()).unwrap_or_else(|_| output.as_str().to_owned());
        blocks.push(JsonText::empty_object().with("type", &"text").with("text", &text));
    }
    let mut json = JsonText::empty_object().with_json("content", &JsonText::array(&blocks));
    if let Some(object) = output.filter(|output| output.as_str().starts_with('{')) {
        json = json.with_json("structuredContent", &object);
    }
    CallResult { json, is_error: false, signature: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_becomes_structured_content() {
        let result =
            |output: Option<&str>| output_as_result(output.map(|it| JsonText::trusted(it.to_owned()))).json;
        assert_eq!(result(None).as_str(), r#"{"content":[]}"#);
        assert_eq!(result(Some(r#""hi""#)).as_str(), r#"{"content":[{"type":"text","text":"hi"}]}"#);
        assert_eq!(
            result(Some("{}")).as_str(),
            r#"{"content":[{"type":"text","text":"{}"}],"structuredContent":{}}"#
        );
    }
}
