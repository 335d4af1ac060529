//! Resource subscriptions and notification fan-out for pass-through clients. A hub outlasts its server's
//! processes, so a subscription does too.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::{broadcast, watch};

use super::ready::ReadySession;
use crate::config::Server;
use crate::protocol::{Level, ServerNotification};
use crate::upstream::RootsRelay;
use crate::util::budget::{Budget, Reservation};
use crate::util::sync::Mutex;

/// A client that falls further behind than this misses some notifications.
const MAX_BACKLOG: usize = 64;
const MAX_URIS_PER_CLIENT: usize = 1024;
/// The memory for the subscriptions of all clients, and for those of one guest.
const MAX_BYTES: usize = 8 << 20;
const MAX_BYTES_PER_GUEST: usize = 2 << 20;
/// What a subscription costs besides its URI, with the copies that a session keeps.
const BYTES_PER_URI: usize = 256;

pub struct SubscriptionHubs {
    /// A hub is freed once neither a client nor a process holds it.
    by_session_key: Mutex<HashMap<String, Weak<SubscriptionHub>>>,
    budget: Budget,
}

impl Default for SubscriptionHubs {
    fn default() -> Self {
        Self { by_session_key: Mutex::default(), budget: Budget::new(MAX_BYTES, MAX_BYTES_PER_GUEST) }
    }
}

impl SubscriptionHubs {
    /// Works like [`SubscriptionHub::running`], and creates no hub.
    pub fn running(&self, server: &Server) -> Option<Arc<ReadySession>> {
        let hub = self.by_session_key.lock().get(&server.session_key())?.upgrade()?;
        hub.running(server)
    }

    /// Returns the hubs of all the sessions of `server`, whichever tenant they are for.
    pub(super) fn of_all_tenants(&self, server: &Server) -> Vec<Arc<SubscriptionHub>> {
        let hubs = self.by_session_key.lock();
        hubs.values().filter_map(Weak::upgrade).filter(|hub| hub.server_name == server.name).collect()
    }

    /// Returns the hub of the server's session, creating it if need be.
    pub fn of(&self, server: &Server) -> Arc<SubscriptionHub> {
        let key = server.session_key();
        let mut hubs = self.by_session_key.lock();
        if let Some(hub) = hubs.get(&key).and_then(Weak::upgrade) {
            return hub;
        }
        hubs.retain(|_, hub| hub.strong_count() > 0);
        let hub = Arc::new(SubscriptionHub::new(server.name.clone(), self.budget.clone()));
        hubs.insert(key, Arc::downgrade(&hub));
        hub
    }
}

pub struct SubscriptionHub {
    server_name: String,
    notifications: broadcast::Sender<ServerNotification>,
    pub(super) subscribers: watch::Sender<Subscribers>,
    /// The latest process that became ready.
    pub(super) session: Mutex<Weak<ReadySession>>,
    budget: Budget,
    pub roots_relay: Arc<RootsRelay>,
}

/// What each client has subscribed to, by the id of its [`SubscriberHandle`].
pub(super) type Subscribers = HashMap<u64, Subscriptions>;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Subscriptions {
    /// The resources that the client has subscribed to.
    pub uris: BTreeSet<String>,
    /// The lowest level of log message that the client wants.
    pub level: Option<Level>,
    /// How many streams the client has open for notifications.
    pub streams: usize,
}

/// One client's membership of a hub. Dropping it ends the client's subscriptions.
pub struct SubscriberHandle {
    pub hub: Arc<SubscriptionHub>,
    id: u64,
    /// The memory of the client's URIs.
    reservation: Mutex<Reservation>,
}

impl SubscriptionHub {
    fn new(server_name: String, budget: Budget) -> Self {
        Self {
            server_name,
            budget,
            notifications: broadcast::Sender::new(MAX_BACKLOG),
            subscribers: watch::Sender::default(),
            session: Mutex::default(),
            roots_relay: Arc::default(),
        }
    }

    pub(super) fn publish(&self, notification: ServerNotification) {
        let _ = self.notifications.send(notification);
    }

    /// Returns a receiver of the notifications that are published from now on.
    pub fn subscribe(&self) -> broadcast::Receiver<ServerNotification> {
        self.notifications.subscribe()
    }

    /// `guest` is the caller who runs the client, or `None` for the owner.
    pub fn join(self: Arc<Self>, guest: Option<&str>) -> SubscriberHandle {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.subscribers.send_modify(|subscribers| {
            subscribers.insert(id, Subscriptions::default());
        });
        SubscriberHandle { reservation: Mutex::new(self.budget.reservation(guest)), hub: self, id }
    }

    /// Returns the session if it runs with the current definition. This starts nothing, and does not count as use.
    pub fn running(&self, server: &Server) -> Option<Arc<ReadySession>> {
        let session = self.session.lock().upgrade()?;
        (session.stop_reason().is_none() && session.server.fingerprint == server.fingerprint)
            .then_some(session)
    }

    /// Whether a client listens for changes of a resource, which a stopped server could not report.
    pub(super) fn has_listeners(&self) -> bool {
        self.subscribers.borrow().values().any(|client| client.streams > 0 && !client.uris.is_empty())
    }
}

impl SubscriberHandle {
    /// Subscribes to a resource. The error is the message for the client.
    pub fn add_uri(&self, uri: &str) -> Result<(), String> {
        if self.read(|wanted| wanted.uris.contains(uri)) == Some(true) {
            return Ok(());
        }
        if self.read(|wanted| wanted.uris.len()) >= Some(MAX_URIS_PER_CLIENT) {
            return Err(format!("A host may have {MAX_URIS_PER_CLIENT} subscriptions."));
        }
        if !self.reservation.lock().try_grow(uri.len() + BYTES_PER_URI) {
            return Err(
                "There is no room for more subscriptions. Unsubscribe from a resource first.".to_owned()
            );
        }
        self.change(|wanted| wanted.uris.extend([uri.to_owned()]));
        Ok(())
    }

    pub fn remove_uri(&self, uri: &str) {
        let mut was_subscribed = false;
        self.change(|wanted| was_subscribed = wanted.uris.remove(uri));
        if was_subscribed {
            self.reservation.lock().shrink(uri.len() + BYTES_PER_URI);
        }
    }

    pub fn change(&self, change: impl FnOnce(&mut Subscriptions)) {
        self.hub.subscribers.send_modify(|subscribers| change(subscribers.entry(self.id).or_default()));
    }

    pub fn read<T>(&self, read: impl FnOnce(&Subscriptions) -> T) -> Option<T> {
        self.hub.subscribers.borrow().get(&self.id).map(read)
    }
}

impl Drop for SubscriberHandle {
    fn drop(&mut self) {
        self.hub.subscribers.send_modify(|subscribers| {
            subscribers.remove(&self.id);
        });
    }
}
