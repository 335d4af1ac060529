//! The command `remove`, which also deletes what the state folder holds for the server.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::console::Console;
use super::output;
use crate::api::{Code, Error};
use crate::catalog;
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::{Server, grants, servers};
use crate::packages;
use crate::upstream::oauth;
use crate::util::text;

/// How long `remove` waits for an installed server to stop.
const STOP_WAIT: Duration = Duration::from_secs(10);

pub fn run(console: &Console, name: &str) -> Result<ExitCode, Error> {
    let mut editor = Editor::open(&console.client.home, &console.client.settings)?;
    let label = text::printable_name(name);
    let Some(entry) = editor.get(name) else {
        return Err(Code::UnknownServer
            .error(format!("Unknown MCP: {label}. {}", text::suggest_or_list(name, editor.names()))));
    };
    let server = Server { name: servers::qualified_name(name, entry), ..Server::default() };
    let removed = entry.clone();
    editor.remove(name);
    editor.save()?;
    drop(editor);
    // Another server may get this name, and must not get these logins. The daemon is told first, because it may be
    // about to write one.
    console.reload_daemon();
    let logins = delete_logins(&console.client, &server);
    catalog::forget(&console.client.home, &server);
    free_package_files(&console.client, &removed);
    remove_unused_secrets(&console.client, name);
    let had_home = delete_private_homes(&console.client, &server)?;
    let mut deleted = Vec::new();
    match logins? {
        0 => {}
        count => deleted.push(text::count(count, "login")),
    }
    if had_home {
        deleted.push("its private home".to_owned());
    }
    if deleted.is_empty() {
        console.say(&format!("Removed {label}"))
    } else {
        console.say(&format!("Removed {label}, and deleted {}", deleted.join(" and ")))
    }
}

/// Deletes every caller's login to a removed server, and returns how many there were.
fn delete_logins(client: &Client, server: &Server) -> Result<usize, Error> {
    let tokens = grants::load_tokens(&client.home).unwrap_or_default();
    let mut callers: Vec<_> = tokens.into_iter().map(|token| token.caller.name).collect();
    callers
        .extend(client.settings.callers.iter().filter_map(|grant| grant.user.clone().or(grant.name.clone())));
    oauth::delete_logins(&client.home, server, &callers).map_err(|cause| {
        Code::FileError.error(format!(
            "{} was removed, but its logins could not be deleted: {cause}. Delete them from credentials/ in {}.",
            text::printable_name(&server.name),
            client.home.path().display()
        ))
    })
}

/// Deletes the secrets that were typed at the `install` of `name`, unless an entry still names them.
pub fn remove_unused_secrets(client: &Client, name: &str) {
    if let Err(error) = packages::remove_unused_secrets(&client.home, name) {
        output::notice(&error.message);
    }
}

/// Frees the files that a removed entry's package had, once its server has stopped.
fn free_package_files(client: &Client, removed: &Value) {
    let deadline = Instant::now() + STOP_WAIT;
    loop {
        match packages::free_unused(&client.home, &client.settings) {
            Ok(in_use) if !in_use.iter().any(|pin| removed["pin"] == *pin) => return,
            Ok(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            Ok(_) => {
                return output::notice(
                    "It still runs, so its files stay until the next install, update or remove.",
                );
            }
            Err(error) => return output::notice(&error.message),
        }
    }
}

/// Deletes the private homes of a server that was removed. Returns whether there were any.
fn delete_private_homes(client: &Client, server: &Server) -> Result<bool, Error> {
    let folder = server.private_homes(&client.home);
    if folder.symlink_metadata().is_err() {
        return Ok(false);
    }
    // A process that is still stopping may add a file while the folder is being emptied.
    let deleted = std::fs::remove_dir_all(&folder).or_else(|_| std::fs::remove_dir_all(&folder));
    deleted.map(|()| true).map_err(|cause| {
        Code::FileError.error(format!(
            "The entry was removed, but not its private home {}: {cause}. Delete that, or a new server of this name \
             gets its files.",
            folder.display()
        ))
    })
}
