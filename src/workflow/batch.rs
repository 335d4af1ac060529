//! Runs the steps of a batch in order. Their results go to the request's history as they come, so they are kept
//! whatever ends the batch.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::references;
use crate::api::{Batch, CallOptions, Code, Delivery, Error, Step};
use crate::call::observer::CallObserver;
use crate::call::{
    Arguments, BatchResults, CallContext, CallError, CallRequest, CallResult, Method, PinnedSessions,
    StepResult, arguments, pipeline, policy,
};
use crate::config::Server;
use crate::util::json::JsonText;
use crate::util::{blocking, text};

/// Compiles the filters of a batch that came with a request. A workflow's are compiled when its file is read.
pub async fn check_filters(context: &CallContext, batch: &Batch) -> Result<(), Error> {
    context.run_filter(references::check(&batch.steps, context.deps.settings.jq_timeout.0)).await
}

/// Fails if the batch is known not to get to its end. Returns the server of each step.
pub async fn check(context: &CallContext, batch: &Batch) -> Result<Vec<Arc<Server>>, CallError> {
    let settings = &context.deps.settings;
    if batch.steps.len() > settings.max_batch_calls {
        let limit = text::count(settings.max_batch_calls, "call");
        let size = batch.steps.len();
        let message =
            format!("A batch may hold {limit} (the setting max_batch_calls), and this has {size}; split it.");
        return Err(Code::TooLarge.error(message).into());
    }
    if let Some(name) = &batch.server {
        context.resolve(name)?;
    }
    let mut servers = Vec::new();
    for (index, step) in batch.steps.iter().enumerate() {
        let server = context.resolve(&step.server)?;
        if let Err(refusal) = policy::check_ahead(context, &server, &step.tool).await {
            let request = CallRequest::from_step(Method::CallTool, step.clone(), batch.options.clone());
            let mut observer = CallObserver::begin(context, &server, &request);
            observer.record_arguments(&request).await;
            observer.set_error(&refusal);
            context
                .history
                .batch
                .replace(Some(BatchResults { current_step: Some(index), ..no_results(batch) }));
            return Err(refusal);
        }
        servers.push(server);
    }
    check_session_limit(context, &servers)?;
    Ok(servers)
}

pub async fn run(context: &CallContext, batch: &Batch) -> Result<(), CallError> {
    let servers = check(context, batch).await?;
    let last_use: HashMap<_, _> =
        servers.iter().enumerate().map(|(index, server)| (&server.name, index)).collect();
    let history = &context.history;
    let pinned = Rc::new(PinnedSessions::default());
    let mut results_size = 0;
    history.batch.replace(Some(no_results(batch)));
    for (index, step) in batch.steps.iter().enumerate() {
        update_results(context, |results| results.current_step = Some(index));
        history.delivery.set(Delivery::NotSent);
        // If this step has to evict a server, one that a later step needs should be the last choice.
        for &last in last_use.values().filter(|&&last| last > index) {
            context.deps.sessions.touch(&servers[last]);
        }

        check_results_size(context, results_size)?;
        let (result, mut failure) = match run_step(context, step, &batch.options, &pinned).await {
            Ok(result) => (Some(result), None),
            Err(mut error) => (error.take_result(), Some(error)),
        };
        if let Some(result) = result {
            if result.is_error && batch.stop_on_error && failure.is_none() {
                let message = format!(
                    "{} returned an error, so later calls did not run.",
                    text::printable_name(&step.tool)
                );
                failure = Some(Code::ServerError.error(message).with_delivery(Delivery::Ran).into());
            }
            results_size += result.json.size();
            let finished = StepResult { server: step.server.clone(), tool: step.tool.clone(), result };
            update_results(context, |results| results.steps.push(Arc::new(finished)));
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if last_use[&servers[index].name] == index {
            pinned.unpin(&servers[index]);
        }
    }
    update_results(context, |results| results.current_step = None);
    Ok(())
}

fn update_results(context: &CallContext, update: impl FnOnce(&mut BatchResults)) {
    if let Some(results) = context.history.batch.borrow_mut().as_mut() {
        update(results);
    }
}

fn no_results(batch: &Batch) -> BatchResults {
    BatchResults {
        steps: Vec::new(),
        current_step: None,
        params: batch.params.clone(),
        names_servers: batch.steps.iter().any(|step| batch.server.as_ref() != Some(&step.server)),
    }
}

fn check_results_size(context: &CallContext, size: usize) -> Result<(), Error> {
    let limit = context.deps.settings.max_message_size;
    if size <= limit.bytes() {
        return Ok(());
    }
    Err(Code::TooLarge.error(format!(
        "The results so far exceed {limit} (the setting max_message_size). Send the remaining calls separately."
    )))
}

async fn run_step(
    context: &CallContext,
    step: &Step,
    options: &CallOptions,
    pinned: &Rc<PinnedSessions>,
) -> Result<CallResult, CallError> {
    let mut request = CallRequest::from_step(Method::CallTool, step.clone(), options.clone());
    request.pinned = Some(pinned.clone());
    if references::are_in(&step.args).await {
        fill_references(context, &step.server, &mut request.arguments, options).await?;
        request.options.file_refs = false;
    }
    pipeline::run(context, &request).await
}

/// Reads the files first, so that nothing which a server returned is ever taken for a `file://` reference.
async fn fill_references(
    context: &CallContext,
    server: &str,
    arguments: &mut Arguments,
    options: &CallOptions,
) -> Result<(), Error> {
    let written = arguments.json.clone();
    let with_files = arguments::read_files(context, server, written.clone(), options).await?.json;
    let earlier = context.history.batch.borrow().clone();
    let size = earlier.as_ref().map_or(0, |earlier| earlier.size() + earlier.params.size());
    let to_input =
        move || earlier.as_ref().map_or_else(JsonText::empty_object, BatchResults::to_filter_input);
    let input = blocking::if_large(size, to_input).await;
    let timeout = context.deps.settings.jq_timeout.0;
    arguments.json = context.run_filter(references::fill(&with_files, &input, timeout)).await?;
    if !Arc::ptr_eq(&with_files, &written) {
        arguments.before_files = Some(context.run_filter(references::fill(&written, &input, timeout)).await?);
    }
    Ok(())
}

/// A batch keeps each server from its first step to its last, so those must all fit at once.
fn check_session_limit(context: &CallContext, servers: &[Arc<Server>]) -> Result<(), Error> {
    let settings = &context.deps.settings;
    let keeps_state =
        |server: &Server| server.supervision.idle_timeout.is_none_or(|timeout| !timeout.is_zero());
    let all: Vec<_> = servers.iter().map(|server| (server.name.as_str(), keeps_state(server))).collect();
    let callers_own: Vec<_> = all
        .iter()
        .zip(servers)
        .filter(|(_, server)| server.tenant.caller.is_some())
        .map(|(step, _)| *step)
        .collect();
    for (steps, limit, setting) in [
        (all, settings.max_sessions, "max_sessions"),
        (callers_own, settings.max_sessions_per_caller, "max_sessions_per_caller"),
    ] {
        let needed = most_at_once(&steps);
        if needed > limit {
            return Err(Code::TooLarge.error(format!(
                "The steps need {needed} servers running at once, and the setting {setting} allows {limit}. \
                 Put each server's steps together, or raise the setting."
            )));
        }
    }
    Ok(())
}

/// Each step is its server's name, and whether that server must keep running between its steps.
fn most_at_once(steps: &[(&str, bool)]) -> usize {
    let last_use: HashMap<_, _> = steps.iter().enumerate().map(|(index, (name, _))| (*name, index)).collect();
    let mut running = std::collections::HashSet::new();
    let mut most = 0;
    for (index, &(name, keeps_state)) in steps.iter().enumerate() {
        running.insert(name);
        most = most.max(running.len());
        if !keeps_state || last_use[name] == index {
            running.remove(name);
        }
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_counts_from_its_first_step_to_its_last() {
        let stateful = |names: &[&'static str]| {
            most_at_once(&names.iter().map(|name| (*name, true)).collect::<Vec<_>>())
        };
        assert_eq!(stateful(&["a", "a", "b", "c"]), 1);
        assert_eq!(stateful(&["a", "b", "c", "a"]), 2);
        assert_eq!(stateful(&["a", "b", "c", "a", "b"]), 3);
        assert_eq!(most_at_once(&[("a", false), ("b", true), ("a", false)]), 1);
    }
}
