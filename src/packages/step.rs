//! Runs one step of an installation: in a sandbox, and under a shim, so that it ends when the command is killed.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::access::Access;
use crate::api::{Code, Error};
use crate::platform::sandbox::{Denial, HostGrant, Spec};
use crate::platform::tree::{Ending, ProcessTree, Program};
use crate::platform::variables;
use crate::util::{clock, text};

const STEP_TIMEOUT: Duration = Duration::from_mins(30);
const QUERY_TIMEOUT: Duration = Duration::from_mins(2);
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
/// How much of the end of a program's stdout, and of its stderr, is kept.
const KEPT_BYTES: usize = 256 << 10;
const SHOWN_BYTES: usize = 1200;

/// How the steps of an installation are confined.
pub struct Isolation {
    /// The paths and the port that no step may use. `None` runs the steps without a sandbox.
    pub sandbox: Option<Spec>,
    /// The private addresses that downloads may come from, beside those of the user's registries.
    pub download_hosts: Vec<HostGrant>,
}

pub struct Step<'a> {
    /// What the step is called in errors, such as `npm ci`.
    pub name: &'a str,
    pub program: &'a Path,
    pub args: Vec<String>,
    /// The step's working directory, which is the only folder of ours that it may write.
    pub folder: &'a Path,
    /// A folder for the step's home and caches. Steps with different rights must not share one.
    pub scratch: &'a Path,
    pub access: &'a Access,
}

struct Finished {
    /// `None` if the program was stopped for taking too long.
    ending: Option<Ending>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    denials: Vec<Denial>,
}

impl Finished {
    /// Says how the program ended, as the rest of a sentence that begins with its name.
    fn describe(&self, timeout: Duration) -> String {
        match &self.ending {
            Some(ending) => ending.to_string(),
            None => format!("did not finish within {}", clock::show(timeout)),
        }
    }
}

impl Step<'_> {
    pub async fn run(self, isolation: &Isolation) -> Result<(), Error> {
        let program = Program {
            command: self.program.to_string_lossy().into_owned(),
            args: self.args.clone(),
            env: self.access.env.clone(),
            cwd: self.folder.to_owned(),
            sandbox: isolation.sandbox.as_ref().map(|base| self.sandbox(base, &isolation.download_hosts)),
            ..Program::default()
        };
        let finished = run_to_end(program, STEP_TIMEOUT).await;
        match &finished.ending {
            Some(Ending::Status(0)) => Ok(()),
            Some(Ending::SandboxRefused(cause) | Ending::NotStarted(cause))
                if isolation.sandbox.is_some() =>
            {
                Err(Code::Denied.error(format!(
                    "{} could not be run in a sandbox: {}. To install without one, add --no-sandbox.",
                    self.name,
                    cause.trim_end_matches('.')
                )))
            }
            _ => Err(self.explain(&finished)),
        }
    }

    fn sandbox(&self, base: &Spec, download_hosts: &[HostGrant]) -> Spec {
        let mut network = self.access.network();
        if self.access.has_registries() {
            network.extend_from_slice(download_hosts);
        }
        Spec {
            read: self.access.read.clone(),
            network,
            private_home: self.scratch.join("home"),
            own_write: vec![self.folder.to_owned(), self.scratch.to_owned()],
            ..base.clone()
        }
    }

    fn explain(&self, finished: &Finished) -> Error {
        let output = [finished.stdout.as_slice(), &finished.stderr].concat();
        let whole = String::from_utf8_lossy(&output);
        let has = |signs: &[&str]| signs.iter().any(|sign| whole.contains(sign));
        let refused =
            finished.denials.iter().find_map(Denial::grant).filter(|_| self.access.has_registries());
        let (code, advice) = if has(&["EINTEGRITY", "Hash mismatch"]) {
            (
                Code::Denied,
                "A download does not have its locked hash, so it was refused. Check the registry.".into(),
            )
        } else if has(&["ENOSPC", "No space left", "EDQUOT", "quota exceeded"]) {
            (Code::FileError, "The disk is full. Free some space, and run the command again.".into())
        } else if has(&["--no-build", "building from source is disabled", "Building source distributions"]) {
            (
                Code::Denied,
                "A package has to be built, which runs its code. To allow that, add --allow-scripts.".into(),
            )
        } else if has(&["current Python version", "requested Python version"]) {
            (Code::Unavailable, "To use another Python, add --python VERSION to install or update.".into())
        } else if let Some(address) = refused {
            let flag = format!("--download-from {}", text::shell_quote(&address.to_string()));
            (
                Code::Denied,
                format!("The sandbox refused a private address. If it is your registry's, add {flag}."),
            )
        } else if let Some(denial) = finished.denials.first() {
            (
                Code::Unavailable,
                format!("The sandbox refused a connection to {}.", text::printable_name(&denial.target)),
            )
        } else {
            (Code::Unavailable, String::new())
        };
        let tail = self.access.secrets.excerpt_of_tail(&output, SHOWN_BYTES);
        let lines: Vec<_> =
            tail.lines().filter(|line| !line.trim().is_empty() && !line.contains("_logs")).collect();
        let summary = format!("{} {}. {advice}", self.name, finished.describe(STEP_TIMEOUT));
        code.error(format!("{}\n{}", summary.trim_end(), lines.join("\n")).trim_end())
    }
}

/// Asks one of the user's own tools about itself, outside the sandbox, and returns its stdout. `folder` must hold
/// nothing that a package wrote. The error says how the program ended.
pub async fn query(program: impl AsRef<OsStr>, args: &[&str], folder: &Path) -> Result<String, String> {
    let program = Program {
        command: program.as_ref().to_string_lossy().into_owned(),
        args: strings(args),
        env: variables::own(),
        cwd: folder.to_owned(),
        ..Program::default()
    };
    let finished = run_to_end(program, QUERY_TIMEOUT).await;
    if let Some(Ending::Status(0)) = finished.ending {
        return Ok(String::from_utf8_lossy(&finished.stdout).trim().to_owned());
    }
    let complaint = text::one_line(&String::from_utf8_lossy(&finished.stderr));
    Err(format!("{} ({})", finished.describe(QUERY_TIMEOUT), text::truncate(&complaint, 300)))
}

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

async fn run_to_end(program: Program, timeout: Duration) -> Finished {
    let mut finished = Finished { ending: None, stdout: vec![], stderr: vec![], denials: vec![] };
    let (mut tree, pipes) = match ProcessTree::spawn(program, STOP_TIMEOUT) {
        Ok(spawned) => spawned,
        Err(cause) => return Finished { ending: Some(Ending::NotStarted(cause.to_string())), ..finished },
    };
    drop(pipes.stdin);
    let supervise = async {
        let ending = match tree.start_server().await {
            Ok(_) => tokio::time::timeout(timeout, tree.ended()).await.ok(),
            Err(ending) => Some(ending),
        };
        // Nothing that the step started may go on changing files that are about to be checked.
        let have_all_exited = tree.stop().await;
        finished.denials = tree.sandbox().denials().await.into_iter().map(|recent| recent.denial).collect();
        tree.reap().await;
        match ending {
            Some(Ending::Status(0)) if !have_all_exited => Some(Ending::Unknown),
            ending => ending,
        }
    };
    let read = async {
        tokio::join!(
            keep_tail(pipes.stdout, &mut finished.stdout),
            keep_tail(pipes.stderr, &mut finished.stderr)
        )
    };
    let (ending, _) = tokio::join!(supervise, tokio::time::timeout(timeout, read));
    Finished { ending, ..finished }
}

async fn keep_tail(mut pipe: impl AsyncRead + Unpin, tail: &mut Vec<u8>) {
    while matches!(pipe.read_buf(tail).await, Ok(1..)) {
        if tail.len() > 2 * KEPT_BYTES {
            tail.drain(..tail.len() - KEPT_BYTES);
        }
    }
}

/// Makes the error for a file that could not be written in the store.
pub fn write_error(cause: std::io::Error) -> Error {
    Code::FileError
        .error(format!("Cannot write to the state folder: {cause}. Fix that, and run the command again."))
}

/// Makes the error for something that a tool or a package produced, and that cannot be used.
pub fn unusable(cause: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(format!("The package cannot be installed: {cause}."))
}
