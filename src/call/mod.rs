//! The call pipeline. Begin with `pipeline.rs`, which lists the stages; the other files are those stages and the
//! types that they share. Nothing here writes advice for a particular front end.

mod answers;
pub mod arguments;
mod client;
mod context;
mod denials;
mod elicitation;
mod excerpts;
mod file_refs;
mod history;
mod host_roots;
mod lease;
pub mod listing;
pub mod observer;
mod open_questions;
mod outcome;
mod peer;
mod pinned;
pub mod pipeline;
pub mod policy;
mod redaction;
mod request;
mod round_trips;
mod send;
pub mod spans;
mod task;
mod url_elicitation;
mod verify;

pub use answers::{answer_form, question_digest};
pub use client::CurrentClient;
pub use context::{CallContext, CallDeps};
pub use file_refs::FileRefs;
pub use outcome::{
    BatchResults, CallError, CallOutcome, CallResult, StepResult, Unanswered, UnansweredState,
};
pub use peer::{ClientPeer, Confirmation};
pub use pinned::PinnedSessions;
pub use request::{Arguments, CallRequest, Frontend, HostRequest, Method, RequestContext};
pub use verify::find_tool;
