//! Turns an entry's `sandbox` into the description that the shim enforces.

mod grants;
mod links;
mod readable;
mod spec;

pub use links::can_change;
pub use readable::{OpenError, ReadableFiles, is_hidden};
pub use spec::{SandboxBase, is_withheld};
