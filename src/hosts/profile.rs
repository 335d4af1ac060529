//! The table of what differs between hosts. [`Client::user_files`] says where their config files are.

use std::path::{Path, PathBuf};

use crate::config::clients::Client;
use crate::platform::paths;

pub struct Profile {
    /// The host's command, for a host that may have no config folder until its first run.
    pub program: Option<&'static str>,
    /// A config file that the host still reads servers from, but that gets no new entry.
    pub legacy_file: Option<&'static str>,
    /// The key of the map of servers.
    pub servers_key: &'static str,
    /// The entry's `type`, if the host expects one.
    pub entry_type: Option<&'static str>,
    /// Whether `command` is a list of the program and its arguments, in place of `command` and `args`.
    pub has_command_list: bool,
    /// The key of the entry's variables.
    pub env_key: &'static str,
    pub forwarding: Forwarding,
    /// The key that limits how long the host waits for a call, if its default of about a minute is too short.
    pub timeout: Option<Timeout>,
    /// Whether the host is known to support elicitation, which the gateway needs to confirm a call.
    pub can_confirm: bool,
    /// Where the user's skills are. `None` for a host without a shell, which could not follow the skill.
    pub skills: Option<Skills>,
}

/// How a variable in the host's own environment reaches a server that it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forwarding {
    /// The host passes on its whole environment.
    Inherited,
    /// The entry lists the names under this key.
    NameList(&'static str),
    /// The entry sets each variable to a reference: this prefix, the name and a closing brace.
    Reference(&'static str),
    /// The host has no documented way to pass on a variable.
    Unsupported,
}

#[derive(Clone, Copy)]
pub enum Timeout {
    Seconds(&'static str),
    Milliseconds(&'static str),
}

/// A folder of skills: `folder` under the home folder, unless `variable` names another base.
#[derive(Clone, Copy)]
pub struct Skills {
    folder: &'static str,
    /// The variable, and the path of the skills under the folder that it names.
    moved_by: Option<(&'static str, &'static str)>,
}

impl Skills {
    pub fn path(self, user_home: &Path) -> PathBuf {
        let moved = self.moved_by.and_then(|(variable, folder)| {
            std::path::absolute(paths::from_variable(variable)?.join(folder)).ok()
        });
        moved.unwrap_or_else(|| user_home.join(self.folder))
    }
}

/// What most hosts have in common.
const COMMON: Profile = Profile {
    program: None,
    legacy_file: None,
    servers_key: "mcpServers",
    entry_type: None,
    has_command_list: false,
    env_key: "env",
    forwarding: Forwarding::Reference("${env:"),
    timeout: None,
    can_confirm: false,
    skills: Some(Skills { folder: ".agents/skills", moved_by: None }),
};

pub fn of(host: Client) -> Profile {
    match host {
        Client::ClaudeDesktop => Profile { forwarding: Forwarding::Unsupported, skills: None, ..COMMON },
        Client::ClaudeCode => Profile {
            program: Some("claude"),
            entry_type: Some("stdio"),
            forwarding: Forwarding::Inherited,
            can_confirm: true,
            skills: Some(Skills {
                folder: ".claude/skills",
                moved_by: Some(("CLAUDE_CONFIG_DIR", "skills")),
            }),
            ..COMMON
        },
        Client::Cursor => Profile { entry_type: Some("stdio"), can_confirm: true, ..COMMON },
        Client::Vscode => Profile {
            legacy_file: Some("settings.json"),
            servers_key: "servers",
            entry_type: Some("stdio"),
            can_confirm: true,
            ..COMMON
        },
        Client::Codex => Profile {
            program: Some("codex"),
            servers_key: "mcp_servers",
            forwarding: Forwarding::NameList("env_vars"),
            timeout: Some(Timeout::Seconds("tool_timeout_sec")),
            can_confirm: true,
            ..COMMON
        },
        Client::Gemini => Profile {
            program: Some("gemini"),
            forwarding: Forwarding::Reference("${"),
            skills: Some(Skills {
                folder: ".agents/skills",
                moved_by: Some(("GEMINI_CLI_HOME", ".agents/skills")),
            }),
            ..COMMON
        },
        Client::Windsurf => COMMON,
        Client::Zed => Profile {
            servers_key: "context_servers",
            forwarding: Forwarding::Inherited,
            timeout: Some(Timeout::Seconds("timeout")),
            ..COMMON
        },
        Client::Trae => Profile {
            forwarding: Forwarding::Unsupported,
            skills: Some(Skills { folder: ".trae/skills", moved_by: None }),
            ..COMMON
        },
        Client::Opencode => Profile {
            program: Some("opencode"),
            servers_key: "mcp",
            entry_type: Some("local"),
            has_command_list: true,
            env_key: "environment",
            forwarding: Forwarding::Inherited,
            timeout: Some(Timeout::Milliseconds("timeout")),
            ..COMMON
        },
    }
}
