//! What the commands share: building a request, sending it, and printing the reply.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use super::{local_files, output, question};
use crate::api::data::Message;
use crate::api::{self, Action, Code, Error, Event, Format, Question, Request, Response};
use crate::client::{Client, Reply};
use crate::config::{Home, Overrides, Settings};
use crate::platform::variables;
use crate::util::json::JsonText;

/// These commands write restrictions that a daemon of release 1.0.0 would ignore.
const COMMANDS_THAT_WRITE_NEW_KEYS: [&str; 5] = ["allow", "connect", "install", "rollback", "update"];

pub struct Console {
    pub client: Client,
    /// The format that `--json` or `--text` chose.
    pub format_flag: Option<Format>,
    pub instance: Option<String>,
    /// Why the settings could not be loaded. This is only a notice, so that a running daemon can still be used.
    settings_error: Option<Error>,
}

impl Console {
    pub fn open(format_flag: Option<Format>, instance: Option<String>) -> Result<Self, Error> {
        let home = Home::locate()?;
        let (settings, settings_error) = match Settings::load(&home, &Overrides::default()) {
            Ok(settings) => (settings, None),
            // The defaults would lead to this user's own daemon, which is not the one that was meant.
            Err(error) if Settings::may_set_url(&home) => return Err(error),
            Err(error) => (Settings::default(), Some(error)),
        };
        Ok(Self { client: Client::new(home, settings), format_flag, instance, settings_error })
    }

    /// Refuses `command`, which works on this user's own files or daemon, if the daemon is remote, or too old
    /// for what the command writes.
    pub fn require_own_daemon(self, command: &str) -> Result<Self, Error> {
        if self.client.is_remote() {
            return Err(Code::Denied.error(format!(
                "{command} cannot change a daemon that is reached by url. Ask its admin. \
                 To use your own daemon, unset MCP_ON_DEMAND_URL or the setting url."
            )));
        }
        if COMMANDS_THAT_WRITE_NEW_KEYS.contains(&command) {
            self.client.require_daemon_with(command)?;
        }
        Ok(self)
    }

    /// Chooses the output format: the flag's, then that of the setting `output`, then the command's `default`.
    pub fn format(&self, default: Format) -> Format {
        self.format_flag.or(self.client.settings.output).unwrap_or(default)
    }

    /// Builds a request. A remote daemon is told neither this process's directory nor its environment.
    pub fn request(&self, action: Action, format: Format) -> Request {
        let is_remote = self.client.is_remote();
        Request {
            format,
            cwd: if is_remote { None } else { std::env::current_dir().ok() },
            caller_env: if action.needs_environment() { self.environment() } else { None },
            instance: self.instance.clone(),
            inline_media: is_remote,
            ..Request::new(action)
        }
    }

    /// This process's environment, unless the daemon is remote.
    pub fn environment(&self) -> Option<JsonText> {
        (!self.client.is_remote()).then(|| JsonText::of(&variables::own()))
    }

    /// Sends an action and prints its reply.
    pub fn run(&self, action: Action, default_format: Format) -> Result<ExitCode, Error> {
        self.run_request(self.request(action, self.format(default_format)))
    }

    /// Sends a request and prints its reply in the request's format.
    pub fn run_request(&self, request: Request) -> Result<ExitCode, Error> {
        let format = request.format;
        self.show(&self.send(request)?, format)
    }

    /// Sends a request. Until the reply comes, a terminal shows the progress and the server's questions.
    pub fn send(&self, request: Request) -> Result<Reply, Error> {
        let mut progress_line = output::ProgressLine::default();
        let ControlFlow::Continue(reply) = self.client.send(request, |event| {
            match event {
                Event::Progress(progress) => progress_line.show(&progress),
                Event::Question(question) => {
                    progress_line.erase();
                    self.answer(question);
                }
                Event::Heartbeat | Event::Log(_) | Event::Audit(_) => {}
            }
            ControlFlow::<Infallible>::Continue(())
        })?;
        Ok(reply)
    }

    /// Makes a running daemon read the config now, so that it stops a server whose entry has gone.
    pub fn reload_daemon(&self) {
        let _ = self.client.send_if_running(self.request(Action::List, Format::Json));
    }

    /// Prints a reply, after any notices about this command's settings and version.
    pub fn show(&self, reply: &Reply, format: Format) -> Result<ExitCode, Error> {
        self.show_and_save(reply, format, None)
    }

    /// Like [`Self::show`], and saves a remote daemon's result to `save_path`.
    pub fn show_and_save(
        &self,
        reply: &Reply,
        format: Format,
        save_path: Option<&Path>,
    ) -> Result<ExitCode, Error> {
        self.print_setup_notices(reply);
        let mut text = reply.response.text.as_deref();
        let mut saved = None;
        if self.client.is_remote() && text.is_some() && (format == Format::Text || save_path.is_some()) {
            let saved = saved.insert(local_files::save_result(&self.client, &reply.response, save_path));
            text = Some(&saved.text);
        }
        self.print(reply, text, format)?;
        match saved.and_then(|saved| saved.error) {
            Some(error) => Err(error),
            None => Ok(reply.exit_status().into()),
        }
    }

    /// Prints the outcome of a command that needed no daemon.
    pub fn say(&self, message: &str) -> Result<ExitCode, Error> {
        self.say_in(Format::Text, message)
    }

    pub fn say_in(&self, default_format: Format, message: &str) -> Result<ExitCode, Error> {
        output::report(self.format(default_format), &Message { message: message.to_owned() }, message)
    }

    fn answer(&self, question: Question) {
        let answers = vec![question::ask(&question)];
        let action = Action::Answer { id: question.id.unwrap_or_default() };
        // If the answer is lost or comes too late, the call's own reply says so.
        let _ = self.client.send_if_running(Request { answers, ..self.request(action, Format::Json) });
    }

    fn print(&self, reply: &Reply, text: Option<&str>, format: Format) -> Result<(), Error> {
        let Response { error, results, result, notices, .. } = &reply.response;
        let text = text.filter(|_| format == Format::Text);
        // A failed reply is printed if it has results, because those calls did run.
        let is_worth_printing = error.is_none()
            || results.is_some()
            || result.is_some()
            || self.format_flag == Some(Format::Json);
        let prints_json = text.is_none() && is_worth_printing;
        if let Some(text) = text {
            output::text(text)?;
        } else if prints_json {
            output::json(&reply.json)?;
        }
        if let Some(error) = error {
            output::error(&error.message);
        }
        // A text inside JSON may have been cut, and whoever extracts it in a pipe never sees the field `notice`.
        if !prints_json || format == Format::Text || reply.response.text.is_some() {
            notices.iter().for_each(|notice| output::notice(notice));
        }
        Ok(())
    }

    fn print_setup_notices(&self, reply: &Reply) {
        if let Some(error) = &self.settings_error {
            output::notice(&error.message);
        }
        if reply.daemon_version != api::version() && !self.client.is_remote() {
            output::notice(&format!(
                "The daemon is version {} and this command {}. {}",
                reply.daemon_version,
                api::version(),
                self.client.how_to_switch()
            ));
        }
    }
}
