//! A server in a job object of its own. Windows ends the job once the daemon's handle on it closes.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
pub use tokio::process::{ChildStderr as ErrorOutput, ChildStdin as Input, ChildStdout as Output};
use tokio::time::timeout;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::{Ending, Pipes, Program};
use crate::platform::{paths, variables};

const KILL_PATIENCE: Duration = Duration::from_secs(2);

pub struct ProcessTree {
    job: Box<dyn ChildWrapper>,
    pid: u32,
    stop_timeout: Duration,
    has_ended: bool,
}

pub fn run_shim() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl ProcessTree {
    pub fn spawn(program: Program, stop_timeout: Duration) -> io::Result<(Self, Pipes)> {
        let mut job = launch(&program).map_err(|cause| io::Error::other(program.explain(&cause)))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (job.stdin().take(), job.stdout().take(), job.stderr().take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let pid = job.id().unwrap_or_default();
        Ok((Self { job, pid, stop_timeout, has_ended: false }, Pipes { stdin, stdout, stderr }))
    }

    pub async fn start_server(&mut self) -> Result<u32, Ending> {
        Ok(self.pid)
    }

    pub async fn ended(&mut self) -> Ending {
        let status = self.job.inner_mut().wait().await;
        self.has_ended = true;
        status.ok().and_then(|status| status.code()).map_or(Ending::Unwatched, Ending::Status)
    }

    pub fn anchor(&self) -> u32 {
        self.pid
    }

    /// There is no signal to ask with, so the end of its stdin is the server's only warning.
    pub async fn end(&mut self) -> bool {
        if !self.has_ended {
            let _ = timeout(self.stop_timeout, self.ended()).await;
        }
        let _ = self.job.start_kill();
        let _ = timeout(KILL_PATIENCE, self.job.wait()).await;
        true
    }

    pub async fn reap(self) -> Duration {
        Duration::ZERO
    }
}

/// Given a `.cmd` file by its full name, the standard library quotes arguments for cmd.exe, and
/// refuses those that it cannot make safe.
fn launch(program: &Program) -> io::Result<Box<dyn ChildWrapper>> {
    let variable = |name| variables::get(&program.env, name);
    let folders = std::env::split_paths(variable("PATH").unwrap_or_default());
    let file = paths::find_windows_program(&program.command, &program.cwd, folders, variable("PATHEXT"));
    let mut command = CommandWrap::with_new(file.ok_or(io::ErrorKind::NotFound)?, |command| {
        command.args(&program.args).env_clear().envs(&program.env).current_dir(&program.cwd);
        // npm's launchers run a bare `node`, which cmd.exe would look for in the current directory first.
        command.env("NoDefaultCurrentDirectoryInExePath", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(line) = &program.command_line {
            command.raw_arg(format!("\"{line}\""));
        }
    });
    command.wrap(CreationFlags(CREATE_NO_WINDOW)).wrap(KillOnDrop).wrap(JobObject).spawn()
}
