//! The messages between the daemon and a shim, which are sent as JSON lines.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ending::Ending;
use super::program::Program;
use crate::platform::sandbox::{Denial, Mechanism};

/// The daemon's first message. It is sent over the socket instead of the shim's command line, because it may
/// contain secrets.
///
/// Any byte after this message tells the shim to stop the server. The end of the stream means that the daemon
/// is gone.
#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    pub program: Program,
    pub stop_timeout: Duration,
    /// The limit on open files from before the daemon raised its own. Programs that use `select` need a low
    /// limit.
    pub open_files_limit: u64,
    /// Whether the shim becomes the parent of orphaned descendants (a subreaper). Only Linux supports this.
    pub adopts_orphans: bool,
}

/// A message from the shim to the daemon.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: u32,
        /// What enforces the program's sandbox, if it has one.
        sandbox: Option<Mechanism>,
    },
    /// The sandbox refused something. This is sent before the server learns of the refusal.
    Denied(Denial),
    /// The server's own process has ended. Its descendants may still be running.
    Ended(Ending),
    /// Every process of the tree has exited. A shim that exits without sending this was killed.
    AllExited,
}
