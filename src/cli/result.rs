//! The command `result`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use super::console::Console;
use crate::api::{self, Action, Error, Format, LineFilter};

#[derive(clap::Args)]
pub struct Excerpt {
    /// The id that the shortened result names
    id: String,
    #[command(flatten)]
    lines: LineFilter,
    /// Print only what this jq filter selects from the result's JSON
    #[arg(long, value_name = "FILTER")]
    jq: Option<String>,
    /// Print this page of the output [default: 1]
    #[arg(long, value_name = "N")]
    page: Option<NonZeroUsize>,
    /// Print all of the output, however large
    #[arg(long, conflicts_with = "page")]
    full: bool,
}

impl Excerpt {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let page = self.page.unwrap_or(NonZeroUsize::MIN);
        let excerpt = api::Excerpt { id: self.id, jq: self.jq, lines: self.lines, page, full: self.full };
        console.run(Action::Result(excerpt), Format::Text)
    }
}
