//! `mcp`: serves a host on stdio.

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;

use super::console::Console;
use super::{completions, output};
use crate::api::Error;
use crate::stdio_proxy::{self, Endpoint};

#[derive(clap::Args)]
pub struct Mcp {
    /// The server to pass through; leave it out for the gateway
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// Show the host only the servers that match these globs
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', conflicts_with = "name")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    servers: Vec<String>,
}

impl Mcp {
    pub fn run(self, console: Console) -> Result<ExitCode, Error> {
        if !self.servers.is_empty() {
            console.client.require_daemon_with("--servers")?;
        }
        let endpoint =
            Endpoint { server: self.name, selected_servers: self.servers, instance: console.instance };
        stdio_proxy::run(console.client, &endpoint, output::mcp_message);
        Ok(ExitCode::SUCCESS)
    }
}
