//! Runs a command, collects its output, and asserts on how it ended.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::{Value, assert_contains, wait_until};

/// A child process whose output is collected as it arrives. Dropping this kills the process.
pub struct RunningCommand {
    child: Child,
    stdout: Collector,
    stderr: Collector,
}

/// The exit status and output of a command that has ended.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit status, or `None` if a signal ended the command.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Reads a pipe on a background thread, so that the command never blocks on a full pipe.
struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    thread: JoinHandle<()>,
}

impl Collector {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let thread = std::thread::spawn(move || {
            let mut chunk = [0; 16384];
            while let Ok(size @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend(&chunk[..size]);
            }
        });
        Self { bytes, thread }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

impl RunningCommand {
    /// Spawns the command with pipes for stdin, stdout and stderr.
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = Collector::start(child.stdout.take().unwrap());
        let stderr = Collector::start(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// Writes to stdin like [`Self::write`], and returns `self` for chaining.
    pub fn with_stdin(self, input: &str) -> Self {
        self.write(input);
        self
    }

    /// Writes to the command's stdin. A failure is ignored, since the command may have exited already.
    pub fn write(&self, input: &str) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(input.as_bytes());
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout_so_far(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr_so_far(&self) -> String {
        self.stderr.text()
    }

    /// Closes stdin and waits for the command to exit. Also waits for stdout and stderr to close, so that
    /// every test notices a daemon that inherited one and keeps it open.
    #[track_caller]
    pub fn finish(mut self) -> CommandOutput {
        drop(self.child.stdin.take());
        wait_until("the command to end and its pipes to close", || {
            self.child.try_wait().unwrap().is_some()
                && self.stdout.thread.is_finished()
                && self.stderr.thread.is_finished()
        });
        CommandOutput {
            status: self.child.wait().unwrap().code(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl CommandOutput {
    /// Asserts that the command exited with status 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    /// Parses stdout as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    /// Asserts that a call succeeded, and returns the structured content of its result.
    #[track_caller]
    pub fn structured(self) -> Value {
        self.ok().json()["result"]["structuredContent"].take()
    }

    /// Asserts that the command exited with `status`, and printed an error that contains `part`.
    #[track_caller]
    pub fn fails(self, status: i32, part: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(self.stderr.starts_with("Error: "), "{self:?}");
        assert_contains(&self.stderr, part);
        self
    }
}
