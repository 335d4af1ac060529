//! `token`.

use std::process::ExitCode;

use super::console::Console;
use crate::api::units::Limit;
use crate::api::{Error, Format};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Print a new token, once
    Create {
        /// The caller that it stands for
        name: String,
        #[arg(long, default_value = "caller", value_parser = ["admin", "caller", "viewer"])]
        role: String,
        /// The servers that it may use, as globs [default: all]
        #[arg(long, value_delimiter = ',', value_name = "NAMES")]
        servers: Option<Vec<String>>,
        /// Such as 30d [default: never]
        #[arg(long, value_name = "DURATION", value_parser = with_unit)]
        expires: Option<Limit>,
    },
    /// Show the tokens' names, roles and ends
    List,
    /// Make a token worthless
    Revoke { name: String },
}

impl Token {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let order = |command| console.order("token", Format::Text).with("command", &command);
        console.submit(&match self {
            Self::Create { name, role, servers, expires } => order("create")
                .with("name", &name)
                .with("role", &role)
                .with("servers", &servers)
                .with("expires", &expires),
            Self::List => order("list"),
            Self::Revoke { name } => order("revoke").with("name", &name),
        })
    }
}

/// Elsewhere a bare number is milliseconds, which nobody means for a token.
fn with_unit(text: &str) -> Result<Limit, String> {
    if text.parse::<f64>().is_ok() { Err(format!("add a unit, as in {text}d")) } else { text.parse() }
}
