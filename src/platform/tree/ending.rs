//! How a server's process ended.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a server's process is not running. The message continues a sentence that begins with the server's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// The program could not be run, for this reason.
    NotStarted(String),
    /// The program was not run because its sandbox cannot be enforced, for this reason.
    SandboxRefused(String),
    /// The process exited with this status.
    Status(i32),
    /// The process was killed by this signal.
    Signal(i32),
    /// The shim died, or the exit status could not be read, so how the process ended is unknown.
    Unknown,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotStarted(ref cause) | Self::SandboxRefused(ref cause) => {
                write!(f, "could not be run: {cause}")
            }
            // Only Windows has negative statuses, and its documentation lists them in hex.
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
            Self::Unknown => f.write_str("lost the helper process that supervises it"),
        }
    }
}
