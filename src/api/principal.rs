//! Who is calling, and what their role lets them do.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Code, Error, ToolLimits};
use crate::util::text;

/// Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Viewer,
    Caller,
    Admin,
    /// The user that a personal daemon runs as. This role cannot be granted.
    #[serde(skip_deserializing)]
    Owner,
}

/// How the daemon recognized a caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "knownBy", rename_all = "snake_case")]
pub enum KnownBy {
    /// The Unix user, who owns the daemon or has an entry in the settings.
    User,
    /// The Unix user, whose group has an entry in the settings.
    Group {
        group: String,
    },
    /// A token that `token create` made.
    Token {
        expires: Option<String>,
    },
    SettingsToken,
    OwnerToken,
    /// The setting `trust_loopback`.
    Loopback,
}

impl Default for KnownBy {
    fn default() -> Self {
        Self::Token { expires: None }
    }
}

/// Callers of different kinds are different callers, even if they have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CallerKind {
    Owner,
    User,
    Token,
}

const OWNER: &str = "owner";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Principal {
    /// A token and a Unix user may have the same name, so nothing is stored under it. See [`Self::guest_name`].
    pub name: String,
    pub role: Role,
    /// Glob patterns of the servers that this caller may use. `None` allows all.
    pub servers: Option<Vec<String>>,
    /// Glob patterns by which a host has narrowed `servers` further, with `mcp --servers`.
    #[serde(skip)]
    pub selected_servers: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "ToolLimits::is_empty")]
    pub tool_limits: ToolLimits,
    #[serde(skip)]
    pub known_by: KnownBy,
    /// `token:NAME` or `user:NAME`, if a caller of the other kind holds the plain name.
    #[serde(skip)]
    pub qualified_name: Option<String>,
}

impl Principal {
    pub fn new(name: String, role: Role, servers: Option<Vec<String>>) -> Self {
        Self {
            name,
            role,
            servers,
            selected_servers: None,
            tool_limits: ToolLimits::default(),
            known_by: KnownBy::default(),
            qualified_name: None,
        }
    }

    pub fn owner() -> Self {
        Self { known_by: KnownBy::User, ..Self::new(OWNER.to_owned(), Role::Owner, None) }
    }

    pub fn kind(&self) -> CallerKind {
        match self.known_by {
            _ if self.role == Role::Owner => CallerKind::Owner,
            KnownBy::User | KnownBy::Group { .. } | KnownBy::Loopback => CallerKind::User,
            KnownBy::Token { .. } | KnownBy::SettingsToken | KnownBy::OwnerToken => CallerKind::Token,
        }
    }

    /// Neither a token's name nor a Unix user's can have a colon, so the new name is nobody else's.
    #[must_use]
    pub fn with_qualified_name(self) -> Self {
        Self { qualified_name: Some(self.name_with_kind()), ..self }
    }

    fn name_with_kind(&self) -> String {
        format!("{}:{}", self.kind(), self.name)
    }

    /// Returns the name under which a guest's sessions, jobs and results are kept, or `None` for the owner. No two
    /// guests have the same.
    pub fn guest_name(&self) -> Option<&str> {
        (self.role != Role::Owner).then(|| self.qualified_name.as_deref().unwrap_or(&self.name))
    }

    /// Returns the name that tells this caller from all others, the owner included, as in the audit log.
    pub fn unique_name(&self) -> String {
        match self.guest_name() {
            Some(OWNER) => self.name_with_kind(),
            name => name.unwrap_or(OWNER).to_owned(),
        }
    }

    pub fn may_use(&self, server: &str) -> bool {
        allows(self.servers.as_deref(), server) && allows(self.selected_servers.as_deref(), server)
    }

    pub fn may_use_all_servers(&self) -> bool {
        self.servers.is_none() && self.selected_servers.is_none()
    }

    /// Whether this is an admin or the owner, without tool limits. Only they may see what names any tool, as other
    /// callers' calls and questions do.
    pub fn is_admin_of_all_tools(&self) -> bool {
        self.role >= Role::Admin && self.tool_limits.is_empty()
    }

    /// The error for a server that [`Self::may_use`] does not allow.
    pub fn server_refusal(&self, server: &str) -> Error {
        let name = text::printable_name(server);
        if !allows(self.servers.as_deref(), server) {
            return self.refusal(&format!("use {name}"));
        }
        Code::Denied
            .error(format!("{name} is not among the servers that were selected for this host (--servers)."))
    }

    /// `activity` completes the sentence "NAME may not …".
    pub fn refusal(&self, activity: &str) -> Error {
        let (name, role) = (text::printable_name(&self.name), self.role);
        Code::Denied.error(format!("{name} ({role}) may not {activity}. Ask an admin of this daemon."))
    }
}

fn allows(globs: Option<&[String]>, server: &str) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| WildMatch::new(glob).matches(server)))
}

/// Checks the name of a caller or an instance, which becomes part of the names of sessions and files.
pub fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub const PLAIN_NAME: &str = "up to 64 letters, digits, dots, hyphens and underscores";
