//! A request to the daemon. It is parsed field by field, so that an error can name the field.
//! [`super::encode`] writes the same form.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::VariantNames;

use super::action::{
    Action, Approve, Batch, Call, CallOptions, Detach, Excerpt, IndexCommand, JobCommand, Listing, Login,
    Logs, Read, Review, Search, Shaping, Skill, Start, Step, TokenCommand,
};
use super::assignment::{Assigned, Assignment};
use super::units::Limit;
use super::{Answer, Code, Error, LineFilter, PLAIN_NAME, Principal, Role, is_plain_name};
use crate::util::json::{self, Extent, JsonText, Members};
use crate::util::text;

/// The redirect address for a caller who listens on no port, and will copy the address from the browser.
const DEFAULT_REDIRECT_URI: &str = "http://127.0.0.1:49151/callback";

/// The limit for a name, a path or an option, which the serving thread handles.
const MAX_FIELD: Extent = Extent { bytes: 256 * 1024, values: 4096 };
/// The limit for the answers and for the caller's environment, which the serving thread parses.
const MAX_PARSED_FIELD: Extent = Extent { bytes: 4 << 20, values: 50_000 };
/// The fields that hold a payload, or that have a limit of their own.
const LARGE_FIELDS: [&str; 9] =
    ["args", "params", "text", "fileText", "toolCalls", "assignments", "jq", "query", "grep"];
/// The most items in a list of steps, and the most `key=value` arguments in all steps together.
const MAX_ITEMS: usize = 250_000;

#[derive(Debug)]
pub struct Request {
    pub action: Action,
    /// Whether the reply is JSON lines: events first, and the response last.
    pub stream: bool,
    pub format: Format,
    /// The caller's directory.
    pub cwd: Option<PathBuf>,
    /// The caller's environment. The text is parsed only if a server has to start, which is rare.
    pub caller_env: Option<JsonText>,
    /// The answers to a server's questions, in order.
    pub answers: Vec<Answer>,
    /// Whether the caller reads `question` events, and sends an `answer` action for each.
    pub interactive: bool,
    /// Whether the user has agreed to the calls that need a confirmation.
    pub confirm: bool,
    /// The label of a session that the caller does not share.
    pub instance: Option<String>,
    /// The caller whose session an admin means.
    pub acting_for: Option<String>,
    /// Whether media go in the reply, because the caller cannot read the daemon's files.
    pub inline_media: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Text,
}

impl Batch {
    /// Parses an object that has the fields of the `batch` action.
    pub fn read(object: &JsonText) -> Result<Self, Error> {
        Fields::top_level(json::members(object.as_str()).unwrap_or_default()).batch()
    }
}

impl Request {
    /// Makes a request in which every other field has its default.
    pub fn new(action: Action) -> Self {
        Self {
            action,
            stream: false,
            format: Format::Json,
            cwd: None,
            caller_env: None,
            answers: Vec::new(),
            interactive: false,
            confirm: false,
            instance: None,
            acting_for: None,
            inline_media: false,
        }
    }

    /// Checks that `body` is one JSON object of bounded depth.
    pub fn members(body: &[u8], max_depth: usize) -> Result<Members<'_>, Error> {
        json::parse_object(body, max_depth).map_err(|error| match error {
            json::ObjectError::Invalid(cause) => Code::BadRequest.error(format!(
                r#"Invalid JSON: {}. Send one object, such as {{"action":"list"}}."#,
                text::printable_name(&cause)
            )),
            json::ObjectError::TooDeep(_) | json::ObjectError::TooWide => {
                Code::TooLarge.error(error.to_string())
            }
        })
    }

    pub fn from_members(members: Members<'_>) -> Result<Self, Error> {
        let fields = Fields::top_level(members);
        Ok(Self {
            action: fields.action()?,
            stream: fields.flag("stream")?,
            format: fields.optional("format")?.unwrap_or_default(),
            cwd: fields.cwd()?,
            caller_env: fields.object("callerEnv")?,
            answers: fields.answers()?,
            interactive: fields.flag("interactive")?,
            confirm: fields.flag("confirm")?,
            instance: fields.plain_name("instance")?,
            acting_for: fields.optional("caller")?,
            inline_media: fields.flag("inlineMedia")?,
        })
    }
}

/// The members of one JSON object in a request.
struct Fields<'a> {
    members: Members<'a>,
    /// The path to this object, such as `toolCalls[1].`, which errors put before the name of a field.
    path: String,
}

impl<'a> Fields<'a> {
    fn top_level(members: Members<'a>) -> Self {
        Self { members, path: String::new() }
    }

    fn action(&self) -> Result<Action, Error> {
        let server = || self.required("mcpName");
        Ok(match self.required::<String>("action")?.as_str() {
            "start" => Action::Start(Start {
                server: server()?,
                show_tools: self.optional("showTools")?.unwrap_or(true),
            }),
            "call" => Action::Call(self.call(server()?, "toolName")?),
            "prompt" => Action::Prompt(self.call(server()?, "promptName")?),
            "read" => Action::Read(Read {
                server: server()?,
                uri: self.required("uri")?,
                options: self.call_options()?,
                shaping: self.shaping()?,
            }),
            "resources" => Action::Resources(self.listing()?),
            "prompts" => Action::Prompts(self.listing()?),
            "answer" => Action::Answer { id: self.required("id")? },
            "login" => Action::Login { server: server()?, login: self.login()? },
            "logout" => Action::Logout { server: server()? },
            "batch" => Action::Batch(self.batch()?),
            "run" => match self.optional::<String>("name")? {
                Some(_) => Action::Run(Some(self.call(super::WORKFLOWS.to_owned(), "name")?)),
                None => Action::Run(None),
            },
            "job" => Action::Job(self.job()?),
            "stop" => Action::Stop { server: server()? },
            "restart" => Action::Restart { server: server()? },
            "doctor" => Action::Doctor { server: self.optional("mcpName")? },
            "review" => Action::Review(Review {
                server: self.optional("mcpName")?,
                shows_held: self.flag("showHeld")?,
            }),
            "approve" => Action::Approve(Approve {
                server: server()?,
                tools: self.optional("tools")?.unwrap_or_default(),
            }),
            "servers" => Action::Servers,
            "tools" => Action::Tools { server: server()? },
            "describe" => Action::Describe { server: server()?, tool: self.required("toolName")? },
            "index" if self.flag("off")? => Action::Index(IndexCommand::Off),
            "index" => Action::Index(IndexCommand::On { model: self.optional("model")? }),
            "search" => Action::Search(Search {
                query: self.required("query")?,
                limit: self.optional("limit")?.unwrap_or(Search::DEFAULT_LIMIT),
            }),
            "result" => Action::Result(self.excerpt()?),
            "skill" => {
                Action::Skill(Skill { server: self.optional("mcpName")?, command: self.flag("command")? })
            }
            "list" => Action::List,
            "status" => Action::Status,
            "logs" => Action::Logs(self.logs()?),
            "overview" => Action::Overview { with_tools: self.flag("tools")? },
            "token" => Action::Token(self.token()?),
            "shutdown" => Action::Shutdown,
            unknown => {
                return Err(Code::BadRequest.error(format!(
                    "Unknown action: {}. {}",
                    text::printable_name(unknown),
                    text::suggest_or_list(unknown, Action::VARIANTS.iter().copied())
                )));
            }
        })
    }

    fn call(&self, server: String, name_key: &str) -> Result<Call, Error> {
        let detach = if self.flag("detach")? { Detach::Now } else { Detach::Never };
        Ok(Call {
            step: self.step(server, name_key)?,
            options: self.call_options()?,
            shaping: self.shaping()?,
            detach,
        })
    }

    fn batch(&self) -> Result<Batch, Error> {
        let server = self.optional::<String>("mcpName")?;
        let assignments = Cell::new(0);
        let step = |step: &Self| {
            assignments.set(assignments.get() + step.length_of("assignments"));
            if assignments.get() > MAX_ITEMS {
                return Err(step.too_many_items("assignments"));
            }
            let server =
                step.optional("mcpName")?.or(server.clone()).ok_or_else(|| self.missing("mcpName"))?;
            // The gateway calls this field `server`. If that were ignored, the step would run on the wrong server.
            match json::member::<String>(&step.members, "server") {
                Some(meant) if meant != server => Err(step.invalid("server", "write mcpName instead")),
                _ => step.step(server, "tool"),
            }
        };
        Ok(Batch {
            steps: self.each("toolCalls", self.required("toolCalls")?, step)?,
            params: self.object("params")?.unwrap_or_else(JsonText::empty_object).into(),
            options: self.call_options()?,
            stop_on_error: self.flag("stopOnError")?,
            full: self.flag("full")?,
            server,
        })
    }

    fn job(&self) -> Result<JobCommand, Error> {
        Ok(match self.optional::<String>("command")?.as_deref() {
            None | Some("list") => JobCommand::List,
            Some("wait") => {
                let timeout = self.call_options()?.timeout.and_then(|limit| limit.0);
                JobCommand::Wait { id: self.required("id")?, timeout, shaping: self.shaping()? }
            }
            Some("result") => JobCommand::Result { id: self.required("id")?, shaping: self.shaping()? },
            Some("cancel") => JobCommand::Cancel { id: self.required("id")? },
            Some(_) => return Err(self.invalid("command", "expected list, wait, result or cancel")),
        })
    }

    fn token(&self) -> Result<TokenCommand, Error> {
        Ok(match self.optional::<String>("command")?.as_deref() {
            None | Some("list") => TokenCommand::List,
            Some("create") => {
                let name = self.plain_name("name")?.ok_or_else(|| self.missing("name"))?;
                let caller = Principal::new(
                    name,
                    self.optional("role")?.unwrap_or(Role::Caller),
                    self.optional("servers")?,
                );
                TokenCommand::Create {
                    caller,
                    lifetime: self.optional::<Limit>("expires")?.and_then(|limit| limit.0),
                }
            }
            Some("revoke") => TokenCommand::Revoke { name: self.required("name")? },
            Some(_) => return Err(self.invalid("command", "expected create, list or revoke")),
        })
    }

    fn plain_name(&self, key: &str) -> Result<Option<String>, Error> {
        match self.optional::<String>(key)? {
            Some(name) if !is_plain_name(&name) => Err(self.invalid(key, &format!("expected {PLAIN_NAME}"))),
            name => Ok(name),
        }
    }

    fn shaping(&self) -> Result<Shaping, Error> {
        Ok(Shaping {
            jq: self.optional("jq")?,
            diff: self.flag("diff")?,
            lines: self.line_filter()?,
            save: self.optional("save")?,
            full: self.flag("full")?,
        })
    }

    fn line_filter(&self) -> Result<LineFilter, Error> {
        Ok(LineFilter {
            grep: self.optional("grep")?,
            after: self.optional("after")?,
            before: self.optional("before")?,
            context: self.optional("context")?,
            ignore_case: self.flag("ignoreCase")?,
            count: self.flag("count")?,
            lines: self.optional("lines")?,
        })
    }

    fn listing(&self) -> Result<Listing, Error> {
        Ok(Listing {
            server: self.required("mcpName")?,
            options: self.call_options()?,
            full: self.flag("full")?,
        })
    }

    fn login(&self) -> Result<Login, Error> {
        Ok(match self.optional("redirect")? {
            Some(redirect) => Login::Finish { redirect },
            None => Login::Begin {
                redirect_uri: self
                    .optional("redirectUri")?
                    .unwrap_or_else(|| DEFAULT_REDIRECT_URI.to_owned()),
                scopes: self.optional("scopes")?.unwrap_or_default(),
            },
        })
    }

    fn answers(&self) -> Result<Vec<Answer>, Error> {
        let answers = self.optional::<Vec<&RawValue>>("answers")?.unwrap_or_default();
        let answers = answers.into_iter().map(Answer::read).collect::<Option<_>>();
        answers.ok_or_else(|| {
            self.invalid("answers", "each is key=value, a JSON object, accept, decline or cancel")
        })
    }

    fn step(&self, server: String, tool_key: &str) -> Result<Step, Error> {
        let args = self.object("args")?;
        // MCP calls this field `arguments`. If that were ignored, the tool would run with its defaults.
        let has_arguments = || {
            let arguments = json::member::<json::FewMembers>(&self.members, "arguments");
            arguments
                .is_some_and(|json::FewMembers(members)| members.is_none_or(|members| !members.is_empty()))
        };
        if args.is_none() && has_arguments() {
            return Err(self.invalid("arguments", "write args instead"));
        }
        Ok(Step {
            server,
            tool: self.required(tool_key)?,
            args: args.unwrap_or_else(JsonText::empty_object).into(),
            assignments: self.each(
                "assignments",
                self.optional("assignments")?.unwrap_or_default(),
                Self::assignment,
            )?,
        })
    }

    fn assignment(&self) -> Result<Assignment, Error> {
        let value = match (self.members.get("json"), self.optional("fileText")?) {
            (Some(&json), _) => Assigned::Json(json.into()),
            (None, Some(text)) => Assigned::FileText(text),
            (None, None) => Assigned::Text(self.required("text")?),
        };
        Ok(Assignment { key: self.required("key")?, value })
    }

    /// Reads each object of the list at `key`.
    fn each<T>(
        &self,
        key: &str,
        items: Vec<&'a RawValue>,
        read: impl Fn(&Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let read = |(index, item): (usize, &'a RawValue)| {
            let key = format!("{key}[{index}]");
            let members = match serde_json::from_str(item.get()) {
                Ok(json::FewMembers(Some(members))) => members,
                Ok(json::FewMembers(None)) => return Err(self.invalid(&key, "it has too many fields")),
                Err(_) => return Err(self.invalid(&key, "expected a JSON object")),
            };
            read(&Fields { members, path: format!("{}{key}.", self.path) })
        };
        items.into_iter().enumerate().map(read).collect()
    }

    fn excerpt(&self) -> Result<Excerpt, Error> {
        Ok(Excerpt {
            id: self.required("id")?,
            jq: self.optional("jq")?,
            lines: self.line_filter()?,
            page: self.optional("page")?.unwrap_or(NonZeroUsize::MIN),
            full: self.flag("full")?,
        })
    }

    fn call_options(&self) -> Result<CallOptions, Error> {
        Ok(CallOptions {
            timeout: self.optional("timeout")?,
            file_refs: self.optional("fileRefs")?.unwrap_or(true),
            file_base: None,
            allow_excerpt: self.flag("allowExcerpt")?,
        })
    }

    fn logs(&self) -> Result<Logs, Error> {
        let follow = self.flag("follow")?;
        if follow && !self.flag("stream")? {
            return Err(self.invalid("follow", r#"it needs "stream":true"#));
        }
        Ok(Logs {
            server: self.optional("mcpName")?,
            limit: self.optional("limit")?.unwrap_or(Logs::DEFAULT_LIMIT),
            follow,
        })
    }

    fn cwd(&self) -> Result<Option<PathBuf>, Error> {
        match self.optional::<PathBuf>("cwd")? {
            Some(path) if path.is_relative() => Err(self.invalid("cwd", "expected an absolute path")),
            cwd => Ok(cwd),
        }
    }

    fn object(&self, key: &str) -> Result<Option<JsonText>, Error> {
        match self.within_limit(key)? {
            Some(raw) if raw.get().starts_with('{') => Ok(Some(JsonText::from(raw))),
            Some(raw) if raw.get() != "null" => Err(self.invalid(key, "expected a JSON object")),
            _ => Ok(None),
        }
    }

    fn optional<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        let Some(raw) = self.within_limit(key)? else {
            return Ok(None);
        };
        serde_json::from_str(raw.get())
            .map_err(|cause| self.invalid(key, &text::printable_name(&json::reason(&cause))))
    }

    /// Returns the field `key` as text, unless it is over its limit.
    fn within_limit(&self, key: &str) -> Result<Option<&'a RawValue>, Error> {
        let Some(&raw) = self.members.get(key) else { return Ok(None) };
        if matches!(key, "toolCalls" | "assignments") && self.length_of(key) > MAX_ITEMS {
            return Err(self.too_many_items(key));
        }
        let limit = if matches!(key, "answers" | "callerEnv") { MAX_PARSED_FIELD } else { MAX_FIELD };
        if LARGE_FIELDS.contains(&key) || limit.fits(raw.get()) {
            return Ok(Some(raw));
        }
        Err(Code::TooLarge.error(format!("The field {}{key} may have {limit}. Send less.", self.path)))
    }

    /// Counts the items of the list at `key` without keeping them.
    fn length_of(&self, key: &str) -> usize {
        json::member::<Vec<IgnoredAny>>(&self.members, key).map_or(0, |items| items.len())
    }

    fn too_many_items(&self, key: &str) -> Error {
        let path = &self.path;
        Code::TooLarge
            .error(format!("The field {path}{key} brings the request over {MAX_ITEMS} items. Send fewer."))
    }

    fn flag(&self, key: &str) -> Result<bool, Error> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    fn required<T: Deserialize<'a>>(&self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    fn missing(&self, key: &str) -> Error {
        Code::BadRequest.error(format!("Missing field {}{key}. Add it to the request.", self.path))
    }

    fn invalid(&self, key: &str, cause: &str) -> Error {
        Code::BadRequest.error(format!("Invalid field {}{key}: {cause}.", self.path))
    }
}
