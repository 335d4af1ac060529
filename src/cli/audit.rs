//! The command `audit`.

use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use jiff::{Timestamp, Zoned};

use super::completions;
use super::console::Console;
use super::output::{self, Pipe};
use crate::api::audit::{self, AuditEvent, AuditLine, AuditQuery};
use crate::api::time::{self, DayEdge};
use crate::api::{Action, Code, Error, Event, Format};
use crate::render::audit_table::AuditTable;

/// How often a follower looks whether its daemon is back.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Audit {
    /// Show only this caller's lines; only an admin may name another caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Show only this server's lines
    #[arg(long, value_name = "NAME", add = completions::servers())]
    server: Option<String>,
    /// Show only these outcomes, such as ok, denied or timeout; failed stands for every error
    #[arg(long, value_name = "OUTCOMES", value_delimiter = ',', value_parser = audit::parse_outcome)]
    outcome: Vec<String>,
    /// Begin at this time, such as 2h, yesterday, 09:30 or 2026-03-02, in your time zone
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// End at this time; a date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = parse_until, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Keep printing new lines, also after the daemon restarts
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = AuditQuery::DEFAULT_LIMIT)]
    limit: usize,
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    time::parse(text, &Zoned::now(), DayEdge::Start)
}

fn parse_until(text: &str) -> Result<Timestamp, String> {
    time::parse(text, &Zoned::now(), DayEdge::End)
}

impl Audit {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let Self { caller, server, outcome: outcomes, since, until, follow, limit } = self;
        if let Some(since) = since.filter(|since| !follow && until.is_none() && *since > Timestamp::now()) {
            output::notice(&format!(
                r#"--since is in the future ({since}). For an earlier day, name it, as in "yesterday 23:00"."#
            ));
        }
        let query = AuditQuery { caller, server, outcomes, since, until, limit, follow, cursor: None };
        let format = console.format(Format::Text);
        if follow {
            return Follower { query, format, table: None, is_waiting: false }.run(console);
        }
        console.run_request(console.request(Action::Audit(query), format))
    }
}

struct Follower {
    /// The query, whose cursor is the place after the last event.
    query: AuditQuery,
    format: Format,
    /// `None` until the header has been printed.
    table: Option<AuditTable>,
    /// Whether the user has been told that the daemon is away, and it has not come back since.
    is_waiting: bool,
}

impl Follower {
    fn run(mut self, console: &Console) -> Result<ExitCode, Error> {
        let client = &console.client;
        loop {
            let request = console.request(Action::Audit(self.query.clone()), self.format);
            // Only the first request may start a daemon. A later one would undo a `shutdown`.
            let ending = if self.query.cursor.is_none() {
                client.send(request, |event| self.on_event(event))
            } else {
                let ending = client.stream_if_running(request, |event| self.on_event(event));
                ending.map_err(|failure| client.explain(&failure, false))
            };
            let error = match ending {
                Ok(ControlFlow::Break(outcome)) => return outcome,
                Ok(ControlFlow::Continue(reply)) => reply.response.error,
                Err(error) => Some(error),
            };
            let is_temporary = |error: &Error| matches!(error.code, Code::Unavailable | Code::Timeout);
            if let Some(error) = error.filter(|error| self.query.cursor.is_none() || !is_temporary(error)) {
                return Err(error);
            }
            if !self.is_waiting {
                output::notice("The daemon has stopped or does not answer. Waiting for it to come back.");
                self.is_waiting = true;
            }
            std::thread::sleep(RECONNECT_INTERVAL);
        }
    }

    fn on_event(&mut self, event: Event) -> ControlFlow<Result<ExitCode, Error>> {
        let Event::Audit(event) = event else { return ControlFlow::Continue(()) };
        self.query.cursor = Some(event.cursor);
        self.is_waiting = false;
        output::keep_following(self.print(&event))
    }

    fn print(&mut self, event: &AuditEvent) -> Result<Pipe, Error> {
        if let Some(notice) = &event.notice {
            output::notice(notice);
        }
        if self.format == Format::Json {
            return event.line.as_ref().map_or(Ok(Pipe::Open), output::json);
        }
        let mut rows = Vec::new();
        if self.table.is_none() {
            rows.push(AuditTable::default().header());
        }
        let table = self.table.get_or_insert_default();
        if let Some(line) = &event.line {
            match AuditLine::parse(line.as_str()) {
                Some(line) => rows.push(table.next_row(&line)),
                None => output::notice("Skipped a line of a later format. To see such lines, use --json."),
            }
        }
        output::text(&rows.join("\n"))
    }
}
