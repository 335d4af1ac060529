//! Moves the servers of an MCP host, such as Claude Code or Codex, behind the gateway, and back again.
//!
//! `profile` is the table of what differs between hosts, and `entry` builds the gateway's entry from it. `file` and
//! `syntax` edit a host's config without disturbing the rest of it. `plan` works out the changes, `connect`
//! writes them, and `record` remembers them for `disconnect`. `rules` keeps the host's rules in force afterwards.
//! `program` provides the binary that the entry runs.

mod check;
mod connect;
mod disconnect;
mod entry;
mod file;
mod installation;
mod notes;
mod plan;
mod profile;
pub mod program;
mod record;
mod rules;
mod setup;
pub mod skill;
mod syntax;

pub use check::check;
pub use connect::{ConnectOptions, Connected, connect};
pub use disconnect::{Disconnected, disconnect};
pub use entry::ServerGlobs;
pub use plan::ServerOutcome;
pub use record::connected_hosts;
pub use rules::apply_rules;
pub use setup::Setup;
