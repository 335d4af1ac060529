//! The flags that the commands which make calls have in common.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::value::to_raw_value;

use super::console::Console;
use super::question;
use crate::api::units::Limit;
use crate::api::{Action, Answer, CallOptions, Code, Detach, Error, Format, LineFilter, Request, Shaping};

#[derive(clap::Args)]
pub struct CallFlags {
    /// How long the server may be silent during a call: 30s, 5m or never; a bare number is milliseconds
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Limit>,
    /// With --text, print a large result in full
    #[arg(long)]
    pub full: bool,
    /// Answer the server's next question, or continue the call that waits for this answer: key=value, a JSON
    /// object, accept or decline
    #[arg(long, value_name = "ANSWER")]
    answer: Vec<String>,
    /// State that the user has agreed to this call, for a tool that needs a confirmation
    #[arg(long)]
    confirm: bool,
    /// Send an argument even if it holds a shortened result
    #[arg(long)]
    allow_excerpt: bool,
}

impl CallFlags {
    /// `file_refs` says whether the daemon is to replace `file://` strings.
    pub fn options(&self, file_refs: bool) -> CallOptions {
        CallOptions {
            timeout: self.timeout,
            file_refs,
            allow_excerpt: self.allow_excerpt,
            ..CallOptions::default()
        }
    }

    pub fn request(
        &self,
        console: &Console,
        action: Action,
        default_format: Format,
    ) -> Result<Request, Error> {
        Ok(Request {
            answers: self.answer.iter().map(|word| parse_answer(word)).collect::<Result<_, _>>()?,
            interactive: question::has_terminal(),
            confirm: self.confirm,
            ..console.request(action, console.format(default_format))
        })
    }
}

fn parse_answer(word: &str) -> Result<Answer, Error> {
    to_raw_value(word).ok().and_then(|word| Answer::read(&word)).ok_or_else(|| {
        Code::BadRequest
            .error("Invalid --answer: each is key=value, a JSON object, accept, decline or cancel.")
    })
}

#[derive(clap::Args)]
pub struct ResultFlags {
    /// Print only what this jq filter selects from the result's JSON
    #[arg(long, value_name = "FILTER")]
    jq: Option<String>,
    /// Print only what has changed since your last result of the same tool
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    lines: LineFilter,
    /// Save the result's media, or its text if it has none, to this file or folder
    #[arg(long, value_name = "PATH")]
    save: Option<PathBuf>,
}

impl ResultFlags {
    /// What the daemon is asked to do with the result. If the CLI has to save it, the CLI needs all of it.
    pub fn shaping(&self, console: &Console, full: bool) -> Shaping {
        let shaping = Shaping {
            jq: self.jq.clone(),
            diff: self.diff,
            lines: self.lines.clone(),
            save: self.save.clone(),
            full,
        };
        if self.saves_locally(console) { Shaping { save: None, full: true, ..shaping } } else { shaping }
    }

    /// Checks that `--detach` can be combined with these flags.
    pub fn detach(&self, console: &Console, is_detached: bool) -> Result<Detach, Error> {
        if is_detached && self.saves_locally(console) {
            return Err(Code::BadRequest
                .error("A shared daemon writes no file for you. Give --save to `job wait` instead."));
        }
        Ok(if is_detached { Detach::Now } else { Detach::Never })
    }

    /// Sends a request whose action has [`Self::shaping`], and prints or saves its result.
    pub fn run(&self, console: &Console, mut request: Request) -> Result<ExitCode, Error> {
        let output_format = if self.save.is_some() || self.shaping(console, false).selects() {
            // These flags make the daemon answer in text, so only --json prints the reply around that text.
            console.format_flag.unwrap_or(Format::Text)
        } else {
            request.format
        };
        let save_path = self.save.as_deref().filter(|_| self.saves_locally(console));
        if save_path.is_some() {
            request.format = Format::Text;
        }
        console.show_and_save(&console.send(request)?, output_format, save_path)
    }

    fn saves_locally(&self, console: &Console) -> bool {
        self.save.is_some() && console.client.is_remote()
    }
}
