//! The `job` action.

use std::rc::Rc;
use std::time::Duration;

use super::context::{ActionContext, lines_or};
use super::last_results::ResultKey;
use super::{selection, shaping};
use crate::api::{Code, Delivery, Error, Format, JobCommand, JobState, JobSummary, Response, Shaping, data};
use crate::call::{CallOutcome, ClientPeer};
use crate::jobs::JobRecord;
use crate::util::{blocking, text};

/// How many jobs the list shows as text. Running jobs are shown beyond this.
const JOBS_SHOWN: usize = 20;

pub async fn job(context: &ActionContext, command: JobCommand) -> Result<Response, Error> {
    match command {
        JobCommand::List => Ok(list(context).await),
        JobCommand::Result { id, shaping } => {
            selection::check(context, &shaping).await?;
            result(context, &id, shaping, Code::Busy).await
        }
        JobCommand::Wait { id, timeout, shaping } => wait(context, &id, timeout, shaping).await,
        JobCommand::Cancel { id } => cancel(context, &id).await,
    }
}

async fn list(context: &ActionContext) -> Response {
    let jobs = context.daemon.jobs.list(context.principal().guest_name()).await;
    let shown =
        jobs.iter().enumerate().filter(|(index, job)| *index < JOBS_SHOWN || job.state == JobState::Running);
    let mut lines: Vec<_> = shown.map(|(_, job)| job.to_string()).collect();
    if lines.len() < jobs.len() {
        lines.push(format!("{} older; add --json for all", jobs.len() - lines.len()));
    }
    context.respond(&data::Jobs { jobs }, lines_or(lines, "No jobs"))
}

async fn wait(
    context: &ActionContext,
    id: &str,
    timeout: Option<Duration>,
    shaping: Shaping,
) -> Result<Response, Error> {
    selection::check(context, &shaping).await?;
    if let Some(job) = context.daemon.jobs.get(id, context.principal().guest_name()) {
        tokio::select! {
            biased;
            () = job.ended.cancelled() => {}
            () = job.peer.forward_progress(context.call.client.peer().notification_sink()) => {}
            () = job.peer.wait_as(host_that_can_answer(context), timeout) => {}
        }
    }
    result(context, id, shaping, Code::Timeout).await
}

async fn cancel(context: &ActionContext, id: &str) -> Result<Response, Error> {
    if let Some(job) = context.daemon.jobs.get(id, context.principal().guest_name()) {
        job.cancel.cancel();
        job.ended.cancelled().await;
    }
    let record = find_record(context, id).await?;
    let may_have_run = record.failure.is_none_or(|error| error.delivery.may_have_run());
    Ok(context.respond_with_message(match record.summary.state {
        JobState::Cancelled if may_have_run => format!("Job {id} is cancelled. It may have had effects."),
        JobState::Cancelled => format!("Job {id} is cancelled. Its call was not sent."),
        state => format!("Job {id} had ended already: {}", <&str>::from(state)),
    }))
}

/// `if_running` is the code of the error for a job that has not ended.
async fn result(
    context: &ActionContext,
    id: &str,
    shaping: Shaping,
    if_running: Code,
) -> Result<Response, Error> {
    let manager = &context.daemon.jobs;
    // A job has its final state a moment before its result is on the disk.
    if let Some(job) = manager.get(id, context.principal().guest_name())
        && job.summary().state != JobState::Running
    {
        job.ended.cancelled().await;
    }
    let record = find_record(context, id).await?;
    let source = Some(record.summary.mcp_name.clone());
    let response = match record.summary.state {
        JobState::Running if context.is_for_host() => still_running(&record.summary),
        JobState::Running => {
            let progress = progress_suffix(&record.summary);
            let message =
                format!("Job {id} is still running{progress}. Wait with: mcp-on-demand job wait {id}");
            if_running.error(message).into()
        }
        _ => finished_response(context, record, shaping).await,
    };
    Ok(Response { source, ..response })
}

async fn finished_response(context: &ActionContext, record: JobRecord, shaping: Shaping) -> Response {
    context.call.history.add_notices(record.notices.clone());
    if let Some(paths) = &record.saved
        && !shaping.implies_text()
        && context.format == Format::Text
    {
        return Response::text(paths);
    }
    let result = context.daemon.jobs.result(&record).await;
    let mut error = record.failure;
    if result.is_none() && error.is_none() {
        let deleted = Code::FileError.error(format!("The result of job {} was deleted.", record.summary.id));
        error = Some(deleted.with_delivery(Delivery::Ran).with_advice());
    }
    let outcome = CallOutcome { result, error, batch: None, notices: Vec::new(), is_error_recorded: true };
    // The call's own diff and choice of lines apply only if the reader selects nothing, so that the rest can be read.
    let shaping = if shaping.selects() || shaping.full {
        Shaping { jq: shaping.jq.or(record.jq), ..shaping }
    } else {
        Shaping { jq: record.jq, diff: record.diff, lines: record.lines, ..shaping }
    };
    let key = ResultKey::new(&context.call.caller, &record.summary.mcp_name, &record.summary.tool_name);
    shaping::call_response(context, || record.session, Some(key), outcome, &shaping).await
}

async fn find_record(context: &ActionContext, id: &str) -> Result<JobRecord, Error> {
    if let Some(record) = context.daemon.jobs.record(id, context.principal().guest_name()).await {
        return Ok(record);
    }
    let (results, wanted) = (context.results(), id.to_owned());
    let is_stored_result = blocking::always(move || results.get(&wanted).is_some()).await;
    let id = text::printable_name(id);
    let advice = match (is_stored_result, context.is_for_host()) {
        (true, true) => "that is a stored result. Read it with the tool result.".to_owned(),
        (true, false) => format!("that is a stored result. Read it with: mcp-on-demand result {id}"),
        (false, true) => "it may have expired.".to_owned(),
        (false, false) => "it may have expired. See: mcp-on-demand job list".to_owned(),
    };
    Err(Code::NoSession.error(format!("There is no job {id}; {advice}")))
}

/// The caller, if it is a host to which a job's questions can go while it waits.
pub fn host_that_can_answer(context: &ActionContext) -> Option<Rc<dyn ClientPeer>> {
    context.is_for_host().then(|| context.call.client.peer())
}

/// Tells a host how to get the result of a job.
pub fn still_running(job: &JobSummary) -> Response {
    let (progress, id) = (progress_suffix(job), &job.id);
    let text = format!(
        "Still running{progress}. Do not call it again; get its result with the tool job, id \"{id}\"."
    );
    Response { job_id: Some(id.clone()), ..Response::text(text) }
}

fn progress_suffix(job: &JobSummary) -> String {
    job.progress.as_ref().map(|progress| format!(" ({progress})")).unwrap_or_default()
}
