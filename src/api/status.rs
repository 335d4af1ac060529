//! What `list`, `status` and `/health` report.

use serde::{Deserialize, Serialize};

use super::sandbox::{SandboxDenial, SandboxStatus};
use crate::util::text;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SessionState {
    #[default]
    Stopped,
    Starting,
    Ready,
    Stopping,
    Backoff,
    Failed,
}

impl SessionState {
    /// Whether `sessions` and `activeSessions` name a session in this state.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Starting | Self::Ready)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionDetail {
    pub name: String,
    pub state: SessionState,
    /// The server's own process, not the shim's.
    pub pid: Option<u32>,
    pub restarts: u64,
    pub in_flight: usize,
    pub waiting: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<String>,
    /// What enforces the sandbox of the running process: `namespaces` or `landlock`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error_at: Option<String>,
    /// The end of the server's stderr at that error. Only `overview` reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// The guest whose session this is. `None` means the owner's, or a shared one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

/// The state of one server and all its sessions, for `overview` and `status`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerHealth {
    /// The name in metrics and logs, which tells a project's server from others of its name.
    pub id: String,
    pub name: String,
    /// The root of the only project in which the server exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub description: String,
    pub state: SessionState,
    pub disabled: bool,
    pub problem: Option<String>,
    /// Whether calls are refused because an edit broke the server's last good definition.
    pub refuses_calls: bool,
    pub tool_count: Option<usize>,
    /// How many definitions differ from the approved ones.
    pub unapproved_changes: usize,
    pub holds_changes: bool,
    /// The held tools that have plain names. Only an admin gets them.
    pub held_tools: Vec<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// How many of its last ten calls the server failed. This is 0 once a call succeeds or the server is repaired.
    pub latest_failures: usize,
    pub memory_bytes: u64,
    pub restarts: u64,
    pub may_operate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxStatus>,
    pub denials: Vec<SandboxDenial>,
    /// The id of the session that this caller's `start` would start. `None` if they cannot start the server.
    pub session_id: Option<String>,
    pub sessions: Vec<SessionHealth>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionHealth {
    /// What `stop` and `restart` take as `session`.
    pub id: String,
    #[serde(flatten)]
    pub detail: SessionDetail,
    /// The kind of the last fault, until the server runs again, is stopped on request, or is redefined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unresolved_fault: Option<&'static str>,
    /// Whether the session ended in a fault, and nothing will restart it.
    #[serde(skip)]
    pub is_down: bool,
    pub memory_bytes: u64,
    pub may_operate: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub calls: u64,
    pub errors: u64,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub status: String,
    pub pid: u32,
    pub uptime: u64,
    pub active_sessions: Vec<String>,
}

/// The reply to `status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub version: String,
    pub pid: u32,
    pub port: u16,
    pub url: String,
    pub uptime: u64,
    pub sessions: Vec<String>,
    pub details: Vec<SessionDetail>,
    #[serde(rename = "tokensSaved")]
    pub tokens_saved: TokensSaved,
}

/// The savings metrics, summed over all servers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TokensSaved {
    pub context: u64,
    pub text: u64,
    pub media: u64,
    /// The part of `text` and `media` that was estimated rather than counted.
    pub estimated: u64,
}

impl std::fmt::Display for SessionDetail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", text::printable_name(&self.name))?;
        for (prefix, name) in [("of", &self.caller), ("in", &self.project), ("instance", &self.instance)] {
            if let Some(name) = name {
                write!(f, " {prefix} {}", text::printable_name(name))?;
            }
        }
        write!(f, ": {}", self.state.name())?;
        if let Some(pid) = self.pid {
            write!(f, ", pid {pid}")?;
        }
        if let Some(mechanism) = &self.sandbox {
            write!(f, ", sandboxed by {}", text::printable_name(mechanism))?;
        }
        if self.restarts > 0 {
            write!(f, ", {}", text::count(self.restarts as usize, "restart"))?;
        }
        if let Some(error) = &self.last_error {
            write!(f, ", last error: {}", text::printable_name(error))?;
        }
        Ok(())
    }
}
