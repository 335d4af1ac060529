//! A process tree: a server and everything it starts. The whole tree ends together, even if the daemon is
//! killed. On Unix a shim process guarantees this, and on Windows a job object does.

#[cfg(unix)]
mod channel;
mod ending;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod pipes;
mod program;
#[cfg(unix)]
mod protocol;
#[cfg(unix)]
mod report_reader;
mod sandbox_reports;
#[cfg(unix)]
mod server;
#[cfg(unix)]
mod shim;

pub use ending::Ending;
pub use os::{ProcessTree, run_shim};
pub use pipes::{ErrorOutput, Input, InputProbe, Output, set_capacity};
pub use program::{Program, RUN_MARKER_VARIABLE};
pub use sandbox_reports::{RecentDenial, SandboxReports};

#[cfg(windows)]
impl ProcessTree {
    /// Returns a handle without reports, since Windows runs nothing in a sandbox.
    #[expect(clippy::unused_self, reason = "the signature is that of Unix")]
    pub fn sandbox(&self) -> SandboxReports {
        SandboxReports::default()
    }
}
