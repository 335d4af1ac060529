//! The one error that callers see.

use serde::{Deserialize, Serialize};

use crate::json::JsonText;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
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
    pub fn exit_status(self) -> u8 {
        match self {
            Self::UnknownServer
            | Self::UnknownTool
            | Self::NoSession
            | Self::ServerError
            | Self::FileError
            | Self::BadConfig
            | Self::TooLarge => 1,
            Self::BadRequest => 2,
            Self::StartFailed | Self::Busy | Self::Unavailable => 3,
            Self::Timeout => 4,
            Self::OutcomeUnknown => 5,
            Self::Denied | Self::ConfirmationRequired | Self::AuthRequired => 6,
        }
    }

    /// `message` says what happened and what to do next.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { message: message.into(), code: self, question: None, rejection: None, common_log_from: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "error")]
    pub message: String,
    pub code: Code,
    /// What a server asked, and nobody answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<super::Question>>,
    /// The server's own error behind it, for a host that uses the server as itself.
    #[serde(skip)]
    pub rejection: Option<Box<Rejection>>,
    /// Where the message begins to quote the log of a session that is not one guest's own.
    #[serde(skip)]
    pub common_log_from: Option<usize>,
}

/// A JSON-RPC error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: i64,
    pub message: String,
    pub data: Option<JsonText>,
}

impl Rejection {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

impl Error {
    pub fn reply(&self) -> JsonText {
        JsonText::of(self)
    }
}
