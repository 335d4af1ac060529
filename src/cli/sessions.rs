//! `start`, `stop`, `restart` and `list`.

use std::process::ExitCode;

use super::console::{Console, Order};
use crate::api::{Error, Format};

#[derive(clap::Args)]
pub struct Start {
    #[arg(add = super::completions::servers())]
    name: Option<String>,
    /// Leave the tool definitions out of the reply
    #[arg(long)]
    no_show_tools: bool,
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(add = super::completions::servers())]
    name: String,
    /// For an admin of a shared daemon: whose session
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
}

impl Start {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let order = match &self.name {
            Some(name) => console
                .order("start", Format::Json)
                .with("mcpName", name)
                .with("showTools", &!self.no_show_tools),
            None => console.order("status", Format::Json),
        };
        console.submit(&order.with_environment())
    }
}

impl Named {
    fn order(&self, console: &Console, action: &str, usual: Format) -> Order {
        console.order(action, usual).with("mcpName", &self.name).with("caller", &self.caller)
    }

    pub fn stop(self, console: &Console) -> Result<ExitCode, Error> {
        console.submit(&self.order(console, "stop", Format::Json))
    }

    pub fn restart(self, console: &Console) -> Result<ExitCode, Error> {
        console.submit(&self.order(console, "restart", Format::Text).with_environment())
    }
}

pub fn list(console: &Console) -> Result<ExitCode, Error> {
    console.submit(&console.order("list", Format::Json))
}
