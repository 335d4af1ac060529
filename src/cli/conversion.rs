//! The part of `install NAME` that rewrites an `npx` or `uvx` entry, and the hint that points it out.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::installing;
use crate::api::{Code, Error};
use crate::catalog::Catalog;
use crate::catalog::pins::{self, Definitions, PinFile};
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::launcher::Invocation;
use crate::config::servers::{self, Place};
use crate::config::{Sandbox, SandboxChoice, Server, Tenant};
use crate::packages::{Conversion, Locked};
use crate::platform::variables;
use crate::process::sandbox::is_hidden;
use crate::session::TrialFailure;
use crate::util::text;

/// How many servers a hint names. It counts them if there are more.
const MAX_NAMED_SERVERS: usize = 5;

pub struct Converted {
    pub invocation: Invocation,
    /// The entry without its launcher.
    pub entry: Value,
    /// The sandbox that keeps what the entry names, unless the entry or the setting has chosen already.
    default_sandbox: Option<Sandbox>,
    /// The paths that the entry names, and that the sandbox lacks.
    left_out: Vec<String>,
}

impl Converted {
    /// Takes the launcher out of an entry. The error is a clause.
    pub fn of(client: &Client, earlier: &Value) -> Result<Self, String> {
        let invocation = Invocation::of_entry(earlier)?;
        let variables = variables::own();
        let spec = installing::sandbox_base(client).empty_spec(PathBuf::new(), &variables);
        let is_hidden = |path: &Path| is_hidden(&spec, path);
        let conversion = Conversion {
            entry: earlier,
            invocation: &invocation,
            home: &client.home,
            variables,
            is_hidden: &is_hidden,
        };
        conversion.check_same_code()?;
        let is_open =
            SandboxChoice::read(&earlier["sandbox"])? == SandboxChoice::Unstated && !client.settings.sandbox;
        let (default_sandbox, left_out) = match is_open.then(|| conversion.kept_access()) {
            Some(kept) => (Some(kept.sandbox), kept.left_out),
            None => (None, Vec::new()),
        };

        let mut keys = earlier.as_object().cloned().unwrap_or_default();
        // Beside a `command` the other three had no effect, and now they would.
        keys.retain(|key, _| !["command", "package", "bin", "url"].contains(&key.as_str()));
        if invocation.args.is_empty() {
            keys.shift_remove("args");
        } else {
            keys.insert("args".to_owned(), json!(invocation.args));
        }
        keys.extend(invocation.bin.iter().map(|bin| ("bin".to_owned(), json!(bin))));
        Ok(Self { invocation, entry: keys.into(), default_sandbox, left_out })
    }

    /// Adds the default grants to those that the flags have put in `entry`. A host of the user's replaces `*`.
    pub fn add_default_sandbox(&self, entry: &mut Value) {
        let Some(mut sandbox) = self.default_sandbox.clone() else { return };
        if let Ok(SandboxChoice::On(given)) = SandboxChoice::read(&entry["sandbox"]) {
            if !given.network.is_empty() {
                sandbox.network.retain(|host| host.to_string() != "*");
            }
            sandbox.extend(given);
        }
        entry["sandbox"] = sandbox.to_value();
    }

    /// Says what the server may reach with the new `entry`, and what it has lost.
    pub fn describe_access(&self, name: &str, entry: &Value) -> String {
        let sandbox = match SandboxChoice::read(&entry["sandbox"]) {
            Ok(SandboxChoice::On(_)) if self.default_sandbox.is_none() => {
                return "Its sandbox is as it was.".to_owned();
            }
            Ok(SandboxChoice::On(sandbox)) => sandbox,
            _ => return "It has no sandbox, so it keeps all its access.".to_owned(),
        };
        let describe_host = |host: String| if host == "*" { "every public host".to_owned() } else { host };
        let hosts: Vec<_> = sandbox.network.iter().map(|host| describe_host(host.to_string())).collect();
        let mut lines = vec!["It now runs in a sandbox, where it may:".to_owned()];
        for (verb, grants) in
            [("read", &sandbox.read), ("read and write", &sandbox.write), ("connect to", &hosts)]
        {
            if !grants.is_empty() {
                lines.push(format!("  {verb} {}", text::one_line(&grants.join(", "))));
            }
        }
        if !self.left_out.is_empty() {
            lines.push(format!("Not granted: {}", self.left_out.join(", ")));
        }
        lines.push(
            "It loses your other files, including the caller's directory and its own settings and logins in your \
             home, all other hosts, the SSH agent and the desktop."
                .to_owned(),
        );
        lines.push(format!(
            "To give back a path or host: mcp-on-demand allow {} read|write|net VALUE\n\
             To give back everything, set \"sandbox\": false in its entry.",
            text::shell_quote(name)
        ));
        lines.join("\n")
    }
}

/// Starts the converted `entry` once, so that an entry which works is not replaced by one which does not. Returns
/// the notice of the definitions that will be held, if any will.
pub async fn check_that_it_starts(
    client: &Client,
    name: &str,
    entry: &Value,
    locked: &Locked,
) -> Result<Option<String>, Error> {
    let Client { home, settings, .. } = client;
    let mut entry = entry.clone();
    entry["pin"] = locked.pin().as_str().into();
    // A disabled server is not started.
    let Ok(server) =
        servers::parse_entry(name, &entry, Place::ConfigFolder(home.config()), &settings.supervision)
    else {
        return Ok(None);
    };
    let server = server.for_tenant(&Tenant { directory: std::env::current_dir().ok(), ..Tenant::default() });
    let trial = installing::trial(client);
    installing::report_progress(&format!("Starting {}", installing::describe(locked)));
    let TrialFailure { cause, stderr, .. } = match trial.list(&server).await {
        Ok(catalog) => {
            let file = PinFile::of(home, &servers::qualified_name(name, &entry));
            return Ok(describe_held(&server, &file, &catalog));
        }
        Err(failure) => failure,
    };
    let summary = format!(
        "{} {cause}. {} stays as it is. If it lacks something, run this again with --allow-read, --allow-write, \
         --allow-net, --allow-scripts or --no-sandbox.",
        installing::describe(locked),
        text::printable_name(name)
    );
    Err(Code::StartFailed.error(format!("{summary}\n{stderr}").trim_end()))
}

/// An installed server holds the changes that its launcher's entry only reported.
fn describe_held(server: &Server, file: &PinFile, catalog: &Catalog) -> Option<String> {
    let mut record = file.read().ok().filter(|record| server.holds_changes() && !record.is_empty())?;
    let listed = Definitions::new(&catalog.server_info, catalog.tools().map(|tool| (tool.name, tool.json)));
    let held = record.compare(&server.pin_source(), &listed).unapproved;
    (!held.is_empty()).then(|| pins::change_notice(server, &held))
}

/// Returns the line that points out which of the wanted servers `install NAME` can convert, if it can convert any.
pub fn suggest(client: &Client, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    if client.settings.shared || client.settings.run_as.is_some() {
        return None;
    }
    let editor = Editor::preview(&client.home, &client.settings).ok()?;
    let can_convert = |entry: &Value| entry["disabled"] != true && Invocation::of_entry(entry).is_ok();
    let names: Vec<_> =
        editor.names().filter(|name| is_wanted(name) && editor.get(name).is_some_and(can_convert)).collect();
    let (subject, argument) = match names[..] {
        [] => return None,
        [name] => (format!("{} runs", text::printable_name(name)), text::shell_quote(name)),
        _ if names.len() > MAX_NAMED_SERVERS => (format!("{} servers run", names.len()), "NAME".to_owned()),
        _ => (format!("{} run", text::printable_name(&names.join(", "))), "NAME".to_owned()),
    };
    Some(format!(
        "{subject} through npx or uvx. For a pinned, faster start: mcp-on-demand install {argument}"
    ))
}
