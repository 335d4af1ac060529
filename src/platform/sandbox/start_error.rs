//! Why a program did not start in its sandbox.

pub enum StartError {
    /// The sandbox cannot be enforced as it is described. The text says why, and what to do.
    Refused(String),
    /// The program could not be run, as might happen without a sandbox too.
    Spawn(std::io::Error),
}
