//! Keeps from an older daemon what it would get wrong.
//!
//! A daemon ignores the fields of a request and the keys of the config that it does not know. So when a command relies
//! on a newer one, the client first learns the daemon's version. An unknown action needs no such check, because the
//! daemon refuses it. Both cases end in the same error.

mod config_features;
mod request_features;

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use semver::Version;
use serde::Deserialize;
use serde_json::Value;

use super::exchange::{Client, encode, version_header};
use super::{Failure, shutdown};
use crate::api::{Action, Error, Request};
use crate::config::Home;
use crate::config::servers::{self, Entry, Place};
use crate::platform::files;
use config_features::Servers;

/// The release that added everything that `request_features` and `config_features` name.
const FIRST_WITH_FEATURES: Version = Version::new(1, 1, 0);

/// What one request relies on.
pub(super) struct Needs {
    /// The request's new feature, as an error names it.
    feature: Option<&'static str>,
    /// The servers whose restrictions must hold.
    servers: Servers,
}

impl Needs {
    pub const OF_HOST: Self = Self { feature: None, servers: Servers::All };

    pub fn of(action: &Action) -> Self {
        Self { feature: request_features::new_feature(action), servers: Servers::of(action) }
    }
}

impl Client {
    /// Fails if a daemon runs that is too old for `feature`. This never starts a daemon.
    pub fn require_daemon_with(&self, feature: &str) -> Result<(), Error> {
        self.require_of_running_daemon(|| Some(feature.to_owned()))
    }

    /// Fails if a daemon runs that would ignore a restriction in one of these entries, which are about to be saved.
    /// Connected hosts could use the server at once, and no command would be there to stop them.
    pub fn require_daemon_for_entries<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a str, &'a Value)>,
    ) -> Result<(), Error> {
        let place = Place::ConfigFolder(self.home.config());
        let parse = |name, entry| servers::parse_entry(name, entry, place, &self.settings.supervision);
        self.require_of_running_daemon(|| {
            entries
                .into_iter()
                .find_map(|(name, entry)| config_features::of_entry(name, &parse(name, entry), true))
        })
    }

    /// Works like [`Self::require_daemon_for_entries`], for the servers of a project that is about to be trusted.
    pub fn require_daemon_for_project<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a String, &'a Entry)>,
    ) -> Result<(), Error> {
        self.require_of_running_daemon(|| {
            entries.into_iter().find_map(|(name, entry)| config_features::of_entry(name, entry, true))
        })
    }

    /// Checks the daemon before a request is sent. With a current daemon of this user's, that reads one small file, once.
    pub(super) fn check_daemon(&self, needs: &Needs) -> Result<(), Failure> {
        if self.is_daemon_recent.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut feature = needs.feature.map(str::to_owned);
        if !self.is_remote() && (feature.is_some() || needs.servers != Servers::None) {
            let running = RunningDaemon::read(&self.home);
            if running.as_ref().is_some_and(RunningDaemon::is_recent) {
                self.is_daemon_recent.store(true, Ordering::Relaxed);
                return Ok(());
            }
            let started = running.and_then(|daemon| humantime::parse_rfc3339(&daemon.started).ok());
            feature = feature.or_else(|| config_features::of_config(self, &needs.servers, started));
        }
        feature.map_or(Ok(()), |feature| self.ask_version(&feature))
    }

    fn require_of_running_daemon(&self, find_feature: impl FnOnce() -> Option<String>) -> Result<(), Error> {
        let may_be_older = match RunningDaemon::read(&self.home) {
            Some(daemon) => !daemon.is_recent(),
            None => shutdown::daemon_process(&self.home).is_some(),
        };
        match may_be_older.then(find_feature).flatten().map(|feature| self.ask_version(&feature)) {
            None | Some(Ok(()) | Err(Failure::NotDelivered(_))) => Ok(()),
            Some(Err(failure)) => Err(self.explain(&failure, false)),
        }
    }

    /// Asks with an action that every release has and every role may use. An idle daemon makes way when it reads the
    /// question, and the failure is then [`Failure::NotDelivered`].
    fn ask_version(&self, feature: &str) -> Result<(), Failure> {
        let body = encode(Request::new(Action::List));
        let time_limit = Some(super::timeout::client_timeout(&self.settings));
        let mut ignore_event = |_| ControlFlow::<Infallible>::Continue(());
        let ControlFlow::Continue(reply) = self
            .exchange(&body, &version_header(), time_limit, &mut ignore_event)
            .map_err(Failure::before_sending)?;
        if is_recent(&reply.daemon_version) {
            Ok(())
        } else {
            Err(self.too_old(&reply.daemon_version, feature))
        }
    }
}

/// What `session.json` says about the daemon itself.
#[derive(Deserialize)]
struct RunningDaemon {
    started: String,
    /// Release 1.0.0 does not write this.
    version: Option<String>,
}

impl RunningDaemon {
    fn read(home: &Home) -> Option<Self> {
        serde_json::from_slice(&files::read_bounded(&home.session(), 4096).ok()?).ok()
    }

    fn is_recent(&self) -> bool {
        self.version.as_deref().is_some_and(is_recent)
    }
}

fn is_recent(version: &str) -> bool {
    Version::parse(version).is_ok_and(|version| version >= FIRST_WITH_FEATURES)
}
