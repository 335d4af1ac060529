//! The life of one session as a pure state machine: `(state, event, now) → effects`. It decides when a process
//! starts and stops, who gets a lease, and when a wait or a call has taken too long. It reads no clock and does
//! no I/O. docs/reliability.md has the diagram.

mod backoff;
mod event;
mod leases;
#[cfg(test)]
mod simulation;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use self::backoff::RestartDelays;
use super::fault::{Fault, FaultKind, StopReason};
use crate::api::SessionState;
use crate::config::Supervision;
use crate::upstream::HttpError;
pub use event::{AcquireKind, Deadlines, Effect, Event, Expiry, Generation, Refusal, Ticket};
use leases::{LeaseKind, Leases};
use state::{Down, State};

#[derive(Debug)]
pub struct Lifecycle {
    supervision: Supervision,
    state: State,
    /// The current process, or the last one.
    generation: Generation,
    /// The callers who wait for a lease, in order of arrival. They are served in that order.
    waiting: VecDeque<Waiter>,
    leases: Leases,
    /// Set while only the tool list is wanted. It is the state to go back to afterwards.
    after_listing: Option<Down>,
    is_draining: bool,
    /// The time of the event that is being handled.
    now: Instant,
    last_used: Instant,
    /// When the last process was told to stop.
    last_terminated: Instant,
    /// How many processes in a row ended before `restart.resetAfter`.
    unstable_runs: u32,
    restart_delays: RestartDelays,
    effects: Vec<Effect>,
}

#[derive(Debug)]
struct Waiter {
    ticket: Ticket,
    kind: AcquireKind,
    since: Instant,
}

impl Lifecycle {
    /// `had_session` is true when this takes over from an actor that died.
    pub fn new(supervision: Supervision, had_session: bool, now: Instant) -> Self {
        Self {
            state: State::Down(if had_session { Down::Dormant } else { Down::Stopped }),
            generation: 0,
            waiting: VecDeque::new(),
            leases: Leases::default(),
            after_listing: None,
            is_draining: false,
            now,
            last_used: now,
            last_terminated: now,
            unstable_runs: 0,
            restart_delays: RestartDelays::new(&supervision.restart),
            effects: Vec::new(),
            supervision,
        }
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Ready(generation) | Event::Lost { generation, .. } | Event::Reaped(generation)
                if generation != self.generation => {}
            Event::Acquire(ticket, kind) => self.on_acquire(ticket, kind),
            Event::Released(ticket) => self.on_released(ticket),
            Event::Suspended(ticket) => self.leases.suspend(ticket, now),
            Event::Resumed(ticket) => self.leases.resume(ticket, now),
            Event::KeepAlive { ticket, lease } => self.leases.keep_alive(ticket, lease, now),
            Event::Used => self.last_used = now,
            Event::Evict => self.on_evict(),
            Event::Stop(ticket) => self.on_stop(ticket),
            Event::AwaitStop(ticket) => self.on_await_stop(ticket),
            Event::Reconfigured(supervision) => self.on_reconfigured(supervision),
            Event::Outdated => self.retire(Down::Restarting),
            Event::Removed => self.on_removed(),
            Event::Draining => self.is_draining = true,
            Event::Ready(_) => self.on_ready(),
            Event::Lost { fault, random, .. } => self.on_lost(fault, random),
            Event::Reaped(_) => self.on_reaped(),
            Event::Tick { last_active } => self.on_tick(last_active),
        }
        self.advance();
        std::mem::take(&mut self.effects)
    }

    /// Returns when the next [`Event::Tick`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        let of_state = match &self.state {
            State::Down(Down::Backoff { until }) => Some(*until),
            State::Ready { .. } => self.idle_deadline(),
            State::Down(_) | State::Starting | State::Stopping { .. } => None,
        };
        let of_waiters = self.waiting.iter().filter_map(|waiter| self.wait_deadline(waiter));
        of_waiters.map(|(due, _)| due).chain(of_state).chain(self.leases.next_deadline()).min()
    }

    pub fn state(&self) -> SessionState {
        self.state.public()
    }

    /// Whether a process runs for someone, or will without a further request.
    pub fn is_wanted(&self) -> bool {
        match &self.state {
            State::Starting | State::Ready { .. } => true,
            State::Down(down) | State::Stopping { then: down, .. } => {
                matches!(down, Down::Backoff { .. } | Down::Restarting) || !self.waiting.is_empty()
            }
        }
    }

    /// Counts the current process's calls, including those that wait for their client.
    pub fn in_flight(&self) -> usize {
        self.leases.calls()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    fn on_acquire(&mut self, ticket: Ticket, kind: AcquireKind) {
        // `start` and `restart` are how a user repairs a session, so no queue limit or delay holds them back.
        let obeys_limits = matches!(kind, AcquireKind::Call(_) | AcquireKind::List);
        if obeys_limits && self.waiting.len() >= self.supervision.max_waiting {
            return self.effects.push(Effect::Refuse(ticket, Refusal::QueueFull));
        }
        if kind == AcquireKind::Restart || (kind == AcquireKind::Start && !self.state().is_active()) {
            self.reset_backoff();
        }
        match self.state.down_mut() {
            None if kind == AcquireKind::Restart => self.terminate(StopReason::Restarted, Down::Restarting),
            None => {}
            Some(down) => match down {
                Down::Failed { until, fault } if obeys_limits && self.now < *until => {
                    let refusal = Refusal::Failed { fault: fault.clone(), retry_in: *until - self.now };
                    return self.effects.push(Effect::Refuse(ticket, refusal));
                }
                Down::Backoff { .. } if obeys_limits => {}
                // A call gets one try: the unstable runs still count, so another fault fails the session again.
                Down::Failed { .. } | Down::Backoff { .. } => *down = Down::Restarting,
                Down::Stopped | Down::Dormant if kind == AcquireKind::List && self.waiting.is_empty() => {
                    self.after_listing = Some(down.clone());
                }
                Down::Stopped => *down = Down::Dormant,
                Down::Dormant | Down::Restarting => {}
            },
        }
        if kind != AcquireKind::List {
            self.after_listing = None;
        }
        self.last_used = self.now;
        self.waiting.push_back(Waiter { ticket, kind, since: self.now });
    }

    fn on_released(&mut self, ticket: Ticket) {
        if !self.leases.release(ticket) {
            self.waiting.retain(|waiter| waiter.ticket != ticket);
        }
        self.last_used = self.now;
    }

    fn on_evict(&mut self) {
        if self.is_in_use() {
            return;
        }
        match &mut self.state {
            State::Ready { .. } => self.terminate(StopReason::Evicted, Down::Dormant),
            State::Down(down @ Down::Backoff { .. }) => *down = Down::Dormant,
            State::Down(_) | State::Starting | State::Stopping { .. } => {}
        }
    }

    fn on_stop(&mut self, ticket: Ticket) {
        self.refuse_all(&Refusal::Stopped);
        self.after_listing = None;
        self.reset_backoff();
        match &mut self.state {
            State::Down(down) => {
                let had_session = !matches!(down, Down::Stopped);
                *down = Down::Stopped;
                self.effects.push(Effect::Stopped { ticket, had_session });
            }
            State::Starting | State::Ready { .. } => {
                self.terminate(StopReason::Stopped, Down::Stopped);
                self.on_await_stop(ticket);
            }
            State::Stopping { then, stops } => {
                *then = Down::Stopped;
                stops.push(ticket);
            }
        }
    }

    fn on_await_stop(&mut self, ticket: Ticket) {
        match &mut self.state {
            State::Stopping { stops, .. } => stops.push(ticket),
            State::Down(_) | State::Starting | State::Ready { .. } => {
                self.effects.push(Effect::Stopped { ticket, had_session: false });
            }
        }
    }

    fn on_reconfigured(&mut self, supervision: Supervision) {
        self.supervision = supervision;
        self.reset_backoff();
        if let Some(down @ (Down::Backoff { .. } | Down::Failed { .. })) = self.state.down_mut() {
            // The restart is due at once, but waits for a tick: the caller who brought the change may be
            // about to ask for a restart too.
            *down = Down::Backoff { until: self.now };
        }
    }

    fn on_removed(&mut self) {
        self.refuse_all(&Refusal::Stopped);
        self.after_listing = None;
        self.retire(Down::Dormant);
        if let Some(down @ (Down::Backoff { .. } | Down::Failed { .. } | Down::Restarting)) =
            self.state.down_mut()
        {
            *down = Down::Dormant;
        }
    }

    fn retire(&mut self, then: Down) {
        match &mut self.state {
            State::Ready { retires_to, .. } => *retires_to = Some(then),
            State::Starting => self.terminate(StopReason::Reconfigured, then),
            State::Down(_) | State::Stopping { .. } => {}
        }
    }

    fn on_ready(&mut self) {
        if matches!(self.state, State::Starting) {
            self.state = State::Ready { since: self.now, retires_to: None };
        }
    }

    fn on_lost(&mut self, fault: Arc<Fault>, random: f64) {
        let then = match self.state {
            State::Starting => self.after_failed_start(&fault, random),
            State::Ready { .. } if fault.kind == FaultKind::Disconnected && self.leases.calls() == 0 => {
                Down::Dormant
            }
            State::Ready { since, .. } => {
                if self.supervision.restart.reset_after.is_some_and(|stable| self.now - since >= stable) {
                    self.reset_backoff();
                } else {
                    self.unstable_runs = self.unstable_runs.saturating_add(1);
                }
                self.back_off_or_fail(&fault, random)
            }
            // The process is already ending, and the first cause stands.
            State::Down(_) | State::Stopping { .. } => return,
        };
        self.terminate(StopReason::Fault(fault), then);
    }

    /// Refuses everyone who waited for the start, and returns the state that follows.
    fn after_failed_start(&mut self, fault: &Arc<Fault>, random: f64) -> Down {
        self.refuse_all(&Refusal::StartFailed(fault.clone()));
        match (&fault.http_refusal, self.after_listing.take()) {
            (Some(HttpError::Throttled(delay)), _) => {
                Down::Failed { until: self.now + *delay, fault: fault.clone() }
            }
            // Nobody asked for the server to run, so it is not restarted.
            (_, Some(before_listing)) => before_listing,
            // Only the user can fix this, so their next call starts the server without backoff.
            (Some(_), None) => Down::Dormant,
            (None, None) if fault.is_sandbox_refusal || fault.lacks_secret => Down::Dormant,
            (None, None) => {
                self.unstable_runs = self.unstable_runs.saturating_add(1);
                self.back_off_or_fail(fault, random)
            }
        }
    }

    fn back_off_or_fail(&mut self, fault: &Arc<Fault>, random: f64) -> Down {
        let policy = self.supervision.restart;
        if self.unstable_runs < policy.attempts {
            return Down::Backoff { until: self.now + self.restart_delays.next(random) };
        }
        self.refuse_all(&Refusal::Failed { fault: fault.clone(), retry_in: policy.max });
        Down::Failed { until: self.now + policy.max, fault: fault.clone() }
    }

    fn on_reaped(&mut self) {
        // A process is always lost or terminated before it is reaped.
        if let State::Stopping { then, stops } = &mut self.state {
            self.effects.extend(stops.drain(..).map(|ticket| Effect::Stopped { ticket, had_session: true }));
            self.state = State::Down(then.clone());
        }
    }

    fn on_tick(&mut self, last_active: Vec<(Ticket, Instant)>) {
        for (ticket, time) in last_active {
            self.leases.record_activity(ticket, time);
        }
        self.leases.expire(self.now, &mut self.effects);

        let is_idle = self.idle_deadline().is_some_and(|deadline| deadline <= self.now);
        match self.state {
            State::Down(Down::Backoff { until }) if until <= self.now => {
                self.state = State::Down(if is_idle { Down::Dormant } else { Down::Restarting });
            }
            State::Ready { .. } if is_idle => {
                self.reset_backoff();
                self.terminate(StopReason::Idle, Down::Dormant);
            }
            _ => self.refuse_overdue_waiters(),
        }
    }

    fn refuse_overdue_waiters(&mut self) {
        for waiter in std::mem::take(&mut self.waiting) {
            match self.wait_deadline(&waiter) {
                Some((due, refusal)) if due <= self.now => {
                    self.effects.push(Effect::Refuse(waiter.ticket, refusal));
                }
                _ => self.waiting.push_back(waiter),
            }
        }
    }

    /// Returns when `waiter` is refused if the state stays as it is, and with what reason. Each stage of a wait
    /// has its own limit, so that a slow start does not use up a call's timeout.
    fn wait_deadline(&self, waiter: &Waiter) -> Option<(Instant, Refusal)> {
        match &self.state {
            // The runner fails a start that takes longer than `startTimeout`.
            State::Starting => None,
            State::Ready { since, retires_to } => {
                let limit = waiter.kind.queue_timeout(&self.supervision)?;
                let refusal = if retires_to.is_some() {
                    Refusal::StillRetiring(limit)
                } else {
                    Refusal::NoFreeSlot(limit)
                };
                Some((waiter.since.max(*since) + limit, refusal))
            }
            State::Down(_) | State::Stopping { .. } => {
                // An orderly stop waits `stopTimeout` twice.
                let limit = self.supervision.start_timeout? + self.supervision.stop_timeout * 2;
                Some((waiter.since.max(self.last_terminated) + limit, Refusal::NotRestarted(limit)))
            }
        }
    }

    /// Does whatever the last event has made possible: a spawn, grants, or the end of a process.
    fn advance(&mut self) {
        match &self.state {
            State::Down(Down::Restarting) => self.spawn(true),
            State::Down(Down::Stopped | Down::Dormant) if !self.waiting.is_empty() => self.spawn(false),
            State::Ready { retires_to: Some(then), .. } => {
                if self.may_retire(then) {
                    self.terminate(StopReason::Reconfigured, then.clone());
                }
            }
            State::Ready { retires_to: None, .. } => {
                self.grant_leases();
                if let Some(then) = self.after_listing.take() {
                    self.terminate(StopReason::Listed, then);
                } else if self.is_draining && self.leases.has_suspended() && self.leases.slots_taken() == 0 {
                    self.terminate(StopReason::Stopped, Down::Dormant);
                }
            }
            State::Down(_) | State::Starting | State::Stopping { .. } => {}
        }
    }

    /// A suspended call keeps an outdated process running only while that holds up nobody.
    fn may_retire(&self, then: &Down) -> bool {
        let is_removed = matches!(then, Down::Dormant);
        let is_urgent = is_removed || self.is_draining || !self.waiting.is_empty();
        self.leases.slots_taken() == 0 && (is_urgent || !self.leases.has_suspended())
    }

    fn grant_leases(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let mut free_slots = self.supervision.max_concurrency.saturating_sub(self.leases.slots_taken());
        self.waiting.retain(|waiter| {
            let kind = match waiter.kind {
                AcquireKind::Call(_) if free_slots == 0 => return true,
                AcquireKind::Call(_) => {
                    free_slots -= 1;
                    LeaseKind::Call
                }
                AcquireKind::Start | AcquireKind::Restart | AcquireKind::List => LeaseKind::Passive,
            };
            self.leases.grant(waiter.ticket, kind, waiter.kind.deadlines(&self.supervision), self.now);
            self.last_used = self.now;
            self.effects.push(Effect::Grant(waiter.ticket));
            false
        });
    }

    fn spawn(&mut self, is_restart: bool) {
        self.generation += 1;
        self.state = State::Starting;
        self.effects.push(Effect::Spawn { generation: self.generation, is_restart });
    }

    fn terminate(&mut self, reason: StopReason, then: Down) {
        self.state = State::Stopping { then, stops: Vec::new() };
        self.last_terminated = self.now;
        self.leases.detach_from_process();
        self.effects.push(Effect::Terminate(self.generation, reason));
    }

    fn refuse_all(&mut self, refusal: &Refusal) {
        for waiter in self.waiting.drain(..) {
            self.effects.push(Effect::Refuse(waiter.ticket, refusal.clone()));
        }
    }

    fn reset_backoff(&mut self) {
        self.unstable_runs = 0;
        self.restart_delays = RestartDelays::new(&self.supervision.restart);
    }

    fn is_in_use(&self) -> bool {
        !self.waiting.is_empty() || self.leases.is_in_use()
    }

    fn idle_deadline(&self) -> Option<Instant> {
        if self.is_in_use() {
            return None;
        }
        Some(self.last_used + self.supervision.idle_timeout?)
    }
}
