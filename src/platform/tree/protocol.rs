//! What the daemon and a shim say to each other, as JSON lines.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ending, Program};

/// The daemon's first line. It travels here, not on the shim's command line, because it may hold
/// secrets. Any later byte means "stop", and the end of the stream means that the daemon is gone.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub program: Program,
    pub stop_timeout: Duration,
    /// The limit before the daemon raised its own. Programs that use `select` need it low.
    pub open_files_limit: u64,
    /// Only Linux can.
    pub adopts_orphans: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: u32,
    },
    Ended(Ending),
    /// No process of the tree is left. A shim that ends without saying so was killed.
    Cleared,
}
