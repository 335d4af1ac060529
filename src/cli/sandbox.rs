//! The flags that give a new server a sandbox, and the command `allow`, which widens one.

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::ValueHint;
use serde_json::Value;

use super::console::Console;
use super::{completions, output};
use crate::api::{Code, Error};
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::template::{self, Segment};
use crate::config::{Sandbox, SandboxChoice, Server, ServerStore};
use crate::platform::{paths, variables};
use crate::process::SandboxBase;
use crate::process::sandbox::is_hidden;
use crate::util::text;

#[derive(Default, clap::Args)]
pub struct SandboxFlags {
    /// Run the server in a sandbox, without your files and without the network
    #[arg(long)]
    sandbox: bool,
    /// Let the server read this file or folder; implies --sandbox
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    allow_read: Vec<String>,
    /// Let the server read and write this file or folder; implies --sandbox
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    allow_write: Vec<String>,
    /// Let the server connect to this host; implies --sandbox
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_net: Vec<String>,
}

impl SandboxFlags {
    pub fn is_any_given(&self) -> bool {
        self.sandbox || self.grants().next().is_some()
    }

    fn grants(&self) -> impl Iterator<Item = (Access, &String)> {
        let lists = [
            (Access::Read, &self.allow_read),
            (Access::Write, &self.allow_write),
            (Access::Net, &self.allow_net),
        ];
        lists.into_iter().flat_map(|(access, values)| values.iter().map(move |value| (access, value)))
    }

    /// Adds the flags to the sandbox of `entry`, and points out each path that does not exist. Without any flag,
    /// the entry stays as it is.
    pub fn apply_to(&self, entry: &mut Value, client: &Client) -> Result<(), String> {
        if !self.is_any_given() {
            return Ok(());
        }
        let mut sandbox = match SandboxChoice::read(&entry["sandbox"])? {
            SandboxChoice::On(sandbox) => sandbox,
            SandboxChoice::Unstated | SandboxChoice::Off => Sandbox::default(),
        };
        for (access, typed) in self.grants() {
            let grant = access.parse(typed, client)?;
            sandbox.extend(grant);
        }
        entry["sandbox"] = sandbox.to_value();
        Ok(())
    }
}

/// Returns a warning if one of the sandbox's flags is among the words of a server's command.
pub fn warn_of_misplaced_flag(words: &[String]) -> Option<String> {
    const FLAGS: [&str; 4] = ["--sandbox", "--allow-read", "--allow-write", "--allow-net"];
    let is_given = |flag: &&str| words.iter().any(|word| word.split('=').next() == Some(*flag));
    let flag = FLAGS.into_iter().find(is_given)?;
    Some(format!(
        "{flag} follows the command, so it is passed to the server. For a sandbox, put it before the command."
    ))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Access {
    /// Read a file or folder
    Read,
    /// Read and write a file or folder
    Write,
    /// Connect to a host
    #[value(alias = "network")]
    Net,
}

impl Access {
    /// Returns the key of the list in `sandbox`.
    fn list(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Net => "network",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "read and write",
            Self::Net => "connect to",
        }
    }

    /// Returns a sandbox with only the grant that the user typed.
    fn parse(self, typed: &str, client: &Client) -> Result<Sandbox, String> {
        let invalid =
            |why: String| format!("\"{}\" {}", text::printable_name(typed), why.trim_end_matches('.'));
        let mut grant = Sandbox::default();
        match self {
            Self::Read => grant.read.push(parse_path(typed, client).map_err(invalid)?),
            Self::Write => grant.write.push(parse_path(typed, client).map_err(invalid)?),
            Self::Net => grant.network.push(typed.parse().map_err(invalid)?),
        }
        Ok(grant)
    }
}

/// Returns the path to write in the entry. The error is the rest of a sentence that begins with the path.
fn parse_path(typed: &str, client: &Client) -> Result<String, String> {
    let typed = Sandbox::parse_path(typed)?;
    let begins_with_reference = typed.starts_with("${") || template::segments(&typed)[0] == Segment::Home;
    let written = if begins_with_reference { typed } else { absolute(Path::new(&typed))? };
    if let Some(path) = template::expand_home(&written).map(PathBuf::from) {
        let base = SandboxBase::new(&client.home, &client.settings, None);
        if path.starts_with("/proc") || path == Path::new("/dev") {
            return Err("cannot be granted, because each sandbox has its own view of it".to_owned());
        }
        if path.to_string_lossy().contains('*') && !path.exists() {
            return Err("is a pattern, but a grant is one file or folder. Grant the folder".to_owned());
        }
        if is_hidden(&base.empty_spec(PathBuf::new(), &variables::own()), &path) {
            return Err("belongs to the daemon or the desktop, and no grant opens it".to_owned());
        }
        if !path.exists() {
            output::notice(&format!(
                "{} does not exist. The server will not start until it does.",
                path.display()
            ));
        }
    }
    Ok(written)
}

fn absolute(path: &Path) -> Result<String, String> {
    let mut absolute =
        std::path::absolute(path).map_err(|cause| format!("cannot be made absolute: {cause}"))?;
    if absolute.components().any(|part| part == Component::ParentDir) {
        absolute = paths::canonical(&absolute).unwrap_or(absolute);
    }
    let tidy: PathBuf = absolute.components().collect();
    tidy.into_os_string().into_string().map_err(|_| "is in a folder whose name is not UTF-8".to_owned())
}

#[derive(clap::Args)]
pub struct Allow {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    /// What the server may do
    access: Access,
    /// A file or folder, or a host with an optional port
    #[arg(value_hint = ValueHint::AnyPath)]
    value: String,
}

impl Allow {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let client = &console.client;
        let label = text::printable_name(&self.name);
        let mut editor = Editor::open(&client.home, &client.settings)?;
        let server = self.look_up(client)?;
        let Some(sandbox) = &server.launch.sandbox else { return Err(no_sandbox(&server, client)) };
        let grant = self.access.parse(&self.value, client);
        let grant = grant.map_err(|cause| Code::BadRequest.error(format!("Cannot allow that: {cause}.")))?;
        let list = self.access.list();
        let item = grant.to_value()[list][0].take();
        let what =
            format!("{} {}", self.access.verb(), text::printable_name(item.as_str().unwrap_or_default()));
        if sandbox.includes(&grant) {
            return console.say(&format!("{label} may already {what}"));
        }

        let name = editor.names().find(|name| text::normalize_unicode(name) == server.unqualified_name());
        let Some(name) = name.filter(|_| !server.is_defined_by_project()).map(str::to_owned) else {
            return Err(Code::BadConfig.error(format!(
                "{label} is defined by the project {}, whose files this command does not edit. Add {item} to \
                 sandbox.{list} in its entry, and run `mcp-on-demand trust`.",
                server.launch.folder.display()
            )));
        };
        if server.follows_sandbox_setting {
            editor.set_key(&name, "sandbox", &grant.to_value());
        } else {
            editor.append_to_list(&name, "sandbox", list, &item);
        }
        editor.save()?;
        console.reload_daemon();
        if !self.look_up(client)?.launch.sandbox.as_ref().is_some_and(|sandbox| sandbox.includes(&grant)) {
            return Err(Code::BadConfig.error(format!(
                "{label} is defined more than once in {}, and gets only what all its entries grant. Keep one.",
                client.home.servers().display()
            )));
        }
        console.say(&format!("{label} may now {what}"))
    }

    /// Finds the server that a call from this directory would reach.
    fn look_up(&self, client: &Client) -> Result<Arc<Server>, Error> {
        let cwd = std::env::current_dir().ok();
        let mut store = ServerStore::new(&client.home, &client.settings);
        store.refresh(cwd.as_deref());
        store.get(&self.name, cwd.as_deref(), None)
    }
}

fn no_sandbox(server: &Server, client: &Client) -> Error {
    let label = text::printable_name(server.unqualified_name());
    Code::BadConfig.error(if server.is_remote() || server.is_demo() {
        format!("{label} is {}, so it has no sandbox to widen.", if server.is_demo() { "built in" } else { "remote" })
    } else if server.is_defined_by_project() {
        format!(r#"{label} has no sandbox, so nothing limits it. To give it one, add "sandbox": true to its entry in the project."#)
    } else {
        format!(
            r#"{label} has no sandbox, so nothing limits it. To give it one, add "sandbox": true to its entry in {}."#,
            client.home.servers().display()
        )
    })
}
