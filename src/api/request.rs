//! A request to the daemon. It is parsed field by field, so that an error can name the field.
//! [`super::encode`] writes the same form.

mod audit;
mod batch;
mod fields;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::VariantNames;

use self::fields::Fields;
use super::action::{
    Action, Approve, Excerpt, IndexCommand, JobCommand, Listing, Login, Logs, Read, Review, Search, Skill,
    Start, TokenCommand,
};
use super::call::{Call, Detach};
use super::secret::{SECRET_NAME, SecretCommand, SecretValue, is_secret_name};
use super::units::Limit;
use super::{Answer, Code, Error, PLAIN_NAME, Principal, Role, ToolLimits, is_plain_name};
use crate::util::json::{self, JsonText, Members};
use crate::util::text;

/// The redirect address for a caller who listens on no port, and will copy the address from the browser.
const DEFAULT_REDIRECT_URI: &str = "http://127.0.0.1:49151/callback";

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
    /// The id of the session to stop or restart, as `overview` reports it.
    pub session: Option<String>,
    /// Whether a slow action goes on in the daemon after an early reply.
    pub background: bool,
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
            session: None,
            background: false,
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
        let action = fields.action()?;
        // For `audit`, the field `caller` is a filter.
        let acting_for = if matches!(action, Action::Audit(_)) { None } else { fields.optional("caller")? };
        let request = Self {
            action,
            stream: fields.flag("stream")?,
            format: fields.optional("format")?.unwrap_or_default(),
            cwd: fields.cwd()?,
            caller_env: fields.object("callerEnv")?,
            answers: fields.answers()?,
            interactive: fields.flag("interactive")?,
            confirm: fields.flag("confirm")?,
            instance: fields.plain_name("instance")?,
            acting_for,
            session: fields.optional("session")?,
            background: fields.flag("background")?,
            inline_media: fields.flag("inlineMedia")?,
        };
        let ends_session = matches!(request.action, Action::Stop { .. } | Action::Restart { .. });
        if request.session.is_some() && !ends_session {
            return Err(fields.invalid("session", "only stop and restart take it"));
        }
        let may_go_on = ends_session || matches!(request.action, Action::Start(_) | Action::Tools { .. });
        if request.background && (request.stream || !may_go_on) {
            return Err(
                fields.invalid("background", "only start, stop, restart and tools take it, without stream")
            );
        }
        Ok(request)
    }
}

impl Fields<'_> {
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
            "secret" => Action::Secret(self.secret()?),
            "batch" => Action::Batch(self.batch()?),
            "run" if self.members.contains_key("resume") => Action::Batch(self.batch()?),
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
            "whoami" => Action::Whoami,
            "list" => Action::List,
            "status" => Action::Status,
            "logs" => Action::Logs(self.logs()?),
            "audit" => Action::Audit(self.audit()?),
            "overview" => {
                Action::Overview { with_tools: self.flag("tools")?, search: self.optional("search")? }
            }
            "token" => Action::Token(self.token()?),
            "reload" => Action::Reload,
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
                let role = self.optional("role")?.unwrap_or(Role::Caller);
                let caller = Principal::new(name, role, self.optional("servers")?);
                TokenCommand::Create {
                    caller: Principal { tool_limits: self.tool_limits()?, ..caller },
                    lifetime: self.optional::<Limit>("expires")?.and_then(|limit| limit.0),
                }
            }
            Some("revoke") => TokenCommand::Revoke { name: self.required("name")? },
            Some(_) => return Err(self.invalid("command", "expected create, list or revoke")),
        })
    }

    /// Other unknown fields are ignored, but one that may be meant as a limit would leave the token too wide.
    fn tool_limits(&self) -> Result<ToolLimits, Error> {
        const KEY: &str = "toolLimits";
        for key in self.members.keys().filter(|key| **key != KEY) {
            let lower_case = key.to_lowercase();
            if ["tool", "limit", "allow", "deny", "only"].iter().any(|word| lower_case.contains(word)) {
                let advice = "put allowTools, denyTools and readOnly in the object toolLimits";
                return Err(self.invalid(&text::printable_name(key), advice));
            }
        }
        Ok(self.optional(KEY)?.unwrap_or_default())
    }

    fn plain_name(&self, key: &str) -> Result<Option<String>, Error> {
        match self.optional::<String>(key)? {
            Some(name) if !is_plain_name(&name) => Err(self.invalid(key, &format!("expected {PLAIN_NAME}"))),
            name => Ok(name),
        }
    }

    fn secret(&self) -> Result<SecretCommand, Error> {
        let name = || match self.required::<String>("name")? {
            name if is_secret_name(&name) => Ok(name),
            _ => Err(self.invalid("name", &format!("expected {SECRET_NAME}"))),
        };
        Ok(match self.optional::<String>("command")?.as_deref() {
            None | Some("list") => SecretCommand::List,
            Some("set") => SecretCommand::Set {
                name: name()?,
                value: SecretValue::new(self.required("value")?)
                    .map_err(|cause| self.invalid("value", &cause))?,
            },
            Some("remove") => SecretCommand::Remove { name: name()? },
            Some(_) => return Err(self.invalid("command", "expected set, list or remove")),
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

    fn excerpt(&self) -> Result<Excerpt, Error> {
        Ok(Excerpt {
            id: self.required("id")?,
            jq: self.optional("jq")?,
            lines: self.line_filter()?,
            page: self.optional("page")?.unwrap_or(NonZeroUsize::MIN),
            full: self.flag("full")?,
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
}
