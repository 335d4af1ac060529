//! One thread that makes calls through one front end: which calls it makes, and where it notes their outcomes.

use std::fmt;
use std::time::Duration;

use super::http::Transport;
use super::ledger::{Entry, Outcome};
use super::plan::Phase;
use super::{Chaos, SERVERS, api, mcp, stdio};
use crate::support::ERAS;

#[derive(Clone, Copy)]
pub enum FrontEnd {
    Api(Transport),
    Cli,
    Batch,
    Job,
    Http(Endpoint, Era),
    Stdio(Endpoint, Era),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Gateway,
    PassThrough,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

/// Each front end, with its number of callers. A front end is known by its row in this table.
pub const FRONT_ENDS: [(FrontEnd, usize); 13] = [
    (FrontEnd::Api(Transport::Tcp), 4),
    (FrontEnd::Api(Transport::Socket), 4),
    (FrontEnd::Cli, 1),
    (FrontEnd::Batch, 1),
    (FrontEnd::Job, 1),
    (FrontEnd::Http(Endpoint::Gateway, Era::Legacy), 1),
    (FrontEnd::Http(Endpoint::Gateway, Era::Modern), 1),
    (FrontEnd::Http(Endpoint::PassThrough, Era::Legacy), 1),
    (FrontEnd::Http(Endpoint::PassThrough, Era::Modern), 1),
    (FrontEnd::Stdio(Endpoint::Gateway, Era::Legacy), 1),
    (FrontEnd::Stdio(Endpoint::Gateway, Era::Modern), 1),
    (FrontEnd::Stdio(Endpoint::PassThrough, Era::Legacy), 1),
    (FrontEnd::Stdio(Endpoint::PassThrough, Era::Modern), 1),
];

impl Era {
    pub fn version(self) -> &'static str {
        ERAS[self as usize]
    }
}

impl fmt::Display for FrontEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (transport, endpoint, era) = match self {
            Self::Api(Transport::Tcp) => return formatter.pad("API, TCP"),
            Self::Api(Transport::Socket) => return formatter.pad("API, Unix socket"),
            Self::Cli => return formatter.pad("CLI"),
            Self::Batch => return formatter.pad("Steps of batches"),
            Self::Job => return formatter.pad("Jobs"),
            Self::Http(endpoint, era) => ("HTTP", endpoint, era),
            Self::Stdio(endpoint, era) => ("Stdio", endpoint, era),
        };
        let endpoint = if *endpoint == Endpoint::Gateway { "gateway" } else { "pass-through" };
        formatter.pad(&format!("{transport} {endpoint}, {}", era.version()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// Often larger than a pipe's buffer.
    Large,
    /// Takes some milliseconds, and reports progress.
    Slow,
    /// Takes longer than its timeout, on the front ends where a call can set one.
    Overdue,
    /// The caller cancels the call or hangs up.
    GivenUp,
}

impl Kind {
    pub fn tool(self) -> &'static str {
        if matches!(self, Self::Plain | Self::Large) { "echo" } else { "wait" }
    }
}

/// A call is small, because a run keeps millions. Its arguments follow from its fields.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub number: u32,
    pub server: u8,
    pub kind: Kind,
}

impl Call {
    /// The number has a fixed width, so that no tag is a part of another.
    pub fn tag(self) -> String {
        format!("{:010}", self.number)
    }

    pub fn arguments(self) -> String {
        let (tag, number) = (self.tag(), self.number as usize);
        match self.kind {
            Kind::Plain => format!(r#"{{"tag":"{tag}"}}"#),
            Kind::Large => {
                format!(r#"{{"tag":"{tag}","padding":"{}"}}"#, "word ".repeat(number * 7919 % 25_000))
            }
            Kind::Slow => format!(r#"{{"tag":"{tag}","ms":{},"progress":true}}"#, number % 10),
            Kind::Overdue => format!(r#"{{"tag":"{tag}","ms":20}}"#),
            Kind::GivenUp => format!(r#"{{"tag":"{tag}","ms":20,"progress":true}}"#),
        }
    }

    /// Asserts that `result`, which is JSON, holds this call's arguments as the server returned them.
    #[track_caller]
    pub fn check_echo(self, result: &str) {
        let expected = format!(r#""structuredContent":{}"#, self.arguments());
        assert!(result.contains(&expected), "{self:?} got another call's reply: {result:.300}");
    }
}

pub struct Caller<'a> {
    pub chaos: &'a Chaos,
    pub phase: &'a Phase,
    row: usize,
    server: Option<u8>,
    entries: Vec<Entry>,
}

impl<'a> Caller<'a> {
    pub fn new(chaos: &'a Chaos, phase: &'a Phase, row: usize) -> Self {
        Self { chaos, phase, row, server: None, entries: Vec::new() }
    }

    /// Makes calls until the phase is over.
    pub fn run(mut self) -> Vec<Entry> {
        match FRONT_ENDS[self.row].0 {
            FrontEnd::Api(transport) => api::make_calls(&mut self, transport),
            FrontEnd::Cli => api::run_commands(&mut self),
            FrontEnd::Batch => api::run_batches(&mut self),
            FrontEnd::Job => api::run_jobs(&mut self),
            FrontEnd::Http(endpoint, era) => mcp::run_http_hosts(&mut self, endpoint, era),
            FrontEnd::Stdio(endpoint, era) => stdio::run_hosts(&mut self, endpoint, era),
        }
        self.entries
    }

    pub fn choose_server(&mut self) -> u8 {
        let Chaos { plan, ledger, .. } = self.chaos;
        if fastrand::usize(..plan.calls_per_visit) == 0 {
            self.server = None;
        }
        *self.server.get_or_insert_with(|| {
            ((ledger.calls() / plan.calls_per_window + fastrand::usize(..SERVERS * 2 / 3)) % SERVERS) as u8
        })
    }

    pub fn choose_kind(&self) -> Kind {
        if fastrand::usize(..self.chaos.plan.calls_per_unusual_call) > 0 {
            return Kind::Plain;
        }
        match fastrand::u8(..10) {
            0 => Kind::Large,
            1 => Kind::Overdue,
            2..4 => Kind::GivenUp,
            _ => Kind::Slow,
        }
    }

    /// Numbers a call, which from now on needs an outcome. `None` leaves the choice of the server to the caller.
    pub fn new_call(&mut self, server: Option<u8>, kind: Kind) -> Call {
        let server = server.unwrap_or_else(|| self.choose_server());
        Call { number: self.chaos.ledger.next_number(), server, kind }
    }

    pub fn any_call(&mut self, server: Option<u8>) -> Call {
        self.new_call(server, self.choose_kind())
    }

    pub fn note(&mut self, call: Call, outcome: Outcome) {
        self.chaos.ledger.count(self.row, outcome);
        self.entries.push(Entry { call, row: self.row as u8, outcome });
    }

    /// Holds a costly front end to its share of the calls, unless the phase still needs a success from it. Returns
    /// false once the phase is over.
    pub fn wait_for_turn(&self) -> bool {
        let Chaos { plan, ledger, .. } = self.chaos;
        let has_succeeded = self.entries.iter().any(|entry| entry.outcome == Outcome::Ok);
        while has_succeeded
            && ledger.calls_through(self.row) * plan.calls_per_costly_call > ledger.calls()
            && !self.chaos.is_phase_over()
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        !self.chaos.is_phase_over()
    }
}

/// Returns how long a caller waits before it gives up a call. The call may be at any stage by then.
pub fn patience() -> Duration {
    Duration::from_micros(fastrand::u64(..15_000))
}
