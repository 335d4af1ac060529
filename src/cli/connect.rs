//! The commands `connect` and `disconnect`.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::connect_report::{self, FailedServer, HostOutcome};
use super::console::Console;
use super::{conversion, output, question};
use crate::api::{Action, CheckStatus, Code, Error, Format, Response};
use crate::config::clients::Client;
use crate::hosts::program::Program;
use crate::hosts::{self, ConnectOptions, Connected, ServerGlobs, Setup};
use crate::render;
use crate::util::text;

#[derive(clap::Args)]
pub struct Connect {
    /// The hosts to connect; leave them out to see which were found
    #[arg(value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<Client>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Move and show only the servers that match these comma-separated globs
    #[arg(long, value_name = "GLOBS", value_parser = ServerGlobs::parse)]
    servers: Option<ServerGlobs>,
}

#[derive(clap::Args)]
pub struct Disconnect {
    /// The hosts to disconnect [default: all that are connected]
    #[arg(value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<Client>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConnectReport<'a> {
    dry_run: bool,
    program: &'a Program,
    hosts: &'a [HostOutcome<Connected>],
    failed_servers: &'a [FailedServer],
}

#[derive(Serialize)]
struct DisconnectReport<'a> {
    hosts: &'a [HostOutcome<hosts::Disconnected>],
}

/// The reply when no host was named and nobody can be asked.
#[derive(Serialize)]
struct Suggestion {
    found: Vec<String>,
    command: String,
}

/// The fields of the daemon's reply to `servers`.
#[derive(Deserialize)]
struct ServerList {
    servers: Vec<ListedServer>,
}

#[derive(Deserialize)]
struct ListedServer {
    name: String,
    state: String,
    problem: Option<String>,
}

impl Connect {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let setup = Setup::new(&console.client.home, &console.client.settings)?;
        let mut clients = self.hosts.clone();
        if clients.is_empty() {
            clients = find_hosts(&setup)?;
            if !self.dry_run {
                if !question::has_terminal() {
                    return self.suggest_command(console, &clients);
                }
                clients = ask_which(&clients);
            }
        }
        if clients.is_empty() {
            return console.say("Nothing was changed.");
        }
        self.connect(console, &setup, &without_repeats(&clients))
    }

    fn connect(&self, console: &Console, setup: &Setup, clients: &[Client]) -> Result<ExitCode, Error> {
        let skill = render::skill::skill(None, false).content;
        let options =
            ConnectOptions { servers: self.servers.as_ref(), is_dry_run: self.dry_run, skill: &skill };
        let outcomes = hosts::connect(setup, clients, &options)?;
        let outcomes: Vec<_> =
            clients.iter().zip(outcomes).map(|(&host, it)| HostOutcome::new(host, it)).collect();

        let connected = || outcomes.iter().filter_map(|host| host.outcome.as_ref());
        let visible: Vec<_> = connected().flat_map(|host| &host.visible_servers).collect();
        let mut failed = Vec::new();
        if !self.dry_run && !visible.is_empty() {
            // A terminal shows the daemon's own progress instead.
            if connected().any(Connected::is_changed) && !io::stderr().is_terminal() {
                output::prompt("Listing the servers' tools, which starts each new server once.\n");
            }
            match list_servers(console, &visible) {
                Ok(servers) => failed = servers,
                Err(error) => {
                    output::notice(&format!("The servers' tools were not listed. {}", error.message))
                }
            }
        }
        let program = &setup.program;
        let report =
            ConnectReport { dry_run: self.dry_run, program, hosts: &outcomes, failed_servers: &failed };
        let text = connect_report::describe_connect(&outcomes, program, &failed, self.dry_run);
        let status = print(console, &report, &text, &outcomes)?;
        if !self.dry_run {
            warn_about_other_hosts(console, setup, clients);
            let servers = connected().flat_map(|host| &host.servers);
            let moved: HashSet<_> = servers.filter_map(|server| server.moved_as.as_deref()).collect();
            if let Some(hint) = conversion::suggest(&console.client, |name| moved.contains(name)) {
                output::notice(&hint);
            }
        }
        Ok(status)
    }

    fn suggest_command(&self, console: &Console, found: &[Client]) -> Result<ExitCode, Error> {
        let found: Vec<_> = found.iter().map(Client::to_string).collect();
        let mut command = format!("mcp-on-demand connect {}", found.join(" "));
        if let Some(globs) = &self.servers {
            command += &format!(" --servers {}", text::shell_quote(globs.as_str()));
        }
        let text = format!(
            "Found {}. Nothing was changed. To connect, run (with --dry-run to preview):\n{command}",
            found.join(", ")
        );
        output::report(console.format(Format::Text), &Suggestion { found, command }, &text)
    }
}

impl Disconnect {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let home = &console.client.home;
        let setup = Setup::new(home, &console.client.settings)?;
        let clients =
            if self.hosts.is_empty() { hosts::connected_hosts(home) } else { without_repeats(&self.hosts) };
        let outcomes: Vec<_> =
            clients.into_iter().map(|host| HostOutcome::new(host, hosts::disconnect(&setup, host))).collect();
        let text = connect_report::describe_disconnect(&outcomes, &home.servers());
        print(console, &DisconnectReport { hosts: &outcomes }, &text, &outcomes)
    }
}

fn without_repeats(clients: &[Client]) -> Vec<Client> {
    let is_first = |(index, client): &(usize, &Client)| !clients[..*index].contains(client);
    clients.iter().enumerate().filter(is_first).map(|(_, &client)| client).collect()
}

fn find_hosts(setup: &Setup) -> Result<Vec<Client>, Error> {
    let found = setup.installed_hosts();
    if found.is_empty() {
        let names: Vec<_> = Client::value_variants().iter().map(Client::to_string).collect();
        return Err(Code::BadRequest
            .error(format!("No host was found. Name one to connect it anyway: {}.", names.join(", "))));
    }
    Ok(found)
}

/// Asks about each host in turn.
fn ask_which(found: &[Client]) -> Vec<Client> {
    let names: Vec<_> = found.iter().map(Client::to_string).collect();
    output::prompt(&format!(
        "Found {}.\nConnecting a host moves its servers behind one entry, and `disconnect` undoes that.\n",
        names.join(", ")
    ));
    found.iter().copied().filter(|host| question::agrees(&format!("Connect {host}? [y/N] "))).collect()
}

/// Makes the daemon list the tools of each server that it has not seen. Returns those of `names` that failed.
fn list_servers(console: &Console, names: &[&String]) -> Result<Vec<FailedServer>, Error> {
    let send = |action| console.send(console.request(action, Format::Json));
    let ServerList { servers } = send(Action::Servers)?.data()?;
    let names: HashSet<_> = names.iter().copied().collect();
    let mut failed = Vec::new();
    for ListedServer { name, state, problem } in
        servers.into_iter().filter(|server| names.contains(&server.name))
    {
        let mut problem = problem;
        // `servers` does not wait long for a slow start, such as a first download, but `tools` does.
        if problem.is_some() && state == "starting" {
            output::prompt(&format!("Waiting for {} to start.\n", text::printable_name(&name)));
            problem = send(Action::Tools { server: name.clone() })?.response.error.map(|error| error.message);
        }
        failed.extend(problem.map(|error| FailedServer { name, error }));
    }
    Ok(failed)
}

/// New servers may need variables that the hosts which were connected earlier do not pass on.
fn warn_about_other_hosts(console: &Console, setup: &Setup, connected_now: &[Client]) {
    for host in
        hosts::connected_hosts(&console.client.home).into_iter().filter(|host| !connected_now.contains(host))
    {
        for check in hosts::check(setup, host).into_iter().filter(|check| check.status != CheckStatus::Ok) {
            output::notice(&format!("{host}: {}", check.message));
        }
    }
}

/// Prints the report, and then the error of each host that failed.
fn print<T>(
    console: &Console,
    report: &impl Serialize,
    text: &str,
    outcomes: &[HostOutcome<T>],
) -> Result<ExitCode, Error> {
    let first_error = outcomes.iter().find_map(|host| host.error.clone());
    let status = first_error.as_ref().map_or(0, Error::exit_status);
    match console.format(Format::Text) {
        Format::Json => output::json(&Response { error: first_error, ..Response::of(report) }.encode())?,
        Format::Text => output::text(text)?,
    };
    for HostOutcome { host, error, .. } in outcomes {
        if let Some(error) = error {
            output::error(&format!("{host}: {}", error.message));
        }
    }
    Ok(status.into())
}
