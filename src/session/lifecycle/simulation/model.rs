//! What a session must look like from outside, and the checks of each effect against that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::api::SessionState;
use crate::config::Supervision;
use crate::session::fault::StopReason;
use crate::session::lifecycle::{AcquireKind, Deadlines, Effect, Expiry, Generation, Refusal, Ticket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// `waited` is the time in the current stage of the wait.
    Waiting {
        kind: AcquireKind,
        waited: Duration,
    },
    Leased(Lease),
    KeepingAlive(Generation),
    Stopping,
}

/// The model adds up elapsed time, where the lifecycle computes deadlines, so that they share no mistake.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub generation: Generation,
    pub is_call: bool,
    pub deadlines: Deadlines,
    pub running_for: Duration,
    pub inactive_for: Duration,
    pub last_progress: Option<Instant>,
    pub is_suspended: bool,
    pub has_expired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Process {
    None,
    Starting,
    Ready { since: Instant },
    Ending,
}

/// When the next spawn may happen after a fault.
#[derive(Clone, Copy, Debug)]
pub enum RestartWindow {
    Backoff { earliest: Instant, latest: Instant },
    Cooldown { until: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retirement {
    Outdated,
    Removed,
}

pub struct Model {
    pub supervision: Supervision,
    /// The running time, which leaves out freezes.
    pub now: Instant,
    /// Everyone who is owed an answer or holds a lease. Tickets are in order of arrival.
    pub callers: BTreeMap<Ticket, Caller>,
    pub process: Process,
    pub generation: Generation,
    pub last_reaped: Instant,
    pub last_used: Instant,
    pub unstable_runs: u32,
    pub doublings: u32,
    pub restart_window: Option<RestartWindow>,
    /// Whether nothing but a listing has been asked of the current or coming process.
    pub only_lists: bool,
    pub retirement: Option<Retirement>,
    pub is_draining: bool,
}

impl Model {
    pub fn new(supervision: Supervision, now: Instant) -> Self {
        Self {
            supervision,
            now,
            callers: BTreeMap::new(),
            process: Process::None,
            generation: 0,
            last_reaped: now,
            last_used: now,
            unstable_runs: 0,
            doublings: 0,
            restart_window: None,
            only_lists: false,
            retirement: None,
            is_draining: false,
        }
    }

    pub fn tickets_where(&self, is_wanted: impl Fn(&Caller) -> bool) -> Vec<Ticket> {
        self.callers.iter().filter(|(_, caller)| is_wanted(caller)).map(|(ticket, _)| *ticket).collect()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.process, Process::Starting | Process::Ready { .. })
    }

    pub fn waiting(&self) -> usize {
        self.tickets_where(|caller| matches!(caller, Caller::Waiting { .. })).len()
    }

    /// Counts the leases of the running process that `is_counted` accepts.
    pub fn count_leases(&self, is_counted: impl Fn(&Lease) -> bool) -> usize {
        let is_current = |lease: &Lease| self.is_running() && lease.generation == self.generation;
        self.tickets_where(|caller| matches!(caller, Caller::Leased(it) if is_current(it) && is_counted(it)))
            .len()
    }

    fn slots_taken(&self) -> usize {
        self.count_leases(|lease| lease.is_call && !lease.is_suspended)
    }

    fn suspended(&self) -> usize {
        self.count_leases(|lease| lease.is_suspended)
    }

    pub fn is_in_use(&self) -> bool {
        let is_kept_alive = self.is_running()
            && self.callers.values().any(|caller| *caller == Caller::KeepingAlive(self.generation));
        is_kept_alive || self.slots_taken() + self.suspended() + self.waiting() > 0
    }

    pub fn is_idle(&self) -> bool {
        !self.is_in_use()
            && self.supervision.idle_timeout.is_some_and(|idle| self.now >= self.last_used + idle)
    }

    fn must_retire(&self) -> bool {
        let Some(retirement) = self.retirement else { return false };
        let is_urgent = retirement == Retirement::Removed || self.is_draining || self.waiting() > 0;
        self.slots_taken() == 0 && (self.suspended() == 0 || is_urgent)
    }

    fn delays_shutdown(&self) -> bool {
        self.is_draining && self.suspended() > 0 && self.slots_taken() == 0
    }

    /// Returns how long a caller may wait in the current stage.
    fn wait_limit(&self, kind: AcquireKind) -> Option<Duration> {
        let Supervision { start_timeout, stop_timeout, call_timeout, max_call_time, .. } = self.supervision;
        match (self.process, kind) {
            (Process::Starting, _) => None,
            (Process::None | Process::Ending, _) => Some(start_timeout? + stop_timeout * 2),
            (Process::Ready { .. }, AcquireKind::Call(call)) => call.inactivity.or(call.max_duration),
            (Process::Ready { .. }, _) => start_timeout.or(call_timeout).or(max_call_time),
        }
    }

    pub fn reset_backoff(&mut self) {
        self.unstable_runs = 0;
        self.doublings = 0;
        self.restart_window = None;
    }

    /// Moves to a state of the process that begins a new stage of every wait.
    pub fn begin_stage(&mut self, process: Process) {
        self.process = process;
        for caller in self.callers.values_mut() {
            if let Caller::Waiting { waited, .. } = caller {
                *waited = Duration::ZERO;
            }
        }
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now += time;
        for caller in self.callers.values_mut() {
            match caller {
                Caller::Waiting { waited, .. } => *waited += time,
                Caller::Leased(lease) if !lease.is_suspended => {
                    lease.running_for += time;
                    lease.inactive_for += time;
                }
                Caller::Leased(_) | Caller::KeepingAlive(_) | Caller::Stopping => {}
            }
        }
    }

    pub fn expected_state(&self) -> SessionState {
        match (self.process, self.restart_window) {
            (Process::Starting, _) => SessionState::Starting,
            (Process::Ready { .. }, _) => SessionState::Ready,
            (Process::Ending, _) => SessionState::Stopping,
            (Process::None, Some(RestartWindow::Backoff { .. })) => SessionState::Backoff,
            (Process::None, Some(RestartWindow::Cooldown { .. })) => SessionState::Failed,
            (Process::None, None) => SessionState::Stopped,
        }
    }

    /// Checks what must hold after every event.
    pub fn check_invariants(&self) {
        assert!(!self.must_retire(), "an outdated process was left running");
        assert!(!self.delays_shutdown(), "a suspended call delays the shutdown");
        if matches!(self.process, Process::Ready { .. }) {
            assert!(!self.only_lists, "a listing left a server running");
            if self.waiting() > 0 && self.retirement.is_none() {
                assert!(
                    self.slots_taken() >= self.supervision.max_concurrency,
                    "a call waits by a free slot"
                );
            }
        }
    }

    /// Checks what must hold once all ticks that are due have been delivered.
    pub fn check_nothing_is_overdue(&self) {
        if matches!(self.process, Process::Ready { .. }) {
            assert!(!self.is_idle(), "an idle server was left running");
        }
        if let (Process::None, Some(RestartWindow::Backoff { latest, .. })) =
            (self.process, self.restart_window)
        {
            assert!(self.now <= latest, "a restart is overdue");
        }
        let is_within = |time, limit: Option<Duration>| limit.is_none_or(|limit| time < limit);
        for caller in self.callers.values() {
            match *caller {
                Caller::Waiting { kind, waited } => {
                    assert!(is_within(waited, self.wait_limit(kind)), "a wait did not end");
                }
                Caller::Leased(lease) if !lease.has_expired && !lease.is_suspended => {
                    assert!(
                        is_within(lease.inactive_for, lease.deadlines.inactivity),
                        "a silent call runs on"
                    );
                    assert!(
                        is_within(lease.running_for, lease.deadlines.max_duration),
                        "a long call runs on"
                    );
                }
                Caller::Leased(_) | Caller::KeepingAlive(_) | Caller::Stopping => {}
            }
        }
    }

    /// Checks that `effect` is allowed now, and applies it.
    pub fn observe(&mut self, effect: Effect) {
        match effect {
            Effect::Spawn { generation, .. } => self.observe_spawn(generation),
            Effect::Terminate(generation, reason) => {
                assert!(generation == self.generation && self.is_running());
                self.observe_terminate(&reason);
            }
            Effect::Grant(ticket) => self.observe_grant(ticket),
            Effect::Refuse(ticket, refusal) => self.observe_refusal(ticket, &refusal),
            Effect::Expire(ticket, expiry) => self.observe_expiry(ticket, expiry),
            Effect::Stopped { ticket, .. } => {
                assert_eq!(self.callers.remove(&ticket), Some(Caller::Stopping));
                assert_eq!(self.process, Process::None, "stop returned before the process was gone");
            }
        }
    }

    fn observe_spawn(&mut self, generation: Generation) {
        assert_eq!(self.process, Process::None, "two processes in one session");
        assert!(generation > self.generation);
        match self.restart_window.take() {
            Some(RestartWindow::Backoff { earliest, latest }) => {
                assert!(
                    (earliest..=latest.max(self.last_reaped)).contains(&self.now),
                    "a delay out of bounds"
                );
            }
            Some(RestartWindow::Cooldown { until }) => assert!(until <= self.now, "a spawn in the cooldown"),
            None => {}
        }
        self.generation = generation;
        self.begin_stage(Process::Starting);
    }

    fn observe_terminate(&mut self, reason: &StopReason) {
        match reason {
            StopReason::Reconfigured | StopReason::SecretChanged => {
                assert!(self.must_retire(), "a config change cut a call")
            }
            StopReason::Idle => {
                assert!(self.is_idle(), "an idle stop cut a call, or came early");
                self.reset_backoff();
            }
            StopReason::Evicted => assert!(!self.is_in_use(), "a server in use was evicted"),
            StopReason::Stopped => {
                let is_requested = self.callers.values().any(|caller| *caller == Caller::Stopping);
                assert!(is_requested || self.delays_shutdown(), "nobody asked for this stop");
            }
            StopReason::Restarted | StopReason::Listed | StopReason::Fault(_) => {}
        }
        if *reason != StopReason::Reconfigured {
            let only_lists = std::mem::take(&mut self.only_lists);
            assert_eq!(*reason == StopReason::Listed, only_lists, "a listing stopped a server in use");
        }
        self.retirement = None;
        self.begin_stage(Process::Ending);
    }

    fn observe_grant(&mut self, ticket: Ticket) {
        assert!(matches!(self.process, Process::Ready { .. }), "a grant without a ready process");
        assert_eq!(self.retirement, None, "a call went to an outdated process");
        let Some(&Caller::Waiting { kind, .. }) = self.callers.get(&ticket) else {
            panic!("a lease was granted twice, or after its refusal");
        };
        let deadlines = if let AcquireKind::Call(deadlines) = kind {
            let queue = self
                .tickets_where(|caller| matches!(caller, Caller::Waiting { kind: AcquireKind::Call(_), .. }));
            assert_eq!(queue.first(), Some(&ticket), "a call jumped the queue");
            assert!(self.slots_taken() < self.supervision.max_concurrency);
            deadlines
        } else {
            Deadlines {
                inactivity: self.supervision.call_timeout,
                max_duration: self.supervision.max_call_time,
            }
        };
        let lease = Lease {
            generation: self.generation,
            is_call: matches!(kind, AcquireKind::Call(_)),
            deadlines,
            running_for: Duration::ZERO,
            inactive_for: Duration::ZERO,
            last_progress: None,
            is_suspended: false,
            has_expired: false,
        };
        self.callers.insert(ticket, Caller::Leased(lease));
        self.last_used = self.now;
    }

    fn observe_refusal(&mut self, ticket: Ticket, refusal: &Refusal) {
        let Some(Caller::Waiting { kind, waited }) = self.callers.remove(&ticket) else {
            panic!("a caller was answered twice");
        };
        match *refusal {
            Refusal::QueueFull => assert!(self.waiting() >= self.supervision.max_waiting),
            Refusal::Failed { .. } => assert!(
                matches!(self.restart_window, Some(RestartWindow::Cooldown { until }) if self.now < until),
                "a failed server was refused after its cooldown"
            ),
            Refusal::NoFreeSlot(limit) | Refusal::StillRetiring(limit) | Refusal::NotRestarted(limit) => {
                assert_eq!(self.wait_limit(kind), Some(limit));
                assert!(waited >= limit, "a wait was cut short");
                let expected = match (self.process, self.retirement) {
                    (Process::Ready { .. }, None) => Refusal::NoFreeSlot(limit),
                    (Process::Ready { .. }, Some(_)) => Refusal::StillRetiring(limit),
                    _ => Refusal::NotRestarted(limit),
                };
                assert_eq!(*refusal, expected, "a refusal does not say what was waited for");
            }
            Refusal::StartFailed(_) | Refusal::Stopped => {}
        }
    }

    fn observe_expiry(&mut self, ticket: Ticket, expiry: Expiry) {
        let Some(Caller::Leased(lease)) = self.callers.get_mut(&ticket) else {
            panic!("a lease expired that nobody holds");
        };
        assert!(!lease.is_suspended, "a call timed out while it waited for its client");
        assert!(!lease.has_expired, "a lease expired twice");
        let (named, limit, elapsed) = match expiry {
            Expiry::Inactivity(named) => (named, lease.deadlines.inactivity, lease.inactive_for),
            Expiry::MaxDuration(named) => (named, lease.deadlines.max_duration, lease.running_for),
        };
        assert_eq!((limit, elapsed), (Some(named), named), "a lease did not expire exactly on time");
        lease.has_expired = true;
    }
}
