//! Turns an entry's `sandbox` into the description that the shim enforces.

mod grants;
mod links;
mod spec;

pub use links::can_change;
pub use spec::{SandboxBase, is_withheld};
