//! Starts the server's own process from the shim, in its sandbox if it has one.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use super::channel::ServerStdio;
use super::ending::Ending;
use super::program::Program;
use crate::platform::accounts;
use crate::platform::sandbox::{self, Denial, Mechanism, StartError};

pub struct Server {
    pub pid: u32,
    sandbox: Option<sandbox::Running>,
}

impl Server {
    /// Starts `program`. Call this before the shim starts a thread.
    pub fn start(
        program: &Program,
        stdio: ServerStdio,
        report: Arc<dyn Fn(Denial) + Send + Sync>,
    ) -> Result<Self, Ending> {
        let mut command = Command::new(&program.command);
        command.args(&program.args).args(&program.command_line).env_clear().envs(&program.env);
        stdio.give_to(&mut command);
        let started = match &program.sandbox {
            Some(spec) => sandbox::start(spec, command, &program.cwd, program.user.as_ref(), report)
                .map(|running| Self { pid: running.pid, sandbox: Some(running) }),
            None => Self::start_without_sandbox(program, command).map_err(StartError::Spawn),
        };
        started.map_err(|error| match error {
            StartError::Refused(reason) => Ending::SandboxRefused(reason),
            StartError::Spawn(cause) => Ending::NotStarted(program.explain_spawn_error(&cause)),
        })
    }

    fn start_without_sandbox(program: &Program, mut command: Command) -> std::io::Result<Self> {
        if program.is_confined {
            accounts::confine(&mut command, program.user.as_ref(), &program.cwd)?;
        } else {
            command.current_dir(&program.cwd);
        }
        // The server gets its own process group, so that `kill 0` in a script does not kill the shim.
        Ok(Self { pid: command.process_group(0).spawn()?.id(), sandbox: None })
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.sandbox.as_ref().map(|sandbox| sandbox.mechanism)
    }

    pub fn note_end(&self) {
        if let Some(sandbox) = &self.sandbox {
            sandbox.server_has_ended();
        }
    }
}
