//! Writes to stdout and stderr. A write never panics or stops half way, and control characters in outside text
//! never reach a terminal.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use crate::api::{Code, Error, Format, Progress, Response};
use crate::platform::{own_process, variables};
use crate::util::json::{self, JsonText};
use crate::util::text;

/// Whether stdout still has a reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipe {
    Open,
    /// The reader has left, as `head` does. This is not a failure.
    Closed,
}

pub fn json(reply: &JsonText) -> Result<Pipe, Error> {
    if io::stdout().is_terminal() {
        line(&escape_controls(&json::indent(reply.as_str())))
    } else {
        line(reply.as_str())
    }
}

/// A JSON string may hold the controls from U+007F to U+009F unescaped, and a terminal acts on some of them.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Prints `data` or `text`, whichever `format` asks for, as the outcome of a command that the CLI carries out itself.
pub fn report(format: Format, data: &impl Serialize, text: &str) -> Result<ExitCode, Error> {
    match format {
        Format::Json => json(&Response::of(data).encode())?,
        Format::Text => self::text(text)?,
    };
    Ok(ExitCode::SUCCESS)
}

/// Says whether a command that follows a log goes on after this write, or else how the command ends.
pub fn keep_following(written: Result<Pipe, Error>) -> ControlFlow<Result<ExitCode, Error>> {
    match written {
        Ok(Pipe::Open) => ControlFlow::Continue(()),
        Ok(Pipe::Closed) => ControlFlow::Break(Ok(ExitCode::SUCCESS)),
        Err(error) => ControlFlow::Break(Err(error)),
    }
}

pub fn text(text: &str) -> Result<Pipe, Error> {
    match text {
        "" => Ok(Pipe::Open),
        _ if io::stdout().is_terminal() => line(&text::strip_controls(text)),
        _ => line(text),
    }
}

/// Writes one message to an MCP host, without interleaving with other threads. Exits if the host has gone.
pub fn mcp_message(text: &str) {
    let _lock = io::stdout().lock();
    if line(text) != Ok(Pipe::Open) {
        std::process::exit(0);
    }
}

pub fn error(message: &str) {
    diagnostic("Error", message);
}

pub fn notice(message: &str) {
    diagnostic("Notice", message);
}

/// Writes text for the person at the terminal to stderr, because it is not part of the reply.
pub fn prompt(text: &str) {
    let _ = io::stderr().write_all(text::strip_controls(text).as_bytes());
}

fn diagnostic(kind: &str, message: &str) {
    let _ = io::stderr().write_all(format!("{kind}: {}\n", text::strip_controls(message)).as_bytes());
}

/// One line on a terminal's stderr that is rewritten in place, and erased when dropped.
#[derive(Default)]
pub struct ProgressLine {
    is_shown: bool,
}

const ERASE_LINE: &str = "\r\x1b[K";

impl ProgressLine {
    pub fn show(&mut self, progress: &Progress) {
        let is_plain = variables::non_empty("NO_COLOR").is_some()
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        self.is_shown = io::stderr().is_terminal() && !is_plain;
        if self.is_shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}{progress}");
        }
    }

    pub fn erase(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
            self.is_shown = false;
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.erase();
    }
}

/// Prints what clap returned: the help, the version, or a usage error, which gets the prefix of every failure.
pub fn usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        let _ = usage.print();
        return ExitCode::SUCCESS;
    }
    let mut message = usage.to_string();
    // For a tool's argument written as a flag, clap's tip of `-- --name` would only mislead.
    if message.contains("use '-- ") && std::env::args_os().any(|word| word == "call") {
        let first_line = message.lines().next().unwrap_or_default();
        message = format!("{first_line}. Write a tool's arguments as key=value.");
    }
    error(message.strip_prefix("error: ").unwrap_or(&message).replace("\n\n", "\n").trim_end());
    ExitCode::from(Code::BadRequest.error(message).exit_status())
}

fn line(text: &str) -> Result<Pipe, Error> {
    let newline = if text.ends_with('\n') { "" } else { "\n" };
    let written = own_process::unbuffered_stdout().and_then(|mut stdout| {
        // One write for a short reply keeps the lines of parallel commands apart.
        if text.len() < 4096 {
            write_all_retrying(&mut stdout, [text, newline].concat().as_bytes())
        } else {
            write_all_retrying(&mut stdout, text.as_bytes())
                .and_then(|()| write_all_retrying(&mut stdout, newline.as_bytes()))
        }
    });
    match written {
        Ok(()) => Ok(Pipe::Open),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(Pipe::Closed),
        Err(cause) => {
            Err(Code::FileError.error(format!("The command ran, but its output cannot be written: {cause}.")))
        }
    }
}

/// Retries while the pipe is full. A Node parent leaves its pipes non-blocking, so `write_all` would fail at 64 KB.
fn write_all_retrying(stdout: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match stdout.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
