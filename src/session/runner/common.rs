//! What local and remote servers have in common: the steps from a connection to a ready session, and the reports
//! to the actor.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use actix::{Message, WeakRecipient};
use tokio_util::sync::CancellationToken;

use super::first_listing::{self, FirstListing, Waits};
use super::{offers, sync};
use crate::catalog::Catalog;
use crate::config::Server;
use crate::platform::sandbox::Mechanism;
use crate::process::LaunchContext;
use crate::process::denials::DenialExplainer;
use crate::protocol::{List, ProtocolFamily, ServerNotification};
use crate::session::deps::SessionDeps;
use crate::session::fault::{Fault, FaultKind};
use crate::session::lifecycle::Generation;
use crate::session::ready::{EXPECTED_TOOL_WAIT, Listing, ReadySession};
use crate::session::status::ProcessTree;
use crate::upstream::{self, Connection, Negotiation, RequestError};
use crate::util::clock::{self, show};
use crate::util::secrets::Secrets;
use crate::util::sync::Mutex;

/// A server that runs only to be listed gets this long to register more tools, since it is stopped afterwards.
const MORE_TOOLS_WAIT: Duration = Duration::from_millis(200);
/// A later tool list gets this long, plus three times what the first one took.
const MIN_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for resources and prompts at a server's very first start.
const OTHER_LISTS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Runner {
    pub generation: Generation,
    pub actor: WeakRecipient<Report>,
    pub deps: Arc<SessionDeps>,
    pub server: Arc<Server>,
    pub launch_context: LaunchContext,
    /// The protocol family that worked last time.
    pub last_family: Option<ProtocolFamily>,
    /// Whether the process is started only to have its tools listed.
    pub is_only_listed: bool,
    pub stop: CancellationToken,
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Report {
    pub generation: Generation,
    pub event: RunnerEvent,
}

pub enum RunnerEvent {
    Spawned { pid: u32, tree: ProcessTree, sandbox: Option<Mechanism> },
    Ready(Arc<ReadySession>),
    Lost(Arc<Fault>),
    Reaped,
}

/// What is known before the process starts.
pub(super) struct StartupContext {
    pub began: Instant,
    pub warnings: Vec<String>,
    pub hints: Vec<String>,
    /// A variable that stayed in the program's arguments because it was not set.
    pub unset_variable: Option<String>,
    pub secrets: Arc<Secrets>,
    pub negotiation: Arc<Negotiation>,
    /// Set once a program is spawned in a sandbox.
    pub sandbox: Option<Arc<DenialExplainer>>,
}

/// How one process, or one connection to a remote server, ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Over,
    /// The server refused the handshake, and the start goes on with another offer. No fault has been reported.
    OfferRefused,
}

/// However a runner ends, even by a panic, its actor is told.
impl Drop for Runner {
    fn drop(&mut self) {
        // The lifecycle ignores this unless it still takes the process for alive.
        self.report(RunnerEvent::Lost(Fault::internal()));
        self.report(RunnerEvent::Reaped);
    }
}

impl Runner {
    /// Returns a fault once the start has taken too long.
    pub(super) async fn start_timeout(&self) -> Fault {
        let limit = self.server.supervision.start_timeout;
        clock::expiry(limit).await;
        Fault::start_failed(format!(
            "was not ready within {} (startTimeout)",
            show(limit.unwrap_or_default())
        ))
    }

    /// Does the handshake and lists the tools.
    pub(super) async fn open_session(
        &self,
        connection: &Arc<Connection>,
        startup: &StartupContext,
    ) -> Result<Arc<ReadySession>, RequestError> {
        // A server that was offered no roots must not get a host's, and a host cannot override those of the entry.
        let takes_host_roots = connection.capabilities.has_roots() && self.server.launch.roots.is_none();
        let relay = takes_host_roots.then(|| self.deps.hubs.of(&self.server).roots_relay.clone());
        connection.roots_requests().set_relay(relay);
        let handshake = upstream::handshake(connection, &startup.negotiation, self.last_family).await?;
        let handshake_at = Instant::now();
        let catalogs = &self.deps.catalogs;
        let cached = catalogs.get(&self.server).await;
        let waits = self.waits_for_tools(cached.as_deref());
        let FirstListing { listed, changes_seen, duration } =
            first_listing::list_when_ready(connection, &handshake, waits).await?;
        if let Some(agreement) = startup.negotiation.new_agreement() {
            offers::save(catalogs, &self.server, agreement).await;
        }

        let catalog = catalogs
            .put(
                &self.server,
                Catalog::new(handshake.server_info.clone(), listed.items).with_lifetime(listed.lifetime),
            )
            .await;
        if cached.as_ref().is_some_and(|cached| cached.json() != catalog.json()) {
            self.deps.hubs.of(&self.server).publish(ServerNotification::ListChanged(List::Tools));
        }
        let session = Arc::new(ReadySession {
            server: self.server.clone(),
            cache: self.deps.clone(),
            connection: connection.clone(),
            handshake,
            start_time: startup.began.elapsed(),
            ready_at: SystemTime::now(),
            warnings: startup.warnings.clone(),
            hints: startup.hints.clone(),
            sandbox: startup.sandbox.clone(),
            list_timeout: MIN_LIST_TIMEOUT + duration * 3,
            handshake_at,
            missing_tools: cached.as_ref().map(|cached| missing_tools(cached, &catalog)).unwrap_or_default(),
            listing: tokio::sync::watch::Sender::new(Listing::new(catalog, changes_seen, handshake_at)),
            refresh_limit: Mutex::default(),
            relist_lock: tokio::sync::Mutex::default(),
            notice: Mutex::default(),
            subscribed: tokio::sync::watch::Sender::default(),
            stop_reason: tokio::sync::SetOnce::new(),
        });
        // With the other lists cached too, a pass-through client can be shown everything without another start.
        if cached.is_none_or(|cached| cached.server_info.capabilities.is_null()) {
            let other_lists = async {
                for list in List::BESIDE_TOOLS {
                    let _ = session.list(list).await;
                }
            };
            clock::timeout(OTHER_LISTS_TIMEOUT, other_lists).await;
        }
        connection.roots_requests().set_relay(None);
        Ok(session)
    }

    fn waits_for_tools(&self, cached: Option<&Catalog>) -> Waits {
        // Waiting must not be what makes a start time out.
        let limit = self.server.supervision.start_timeout.map_or(Duration::MAX, |timeout| timeout / 4);
        let expects_tools = cached.is_none_or(|cached| cached.tools().len() > 0);
        Waits {
            for_any_tool: if expects_tools { EXPECTED_TOOL_WAIT.min(limit) } else { Duration::ZERO },
            for_more_tools: if self.is_only_listed { MORE_TOOLS_WAIT.min(limit) } else { Duration::ZERO },
        }
    }

    /// Reports the session as ready and keeps it up to date. Returns a fault if the server stops answering.
    pub(super) async fn serve(&self, session: &Arc<ReadySession>) -> Fault {
        self.deps.metrics.session_started(&self.server.name, session.start_time);
        let hub = self.deps.hubs.of(&self.server);
        *hub.session.lock() = Arc::downgrade(session);
        self.report(RunnerEvent::Ready(session.clone()));
        tokio::select! {
            () = session.connection.wedged(session.list_timeout) => {
                Fault::new(FaultKind::Wedged, "stopped answering: several calls in a row timed out")
            }
            never = sync::keep_in_sync(session, &hub, &self.deps.catalogs) => match never {},
        }
    }

    pub(super) fn report_fault(&self, mut fault: Fault, startup: StartupContext) {
        fault.cause = startup.secrets.redact(&fault.cause).into_owned();
        if fault.kind == FaultKind::StartFailed {
            fault.hints = [startup.warnings, startup.hints].concat();
            fault.unset_variable = startup.unset_variable;
        }
        self.report(RunnerEvent::Lost(Arc::new(fault)));
    }

    pub(super) fn report(&self, event: RunnerEvent) {
        if let Some(actor) = self.actor.upgrade() {
            actor.do_send(Report { generation: self.generation, event });
        }
    }
}

fn missing_tools(earlier: &Catalog, current: &Catalog) -> HashSet<String> {
    earlier.names().filter(|name| current.get(name).is_none()).map(str::to_owned).collect()
}
