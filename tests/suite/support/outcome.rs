//! A command that runs, and what came of it.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::{Value, assert_has, wait_until};

pub struct Running {
    child: Child,
    stdout: Collector,
    stderr: Collector,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    thread: JoinHandle<()>,
}

impl Collector {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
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

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: Collector::of(stdout), stderr: Collector::of(stderr) }
    }

    pub fn feed(self, input: &str) -> Self {
        self.write(input);
        self
    }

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

    /// Waits for the ends of its pipes too, so every test notices a daemon that keeps one open.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        wait_until("the command to end and its pipes to close", || {
            self.child.try_wait().unwrap().is_some()
                && self.stdout.thread.is_finished()
                && self.stderr.thread.is_finished()
        });
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    #[track_caller]
    pub fn fails(self, status: i32, part: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(self.stderr.starts_with("Error: "), "{self:?}");
        assert_has(&self.stderr, part);
        self
    }
}
