//! The supervisor actor: it creates the session actors, evicts idle ones to make room, and replaces one that dies.
//! `actix::Supervisor` would not do, since it restarts an actor that stops but not one that panics.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::prelude::*;

use super::actor::{Request, SessionActor, SessionDied};
use super::deps::SessionDeps;
use super::errors;
use super::eviction::{EvictionPlan, Occupant};
use super::fault::{Fault, StopReason};
use super::registry::{Entry, SessionRegistry};
use super::status::{SessionShared, Status, UsageGuard};
use crate::api::{Error, SessionState};
use crate::config::Server;
use crate::process::LaunchContext;
use crate::util::blocking;
use crate::util::fair_share::Consumer;

/// How often the supervisor looks whether the sessions of removed servers have stopped, while there are any.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Supervisor {
    deps: Arc<SessionDeps>,
    registry: Arc<SessionRegistry>,
    is_draining: bool,
    is_sweep_scheduled: bool,
}

/// Returns the server's session, creating it and making room for it if need be.
#[derive(Message)]
#[rtype(result = "Result<(Addr<SessionActor>, UsageGuard), Error>")]
pub struct Open {
    pub server: Arc<Server>,
    pub launch_context: LaunchContext,
}

/// Returns the session with this key, if there is one.
#[derive(Message)]
#[rtype(result = "Option<Addr<SessionActor>>")]
pub struct Find(pub String);

#[derive(Message)]
#[rtype(result = "Vec<Status>")]
pub struct Statuses;

/// Tells every session that the config may have changed.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Reconcile;

/// Tells every session, present and future, that the daemon is about to exit.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain;

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    pub fn new(deps: Arc<SessionDeps>, registry: Arc<SessionRegistry>) -> Self {
        Self { deps, registry, is_draining: false, is_sweep_scheduled: false }
    }

    /// Returns the server's session, after starting an actor for it if it has none or a dead one.
    fn ensure_actor(
        &self,
        server: Arc<Server>,
        launch_context: LaunchContext,
        context: &Context<Self>,
    ) -> Entry {
        let key = server.session_key();
        // A session may outlast its first caller's limits, and may serve other callers.
        let server = server.with_caller_rules(None);
        let (shared, last_stop) = match self.registry.get(&key) {
            Some(entry) if entry.actor.connected() => return entry,
            Some(entry) => {
                tracing::error!(server = server.log_name(), "its session actor died, and is replaced");
                (entry.shared, Some(StopReason::Fault(Fault::internal())))
            }
            None => {
                self.registry.prune();
                (Arc::new(SessionShared::new(&server)), None)
            }
        };
        let supervisor = context.address().downgrade().recipient();
        let actor = SessionActor::new(
            supervisor,
            self.deps.clone(),
            shared.clone(),
            server,
            launch_context,
            last_stop,
        )
        .start();
        if self.is_draining {
            actor.do_send(Request::Drain);
        }
        let entry = Entry { actor, shared };
        self.registry.insert(key, entry.clone());
        entry
    }

    /// Evicts idle sessions until one more for `requester` fits within each cap. After an error, none was evicted.
    fn make_room(&self, requester: &Consumer) -> Result<(), Error> {
        let settings = self.deps.settings.get();
        let mut entries = self.registry.entries();
        entries.retain(|entry| entry.shared.takes_room());
        let mut plan = EvictionPlan::new(requester, entries.iter().enumerate().map(occupant).collect());
        if requester.caller.is_some() {
            let is_own = |other: &Occupant| other.consumer.caller == requester.caller;
            plan.fit(is_own, settings.max_sessions_per_caller, "max_sessions_per_caller")?;
        }
        let is_of_server = |other: &Occupant| other.consumer.server == requester.server;
        plan.fit(is_of_server, settings.max_sessions_per_server, "max_sessions_per_server")?;
        plan.fit(|_| true, settings.max_sessions, "max_sessions")?;

        for index in plan.evicted {
            entries[index].shared.is_being_evicted.store(true, Ordering::Relaxed);
            entries[index].actor.do_send(Request::Evict);
        }
        Ok(())
    }

    fn schedule_sweep(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_sweep_scheduled, true) {
            context.run_later(SWEEP_INTERVAL, Self::sweep);
        }
    }

    /// Frees the stopped sessions of removed servers, and the metrics of those servers.
    fn sweep(&mut self, context: &mut Context<Self>) {
        self.is_sweep_scheduled = false;
        let mut gone = self.registry.forget_removed();
        if !gone.is_empty() {
            // A server whose scope has changed loses its sessions, but is still there.
            for server in self.deps.servers.lock().all_known_servers() {
                gone.remove(&server.name);
            }
            for name in &gone {
                tracing::info!("forgot the sessions of {name}, which is no longer configured");
            }
            let metrics = self.deps.metrics.clone();
            actix::spawn(blocking::always(move || metrics.forget_servers(&|name| gone.contains(name))));
        }
        if self.registry.has_removed() {
            self.schedule_sweep(context);
        }
    }
}

fn occupant((index, Entry { shared, .. }): (usize, &Entry)) -> Occupant {
    Occupant {
        index,
        consumer: shared.consumer(),
        idle_since: shared.unused_since().filter(|_| shared.state() != SessionState::Starting),
        only_awaits_answers: shared.only_awaits_answers(),
    }
}

impl Handler<Open> for Supervisor {
    type Result = Result<(Addr<SessionActor>, UsageGuard), Error>;

    fn handle(&mut self, Open { server, launch_context }: Open, context: &mut Context<Self>) -> Self::Result {
        if self.registry.is_closed() {
            return Err(errors::shutting_down());
        }
        if self.registry.get(&server.session_key()).is_none_or(|entry| !entry.shared.takes_room()) {
            self.make_room(&Consumer::new(server.tenant.caller.as_deref(), &server.name))?;
        }
        let Entry { actor, shared } = self.ensure_actor(server, launch_context, context);
        Ok((actor, shared.enter()))
    }
}

impl Handler<Find> for Supervisor {
    type Result = Option<Addr<SessionActor>>;

    fn handle(&mut self, Find(key): Find, _: &mut Context<Self>) -> Self::Result {
        crate::util::testing::panic_if_asked();
        self.registry.get(&key).map(|entry| entry.actor)
    }
}

impl Handler<Statuses> for Supervisor {
    type Result = Vec<Status>;

    fn handle(&mut self, _: Statuses, _: &mut Context<Self>) -> Self::Result {
        self.registry.statuses()
    }
}

impl Handler<Reconcile> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Reconcile, context: &mut Context<Self>) {
        for entry in self.registry.entries() {
            entry.actor.do_send(Request::Reconcile);
        }
        self.schedule_sweep(context);
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) {
        self.is_draining = true;
        for entry in self.registry.entries() {
            entry.actor.do_send(Request::Drain);
        }
    }
}

impl Handler<SessionDied> for Supervisor {
    type Result = ();

    fn handle(&mut self, SessionDied { server, launch_context }: SessionDied, context: &mut Context<Self>) {
        if !self.registry.is_closed() && self.registry.get(&server.session_key()).is_some() {
            self.ensure_actor(server, launch_context, context);
        }
    }
}
