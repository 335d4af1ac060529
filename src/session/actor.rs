//! The actor for one session: it feeds events to the lifecycle and carries out the effects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use actix::WeakRecipient;
use actix::prelude::*;
use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::deps::SessionDeps;
use super::fault::{Fault, FaultKind, StopReason};
use super::lifecycle::{AcquireKind, Effect, Event, Generation, Lifecycle, Ticket};
use super::ready::ReadySession;
use super::runner::{self, Report, Runner, RunnerEvent};
use super::status::SessionShared;
use super::timer::LeaseTimer;
use crate::api::{Error, SessionState};
use crate::config::{self, Server};
use crate::process::LaunchContext;
use crate::protocol::ProtocolFamily;
use crate::util::{clock, text};

pub struct SessionActor {
    supervisor: WeakRecipient<SessionDied>,
    deps: Arc<SessionDeps>,
    shared: Arc<SessionShared>,
    server: Arc<Server>,
    launch_context: LaunchContext,
    lifecycle: Lifecycle,
    process: Option<Process>,
    /// Why the last process that served anyone ended.
    last_stop: Option<StopReason>,
    /// The protocol family that the last process spoke, which the next handshake tries first.
    last_family: Option<ProtocolFamily>,
    pending_acquires: HashMap<Ticket, PendingAcquire>,
    pending_stops: HashMap<Ticket, oneshot::Sender<bool>>,
    lease_timers: HashMap<Ticket, Arc<LeaseTimer>>,
    /// When the next tick is due, and the future that delivers it.
    next_tick: Option<(Instant, SpawnHandle)>,
}

struct Process {
    generation: Generation,
    /// Set once the process is ready.
    session: Option<Arc<ReadySession>>,
    /// Whether a stored secret that the process may hold has changed since it was started.
    has_outdated_secret: bool,
    _stop_on_drop: DropGuard,
}

struct PendingAcquire {
    kind: AcquireKind,
    found_state: SessionState,
    reply: oneshot::Sender<Result<Grant, Error>>,
}

pub struct Grant {
    pub session: Arc<ReadySession>,
    pub timer: Arc<LeaseTimer>,
    /// The state that the session was in when the lease was asked for.
    pub found_state: SessionState,
}

/// What callers and the supervisor ask of a session. [`Event`] describes each one.
#[derive(Message)]
#[rtype(result = "()")]
pub enum Request {
    Acquire {
        ticket: Ticket,
        kind: AcquireKind,
        server: Arc<Server>,
        launch_context: LaunchContext,
        reply: oneshot::Sender<Result<Grant, Error>>,
    },
    Release(Ticket),
    Suspend(Ticket),
    Resume(Ticket),
    KeepAlive {
        ticket: Ticket,
        lease: Ticket,
    },
    Evict,
    /// The config may have changed.
    Reconcile,
    /// A stored secret that the server takes has changed.
    SecretChanged,
    Drain,
    /// The reply comes once the process is gone, and says whether there was a session.
    Stop(Ticket, oneshot::Sender<bool>),
    AwaitStop(Ticket, oneshot::Sender<bool>),
    /// Asks what the last process was started with. There is no reply if that has been forgotten.
    GetLaunchContext(oneshot::Sender<LaunchContext>),
}

/// Tells the supervisor to replace a session's actor.
#[derive(Message)]
#[rtype(result = "()")]
pub struct SessionDied {
    pub server: Arc<Server>,
    pub launch_context: LaunchContext,
}

impl Actor for SessionActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.publish_status();
    }
}

/// A panic in a handler drops the actor without telling actix, so this is the only place to notice it.
impl Drop for SessionActor {
    fn drop(&mut self) {
        if let Some(supervisor) = self.supervisor.upgrade() {
            self.end_process(StopReason::Fault(Fault::internal()));
            supervisor.do_send(SessionDied {
                server: self.server.clone(),
                launch_context: self.launch_context.clone(),
            });
        }
    }
}

impl Handler<Request> for SessionActor {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        let event = match request {
            Request::Acquire { ticket, kind, server, launch_context, reply } => {
                crate::util::testing::panic_if_asked();
                let found_state = self.lifecycle.state();
                self.pending_acquires.insert(ticket, PendingAcquire { kind, found_state, reply });
                self.prepare_for(kind, &server, launch_context, context);
                Event::Acquire(ticket, kind)
            }
            Request::Release(ticket) => {
                self.pending_acquires.remove(&ticket);
                self.lease_timers.remove(&ticket);
                Event::Released(ticket)
            }
            Request::Suspend(ticket) => Event::Suspended(ticket),
            Request::Resume(ticket) => Event::Resumed(ticket),
            Request::KeepAlive { ticket, lease } => Event::KeepAlive { ticket, lease },
            Request::Evict => {
                self.shared.is_being_evicted.store(false, Ordering::Relaxed);
                Event::Evict
            }
            Request::Reconcile => return self.reconcile(context),
            Request::SecretChanged => {
                if let Some(process) = &mut self.process {
                    process.has_outdated_secret = true;
                }
                self.shared.forget_failures(&self.deps.metrics);
                // The old value may explain the recent faults, so they are no reason to wait.
                self.apply(Event::Reconfigured(self.server.supervision), context);
                Event::Outdated
            }
            Request::Drain => Event::Draining,
            Request::Stop(ticket, reply) => {
                self.pending_stops.insert(ticket, reply);
                self.shared.status.lock().unresolved_fault = None;
                Event::Stop(ticket)
            }
            Request::AwaitStop(ticket, reply) => {
                self.pending_stops.insert(ticket, reply);
                Event::AwaitStop(ticket)
            }
            Request::GetLaunchContext(reply) => {
                if self.lifecycle.is_wanted() || !self.launch_context.env.is_empty() {
                    let _ = reply.send(self.launch_context.clone());
                }
                return;
            }
        };
        self.apply(event, context);
    }
}

impl Handler<Report> for SessionActor {
    type Result = ();

    fn handle(&mut self, Report { generation, event }: Report, context: &mut Context<Self>) {
        let event = match event {
            RunnerEvent::Spawned { pid, tree, sandbox } => {
                tracing::info!(server = self.server.log_name(), pid, "started");
                let mut status = self.shared.status.lock();
                status.detail.pid = Some(pid);
                status.detail.sandbox = sandbox.map(|mechanism| mechanism.to_string());
                status.tree = Some(tree);
                return;
            }
            RunnerEvent::Ready(session) => {
                self.adopt_session(generation, session);
                Event::Ready(generation)
            }
            RunnerEvent::Lost(fault) => Event::Lost { generation, fault, random: fastrand::f64() },
            RunnerEvent::Reaped => {
                self.shared.forget_process();
                self.apply(Event::Reaped(generation), context);
                return self.free_memory_if_stopped();
            }
        };
        self.apply(event, context);
    }
}

impl SessionActor {
    /// If this actor replaces one that died, `last_stop` says how the process of that one ended.
    pub fn new(
        supervisor: WeakRecipient<SessionDied>,
        deps: Arc<SessionDeps>,
        shared: Arc<SessionShared>,
        server: Arc<Server>,
        launch_context: LaunchContext,
        last_stop: Option<StopReason>,
    ) -> Self {
        Self {
            lifecycle: Lifecycle::new(server.supervision, last_stop.is_some(), clock::now()),
            supervisor,
            deps,
            shared,
            server,
            launch_context,
            process: None,
            last_stop,
            last_family: None,
            pending_acquires: HashMap::default(),
            pending_stops: HashMap::default(),
            lease_timers: HashMap::default(),
            next_tick: None,
        }
    }

    /// Applies a caller's launch context and server definition, before the lifecycle gets the caller's request.
    fn prepare_for(
        &mut self,
        kind: AcquireKind,
        server: &Arc<Server>,
        launch_context: LaunchContext,
        context: &mut Context<Self>,
    ) {
        let has_lost_directory = self.adopt_launch_context(launch_context, kind);
        if kind == AcquireKind::Start && self.last_stop == Some(StopReason::Stopped) {
            // Whoever stops and then starts a server expects a fresh one, and needs no notice of that.
            self.last_stop = None;
        }
        // The caller's definition is only a hint, since they may have looked it up before an edit.
        if !Arc::ptr_eq(&self.server, server) {
            self.reconcile(context);
        }
        if has_lost_directory {
            // The missing directory explains the recent faults, so they are no reason to wait.
            self.apply(Event::Reconfigured(self.server.supervision), context);
        }
    }

    /// A server starts in the directory, and with the variables, of the caller who asked for it. An automatic
    /// restart keeps that directory, and takes newer variables without losing any. Returns whether the directory
    /// had to change because it is gone.
    fn adopt_launch_context(&mut self, launch_context: LaunchContext, kind: AcquireKind) -> bool {
        let is_active = self.lifecycle.state().is_active();
        let is_gone = !is_active
            && self.launch_context.directory() != launch_context.directory()
            && !self.launch_context.directory().is_dir();
        let starts_afresh = kind == AcquireKind::Restart || (kind == AcquireKind::Start && !is_active);
        if starts_afresh || is_gone || !self.lifecycle.is_wanted() {
            self.launch_context = launch_context;
        } else {
            self.launch_context.env.truncate(1);
            self.launch_context.env.extend(launch_context.env);
        }
        is_gone
    }

    /// Records that the process of `generation` is ready, unless it was told to stop meanwhile.
    fn adopt_session(&mut self, generation: Generation, session: Arc<ReadySession>) {
        let Some(process) = self.process.as_mut().filter(|process| process.generation == generation) else {
            return;
        };
        let protocol = &session.handshake.protocol_version;
        tracing::info!(server = self.server.log_name(), protocol, "ready");

        let mut notices = Vec::new();
        // A remote server that hands out no session id has no state to lose.
        if let Some(reason) = &self.last_stop
            && session.connection.has_state()
        {
            let subject = if self.server.is_remote() { "it" } else { "its previous process" };
            let name = text::printable_name(&self.server.name);
            notices.push(format!("The state of {name} was reset: {subject} {reason}."));
        }
        notices.extend(self.server.warnings.iter().chain(&session.warnings).cloned());
        *session.notice.lock() = (!notices.is_empty()).then(|| notices.join(" "));

        self.shared.status.lock().detail.protocol_version = Some(protocol.clone());
        if self.shared.status.lock().unresolved_fault.take() == Some(FaultKind::StartFailed) {
            self.deps.metrics.forget_latest_failures(&self.server.name);
        }
        self.last_family = Some(session.handshake.family);
        process.session = Some(session);
    }

    /// Takes up the definition that the config has now.
    fn reconcile(&mut self, context: &mut Context<Self>) {
        let current = self.deps.servers.lock().current(&self.server);
        self.shared.is_removed.store(current.is_none(), Ordering::Relaxed);
        let Some(current) = current else { return self.apply(Event::Removed, context) };
        let earlier = std::mem::replace(&mut self.server, current);
        if earlier != self.server {
            self.shared.status.lock().server = self.server.clone();
            if earlier.fingerprint != self.server.fingerprint
                || earlier.supervision != self.server.supervision
            {
                self.shared.forget_failures(&self.deps.metrics);
            }
            self.apply(Event::Reconfigured(self.server.supervision), context);
            if earlier.fingerprint != self.server.fingerprint {
                self.apply(Event::Outdated, context);
            }
        }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        if self.lifecycle.state() != SessionState::Backoff {
            return self.advance_time(context);
        }
        // No caller brings the current definition to an automatic restart.
        let (deps, project) = (self.deps.clone(), self.server.project.clone());
        let reload = async move { config::reload(&deps.servers, project.as_deref()).await };
        context.wait(reload.into_actor(self).map(|(), actor, context| {
            actor.reconcile(context);
            actor.advance_time(context);
        }));
    }

    fn advance_time(&mut self, context: &mut Context<Self>) {
        let now = clock::now();
        if self.deps.hubs.of(&self.server).has_listeners() {
            self.apply_at(Event::Used, now, context);
        }
        let timers = self.lease_timers.iter();
        let last_active = timers.map(|(&ticket, timer)| (ticket, timer.last_active(now))).collect();
        self.apply_at(Event::Tick { last_active }, now, context);
    }

    fn apply(&mut self, event: Event, context: &mut Context<Self>) {
        self.apply_at(event, clock::now(), context);
    }

    fn apply_at(&mut self, event: Event, now: Instant, context: &mut Context<Self>) {
        for effect in self.lifecycle.step(event, now) {
            self.carry_out(effect, now, context);
        }
        self.publish_status();
        self.schedule_tick(context);
    }

    fn carry_out(&mut self, effect: Effect, now: Instant, context: &mut Context<Self>) {
        match effect {
            Effect::Spawn { generation, is_restart } => self.spawn(generation, is_restart, context),
            Effect::Terminate(_, reason) => self.end_process(reason),
            Effect::Grant(ticket) => self.grant(ticket, now),
            Effect::Refuse(ticket, refusal) => {
                if let Some(pending) = self.pending_acquires.remove(&ticket) {
                    let _ = pending.reply.send(Err(refusal.explain(&self.server)));
                }
            }
            Effect::Expire(ticket, expiry) => {
                if let Some(timer) = self.lease_timers.get(&ticket) {
                    timer.expire(expiry);
                }
            }
            Effect::Stopped { ticket, had_session } => {
                if let Some(reply) = self.pending_stops.remove(&ticket) {
                    let _ = reply.send(had_session);
                }
            }
        }
    }

    fn grant(&mut self, ticket: Ticket, now: Instant) {
        let Some(PendingAcquire { kind, found_state, reply }) = self.pending_acquires.remove(&ticket) else {
            return;
        };
        let Some(session) = self.process.as_ref().and_then(|process| process.session.clone()) else { return };
        let timer = Arc::new(LeaseTimer::new(kind.deadlines(&self.server.supervision), now));
        self.lease_timers.insert(ticket, timer.clone());
        let _ = reply.send(Ok(Grant { session, timer, found_state }));
    }

    fn spawn(&mut self, generation: Generation, is_restart: bool, context: &mut Context<Self>) {
        if is_restart {
            self.shared.status.lock().detail.restarts += 1;
            self.deps.metrics.session_restarted(&self.server.name);
        }
        let stop = CancellationToken::new();
        let runner = Runner {
            generation,
            actor: context.address().downgrade().recipient(),
            deps: self.deps.clone(),
            server: self.server.clone(),
            launch_context: self.launch_context.clone(),
            last_family: self.last_family,
            is_only_listed: !is_restart
                && self.pending_acquires.values().all(|it| it.kind == AcquireKind::List),
            stop: stop.clone(),
        };
        // The runner gets a task of its own, because the process must be cleaned up even if the actor dies.
        actix::spawn(runner::run(runner, self.shared.process_lock.clone()));
        self.process = Some(Process {
            generation,
            session: None,
            has_outdated_secret: false,
            _stop_on_drop: stop.drop_guard(),
        });
    }

    fn end_process(&mut self, reason: StopReason) {
        let Some(process) = self.process.take() else { return };
        let reason = match reason {
            StopReason::Reconfigured if process.has_outdated_secret => StopReason::SecretChanged,
            reason => reason,
        };
        let server = self.server.log_name();
        self.deps.metrics.session_stopped(&self.server.name, reason.label());
        self.deps.savings.stopped(&self.server.name);
        if let StopReason::Fault(fault) = &reason {
            tracing::warn!(server, reason = reason.label(), "{reason}");
            self.shared.record_fault(fault);
            if process.session.is_none() {
                // The start may have failed because the server no longer speaks that family.
                self.last_family = None;
            }
        } else {
            tracing::info!(server, reason = reason.label(), "{reason}");
        }
        if let Some(session) = process.session {
            let _ = session.stop_reason.set(reason.clone());
            if reason != StopReason::Listed {
                self.last_stop = Some(reason);
            }
        }
    }

    /// A stopped session may be remembered for long. Its environment is kept only if the status page, which has none to
    /// give, offers to start it.
    fn free_memory_if_stopped(&mut self) {
        if self.lifecycle.state() == SessionState::Stopped && !self.lifecycle.is_wanted() {
            if self.server.tenant.instance.is_some() && self.shared.status.lock().unresolved_fault.is_none() {
                self.launch_context.env = Vec::new();
            }
            self.pending_acquires.shrink_to_fit();
            self.pending_stops.shrink_to_fit();
            self.lease_timers.shrink_to_fit();
        }
    }

    fn publish_status(&self) {
        let state = self.lifecycle.state();
        let detail = &mut self.shared.status.lock().detail;
        if state == SessionState::Failed && detail.state != state {
            tracing::error!(
                server = self.server.log_name(),
                "failed: no more restarts until it is asked for"
            );
        }
        detail.state = state;
        detail.in_flight = self.lifecycle.in_flight();
        detail.waiting = self.lifecycle.waiting();
    }

    /// Nearly every event moves the next deadline later. Letting the tick come early and scheduling it again is
    /// cheaper than moving it each time.
    fn schedule_tick(&mut self, context: &mut Context<Self>) {
        let replaced = match self.lifecycle.deadline() {
            Some(deadline) if self.next_tick.is_none_or(|(due, _)| deadline < due) => {
                let tick = clock::sleep_until(deadline).into_actor(self).map(|(), actor, context| {
                    actor.next_tick = None;
                    actor.tick(context);
                });
                self.next_tick.replace((deadline, context.spawn(tick)))
            }
            // A session without a process must not keep waking the daemon.
            None if self.process.is_none() => self.next_tick.take(),
            Some(_) | None => None,
        };
        if let Some((_, tick)) = replaced {
            context.cancel_future(tick);
        }
    }
}
