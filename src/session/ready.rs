//! A server that has finished its handshake: its connection, and what is known about it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{SetOnce, watch};

use super::fault::{Fault, StopReason};
use crate::accommodations::Accommodation;
use crate::catalog::{Catalog, Catalogs};
use crate::config::Server;
use crate::process::denials::DenialExplainer;
use crate::protocol::{Items, List, METHOD_NOT_FOUND};
use crate::upstream::{self, Connection, Handshake, RequestError};
use crate::util::clock;
use crate::util::json::JsonText;
use crate::util::sync::Mutex;

/// How long to wait for the reason of a stop. The connection may break a moment before the session learns why.
const STOP_REASON_TIMEOUT: Duration = Duration::from_secs(3);
/// For this long after the handshake, a call waits for its tool to be registered.
const LATE_TOOL_WAIT: Duration = Duration::from_secs(1);
/// This takes the place of [`LATE_TOOL_WAIT`] for tools that the server is expected to have.
pub(super) const EXPECTED_TOOL_WAIT: Duration = Duration::from_secs(3);
/// A shorter `ttlMs` counts as this long, or a server that sends 0 would be listed for every search.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// How long a request waits for a listing that runs in the background, before it makes do with the last one.
const BACKGROUND_LISTING_WAIT: Duration = Duration::from_millis(500);
/// Refused requests may cause this many listings at once, and after that one in each [`REFRESH_INTERVAL`].
const REFRESH_BURST: u32 = 8;
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct ReadySession {
    pub(super) server: Arc<Server>,
    /// The daemon's cache of catalogs, which gets every list that is read.
    pub(super) cache: Arc<dyn AsRef<Catalogs> + Send + Sync>,
    pub connection: Arc<Connection>,
    pub handshake: Handshake,
    /// How long the start took.
    pub start_time: Duration,
    /// When the start ended, for traces.
    pub ready_at: SystemTime,
    /// Warnings about the server's definition, for its first caller.
    pub warnings: Vec<String>,
    /// Things that might have kept the server from starting, for `doctor`.
    pub hints: Vec<String>,
    /// Set if the process runs in a sandbox.
    pub sandbox: Option<Arc<DenialExplainer>>,
    /// How long to wait for the tool list. It is generous, given how long the list took at the start.
    pub(super) list_timeout: Duration,
    pub(super) listing: watch::Sender<Listing>,
    pub(super) handshake_at: Instant,
    /// The tools that the server had in its previous run, and did not list at this start.
    pub(super) missing_tools: HashSet<String>,
    pub(super) refresh_limit: Mutex<RefreshLimit>,
    /// Held while the tools are listed again, so that concurrent callers share one listing.
    pub(super) relist_lock: tokio::sync::Mutex<()>,
    /// The notice for the first caller to be answered: why the previous process ended, and any warnings.
    pub(super) notice: Mutex<Option<String>>,
    /// The resources that clients have subscribed to, each with the server's answer to the subscription.
    pub(super) subscribed: watch::Sender<BTreeMap<String, Result<(), RequestError>>>,
    /// Set once the process was told to stop, or was lost.
    pub(super) stop_reason: SetOnce<StopReason>,
}

pub(super) struct Listing {
    catalog: Arc<Catalog>,
    /// How many changes the server had announced before it was asked for this list.
    changes_seen: u64,
    /// The server was asked for this list no earlier than this.
    asked_at: Instant,
    expires_at: Option<Instant>,
}

impl Listing {
    pub fn new(catalog: Arc<Catalog>, changes_seen: u64, asked_at: Instant) -> Self {
        let expires_at =
            catalog.lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime.max(MIN_LIFETIME)));
        Self { catalog, changes_seen, asked_at, expires_at }
    }
}

/// A token bucket, which keeps misspelt calls from flooding a server with listings.
#[derive(Default)]
pub(super) struct RefreshLimit {
    /// When the bucket will be full again.
    full_at: Option<Instant>,
}

impl RefreshLimit {
    fn try_take(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + REFRESH_INTERVAL;
        let has_room = full_at <= now + REFRESH_INTERVAL * REFRESH_BURST;
        if has_room {
            self.full_at = Some(full_at);
        }
        has_room
    }
}

impl ReadySession {
    /// Returns the named caller whom the process was started for, if any.
    pub fn caller(&self) -> Option<&str> {
        self.server.tenant.caller.as_deref()
    }

    /// Returns the tools, after listing them again if the server has announced a change or their `ttlMs` is over.
    pub async fn catalog(&self) -> Arc<Catalog> {
        self.renew_expired_catalog().await;
        self.relist_if_changed().await;
        self.last_catalog()
    }

    /// Returns the tools. If `tool` is missing, they are listed again first, and a server that has just started gets
    /// some time to register it.
    pub async fn catalog_with(&self, tool: &str) -> Arc<Catalog> {
        let catalog = self.last_catalog();
        if catalog.get(tool).is_some() {
            return catalog;
        }
        // Boxed, or every call's future would carry the size of a listing.
        if !is_listed(&*Box::pin(self.refreshed_catalog()).await, tool) {
            Box::pin(self.wait_for_late_tool(tool)).await;
        }
        self.last_catalog()
    }

    /// Returns the tools after listing them again, since not every server announces changes. Concurrent callers share
    /// one listing. Beyond the limit on refreshes, this returns the last list, which is then about a second old at most.
    pub async fn refreshed_catalog(&self) -> Arc<Catalog> {
        let wanted_at = Instant::now();
        let is_needed = |listing: &Listing| {
            listing.asked_at < wanted_at && self.refresh_limit.lock().try_take(Instant::now())
        };
        let changes = self.tool_changes();
        if !self.relist_if(is_needed).await {
            self.wait_for_listing_of(changes).await;
        }
        self.last_catalog()
    }

    /// Has the tools listed again if their `ttlMs` is over. The runner does that, so a slow listing is not wasted when
    /// this stops waiting for it.
    pub(super) async fn renew_expired_catalog(&self) {
        let now = Instant::now();
        if self.listing.borrow().expires_at.is_some_and(|expires_at| expires_at <= now) {
            self.listing.send_modify(|listing| listing.expires_at = Some(now + MIN_LIFETIME));
            self.connection.invalidate_tools();
            self.wait_for_listing_of(self.tool_changes()).await;
        }
    }

    /// Whether the server has announced a change of its tools since it was last asked for them.
    pub fn has_unlisted_change(&self) -> bool {
        self.listing.borrow().changes_seen < self.tool_changes()
    }

    /// Lists the tools as they are after the changes announced so far. Returns false if that fails.
    pub async fn list_announced_changes(&self) -> bool {
        let announced = self.tool_changes();
        self.relist_if(|listing| listing.changes_seen < announced).await;
        self.listing.borrow().changes_seen >= announced
    }

    /// Compares the last listing with the pins again, without asking the server.
    pub(super) async fn apply_approval(&self) {
        let _lock = self.relist_lock.lock().await;
        let catalog = self.store((*self.last_catalog()).clone()).await;
        self.listing.send_modify(|listing| listing.catalog = catalog);
    }

    pub(super) async fn relist_if_changed(&self) {
        let has_changed = |listing: &Listing| listing.changes_seen != self.tool_changes();
        if has_changed(&self.listing.borrow()) {
            Box::pin(self.relist_if(has_changed)).await;
        }
    }

    /// Waits for any other listing to end, and then lists the tools if `is_needed`. If that fails or takes too long,
    /// the last list stays. Returns false if no listing was needed.
    async fn relist_if(&self, is_needed: impl FnOnce(&Listing) -> bool) -> bool {
        let relist = async {
            let _lock = self.relist_lock.lock().await;
            if !is_needed(&self.listing.borrow()) {
                return false;
            }
            let (changes_seen, asked_at) = (self.tool_changes(), Instant::now());
            if let Ok(listed) = upstream::list(&self.connection, List::Tools).await {
                let catalog = self
                    .store(
                        Catalog::new(self.handshake.server_info.clone(), listed.items)
                            .with_lifetime(listed.lifetime),
                    )
                    .await;
                self.listing.send_replace(Listing::new(catalog, changes_seen, asked_at));
            }
            true
        };
        clock::timeout(self.list_timeout, relist).await.unwrap_or(true)
    }

    /// Waits briefly for the runner to list the tools as they are after this many announced changes.
    async fn wait_for_listing_of(&self, changes: u64) {
        self.wait_for_listing(BACKGROUND_LISTING_WAIT, |listing| listing.changes_seen >= changes).await;
    }

    async fn wait_for_late_tool(&self, tool: &str) {
        let wait = if self.missing_tools.contains(tool) { EXPECTED_TOOL_WAIT } else { LATE_TOOL_WAIT };
        let time_left = wait.saturating_sub(self.handshake_at.elapsed());
        if self.handshake.server_info.capabilities["tools"]["listChanged"] == true
            && !time_left.is_zero()
            && self.wait_for_listing(time_left, |listing| is_listed(&listing.catalog, tool)).await
        {
            self.connection.accommodations().record(Accommodation::LateTools);
        }
    }

    /// Returns whether a listing that `is_awaited` came within `timeout`.
    async fn wait_for_listing(&self, timeout: Duration, is_awaited: impl FnMut(&Listing) -> bool) -> bool {
        let mut listings = self.listing.subscribe();
        tokio::select! {
            biased;
            _ = listings.wait_for(is_awaited) => true,
            _ = self.stop_reason.wait() => false,
            () = tokio::time::sleep(timeout) => false,
        }
    }

    fn tool_changes(&self) -> u64 {
        *self.connection.tool_changes().borrow()
    }

    async fn store(&self, catalog: Catalog) -> Arc<Catalog> {
        (*self.cache).as_ref().put(&self.server, catalog).await
    }

    /// Lists resources, templates or prompts, and caches the list. The caller sets the deadline.
    pub async fn list(&self, list: List) -> Result<Items, RequestError> {
        // Some older servers exit when they are asked for something that they lack.
        if !self.handshake.offers(list.capability()) {
            return Ok(Items::new());
        }
        let items = match upstream::list(&self.connection, list).await {
            Err(RequestError::Rejected { code: METHOD_NOT_FOUND, .. }) => Items::new(),
            listed => listed?.items,
        };
        let catalogs = (*self.cache).as_ref();
        catalogs.put_list(&self.server, &self.last_catalog(), list, JsonText::array(items.values())).await;
        Ok(items)
    }

    /// Waits for the server's answer to the subscription to `uri`, which a subscriber must have asked for.
    pub async fn subscription(&self, uri: &str) -> Result<(), RequestError> {
        let mut subscribed = self.subscribed.subscribe();
        tokio::select! {
            Ok(answers) = subscribed.wait_for(|answers| answers.contains_key(uri)) => answers[uri].clone(),
            _ = self.stop_reason.wait() => Err(RequestError::NotSent),
        }
    }

    /// Returns the tools as they were last listed, without asking the server.
    pub fn last_catalog(&self) -> Arc<Catalog> {
        self.listing.borrow().catalog.clone()
    }

    pub fn take_notice(&self) -> Option<String> {
        self.notice.lock().take()
    }

    /// Returns why the process ended, if it has.
    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.stop_reason.get()
    }

    /// Waits to learn why the process ended. Call this only after its connection has ended.
    pub async fn wait_for_stop_reason(&self) -> StopReason {
        match clock::timeout(STOP_REASON_TIMEOUT, self.stop_reason.wait()).await {
            Some(reason) => reason.clone(),
            None => StopReason::Fault(Fault::internal()),
        }
    }
}

/// Whether the server lists `tool`, even if it is held.
fn is_listed(catalog: &Catalog, tool: &str) -> bool {
    catalog.get(tool).is_some() || catalog.is_held(tool)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refreshes_come_in_one_burst_and_then_one_in_each_interval() {
        let (mut limit, start) = (RefreshLimit::default(), Instant::now());
        let allowed_after = |intervals: u32| {
            (0..100).filter(|_| limit.try_take(start + REFRESH_INTERVAL * intervals)).count()
        };
        assert_eq!([0, 0, 1, 3, 100].map(allowed_after), [8, 0, 1, 2, 8]);
    }
}
