//! One process, or one session with a remote server. It tells its actor what happens and decides nothing.

mod follow;
mod local;
mod remote;

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::WeakAddr;
use tokio_util::sync::CancellationToken;

use super::Services;
use super::fault::{Fault, FaultKind};
use super::lifecycle::Generation;
use super::link::{Link, Listing};
use super::session::{News, Report, Session};
use crate::catalog::Catalog;
use crate::clock::{self, show};
use crate::config::Server;
use crate::process::{self, Destination, Origin, Resolved};
use crate::secrets::Secrets;
use crate::sync::Mutex;
use crate::upstream::{self, Connection, Era, Items, List, Offer, RequestError, Terms};

/// For the tool list of a server that did not say it has one.
const UNOFFERED_LIST_PATIENCE: Duration = Duration::from_secs(2);
const LEAST_LIST_PATIENCE: Duration = Duration::from_secs(2);
/// For resources and prompts, at a server's very first start.
const OTHER_LISTS_PATIENCE: Duration = Duration::from_secs(2);

pub struct Run {
    pub generation: Generation,
    pub session: WeakAddr<Session>,
    pub services: Arc<Services>,
    pub server: Arc<Server>,
    pub origin: Origin,
    pub last_era: Option<Era>,
    pub stop: CancellationToken,
}

/// What is known before the process starts.
struct Prelude {
    began: Instant,
    warnings: Vec<String>,
    hints: Vec<String>,
    secrets: Arc<Secrets>,
}

/// However the run ends, a panic included, its session hears of it.
impl Drop for Run {
    fn drop(&mut self) {
        // Ignored unless the session still believes in this process.
        self.report(News::Lost(Fault::internal()));
        self.report(News::Reaped);
    }
}

impl Run {
    /// `turn` outlives session actors, so even a replaced one never has two processes.
    pub async fn carry_out(self, turn: Arc<tokio::sync::Mutex<()>>) {
        let _turn = turn.lock().await;
        let began = Instant::now();
        let mut start_timeout = std::pin::pin!(self.start_timeout());
        let Services { marks, confinement, .. } = &*self.services;
        let resolved = tokio::select! {
            resolved = process::resolve(&self.server, &self.origin, marks, confinement) => resolved.map_err(start_failed),
            fault = &mut start_timeout => Err(fault),
            () = self.stop.cancelled() => return,
        };
        let Resolved { destination, directory, roots, secrets, warnings } = match resolved {
            Ok(resolved) => resolved,
            Err(fault) => return self.report(News::Lost(Arc::new(fault))),
        };
        let board = self.services.boards.of(&self.server);
        let terms = Terms {
            announce: Arc::new(move |bulletin| board.post(bulletin)),
            offer: Offer { directory, roots, sampling: self.server.launch.sampling },
            log: self.services.logs.of_server(&self.server.log(), secrets.clone()),
            max_message_size: self.services.max_message_size,
        };
        let prelude = Prelude { began, warnings, hints: Vec::new(), secrets };
        match destination {
            Destination::Program(program) => self.spawn(*program, terms, prelude, start_timeout).await,
            // Boxed, or every local session would carry the size of its future.
            Destination::Endpoint(endpoint) => {
                Box::pin(self.connect(*endpoint, terms, prelude, start_timeout)).await
            }
        }
    }

    async fn start_timeout(&self) -> Fault {
        let limit = self.server.policy.start_timeout;
        clock::expiry(limit).await;
        start_failed(format!("was not ready within {} (startTimeout)", show(limit.unwrap_or_default())))
    }

    /// Announces the link, and returns if its server stops answering.
    async fn serve(&self, link: &Arc<Link>) -> Fault {
        self.services.metrics.session_started(&self.server.name, link.start_time);
        let board = self.services.boards.of(&self.server);
        *board.link.lock() = Arc::downgrade(link);
        self.report(News::Ready(link.clone()));
        tokio::select! {
            () = link.connection.wedged(link.list_patience) => {
                Fault::new(FaultKind::Wedged, "stopped answering: several calls in a row timed out")
            }
            never = follow::follow(link, &board) => match never {},
        }
    }

    async fn open_link(
        &self,
        connection: &Arc<Connection>,
        prelude: &Prelude,
    ) -> Result<Arc<Link>, RequestError> {
        let greeting = upstream::handshake(connection, self.last_era).await?;
        let changes_seen = *connection.tool_changes().borrow();
        let (listing, began) = (upstream::list(connection, List::Tools), Instant::now());
        let tools = if greeting.offers("tools") {
            listing.await?
        } else {
            // Some servers have tools and forget to say so.
            match tokio::time::timeout(UNOFFERED_LIST_PATIENCE, listing).await {
                Ok(Err(RequestError::Rejected { .. })) | Err(_) => Items::new(),
                Ok(tools) => tools?,
            }
        };
        let list_patience = LEAST_LIST_PATIENCE + began.elapsed() * 3;
        let known = self.services.catalogs.get(&self.server).await;
        let catalog =
            self.services.catalogs.put(&self.server, Catalog::new(greeting.about.clone(), tools)).await;
        if known.as_ref().is_some_and(|known| known.json() != catalog.json()) {
            self.services.boards.of(&self.server).post(upstream::Bulletin::ListChanged(List::Tools));
        }
        let link = Arc::new(Link {
            server: self.server.clone(),
            services: self.services.clone(),
            connection: connection.clone(),
            greeting,
            start_time: prelude.began.elapsed(),
            warnings: prelude.warnings.clone(),
            hints: prelude.hints.clone(),
            list_patience,
            listing: Mutex::new(Listing { catalog, changes_seen }),
            relisting: tokio::sync::Mutex::default(),
            notice: Mutex::default(),
            subscribed: tokio::sync::watch::Sender::default(),
            end: tokio::sync::SetOnce::new(),
            holds: Arc::default(),
        });
        // So that a host can be shown all of it without another start.
        if known.is_none_or(|known| known.about.capabilities.is_null()) {
            let lists = async {
                for list in List::BESIDE_TOOLS {
                    let _ = link.list(list).await;
                }
            };
            let _ = tokio::time::timeout(OTHER_LISTS_PATIENCE, lists).await;
        }
        Ok(link)
    }

    fn lose(&self, mut fault: Fault, prelude: Prelude) {
        fault.cause = prelude.secrets.hide(&fault.cause).into_owned();
        if fault.kind == FaultKind::StartFailed {
            fault.hints = [prelude.warnings, prelude.hints].concat();
        }
        self.report(News::Lost(Arc::new(fault)));
    }

    fn report(&self, news: News) {
        if let Some(session) = self.session.upgrade() {
            session.do_send(Report { generation: self.generation, news });
        }
    }
}

fn start_failed(cause: String) -> Fault {
    Fault::new(FaultKind::StartFailed, cause)
}
