//! Runs what a request calls, which is one call, a batch or a workflow, and explains how it ended.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{FutureExt, TryFutureExt};

use super::advice::{Audience, Position};
use super::context::ActionContext;
use super::last_results::ResultKey;
use super::{batch_errors, shaping};
use crate::api::{Batch, BatchStep, CallOptions, Error, Step, WORKFLOWS};
use crate::call::{
    BatchResults, CallContext, CallError, CallOutcome, CallRequest, CallResult, Method, find_tool, pipeline,
    policy, spans,
};
use crate::config::workflow::Workflow;
use crate::jobs::{CallIdentity, Describe, Work};
use crate::telemetry::traces::Span;
use crate::util::json::JsonText;
use crate::util::text;
use crate::workflow::{self, RunStore, WorkflowOrigin, batch, output};

pub enum CallTarget {
    Single(CallRequest),
    Batch(Box<Batch>, BatchReply),
    Workflow(Arc<Workflow>, CallRequest),
}

/// What the caller gets from a batch that runs to its end.
pub enum BatchReply {
    /// The list of the steps' results.
    Steps,
    /// One result with the content of every call.
    Listing,
    /// One result that holds the results as JSON, for the batch's own filter.
    FilterInput,
    /// The output of the workflow that the batch resumes.
    Workflow(WorkflowOrigin),
}

impl CallTarget {
    /// A tool of the server `workflows` is a workflow, unless the config has a server of that name.
    pub async fn tool(context: &ActionContext, step: Step, options: CallOptions) -> Result<Self, Error> {
        if step.server == WORKFLOWS
            && context
                .call
                .resolve(WORKFLOWS)
                .is_err_and(|error| workflow::means_workflows(WORKFLOWS, &error))
        {
            return Box::pin(Self::workflow(context, step, options)).await;
        }
        Ok(Self::Single(CallRequest::from_step(Method::CallTool, step, options)))
    }

    pub async fn workflow(context: &ActionContext, step: Step, options: CallOptions) -> Result<Self, Error> {
        let workflow = context.daemon.workflows.find(&step.tool, &*context.workflows().await)?;
        Ok(Self::Workflow(workflow, CallRequest::from_step(Method::CallTool, step, options)))
    }

    /// The server to which the tokens saved on the result are credited.
    pub fn credited_server(&self, context: &CallContext) -> String {
        match self {
            Self::Single(request) => shaping::credited_server(context, &request.server),
            Self::Batch(..) | Self::Workflow(..) => WORKFLOWS.to_owned(),
        }
    }

    /// The key under which the result is remembered for `--diff`.
    pub fn result_key(&self, context: &CallContext) -> Option<ResultKey> {
        match self {
            Self::Single(request) | Self::Workflow(_, request) => {
                Some(ResultKey::new(&context.caller, &request.server, &request.name))
            }
            Self::Batch(..) => None,
        }
    }

    /// How many bytes of its request the target keeps in memory while it runs.
    pub fn size(&self, context: &CallContext) -> usize {
        let arguments = match self {
            Self::Single(request) | Self::Workflow(_, request) => request.arguments.size(),
            Self::Batch(batch, _) => batch.size(),
        };
        arguments + context.caller.env.as_deref().map_or(0, JsonText::size)
    }

    fn start(self: Rc<Self>, context: &ActionContext) -> Work {
        let (daemon, context) = (context.daemon.clone(), context.call.clone());
        async move {
            match &*self {
                Self::Single(request) => pipeline::run(&context, request).await.map(Some),
                Self::Batch(batch, reply) => {
                    let run = Box::pin(run_batch(&context, &daemon.runs, batch, reply));
                    spans::of_batch(&context, None, run).await
                }
                Self::Workflow(workflow, request) => {
                    let run =
                        Box::pin(workflow::run(&context, &daemon.home, &daemon.runs, workflow, request));
                    spans::of_batch(&context, Some(&request.name), run.map_ok(Some)).await
                }
            }
        }
        .boxed_local()
    }
}

async fn run_batch(
    context: &CallContext,
    runs: &Arc<RunStore>,
    batch: &Batch,
    reply: &BatchReply,
) -> Result<Option<CallResult>, CallError> {
    batch::check_filters(context, batch).await?;
    batch::run(context, runs, batch, None).await?;
    Ok(match reply {
        BatchReply::Steps => None,
        BatchReply::Listing => Some(output::listing(context).await?),
        BatchReply::FilterInput => Some(output::for_filter(context).await?),
        BatchReply::Workflow(workflow) => Some(output::of_workflow(context, workflow).await?),
    })
}

/// A target as one caller means it. The same name may be another server in another project.
struct TargetIdentity<'a>(&'a CallContext, &'a CallTarget);

impl CallIdentity for TargetIdentity<'_> {
    fn label(&self) -> String {
        match self.1 {
            CallTarget::Single(request) if request.tool().is_none() => request.method.name().to_owned(),
            CallTarget::Single(request) | CallTarget::Workflow(_, request) => {
                text::printable_name(&request.name)
            }
            CallTarget::Batch(..) => "batch".to_owned(),
        }
    }

    fn description(&self) -> Describe {
        let describe = |request: &CallRequest| {
            let session =
                self.0.resolve(&request.server).map_or(request.server.clone(), |it| it.session_key());
            (JsonText::of(&(session, request.method.name(), &request.name)), request.arguments.clone())
        };
        let (calls, last_part) = match self.1 {
            CallTarget::Single(request) => (vec![describe(request)], None),
            CallTarget::Batch(batch, _) => {
                let describe_step = |step: &BatchStep| {
                    let request =
                        CallRequest::from_step(Method::CallTool, step.call.clone(), batch.options.clone());
                    let (mut call, arguments) = describe(&request);
                    if step.filters().next().is_some() {
                        call = JsonText::of(&(call, &step.condition, &step.for_each));
                    }
                    (call, arguments)
                };
                (batch.steps.iter().map(describe_step).collect(), Some(batch.params.clone()))
            }
            // A workflow stays the same call if its file is edited, but not if it is run in another project.
            CallTarget::Workflow(workflow, request) => {
                let project_session = |BatchStep { call: step, .. }: &BatchStep| {
                    let server = self.0.resolve(&step.server).ok()?;
                    (server.name != step.server || server.tenant.directory.is_some())
                        .then(|| server.session_key())
                };
                let sessions: BTreeSet<_> = workflow.batch.steps.iter().filter_map(project_session).collect();
                (vec![describe(request)], Some(Arc::new(JsonText::of(&sessions))))
            }
        };
        Box::new(move || {
            let parts: Vec<_> = calls
                .iter()
                .map(|(call, arguments)| JsonText::array([call, &arguments.as_written()]))
                .collect();
            JsonText::array(parts.iter().chain(last_part.as_deref()))
        })
    }

    fn size(&self) -> usize {
        self.1.size(self.0)
    }
}

/// Runs `target`, or continues the open call that it repeats. Its notices go to the history of `context`.
pub async fn run(context: &ActionContext, target: &Rc<CallTarget>) -> CallOutcome<Error> {
    let began = Instant::now();
    let identity = TargetIdentity(&context.call, target);
    let begin = || target.clone().start(context);
    let CallOutcome { result, error, batch, notices, is_error_recorded } =
        context.daemon.open_calls.run(&context.call, &identity, begin).await;
    context.call.history.add_notices(notices);
    let error = match error {
        Some(error) => {
            if !is_error_recorded {
                context.subject.record_error(&context.call, error.code(), began);
            }
            Some(Box::pin(explain(context, target, error, batch.as_ref())).await)
        }
        None => None,
    };
    CallOutcome { result, error, batch, notices: Vec::new(), is_error_recorded: true }
}

/// Checks a target that is to become a job, while its caller is still there to be refused or asked. Returns whether
/// the call is now confirmed. An error is recorded, and has its advice.
pub async fn check_before_detaching(context: &ActionContext, target: &CallTarget) -> Result<bool, Error> {
    let began = Instant::now();
    let call = &*context.call;
    let check = async {
        match target {
            _ if context.daemon.open_calls.is_open(call, &TargetIdentity(call, target)).await => Ok(false),
            CallTarget::Single(request) => check_single(call, request).await,
            CallTarget::Batch(batch, _) => batch::check(call, batch).await.map(|_| false),
            CallTarget::Workflow(workflow, _) => batch::check(call, &workflow.batch).await.map(|_| false),
        }
    };
    match check.await {
        Ok(is_confirmed) => Ok(is_confirmed),
        Err(error) => {
            if call.history.recorded_error.get() != Some(error.code()) {
                context.subject.record_error(call, error.code(), began);
            }
            Err(explain(context, target, error, None).await)
        }
    }
}

async fn check_single(context: &CallContext, request: &CallRequest) -> Result<bool, CallError> {
    let server = context.resolve(&request.server)?;
    policy::decide_early(context, &server, request.tool()).await?;
    let catalogs = &context.deps.shared.catalogs;
    if catalogs.get(&server).await.is_some_and(|cached| cached.get(&request.name).is_none()) {
        // The cached list may be out of date, so the server itself has the last word.
        let session = context.deps.sessions.probe(&server, &context.launch_context).await?;
        let current = match session.stop_reason() {
            Some(_) => session.last_catalog(),
            None => session.catalog_with(&request.name).await,
        };
        policy::decide(&context.caller, &server, request.tool(), Some(&current))?;
        find_tool(&server, &catalogs.visible(&server, current), &request.name)?;
    }
    // The call's span begins only in its job, so a confirmation here has no span.
    policy::check(context, &server, request, &Span::default()).await
}

async fn explain(
    context: &ActionContext,
    target: &CallTarget,
    error: CallError,
    batch: Option<&BatchResults>,
) -> Error {
    // The advice "Nothing ran" counts only the calls that this request has come to.
    if matches!(target, CallTarget::Batch(steps, _) if steps.resume.is_some())
        && !error.delivery().may_have_run()
        && batch.is_none_or(|results| results.finished_calls == 0)
    {
        let notice = "The error is about this resume only. Earlier calls of the run may have had effects.";
        context.call.history.add_notice(notice.to_owned());
    }
    match target {
        CallTarget::Single(_) => Audience::of(&context.call).explain(error, Position::Alone),
        CallTarget::Batch(_, BatchReply::Steps) => batch_errors::explain(context, error, batch),
        CallTarget::Batch(steps, BatchReply::Workflow(WorkflowOrigin { name, .. })) => {
            batch_errors::explain_without_results(context, steps, name, error, batch).await
        }
        CallTarget::Batch(steps, _) => {
            batch_errors::explain_without_results(context, steps, "The batch", error, batch).await
        }
        CallTarget::Workflow(workflow, request) => {
            batch_errors::explain_without_results(context, &workflow.batch, &request.name, error, batch).await
        }
    }
}
