//! Shell completions. Names come from the config and the catalog cache, so completing starts no process. With the
//! setting `url`, they come from that daemon's overview, which has only what this caller may use.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use serde::Deserialize;

use super::output;
use crate::api::units::Period;
use crate::api::{Action, Code, Error, Request};
use crate::catalog;
use crate::client::Client;
use crate::config::servers::Entries;
use crate::config::{Home, Overrides, ServerStore, Settings};
use crate::protocol::apps;
use crate::util::text;

const VARIABLE: &str = "MCP_ON_DEMAND_COMPLETE";
const PROGRAM: &str = "mcp-on-demand";

/// The shell waits while a remote daemon is asked.
const REMOTE_TIMEOUT: Period = Period(Duration::from_secs(2));

static SHELL: OnceLock<String> = OnceLock::new();

/// The part of the reply to `overview` that completion needs.
#[derive(Deserialize)]
struct RemoteOverview {
    servers: Vec<RemoteServer>,
}

#[derive(Deserialize)]
struct RemoteServer {
    name: String,
    project: Option<String>,
    tools: Option<Vec<RemoteTool>>,
}

#[derive(Deserialize)]
struct RemoteTool {
    name: String,
}

/// If a shell started this process to ask for completions, prints them and exits.
pub fn complete_if_asked(command: fn() -> clap::Command) {
    // The shell's name is noted first, because clap removes the variable.
    SHELL.get_or_init(|| std::env::var(VARIABLE).unwrap_or_default());
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}

pub fn script(shell: &str) -> Result<ExitCode, Error> {
    let shells = Shells::builtins();
    let mut script = Vec::new();
    let unknown = || {
        Code::BadRequest.error(format!(
            "Unknown shell. Choose one of: {}.",
            shells.names().collect::<Vec<_>>().join(", ")
        ))
    };
    shells
        .completer(shell)
        .ok_or_else(unknown)?
        .write_registration(VARIABLE, PROGRAM, PROGRAM, PROGRAM, &mut script)
        .map_err(|_| unknown())?;
    output::text(&String::from_utf8_lossy(&script)).map(|_| ExitCode::SUCCESS)
}

pub fn servers() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        if let Some(servers) = remote_servers(false) {
            return candidates(servers.iter().map(|server| server.name.as_str()));
        }
        let Some((_, entries)) = load_servers() else { return Vec::new() };
        candidates(entries.keys().map(String::as_str))
    })
}

pub fn tools() -> ArgValueCandidates {
    ArgValueCandidates::new(|| cached_tools().unwrap_or_default())
}

fn cached_tools() -> Option<Vec<CompletionCandidate>> {
    if let Some(servers) = remote_servers(true) {
        let server =
            words_after_command().find_map(|word| servers.iter().find(|server| server.name == word))?;
        return Some(tool_candidates(server.tools.iter().flatten().map(|tool| tool.name.as_str())));
    }
    let (home, entries) = load_servers()?;
    let server = words_after_command().find_map(|word| entries.get(&word)?.clone().ok())?;
    let catalog = catalog::cached(&home, &server)?;
    let tools = catalog
        .tools()
        .filter(|tool| server.tool_policy.is_visible(tool.name, tool.json) && !apps::is_app_only(tool.json));
    Some(tool_candidates(tools.map(|tool| tool.name)))
}

/// The shell passes the whole line, in which the server's name comes after the command.
fn words_after_command() -> impl Iterator<Item = String> {
    let words = std::env::args_os().skip_while(|word| word != "call" && word != "describe").skip(1);
    words.filter_map(|word| Some(word.to_str()?.trim_matches(['\'', '"']).to_owned()))
}

/// A server chooses these names, so only those that need no quoting may reach a command line.
fn tool_candidates<'a>(names: impl Iterator<Item = &'a str>) -> Vec<CompletionCandidate> {
    candidates(names.filter(|name| text::shell_quote(name) == *name))
}

/// Returns `None` if commands go to this user's own daemon. A remote daemon that does not answer has no servers.
fn remote_servers(with_tools: bool) -> Option<Vec<RemoteServer>> {
    let home = Home::locate().ok()?;
    let settings =
        Settings::load(&home, &Overrides::default()).ok().filter(|settings| settings.url.is_some())?;
    let client = Client::new(home, Settings { client_timeout: REMOTE_TIMEOUT, ..settings });
    let reply = client.send_if_running(Request::new(Action::Overview { with_tools, search: None })).ok();
    let overview = reply.and_then(|reply| reply.data::<RemoteOverview>().ok());
    let mut servers = overview.map(|overview| overview.servers).unwrap_or_default();
    // An admin is shown the servers of the owner's projects, but cannot call them.
    servers.retain(|server| server.project.is_none());
    Some(servers)
}

fn candidates<'a>(names: impl Iterator<Item = &'a str>) -> Vec<CompletionCandidate> {
    // Bash inserts a candidate as it is, while the other shells quote it.
    let is_bash = SHELL.get().is_some_and(|shell| shell == "bash");
    names
        .map(if is_bash { text::shell_quote } else { text::printable_name })
        .map(CompletionCandidate::new)
        .collect()
}

fn load_servers() -> Option<(Home, Entries)> {
    let home = Home::locate().ok()?;
    let cwd = std::env::current_dir().ok();
    let mut store =
        ServerStore::new(&home, &Settings::load(&home, &Overrides::default()).unwrap_or_default());
    store.refresh(cwd.as_deref());
    Some((home, store.all(cwd.as_deref()).ok()?))
}
