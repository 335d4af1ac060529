//! The actions that a caller can ask the daemon for, and their parameters.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::audit::AuditQuery;
use super::batch::Batch;
use super::call::{Call, CallOptions, Shaping};
use super::line_filter::LineFilter;
use super::principal::Principal;
use super::secret::SecretCommand;

#[derive(Debug, strum::VariantNames, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Call(Call),
    Batch(Batch),
    /// Runs a workflow. `None` lists the workflows.
    Run(Option<Call>),
    Job(JobCommand),
    Search(Search),
    Index(IndexCommand),
    Servers,
    Tools {
        server: String,
    },
    Describe {
        server: String,
        tool: String,
    },
    Result(Excerpt),
    Resources(Listing),
    Read(Read),
    Prompts(Listing),
    Prompt(Call),
    Answer {
        id: String,
    },
    Login {
        server: String,
        login: Login,
    },
    Logout {
        server: String,
    },
    Secret(SecretCommand),
    Start(Start),
    Stop {
        server: String,
    },
    Restart {
        server: String,
    },
    List,
    Status,
    Logs(Logs),
    Audit(AuditQuery),
    Doctor {
        server: Option<String>,
    },
    Review(Review),
    Approve(Approve),
    Skill(Skill),
    Overview {
        with_tools: bool,
        /// A query. If there is one, the reply has only the cached tools that match it.
        search: Option<String>,
    },
    Token(TokenCommand),
    Whoami,
    Reload,
    Shutdown,
}

impl Action {
    /// Whether a caller who gets no reply has to assume that something happened.
    pub fn may_have_effects(&self) -> bool {
        match self {
            Self::Run(None)
            | Self::Job(JobCommand::List)
            | Self::Secret(SecretCommand::List)
            | Self::Token(TokenCommand::List)
            | Self::Whoami
            | Self::Search(_)
            | Self::Servers
            | Self::Tools { .. }
            | Self::Describe { .. }
            | Self::Result(_)
            | Self::Resources(_)
            | Self::Prompts(_)
            | Self::List
            | Self::Status
            | Self::Logs(_)
            | Self::Audit(_)
            | Self::Review(_)
            | Self::Skill(_)
            | Self::Overview { .. } => false,
            // Waiting for a job changes nothing, but its exit status stands for the job's call, which was sent.
            Self::Job(_)
            | Self::Call(_)
            | Self::Batch(_)
            | Self::Run(Some(_))
            | Self::Read(_)
            | Self::Prompt(_)
            | Self::Answer { .. }
            | Self::Login { .. }
            | Self::Logout { .. }
            | Self::Secret(_)
            | Self::Start(_)
            | Self::Stop { .. }
            | Self::Restart { .. }
            | Self::Doctor { .. }
            | Self::Approve(_)
            | Self::Index(_)
            | Self::Token(_)
            | Self::Reload
            | Self::Shutdown => true,
        }
    }

    /// Whether the action may start a server or expand its entry, which takes the caller's environment.
    pub fn needs_environment(&self) -> bool {
        match self {
            Self::Call(_)
            | Self::Batch(_)
            | Self::Run(_)
            | Self::Search(_)
            | Self::Servers
            | Self::Tools { .. }
            | Self::Describe { .. }
            | Self::Resources(_)
            | Self::Read(_)
            | Self::Prompts(_)
            | Self::Prompt(_)
            | Self::Login { .. }
            | Self::Start(_)
            | Self::Restart { .. }
            | Self::Doctor { .. }
            | Self::Review(_)
            | Self::Index(_)
            | Self::Skill(_) => true,
            Self::Job(_)
            | Self::Result(_)
            | Self::Whoami
            | Self::Answer { .. }
            | Self::Logout { .. }
            | Self::Secret(_)
            | Self::Stop { .. }
            | Self::List
            | Self::Status
            | Self::Logs(_)
            | Self::Audit(_)
            | Self::Overview { .. }
            | Self::Approve(_)
            | Self::Token(_)
            | Self::Reload
            | Self::Shutdown => false,
        }
    }
}

#[derive(Debug)]
pub struct Start {
    pub server: String,
    pub show_tools: bool,
}

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", prefix = "token ")]
pub enum TokenCommand {
    Create { caller: Principal, lifetime: Option<Duration> },
    List,
    Revoke { name: String },
}

impl TokenCommand {
    pub fn name(&self) -> Option<&String> {
        match self {
            Self::Create { caller, .. } => Some(&caller.name),
            Self::Revoke { name } => Some(name),
            Self::List => None,
        }
    }
}

#[derive(Debug)]
pub enum JobCommand {
    List,
    Wait { id: String, timeout: Option<Duration>, shaping: Shaping },
    Result { id: String, shaping: Shaping },
    Cancel { id: String },
}

#[derive(Debug)]
pub struct Listing {
    pub server: String,
    pub options: CallOptions,
    pub full: bool,
}

#[derive(Debug)]
pub struct Read {
    pub server: String,
    pub uri: String,
    pub options: CallOptions,
    pub shaping: Shaping,
}

#[derive(Debug)]
pub enum Login {
    Begin {
        redirect_uri: String,
        scopes: Vec<String>,
    },
    /// `redirect` is the address that the browser was sent to.
    Finish {
        redirect: String,
    },
}

#[derive(Debug)]
pub struct Search {
    pub query: String,
    pub limit: NonZeroUsize,
}

impl Search {
    pub const DEFAULT_LIMIT: NonZeroUsize = NonZeroUsize::new(5).unwrap();
}

/// Part of a stored result. The filter applies first, then the lines, the pattern and the page.
#[derive(Debug)]
pub struct Excerpt {
    pub id: String,
    pub jq: Option<String>,
    pub lines: LineFilter,
    pub page: NonZeroUsize,
    pub full: bool,
}

#[derive(Debug)]
pub struct Logs {
    /// `None` selects the daemon's own log.
    pub server: Option<String>,
    pub limit: usize,
    pub follow: bool,
}

impl Logs {
    pub const DEFAULT_LIMIT: usize = 30;
}

#[derive(Debug)]
pub struct Review {
    /// `None` reviews every server.
    pub server: Option<String>,
    /// Whether a person reads the reply, so that it may have the text of held definitions.
    pub shows_held: bool,
}

#[derive(Debug)]
pub struct Approve {
    pub server: String,
    /// The tools to approve. An empty list approves every reviewed change.
    pub tools: Vec<String>,
}

/// Turns search by meaning on or off.
#[derive(Debug)]
pub enum IndexCommand {
    On {
        /// A model's name or absolute folder. `None` keeps the model in use, or else chooses the default.
        model: Option<String>,
    },
    Off,
}

#[derive(Debug)]
pub struct Skill {
    /// `None` asks for one skill that covers all servers.
    pub server: Option<String>,
    /// Whether to write a slash command instead of a skill.
    pub command: bool,
}
