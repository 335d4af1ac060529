//! Finds the program of an installed server.

use std::collections::BTreeMap;

use crate::config::Server;
use crate::config::package::Package;
use crate::packages::{InUse, Installation, Store};
use crate::platform::tree::Program;
use crate::platform::variables;
use crate::util::blocking;

/// Opens the installation that `server` runs. The error continues a sentence that begins with the server's name.
pub async fn open(
    store: &Store,
    server: &Server,
    package: &Package,
) -> Result<(Installation, InUse), String> {
    let (store, name, package) = (store.clone(), server.unqualified_name().to_owned(), package.clone());
    blocking::always(move || store.open_for(&name, &package)).await
}

/// Makes `program`, which has only the entry's arguments so far, run the package's program `bin`.
pub fn apply(installation: Installation, bin: Option<&str>, program: &mut Program) -> Result<(), String> {
    if program.user.is_some() {
        return Err(
            "is an installed package, which cannot run as another user; give its entry a command".to_owned()
        );
    }
    let words = installation.command_line(bin).map_err(|cause| format!("cannot be run: {cause}"))?;
    program.command = words.first().cloned().unwrap_or_default();
    program.args.splice(..0, words.iter().skip(1).cloned());
    prepend_to_path(&mut program.env, &installation);
    if let Some(sandbox) = &mut program.sandbox {
        sandbox.read.extend(installation.runtime);
        sandbox.own_read.push(installation.folder);
    }
    Ok(())
}

/// A folder that the `PATH` has already keeps its place, so that `/usr/bin` does not come to hide the user's own tools.
fn prepend_to_path(env: &mut BTreeMap<String, String>, installation: &Installation) {
    let inherited: Vec<_> = variables::get(env, "PATH").into_iter().flat_map(std::env::split_paths).collect();
    let missing = installation.path.iter().filter(|folder| !inherited.contains(folder));
    if let Ok(path) = std::env::join_paths(missing.chain(&inherited)) {
        env.retain(|name, _| variables::normalize_name(name) != "PATH");
        env.insert("PATH".to_owned(), path.to_string_lossy().into_owned());
    }
}
