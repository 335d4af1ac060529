//! What crosses the wire between callers and the daemon.

mod action;
mod check;
mod discovery;
mod error;
mod event;
mod question;
mod request;
mod status;
pub mod units;

pub use action::{
    Action, Assigned, Assignment, Batch, Call, CallOptions, Excerpt, Listing, Login, Logs, Read, Search,
    Shaping, Skill, Start, Step,
};
pub use check::Check;
pub use discovery::{SearchMatch, ServerSummary};
pub use error::{Code, Error};
pub use event::{Event, LogRecord, Progress};
pub use question::{Answer, Question};
pub use request::{Format, Request};
pub use status::{DaemonStatus, Health, SessionDetail, SessionState, TokensSaved};

/// Each side names its version in this header. The Node daemon sends none.
pub const VERSION_HEADER: &str = "mcp-on-demand-version";

/// On a reply: the daemon did nothing because it is going away, so its successor can be asked.
pub const RETIRING_HEADER: &str = "mcp-on-demand-retiring";

/// The longest silence on a streamed reply.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(1);

pub fn version() -> &'static str {
    crate::testing::version().unwrap_or(env!("CARGO_PKG_VERSION"))
}

/// The start of a successful reply.
pub fn success() -> crate::json::JsonText {
    crate::json::JsonText::empty_object().with("success", &true)
}

pub fn request_too_large(limit: units::Size) -> Error {
    Code::TooLarge
        .error(format!("The request is larger than {limit} (the setting max_request_size). Send less."))
}
