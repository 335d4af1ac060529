//! What `list`, `status` and `/health` report.

use serde::{Deserialize, Serialize};

use super::sandbox::SandboxStatus;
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
    pub name: String,
    pub description: String,
    pub state: SessionState,
    pub disabled: bool,
    pub problem: Option<String>,
    pub tool_count: Option<usize>,
    /// How many definitions differ from the approved ones.
    pub unapproved_changes: usize,
    pub holds_changes: bool,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub memory_bytes: u64,
    pub restarts: u64,
    pub may_operate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxStatus>,
    pub sessions: Vec<SessionDetail>,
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
