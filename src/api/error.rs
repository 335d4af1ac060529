//! The error that callers see: a stable code, a message, and whether anything ran.

use serde::{Deserialize, Serialize};

use super::delivery::Delivery;
use super::question::Question;
use super::sandbox::SandboxHint;
use crate::protocol::RpcError;
use crate::util::json::JsonText;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    UnknownServer,
    UnknownTool,
    NoSession,
    ServerError,
    FileError,
    BadConfig,
    TooLarge,
    BadRequest,
    StartFailed,
    Busy,
    Unavailable,
    Timeout,
    OutcomeUnknown,
    Denied,
    ConfirmationRequired,
    AuthRequired,
}

impl Code {
    /// Makes an error whose `message` says what happened and how to fix it. The message must not say whether
    /// to repeat a call: [`Error::with_advice`] derives that from the error's [`Delivery`].
    pub fn error(self, message: impl Into<String>) -> Error {
        Error {
            message: message.into(),
            code: self,
            delivery: self.usual_delivery(),
            question: None,
            rpc_error: None,
            is_temporary: false,
            evidence: None,
        }
    }

    /// The delivery of an error that names none, as those of earlier releases do.
    fn usual_delivery(self) -> Delivery {
        match self {
            Self::Timeout | Self::OutcomeUnknown => Delivery::MaybeRan,
            _ => Delivery::NotSent,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "WireError", into = "WireError")]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub code: Code,
    pub delivery: Delivery,
    /// A question that a server asked and nobody answered.
    pub question: Option<Box<Question>>,
    /// The server's own JSON-RPC error, which a pass-through host gets unchanged.
    pub rpc_error: Option<Box<RpcError>>,
    /// Whether the cause may pass without anyone's help, as a full queue does.
    pub is_temporary: bool,
    pub evidence: Option<Box<Evidence>>,
}

/// The lines that follow an error's message and advice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// Likely causes with their fixes, or the signature of a tool that was misused.
    pub hints: Vec<String>,
    /// The last lines of the server's stderr.
    pub stderr: String,
    /// Whether the server's session is the owner's or shared, so that its stderr may hold other callers' data.
    pub is_stderr_shared: bool,
    /// A variable that the server's entry uses, and that was not set when the server failed to start.
    pub unset_variable: Option<String>,
    /// What the server's sandbox refused. The front end picks the hints that its caller may see.
    pub sandbox_hints: Vec<SandboxHint>,
}

impl Error {
    #[must_use]
    pub fn with_delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    /// Marks the cause as one that may pass by itself.
    #[must_use]
    pub fn temporary(self) -> Self {
        Self { is_temporary: true, ..self }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: String) -> Self {
        self.evidence.get_or_insert_default().hints.push(hint);
        self
    }

    /// Completes the message with the advice that follows from the delivery, and then the evidence.
    #[must_use]
    pub fn with_advice(self) -> Self {
        let advice = self.delivery.advice(self.is_temporary);
        self.with_own_advice(advice)
    }

    /// Completes the message with `advice`, and then the evidence.
    #[must_use]
    pub fn with_own_advice(mut self, advice: &str) -> Self {
        if !advice.is_empty() {
            // A message may end with a command to copy, which the advice must not run into.
            let separator = if self.message.ends_with(['.', '?']) { ' ' } else { '\n' };
            self.message = format!("{}{separator}{advice}", self.message);
        }
        if let Some(evidence) = self.evidence.take() {
            for hint in &evidence.hints {
                self.message += &format!("\n{hint}");
            }
            if !evidence.stderr.is_empty() {
                self.message += &format!("\nIts stderr ends:\n{}", evidence.stderr);
            }
        }
        Self { is_temporary: false, ..self }
    }

    /// The CLI's exit status. Status 3 promises that nothing ran, so it needs [`Delivery::NotSent`].
    pub fn exit_status(&self) -> u8 {
        match (self.delivery, self.code) {
            (_, Code::Denied | Code::ConfirmationRequired | Code::AuthRequired) => 6,
            (_, Code::Timeout) => 4,
            (Delivery::MaybeRan, _) | (_, Code::OutcomeUnknown) => 5,
            (Delivery::NotSent, Code::StartFailed | Code::Busy | Code::Unavailable) => 3,
            (_, Code::BadRequest) => 2,
            _ => 1,
        }
    }

    /// The error as the whole reply to an action.
    pub fn reply(&self) -> JsonText {
        JsonText::of(self)
    }
}

/// The fields of an error in a reply or in a job's record.
#[derive(Serialize, Deserialize)]
struct WireError {
    error: String,
    code: Code,
    /// Left out when nothing was sent and the code implies as much.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<Box<Question>>,
}

impl From<Error> for WireError {
    fn from(Error { message, code, delivery, question, .. }: Error) -> Self {
        let is_implied = !delivery.may_have_run() && !code.usual_delivery().may_have_run();
        Self { error: message, code, delivery: (!is_implied).then_some(delivery), question }
    }
}

impl From<WireError> for Error {
    fn from(WireError { error, code, delivery, question }: WireError) -> Self {
        Self { delivery: delivery.unwrap_or(code.usual_delivery()), question, ..code.error(error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exit_status_3_needs_that_nothing_was_sent() {
        for code in [Code::StartFailed, Code::Busy, Code::Unavailable] {
            let status = |delivery| code.error("").with_delivery(delivery).exit_status();
            assert_eq!([Delivery::NotSent, Delivery::MaybeRan, Delivery::Ran].map(status), [3, 5, 1]);
        }
    }

    #[test]
    fn the_delivery_survives_the_wire() {
        for code in [Code::Busy, Code::Timeout] {
            for delivery in [Delivery::NotSent, Delivery::MaybeRan, Delivery::Ran] {
                let error = code.error("text").with_delivery(delivery);
                assert_eq!(serde_json::from_str::<Error>(error.reply().as_str()).unwrap(), error);
            }
        }
    }

    #[test]
    fn an_error_from_an_earlier_release_gets_its_delivery_from_its_code() {
        let delivery = |json| serde_json::from_str::<Error>(json).unwrap().delivery;
        assert_eq!(delivery(r#"{"error":"","code":"outcome_unknown"}"#), Delivery::MaybeRan);
        assert_eq!(delivery(r#"{"error":"","code":"busy"}"#), Delivery::NotSent);
    }
}
