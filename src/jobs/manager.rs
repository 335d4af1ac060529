//! Keeps track of jobs. A job is any task that ends with a [`CallOutcome`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::capacity::{Capacity, NoRoom, Reservation};
use super::peer::JobPeer;
use super::store::{JobRecord, JobStore};
use crate::api::{Code, Delivery, Error, JobState, JobSummary};
use crate::call::{CallOutcome, CallResult};
use crate::config::{Home, Settings};
use crate::util::blocking;
use crate::util::bounded_folder::InUse;
use crate::util::json::JsonText;
use crate::util::pending_writes::PendingWrites;

pub struct JobManager {
    store: JobStore,
    writes: PendingWrites,
    /// Each job in `in_memory` has a reservation here.
    capacity: Rc<Capacity>,
    /// The running jobs, and the finished ones that could not be saved yet.
    in_memory: RefCell<HashMap<String, Rc<Job>>>,
    /// The daemon waits for the tasks in here before it exits.
    tasks: TaskTracker,
}

pub struct Job {
    record: RefCell<JobRecord>,
    pub peer: Rc<JobPeer>,
    pub cancel: CancellationToken,
    /// Fires once the job has ended and its ending can be read.
    pub ended: CancellationToken,
    /// Fires once the job's ending is on the disk.
    ending_saved: CancellationToken,
    unsaved: RefCell<Option<UnsavedEnding>>,
    files_in_use: InUse,
}

/// The ending of a job while the disk has no room for it.
struct UnsavedEnding {
    result: Option<Arc<JsonText>>,
    cause: io::Error,
}

pub struct JobEnding {
    pub outcome: CallOutcome<Error>,
    /// The paths that `--save` wrote.
    pub saved: Option<String>,
}

/// Tells the caller of a job that it is only in memory.
pub fn unsaved_notice(cause: &io::Error) -> String {
    format!(
        "The job cannot be saved in the state folder yet ({cause}), and is lost if the daemon stops first."
    )
}

impl JobEnding {
    /// Waits for a job's task. A task that panicked has an unknown outcome.
    pub async fn of(task: &mut JoinHandle<Self>) -> Self {
        let panicked = |_| Self { outcome: CallOutcome::failed(crate::api::internal_error()), saved: None };
        task.await.unwrap_or_else(panicked)
    }
}

impl Job {
    pub fn new(record: JobRecord, peer: JobPeer) -> Rc<Self> {
        Rc::new(Self {
            record: RefCell::new(record),
            peer: Rc::new(peer),
            cancel: CancellationToken::new(),
            ended: CancellationToken::new(),
            ending_saved: CancellationToken::new(),
            unsaved: RefCell::default(),
            files_in_use: InUse::default(),
        })
    }

    pub fn summary(&self) -> JobSummary {
        JobSummary { progress: self.peer.progress.borrow().clone(), ..self.record.borrow().summary.clone() }
    }

    /// Writes the ending into the record, and returns the result.
    fn finish(&self, JobEnding { outcome, saved }: JobEnding) -> Option<Arc<JsonText>> {
        let state = match (&outcome.error, &outcome.result) {
            (None, Some(CallResult { is_error: false, .. })) => JobState::Done,
            (Some(_), None) if self.cancel.is_cancelled() => JobState::Cancelled,
            (Some(error), None) if error.code == Code::OutcomeUnknown => JobState::OutcomeUnknown,
            _ => JobState::Failed,
        };
        let mut record = self.record.borrow_mut();
        record.summary.end(state);
        record.failure = outcome.error;
        record.notices = outcome.notices;
        record.saved = saved;
        let result = outcome.result?;
        record.signature = result.signature;
        Some(Arc::new(result.json))
    }
}

impl JobManager {
    pub fn new(home: &Home, settings: &Settings, writes: PendingWrites, tasks: TaskTracker) -> Self {
        Self {
            store: JobStore::new(home, settings),
            writes,
            capacity: Capacity::new("job", "max_jobs", settings.max_jobs, settings.max_jobs_size),
            in_memory: RefCell::default(),
            tasks,
        }
    }

    pub fn set_limits(&self, settings: &Settings) {
        self.capacity.set_limits(settings.max_jobs, settings.max_jobs_size);
    }

    pub fn running_count(&self) -> usize {
        self.in_memory.borrow().values().filter(|job| !job.ended.is_cancelled()).count()
    }

    /// Takes a place for `job`, whose request keeps `bytes` in memory.
    pub fn reserve(&self, job: &Job, bytes: usize) -> Result<Reservation, NoRoom> {
        self.capacity.reserve(job.record.borrow().consumer(), bytes)
    }

    /// Saves the record of a job that is not to start without it. If the daemon then dies, the next one knows that the
    /// job may have run.
    pub async fn save_before_start(&self, job: &Job) -> io::Result<()> {
        let (store, record, in_use) =
            (self.store.clone(), job.record.borrow().clone(), job.files_in_use.clone());
        blocking::always(move || store.save(&record, None, &in_use)).await
    }

    /// Saves the record of a job that was adopted just now. A write that fails is repeated in the background.
    pub async fn save_running(&self, job: &Job) -> io::Result<()> {
        self.save(job, None).await
    }

    /// Lists `job` among the jobs, and saves its ending when `task` finishes.
    pub fn adopt(self: &Rc<Self>, job: Rc<Job>, mut task: JoinHandle<JobEnding>, reservation: Reservation) {
        self.in_memory.borrow_mut().insert(job.summary().id, job.clone());
        let manager = self.clone();
        self.tasks.spawn_local(async move {
            let result = job.finish(JobEnding::of(&mut task).await);
            match manager.save(&job, result.clone()).await {
                Ok(()) => manager.release(&job, reservation),
                Err(cause) => {
                    manager.keep_until_saved(&job, UnsavedEnding { result, cause }, reservation).await
                }
            }
            job.ended.cancel();
        });
    }

    fn release(&self, job: &Job, reservation: Reservation) {
        self.in_memory.borrow_mut().remove(&job.summary().id);
        drop(reservation);
    }

    /// The job keeps its place until its ending is on the disk, which limits the memory that a full disk costs.
    async fn keep_until_saved(
        self: Rc<Self>,
        job: &Rc<Job>,
        mut ending: UnsavedEnding,
        reservation: Reservation,
    ) {
        tracing::warn!("cannot save the ending of a job yet: {}", ending.cause);
        if let Err(no_room) = reservation.resize(ending.result.as_deref().map_or(0, JsonText::size))
            && ending.result.take().is_some()
        {
            let message =
                format!("The job's result is lost. It cannot be saved ({}). {no_room}.", ending.cause);
            let lost = Code::FileError.error(message).with_delivery(Delivery::Ran).with_advice();
            job.record.borrow_mut().failure.get_or_insert(lost);
            // This takes the place of the pending write that holds the result, and is repeated if it fails.
            let _ = self.save(job, None).await;
        }
        job.unsaved.replace(Some(ending));
        let job = job.clone();
        // A shutdown does not wait for this task, and makes a last attempt at the write itself.
        tokio::task::spawn_local(async move {
            job.ending_saved.cancelled().await;
            self.release(&job, reservation);
        });
    }

    /// Finds a job of `caller`'s that is in memory. Here and on the disk, another caller's job is never found.
    pub fn get(&self, id: &str, caller: Option<&str>) -> Option<Rc<Job>> {
        self.in_memory.borrow().get(id).filter(|job| job.record.borrow().caller.as_deref() == caller).cloned()
    }

    pub async fn record(&self, id: &str, caller: Option<&str>) -> Option<JobRecord> {
        if let Some(job) = self.get(id, caller) {
            let mut record = job.record.borrow().clone();
            record.summary = job.summary();
            if let Some(UnsavedEnding { cause, .. }) = &*job.unsaved.borrow() {
                record.notices.push(unsaved_notice(cause));
            }
            return Some(record);
        }
        let (store, id) = (self.store.clone(), id.to_owned());
        let mut record = blocking::always(move || store.record(&id)).await?;
        if record.caller.as_deref() != caller {
            return None;
        }
        if record.summary.state == JobState::Running {
            record.summary.state = JobState::OutcomeUnknown;
            record.failure =
                Some(Code::OutcomeUnknown.error("The daemon went away during the job.").with_advice());
        }
        Some(record)
    }

    /// Reads the result of a job whose [`Self::record`] the caller has found.
    pub async fn result(&self, record: &JobRecord) -> Option<CallResult> {
        let (store, id) = (self.store.clone(), record.summary.id.clone());
        let unsaved =
            self.in_memory.borrow().get(&id).and_then(|job| job.unsaved.borrow().as_ref()?.result.clone());
        let read =
            move || CallResult::parse(unsaved.map(Arc::unwrap_or_clone).or_else(|| store.result(&id))?);
        Some(CallResult { signature: record.signature.clone(), ..blocking::always(read).await? })
    }

    /// Returns the jobs of `caller`, newest first.
    pub async fn list(&self, caller: Option<&str>) -> Vec<JobSummary> {
        let mut ids_to_look_up: Vec<_> = self.in_memory.borrow().keys().cloned().collect();
        let (store, owner) = (self.store.clone(), caller.map(str::to_owned));
        let mut jobs_by_id = HashMap::new();
        for job in blocking::always(move || store.summaries(owner.as_deref())).await {
            // The disk does not say whether a job is still running.
            if job.state == JobState::Running {
                ids_to_look_up.push(job.id);
            } else {
                jobs_by_id.insert(job.id.clone(), job);
            }
        }
        for id in ids_to_look_up {
            if let Some(record) = self.record(&id, caller).await {
                jobs_by_id.insert(id, record.summary);
            }
        }
        let mut jobs: Vec<_> = jobs_by_id.into_values().collect();
        jobs.sort_by(|a, b| (&b.started, &b.id).cmp(&(&a.started, &a.id)));
        jobs
    }

    /// A write that fails is repeated in the background.
    async fn save(&self, job: &Job, result: Option<Arc<JsonText>>) -> io::Result<()> {
        let (store, record) = (self.store.clone(), job.record.borrow().clone());
        let (in_use, ending_saved) = (job.files_in_use.clone(), job.ending_saved.clone());
        let path = store.record_path(&record.summary.id);
        let write = move || {
            store.save(&record, result.as_deref(), &in_use)?;
            if record.summary.state != JobState::Running {
                ending_saved.cancel();
            }
            Ok(())
        };
        self.writes.write(&path, write).await
    }
}
