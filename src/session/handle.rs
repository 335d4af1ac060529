//! The entry point to all sessions.

use std::sync::Arc;

use actix::{Actor, Addr};
use tokio::sync::oneshot;

use super::actor::{Request, SessionActor};
use super::deps::SessionDeps;
use super::errors;
use super::lease::{Claim, Lease, next_ticket};
use super::lifecycle::AcquireKind;
use super::ready::ReadySession;
use super::registry::SessionRegistry;
use super::status::{Status, UsageGuard};
use super::supervisor::{Drain, Find, Open, Reconcile, Statuses, Supervisor};
use crate::api::Error;
use crate::config::Server;
use crate::process::LaunchContext;

#[derive(Clone)]
pub struct Sessions {
    supervisor: Addr<Supervisor>,
    registry: Arc<SessionRegistry>,
}

impl Sessions {
    pub fn start(deps: Arc<SessionDeps>) -> Self {
        let registry = Arc::<SessionRegistry>::default();
        Self { supervisor: Supervisor::new(deps, registry.clone()).start(), registry }
    }

    /// Waits for the server to be ready, starting it if need be. Dropping the future leaves the queue.
    pub async fn acquire(
        &self,
        server: &Arc<Server>,
        launch_context: &LaunchContext,
        kind: AcquireKind,
    ) -> Result<Lease, Error> {
        // Nothing was sent yet, so if the actor dies, its replacement can be asked.
        for _ in 0..2 {
            let (actor, usage) = self.open(server, launch_context).await?;
            let claim = Claim::new(actor, usage);
            let (reply, grant) = oneshot::channel();
            claim.send(Request::Acquire {
                ticket: claim.ticket(),
                kind,
                server: server.clone(),
                launch_context: launch_context.clone(),
                reply,
            });
            if let Ok(grant) = grant.await {
                return Ok(Lease::new(grant?, claim));
            }
        }
        Err(errors::actor_died())
    }

    async fn open(
        &self,
        server: &Arc<Server>,
        launch_context: &LaunchContext,
    ) -> Result<(Addr<SessionActor>, UsageGuard), Error> {
        if let Some(running) = self.registry.enter(server) {
            return Ok(running);
        }
        let open = Open { server: server.clone(), launch_context: launch_context.clone() };
        self.supervisor.send(open).await.map_err(|_| errors::supervisor_died())?
    }

    /// Fetches the tool list, starting the server if need be. A process that was started just for that is gone on return.
    pub async fn probe(
        &self,
        server: &Arc<Server>,
        launch_context: &LaunchContext,
    ) -> Result<Arc<ReadySession>, Error> {
        let lease = self.acquire(server, launch_context, AcquireKind::List).await?;
        lease.wait_while_stopping().await;
        Ok(lease.session().clone())
    }

    /// Marks a running server as just used, so that others are evicted before it. This starts nothing.
    pub fn touch(&self, server: &Server) {
        if let Some(entry) = self.registry.get(&server.session_key()) {
            entry.shared.touch();
        }
    }

    /// Returns once the server's whole process tree is gone, with whether the server had a session.
    pub async fn stop(&self, server: &Server) -> bool {
        match self.supervisor.send(Find(server.session_key())).await {
            Ok(Some(actor)) => stop(actor).await,
            Ok(None) | Err(_) => false,
        }
    }

    /// Returns the directory and variables of the session's last process, if they are still known.
    pub async fn last_launch_context(&self, server: &Server) -> Option<LaunchContext> {
        let (reply, launch_context) = oneshot::channel();
        self.registry.get(&server.session_key())?.actor.do_send(Request::GetLaunchContext(reply));
        launch_context.await.ok()
    }

    /// Has every session compare its definition with the config.
    pub async fn reconcile(&self) {
        let _ = self.supervisor.send(Reconcile).await;
    }

    /// Replaces the process of each session that `uses_secret` selects, once its calls in flight have ended. No call
    /// that is made after this reaches the old process.
    pub fn retire_for_secret(&self, uses_secret: impl Fn(&Server) -> bool) {
        for entry in self.registry.entries() {
            let server = entry.shared.status.lock().server.clone();
            if uses_secret(&server) {
                entry.actor.do_send(Request::SecretChanged);
            }
        }
    }

    pub async fn statuses(&self) -> Vec<Status> {
        // Asking the supervisor lets the actors handle what they were sent before this.
        self.supervisor.send(Statuses).await.unwrap_or_else(|_| self.registry.statuses())
    }

    /// Whether sessions can be opened. This is false once the supervisor has died, and after [`Self::close`].
    pub fn is_alive(&self) -> bool {
        self.supervisor.connected() && !self.registry.is_closed()
    }

    /// Begins a shutdown. Calls go on, but a process whose calls all wait for their clients is stopped.
    pub fn begin_drain(&self) {
        self.supervisor.do_send(Drain);
    }

    /// Stops every session, and opens no more.
    pub async fn close(&self) {
        self.registry.close();
        let stops = self.registry.entries().into_iter().map(|entry| stop(entry.actor));
        futures_util::future::join_all(stops).await;
    }
}

async fn stop(actor: Addr<SessionActor>) -> bool {
    let (reply, stopped) = oneshot::channel();
    actor.do_send(Request::Stop(next_ticket(), reply));
    // An actor that dies takes its process with it.
    stopped.await.unwrap_or(true)
}
