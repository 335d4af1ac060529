//! The daemon's handle on one shim and the server under it. Dropping it ends the tree too.

use std::fmt;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use super::protocol::{Order, Program, Report};
use super::stderr::Stderr;
use super::{Marks, sweep};
use crate::json::JsonText;
use crate::logs::ServerLog;
use crate::platform::channel::{self, DaemonEnd, Input, Output};
use crate::platform::own_process;
use crate::platform::processes::Exit;
use crate::{offload, role};

/// What a stop may take beyond its two waits, before the shim itself counts as stuck.
const SHIM_PATIENCE: Duration = Duration::from_secs(2);

pub struct Child {
    shim: tokio::process::Child,
    link: Lines<BufReader<DaemonEnd>>,
    order: Order,
    mark: String,
    stderr: Stderr,
    is_cleared: bool,
}

/// Why there is no server process.
#[derive(Clone, Debug)]
pub enum Ending {
    NotStarted(String),
    Exited(Exit),
    ShimLost,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(cause) => write!(f, "could not be run: {cause}"),
            Self::Exited(exit) => exit.fmt(f),
            Self::ShimLost => f.write_str("lost the process that watched over it"),
        }
    }
}

impl Child {
    /// Starts the shim. [`Self::start_server`] does the rest. Without a log, stderr is dropped.
    pub fn spawn(
        mut program: Program,
        stop_timeout: Duration,
        marks: &Marks,
        log: Option<ServerLog>,
    ) -> io::Result<(Self, Input, Output)> {
        let mark = marks.next();
        program.env.insert(Marks::VARIABLE.to_owned(), mark.clone());
        let order =
            Order { program, stop_timeout, open_files_limit: own_process::original_open_files_limit() };

        let mut command = own_process::helper(role::SHIM);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (link, pipes) = channel::attach(&mut command)?;
        let child = Self {
            shim: tokio::process::Command::from(command).spawn()?,
            link: BufReader::with_capacity(256, link).lines(),
            order,
            mark,
            stderr: Stderr::drain(pipes.stderr, log),
            is_cleared: false,
        };
        Ok((child, pipes.stdin, pipes.stdout))
    }

    /// Returns the server's pid.
    pub async fn start_server(&mut self) -> Result<u32, Ending> {
        let line = JsonText::of(&self.order).into_string() + "\n";
        // A failed write shows as the end of the reports.
        let _ = self.link.get_mut().write_all(line.as_bytes()).await;
        match self.next_report().await {
            Some(Report::Started { pid }) => Ok(pid),
            Some(Report::NotStarted { cause }) => Err(Ending::NotStarted(cause)),
            Some(Report::Exited(_) | Report::Cleared) | None => Err(Ending::ShimLost),
        }
    }

    /// Waits for the server's own process to end, whoever else still holds its pipes.
    pub async fn ended(&mut self) -> Ending {
        match self.next_report().await {
            Some(Report::Exited(exit)) => Ending::Exited(exit),
            Some(Report::Started { .. } | Report::NotStarted { .. } | Report::Cleared) | None => {
                Ending::ShimLost
            }
        }
    }

    pub fn shim_pid(&self) -> u32 {
        self.shim.id().unwrap_or_default()
    }

    pub async fn stderr_tail(&mut self) -> String {
        self.stderr.settle().await;
        self.stderr.tail()
    }

    /// Returns once no process of the tree is left, with the CPU time of them all. Close the server's stdin first.
    pub async fn stop(mut self) -> Duration {
        let patience = self.order.stop_timeout * 2 + SHIM_PATIENCE;
        let _ = tokio::time::timeout(patience, async {
            let _ = self.link.get_mut().write_all(b"\n").await;
            while !self.is_cleared && self.next_report().await.is_some() {}
        })
        .await;
        if !self.is_cleared {
            let (mark, shim) = (self.mark.clone(), self.shim_pid());
            offload::always(move || sweep::sweep_run(&mark, shim)).await;
            let _ = self.shim.start_kill();
        }
        let cpu = crate::platform::processes::cpu_time(self.shim.id().into_iter());
        let _ = tokio::time::timeout(SHIM_PATIENCE, self.shim.wait()).await;
        self.stderr.settle().await;
        cpu
    }

    async fn next_report(&mut self) -> Option<Report> {
        let report = serde_json::from_str(&self.link.next_line().await.ok()??).ok()?;
        self.is_cleared |= matches!(report, Report::Cleared);
        Some(report)
    }
}
