//! Gives another client's entry the meaning that it has in that client. `import`, `trust` and `connect`
//! all go through this module.
//!
//! `dialect` has by then renamed the keys that mean the same in every file. What is left depends on the
//! client: its variables, its OAuth redirect address, and the rules that it keeps outside the entry.

mod entry;
mod launch;
mod oauth;
mod overrides;
mod paths;
mod pattern_index;
mod permissions;
mod rule_files;
mod rules;
mod sandbox;
mod variables;

pub use entry::{Losses, translate};
pub use launch::{FEWER_VARIABLES, gets_fewer_variables, keep_launch};
pub use paths::{Base, anchor_paths};
pub use permissions::Subject;
pub use rule_files::RuleFiles;
pub use rules::FoundRestriction;
pub use sandbox::carry_over_sandbox;
