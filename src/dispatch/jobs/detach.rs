//! Turns a call into a job: at once, or when it has kept a host waiting too long.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::task::JoinHandle;

use super::store::Record;
use super::{Job, MAX_RUNNING};
use crate::api::{self, Call, Code, Error, JobState, JobSummary};
use crate::dispatch::call::{Callee, ToolResult};
use crate::dispatch::{Context, Dispatcher, Host, Reply, Task};
use crate::json::JsonText;
use crate::render::store::new_id;
use crate::upstream::{Aside, Respondent};
use crate::{offload, text};

/// `None` if it was cancelled. With the notices that it earned.
type Work = JoinHandle<(Option<Result<ToolResult, Error>>, Vec<String>)>;

/// Passes questions to the host for as long as that waits on the call.
struct Attendant {
    host: Rc<dyn Respondent>,
    is_present: Cell<bool>,
    open_questions: Cell<usize>,
    /// When the host began to wait, or last answered.
    waits_since: Cell<Instant>,
}

struct OpenQuestion<'a>(&'a Attendant);

impl<'a> OpenQuestion<'a> {
    fn new(attendant: &'a Attendant) -> Self {
        attendant.open_questions.update(|open| open + 1);
        Self(attendant)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.0.open_questions.update(|open| open - 1);
        self.0.waits_since.set(Instant::now());
    }
}

impl Attendant {
    /// How much of `patience` the host has left.
    fn left(&self, patience: Duration) -> Duration {
        if self.open_questions.get() > 0 {
            patience
        } else {
            patience.saturating_sub(self.waits_since.get().elapsed())
        }
    }
}

impl Respondent for Attendant {
    fn respond<'a>(&'a self, method: &'a str, params: &'a JsonText) -> LocalBoxFuture<'a, Option<JsonText>> {
        async move {
            let _open = self.is_present.get().then(|| OpenQuestion::new(self))?;
            self.host.respond(method, params).await
        }
        .boxed_local()
    }
}

impl Task<'_> {
    pub(in crate::dispatch) async fn detach(&self, callee: Callee, call: Call) -> Result<Reply, Error> {
        if self.daemon.jobs.running.borrow().len() >= MAX_RUNNING {
            let message = format!(
                "{MAX_RUNNING} jobs run already. The call was not sent; wait for some, or cancel them."
            );
            return Err(Code::Busy.error(message));
        }
        let job = self.new_job(&callee, &call);
        // Before the call is sent: if the daemon then dies, the next one knows that it may have run.
        self.daemon.record_job(&job, None).await.map_err(|cause| {
            Code::FileError.error(format!(
                "Cannot record the job: {cause}. The call was not sent; make room, or do without --detach."
            ))
        })?;
        let id = self.daemon.adopt(job.clone(), self.begin_work(&job, callee, call, None));
        Ok(Reply::Either { json: api::success().with("jobId", &id), text: id })
    }

    /// The result if it comes within `patience`, not counting the time that the host's user takes to answer.
    pub(in crate::dispatch) async fn call_or_detach(
        &self,
        callee: Callee,
        call: Call,
        patience: Duration,
    ) -> Result<Reply, Error> {
        let (job, shaping, session) =
            (self.new_job(&callee, &call), call.shaping.clone(), callee.session().to_owned());
        let attendant = self.context.host.as_ref().and_then(|host| host.respondent.clone()).map(|host| {
            Rc::new(Attendant {
                host,
                is_present: Cell::new(true),
                open_questions: Cell::new(0),
                waits_since: Cell::new(Instant::now()),
            })
        });
        let mut work = self.begin_work(&job, callee, call, attendant.clone());
        let cancel_on_drop = job.cancel.clone().drop_guard();
        let overdue = async {
            let mut left = patience;
            while !left.is_zero() {
                tokio::time::sleep(left).await;
                left = attendant.as_ref().map_or(Duration::ZERO, |it| it.left(patience));
            }
        };
        tokio::select! {
            biased;
            done = &mut work => {
                let (outcome, notices) = done.unwrap_or_default();
                notices.into_iter().for_each(|notice| self.notify(Some(notice)));
                return Ok(self.shaped(&session, outcome.unwrap_or_else(|| Err(super::cut_off()))?, &shaping).await);
            }
            () = overdue => {}
        }
        attendant.inspect(|it| it.is_present.set(false));
        if let Err(cause) = self.daemon.record_job(&job, None).await {
            tracing::warn!("cannot record a job, which will not outlast the daemon: {cause}");
        }
        cancel_on_drop.disarm();
        self.daemon.adopt(job.clone(), work);
        Ok(self.still_running(&job.summary()))
    }

    fn new_job(&self, callee: &Callee, Call { step, shaping, .. }: &Call) -> Rc<Job> {
        let summary = JobSummary::starting(new_id(), step.server.clone(), text::label(&step.tool));
        let save = shaping.save.as_ref().map(|path| self.origin.cwd.join(path));
        let record = Record::new(summary, callee.session().to_owned(), shaping.jq.clone(), save).into();
        let (progress, cancel, ended, unsaved) = Default::default();
        Rc::new(Job { record, progress, cancel, ended, unsaved })
    }

    fn begin_work(&self, job: &Job, callee: Callee, call: Call, attendant: Option<Rc<Attendant>>) -> Work {
        let (progress, host) = (job.progress.clone(), self.context.host.as_ref());
        let to_host = host.map(|host| host.hear.clone());
        let hear = move |aside: Aside| {
            if let Aside::Progress(latest) = &aside {
                progress.send_replace(Some(latest.clone()));
            }
            to_host.iter().for_each(|hear| hear(aside.clone()));
        };
        let respondent = attendant.map(|it| it as Rc<dyn Respondent>);
        let host = Host { party: self.party, hear: Arc::new(hear), respondent, relay: None };
        let cancel = job.cancel.clone();
        let context =
            Context { cancel: cancel.clone(), events: None, host: Some(host), ..self.context.clone() };
        let (daemon, origin, format, answers) =
            (self.daemon.clone(), self.origin.clone(), self.format, self.answers.take());
        let under_way = daemon.actions.token();
        tokio::task::spawn_local(async move {
            let _under_way = under_way;
            let task = Task::new(&daemon, context, origin, format, answers.into());
            (
                cancel.run_until_cancelled(task.produce(&callee, call.step, &call.options)).await,
                task.notices.take(),
            )
        })
    }
}

impl Dispatcher {
    /// Returns its id.
    fn adopt(self: &Rc<Self>, job: Rc<Job>, work: Work) -> String {
        let id = job.summary().id;
        self.jobs.running.borrow_mut().insert(id.clone(), job.clone());
        let (daemon, under_way) = (self.clone(), self.actions.token());
        tokio::task::spawn_local(async move {
            let (outcome, notices) = work.await.unwrap_or_default();
            let result = job.conclude(outcome, notices);
            match daemon.record_job(&job, result.clone()).await {
                Ok(()) => drop(daemon.jobs.running.borrow_mut().remove(&job.summary().id)),
                Err(cause) => {
                    tracing::warn!("cannot save a job's result, which will not outlast the daemon: {cause}");
                    job.unsaved.replace(result);
                }
            }
            job.ended.cancel();
            daemon.jobs.prune().await;
            drop(under_way);
        });
        id
    }

    async fn record_job(&self, job: &Job, result: Option<Arc<JsonText>>) -> std::io::Result<()> {
        let (store, record) = (self.jobs.store.clone(), job.record.borrow().clone());
        offload::always(move || store.save(&record, result.as_deref())).await
    }
}

impl Job {
    fn conclude(
        &self,
        outcome: Option<Result<ToolResult, Error>>,
        notices: Vec<String>,
    ) -> Option<Arc<JsonText>> {
        let mut record = self.record.borrow_mut();
        record.notices = notices;
        let (state, failure, result) = match outcome {
            Some(Ok(ToolResult { json, is_error, signature, unanswered })) => {
                record.signature = signature;
                let state = if is_error || unanswered.is_some() { JobState::Failed } else { JobState::Done };
                (state, unanswered, Some(Arc::new(json)))
            }
            Some(Err(error)) if error.code == Code::OutcomeUnknown => {
                (JobState::OutcomeUnknown, Some(error), None)
            }
            Some(Err(error)) => (JobState::Failed, Some(error), None),
            None if self.cancel.is_cancelled() => (
                JobState::Cancelled,
                Some(Code::OutcomeUnknown.error("The job was cancelled. It may have had effects.")),
                None,
            ),
            None => (JobState::OutcomeUnknown, Some(super::cut_off()), None),
        };
        record.summary.end(state);
        record.failure = failure;
        result
    }
}
