//! Finds the run that a request resumes, and combines its steps with the request's options.

use std::sync::Arc;

use super::access::is_denied_by_name;
use super::journal::{RunStore, WorkflowOrigin};
use super::recorder::{caller, missing};
use crate::api::{Batch, CallOptions, Code, Error, LAST_RUN, Resume, Shaping};
use crate::call::CallContext;
use crate::util::{blocking, text};

/// Finds the run that `request` resumes, and returns its steps with the request's own way to show the results, and
/// the workflow that they came from.
pub async fn find_earlier_run(
    context: &CallContext,
    runs: &Arc<RunStore>,
    request: Batch,
    resume: Resume,
) -> Result<(Batch, Option<WorkflowOrigin>), Error> {
    let id = if resume.id == LAST_RUN { latest_unfinished(context, runs).await? } else { resume.id };
    let (store, wanted, caller) = (runs.clone(), id.clone(), caller(context));
    let header = blocking::always(move || store.header(&wanted, caller.as_deref()))
        .await
        .ok_or_else(|| missing(&id))?;
    if let Some(workflow) = header.workflow.as_ref().filter(|it| is_denied_by_name(context, &it.name)) {
        let activity = format!("resume the workflow {}", text::printable_name(&workflow.name));
        return Err(context.caller.principal.refusal(&activity));
    }
    let resume = Some(Resume { id: id.clone(), unfinished: resume.unfinished });
    let combine = move || {
        let earlier = Batch::read(&header.batch)?;
        if !request.steps.is_empty() && request.encode_steps() != earlier.encode_steps() {
            return Err(Code::BadRequest
                .error(format!("The run {id} has other steps. Leave the steps out to resume it.")));
        }
        // A guest may not name a directory, and the steps' relative files stay those of the first attempt.
        let first_directory = header.caller.is_none().then_some(header.directory);
        let options = CallOptions {
            timeout: request.options.timeout.or(earlier.options.timeout),
            file_base: header.file_base.or(first_directory),
            allow_excerpt: request.options.allow_excerpt || earlier.options.allow_excerpt,
            ..earlier.options
        };
        let shaping = Shaping { jq: request.shaping.jq.or(earlier.shaping.jq), ..request.shaping };
        let stop_on_error = request.stop_on_error || earlier.stop_on_error;
        let batch = Batch { options, shaping, stop_on_error, detach: request.detach, resume, ..earlier };
        Ok((batch, header.workflow))
    };
    blocking::always(combine).await
}

async fn latest_unfinished(context: &CallContext, runs: &Arc<RunStore>) -> Result<String, Error> {
    let (runs, caller, directory) =
        (runs.clone(), caller(context), context.launch_context.directory().to_owned());
    let latest = blocking::always(move || runs.latest_unfinished(caller.as_deref(), &directory)).await;
    match latest {
        Some(run) if run.is_latest => Ok(run.id),
        // The finished run may have been a retry of the unfinished one, whose calls a resume would then repeat.
        Some(run) => Err(Code::NoSession.error(format!(
            "Your latest run in this directory got to its end. The earlier run {} did not; resume it by that id \
             only if no later run has done its work.",
            run.id
        ))),
        None => Err(Code::NoSession.error("You have no unfinished batch or workflow in this directory.")),
    }
}
