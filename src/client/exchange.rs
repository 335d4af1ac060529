//! The client, and one exchange of it with a daemon. Nothing here starts a daemon or repeats a request.

use std::convert::Infallible;
use std::io::{self, BufRead};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::failure::{Failure, Target};
use super::foreign::{self, ForeignReply};
use super::reply::Reply;
use super::stream::{Address, Stream};
use super::{http, timeout};
use crate::api::{self, Code, Error, Event, Request};
use crate::config::{self, Home, Settings};
use crate::platform::socket;
use crate::util::json::JsonText;
use crate::util::text;

/// How long to read the body of a response that is not the daemon's, which only serves an error message.
const FOREIGN_BODY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    pub home: Home,
    pub settings: Settings,
    /// How long the daemon may send nothing, not even a heartbeat, before it counts as hung.
    pub inactivity_timeout: Duration,
    /// Whether a daemon has answered this process, and no wait for it has failed since. The address is then right.
    pub(super) has_reached_daemon: Arc<AtomicBool>,
    /// Whether this user's daemon is known to be recent enough for every request.
    pub(super) is_daemon_recent: Arc<AtomicBool>,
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

    /// Says how to get a daemon of this command's version.
    pub fn how_to_switch(&self) -> &'static str {
        if self.is_remote() {
            "Ask its admin to upgrade it."
        } else if config::service::installed(&self.home).is_some() {
            // The service's file may name another binary, which a restart would run again.
            "To switch, run: mcp-on-demand service install"
        } else {
            "To switch, run: mcp-on-demand shutdown"
        }
    }

    pub(super) fn too_old(&self, version: &str, feature: &str) -> Failure {
        Failure::OlderDaemon(Code::BadRequest.error(format!(
            "The running daemon (version {}) is too old for {feature}, so this command (version {}) did nothing. {}",
            text::printable_name(version),
            api::version(),
            self.how_to_switch()
        )))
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
    pub(super) fn exchange<B>(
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
pub fn encode(request: Request) -> JsonText {
    JsonText::of(&Request { stream: true, ..request })
}
