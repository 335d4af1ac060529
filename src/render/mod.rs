//! Renders tools and results as compact text, to use as little of a model's context as possible.

pub mod audit_table;
pub mod diff;
pub mod excerpt;
pub mod flat;
pub mod grep;
pub mod note;
mod result;
pub mod served_pages;
pub mod shape;
pub mod signature;
pub mod skill;
pub mod store;
pub mod summary;
pub mod table;
pub use result::{Part, part};
