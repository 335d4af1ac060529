//! What the commands share: sending an action, printing its reply, choosing the exit status.

use std::ops::ControlFlow;
use std::process::ExitCode;

use serde_json::value::RawValue;

use super::{output, question};
use crate::api::{self, Code, Error, Event, Format};
use crate::client::{Answer, Client, OnEvent};
use crate::config::{Home, Overrides, Settings};
use crate::json::{self, JsonText, Members};
use crate::platform::own_process;

pub struct Console {
    pub client: Client,
    /// From `--json` or `--text`.
    pub asked_format: Option<Format>,
    /// Broken settings must not keep anyone from a running daemon, so they are only mentioned.
    settings_problem: Option<Error>,
}

/// An action's request as it is being built.
pub struct Order {
    pub json: JsonText,
    pub format: Format,
    calls_tools: bool,
}

impl Order {
    pub fn with(mut self, key: &'static str, value: &impl serde::Serialize) -> Self {
        self.json = self.json.with(key, value);
        self
    }

    pub fn with_json(mut self, key: &'static str, value: &JsonText) -> Self {
        self.json = self.json.with_json(key, value);
        self
    }

    /// For an action that may start a server.
    pub fn with_environment(self) -> Self {
        self.with("callerEnv", &own_process::environment())
    }

    pub fn calling_tools(self) -> Self {
        Self { calls_tools: true, ..self }
    }
}

impl Console {
    pub fn open(asked_format: Option<Format>) -> Result<Self, Error> {
        let home = Home::locate()?;
        let (settings, settings_problem) = match Settings::load(&home, &Overrides::default()) {
            Ok(settings) => (settings, None),
            Err(problem) => (Settings::default(), Some(problem)),
        };
        Ok(Self { client: Client { home, settings }, asked_format, settings_problem })
    }

    pub fn format(&self, usual: Format) -> Format {
        self.asked_format.or(self.client.settings.output).unwrap_or(usual)
    }

    pub fn order(&self, action: &str, usual: Format) -> Order {
        Self::order_in(action, self.format(usual))
    }

    pub fn order_in(action: &str, format: Format) -> Order {
        let cwd = std::env::current_dir().ok().map(|cwd| cwd.to_string_lossy().into_owned());
        let json = JsonText::empty_object().with("action", &action).with("format", &format).with("cwd", &cwd);
        Order { json, format, calls_tools: false }
    }

    /// Prints the outcome of a command that needed no daemon.
    pub fn say(&self, message: &str) -> Result<ExitCode, Error> {
        self.say_in(Format::Text, message)
    }

    pub fn say_in(&self, usual: Format, message: &str) -> Result<ExitCode, Error> {
        match self.format(usual) {
            Format::Json => output::json(&api::success().with("message", &message))?,
            Format::Text => output::text(message)?,
        };
        Ok(ExitCode::SUCCESS)
    }

    /// Has a running daemon read the config now, so that a server which lost its entry stops.
    pub fn wake_daemon(&self) {
        let _ = self.client.ask_if_running(&Self::order_in("list", Format::Json).json);
    }

    pub fn submit(&self, order: &Order) -> Result<ExitCode, Error> {
        self.show(&self.ask(order)?, order.format)
    }

    /// Meanwhile shows progress and asks the server's questions, if there is a terminal.
    pub fn ask(&self, order: &Order) -> Result<Answer, Error> {
        let mut line = output::ProgressLine::default();
        self.client.ask(&order.json, order.calls_tools, &mut |event| {
            match event {
                Event::Progress(progress) => line.show(&progress),
                Event::Question(asked) => {
                    line = output::ProgressLine::default();
                    let answers = [question::ask(&asked)];
                    let answer = Self::order_in("answer", Format::Json)
                        .with("id", &asked.id)
                        .with("answers", &answers);
                    // If it comes too late, the call's own reply says so.
                    let _ = self.client.ask_if_running(&answer.json);
                }
                Event::Heartbeat | Event::Log(_) => {}
            }
            ControlFlow::Continue(())
        })
    }

    pub fn submit_watching(&self, order: &Order, on_event: OnEvent) -> Result<ExitCode, Error> {
        self.show(&self.client.ask(&order.json, order.calls_tools, on_event)?, order.format)
    }

    pub fn show(&self, answer: &Answer, format: Format) -> Result<ExitCode, Error> {
        self.mention_mismatches(answer);
        self.print(answer, format)
    }

    pub fn print(&self, answer: &Answer, format: Format) -> Result<ExitCode, Error> {
        let Some(reply) = &answer.reply else { return Ok(ExitCode::SUCCESS) };
        let fields = json::members(reply.as_str()).ok_or_else(|| {
            Code::Unavailable.error("The daemon's reply is not JSON. Run: mcp-on-demand shutdown --force")
        })?;
        let failure = json::member::<String>(&fields, "error");

        // The results of a failed batch are printed too: those calls did run.
        let prints_json = match (json::member::<String>(&fields, "text"), &failure) {
            (Some(text), _) if format == Format::Text => output::text(&text).map(|_| false)?,
            (_, Some(_)) => {
                self.asked_format == Some(Format::Json)
                    || fields.contains_key("results")
                    || fields.contains_key("result")
            }
            (_, None) => true,
        };
        if prints_json {
            output::json(reply)?;
        }
        if let Some(failure) = &failure {
            output::error(failure);
        }
        if let Some(notice) =
            json::member::<String>(&fields, "notice").filter(|_| !prints_json || format == Format::Text)
        {
            output::notice(&notice);
        }
        Ok(ExitCode::from(match failure {
            Some(_) => json::member(&fields, "code").map_or(1, Code::exit_status),
            None => u8::from(has_tool_error(&fields)),
        }))
    }

    fn mention_mismatches(&self, answer: &Answer) {
        if let Some(problem) = &self.settings_problem {
            output::notice(&problem.message);
        }
        if let Some(theirs) = answer.daemon_version.as_deref().filter(|theirs| *theirs != api::version()) {
            output::notice(&format!(
                "The daemon is version {theirs} and this command {}. To switch, run: mcp-on-demand shutdown",
                api::version()
            ));
        }
    }
}

/// Whether the reply, its result, or that of any step has `isError`.
fn has_tool_error(fields: &Members) -> bool {
    let steps = json::member::<Vec<&RawValue>>(fields, "results").unwrap_or_default();
    let is_error = |fields: &Members| json::member(fields, "isError") == Some(true);
    let result_is_error =
        |fields: &Members| json::member(fields, "result").is_some_and(|result| is_error(&result));
    is_error(fields)
        || result_is_error(fields)
        || steps.iter().filter_map(|step| json::members(step.get())).any(|step| result_is_error(&step))
}
