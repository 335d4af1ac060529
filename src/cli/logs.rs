//! The command `logs`.

use std::ops::ControlFlow;
use std::process::ExitCode;

use super::completions;
use super::console::Console;
use super::output::{self, Pipe};
use crate::api::{self, Action, Error, Event, Format, Request};
use crate::util::json::JsonText;

#[derive(clap::Args)]
pub struct Logs {
    /// The server's name; leave it out for the daemon's own log
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = api::Logs::DEFAULT_LIMIT)]
    limit: usize,
    /// Show the log of this caller's session; only for an admin of a shared daemon
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
}

impl Logs {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let format = console.format(Format::Text);
        let action = Action::Logs(api::Logs { server: self.name, limit: self.limit, follow: self.follow });
        let request = Request { acting_for: self.caller, ..console.request(action, format) };
        let print_event = |event: Event| {
            let printed = match (&event, format) {
                (Event::Log(record), Format::Text) => output::text(&record.to_string()),
                (Event::Log(_), Format::Json) => output::json(&JsonText::of(&event)),
                (Event::Heartbeat | Event::Progress(_) | Event::Question(_) | Event::Audit(_), _) => {
                    Ok(Pipe::Open)
                }
            };
            output::keep_following(printed)
        };
        match console.client.send(request, print_event)? {
            ControlFlow::Continue(reply) => console.show(&reply, format),
            ControlFlow::Break(outcome) => outcome,
        }
    }
}
