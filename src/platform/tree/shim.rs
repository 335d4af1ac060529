//! The shim: a small process between the daemon and a server, which stops the server's whole process tree
//! even after the daemon was killed.
//!
//! On Linux the shim is a subreaper, so every orphaned descendant becomes its child. On other systems the
//! shim has to search the process table for orphans.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread::sleep;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::WaitOptions;

use super::channel;
use super::ending::Ending;
use super::program::RUN_MARKER_VARIABLE;
use super::protocol::{Report, StartRequest};
use super::server::Server;
use crate::platform::own_process;
use crate::platform::processes::{Process, ProcessEntry, Table};
use crate::util::sync::Mutex;

/// The stop timeout once the daemon is gone. It is short because a new daemon may start the same server at
/// any moment.
const ORPHANED_STOP_TIMEOUT: Duration = Duration::from_millis(200);
const SCAN_INTERVAL: Duration = Duration::from_secs(2);

/// Finds and stops the processes that descend from the shim.
struct Descendants {
    /// The value of [`RUN_MARKER_VARIABLE`], set only if the shim cannot adopt orphans. An orphan is then
    /// recognized by its session, by this marker in its environment, or from an earlier scan.
    marker: Option<String>,
    /// The result of the latest scan.
    seen: Mutex<Vec<Process>>,
}

/// The shim's entry point. Returns when no process of the tree is left.
pub fn run() -> io::Result<()> {
    own_process::close_inherited_files();
    own_process::set_name(c"mcp-shim");
    own_process::leave_session();
    let (socket, stdio) = channel::accept()?;
    let mut from_daemon = BufReader::with_capacity(1024, socket.try_clone()?);
    let mut line = String::new();
    from_daemon.read_line(&mut line)?;
    let StartRequest { program, stop_timeout, open_files_limit, adopts_orphans } =
        serde_json::from_str(&line)?;
    // A sandboxed server is started by a fork that exits at once, and so begins as an orphan.
    let adopts_orphans = adopts_orphans || (cfg!(target_os = "linux") && program.sandbox.is_some());
    #[cfg(target_os = "linux")]
    if adopts_orphans {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    }

    own_process::set_open_files_limit(open_files_limit);
    let daemon = Arc::new(Reporter(Mutex::new(socket)));
    let reporter = daemon.clone();
    match Server::start(&program, stdio, Arc::new(move |denial| reporter.send(&Report::Denied(denial)))) {
        Ok(server) => {
            daemon.send(&Report::Started { pid: server.pid, sandbox: server.mechanism() });
            let marker = if adopts_orphans { None } else { program.env.get(RUN_MARKER_VARIABLE).cloned() };
            supervise(&server, adopts_orphans, marker, &daemon, from_daemon, stop_timeout);
        }
        Err(ending) => daemon.send(&Report::Ended(ending)),
    }
    daemon.send(&Report::AllExited);
    Ok(())
}

/// Reports the server's end, stops the tree when it is time, and returns when no process is left.
fn supervise(
    server: &Server,
    adopts_orphans: bool,
    marker: Option<String>,
    daemon: &Reporter,
    from_daemon: impl Read + Send + 'static,
    stop_timeout: Duration,
) {
    let descendants = Arc::new(Descendants { marker, seen: Mutex::default() });
    descendants.in_background(move |descendants| descendants.stop_on_request(from_daemon, stop_timeout));
    if !adopts_orphans {
        descendants.in_background(|descendants| Descendants::keep_scanning(&Arc::downgrade(&descendants)));
    }
    while let Some((child, ending)) = reap_child() {
        if child == server.pid {
            server.note_end();
            descendants.in_background(move |descendants| descendants.terminate_then_kill(stop_timeout));
            daemon.send(&Report::Ended(ending));
        }
    }
    while !adopts_orphans && !descendants.find_all().is_empty() {
        sleep(Duration::from_millis(20));
    }
}

impl Descendants {
    fn find_all(&self) -> Vec<Process> {
        self.scan(true)
    }

    /// Searches the process table for descendants, and remembers them. Reading every process's environment
    /// is slow, so the marker is checked only when the tree is being stopped.
    fn scan(&self, checks_marker: bool) -> Vec<Process> {
        let shim_pid = std::process::id();
        let mut seen = self.seen.lock();
        let is_our_orphan = |entry: &ProcessEntry| {
            let Some(marker) = &self.marker else { return false };
            entry.session == shim_pid
                || seen.contains(&entry.process)
                || (checks_marker
                    && entry.process.environment_variable(RUN_MARKER_VARIABLE).as_ref() == Some(marker))
        };
        let found = Table::read().trees(|entry| {
            entry.process.pid != shim_pid && (entry.parent == shim_pid || is_our_orphan(entry))
        });
        seen.clone_from(&found);
        found
    }

    /// Scans periodically, so that a process is known before it loses its parent.
    fn keep_scanning(descendants: &Weak<Self>) {
        while let Some(descendants) = descendants.upgrade() {
            descendants.scan(false);
            sleep(SCAN_INTERVAL);
        }
    }

    /// Runs `work` on a new thread. If no thread can be started, a graceful stop is impossible, so all
    /// descendants are killed at once rather than left behind.
    fn in_background(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) + Send + 'static) {
        let descendants = self.clone();
        if std::thread::Builder::new().spawn(|| work(descendants)).is_err() {
            self.find_all().into_iter().for_each(Process::kill);
        }
    }

    /// Waits until the daemon asks for a stop or disappears, and then stops the tree.
    fn stop_on_request(self: Arc<Self>, mut from_daemon: impl Read, stop_timeout: Duration) {
        let is_stop_requested = from_daemon.read_exact(&mut [0]).is_ok();
        if is_stop_requested {
            self.in_background(move |descendants| descendants.stop_gracefully(stop_timeout));
            // The daemon may still disappear during the stop, and then the shorter timeout applies.
            let _ = io::copy(&mut from_daemon, &mut io::sink());
        }
        self.stop_gracefully(stop_timeout.min(ORPHANED_STOP_TIMEOUT));
    }

    /// Gives the server `timeout` to exit by itself before signalling it. Its stdin has closed by now, which
    /// tells an MCP server to exit.
    fn stop_gracefully(&self, timeout: Duration) {
        if self.marker.is_some() {
            self.scan(false);
        }
        sleep(timeout);
        self.terminate_then_kill(timeout);
    }

    /// Sends SIGTERM to all descendants, and SIGKILL repeatedly after `timeout`. This never returns: the main
    /// thread exits the shim once the last descendant is gone.
    fn terminate_then_kill(&self, timeout: Duration) {
        self.find_all().into_iter().for_each(Process::terminate);
        sleep(timeout);
        let mut delay = Duration::from_millis(5);
        loop {
            self.find_all().into_iter().for_each(Process::kill);
            sleep(delay);
            // A process that is stuck in the kernel, or runs as another user, may survive for any length of time.
            delay = (delay * 2).min(Duration::from_secs(5));
        }
    }
}

/// Waits for any child to exit, and returns its pid and how it ended. Returns `None` once no child is left.
fn reap_child() -> Option<(u32, Ending)> {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => {
                let ending = match status.terminating_signal() {
                    Some(signal) => Ending::Signal(signal),
                    None => Ending::Status(status.exit_status().unwrap_or_default()),
                };
                return Some((pid.as_raw_pid().unsigned_abs(), ending));
            }
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => return None,
        }
    }
}

/// The socket to the daemon, on which several threads report.
struct Reporter(Mutex<UnixStream>);

impl Reporter {
    fn send(&self, report: &Report) {
        let line = crate::util::json::JsonText::of(report).into_string() + "\n";
        // A failure is ignored, because the tree must be stopped whether or not the daemon is still listening.
        let _ = self.0.lock().write_all(line.as_bytes());
    }
}
