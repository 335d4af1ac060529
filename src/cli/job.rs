//! `job`.

use std::process::ExitCode;

use super::call::Shaping;
use super::console::Console;
use crate::api::units::Limit;
use crate::api::{Error, Format};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Show the jobs, newest first
    List,
    /// Wait for a job, and print its result
    Wait {
        #[command(flatten)]
        result: Outcome,
        /// Give up after this long; the job runs on
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Limit>,
    },
    /// Print the result of a job that has ended
    Result(Outcome),
    /// Cancel a job
    Cancel { id: String },
}

#[derive(clap::Args)]
pub struct Outcome {
    id: String,
    #[command(flatten)]
    shaping: Shaping,
    /// Print a large result whole
    #[arg(long)]
    full: bool,
}

impl Job {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let order = |command| console.order("job", Format::Text).with("command", &command);
        let shaped = |command, Outcome { id, shaping, full }| {
            shaping.apply(console, order(command).calling_tools().with("id", &id).with("full", &full))
        };
        console.submit(&match self {
            Self::List => order("list"),
            Self::Wait { result, timeout } => shaped("wait", result).with("timeout", &timeout),
            Self::Result(result) => shaped("result", result),
            Self::Cancel { id } => order("cancel").with("id", &id),
        })
    }
}
