//! The command `import`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use strum::VariantArray;

use super::connect_report::describe_restricted;
use super::console::Console;
use super::{conversion, output};
use crate::api::{Error, Format};
use crate::config::client_rules::Restricted;
use crate::config::clients::Client;
use crate::config::edit::Editor;
use crate::config::import::{Importer, Outcome};
use crate::config::project::Project;
use crate::config::translate;
use crate::config::trust::Trust;
use crate::hosts;
use crate::util::text;

#[derive(Default, clap::Args)]
pub struct Import {
    /// Read these files instead of looking for the clients' own
    #[arg(conflicts_with = "from")]
    files: Vec<PathBuf>,
    /// Import only from these clients
    #[arg(long, value_name = "CLIENT", value_delimiter = ',', visible_alias = "source")]
    from: Vec<Client>,
    /// Show what would be added, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    dry_run: bool,
    added: usize,
    sources: &'a [Source],
}

/// A file that was read, and what became of its servers.
#[derive(Serialize)]
pub struct Source {
    path: String,
    servers: Vec<Outcome>,
    /// The servers of ours that the rules of this file's client restricted, other than by merging an entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    restricted: Vec<Restricted>,
    #[serde(skip)]
    client: Option<Client>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Whether a server that was added gets fewer variables than its client gave it.
    #[serde(skip)]
    gets_fewer_variables: bool,
}

pub fn count_added(sources: &[Source]) -> usize {
    sources.iter().flat_map(|source| &source.servers).filter(|outcome| outcome.added_as.is_some()).count()
}

impl Import {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let sources = self.import(console)?;
        let report = Report { dry_run: self.dry_run, added: count_added(&sources), sources: &sources };
        output::report(console.format(Format::Text), &report, &self.describe(&sources))?;
        let outcomes = sources.iter().flat_map(|source| &source.servers);
        let added: HashSet<_> = outcomes.filter_map(|outcome| outcome.added_as.as_deref()).collect();
        if let Some(hint) = conversion::suggest(&console.client, |name| added.contains(name)) {
            output::notice(&hint);
        }
        if let Some(project) =
            std::env::current_dir().ok().and_then(|cwd| Project::nearest(&cwd, &console.client.settings))
            && self.files.is_empty()
            && !Trust::load(&console.client.home)?.covers(&project)
        {
            output::notice(&format!(
                "The project {} has servers of its own. They need no import, only: mcp-on-demand trust",
                project.root.display()
            ));
        }
        match sources.iter().filter(|source| source.error.is_some()).count() {
            0 => Ok(ExitCode::SUCCESS),
            failed => {
                output::error(&format!(
                    "{} could not be read. Fix that and import again, which adds nothing twice.",
                    text::count(failed, "file")
                ));
                Ok(ExitCode::FAILURE)
            }
        }
    }

    /// Reads the files and, unless this is a dry run, saves their servers to the config.
    pub fn import(&self, console: &Console) -> Result<Vec<Source>, Error> {
        let settings = &console.client.settings;
        let cwd = std::env::current_dir().unwrap_or_default();
        let mut editor = Editor::open(&console.client.home, settings)?;
        let mut importer = Importer { editor: &mut editor, settings, cwd: &cwd };
        let mut sources = Vec::new();
        for (path, client) in self.candidates(&cwd) {
            let (servers, error) = match importer.import(&path, client) {
                Ok(Some(servers)) if !servers.is_empty() || client.is_none() => (servers, None),
                Ok(_) if client.is_some() => continue,
                Ok(_) => (Vec::new(), Some("there is no such file".to_owned())),
                Err(cause) => (Vec::new(), Some(cause)),
            };
            let mut added = servers.iter().filter_map(|it| importer.editor.get(it.added_as.as_deref()?));
            let gets_fewer_variables = client
                .is_some_and(|client| added.any(|entry| translate::gets_fewer_variables(entry, client)));
            sources.push(Source {
                path: path.display().to_string(),
                servers,
                restricted: Vec::new(),
                client,
                error,
                gets_fewer_variables,
            });
        }
        self.apply_rules(console, &cwd, &mut editor, &mut sources);
        if !self.dry_run && editor.is_changed() {
            let entries = editor.names().filter_map(|name| Some((name, editor.get(name)?)));
            console.client.require_daemon_for_entries(entries)?;
            editor.save()?;
        }
        Ok(sources)
    }

    /// Applies each client's rules to the servers that are not in its files, and adds the outcome to `sources`.
    fn apply_rules(
        &self,
        console: &Console,
        cwd: &std::path::Path,
        editor: &mut Editor,
        sources: &mut Vec<Source>,
    ) {
        let mut files = self.candidates(cwd);
        files.dedup_by_key(|(_, client)| *client);
        for (path, client) in files {
            let Some(host) = client else { continue };
            let of_client = || sources.iter().filter(|source| source.client == client);
            if of_client().any(|source| source.error.is_some()) {
                continue;
            }
            let outcomes = of_client().flat_map(|source| &source.servers);
            let added: Vec<_> = outcomes.filter_map(|outcome| outcome.added_as.clone()).collect();
            let (restricted, error) = match hosts::apply_rules(
                &console.client.home,
                &console.client.settings,
                host,
                editor,
                &added,
            ) {
                Ok(applied) if applied.restricted.is_empty() => continue,
                Ok(applied) => (applied.restricted, None),
                Err(cause) => (Vec::new(), Some(cause)),
            };
            match sources.iter_mut().find(|source| source.client == client) {
                Some(source) => (source.restricted, source.error) = (restricted, error),
                None => {
                    let path = path.display().to_string();
                    sources.push(Source {
                        gets_fewer_variables: false,
                        path,
                        servers: Vec::new(),
                        restricted,
                        client,
                        error,
                    });
                }
            }
        }
    }

    /// Lists the files to read. A file that was named on the command line has no client.
    fn candidates(&self, cwd: &std::path::Path) -> Vec<(PathBuf, Option<Client>)> {
        if !self.files.is_empty() {
            return self.files.iter().map(|file| (cwd.join(file), None)).collect();
        }
        let home = std::env::home_dir().unwrap_or_default();
        let clients =
            Client::VARIANTS.iter().filter(|client| self.from.is_empty() || self.from.contains(client));
        clients
            .flat_map(|&client| client.user_files(&home).into_iter().map(move |path| (path, Some(client))))
            .collect()
    }

    pub fn describe(&self, sources: &[Source]) -> String {
        let mut lines = Vec::new();
        for Source { path, servers, restricted, error, .. } in sources {
            lines.push(error.as_ref().map_or_else(|| path.clone(), |cause| format!("{path}: {cause}")));
            for outcome in servers {
                lines.push(describe_outcome(outcome));
                lines.extend(describe_losses(&outcome.not_carried_over));
            }
            lines.extend(restricted.iter().map(|server| format!("  ~ {}", describe_restricted(server))));
        }
        if sources.iter().any(|source| source.gets_fewer_variables) {
            lines.push(translate::FEWER_VARIABLES.to_owned());
        }
        let is_any_merged = sources.iter().any(|source| {
            !source.restricted.is_empty() || source.servers.iter().any(|it| !it.merged.is_empty())
        });
        lines.push(match (count_added(sources), self.dry_run) {
            (0, true) if is_any_merged => "No new server; the keys above would be merged.".to_owned(),
            (0, false) if is_any_merged => "No new server; the keys above were merged.".to_owned(),
            (0, _) => "Nothing to add.".to_owned(),
            (count, true) => format!("{} would be added.", text::count(count, "server")),
            (count, false) => {
                format!("Added {}. Check with: mcp-on-demand doctor", text::count(count, "server"))
            }
        });
        lines.join("\n")
    }
}

fn describe_outcome(Outcome { name, added_as, our_name, merged, note, .. }: &Outcome) -> String {
    let label = text::printable_name(name);
    let note = note.as_deref().map(text::printable_name);
    let suffix = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    let note = note.unwrap_or_default();
    match added_as {
        Some(new) if new == name => format!("  + {label}{suffix}"),
        Some(new) => {
            format!("  + {label} as {}, because the name is taken{suffix}", text::printable_name(new))
        }
        None if merged.is_empty() => format!("  - {label} {note}"),
        None => {
            let our_name = text::printable_name(our_name.as_deref().unwrap_or(name));
            format!("  ~ {label} {note}; merged into {our_name}: {}", merged.join(", "))
        }
    }
}

/// Returns the line that follows a server's own, if any of its keys or rules are not carried over.
pub fn describe_losses(keys: &[String]) -> Option<String> {
    let keys: Vec<_> = keys.iter().map(|key| text::printable_name(key)).collect();
    (!keys.is_empty()).then(|| format!("    not carried over: {}", keys.join(", ")))
}
