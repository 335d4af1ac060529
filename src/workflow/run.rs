//! Runs a workflow: types its parameters, runs its batch, and makes a tool's result of the output.

use std::sync::Arc;

use super::journal::{RunStore, WorkflowOrigin};
use super::{batch, output};
use crate::api::{Batch, CallOptions, Code, Error};
use crate::call::{CallContext, CallError, CallRequest, CallResult, arguments, find_tool, policy};
use crate::catalog::Tool;
use crate::config::Home;
use crate::config::workflow::Workflow;
use crate::render::signature;
use crate::schema;
use crate::util::json::JsonText;
use crate::util::text;

/// Fails if a step names a server that is not configured, or a tool that is denied or missing from the cached list.
pub async fn check(context: &CallContext, workflow: &Workflow) -> Result<(), Error> {
    for step in workflow.batch.steps.iter().map(|step| &step.call) {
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
    runs: &Arc<RunStore>,
    workflow: &Arc<Workflow>,
    request: &CallRequest,
) -> Result<CallResult, CallError> {
    let params = complete_params(context, workflow, request).await?;
    // Only `file://` strings in the workflow's own file are expanded, so a caller gains no access to files by it.
    let options = CallOptions {
        timeout: request.options.timeout.or(workflow.batch.options.timeout),
        file_refs: true,
        file_base: Some(home.workflows()),
        ..request.options.clone()
    };
    let batch = Batch { options, params: Arc::new(params), ..workflow.batch.clone() };
    let origin = WorkflowOrigin { name: request.name.clone(), output: workflow.output.clone() };
    batch::run(context, runs, &batch, Some(origin.clone())).await?;
    Ok(output::of_workflow(context, &origin).await?)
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
