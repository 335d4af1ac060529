//! The errors that sessions give to callers. No message says whether to repeat a call: each error carries its
//! delivery and evidence, and the front end derives the advice with [`Error::with_advice`].

use std::time::Duration;

use super::fault::{Fault, StopReason};
use super::lifecycle::Refusal;
use crate::api::{Code, Delivery, Error, Evidence};
use crate::config::Server;
use crate::protocol::RpcError;
use crate::upstream::{HttpError, RequestError};
use crate::util::clock::show;
use crate::util::text;

/// How much of the `data` of a server's error goes into the message.
const MAX_ERROR_DATA: usize = 2000;

pub fn shutting_down() -> Error {
    Code::Unavailable.error("The daemon is shutting down. The next command starts a new one.").temporary()
}

pub fn supervisor_died() -> Error {
    Code::Unavailable.error(
        "The daemon can start no servers after an internal error. \
         See `mcp-on-demand logs`, then run: mcp-on-demand shutdown",
    )
}

pub fn actor_died() -> Error {
    Code::Unavailable.error("The session hit an internal error. See `mcp-on-demand logs`.").temporary()
}

/// `setting` names the limit that the `in_use` sessions have reached.
/// `awaiting_answers` counts the caller's own sessions that an answer would free.
pub fn no_room(in_use: usize, awaiting_answers: usize, setting: &str) -> Error {
    let sessions = text::count(in_use, "session");
    let mut message = format!("With {sessions} in use there is no room for another (the setting {setting}).");
    if awaiting_answers > 0 {
        let sessions = text::count(awaiting_answers, "session");
        message += &format!(" Answering or declining your open questions would free {sessions}.");
    }
    Code::Busy.error(message).temporary()
}

impl Refusal {
    /// Says why there was no lease. Nothing was sent.
    pub fn explain(&self, server: &Server) -> Error {
        let name = text::printable_name(&server.name);
        let argument = text::shell_quote(server.unqualified_name());
        let busy = |message: String| Code::Busy.error(message).temporary();
        match self {
            Self::StartFailed(fault) if let Some(refusal) = &fault.http_refusal => {
                refusal.explain(server.unqualified_name())
            }
            Self::Failed { fault, retry_in } if fault.http_refusal.is_some() => {
                HttpError::Throttled(*retry_in).explain(server.unqualified_name())
            }
            Self::StartFailed(fault) if fault.lacks_secret => {
                Code::StartFailed.error(format!("{name} did not start: it {}.", fault.cause))
            }
            Self::StartFailed(fault) => {
                let message = format!(
                    "{name} did not start: it {}. Fix that, then run: mcp-on-demand start {argument}",
                    fault.cause,
                );
                with_evidence(Code::StartFailed.error(message), fault, server)
            }
            Self::Failed { fault, retry_in } => {
                let message = format!(
                    "{name} keeps failing; last time it {}. It stays stopped for {}, \
                     unless you fix it and run `mcp-on-demand restart {argument}`.",
                    fault.cause,
                    show(Duration::from_secs_f64(retry_in.as_secs_f64().ceil())),
                );
                with_evidence(Code::StartFailed.error(message).temporary(), fault, server)
            }
            Self::QueueFull => busy(format!(
                "{name} has {} waiting already (the setting max_waiting_calls).",
                text::count(server.supervision.max_waiting, "call")
            )),
            Self::NoFreeSlot(waited) => busy(format!(
                "{name} stayed at its maxConcurrency of {} for {}.",
                server.supervision.max_concurrency,
                show(*waited)
            )),
            Self::StillRetiring(waited) => busy(format!(
                "{name} was edited, and its old process was still finishing calls after a wait of {}. \
                 To end those calls, run `mcp-on-demand restart {argument}`.",
                show(*waited)
            )),
            Self::NotRestarted(waited) => busy(format!(
                "{name} was still stopping, or waiting to restart after a fault, after a wait of {}. \
                 See `mcp-on-demand logs {argument}`.",
                show(*waited)
            )),
            Self::Stopped => Code::Unavailable
                .error(format!("{name} was stopped while the call waited for it."))
                .temporary(),
        }
    }
}

/// Explains a request that failed because the server's process or connection ended.
pub fn process_ended(reason: &StopReason, server: &Server, subject: &str, has_reached_server: bool) -> Error {
    let name = text::printable_name(&server.name);
    let subject = text::printable_name(subject);
    let error = if has_reached_server {
        Code::OutcomeUnknown.error(format!("{name} {reason} while running {subject}."))
    } else {
        Code::Unavailable.error(format!("{name} {reason} before it could run {subject}.")).temporary()
    };
    match reason {
        StopReason::Fault(fault) => with_evidence(error, fault, server),
        _ => error,
    }
}

/// Explains any other failure of a request.
pub fn request_failed(
    error: &RequestError,
    server: &Server,
    subject: &str,
    has_reached_server: bool,
) -> Error {
    let name = text::printable_name(&server.name);
    let subject = text::printable_name(subject);
    let explained = match error {
        RequestError::NotSent | RequestError::Lost | RequestError::TaskUnfinished(_) => {
            Code::OutcomeUnknown.error(format!("{name} {error}."))
        }
        RequestError::Inactive(_) => Code::Timeout.error(format!(
            "Timed out: {name} {error} during {subject}. To wait longer, raise --timeout or callTimeout."
        )),
        RequestError::MaxDurationExceeded(_) => Code::Timeout
            .error(format!("Timed out: {subject} of {name} {error}. To wait longer, raise maxCallTime.")),
        RequestError::Rejected { code, message, data } => {
            let mut text = format!("{name} {error}");
            if let Some(data) = data {
                text += &format!(" {}", text::truncate(data.as_str(), MAX_ERROR_DATA));
            }
            let rpc_error = RpcError { code: *code, message: message.clone(), data: data.clone() };
            Error { rpc_error: Some(Box::new(rpc_error)), ..Code::ServerError.error(text) }
        }
        RequestError::TooLarge(_) => {
            Code::TooLarge.error(format!("{name} {error}. Ask {subject} for less, or raise the setting."))
        }
        RequestError::Malformed(_) => Code::ServerError.error(format!(
            "{name} {error}. See `mcp-on-demand logs {}`.",
            text::shell_quote(server.unqualified_name())
        )),
        RequestError::Http(error) => error.explain(server.unqualified_name()),
    };
    explained.with_delivery(delivery(error, has_reached_server))
}

fn delivery(error: &RequestError, has_reached_server: bool) -> Delivery {
    match error.delivery() {
        _ if !has_reached_server => Delivery::NotSent,
        Delivery::Ran => Delivery::Ran,
        // Even a request that was refused leaves the outcome of an earlier round trip open.
        Delivery::MaybeRan | Delivery::NotSent => Delivery::MaybeRan,
    }
}

fn with_evidence(error: Error, fault: &Fault, server: &Server) -> Error {
    let evidence = Evidence {
        hints: fault.hints.clone(),
        stderr: fault.stderr.clone(),
        is_stderr_shared: server.tenant.caller.is_none(),
        unset_variable: fault.unset_variable.clone(),
        sandbox_hints: fault.sandbox_hints.clone(),
    };
    Error { evidence: Some(Box::new(evidence)), ..error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_says_not_sent_only_if_no_request_reached_the_server() {
        let refused = RequestError::Http(HttpError::SessionGone);
        let timed_out = RequestError::Inactive(Duration::from_secs(1));
        let replied = RequestError::Malformed(String::new());
        let deliveries = |has_reached_server| {
            [&refused, &timed_out, &replied].map(|error| delivery(error, has_reached_server))
        };
        assert_eq!(deliveries(false), [Delivery::NotSent; 3]);
        assert_eq!(deliveries(true), [Delivery::MaybeRan, Delivery::MaybeRan, Delivery::Ran]);
    }
}
