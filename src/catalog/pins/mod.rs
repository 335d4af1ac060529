//! Pinned definitions: what each server listed when it was first seen or last approved, and how it differs now.

mod definitions;
pub mod diff;
mod file;
pub mod invisible;
mod record;
mod summary;

pub use definitions::{Definitions, Subject};
pub use file::PinFile;
pub use record::{Comparison, Record};
pub use summary::{change_notice, list, notice_for_caller};
