//! The command `skill`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::console::Console;
use super::{completions, output};
use crate::api::data::SkillName;
use crate::api::{self, Action, Code, Error, Format};
use crate::hosts::skill::{self, Refusal};

/// Claude Code reads a project's skills from the first folder, and most other hosts from the second.
const SKILL_FOLDERS: [&str; 2] = [".claude/skills", ".agents/skills"];

#[derive(clap::Args)]
pub struct Skill {
    /// The server's name; leave it out to write one skill for all servers
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// Write a slash command instead of a skill
    #[arg(long)]
    command: bool,
    /// Where skills or commands are kept [default: .claude/skills and .agents/skills, or .claude/commands]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Print the file instead of writing it
    #[arg(long, conflicts_with = "dir")]
    print: bool,
}

#[derive(Serialize)]
struct Written<'a> {
    /// The first of `paths`.
    path: Option<&'a String>,
    paths: &'a [String],
}

impl Skill {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let format = console.format(Format::Text);
        let action = Action::Skill(api::Skill { server: self.name, command: self.command });
        let reply = console.send(console.request(action, format))?;
        let content = match &reply.response.text {
            Some(content) if !self.print => content,
            _ => return console.show(&reply, format),
        };
        let SkillName { name } = reply.data()?;

        let files: Vec<PathBuf> = match (self.dir, self.command) {
            (folder, true) => vec![folder.unwrap_or_else(|| ".claude/commands".into()).join(name + ".md")],
            (Some(folder), false) => vec![folder.join(name).join("SKILL.md")],
            (None, false) => {
                SKILL_FOLDERS.map(|folder| Path::new(folder).join(&name).join("SKILL.md")).into()
            }
        };
        let mut paths = Vec::new();
        for file in files {
            let path = std::path::absolute(&file).unwrap_or(file);
            match write(&path, content) {
                Ok(()) => paths.push(path.display().to_string()),
                Err(error) if paths.is_empty() => return Err(error),
                // Some projects have no use for the second folder, so the command does not depend on it.
                Err(error) => output::notice(&error.message),
            }
        }
        output::report(
            format,
            &Written { path: paths.first(), paths: &paths },
            &format!("Wrote {}", paths.join("\nWrote ")),
        )
    }
}

fn write(path: &Path, content: &str) -> Result<(), Error> {
    let shown = path.display();
    match skill::write(path, content) {
        Ok(_) => Ok(()),
        Err(Refusal::Edited) => Err(Code::FileError.error(format!(
            "{shown} was edited, so it is kept. Delete it to get a new one, or compare with --print."
        ))),
        Err(Refusal::Io(cause)) => {
            Err(Code::FileError
                .error(format!("Cannot write {shown}: {cause}. Choose another place with --dir.")))
        }
    }
}
