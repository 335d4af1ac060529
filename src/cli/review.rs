//! The commands `review` and `approve`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use super::completions;
use super::console::Console;
use crate::api::{self, Action, Error, Format};

#[derive(clap::Args)]
pub struct Review {
    /// List this server afresh, and review only it
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// Show held text although the output is not a terminal, as for a pager; never give it to a model
    #[arg(long)]
    show_held: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// Approve only these tools [default: every reviewed change]
    #[arg(value_name = "TOOL")]
    tools: Vec<String>,
}

impl Review {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        // Output that is captured usually goes to a model.
        let shows_held = self.show_held || io::stdout().is_terminal();
        console.run(Action::Review(api::Review { server: self.name, shows_held }), Format::Text)
    }
}

impl Approve {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        console.run(Action::Approve(api::Approve { server: self.name, tools: self.tools }), Format::Text)
    }
}
