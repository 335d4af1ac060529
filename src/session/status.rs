//! What is known of a session from outside its actor.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use super::fault::{Fault, FaultKind};
use crate::api::{SessionDetail, SessionState};
use crate::config::Server;
use crate::telemetry::metrics::{CpuMeter, Metrics};
use crate::util::clock;
use crate::util::fair_share::Consumer;
use crate::util::sync::Mutex;

/// The part of a session that outlives its actor.
pub struct SessionShared {
    /// This is read without asking the actor, so that a status request never waits for a session.
    pub status: Mutex<Status>,
    /// Held for as long as any process of the server's tree runs.
    pub process_lock: Arc<tokio::sync::Mutex<()>>,
    /// How many usage guards exist. A caller is counted here before the actor gets their request.
    users: AtomicUsize,
    /// How many of those guards belong to calls that wait for an answer.
    suspended_users: AtomicUsize,
    last_used: Mutex<Instant>,
    /// Whether the actor was told to make room, and has not yet acted on that.
    pub is_being_evicted: AtomicBool,
    /// Whether the config no longer has the server, so that the session can be forgotten once it has stopped.
    pub is_removed: AtomicBool,
}

#[derive(Clone)]
pub struct Status {
    pub detail: SessionDetail,
    pub server: Arc<Server>,
    pub tree: Option<ProcessTree>,
    /// The kind of the last fault, until the server runs again, is stopped on request, or is redefined. A session
    /// that is stopped and has one is down, and not merely idle.
    pub unresolved_fault: Option<FaultKind>,
}

/// What is needed to measure the memory and CPU time of a server's processes.
#[derive(Clone)]
pub struct ProcessTree {
    /// The process that all the others descend from.
    pub anchor: u32,
    pub cpu: Arc<CpuMeter>,
}

/// Keeps the supervisor from choosing a session for eviction, until it is dropped.
pub struct UsageGuard(Arc<SessionShared>);

impl Status {
    /// Whether the session ended in a fault, and nothing will restart it. A remote server may close an idle
    /// connection at any time, so that does not count.
    pub fn is_down(&self) -> bool {
        self.detail.state == SessionState::Stopped
            && self.unresolved_fault.is_some_and(|kind| kind != FaultKind::Disconnected)
    }

    /// Returns the status as a caller in `cwd` sees it. A project's session has its plain name inside that
    /// project, and is hidden elsewhere.
    pub fn seen_from(mut self, cwd: Option<&Path>) -> Option<Self> {
        if let Some(root) = &self.server.project {
            if !cwd?.starts_with(root) {
                return None;
            }
            self.detail.name = self.server.unqualified_name().to_owned();
        }
        Some(self)
    }
}

impl SessionShared {
    pub fn new(server: &Arc<Server>) -> Self {
        let detail = SessionDetail {
            name: server.name.clone(),
            caller: server.tenant.caller.clone(),
            instance: server.tenant.instance.clone(),
            project: server.tenant.directory.as_ref().map(|root| root.display().to_string()),
            ..SessionDetail::default()
        };
        Self {
            status: Mutex::new(Status { detail, server: server.clone(), tree: None, unresolved_fault: None }),
            process_lock: Arc::default(),
            users: AtomicUsize::new(0),
            suspended_users: AtomicUsize::new(0),
            last_used: Mutex::new(Instant::now()),
            is_being_evicted: AtomicBool::new(false),
            is_removed: AtomicBool::new(false),
        }
    }

    pub fn forget_process(&self) {
        let mut status = self.status.lock();
        status.detail.pid = None;
        status.detail.sandbox = None;
        status.tree = None;
    }

    pub fn record_fault(&self, fault: &Fault) {
        self.forget_process();
        let mut status = self.status.lock();
        status.detail.last_error = Some(fault.cause.clone());
        status.detail.last_error_at = Some(clock::format_rfc3339(SystemTime::now()));
        status.detail.stderr = (!fault.stderr.is_empty()).then(|| fault.stderr.clone());
        status.unresolved_fault = Some(fault.kind);
    }

    /// Forgets the last error and the failed calls, which say nothing about a new definition or a new secret.
    pub fn forget_failures(&self, metrics: &Metrics) {
        let mut status = self.status.lock();
        metrics.forget_latest_failures(&status.server.name);
        status.detail.last_error = None;
        status.detail.last_error_at = None;
        status.detail.stderr = None;
        status.unresolved_fault = None;
    }

    pub fn enter(self: &Arc<Self>) -> UsageGuard {
        self.users.fetch_add(1, Ordering::Relaxed);
        UsageGuard(self.clone())
    }

    /// Moves the session to the back of the order of eviction.
    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    pub fn state(&self) -> SessionState {
        self.status.lock().detail.state
    }

    /// Whether the session counts toward `max_sessions`: it has a process, or will have one without a further
    /// request.
    pub fn takes_room(&self) -> bool {
        let is_up = self.state().is_active() || self.state() == SessionState::Backoff;
        self.users.load(Ordering::Relaxed) > 0 || (is_up && !self.is_being_evicted.load(Ordering::Relaxed))
    }

    /// Whether the session is used only by calls that wait for an answer.
    pub fn only_awaits_answers(&self) -> bool {
        let users = self.users.load(Ordering::Relaxed);
        users > 0 && users == self.suspended_users.load(Ordering::Relaxed)
    }

    /// Whether the session has no process, and gets none without a further request.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state(), SessionState::Stopped | SessionState::Failed) && self.unused_since().is_some()
    }

    pub fn consumer(&self) -> Consumer {
        let detail = &self.status.lock().detail;
        Consumer::new(detail.caller.as_deref(), &detail.name)
    }

    /// Returns when the session was last used, or `None` while someone uses it.
    pub fn unused_since(&self) -> Option<Instant> {
        (self.users.load(Ordering::Relaxed) == 0).then(|| *self.last_used.lock())
    }
}

impl UsageGuard {
    /// Counts this guard's call as waiting for an answer, until [`Self::resume`].
    pub fn suspend(&self) {
        self.0.suspended_users.fetch_add(1, Ordering::Relaxed);
    }

    pub fn resume(&self) {
        self.0.suspended_users.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Clone for UsageGuard {
    fn clone(&self) -> Self {
        self.0.enter()
    }
}

impl Drop for UsageGuard {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Ordering::Relaxed);
        self.0.touch();
    }
}
