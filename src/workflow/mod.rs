//! Batches, which run calls in order, and workflows, which are batches saved in files. Each step goes through the
//! call pipeline.

mod access;
pub mod batch;
mod earlier_run;
mod journal;
pub mod output;
mod recorder;
mod references;
mod run;
mod step;
mod store;

pub use access::within_tool_limits;
pub use earlier_run::find_earlier_run;
pub use journal::{RunStore, WorkflowOrigin};
pub use run::{check, run};
pub use store::{WorkflowStore, Workflows, means_workflows};
