//! The command `index`.

use std::path::Path;
use std::process::ExitCode;

use super::console::Console;
use crate::api::{Action, Error, Format, IndexCommand};

#[derive(clap::Args)]
pub struct Index {
    /// The embedding model, or the folder of one [default: the one in use, or else all-MiniLM-L6-v2]
    #[arg(long, value_name = "NAME|PATH")]
    model: Option<String>,
    /// Match only words again, and delete the downloaded model
    #[arg(long, conflicts_with = "model")]
    off: bool,
}

impl Index {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let command = if self.off {
            IndexCommand::Off
        } else if console.client.is_remote() {
            IndexCommand::On { model: self.model }
        } else {
            IndexCommand::On { model: self.model.map(absolute_if_folder) }
        };
        console.run(Action::Index(command), Format::Text)
    }
}

fn absolute_if_folder(model: String) -> String {
    match std::path::absolute(Path::new(&model)) {
        Ok(path) if path.is_dir() => path.display().to_string(),
        _ => model,
    }
}
