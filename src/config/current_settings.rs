//! The settings that a running daemon goes by, which a reload replaces.

use std::sync::Arc;

use tokio::sync::watch;

use super::Settings;

/// Clones share one value. Whatever follows a reload keeps a clone, and calls [`Self::get`] for each use.
#[derive(Clone)]
pub struct CurrentSettings(watch::Sender<Arc<Settings>>);

impl CurrentSettings {
    pub fn new(settings: Settings) -> Self {
        Self(watch::Sender::new(Arc::new(settings)))
    }

    pub fn get(&self) -> Arc<Settings> {
        self.0.borrow().clone()
    }

    pub fn replace(&self, settings: Arc<Settings>) {
        self.0.send_replace(settings);
    }

    /// Returns a receiver that is told of each later reload.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Settings>> {
        self.0.subscribe()
    }
}
