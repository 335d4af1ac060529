//! The command `token`.

use std::process::ExitCode;

use super::console::Console;
use crate::api::units::Limit;
use crate::api::{Action, Error, Format, Principal, Role, TokenCommand, ToolLimits};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Create a token and print it; it cannot be shown again
    Create {
        /// The name of the caller who will use it
        name: String,
        /// What the caller may do
        #[arg(long, default_value = "caller")]
        role: GrantedRole,
        /// The servers that the caller may use, as globs [default: all]
        #[arg(long, value_delimiter = ',', value_name = "NAMES")]
        servers: Option<Vec<String>>,
        /// The tools that the caller may use, as globs such as files:read_* [default: all]
        #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
        allow_tools: Option<Vec<String>>,
        /// The tools that the caller may not use, as globs such as delete_*
        #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
        deny_tools: Vec<String>,
        /// Allow only the tools that their server marks as read-only
        #[arg(long)]
        read_only: bool,
        /// How long the token is valid, such as 30d [default: never expires]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration_with_unit)]
        expires: Option<Limit>,
    },
    /// Show each token's name, role, limits and expiry
    List,
    /// Revoke a token
    Revoke {
        /// The name of the token's caller
        name: String,
    },
}

/// The roles that a token can grant.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GrantedRole {
    Admin,
    Caller,
    Viewer,
}

impl From<GrantedRole> for Role {
    fn from(role: GrantedRole) -> Self {
        match role {
            GrantedRole::Admin => Self::Admin,
            GrantedRole::Caller => Self::Caller,
            GrantedRole::Viewer => Self::Viewer,
        }
    }
}

impl Token {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let command = match self {
            Self::Create { name, role, servers, allow_tools, deny_tools, read_only, expires } => {
                let tool_limits = ToolLimits { allow_tools, deny_tools, read_only };
                TokenCommand::Create {
                    caller: Principal { tool_limits, ..Principal::new(name, role.into(), servers) },
                    lifetime: expires.and_then(|limit| limit.0),
                }
            }
            Self::List => TokenCommand::List,
            Self::Revoke { name } => TokenCommand::Revoke { name },
        };
        console.run(Action::Token(command), Format::Text)
    }
}

/// Refuses a bare number. Elsewhere that means milliseconds, which nobody means for a token.
fn parse_duration_with_unit(text: &str) -> Result<Limit, String> {
    if text.parse::<f64>().is_ok() { Err(format!("add a unit, as in {text}d")) } else { text.parse() }
}
