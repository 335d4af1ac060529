//! Starts this user's daemon in the background, and waits until it listens.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::stream::Address;
use super::timeout::{client_timeout, run_with_timeout};
use crate::api::{Code, Delivery, Error, Response};
use crate::config::{self, Home, Settings};
use crate::platform::own_process;
use crate::platform::service::Service;
use crate::util::clock::show;
use crate::util::subprocess;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns once a daemon listens. That may be a daemon which another command started at the same time.
pub fn start_daemon(home: &Home, settings: &Settings) -> Result<(), Error> {
    // A new daemon may first have to wait for its predecessor to exit, and reports by itself if that one hangs.
    let timeout = settings.longest_shutdown(home) + client_timeout(settings);
    match config::service::installed(home) {
        // A daemon that was started beside the service would keep the service from starting.
        Some(service) => start_service(service, &Address::Socket(settings.socket_in(home)), timeout),
        None => start_process(home, timeout),
    }
}

fn start_process(home: &Home, timeout: Duration) -> Result<(), Error> {
    let report = spawn_launcher(home).map_err(|cause| cannot_start(&cause.to_string()))?;
    let report = report
        .recv_timeout(timeout)
        .map_err(|_| cannot_start(&format!("it was not ready within {}", show(timeout))))?;
    let report = Response::decode(&report).ok_or_else(|| cannot_start("it exited at once"))?;
    if let Some(error) = report.error {
        return Err(error.with_delivery(Delivery::NotSent));
    }
    for notice in report.notices {
        let _ = writeln!(io::stderr(), "Notice: {notice}");
    }
    Ok(())
}

fn start_service(service: Service, address: &Address, timeout: Duration) -> Result<(), Error> {
    let service_failed = |cause: String| {
        Code::Unavailable.error(format!(
            "The daemon is a service, and {cause}. See its log, or run: mcp-on-demand service uninstall"
        ))
    };
    let deadline = Instant::now() + timeout;
    run_with_timeout("the service manager", timeout, move || service.start()).map_err(service_failed)?;
    while address.connect(None, Duration::from_secs(1)).is_err() {
        if Instant::now() > deadline {
            return Err(service_failed(format!("it did not listen within {}", show(timeout))));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Spawns the launcher. The channel gets the start-up report, which the daemon writes to the launcher's stdout.
/// The pipe ends only once the launcher has exited too.
fn spawn_launcher(home: &Home) -> io::Result<mpsc::Receiver<String>> {
    let (mut pipe, stdout) = io::pipe()?;
    // A host's stdio command may outlive its file. The copy that hosts run is then the version to start.
    let program = own_file().or_else(|| Some(home.program_copy()).filter(|copy| copy.exists()));
    let mut launcher = spawn_detached(program, subprocess::DAEMON_LAUNCHER, stdout.into())?;
    let (sender, report) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut text = String::new();
        let _ = pipe.read_to_string(&mut text);
        let _ = sender.send(text);
        // The stdio proxy runs for long, and the launcher must not linger as its zombie.
        let _ = launcher.wait();
    })?;
    Ok(report)
}

/// Spawns the daemon and returns at once, which leaves the daemon without a parent. Some hosts end every
/// descendant of their MCP servers when they quit, and other hosts may be using the same daemon.
///
/// The launcher is a process of its own and not a `fork`, because Windows has none, and macOS's system
/// libraries do not work after one.
pub fn run_daemon_launcher() -> io::Result<()> {
    let Err(cause) = spawn_detached(own_file(), subprocess::BACKGROUND_DAEMON, Stdio::inherit()) else {
        return Ok(());
    };
    let report = Response::from(cannot_start(&cause.to_string()));
    let mut stdout = io::stdout();
    stdout.write_all(report.encode().as_str().as_bytes())?;
    stdout.flush()
}

/// Returns the path of this binary, if that still exists. A daemon that is run by it can be found with `pgrep`.
fn own_file() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|path| path.exists())
}

/// Runs `program`, or else this binary.
fn spawn_detached(program: Option<PathBuf>, role: &str, stdout: Stdio) -> io::Result<Child> {
    let mut command = Command::new(program.unwrap_or_else(own_process::binary));
    command.arg(role).stdin(Stdio::null()).stdout(stdout).stderr(Stdio::null());
    own_process::spawn_detached(&mut command)
}

fn cannot_start(cause: &str) -> Error {
    Code::Unavailable
        .error(format!("Cannot start the daemon: {cause}. Run `mcp-on-demand manager` to see why."))
}
