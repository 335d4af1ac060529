//! Finds a host's config files, and the place of the gateway's entry in them.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value;

use super::entry::{self, GatewayCommand};
use super::file::HostFile;
use super::profile;
use super::record::Record;
use super::setup::Setup;
use crate::api::Error;
use crate::config::clients::Client;
use crate::config::{Home, dialect, import, servers};
use crate::platform::paths;
use crate::util::text;

/// The config files in one folder, which a host reads together. Each edition of a host has a folder of its own, and
/// so needs its own entry.
pub struct Installation {
    pub files: Vec<HostFile>,
    /// The index of the file that has the gateway's entry, or is to get it.
    pub gateway_file: usize,
    pub gateway: Gateway,
}

/// The gateway's entry in a file, or the place for a new one.
pub struct Gateway {
    pub wrapper: Vec<String>,
    pub name: String,
    pub existing: Option<Value>,
    pub command: GatewayCommand,
}

impl Installation {
    /// Reads each installation that has a file. A host without any gets one, whose file is yet to be created.
    pub fn read_all(setup: &Setup, host: Client, record: &Record) -> Result<Vec<Self>, Error> {
        let mut by_folder: IndexMap<PathBuf, Vec<PathBuf>> = IndexMap::new();
        for path in host.user_files(&setup.user_home) {
            let path = std::path::absolute(&path).unwrap_or(path);
            by_folder.entry(path.parent().unwrap_or(&path).to_owned()).or_default().push(path);
        }
        let mut chosen: Vec<_> =
            by_folder.values().filter(|files| files.iter().any(|file| file.exists())).collect();
        if chosen.is_empty() {
            let with_folder = by_folder.iter().find(|(folder, _)| folder.is_dir());
            chosen.extend(with_folder.or(by_folder.first()).map(|(_, files)| files));
        }
        // Two editions may share one file through a link, which must be edited only once.
        let mut seen = Vec::new();
        chosen.retain(|files| {
            let real: Vec<_> = files.iter().filter_map(|file| paths::canonical(file).ok()).collect();
            let is_new = real.is_empty() || !real.iter().all(|file| seen.contains(file));
            seen.extend(real);
            is_new
        });
        chosen.into_iter().map(|files| Self::read(setup, host, record, files)).collect()
    }

    fn read(setup: &Setup, host: Client, record: &Record, paths: &[PathBuf]) -> Result<Self, Error> {
        let files = paths.iter().map(|path| HostFile::read(setup, path)).collect::<Result<Vec<_>, _>>()?;
        let legacy_file = profile::of(host).legacy_file;
        let takes_entries = |file: &HostFile| legacy_file.is_none_or(|name| !file.path.ends_with(name));
        let with_gateway =
            files.iter().position(|file| Gateway::find(setup, host, record, file).existing.is_some());
        let gateway_file = with_gateway
            .or_else(|| files.iter().position(|file| takes_entries(file) && file.content.is_some()))
            .or_else(|| files.iter().position(takes_entries))
            .unwrap_or_default();
        let gateway = Gateway::find(setup, host, record, &files[gateway_file]);
        Ok(Self { files, gateway_file, gateway })
    }
}

impl Gateway {
    /// Looks for an entry that runs the gateway. The one that `connect` wrote is preferred.
    pub fn find(setup: &Setup, host: Client, record: &Record, file: &HostFile) -> Self {
        let recorded = record.file(&file.path).and_then(|file| file.gateway.as_ref());
        let recorded_program =
            recorded.and_then(|it| GatewayCommand::of(&it.written, &|_| true)).map(|it| it.program);
        let is_our_program =
            |program: &str| program == setup.program.path || Some(program) == recorded_program.as_deref();
        let wrapper = servers_wrapper(host, file);
        let entries = file.document.at(&wrapper).and_then(Value::as_object).into_iter().flatten();
        let preferred = recorded.map_or(entry::NAME, |recorded| &recorded.name);
        let found = entries
            .filter_map(|(name, entry)| Some((name, entry, GatewayCommand::of(entry, &is_our_program)?)))
            .min_by_key(|(name, ..)| *name != preferred);
        match found {
            Some((name, entry, command)) => {
                Self { name: name.clone(), existing: Some(entry.clone()), command, wrapper }
            }
            None => Self {
                name: entry::NAME.to_owned(),
                existing: None,
                command: GatewayCommand::default(),
                wrapper,
            },
        }
    }

    /// Says why the host would not reach our servers through this entry, and what to change. These are the user's
    /// own rules, so `connect` never changes them.
    pub fn obstacle(&self, setup: &Setup, host: Client, file: &HostFile) -> Option<String> {
        let name = text::printable_name(&self.name);
        let path = file.path.display();
        let entry = self.existing.as_ref().unwrap_or(&Value::Null);
        if dialect::is_disabled(entry) {
            return Some(format!("The entry {name} in {path} is disabled. Enable or remove it."));
        }
        if let Some(variable) = variable_for_other_daemon(setup, &entry[profile::of(host).env_key]) {
            return Some(format!(
                "The entry {name} in {path} leads to another daemon, through {variable}. Remove that variable or \
                 the entry."
            ));
        }
        let allowed = file.value()["mcp"]["allowed"].as_array().filter(|names| !names.is_empty());
        if host == Client::Gemini
            && allowed.is_some_and(|names| !names.iter().any(|listed| *listed == self.name))
        {
            return Some(format!(
                "The list mcp.allowed in {path} would hide the gateway. Add \"{name}\" to it."
            ));
        }
        // The model finds every other tool through `search`. A rule against `call` alone may be meant.
        match import::file_that_forbids(host, &self.name, "search", setup.settings) {
            Ok(None) => None,
            Ok(Some(rules)) => Some(format!(
                "A rule in {} would hide the gateway. Change it so that the server {name} and its tools are allowed.",
                rules.display()
            )),
            Err(cause) => {
                Some(format!("The rules for {name} are not known: {}", servers::as_sentence(&cause)))
            }
        }
    }
}

/// Returns the keys that lead to the file's map of servers.
fn servers_wrapper(host: Client, file: &HostFile) -> Vec<String> {
    // VS Code's settings and newer opencode files nest the map, or spell the nesting as one key.
    let nested = &file.value()["mcp"]["servers"];
    let may_nest = matches!(host, Client::Vscode | Client::Opencode);
    let keys: &[&str] = if may_nest && nested.is_object() && !dialect::is_server(nested) {
        &["mcp", "servers"]
    } else if host == Client::Vscode && file.value()["mcp.servers"].is_object() {
        &["mcp.servers"]
    } else {
        &[profile::of(host).servers_key]
    };
    keys.iter().map(|&key| key.to_owned()).collect()
}

fn variable_for_other_daemon(setup: &Setup, variables: &Value) -> Option<&'static str> {
    const URL_VARIABLE: &str = "MCP_ON_DEMAND_URL";
    if variables[URL_VARIABLE].as_str().is_some_and(|url| !url.is_empty()) {
        return Some(URL_VARIABLE);
    }
    let real = |path: &Path| paths::canonical(path).unwrap_or_else(|_| path.to_owned());
    let state = Path::new(variables[Home::VARIABLE].as_str()?);
    (state.is_absolute() && real(state) != real(setup.home.path())).then_some(Home::VARIABLE)
}
