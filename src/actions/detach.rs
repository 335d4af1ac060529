//! Turns a call into a job: at once for `--detach`, or at the gateway when it has kept its host waiting too long.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::context::ActionContext;
use super::target::{self, CallTarget};
use super::{jobs, shaping};
use crate::api::{Code, Error, Format, JobSummary, Response, Shaping};
use crate::call::{CallOutcome, CallResult, ClientPeer, RequestContext};
use crate::jobs::{Job, JobEnding, JobPeer, JobRecord, unsaved_notice};
use crate::render::store;

/// A gateway call that found no room among the jobs waits at least this long before it tries again.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);

pub async fn at_once(
    context: &ActionContext,
    target: Rc<CallTarget>,
    shaping: Shaping,
) -> Result<Response, Error> {
    let manager = &context.daemon.jobs;
    let is_confirmed = match target::check_before_detaching(context, &target).await {
        Ok(is_confirmed) => is_confirmed,
        Err(error) => return Ok(error.into()),
    };
    let job = new_job(context, &target, &shaping, None);
    let reservation = manager.reserve(&job, request_size(context, &target, &shaping)).map_err(|no_room| {
        Code::Busy.error(format!("{no_room}. Wait for some, or cancel them.")).temporary()
    })?;
    manager.save_before_start(&job).await.map_err(|cause| {
        let error = Code::FileError.error(format!("Cannot record the job: {cause}."));
        error.with_own_advice("The call was not sent; make room, or do without --detach.")
    })?;
    manager.adopt(job.clone(), spawn(context, &job, target, shaping, is_confirmed), reservation);
    let id = job.summary().id;
    Ok(match context.format {
        Format::Json => Response { job_id: Some(id), ..Response::default() },
        Format::Text => Response::text(id),
    })
}

/// Returns the result if it comes within `timeout`. The time that the host's user takes to answer does not count.
/// While there is no room for another job, the call goes on as an ordinary one.
pub async fn if_slow(
    context: &ActionContext,
    target: Rc<CallTarget>,
    shaping: Shaping,
    timeout: Duration,
) -> Result<Response, Error> {
    let manager = &context.daemon.jobs;
    let job = new_job(context, &target, &shaping, Some(context.call.client.peer()));
    let mut task = spawn(context, &job, target.clone(), shaping.clone(), false);
    // Until the call is a job, it ends with its request.
    let cancel_on_drop = job.cancel.clone().drop_guard();
    let mut wait = timeout;
    let reservation = loop {
        tokio::select! {
            biased;
            JobEnding { outcome, .. } = JobEnding::of(&mut task) => {
                let server = || target.credited_server(&context.call);
                return Ok(shaping::call_response(context, server, target.result_key(&context.call), outcome, &shaping).await);
            }
            () = job.peer.wait_as(jobs::host_that_can_answer(context), Some(wait)) => {}
        }
        match manager.reserve(&job, request_size(context, &target, &shaping)) {
            Ok(reservation) => break reservation,
            Err(no_room) => tracing::debug!("a slow call cannot become a job yet: {no_room}"),
        }
        wait = timeout.max(MIN_RETRY_DELAY);
    };

    manager.adopt(job.clone(), task, reservation);
    if let Err(cause) = manager.save_running(&job).await {
        context.add_notice(unsaved_notice(&cause));
    }
    cancel_on_drop.disarm();
    Ok(jobs::still_running(&job.summary()))
}

/// How many bytes of its request a job keeps in memory.
fn request_size(context: &ActionContext, target: &CallTarget, shaping: &Shaping) -> usize {
    target.size(&context.call) + shaping.jq.iter().chain(&shaping.lines.grep).map(String::len).sum::<usize>()
}

fn new_job(
    context: &ActionContext,
    target: &CallTarget,
    shaping: &Shaping,
    host: Option<Rc<dyn ClientPeer>>,
) -> Rc<Job> {
    let subject = context.subject.clone();
    let summary = JobSummary::starting(
        store::new_id(),
        subject.server.unwrap_or_default(),
        subject.tool.unwrap_or_default(),
    );
    let caller = context.principal().guest_name().map(str::to_owned);
    let record = JobRecord::new(summary, caller, target.credited_server(&context.call), shaping);
    Job::new(record, JobPeer::new(host))
}

/// Runs `target` in a task with a context of its own, which reports to the job.
fn spawn(
    context: &ActionContext,
    job: &Job,
    target: Rc<CallTarget>,
    shaping: Shaping,
    is_confirmed: bool,
) -> JoinHandle<JobEnding> {
    let request = RequestContext {
        cancel: Some(job.cancel.clone()),
        is_confirmed: is_confirmed || context.call.caller.is_confirmed,
        ..context.call.caller.clone()
    };
    let client = context.call.client.hand_over_to(job.peer.clone());
    let context = ActionContext { call: Rc::new(context.call.for_job(request, client)), ..context.clone() };
    context.daemon.in_progress.clone().spawn_local(Box::pin(async move {
        let mut outcome = target::run(&context, &target).await;
        let mut saved = None;
        if shaping.save.is_some()
            && outcome.error.is_none()
            && let Some(result) = outcome.result.take_if(|result| !result.is_error)
        {
            let result = Arc::new(result);
            saved = save_result(&context, &target, result.clone(), &shaping).await;
            outcome.result = Some(Arc::unwrap_or_clone(result));
        }
        JobEnding { outcome: CallOutcome { notices: context.call.history.take_notices(), ..outcome }, saved }
    }))
}

/// Applies `--save` once, when the job ends. Returns the paths that it wrote.
async fn save_result(
    context: &ActionContext,
    target: &CallTarget,
    result: Arc<CallResult>,
    shaping: &Shaping,
) -> Option<String> {
    let server = target.credited_server(&context.call);
    let response = Box::pin(shaping::lean_response(context, &server, result, None, shaping)).await;
    if let Some(error) = response.error {
        context.add_notice(error.message);
        return None;
    }
    response.text
}
