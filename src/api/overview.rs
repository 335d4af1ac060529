//! The reply to `overview`, which the status page shows.

use serde::Serialize;

use super::principal::Role;
use super::status::{ServerHealth, TokensSaved, Traffic};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub version: &'static str,
    pub uptime: u64,
    /// The daemon's time, in the unit of [`Minute::time`].
    pub now: u64,
    pub caller: String,
    pub role: Role,
    pub tokens_saved: TokensSaved,
    /// The mistakes in the config files.
    pub problems: Vec<String>,
    pub servers: Vec<ServerOverview>,
    pub questions: Vec<OpenQuestion>,
    pub recent: Vec<RecentCall>,
    pub history: Vec<Minute>,
}

#[derive(Serialize)]
pub struct ServerOverview {
    #[serde(flatten)]
    pub health: ServerHealth,
    /// Present only if the request asked for tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<ToolOverview>>,
}

#[derive(Serialize)]
pub struct ToolOverview {
    pub name: String,
    pub description: String,
}

/// The reply to `overview` with `search`.
#[derive(Serialize)]
pub struct Matches {
    pub matches: Vec<ToolMatch>,
}

#[derive(Serialize)]
pub struct ToolMatch {
    /// The server's [`ServerHealth::id`].
    pub server: String,
    #[serde(flatten)]
    pub tool: ToolOverview,
}

/// A question of a server that waits for its answer.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenQuestion {
    pub asked_at: String,
    pub caller: String,
    /// The server's [`ServerHealth::id`].
    pub server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The start of the question. Only the caller who was asked gets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub answer_by: AnswerBy,
}

/// The way in which an answer reaches a call.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AnswerBy {
    /// The caller's terminal or host is showing the question.
    Client,
    /// The call is open, and its caller has to repeat it with an answer.
    Repeat,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecentCall {
    pub time: String,
    pub caller: String,
    pub server: String,
    pub tool: String,
    pub outcome: &'static str,
    pub duration_ms: f64,
}

/// The calls of one minute.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Minute {
    #[serde(flatten)]
    pub traffic: Traffic,
    /// The start of the minute, in seconds since 1970.
    pub time: u64,
    pub tokens_saved: u64,
}
