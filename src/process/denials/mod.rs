//! Explains and records what a sandbox refused. The shim reports each refused connection. The kernel reports
//! no refused file, so those are inferred from the text of a failure.

mod connections;
mod explainer;
mod failure;
mod files;
mod launcher;
mod path_mentions;
mod recorder;

pub use explainer::DenialExplainer;
pub use failure::Failure;
pub use launcher::skip_hopeless_retries;
pub use recorder::DenialRecorder;
