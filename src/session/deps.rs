//! The services and settings that all sessions share.

use std::sync::Arc;

use super::subscriptions::SubscriptionHubs;
use crate::accommodations::{Accommodations, AccommodationsByServer};
use crate::catalog::Catalogs;
use crate::config::{CurrentSettings, Server, ServerStore};
use crate::process::{Confinement, RunMarker};
use crate::protocol::{List, ServerNotification};
use crate::telemetry::audit::Audit;
use crate::telemetry::logs::Logs;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::savings::TokenSavings;
use crate::telemetry::traces::Tracer;
use crate::upstream::oauth::Logins;
use crate::util::pending_writes::PendingWrites;
use crate::util::sync::Mutex;

pub struct SessionDeps {
    pub settings: CurrentSettings,
    pub servers: Arc<Mutex<ServerStore>>,
    pub metrics: Arc<Metrics>,
    pub logs: Logs,
    pub tracer: Tracer,
    pub savings: TokenSavings,
    pub catalogs: Catalogs,
    pub logins: Logins,
    pub accommodations: AccommodationsByServer,
    pub pending_writes: PendingWrites,
    pub hubs: SubscriptionHubs,
    /// The port that the daemon itself listens on.
    pub port: u16,
    pub audit: Audit,
    pub confinement: Confinement,
    pub run_marker: RunMarker,
}

impl SessionDeps {
    /// The record of the accommodations that `server` has needed under its current definition.
    pub fn accommodations_of(&self, server: &Server) -> Accommodations {
        self.accommodations.of(server.log_name(), &server.fingerprint)
    }

    /// Brings the cached tools of `server` up to date if it is running and their `ttlMs` is over.
    pub async fn renew_expired_catalog(&self, server: &Server) {
        if let Some(session) = self.hubs.running(server) {
            session.renew_expired_catalog().await;
        }
    }

    /// Brings the cached tools of `server` up to date if it is running. Call this before refusing a request for what
    /// the cache says.
    pub async fn refresh_catalog(&self, server: &Server) {
        if let Some(session) = self.hubs.running(server) {
            session.refreshed_catalog().await;
        }
    }

    /// Lets every caller have the definitions of `server` that have just been approved. No process is restarted.
    pub async fn apply_approval(&self, server: &Server) {
        self.catalogs.reload(server);
        if !server.holds_changes() {
            return;
        }
        for hub in self.hubs.of_all_tenants(server) {
            if let Some(session) = hub.running(server) {
                session.apply_approval().await;
            }
            hub.publish(ServerNotification::ListChanged(List::Tools));
        }
    }

    /// Frees what is held for the servers that the config no longer has.
    pub fn free_removed_servers(&self) {
        let configured = self.servers.lock().all_known_servers();
        self.catalogs.free_all_but(&configured);
        self.savings.configured(configured.iter().map(|server| server.name.clone()).collect());
        self.logins.abandon_all_but(&configured);
    }
}

impl AsRef<Catalogs> for SessionDeps {
    fn as_ref(&self) -> &Catalogs {
        &self.catalogs
    }
}
