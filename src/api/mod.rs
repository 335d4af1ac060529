//! The requests, responses and errors that the CLI and the daemon share.

mod action;
mod assignment;
pub mod audit;
mod batch;
mod call;
pub mod channel;
mod check;
pub mod data;
mod delivery;
mod discovery;
mod encode;
mod error;
mod event;
pub mod host_sandbox;
mod job;
mod line_filter;
mod mcp;
pub mod overview;
mod principal;
mod question;
mod reload;
mod request;
mod response;
pub mod review;
mod sandbox;
mod secret;
mod status;
mod stdio_host;
pub mod time;
mod tool_limits;
pub mod units;

pub use action::{
    Action, Approve, Excerpt, IndexCommand, JobCommand, Listing, Login, Logs, Read, Review, Search, Skill,
    Start, TokenCommand,
};
pub use assignment::{Assigned, Assignment};
pub use batch::{Batch, BatchStep, LAST_RUN, Resume, Unfinished};
pub use call::{Call, CallOptions, Detach, Shaping, Step};
pub use check::{Check, CheckStatus};
pub use delivery::Delivery;
pub use discovery::{SearchMatch, ServerSummary};
pub use error::{Code, Error, Evidence};
pub use event::{Event, LogRecord, Progress};
pub use job::{JobState, JobSummary};
pub use line_filter::{LineFilter, LineRange};
pub use principal::{CallerKind, KnownBy, PLAIN_NAME, Principal, Role, is_plain_name};
pub use question::{Answer, Question};
pub use reload::Reloaded;
pub use request::{Format, Request};
pub use response::{Response, StepResponse};
pub use sandbox::{SandboxDenial, SandboxGrants, SandboxHint, SandboxStatus};
pub use secret::{SECRET_NAME, SecretCommand, SecretList, SecretSummary, SecretValue, is_secret_name};
pub use status::{
    DaemonStatus, Health, ServerHealth, SessionDetail, SessionHealth, SessionState, TokensSaved, Traffic,
};
pub use stdio_host::StdioHost;
pub use tool_limits::{ToolLimits, pattern_list};

/// Each side names its version in this header. The Node daemon sends none.
pub const VERSION_HEADER: &str = "mcp-on-demand-version";

/// Marks the reply of a daemon that did nothing because it is shutting down. The next daemon can be asked.
pub const RETIRING_HEADER: &str = "mcp-on-demand-retiring";

/// Workflows are listed as the tools of this server, unless the user has one of that name.
pub const WORKFLOWS: &str = "workflows";

/// With `?servers=`, the stdio proxy reaches the gateway at `/mcp/*`. A daemon that is too old for that parameter then
/// finds no such server, instead of showing the host every server.
pub const SELECTED_SERVERS_PATH: &str = "*";

pub const SESSION_HEADER: &str = "mcp-session-id";

/// A streamed reply gets a heartbeat after this long without an event.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(1);

pub fn version() -> &'static str {
    crate::util::testing::version().unwrap_or(env!("CARGO_PKG_VERSION"))
}

/// The error of an action that panicked.
pub fn internal_error() -> Error {
    Code::OutcomeUnknown
        .error("The daemon hit an internal error. Check the action's effects, and see: mcp-on-demand logs")
}

pub fn request_too_large(limit: units::Size) -> Error {
    Code::TooLarge
        .error(format!("The request is larger than {limit} (the setting max_request_size). Send less."))
}
