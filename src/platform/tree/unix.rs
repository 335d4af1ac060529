//! The daemon's handle to one shim and the server under it. Dropping the handle also stops the tree.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;

use super::channel;
use super::ending::Ending;
use super::pipes::Pipes;
use super::program::Program;
use super::protocol::{Report, StartRequest};
use super::report_reader::ReportReader;
use super::sandbox_reports::SandboxReports;
pub use super::shim::run as run_shim;
use crate::platform::{own_process, processes};
use crate::util::json::JsonText;
use crate::util::{subprocess, testing};

/// The time that a stop may take beyond its two waits (for a voluntary exit, and after SIGTERM) before the
/// shim itself counts as stuck.
const SHIM_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ProcessTree {
    shim: tokio::process::Child,
    /// Dropping this half shuts the socket down, which the shim takes for the end of the daemon.
    socket: OwnedWriteHalf,
    reports: ReportReader,
    request: StartRequest,
    have_all_exited: bool,
}

impl ProcessTree {
    /// Starts only the shim. Call [`Self::start_server`] next.
    pub fn spawn(program: Program, stop_timeout: Duration) -> io::Result<(Self, Pipes)> {
        let adopts_orphans = cfg!(target_os = "linux") && !testing::without_subreaper();
        let open_files_limit = own_process::original_open_files_limit();
        let request = StartRequest { program, stop_timeout, open_files_limit, adopts_orphans };
        let mut command = own_process::helper(subprocess::SHIM);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (socket, pipes) = channel::attach(&mut command)?;
        let shim = tokio::process::Command::from(command).spawn()?;
        let (reading_half, socket) = socket.into_split();
        let reports = ReportReader::start(reading_half);
        Ok((Self { shim, socket, reports, request, have_all_exited: false }, pipes))
    }

    /// Returns a handle to the mechanism and the denials of the program's sandbox.
    pub fn sandbox(&self) -> SandboxReports {
        self.reports.sandbox.clone()
    }

    /// Tells the shim to start the server, and returns the server's pid.
    pub async fn start_server(&mut self) -> Result<u32, Ending> {
        let line = JsonText::of(&self.request).into_string() + "\n";
        // If the write fails, the shim is gone, and reading its report below fails too.
        let _ = self.socket.write_all(line.as_bytes()).await;
        match self.next_report().await {
            Some(Report::Started { pid, .. }) => Ok(pid),
            Some(Report::Ended(ending)) => Err(ending),
            _ => Err(Ending::Unknown),
        }
    }

    /// Waits for the server's own process to exit, even if other processes still hold its pipes open.
    pub async fn ended(&mut self) -> Ending {
        match self.next_report().await {
            Some(Report::Ended(ending)) => ending,
            _ => Ending::Unknown,
        }
    }

    /// Returns the pid at the root of the tree, for [`processes::Table::members`].
    pub fn anchor(&self) -> u32 {
        self.shim.id().unwrap_or_default()
    }

    /// Stops the tree, and returns whether all its processes have exited. Close the server's stdin first.
    pub async fn stop(&mut self) -> bool {
        let timeout = self.request.stop_timeout * 2 + SHIM_TIMEOUT;
        let _ = tokio::time::timeout(timeout, async {
            let _ = self.socket.write_all(b"\n").await;
            while !self.have_all_exited && self.next_report().await.is_some() {}
        })
        .await;
        self.have_all_exited
    }

    /// Reaps the shim, which frees its pid, and returns the CPU time that the whole tree used.
    pub async fn reap(mut self) -> Duration {
        if !self.have_all_exited {
            let _ = self.shim.start_kill();
        }
        let cpu = processes::cpu_time(self.anchor(), &[]);
        let _ = tokio::time::timeout(SHIM_TIMEOUT, self.shim.wait()).await;
        cpu
    }

    async fn next_report(&mut self) -> Option<Report> {
        let report = self.reports.next().await?;
        self.have_all_exited |= matches!(report, Report::AllExited);
        Some(report)
    }
}
