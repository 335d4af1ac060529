//! The lean forms that are meant for a model's context.

pub mod excerpt;
pub mod flat;
mod result;
pub mod signature;
pub mod skill;
pub mod store;
pub mod summary;
pub mod table;
pub use result::{Part, part};
