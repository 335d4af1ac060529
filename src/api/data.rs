//! The fields that single actions add to a [`super::Response`].

use serde::{Deserialize, Serialize};

use super::{
    JobSummary, KnownBy, LogRecord, Principal, Role, SearchMatch, ServerSummary, SessionDetail, ToolLimits,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Message {
    pub message: String,
}

/// The early reply to an action that goes on in the background.
#[derive(Debug, Serialize)]
pub struct Pending {
    pub pending: bool,
}

/// The reply to the first step of `login`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginStarted {
    pub authorization_url: String,
    pub redirect_uri: String,
}

/// The reply to `skill`, whose `text` is the content of the file.
#[derive(Debug, Serialize, Deserialize)]
pub struct SkillName {
    pub name: String,
}

#[derive(Debug, Serialize)]
pub struct LoggedOut {
    pub message: String,
    /// Whether the issuer has revoked the tokens.
    pub revoked: bool,
}

#[derive(Debug, Serialize)]
pub struct LoggedIn {
    pub message: String,
    pub scopes: Vec<String>,
}

/// The reply to `describe`, `resources` and `prompts`, beside the definitions that the server wrote.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerName {
    pub mcp_name: String,
}

/// The reply to `tools`, beside the definitions that the server wrote.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolList {
    pub mcp_name: String,
    pub instructions: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Servers {
    pub servers: Vec<ServerSummary>,
}

#[derive(Debug, Serialize)]
pub struct Matches {
    pub matches: Vec<SearchMatch>,
}

/// The reply to `index`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Indexed {
    /// `None` means that search by meaning is off.
    pub model: Option<String>,
    pub tool_count: usize,
}

/// The reply to `start` and `restart`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub mcp_name: String,
    pub tool_count: usize,
    pub message: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub already_running: bool,
}

/// The reply to `list`.
#[derive(Debug, Serialize)]
pub struct SessionList {
    /// The names of the sessions that are starting or ready.
    pub sessions: Vec<String>,
    /// Every session that is not stopped.
    pub details: Vec<SessionDetail>,
}

/// The reply to `result`, whose `text` is the page.
#[derive(Debug, Serialize)]
pub struct Page {
    pub page: usize,
    pub pages: usize,
}

#[derive(Debug, Serialize)]
pub struct Jobs {
    pub jobs: Vec<JobSummary>,
}

#[derive(Debug, Serialize)]
pub struct LogLines {
    pub lines: Vec<LogRecord>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Whoami {
    pub name: String,
    /// The name in sessions and the audit log, which no other caller has.
    pub caller: String,
    pub role: Role,
    pub servers: Option<Vec<String>>,
    pub tool_limits: ToolLimits,
    #[serde(flatten)]
    pub known_by: KnownBy,
}

#[derive(Debug, Serialize)]
pub struct Tokens {
    pub tokens: Vec<TokenSummary>,
}

#[derive(Debug, Serialize)]
pub struct TokenSummary {
    #[serde(flatten)]
    pub principal: Principal,
    pub created: String,
    pub expires: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TokenCreated {
    pub name: String,
    pub token: String,
    pub expires: Option<String>,
}
