//! Gets a request to a daemon: starts one or waits for one if none answers, and then tries again.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use super::exchange::{Client, encode, version_header};
use super::failure::Failure;
use super::older_daemon::Needs;
use super::reconnect::{Presence, RestartWait};
use super::reply::Reply;
use super::{autostart, timeout, trace_parent};
use crate::api::{Action, Error, Event, Request};

/// How often a daemon is started or waited for, for one request. A daemon may exit before it has read the request.
const MAX_STARTS: usize = 3;

impl Client {
    /// Sends a request, starting the daemon first if none runs. `on_event` gets each event that precedes the
    /// reply, and can break off the request.
    pub fn send<B>(
        &self,
        request: Request,
        mut on_event: impl FnMut(Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B, Reply>, Error> {
        let may_have_effects = request.action.may_have_effects();
        // The daemon answers these two at once. Any other action has deadlines of its own in the daemon.
        let is_immediate = matches!(request.action, Action::Status | Action::Shutdown);
        let time_limit = is_immediate.then(|| timeout::client_timeout(&self.settings));
        let is_shutdown = matches!(request.action, Action::Shutdown);
        let headers = version_header() + &trace_parent::headers();
        let needs = Needs::of(&request.action);
        let body = encode(request);
        let mut attempt = || self.exchange(&body, &headers, time_limit, &mut on_event);
        // Waiting for the next daemon only to shut it down would undo somebody's restart.
        if is_shutdown {
            return attempt().map_err(|failure| self.explain(&failure, may_have_effects));
        }
        self.run_attempts(&needs, may_have_effects, attempt)
    }

    /// Works like [`Self::run_attempts`], for a host's message, which may concern any server.
    pub fn with_autostart<T>(
        &self,
        may_have_effects: bool,
        attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Error> {
        self.run_attempts(&Needs::OF_HOST, may_have_effects, attempt)
    }

    /// Runs `attempt`. If it reaches no daemon, starts one and runs it again. A daemon that is reached by URL cannot be
    /// started, and is waited for instead. A request that a daemon may have acted on is never repeated.
    fn run_attempts<T>(
        &self,
        needs: &Needs,
        may_have_effects: bool,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let mut starts_left = MAX_STARTS;
        let mut wait = None;
        loop {
            match self.check_daemon(needs).and_then(|()| attempt()) {
                Ok(value) => return Ok(value),
                Err(failure) if starts_left > 0 && self.is_remote() && failure.may_be_restart() => {
                    starts_left -= 1;
                    let wait = wait.get_or_insert_with(|| RestartWait::begin(&self.settings));
                    if !wait.until_serving(self.presence_after(&failure), || self.probe()) {
                        self.has_reached_daemon.store(false, Ordering::Relaxed);
                        return Err(self.explain(&failure, may_have_effects));
                    }
                }
                Err(Failure::NotDelivered(_)) if starts_left > 0 && !self.is_remote() => {
                    starts_left -= 1;
                    // A service may still name an older binary.
                    self.is_daemon_recent.store(false, Ordering::Relaxed);
                    autostart::start_daemon(&self.home, &self.settings)?;
                }
                Err(failure) => return Err(self.explain(&failure, may_have_effects)),
            }
        }
    }

    /// Asks for the daemon's health. Unlike the request that waits, this is harmless if an exiting daemon drops it.
    fn probe(&self) -> Presence {
        match self.connect().and_then(|stream| self.send_http(stream, "GET /health", "", "")) {
            Ok(_) => Presence::Serving,
            // A proxy may keep this route to itself, and only the request can then tell.
            Err(Failure::Foreign(reply)) if !reply.is_gateway_error() => Presence::Serving,
            Err(failure) => self.presence_after(&failure),
        }
    }

    fn presence_after(&self, failure: &Failure) -> Presence {
        if self.has_reached_daemon.load(Ordering::Relaxed) || self.is_draining(failure) {
            Presence::Restarting
        } else {
            Presence::Absent
        }
    }
}
