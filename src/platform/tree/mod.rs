//! A server and all that it starts, which end together, even if the daemon is killed. On Unix a
//! shim process sees to that, and on Windows a job object.

#[cfg(unix)]
mod channel;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod program;
#[cfg(unix)]
mod protocol;
#[cfg(unix)]
mod shim;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use os::{ErrorOutput, Input, Output, ProcessTree, run_shim};
pub use program::Program;

/// The variable that tells one tree's processes from all others.
pub const MARK: &str = "MCP_ON_DEMAND_RUN";

pub struct Pipes {
    pub stdin: Input,
    pub stdout: Output,
    pub stderr: ErrorOutput,
}

/// Why there is no server process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    NotStarted(String),
    Status(i32),
    Signal(i32),
    Unwatched,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotStarted(ref cause) => write!(f, "could not be run: {cause}"),
            // Only Windows has these, and documents them in hex.
            Self::Status(status @ ..0) => write!(f, "exited with status {status:#X}"),
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => {
                let name = match number {
                    6 => " (SIGABRT)",
                    9 => " (SIGKILL)",
                    11 => " (SIGSEGV)",
                    15 => " (SIGTERM)",
                    _ => "",
                };
                write!(f, "was killed by signal {number}{name}")
            }
            Self::Unwatched => f.write_str("lost the process that watched over it"),
        }
    }
}
