//! Hosts that run `mcp-on-demand mcp`, with several requests in flight. They see only its stdin and stdout.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::caller::{Call, Caller, Endpoint, Era, Kind, patience};
use super::daemon::server_name;
use super::ledger::Outcome;
use super::mcp::{Dialect, INITIALIZED, Message};
use crate::support::*;

const MAX_IN_FLIGHT: usize = 8;

/// How a host ends, with calls in flight.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Ending {
    #[strum(serialize = "hosts that closed stdin")]
    ClosesStdin,
    #[strum(serialize = "hosts that closed both pipes")]
    ClosesBoth,
    #[strum(serialize = "hosts that killed their command")]
    KillsCommand,
}

pub const ENDINGS: [Ending; 3] = [Ending::ClosesStdin, Ending::ClosesBoth, Ending::KillsCommand];
pub const OUTLIVED_DAEMON: &str = "hosts that outlived a daemon";

pub fn run_hosts(caller: &mut Caller, endpoint: Endpoint, era: Era) {
    let chaos = caller.chaos;
    for ending in ENDINGS.into_iter().cycle().skip(fastrand::usize(..ENDINGS.len())) {
        if chaos.is_phase_over() {
            return;
        }
        let dialect = Dialect::choose(caller, endpoint, era);
        // While the daemon is being ended now and then, each host stays until it has seen an end.
        let must_outlive_daemon = caller.phase.daemon_ends > 0;
        let mut host = StdioHost::start(caller, dialect);
        host.shake_hands();
        let generation = chaos.daemon.generation();
        let has_outlived_daemon = || chaos.daemon.generation() > generation;
        let calls = fastrand::usize(..chaos.plan.calls_per_host * 2);
        host.call_until(|host| {
            chaos.is_phase_over() || (host.sent >= calls && (has_outlived_daemon() || !must_outlive_daemon))
        });
        if has_outlived_daemon() {
            // A host must work again, and not merely get an error for each request.
            let (successes, deadline) = (host.successes, Instant::now() + DEADLINE);
            host.call_until(|host| host.successes > successes || Instant::now() > deadline);
            assert!(host.successes > successes, "a host did not recover from the daemon's end");
            chaos.ledger.note_event(OUTLIVED_DAEMON);
        }
        host.end(ending);
        chaos.ledger.note_event(ending.into());
    }
}

struct StdioHost<'a, 'b> {
    caller: &'a mut Caller<'b>,
    dialect: Dialect,
    command: Child,
    stdin: Option<File>,
    stdout: Option<File>,
    unwritten: Vec<u8>,
    unparsed: Vec<u8>,
    /// The calls that must get a response, by their id, and when each was sent.
    in_flight: HashMap<i64, (Call, Instant)>,
    /// The calls that may get one response or none.
    cancelled: HashMap<i64, Call>,
    awaited_handshake: Option<i64>,
    is_initialized: bool,
    sent: usize,
    successes: usize,
}

/// Returns a reading end and a writing end. Node gives its children sockets, and most other hosts use pipes.
fn channel(is_socket: bool) -> (OwnedFd, OwnedFd) {
    if is_socket {
        UnixStream::pair().map(|(reader, writer)| (reader.into(), writer.into())).unwrap()
    } else {
        io::pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap()
    }
}

impl<'a, 'b> StdioHost<'a, 'b> {
    fn start(caller: &'a mut Caller<'b>, dialect: Dialect) -> Self {
        let uses_sockets = fastrand::bool();
        let ((its_stdin, stdin), (stdout, its_stdout)) = (channel(uses_sockets), channel(uses_sockets));
        rustix::io::ioctl_fionbio(&stdin, true).unwrap();
        let mut command = caller.chaos.daemon.command(&["mcp"]);
        command.args(dialect.server.map(|server| server_name(server.into())));
        Self {
            command: command.stdin(its_stdin).stdout(its_stdout).stderr(Stdio::null()).spawn().unwrap(),
            caller,
            dialect,
            stdin: Some(stdin.into()),
            stdout: Some(stdout.into()),
            unwritten: Vec::new(),
            unparsed: Vec::new(),
            in_flight: HashMap::new(),
            cancelled: HashMap::new(),
            awaited_handshake: None,
            is_initialized: false,
            sent: 0,
            successes: 0,
        }
    }

    /// A handshake fails if the daemon is ended during it, so it has several tries.
    fn shake_hands(&mut self) {
        for id in -10..0 {
            self.awaited_handshake = Some(id);
            self.queue(&self.dialect.handshake(id));
            self.exchange_until("the handshake", |host| host.awaited_handshake.is_none());
            if self.is_initialized {
                break;
            }
        }
        assert!(self.is_initialized, "every handshake failed");
        if self.dialect.era == Era::Legacy {
            self.queue(INITIALIZED);
        }
    }

    /// Keeps calls in flight until `is_done`, and then waits for the response to each.
    fn call_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            while self.in_flight.len() < MAX_IN_FLIGHT {
                let call = self.caller.any_call(self.dialect.server);
                self.send(call);
                // The other calls that are given up are cancelled at their first progress.
                if call.kind == Kind::GivenUp && fastrand::bool() {
                    self.cancel(call.number.into());
                }
            }
            self.exchange();
        }
        self.exchange_until("the last responses", |host| host.in_flight.is_empty());
    }

    /// Every earlier call has its response by now, so the calls that are given up here hide no lost one.
    fn end(mut self, ending: Ending) {
        for _ in 0..MAX_IN_FLIGHT {
            let call = self.caller.new_call(self.dialect.server, Kind::Slow);
            self.send(call);
        }
        self.exchange_until("stdin to be read", |host| host.unwritten.is_empty());
        std::thread::sleep(patience() / 2);
        match ending {
            Ending::ClosesStdin => self.stdin = None,
            Ending::ClosesBoth => (self.stdin, self.stdout) = (None, None),
            Ending::KillsCommand => self.command.kill().unwrap(),
        }
        self.exchange_until("the end of stdout", |host| host.stdout.is_none());
        let status = wait_for("the command to exit", || self.command.try_wait().unwrap());
        if matches!(ending, Ending::ClosesStdin) {
            assert!(status.success(), "the command ended with {status}");
            assert!(self.in_flight.is_empty(), "no response to {:?}", self.in_flight.values());
        }
        self.in_flight.drain().for_each(|(_, (call, _))| self.caller.note(call, Outcome::HungUp));
        self.cancelled.drain().for_each(|(_, call)| self.caller.note(call, Outcome::Cancelled));
    }

    fn queue(&mut self, message: &str) {
        self.unwritten.extend(message.as_bytes());
        self.unwritten.push(b'\n');
    }

    fn send(&mut self, call: Call) {
        self.queue(&self.dialect.request(call));
        self.in_flight.insert(call.number.into(), (call, Instant::now()));
        self.sent += 1;
    }

    fn cancel(&mut self, id: i64) {
        let (call, _) = self.in_flight.remove(&id).unwrap();
        self.cancelled.insert(id, call);
        let params = json!({"requestId": id});
        self.queue(
            &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}).to_string(),
        );
    }

    #[track_caller]
    fn exchange_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + DEADLINE;
        while !is_done(self) {
            self.exchange();
            assert!(Instant::now() < deadline, "gave up waiting for {what}");
        }
    }

    /// Writes what stdin takes. Then waits a moment for output, or for room in stdin, and handles the output.
    fn exchange(&mut self) {
        let overdue = self.in_flight.values().map(|(call, sent)| (*sent, call)).min_by_key(|(sent, _)| *sent);
        if let Some((_, call)) = overdue.filter(|(sent, _)| sent.elapsed() > DEADLINE) {
            panic!("no response to {call:?}");
        }
        if let Some(stdin) = self.stdin.as_mut().filter(|_| !self.unwritten.is_empty()) {
            match stdin.write(&self.unwritten) {
                Ok(size) => drop(self.unwritten.drain(..size)),
                Err(cause) => assert_eq!(cause.kind(), io::ErrorKind::WouldBlock, "stdin was closed"),
            }
        }
        let stdout =
            self.stdout.as_ref().unwrap_or_else(|| panic!("stdout ended before {:?}", self.in_flight));
        let mut awaited = vec![PollFd::new(stdout, PollFlags::IN)];
        let full_stdin = self.stdin.as_ref().filter(|_| !self.unwritten.is_empty());
        awaited.extend(full_stdin.map(|stdin| PollFd::new(stdin, PollFlags::OUT)));
        let _ = poll(&mut awaited, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }));
        if !awaited[0].revents().is_empty() {
            self.read_output();
        }
    }

    fn read_output(&mut self) {
        let mut chunk = [0; 16 * 1024];
        match self.stdout.as_ref().unwrap().read(&mut chunk).unwrap() {
            0 => self.stdout = None,
            size => self.unparsed.extend(&chunk[..size]),
        }
        let Some(end) = memchr::memrchr(b'\n', &self.unparsed) else { return };
        let rest = self.unparsed.split_off(end + 1);
        let lines = String::from_utf8(std::mem::replace(&mut self.unparsed, rest)).unwrap();
        lines.lines().for_each(|line| self.receive(line));
    }

    fn receive(&mut self, line: &str) {
        let message = Message::parse(line);
        match (message.method, message.id) {
            (Some("notifications/progress"), None) => {
                let params: Value = serde_json::from_str(message.params.unwrap().get()).unwrap();
                let id = params["progressToken"].as_i64().unwrap();
                if self.in_flight.get(&id).is_some_and(|(call, _)| call.kind == Kind::GivenUp) {
                    self.cancel(id);
                }
            }
            (Some(_), None) => {}
            (None, Some(id)) if self.awaited_handshake == Some(id) => {
                self.awaited_handshake = None;
                self.is_initialized = message.result.is_some();
            }
            (None, Some(id)) => {
                let call = self.in_flight.remove(&id).map(|(call, _)| call).or(self.cancelled.remove(&id));
                let call =
                    call.unwrap_or_else(|| panic!("a second response, or another host's: {line:.300}"));
                let outcome = self.dialect.outcome(call, &message, line);
                self.successes += usize::from(outcome == Outcome::Ok);
                self.caller.note(call, outcome);
            }
            _ => panic!("unexpected message: {line:.300}"),
        }
    }
}

impl Drop for StdioHost<'_, '_> {
    fn drop(&mut self) {
        let _ = self.command.kill();
        let _ = self.command.wait();
    }
}
