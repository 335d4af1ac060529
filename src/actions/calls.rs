//! The actions that call a server: `call`, `run`, `batch`, `read` and `prompt`.

use std::rc::Rc;

use super::context::ActionContext;
use super::target::{self, BatchReply, CallTarget};
use super::{detach, selection, shaping};
use crate::api::{Batch, Call, Code, Detach, Error, Read, Response, Shaping};
use crate::call::{CallRequest, Method};
use crate::util::json::JsonText;
use crate::util::text;
use crate::workflow;

pub async fn call(context: &ActionContext, call: Call) -> Result<Response, Error> {
    let target = CallTarget::tool(context, call.step, call.options).await?;
    run_target(context, target, call.shaping, call.detach).await
}

pub async fn run_workflow(context: &ActionContext, call: Call) -> Result<Response, Error> {
    let target = CallTarget::workflow(context, call.step, call.options).await?;
    run_target(context, target, call.shaping, call.detach).await
}

pub async fn prompt(context: &ActionContext, call: Call) -> Result<Response, Error> {
    let request = CallRequest::from_step(Method::GetPrompt, call.step, call.options);
    run_target(context, CallTarget::Single(request), call.shaping, Detach::Never).await
}

pub async fn read(
    context: &ActionContext,
    Read { server, uri, options, shaping }: Read,
) -> Result<Response, Error> {
    let hint = if context.is_for_host() {
        "\nSee what there is with the tool read, without a uri.".to_owned()
    } else {
        format!("\nSee what there is with: mcp-on-demand resources {}", text::shell_quote(&server))
    };
    let arguments = JsonText::empty_object().with("uri", &uri).into();
    let method = Method::Other("resources/read");
    let request = CallRequest { server, method, name: uri, arguments, options, pinned: None };
    let mut response = run_target(context, CallTarget::Single(request), shaping, Detach::Never).await?;
    if let Some(error) = response.error.as_mut().filter(|error| error.code == Code::ServerError) {
        error.message += &hint;
    }
    Ok(response)
}

pub async fn batch(context: &ActionContext, mut batch: Batch) -> Result<Response, Error> {
    context.call.history.add_notices(std::mem::take(&mut batch.notices));
    let (batch, workflow) = match batch.resume.take() {
        Some(resume) => {
            workflow::find_earlier_run(&context.call, &context.daemon.runs, batch, resume).await?
        }
        None => (batch, None),
    };
    let (shaping, detach) = (batch.shaping.clone(), batch.detach);
    let reply = match workflow {
        Some(workflow) => BatchReply::Workflow(workflow),
        None if shaping.jq.is_some() => BatchReply::FilterInput,
        None if shaping.implies_text() || context.is_for_host() => BatchReply::Listing,
        None => {
            let outcome =
                target::run(context, &Rc::new(CallTarget::Batch(Box::new(batch), BatchReply::Steps))).await;
            let response = match outcome.batch {
                Some(results) => shaping::batch_response(context, results, shaping.full).await,
                None => Response::default(),
            };
            return Ok(Response { error: outcome.error, ..response });
        }
    };
    run_target(context, CallTarget::Batch(Box::new(batch), reply), shaping, detach).await
}

async fn run_target(
    context: &ActionContext,
    target: CallTarget,
    shaping: Shaping,
    detach: Detach,
) -> Result<Response, Error> {
    if shaping.selects() {
        let checked = Box::pin(selection::check(context, &shaping)).await;
        checked.map_err(|error| error.with_own_advice("The call was not sent."))?;
    }
    let target = Rc::new(target);
    match detach {
        Detach::Never => {
            let outcome = target::run(context, &target).await;
            let server = || target.credited_server(&context.call);
            // The input of a batch's filter is never an error, because an error would not be filtered.
            let has_failed_step = matches!(&*target, CallTarget::Batch(_, BatchReply::FilterInput))
                && outcome.batch.iter().flat_map(|batch| &batch.steps).any(|step| step.result.is_error);
            let key = target.result_key(&context.call);
            let mut response = shaping::call_response(context, server, key, outcome, &shaping).await;
            response.is_error |= has_failed_step;
            Ok(response)
        }
        Detach::Now => Box::pin(detach::at_once(context, target, shaping)).await,
        Detach::After(timeout) => Box::pin(detach::if_slow(context, target, shaping, timeout)).await,
    }
}
