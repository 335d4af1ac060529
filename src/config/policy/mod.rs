//! Restrictions on a server and its tools, as its entry and the settings state them.
//!
//! Restrictions fail closed. A rule that is misspelt, misplaced or malformed refuses the calls that it
//! may have been meant for, and a rule that is stated twice counts in its stricter form.

pub mod caller;
mod decision;
pub mod keys;
pub mod misplaced;
mod pattern;
mod rules;
pub mod sandbox;
pub mod setting;
pub mod spelling;

pub use decision::{MutatingRule, PolicyDecision};
pub use pattern::covers;
pub use rules::{ToolPolicy, read_only_hint};
