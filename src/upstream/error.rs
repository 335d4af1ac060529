//! How a request or a connection can fail, and whether the request ran.
//!
//! Every message here continues a sentence that begins with the server's name.

use std::time::Duration;

use crate::api::units::Size;
use crate::api::{Code, Delivery, Error};
use crate::util::clock::show;
use crate::util::json::JsonText;
use crate::util::text;

/// Why a request got no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The connection ended before any of the request was written.
    #[error("went away before the request was sent")]
    NotSent,
    /// The connection ended after the request was written.
    #[error("went away before answering")]
    Lost,
    #[error("was silent for {}", show(*.0))]
    Inactive(Duration),
    #[error("did not finish within {}", show(*.0))]
    MaxDurationExceeded(Duration),
    /// The server replied with a JSON-RPC error.
    #[error("answered with error {code}: {message}")]
    Rejected { code: i64, message: String, data: Option<JsonText> },
    #[error("sent a message larger than {0} (the setting max_message_size)")]
    TooLarge(Size),
    #[error("sent a malformed reply: {0}")]
    Malformed(String),
    /// The request became a task, and the server has cancelled that task or cannot say what became of it.
    #[error("{0}")]
    TaskUnfinished(String),
    #[error(transparent)]
    Http(#[from] HttpError),
}

impl RequestError {
    /// Whether the server acted on the request. The answer is [`Delivery::NotSent`] only when that is certain.
    pub fn delivery(&self) -> Delivery {
        match self {
            Self::NotSent => Delivery::NotSent,
            Self::Lost | Self::TaskUnfinished(_) | Self::Inactive(_) | Self::MaxDurationExceeded(_) => {
                Delivery::MaybeRan
            }
            Self::Rejected { .. } | Self::TooLarge(_) | Self::Malformed(_) => Delivery::Ran,
            Self::Http(error) => error.delivery(),
        }
    }
}

/// Why a connection can carry no more messages.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisconnectReason {
    #[error("closed its stdout")]
    StdoutClosed,
    #[error("closed its stdin")]
    StdinClosed,
    #[error("sent an endless line, far beyond {0} (the setting max_message_size)")]
    EndlessLine(Size),
    #[error(transparent)]
    Http(HttpError),
}

/// A failure at the level of HTTP. No message holds a whole URL, because a URL's query may hold a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("cannot be reached at {0}")]
    Unreachable(String),
    #[error("no longer knows its session")]
    SessionGone,
    #[error("asks to wait {} before the next request", show(Duration::from_secs_f64(.0.as_secs_f64().ceil())))]
    Throttled(Duration),
    #[error("needs a login{}", if scope.is_some() { " with more rights" } else { "" })]
    NeedsLogin { scope: Option<String> },
    #[error("needs a login, because the last one has expired or was revoked")]
    LoginEnded,
    /// The issuer or the server refused the client credentials in the server's entry.
    #[error("{0}")]
    ClientRefused(String),
    /// The client-credentials grant failed for a reason that may pass.
    #[error("{0}")]
    TokenUnavailable(String),
    /// The server refused a key from its entry's headers.
    #[error("answered {0}")]
    BadCredentials(String),
    /// The server denied access, and a new login would not help.
    #[error("{0}")]
    Forbidden(String),
    #[error("could not renew its login: {0}")]
    RenewalFailed(String),
    /// The response's status says that the server did not act on the request.
    #[error("refused the request with {0}")]
    Refused(String),
    /// The request went out, and nothing that came back says whether it ran.
    #[error("{0}")]
    OutcomeUnknown(String),
}

impl HttpError {
    pub fn delivery(&self) -> Delivery {
        match self {
            Self::Unreachable(_)
            | Self::SessionGone
            | Self::Throttled(_)
            | Self::NeedsLogin { .. }
            | Self::LoginEnded
            | Self::ClientRefused(_)
            | Self::TokenUnavailable(_)
            | Self::BadCredentials(_)
            | Self::Forbidden(_)
            | Self::RenewalFailed(_)
            | Self::Refused(_) => Delivery::NotSent,
            Self::OutcomeUnknown(_) => Delivery::MaybeRan,
        }
    }

    /// The error that a caller of `server` sees.
    pub fn explain(&self, server: &str) -> Error {
        let mut message = format!("{} {self}.", text::printable_name(server));
        if let Some(fix) = self.fix(server) {
            message = format!("{message} {fix}");
        }
        let error = self.code().error(message).with_delivery(self.delivery());
        if self.is_temporary() { error.temporary() } else { error }
    }

    /// Whether only the user can change the outcome.
    pub fn needs_user(&self) -> bool {
        matches!(self.code(), Code::AuthRequired | Code::Denied)
    }

    fn is_temporary(&self) -> bool {
        matches!(self.code(), Code::Unavailable | Code::Busy)
    }

    fn code(&self) -> Code {
        match self {
            Self::NeedsLogin { .. } | Self::LoginEnded => Code::AuthRequired,
            Self::BadCredentials(_) | Self::ClientRefused(_) => Code::AuthRequired,
            Self::TokenUnavailable(_) => Code::Unavailable,
            Self::Forbidden(_) => Code::Denied,
            Self::Unreachable(_) | Self::SessionGone | Self::RenewalFailed(_) => Code::Unavailable,
            Self::Throttled(_) => Code::Busy,
            Self::Refused(_) => Code::ServerError,
            Self::OutcomeUnknown(_) => Code::OutcomeUnknown,
        }
    }

    /// What the user can do about the cause.
    fn fix(&self, server: &str) -> Option<String> {
        let login = format!("mcp-on-demand login {}", text::shell_quote(server));
        Some(match self {
            Self::NeedsLogin { scope: None } => format!("Run: {login}"),
            Self::NeedsLogin { scope: Some(scope) } => {
                format!("Run: {login} --scope {}", text::shell_quote(scope))
            }
            Self::LoginEnded => format!("Log in again: {login}"),
            Self::ClientRefused(_) => "Check oauth in its entry.".to_owned(),
            Self::BadCredentials(_) => "Check the headers in its entry.".to_owned(),
            Self::Forbidden(_) => "Check the rights of the account or key.".to_owned(),
            Self::RenewalFailed(_) => format!("If that goes on, run `{login}`."),
            _ => return None,
        })
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let is_unsent = error.is_connect() || error.is_builder();
        let cause = text::root_cause(&error.without_url());
        if !is_unsent {
            return Self::OutcomeUnknown(format!("lost its connection ({cause})"));
        }
        let hint =
            if cause.contains("UnknownIssuer") { "; name its certificate authority in caFile" } else { "" };
        Self::Unreachable(format!("{origin} ({cause}{hint})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_reply_means_that_the_request_ran() {
        let rejected = RequestError::Rejected { code: -1, message: String::new(), data: None };
        for error in [rejected, RequestError::Malformed(String::new())] {
            assert_eq!(error.delivery(), Delivery::Ran, "{error}");
        }
    }

    #[test]
    fn a_missing_reply_leaves_the_outcome_open() {
        for error in [
            RequestError::Lost,
            RequestError::Inactive(Duration::ZERO),
            RequestError::MaxDurationExceeded(Duration::ZERO),
            HttpError::OutcomeUnknown(String::new()).into(),
        ] {
            assert_eq!(error.delivery(), Delivery::MaybeRan, "{error}");
        }
    }

    #[test]
    fn an_http_error_gets_its_exit_status_from_its_delivery() {
        for (error, delivery, exit_status) in [
            (HttpError::Unreachable(String::new()), Delivery::NotSent, 3),
            (HttpError::Throttled(Duration::ZERO), Delivery::NotSent, 3),
            (HttpError::Refused(String::new()), Delivery::NotSent, 1),
            (HttpError::NeedsLogin { scope: None }, Delivery::NotSent, 6),
            (HttpError::OutcomeUnknown(String::new()), Delivery::MaybeRan, 5),
        ] {
            let explained = error.explain("server");
            assert_eq!((explained.delivery, explained.exit_status()), (delivery, exit_status), "{error}");
        }
    }
}
