//! The daemon under test: its config, its address across restarts, and what it holds and leaves behind.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::SERVERS;
use super::http::{Connection, Transport};
use super::plan::Plan;
use crate::support::*;

pub struct Daemon {
    pub fixture: Fixture,
    binary: PathBuf,
    /// Locked while the daemon is replaced, so that nobody connects to a port that another program may have taken.
    address: RwLock<Address>,
    /// How often the daemon was ended. The count goes up just before each end.
    generation: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
pub struct Address {
    pub pid: u32,
    pub port: u16,
}

pub struct Footprint {
    pub open_files: usize,
    pub resident_kib: u64,
}

pub fn server_name(server: usize) -> String {
    format!("s{server}")
}

/// The servers' records have a folder of their own, which is all that a sandbox grants.
pub fn record_name(server: usize) -> String {
    format!("records/s{server}")
}

pub fn is_sandboxed(server: usize) -> bool {
    server.is_multiple_of(4)
}

fn server_entry(fixture: &Fixture, plan: &Plan, server: usize) -> Value {
    let mut keys = json!({
        "idleTimeout": plan.idle_timeout,
        "stopTimeout": "50ms",
        "callTimeout": "500ms",
        "maxConcurrency": 4,
        "restart": {"initial": "5ms", "max": "50ms", "attempts": 4, "resetAfter": "100ms"},
    });
    if is_sandboxed(server) {
        keys["sandbox"] = json!({"write": [fixture.path("records")]});
    }
    let protocol = ERAS[usize::from(server.is_multiple_of(3))];
    fixture.scripted(&record_name(server), json!({"protocol": protocol}), keys)
}

impl Daemon {
    pub fn start(plan: &Plan) -> Self {
        // These limits are raised so that a busy machine cannot make a call go unanswered, or become a job.
        let fixture = Fixture::new()
            .counting_tokens()
            .set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "60s")
            .set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "60s")
            .set("MCP_ON_DEMAND_GATEWAY_WAIT", "120s")
            // The index of finished jobs grows until it has 10,000, which no warm-up reaches. With this age it is full
            // sooner, so that later growth is a leak.
            .set("MCP_ON_DEMAND_JOB_MAX_AGE", "120s");
        std::fs::create_dir(fixture.path("records")).unwrap();
        fixture
            .configure((0..SERVERS).map(|it| (server_name(it), server_entry(&fixture, plan, it))).collect());
        let daemon =
            Self { fixture, binary: plan.binary.clone(), address: RwLock::default(), generation: 0.into() };
        daemon.run(&["start"]);
        *daemon.address.write().unwrap() = wait_for("the daemon", || daemon.listening_at());
        daemon
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.fixture.program(&self.binary);
        command.args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) {
        RunningCommand::start(&mut self.command(args)).finish().ok();
    }

    pub fn socket(&self) -> PathBuf {
        self.fixture.home.join("manager.sock")
    }

    /// Waits until a daemon listens. The daemon is not ended while the guard is held.
    pub fn address(&self) -> RwLockReadGuard<'_, Address> {
        self.address.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn generation(&self) -> usize {
        self.generation.load(SeqCst)
    }

    fn listening_at(&self) -> Option<Address> {
        let session = self.fixture.session_file()?;
        let address =
            Address { pid: session["pid"].as_u64()? as u32, port: session["port"].as_u64()? as u16 };
        (os::is_alive(address.pid) && UnixStream::connect(self.socket()).is_ok()).then_some(address)
    }

    /// Calls `end` with the daemon's pid, and waits until a host or a command has started the next daemon.
    pub fn replace(&self, end: impl FnOnce(u32)) {
        let mut address = self.address.write().unwrap();
        self.generation.fetch_add(1, SeqCst);
        end(address.pid);
        os::wait_for_exit(&[address.pid]);
        *address = wait_for("the next daemon", || self.listening_at());
    }

    pub fn metrics(&self) -> String {
        Connection::new(self, Transport::Tcp).request("GET /metrics", "", "").unwrap().body
    }

    /// A reading may catch a file that is open for a moment, so this returns the lowest of many readings.
    pub fn files_at_rest(&self) -> usize {
        let reading = |_| {
            self.run(&["logs"]);
            os::open_files(self.address().pid)
        };
        (0..10).map(reading).min().unwrap()
    }

    /// Waits for every server to stop for being idle, and for all descriptors that were opened for the servers and
    /// the callers to be closed.
    pub fn settle(&self, open_files: usize) -> Footprint {
        let pid = self.address().pid;
        self.wait_for_only(&[pid]);
        wait_until("the daemon to have no children", || os::descendants(pid).is_empty());
        wait_until("descriptors to be back at their baseline", || os::open_files(pid) <= open_files);
        Footprint { open_files: os::open_files(pid), resident_kib: os::resident_kib(pid) }
    }

    pub fn shut_down(&self) {
        self.run(&["shutdown"]);
        self.wait_for_only(&[]);
    }

    /// Waits until the run has no other processes. A sandboxed server has a home of its own, so a process counts if
    /// its environment or its arguments name any path in the fixture.
    fn wait_for_only(&self, expected: &[u32]) {
        let root = self.fixture.root().display().to_string();
        let is_ours = |pid: &u32| {
            ["environ", "cmdline"].iter().any(|file| os::read_proc_file(*pid, file).contains(&root))
        };
        wait_until("no orphan", || os::all().into_iter().filter(is_ours).eq(expected.iter().copied()));
    }
}
