//! The client of the daemon, for the CLI and the stdio proxy. It connects, starts the daemon if none runs, and
//! sends a request. All of it blocks, because starting an async runtime would slow every command.

mod autostart;
mod failure;
mod foreign;
pub mod http;
pub mod node;
mod older_daemon;
mod reconnect;
mod reply;
pub mod shutdown;
mod stream;
mod timeout;
mod trace_parent;

use std::convert::Infallible;
use std::io::{self, BufRead};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::api::{self, Action, Error, Event, Request};
use crate::config::{self, Home, Settings};
use crate::platform::socket;
use crate::util::json::JsonText;
pub use autostart::run_daemon_launcher;
pub use failure::Failure;
use failure::Target;
use foreign::ForeignReply;
use older_daemon::Needs;
use reconnect::{Presence, RestartWait};
pub use reply::Reply;
use stream::Address;
pub use stream::{Closer, Stream};
pub use timeout::run_with_timeout;

/// How often a daemon is started or waited for, for one request. A daemon may exit before it has read the request.
const MAX_STARTS: usize = 3;
/// How long to read the body of a response that is not the daemon's, which only serves an error message.
const FOREIGN_BODY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    pub home: Home,
    pub settings: Settings,
    /// How long the daemon may send nothing, not even a heartbeat, before it counts as hung.
    pub inactivity_timeout: Duration,
    /// Whether a daemon has answered this process, and no wait for it has failed since. The address is then right.
    has_reached_daemon: Arc<AtomicBool>,
    /// Whether this user's daemon is known to be recent enough for every request.
    is_daemon_recent: Arc<AtomicBool>,
}

impl Client {
    pub fn new(home: Home, settings: Settings) -> Self {
        Self {
            inactivity_timeout: timeout::client_timeout(&settings),
            home,
            settings,
            has_reached_daemon: Arc::default(),
            is_daemon_recent: Arc::default(),
        }
    }

    /// Whether the client talks to the daemon that the setting `url` names, rather than to this user's own.
    pub fn is_remote(&self) -> bool {
        self.settings.url.is_some()
    }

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

    /// Sends a request that the daemon answers at once, and never starts a daemon. The request names no version,
    /// so an older daemon does not exit to make way either.
    pub fn send_if_running(&self, request: Request) -> Result<Reply, Failure> {
        let time_limit = Some(timeout::client_timeout(&self.settings));
        let mut ignore_event = |_| ControlFlow::<Infallible>::Continue(());
        let ControlFlow::Continue(reply) =
            self.exchange(&encode(request), "", time_limit, &mut ignore_event)?;
        Ok(reply)
    }

    /// Works like [`Self::send`], but tries only once, and never starts a daemon.
    pub fn stream_if_running<B>(
        &self,
        request: Request,
        mut on_event: impl FnMut(Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B, Reply>, Failure> {
        self.exchange(&encode(request), "", None, &mut on_event)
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

    /// Whether a request met `failure` because the daemon is finishing its calls before it exits.
    pub fn is_draining(&self, failure: &Failure) -> bool {
        let has_draining_socket = || match self.address() {
            Ok(Address::Socket(path)) => {
                socket::connect(&config::draining_socket(&path), self.inactivity_timeout).is_ok()
            }
            _ => false,
        };
        failure.is_shutting_down() || has_draining_socket()
    }

    /// Turns a failure into the error that a caller sees.
    pub fn explain(&self, failure: &Failure, may_have_effects: bool) -> Error {
        let target = match &self.settings.url {
            Some(url) => Target::Remote(url.clone()),
            None => Target::Own(self.settings.socket_in(&self.home)),
        };
        failure.to_error(&target, self.inactivity_timeout, may_have_effects)
    }

    pub fn connect(&self) -> Result<Stream, Failure> {
        self.address()?
            .connect(self.settings.ca_file.as_deref(), self.inactivity_timeout)
            .map_err(|cause| Failure::while_connecting(cause, self.is_remote()))
    }

    /// Writes one HTTP request and reads the head of the response. A response that this returns is the daemon's.
    pub fn send_http(
        &self,
        mut stream: Stream,
        method_and_path: &str,
        headers: &str,
        body: &str,
    ) -> Result<http::Response<Stream>, Failure> {
        let mut headers = headers.to_owned();
        if let Some(token) = self.token() {
            headers += &format!("authorization: Bearer {}\r\n", token.replace(char::is_control, ""));
        }
        let written =
            http::write_request(&mut stream, method_and_path, self.address()?.host(), &headers, body);
        let write_failure = written.err().map(Failure::while_writing);
        if matches!(write_failure, Some(Failure::Inactive)) {
            return Err(Failure::Inactive);
        }
        // The response is read even after a failed write, since the daemon may refuse a request half way.
        let is_local = stream.is_local();
        match http::read_response(stream) {
            Ok(response) => self.check_sender(response),
            Err(cause) if is_local && socket::proves_request_unread(&cause) => {
                Err(Failure::NotDelivered(cause))
            }
            Err(cause) => Err(write_failure.unwrap_or_else(|| Failure::while_reading(cause))),
        }
    }

    /// The failure for a line in the daemon's response that is neither an event nor a reply.
    pub fn unexpected_line(&self, line: &str) -> Failure {
        Failure::InvalidReply(format!("it has the line `{}`", foreign::excerpt(line, self.token())))
    }

    /// Lets through only the response of a daemon that took the request.
    fn check_sender(&self, mut response: http::Response<Stream>) -> Result<http::Response<Stream>, Failure> {
        if response.head.daemon_version().is_none() {
            response.body.get_mut().stream_mut().set_deadline(Instant::now() + FOREIGN_BODY_TIMEOUT);
            return Err(Failure::Foreign(ForeignReply::read(&response.head, response.body, self.token())));
        }
        if response.head.header(api::RETIRING_HEADER).is_some() {
            return Err(Failure::shutting_down());
        }
        self.has_reached_daemon.store(true, Ordering::Relaxed);
        Ok(response)
    }

    /// Sends an action once, on a new connection. `time_limit` bounds the wait for the whole reply.
    fn exchange<B>(
        &self,
        body: &JsonText,
        headers: &str,
        time_limit: Option<Duration>,
        on_event: &mut impl FnMut(Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B, Reply>, Failure> {
        let mut stream = self.connect()?;
        let started = Instant::now();
        if let Some(limit) = time_limit {
            stream.set_deadline(started + limit);
        }
        let response = self.send_http(stream, "POST /", headers, body.as_str());
        match (response.and_then(|response| self.read_reply(response, on_event)), time_limit) {
            // A socket's timer may run out a little early.
            (Err(Failure::Inactive), Some(limit)) if started.elapsed() + api::HEARTBEAT >= limit => {
                Err(Failure::DeadlineExceeded(limit))
            }
            (outcome, _) => outcome,
        }
    }

    fn read_reply<B>(
        &self,
        response: http::Response<Stream>,
        on_event: &mut impl FnMut(Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B, Reply>, Failure> {
        let daemon_version = response.head.daemon_version().unwrap_or_default();
        for line in response.body.lines() {
            let line = line.map_err(Failure::while_reading)?;
            if !line.starts_with(r#"{"event":"#) {
                let reply =
                    Reply::decode(line, daemon_version).map_err(|line| self.unexpected_line(&line))?;
                if reply.is_unknown_action() {
                    return Err(self.too_old(daemon_version, "this action"));
                }
                return Ok(ControlFlow::Continue(reply));
            }
            if let Some(event) = Event::decode(&line)
                && let ControlFlow::Break(value) = on_event(event)
            {
                return Ok(ControlFlow::Break(value));
            }
        }
        Err(Failure::ConnectionLost)
    }

    fn address(&self) -> Result<Address, Failure> {
        Address::of(&self.home, &self.settings)
            .map_err(|reason| Failure::NotDelivered(io::Error::other(reason)))
    }

    /// The bearer token to send. This user's own daemon knows its owner without one.
    fn token(&self) -> Option<&str> {
        self.settings.token.as_deref().filter(|_| self.is_remote())
    }
}

/// The header line that names this program's version. An older daemon that is idle exits when it reads it.
pub fn version_header() -> String {
    format!("{}: {}\r\n", api::VERSION_HEADER, api::version())
}

/// Every request asks for a stream, whose heartbeats tell a long call from a hung daemon.
fn encode(request: Request) -> JsonText {
    JsonText::of(&Request { stream: true, ..request })
}
