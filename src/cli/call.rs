//! The commands that send requests to a server: `call`, `read`, `prompt`, `resources` and `prompts`.

use std::process::ExitCode;

use super::call_flags::{CallFlags, ResultFlags};
use super::console::Console;
use super::{arguments, completions, local_files};
use crate::api::{self, Action, CallOptions, Detach, Error, Format, Step};

#[derive(clap::Args)]
pub struct Call {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// The tool's name
    #[arg(add = completions::tools())]
    tool: String,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    flags: CallFlags,
    /// Run the call as a background job, and print the job's id
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Args)]
pub struct Prompt {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// The prompt's name
    prompt: String,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    flags: CallFlags,
}

#[derive(clap::Args)]
pub struct Read {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// The resource's URI as `resources` shows it, with any {variable} filled in
    uri: String,
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    flags: CallFlags,
}

#[derive(clap::Args)]
pub struct Listing {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// Print a long list in full
    #[arg(long)]
    full: bool,
}

#[derive(clap::Args)]
struct Arguments {
    /// key=value, key:=json, key=@file; or a JSON object, or - to read one from stdin
    args: Vec<String>,
    /// Send file:// strings as they are, instead of the files' text
    #[arg(long)]
    no_file_refs: bool,
}

/// Who replaces the `file://` strings in a call's arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileReader {
    Nobody,
    Cli,
    Daemon,
}

impl FileReader {
    pub fn choose(console: &Console, no_file_refs: bool) -> Self {
        if no_file_refs {
            Self::Nobody
        } else if console.client.is_remote() {
            Self::Cli
        } else {
            Self::Daemon
        }
    }
}

impl Call {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let detach = self.result.detach(console, self.detach)?;
        let reader = FileReader::choose(console, self.arguments.no_file_refs);
        let action = Action::Call(api::Call {
            step: step(console, self.name, self.tool, &self.arguments.args, reader)?,
            options: self.flags.options(reader == FileReader::Daemon),
            shaping: self.result.shaping(console, self.flags.full),
            detach,
        });
        self.result.run(console, self.flags.request(console, action, Format::Json)?)
    }
}

impl Prompt {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let reader = FileReader::choose(console, self.arguments.no_file_refs);
        let action = Action::Prompt(api::Call {
            step: step(console, self.name, self.prompt, &self.arguments.args, reader)?,
            options: self.flags.options(reader == FileReader::Daemon),
            shaping: self.result.shaping(console, self.flags.full),
            detach: Detach::Never,
        });
        self.result.run(console, self.flags.request(console, action, Format::Text)?)
    }
}

impl Read {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let action = Action::Read(api::Read {
            server: self.name,
            uri: self.uri,
            options: self.flags.options(true),
            shaping: self.result.shaping(console, self.flags.full),
        });
        self.result.run(console, self.flags.request(console, action, Format::Text)?)
    }
}

impl Listing {
    /// `action` is [`Action::Resources`] or [`Action::Prompts`].
    pub fn run(self, console: &Console, action: fn(api::Listing) -> Action) -> Result<ExitCode, Error> {
        let listing = api::Listing { server: self.name, options: CallOptions::default(), full: self.full };
        console.run(action(listing), Format::Text)
    }
}

/// Makes a step of the argument words on the command line.
pub fn step(
    console: &Console,
    server: String,
    tool: String,
    words: &[String],
    reader: FileReader,
) -> Result<Step, Error> {
    let client = &console.client;
    let mut arguments = arguments::parse(words, client.settings.max_request_size)?;
    if reader == FileReader::Cli {
        arguments.object = local_files::expand(client, &arguments.object)?;
        for assignment in &mut arguments.assignments {
            local_files::expand_assignment(client, assignment)?;
        }
    }
    Ok(Step { server, tool, args: arguments.object.into(), assignments: arguments.assignments })
}
