//! Keeps a run's journal as its calls begin and end, and knows what an earlier attempt of the run has done.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use super::journal::{
    self, Entry, Event, Header, Journal, OpenError, Place, Progress, RunStore, WorkflowOrigin,
};
use crate::api::{Batch, Code, Delivery, Error, Resume, Unfinished};
use crate::call::{CallContext, Frontend};
use crate::config::Server;
use crate::render::store;
use crate::util::json::JsonText;
use crate::util::{blocking, text};

/// How many unfinished calls an error names.
const MAX_NAMED_CALLS: usize = 5;

pub struct Recorder {
    /// `None` once the run cannot be recorded, and so cannot be resumed.
    journal: RefCell<Option<Arc<Journal>>>,
    earlier: RefCell<Progress>,
    unfinished: Option<Unfinished>,
}

impl Recorder {
    /// Begins the record of a new run. A run that cannot be recorded goes on, with a notice.
    pub async fn begin(
        context: &CallContext,
        runs: &Arc<RunStore>,
        batch: &Batch,
        servers: &[Arc<Server>],
        workflow: Option<WorkflowOrigin>,
    ) -> Result<Self, Error> {
        let id = batch.options.run_id.clone().unwrap_or_else(store::new_id);
        let (runs, batch, new_id) = (runs.clone(), batch.clone(), id.clone());
        let (caller, directory) = (caller(context), context.launch_context.directory().to_owned());
        let sessions = sessions(servers);
        let created = blocking::always(move || {
            let (file_base, batch) = (batch.options.file_base.clone(), JsonText::of(&batch));
            let version = journal::FORMAT_VERSION;
            runs.create(&new_id, &Header { version, caller, directory, sessions, batch, file_base, workflow })
        });
        let journal = match created.await {
            Ok(journal) => Some(Arc::new(journal)),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                return Err(Code::BadRequest
                    .error(format!("The runId {id} has been used. Resume that run, or choose another.")));
            }
            Err(cause) => {
                context.history.add_notice(cannot_resume(&cause));
                None
            }
        };
        Ok(Self { journal: RefCell::new(journal), earlier: RefCell::default(), unfinished: None })
    }

    /// Continues the record of an earlier run. This fails if a call of it needs a decision that the user has not made.
    pub async fn resume(
        context: &CallContext,
        runs: &Arc<RunStore>,
        batch: &Batch,
        servers: &[Arc<Server>],
        resume: &Resume,
    ) -> Result<Self, Error> {
        let (journal, header, earlier) = open(context, runs, &resume.id).await?;
        if header.sessions != sessions(servers) {
            return Err(Code::BadRequest.error(format!(
                "The run {} used other servers of the same names. Resume it from {}, with the same instance.",
                resume.id,
                header.directory.display()
            )));
        }
        if resume.unfinished.is_none() {
            check_all_decided(context, batch, &resume.id, &earlier)?;
        }
        let journal = RefCell::new(Some(Arc::new(journal)));
        Ok(Self { journal, earlier: RefCell::new(earlier), unfinished: resume.unfinished })
    }

    /// Returns the id by which the run can be resumed.
    pub fn id(&self) -> Option<String> {
        self.journal.borrow().as_ref().map(|journal| journal.id.clone())
    }

    /// Takes what an earlier attempt has settled for `place`. `None` means that the work there is still to do.
    pub async fn take_earlier(&self, context: &CallContext, place: Place) -> Result<Option<Entry>, Error> {
        let Some(entry) = self.earlier.borrow_mut().remove(&place) else { return Ok(None) };
        match entry.event {
            Event::Items | Event::Finished | Event::Skipped => Ok(Some(entry)),
            Event::Started | Event::Failed if self.unfinished == Some(Unfinished::Skip) => {
                self.record(context, place, Event::Skipped, None).await?;
                Ok(Some(Entry { at: place, event: Event::Skipped, json: None }))
            }
            Event::Started | Event::Failed | Event::NotSent => Ok(None),
        }
    }

    /// Adds an entry. This fails only if the record has missed it and could still be resumed from.
    pub async fn record(
        &self,
        context: &CallContext,
        at: Place,
        event: Event,
        json: Option<JsonText>,
    ) -> Result<(), Error> {
        let Some(journal) = self.journal.borrow().clone() else { return Ok(()) };
        let Err(cause) = journal.record(Entry { at, event, json }).await else { return Ok(()) };
        if let Err(undeleted) = blocking::always(move || journal.discard()).await {
            let message =
                format!("The run's record can be neither written ({cause}) nor deleted ({undeleted}).");
            return Err(Code::FileError.error(message));
        }
        if self.journal.take().is_some() {
            context.history.add_notice(cannot_resume(&cause));
        }
        Ok(())
    }

    pub async fn finish(&self) {
        if let Some(journal) = self.journal.take() {
            blocking::always(move || journal.finish()).await;
        }
    }
}

async fn open(
    context: &CallContext,
    runs: &Arc<RunStore>,
    id: &str,
) -> Result<(Journal, Header, Progress), Error> {
    let (runs, wanted, caller) = (runs.clone(), id.to_owned(), caller(context));
    blocking::always(move || runs.open(&wanted, caller.as_deref())).await.map_err(|error| match error {
        OpenError::Active => Code::Busy.error(format!("The run {id} is still under way, or waits for an answer.")),
        OpenError::Missing => missing(id),
        OpenError::Unreadable(cause) => Code::FileError.error(format!(
            "The record of the run {id} cannot be read: {cause}. Check what its calls have done before you repeat any."
        )),
    })
}

fn check_all_decided(
    context: &CallContext,
    batch: &Batch,
    id: &str,
    earlier: &Progress,
) -> Result<(), Error> {
    let mut open: Vec<_> =
        earlier.values().filter(|entry| matches!(entry.event, Event::Started | Event::Failed)).collect();
    if open.is_empty() {
        return Ok(());
    }
    open.sort_by_key(|entry| entry.at);
    let describe = |entry: &&Entry| {
        let Place { step, item } = entry.at;
        let tool =
            batch.steps.get(step).map_or_else(String::new, |step| text::printable_name(&step.call.tool));
        let item = item.map_or_else(String::new, |item| format!(" item {item}"));
        let outcome = if entry.event == Event::Failed { "ran and failed" } else { "may have run" };
        format!("Step {step}{item} ({tool}) {outcome}.")
    };
    let mut calls: Vec<_> = open.iter().take(MAX_NAMED_CALLS).map(describe).collect();
    if open.len() > MAX_NAMED_CALLS {
        calls.push(format!("So it is with {} more.", open.len() - MAX_NAMED_CALLS));
    }
    let choices = match context.caller.frontend {
        Frontend::Api => "--skip or --rerun",
        Frontend::Mcp => r#"unfinished "skip" or "rerun""#,
    };
    let message = format!(
        "The run {id} was not resumed. {} Check the effects, ask the user, and resume with {choices}.",
        calls.join(" ")
    );
    let is_unknown = open.iter().any(|entry| entry.event == Event::Started);
    Err(if is_unknown {
        Code::OutcomeUnknown.error(message)
    } else {
        Code::ServerError.error(message).with_delivery(Delivery::Ran)
    })
}

pub fn missing(id: &str) -> Error {
    Code::NoSession.error(format!(
        "There is no record of the run {id}. It never began, or its record has been deleted; check its effects before \
         you repeat it."
    ))
}

fn cannot_resume(cause: &io::Error) -> String {
    format!("This run cannot be recorded in the state folder ({cause}), so it cannot be resumed.")
}

pub fn caller(context: &CallContext) -> Option<String> {
    context.caller.principal.guest_name().map(str::to_owned)
}

fn sessions(servers: &[Arc<Server>]) -> Vec<String> {
    servers.iter().map(|server| server.session_key()).collect()
}
