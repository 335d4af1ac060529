//! A snapshot of the config files that apply to every caller: the settings, the user's servers and their trust in
//! projects. A new snapshot is made beside the old one, so that reading the files needs no lock.

use std::sync::Arc;

use super::live_settings::LiveSettings;
use super::trust::Trust;
use super::user_file::UserFile;
use super::{Home, Server, Settings};
use crate::platform::files::WatchedFile;

#[derive(Clone)]
pub struct OwnFiles {
    pub live_settings: LiveSettings,
    pub user_file: UserFile,
    pub trust: Trust,
    pub demo: Arc<Server>,
    /// The settings from which the entries took their defaults.
    settings: Arc<Settings>,
    /// `None` until the files have been read.
    watched: Option<Watched>,
}

#[derive(Clone)]
struct Watched {
    settings: WatchedFile,
    servers: WatchedFile,
    trust: WatchedFile,
}

impl OwnFiles {
    /// Makes the snapshot that stands before any file has been read.
    pub fn unread(home: &Home, settings: &Arc<Settings>) -> Self {
        let mut files = Self {
            live_settings: LiveSettings::new(home, settings),
            user_file: UserFile::new(home.servers()),
            trust: Trust::default(),
            demo: Arc::new(Server::demo(settings.supervision)),
            settings: settings.clone(),
            watched: None,
        };
        files.apply_live_settings();
        files
    }

    /// Whether the snapshot still holds, judging each file by `is_unchanged`. The trust in projects does not matter
    /// to a caller without a directory.
    pub fn is_current(&self, needs_trust: bool, is_unchanged: fn(&WatchedFile) -> bool) -> bool {
        let Some(watched) = &self.watched else { return false };
        !self.live_settings.must_retry()
            && !self.user_file.must_retry()
            && is_unchanged(&watched.settings)
            && is_unchanged(&watched.servers)
            && (!needs_trust || is_unchanged(&watched.trust))
    }

    /// Whether the snapshot was made with these very settings, and not before a reload.
    pub fn has_settings(&self, settings: &Arc<Settings>) -> bool {
        Arc::ptr_eq(&self.settings, settings)
    }

    /// Reads the files that have changed. Returns the new snapshot, and whether any definition may differ in it.
    pub fn read_again(&self, home: &Home, settings: &Arc<Settings>) -> (Self, bool) {
        let mut files = self.clone();
        files.watched = Some(Watched {
            settings: WatchedFile::observe(home.settings()),
            servers: WatchedFile::observe(home.servers()),
            trust: WatchedFile::observe(home.trust()),
        });
        let mut has_changed = !self.has_settings(settings);
        if has_changed {
            files.settings = settings.clone();
            files.live_settings = LiveSettings::new(home, settings);
            files.demo = Arc::new(Server::demo(settings.supervision));
            files.user_file.forget_version();
        }
        has_changed |= files.live_settings.refresh();
        has_changed |= files.user_file.refresh(settings);
        if !self.watched.as_ref().is_some_and(|watched| watched.trust.is_unchanged()) {
            files.trust = Trust::load(home).unwrap_or_else(|error| {
                tracing::warn!("{error}");
                Trust::default()
            });
            has_changed = true;
        }
        files.apply_live_settings();
        (files, has_changed)
    }

    fn apply_live_settings(&mut self) {
        for entry in self.user_file.entries.values_mut() {
            self.live_settings.apply_to(entry);
        }
        // The demo can harm nothing, so it follows the last good rule and ignores the error.
        if *self.demo.tool_policy.default_mutating() != self.live_settings.mutating {
            Arc::make_mut(&mut self.demo)
                .tool_policy
                .set_default_mutating(self.live_settings.mutating.clone());
        }
    }
}
