//! What callers are told about a server's sandbox.

use std::fmt;

use serde::Serialize;

use crate::util::text;

/// One way in which the sandbox may have caused a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxHint {
    /// A sentence that says what was refused.
    pub fact: String,
    /// The command that would lift the refusal, if one would.
    pub command: Option<String>,
    /// Whether the hint shows which files exist, or what other callers of a shared session did.
    pub is_for_admins: bool,
}

impl SandboxHint {
    /// Returns a line for each of `hints` that the reader may see, or `None` if there is no such hint.
    pub fn render(hints: &[Self], is_admin: bool) -> Option<String> {
        let person = if is_admin { "the user" } else { "the daemon's owner" };
        let line = |hint: &Self| match &hint.command {
            Some(command) => format!("{} If it is needed, ask {person} to run `{command}`.", hint.fact),
            None => hint.fact.clone(),
        };
        let lines: Vec<_> = hints.iter().filter(|hint| is_admin || !hint.is_for_admins).map(line).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

/// The sandbox of a server's entry.
#[derive(Clone, Debug, Serialize)]
pub struct SandboxStatus {
    /// `None` for a caller who is not an admin, because the grants name the owner's files and hosts.
    #[serde(flatten)]
    pub grants: Option<SandboxGrants>,
}

/// A connection that a server's sandbox refused lately.
#[derive(Clone, Debug, Serialize)]
pub struct SandboxDenial {
    pub time: String,
    /// What was refused, as the rest of a sentence that begins with "The sandbox".
    pub refusal: String,
    /// The command that would lift the refusal, if one would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The guest whose session was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

/// The grants as the entry has them, with variables not yet expanded.
#[derive(Clone, Debug, Serialize)]
pub struct SandboxGrants {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
}

impl fmt::Display for SandboxGrants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (kind, values) in [("read", &self.read), ("write", &self.write), ("net", &self.network)] {
            if !values.is_empty() {
                let values: Vec<_> = values.iter().map(|value| text::printable_name(value)).collect();
                parts.push(format!("{kind} {}", values.join(", ")));
            }
        }
        if parts.is_empty() { f.write_str("no grants") } else { f.write_str(&parts.join("; ")) }
    }
}
