//! Lists the tools of servers that were never seen, a few servers at a time. A server that fails or is slow holds up
//! neither the others nor the next command.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use tokio::sync::{Semaphore, watch};

use super::advice::Audience;
use crate::api::{Code, Error, Progress};
use crate::call::CallContext;
use crate::catalog::Catalog;
use crate::config::Server;
use crate::config::servers::{Entries, Entry, Unusable};
use crate::upstream::RequestNotification;
use crate::util::{clock, text};

const CONCURRENT_LISTINGS: usize = 4;
/// A failure is remembered for this long, or every search would start each broken server again.
const FAILURE_LIFETIME: Duration = Duration::from_mins(5);

pub struct Discovery {
    /// The latest listing of each server that needed one, by the server's log name.
    listings: RefCell<HashMap<String, Listing>>,
    slots: Arc<Semaphore>,
}

struct Listing {
    /// The fingerprint of the definition that is being listed.
    fingerprint: String,
    state: watch::Receiver<ListingState>,
}

#[derive(Clone)]
enum ListingState {
    Pending,
    /// The listing goes on, but nobody waits for it any more.
    Overdue,
    Listed(Arc<Catalog>),
    Failed(Error, Instant),
}

impl ListingState {
    /// Whether a later request should share this listing rather than begin a new one.
    fn is_reusable(&self) -> bool {
        match self {
            Self::Pending | Self::Overdue => true,
            // `Busy` comes from a limit of that caller's, and says nothing about the server.
            Self::Failed(error, failed_at) => {
                error.code != Code::Busy && failed_at.elapsed() <= FAILURE_LIFETIME
            }
            Self::Listed(_) => false,
        }
    }
}

pub struct DiscoveredServer {
    pub entry: Entry,
    /// The server's tools, or why they are not known.
    pub catalog: Result<Arc<Catalog>, String>,
}

impl DiscoveredServer {
    pub fn description(&self) -> Option<&str> {
        self.entry.as_ref().ok()?.description.as_deref()
    }

    pub fn is_disabled(&self) -> bool {
        self.entry.as_ref().is_err_and(Unusable::is_disabled)
    }
}

impl Default for Discovery {
    fn default() -> Self {
        Self { listings: RefCell::default(), slots: Arc::new(Semaphore::new(CONCURRENT_LISTINGS)) }
    }
}

impl Discovery {
    /// Finds the tools of each entry, from the cache if it has them. The order of `entries` is kept.
    pub async fn discover(
        &self,
        context: &CallContext,
        entries: Entries,
    ) -> IndexMap<String, DiscoveredServer> {
        let shared = &context.deps.shared;
        join_all(entries.values().flatten().map(|server| shared.renew_expired_catalog(server))).await;
        let mut discovered = IndexMap::new();
        let mut listings = FuturesUnordered::new();
        for (name, entry) in entries {
            let catalog = match &entry {
                Ok(server) => {
                    shared.catalogs.get_visible(server).await.ok_or_else(|| "not listed yet".to_owned())
                }
                Err(Unusable::Invalid(cause)) => Err(format!("bad entry: {cause}")),
                Err(unusable) => Err(unusable.to_string()),
            };
            if let Ok(server) = &entry
                && catalog.is_ok()
                && needs_start_to_renew(context, server)
            {
                // The old list serves this request, and the new one the next.
                self.join_or_begin(context, server);
            }
            if let (Ok(server), Err(_)) = (&entry, &catalog) {
                let (name, server) = (name.clone(), server.clone());
                listings.push(async move { (name, self.list(context, &server).await) });
            }
            discovered.insert(name, DiscoveredServer { entry, catalog });
        }
        if listings.is_empty() {
            return discovered;
        }

        let total = listings.len();
        let sink = context.client.peer().notification_sink();
        let mut has_new_catalog = false;
        for done in 0..total {
            let message = Some("Listing the tools of new servers".to_owned());
            sink(RequestNotification::Progress(Progress {
                progress: done.into(),
                total: Some(total.into()),
                message,
            }));
            if let Some((name, catalog)) = listings.next().await {
                has_new_catalog |= catalog.is_ok();
                discovered[&name].catalog = catalog;
            }
        }
        self.listings.borrow_mut().retain(|_, listing| listing.state.borrow().is_reusable());
        if has_new_catalog {
            let configured = shared.servers.lock().all_known_servers();
            shared.catalogs.delete_unused_files(&configured).await;
        }
        discovered
    }

    /// Does only the part of [`Self::discover`] that renews the lists whose `ttlMs` is over.
    pub async fn renew_expired(&self, context: &CallContext, servers: &[Arc<Server>]) {
        let shared = &context.deps.shared;
        let (running, stopped): (Vec<_>, Vec<_>) =
            servers.iter().partition(|server| shared.hubs.running(server).is_some());
        for server in stopped.into_iter().filter(|server| shared.catalogs.has_expired(server)) {
            self.join_or_begin(context, server);
        }
        join_all(running.into_iter().map(|server| shared.renew_expired_catalog(server))).await;
    }

    /// Brings the cached tools of the server `name` up to date if their `ttlMs` is over, or if they lack `wanted_tool`
    /// and the server is running. If that fails, the old list stays.
    pub async fn update(&self, context: &CallContext, name: &str, wanted_tool: Option<&str>) {
        let shared = &context.deps.shared;
        let Ok(server) = context.resolve(name) else { return };
        let Some(cached) = shared.catalogs.get(&server).await else { return };
        if wanted_tool.is_some_and(|tool| cached.get(tool).is_none()) {
            Box::pin(shared.refresh_catalog(&server)).await;
        } else {
            shared.renew_expired_catalog(&server).await;
        }
        if needs_start_to_renew(context, &server)
            && let Err(cause) = self.list(context, &server).await
        {
            context
                .history
                .add_notice(format!("This list may be out of date: {}.", cause.trim_end_matches('.')));
        }
    }

    pub fn forget_failure(&self, server: &Server) {
        self.listings.borrow_mut().remove(&server.log_name());
    }

    async fn list(&self, context: &CallContext, server: &Arc<Server>) -> Result<Arc<Catalog>, String> {
        let mut state = self.join_or_begin(context, server);
        let state =
            state.wait_for(|state| !matches!(state, ListingState::Pending)).await.map(|state| state.clone());
        match state {
            Ok(ListingState::Listed(catalog)) => Ok(context.deps.shared.catalogs.visible(server, catalog)),
            Ok(ListingState::Failed(error, _)) if error.code == Code::AuthRequired => Err(error.message),
            Ok(ListingState::Failed(error, _)) => {
                context.history.add_notices(Audience::of(context).how_to_forward_variable(&error));
                Err(text::split_first_sentence(&error.message).0.trim_end_matches('.').to_owned())
            }
            Ok(ListingState::Pending | ListingState::Overdue) | Err(_) => Err("still starting".to_owned()),
        }
    }

    fn join_or_begin(&self, context: &CallContext, server: &Arc<Server>) -> watch::Receiver<ListingState> {
        let mut listings = self.listings.borrow_mut();
        if let Some(listing) = listings.get(&server.log_name())
            && listing.fingerprint == server.fingerprint
            && listing.state.borrow().is_reusable()
        {
            return listing.state.clone();
        }
        let (publish, state) = watch::channel(ListingState::Pending);
        listings.insert(
            server.log_name(),
            Listing { fingerprint: server.fingerprint.clone(), state: state.clone() },
        );

        let (deps, launch_context) = (context.deps.clone(), context.launch_context.clone());
        let (server, slots) = (server.clone(), self.slots.clone());
        // The listing goes on if its caller leaves, so that the next command finds the work done.
        actix::spawn(async move {
            let slot = slots.acquire().await;
            let mut probe = std::pin::pin!(deps.sessions.probe(&server, &launch_context));
            let in_time = clock::timeout(deps.settings().listing_wait.0, &mut probe).await;
            drop(slot);
            let outcome = match in_time {
                Some(outcome) => outcome,
                None => {
                    publish.send_replace(ListingState::Overdue);
                    probe.await
                }
            };
            publish.send_replace(match outcome {
                Ok(session) => ListingState::Listed(session.last_catalog()),
                Err(error) => ListingState::Failed(error, Instant::now()),
            });
        });
        state
    }
}

fn needs_start_to_renew(context: &CallContext, server: &Server) -> bool {
    let shared = &context.deps.shared;
    shared.catalogs.has_expired(server) && shared.hubs.running(server).is_none()
}
