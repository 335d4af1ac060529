//! The ways in which a request can fail to get the daemon's reply, and the error that a caller sees for each.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::foreign::ForeignReply;
use super::stream::ConnectError;
use crate::api::{self, Code, Delivery, Error};
use crate::util::clock::show;
use crate::util::text;

pub const FORCE_SHUTDOWN_HINT: &str = "End it with: mcp-on-demand shutdown --force";

#[derive(Debug)]
pub enum Failure {
    /// No daemon acted on the request. Only after this failure may the request be sent again.
    NotDelivered(io::Error),
    /// The sandbox that this process runs in refused the connection, so starting a daemon would not help.
    Sandboxed,
    /// The daemon sent nothing, not even a heartbeat, for the client's inactivity timeout.
    Inactive,
    /// The daemon did not finish its reply within this time, although it may have sent heartbeats.
    DeadlineExceeded(Duration),
    /// The connection closed after the request was sent, and before the reply was complete.
    ConnectionLost,
    /// Something other than the daemon replied.
    Foreign(ForeignReply),
    /// The reply is malformed, for the reason given.
    InvalidReply(String),
    /// The daemon is too old for the request, and did not act on it.
    OlderDaemon(Error),
    /// A step that comes before the request failed, such as connecting, so the request itself was not sent.
    BeforeSending(Box<Failure>),
}

/// The cause of a [`Failure::NotDelivered`] that the daemon itself gave.
#[derive(Debug, thiserror::Error)]
#[error("it is shutting down")]
struct ShuttingDown;

/// The daemon that a client talks to, as error messages name it.
pub enum Target {
    /// This user's own daemon, at this socket.
    Own(PathBuf),
    /// The daemon at this URL.
    Remote(String),
}

impl Failure {
    /// The refusal of a daemon that is shutting down.
    pub fn shutting_down() -> Self {
        Self::NotDelivered(io::Error::new(io::ErrorKind::ConnectionRefused, ShuttingDown))
    }

    pub fn is_shutting_down(&self) -> bool {
        let Self::NotDelivered(cause) = self else { return false };
        cause.get_ref().is_some_and(|inner| inner.is::<ShuttingDown>())
    }

    /// Whether nothing was delivered, for a cause that a restart of the daemon explains. A bad URL, host name or
    /// certificate is no such cause.
    pub fn may_be_restart(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
        let Self::NotDelivered(cause) = self else { return false };
        matches!(cause.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
    }

    pub fn while_connecting(error: ConnectError, is_remote: bool) -> Self {
        match error {
            ConnectError::Sandboxed => Self::Sandboxed,
            // A local connection times out only if a daemon listens and is hung, so starting another would not help.
            ConnectError::Other(cause) if is_timeout(&cause) && !is_remote => Self::Inactive.before_sending(),
            ConnectError::Other(cause) => Self::NotDelivered(cause),
        }
    }

    /// The daemon acts only on a complete request, so a failed write delivers nothing.
    pub fn while_writing(cause: io::Error) -> Self {
        if is_timeout(&cause) { Self::Inactive } else { Self::NotDelivered(cause) }
    }

    pub fn while_reading(cause: io::Error) -> Self {
        match cause.kind() {
            _ if is_timeout(&cause) => Self::Inactive,
            io::ErrorKind::InvalidData => Self::InvalidReply(text::printable_name(&cause.to_string())),
            _ => Self::ConnectionLost,
        }
    }

    /// Turns the failure of a preparatory step into that of the request which was waiting for it.
    #[must_use]
    pub fn before_sending(self) -> Self {
        match self {
            Self::ConnectionLost => Self::NotDelivered(io::ErrorKind::UnexpectedEof.into()),
            Self::NotDelivered(_) | Self::Sandboxed | Self::OlderDaemon(_) | Self::BeforeSending(_) => self,
            other => Self::BeforeSending(Box::new(other)),
        }
    }

    fn may_have_reached_daemon(&self) -> bool {
        match self {
            Self::NotDelivered(_) | Self::Sandboxed | Self::OlderDaemon(_) | Self::BeforeSending(_) => false,
            Self::Foreign(reply) => !reply.is_auth_challenge(),
            Self::Inactive | Self::DeadlineExceeded(_) | Self::ConnectionLost | Self::InvalidReply(_) => true,
        }
    }

    /// Makes the error for a caller. Its delivery decides its advice and its exit status.
    pub fn to_error(&self, target: &Target, inactivity_timeout: Duration, may_have_effects: bool) -> Error {
        let may_have_run = may_have_effects && self.may_have_reached_daemon();
        let delivery = if may_have_run { Delivery::MaybeRan } else { Delivery::NotSent };
        let error = self.describe(target, inactivity_timeout, delivery).with_delivery(delivery);
        if may_have_effects && !matches!(self, Self::OlderDaemon(_)) {
            error.with_advice()
        } else if error.is_temporary {
            error.with_own_advice("The request changes nothing; try again later.")
        } else {
            error.with_own_advice("")
        }
    }

    fn describe(&self, target: &Target, inactivity_timeout: Duration, delivery: Delivery) -> Error {
        let place = match target {
            Target::Own(socket) => socket.display().to_string(),
            Target::Remote(url) => text::printable_name(url),
        };
        let no_reply = |what: String| match delivery {
            Delivery::NotSent => Code::Unavailable.error(format!("{what}.")).temporary(),
            _ => Code::OutcomeUnknown.error(format!("{what}, so the outcome is unknown.")),
        };
        let timed_out = |message: String| {
            Code::Timeout.error(message).with_hint(match target {
                Target::Own(_) => FORCE_SHUTDOWN_HINT.to_owned(),
                Target::Remote(_) => format!("Ask the admin of {place} to check or restart it."),
            })
        };
        match (self, target) {
            (Self::BeforeSending(failure), _) => failure.describe(target, inactivity_timeout, delivery),
            (Self::NotDelivered(cause), _) => cannot_reach(target, &place, cause),
            (Self::Sandboxed, _) => api::host_sandbox::connection_refused(),
            (Self::OlderDaemon(error), _) => error.clone(),
            (Self::Inactive, _) => {
                timed_out(format!("The daemon did not respond for {}.", show(inactivity_timeout)))
            }
            (Self::DeadlineExceeded(limit), _) => {
                timed_out(format!("The daemon did not respond within {}.", show(*limit)))
            }
            (Self::ConnectionLost, Target::Own(_)) if delivery.may_have_run() => {
                no_reply("The daemon went away during the call".to_owned())
            }
            (Self::ConnectionLost, Target::Own(_)) => {
                no_reply("The daemon went away before it answered".to_owned())
            }
            (Self::ConnectionLost, Target::Remote(_)) => {
                no_reply(format!("The connection to {place} closed before the daemon's reply was complete"))
            }
            (Self::InvalidReply(reason), _) => {
                no_reply(format!("The reply from {place} cannot be read ({reason})"))
            }
            (Self::Foreign(reply), _) if reply.is_auth_challenge() => Code::AuthRequired.error(format!(
                "The request did not reach the daemon at {place}: {reply}. Ask its admin for access."
            )),
            (Self::Foreign(reply), _) => no_reply(format!(
                "The reply from {place} is not the daemon's (it has no {} header): {reply}",
                api::VERSION_HEADER
            )),
        }
    }
}

fn cannot_reach(target: &Target, place: &str, cause: &io::Error) -> Error {
    let fix = match target {
        Target::Own(_) => "Run `mcp-on-demand manager` to see why.",
        Target::Remote(url) if url.starts_with("https") => {
            "Check the settings url and ca_file, and that the daemon runs."
        }
        Target::Remote(_) => "Check the setting url, and that the daemon runs.",
    };
    let error = Code::Unavailable.error(format!("Cannot reach the daemon at {place}: {cause}. {fix}"));
    // A bad URL or certificate stays bad, while a daemon that is down may come back.
    let may_pass = is_timeout(cause) || cause.kind() == io::ErrorKind::ConnectionRefused;
    if may_pass { error.temporary() } else { error }
}

fn is_timeout(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::http;

    fn foreign(status: u16) -> Failure {
        let text = format!("HTTP/1.1 {status} -\r\n\r\n");
        let response = http::read_response(text.as_bytes()).unwrap();
        Failure::Foreign(ForeignReply::read(&response.head, response.body, None))
    }

    fn failures_after_sending() -> [(Failure, u8); 7] {
        [
            (Failure::Inactive, 4),
            (Failure::DeadlineExceeded(Duration::from_secs(1)), 4),
            (Failure::ConnectionLost, 5),
            (Failure::InvalidReply("why".to_owned()), 5),
            (foreign(200), 5),
            (foreign(403), 5),
            (foreign(504), 5),
        ]
    }

    fn errors(failure: &Failure, may_have_effects: bool) -> [Error; 2] {
        [Target::Own("socket".into()), Target::Remote("https://host".to_owned())]
            .map(|target| failure.to_error(&target, Duration::from_secs(2), may_have_effects))
    }

    #[test]
    fn a_request_with_effects_that_was_sent_is_never_called_safe_to_repeat() {
        for (failure, status) in failures_after_sending() {
            for error in errors(&failure, true) {
                assert_eq!((error.delivery, error.exit_status()), (Delivery::MaybeRan, status), "{error}");
                assert!(error.message.contains(Delivery::MaybeRan.advice(false)), "{error}");
                assert!(!error.message.contains("try again"), "{error}");
            }
        }
    }

    #[test]
    fn nothing_ran_if_the_request_has_no_effects_or_only_its_preparation_failed() {
        for (failure, status) in failures_after_sending() {
            let harmless = errors(&failure, false);
            for error in harmless.into_iter().chain(errors(&failure.before_sending(), true)) {
                let expected = (Delivery::NotSent, if status == 4 { 4 } else { 3 });
                assert_eq!((error.delivery, error.exit_status()), expected, "{error}");
            }
        }
    }

    #[test]
    fn a_demand_for_credentials_means_that_nothing_was_forwarded() {
        for error in [401, 407].into_iter().flat_map(|status| errors(&foreign(status), true)) {
            assert_eq!((error.delivery, error.exit_status()), (Delivery::NotSent, 6), "{error}");
        }
    }

    #[test]
    fn only_a_daemon_that_may_come_back_is_worth_another_try() {
        let advises_retry = |kind: io::ErrorKind| {
            errors(&Failure::NotDelivered(kind.into()), true).map(|error| error.message.contains("try again"))
        };
        assert_eq!(advises_retry(io::ErrorKind::ConnectionRefused), [true; 2]);
        assert_eq!(advises_retry(io::ErrorKind::InvalidData), [false; 2]);
    }
}
