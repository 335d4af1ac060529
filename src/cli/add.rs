//! The command `add`, and the flags and checks of an entry that `install` shares.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::console::Console;
use super::import::describe_losses;
use super::output;
use super::sandbox::{self, SandboxFlags};
use crate::api::{Code, Error};
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::servers::{self, Place, Unusable};
use crate::config::{SandboxChoice, dialect, document, translate};
use crate::platform::paths;
use crate::util::text;

#[derive(clap::Args)]
pub struct Add {
    /// A name for the server
    name: String,
    /// The command and its arguments, a URL, or an entry in JSON
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<String>,
    #[command(flatten)]
    flags: EntryFlags,
}

// The flags of `add` and `install`.
#[derive(clap::Args)]
pub struct EntryFlags {
    /// Set a variable; write '${secret:NAME}' as the value to keep a secret out of the file
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Send a header to a URL; write '${secret:NAME}' in the value to keep a secret out of the file
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The directory to run the server in
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// What the server is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    #[command(flatten)]
    sandbox: SandboxFlags,
    /// Replace an existing server of this name
    #[arg(long)]
    force: bool,
}

impl EntryFlags {
    /// Sets the keys that the flags stand for.
    pub fn apply(&self, entry: &mut Value, client: &Client) -> Result<(), String> {
        for variable in &self.env {
            let (name, value) = variable.split_once('=').ok_or("write --env as NAME=VALUE")?;
            let mut env = entry["env"].as_object().cloned().unwrap_or_default();
            env.insert(name.to_owned(), value.into());
            entry["env"] = env.into();
        }
        for header in &self.header {
            let (name, value) = header.split_once(':').ok_or("write --header as 'NAME: VALUE'")?;
            let mut headers = entry["headers"].as_object().cloned().unwrap_or_default();
            headers.insert(name.trim().to_owned(), value.trim().into());
            entry["headers"] = headers.into();
        }
        if let Some(cwd) = &self.cwd {
            entry["cwd"] = absolute(cwd)?;
        }
        if let Some(description) = &self.description {
            entry["description"] = description.as_str().into();
        }
        self.sandbox.apply_to(entry, client)
    }

    pub fn check_name_is_free(&self, editor: &Editor, name: &str) -> Result<(), Error> {
        if editor.get(name).is_some() && !self.force {
            let label = text::printable_name(name);
            return Err(Code::BadConfig
                .error(format!("{label} exists already. Choose another name, or replace it with --force.")));
        }
        Ok(())
    }
}

/// Checks an entry that is about to be written, and returns the warnings about it.
pub fn check_entry(client: &Client, name: &str, entry: &Value) -> Result<Vec<String>, String> {
    if name.is_empty() || name.starts_with('_') {
        return Err("a name that starts with _ is a comment, and an empty one cannot be typed".to_owned());
    }
    let place = Place::ConfigFolder(client.home.path());
    match servers::parse_entry(name, entry, place, &client.settings.supervision) {
        Ok(server) => Ok(server.warnings.clone()),
        Err(Unusable::Invalid(cause)) => Err(cause),
        Err(unusable) => Ok(vec![format!("The server cannot be used yet: {unusable}.")]),
    }
}

impl Add {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let Client { home, settings, .. } = &console.client;
        let label = text::printable_name(&self.name);
        let invalid = |cause: &str| Code::BadRequest.error(format!("Cannot add {label}: {cause}."));
        let mut entry = self.entry().map_err(|cause| invalid(&cause))?;
        let losses = translate::carry_over_sandbox(&mut entry);
        self.flags.apply(&mut entry, &console.client).map_err(|cause| invalid(&cause))?;
        let mut warnings =
            check_entry(&console.client, &self.name, &entry).map_err(|cause| invalid(&cause))?;
        console.client.require_daemon_for_entries([(self.name.as_str(), &entry)])?;

        let mut editor = Editor::open(home, settings)?;
        self.flags.check_name_is_free(&editor, &self.name)?;
        warnings.extend(describe_losses(&losses).map(|line| line.trim_start().to_owned()));
        if editor.get(&self.name).is_some_and(SandboxChoice::is_on_in) && !SandboxChoice::is_on_in(&entry) {
            warnings
                .push("The entry that was replaced had a sandbox, and the new one asks for none.".to_owned());
        }
        if !SandboxChoice::is_on_in(&entry) {
            warnings.extend(sandbox::warn_of_misplaced_flag(&self.words));
        }
        editor.set(&self.name, &entry);
        editor.save()?;
        warnings.iter().for_each(|warning| output::notice(warning));
        console.say(&format!(
            "Added {label}. Check it with: mcp-on-demand doctor {}",
            text::shell_quote(&self.name)
        ))
    }

    /// Builds the server's config entry from the command line.
    fn entry(&self) -> Result<Value, String> {
        let is_url = |word: &str| word.starts_with("http://") || word.starts_with("https://");
        let mut entry = match self.words.as_slice() {
            [json] if json.trim_start().starts_with(['{', '"']) => parse_single_server(json)?,
            [url] if is_url(url) => json!({"url": url}),
            [url, ..] if is_url(url) => return Err("put the flags before the URL".to_owned()),
            [word] if word.split('/').next().is_some_and(is_host_and_port) => {
                return Err("begin a URL with http:// or https://".to_owned());
            }
            [line] => parse_single_server(&json!({"command": line}).to_string())?,
            words => json!({"command": words[0], "args": words[1..]}),
        };
        // A relative command would otherwise be looked for in the directory of whoever calls the server.
        if let Some(command) = entry["command"].as_str()
            && self.flags.cwd.is_none()
            && paths::starts_with_dot_segment(command)
        {
            entry["command"] = absolute(Path::new(command))?;
        }
        Ok(entry)
    }
}

fn absolute(path: &Path) -> Result<Value, String> {
    Ok(std::path::absolute(path).map_err(|cause| cause.to_string())?.to_string_lossy().into())
}

fn is_host_and_port(text: &str) -> bool {
    !text.contains(' ') && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

/// Parses an entry, or a whole config snippet from a README if that defines exactly one server.
fn parse_single_server(json: &str) -> Result<Value, String> {
    let pasted = document::parse("".as_ref(), json.as_bytes())?;
    let document = if dialect::is_server(&pasted) { json!({"it": pasted}) } else { pasted };
    match <[_; 1]>::try_from(dialect::find(&document, true)?) {
        Ok([found]) if found.entry.is_object() => Ok(found.entry),
        _ => Err("the JSON must define exactly one server; for more, use import".to_owned()),
    }
}
