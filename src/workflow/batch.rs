//! Runs the steps of a batch in order. Their results go to the request's history as they come, so they are kept
//! whatever ends the batch.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::journal::{RunStore, WorkflowOrigin};
use super::recorder::Recorder;
use super::references;
use super::step::{Ending, Run};
use crate::api::{Batch, Code, Delivery, Error};
use crate::call::observer::CallObserver;
use crate::call::{
    BatchResults, CallContext, CallError, CallRequest, CallResult, Method, StepResult, policy,
};
use crate::config::Server;
use crate::util::text;

/// Compiles the filters of a batch that came with a request. A workflow's are compiled when its file is read.
pub async fn check_filters(context: &CallContext, batch: &Batch) -> Result<(), Error> {
    context.run_filter(references::check(&batch.steps, context.settings.jq_timeout.0)).await
}

/// Fails if the batch is known not to get to its end. Returns the server of each step.
pub async fn check(context: &CallContext, batch: &Batch) -> Result<Vec<Arc<Server>>, CallError> {
    let settings = &context.settings;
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
    for (index, step) in batch.steps.iter().map(|step| &step.call).enumerate() {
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

/// Runs the steps that are still to do. `workflow` is recorded, so that a resumed run has the same output.
pub async fn run(
    context: &CallContext,
    runs: &Arc<RunStore>,
    batch: &Batch,
    workflow: Option<WorkflowOrigin>,
) -> Result<(), CallError> {
    let servers = check(context, batch).await?;
    let recorder = match &batch.resume {
        Some(resume) => Recorder::resume(context, runs, batch, &servers, resume).await?,
        None => Recorder::begin(context, runs, batch, &servers, workflow).await?,
    };
    context.history.batch.replace(Some(BatchResults { run_id: recorder.id(), ..no_results(batch) }));
    let planned_calls = Cell::new(batch.steps.len());
    let run =
        Run { context, batch, recorder, pinned: Rc::default(), planned_calls, results_size: Cell::new(0) };
    let last_use: HashMap<_, _> =
        servers.iter().enumerate().map(|(index, server)| (&server.name, index)).collect();
    for (index, step) in batch.steps.iter().map(|step| &step.call).enumerate() {
        run.update(|results| results.current_step = Some(index));
        context.history.delivery.set(Delivery::NotSent);
        // If this step has to evict a server, one that a later step needs should be the last choice.
        for &last in last_use.values().filter(|&&last| last > index) {
            context.deps.sessions.touch(&servers[last]);
        }

        let Ending { result, failure } = run.step(index).await;
        run.update(|results| results.run_id = run.recorder.id());
        if let Some(result) = result.or_else(|| failure.is_none().then(CallResult::skipped)) {
            let finished = StepResult { server: step.server.clone(), tool: step.tool.clone(), result };
            run.update(|results| results.steps.push(Arc::new(finished)));
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if last_use[&servers[index].name] == index {
            run.pinned.unpin(&servers[index]);
        }
    }
    run.update(|results| results.current_step = None);
    run.recorder.finish().await;
    Ok(())
}

fn no_results(batch: &Batch) -> BatchResults {
    BatchResults {
        steps: Vec::new(),
        current_step: None,
        current_item: None,
        finished_calls: 0,
        run_id: None,
        params: batch.params.clone(),
        names_servers: batch.steps.iter().any(|step| batch.server.as_ref() != Some(&step.call.server)),
    }
}

/// A batch keeps each server from its first step to its last, so those must all fit at once.
fn check_session_limit(context: &CallContext, servers: &[Arc<Server>]) -> Result<(), Error> {
    let settings = &context.settings;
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
