//! Runs a server in its own job object. Windows kills the job's processes when the daemon's handle to it
//! closes.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::time::timeout;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::ending::Ending;
use super::pipes::Pipes;
use super::program::Program;
use crate::platform::{paths, variables};

const KILL_TIMEOUT: Duration = Duration::from_secs(2);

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
        if program.sandbox.is_some() {
            return Err(io::Error::other(crate::platform::sandbox::REFUSAL));
        }
        let mut job =
            launch(&program).map_err(|cause| io::Error::other(program.explain_spawn_error(&cause)))?;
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
        status.ok().and_then(|status| status.code()).map_or(Ending::Unknown, Ending::Status)
    }

    pub fn anchor(&self) -> u32 {
        self.pid
    }

    /// Waits for the server to exit, and then kills the job. Windows has no SIGTERM, so the closing of its
    /// stdin is the server's only warning.
    pub async fn stop(&mut self) -> bool {
        if !self.has_ended {
            let _ = timeout(self.stop_timeout, self.ended()).await;
        }
        let _ = self.job.start_kill();
        let _ = timeout(KILL_TIMEOUT, self.job.wait()).await;
        true
    }

    pub async fn reap(self) -> Duration {
        Duration::ZERO
    }
}

/// Starts the program in a new job. The program's full path is resolved first: for a `.cmd` file, the
/// standard library then quotes the arguments for cmd.exe, and rejects any that it cannot quote safely.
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
