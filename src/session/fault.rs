//! Why a server's process ended.

use std::fmt;
use std::sync::Arc;

use crate::api::SandboxHint;
use crate::process::ResolveError;
use crate::upstream::HttpError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopReason {
    Idle,
    Evicted,
    Stopped,
    Restarted,
    Reconfigured,
    /// A stored secret that the process was started with has changed.
    SecretChanged,
    /// The process ran only to list its tools.
    Listed,
    Fault(Arc<Fault>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// What happened, as the rest of a sentence that begins with the server's name.
    pub cause: String,
    /// The last lines of the process's stderr.
    pub stderr: String,
    /// Likely reasons for a failed start, each with its fix.
    pub hints: Vec<String>,
    /// Set if a remote server refused the start in a way that a quick restart would not fix.
    pub http_refusal: Option<HttpError>,
    /// A variable that the server's entry uses, and that was not set when the start failed.
    pub unset_variable: Option<String>,
    /// What the server's sandbox refused before the fault.
    pub sandbox_hints: Vec<SandboxHint>,
    /// Whether the sandbox could not be set up, which a restart would not fix.
    pub is_sandbox_refusal: bool,
    /// Whether the server could not be given a stored secret, which a restart would not fix either.
    pub lacks_secret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    StartFailed,
    Crashed,
    /// The connection to a remote server ended. There is no point in reconnecting until someone asks.
    Disconnected,
    /// The server stopped answering.
    Wedged,
    MemoryLimit,
    /// The daemon hit a bug of its own.
    Internal,
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            stderr: String::new(),
            hints: Vec::new(),
            http_refusal: None,
            unset_variable: None,
            sandbox_hints: Vec::new(),
            is_sandbox_refusal: false,
            lacks_secret: false,
        }
    }

    pub fn start_failed(cause: impl ToString) -> Self {
        Self::new(FaultKind::StartFailed, cause.to_string())
    }

    /// Makes the fault for an entry that could not be resolved.
    pub fn from_resolving(error: ResolveError) -> Self {
        let ResolveError { cause, unset_variable, lacks_secret } = error;
        Self { unset_variable, lacks_secret, ..Self::start_failed(cause) }
    }

    /// Makes the fault for a start that failed with an HTTP error.
    pub fn from_http(error: HttpError) -> Self {
        let mut fault = Self::start_failed(&error);
        if error.needs_user() || matches!(error, HttpError::Throttled(_)) {
            fault.http_refusal = Some(error);
        }
        fault
    }

    pub fn internal() -> Arc<Self> {
        Arc::new(Self::new(FaultKind::Internal, "was ended after an internal error of the daemon"))
    }
}

impl StopReason {
    /// Returns the `reason` label of `session_stops_total`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Evicted => "evicted",
            Self::Stopped => "requested",
            Self::Restarted => "restarted",
            Self::Reconfigured | Self::SecretChanged => "reconfigured",
            Self::Listed => "listed",
            Self::Fault(fault) => fault.kind.into(),
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "was stopped for being idle",
            Self::Evicted => "was stopped while idle, to make room for another",
            Self::Stopped => "was stopped on request",
            Self::Restarted => "was restarted on request",
            Self::Reconfigured => "was stopped because its definition changed",
            Self::SecretChanged => "was stopped because one of its secrets changed",
            Self::Listed => "was stopped after listing its tools",
            Self::Fault(fault) => &fault.cause,
        })
    }
}
