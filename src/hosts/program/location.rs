//! Tells the paths of this program that last from those that a package manager may remove.

use std::path::{Path, PathBuf};

use crate::platform::paths;

pub const PROGRAM_NAME: &str = "mcp-on-demand";

/// Returns the path of this binary, without symbolic links.
pub fn running_binary() -> Option<PathBuf> {
    paths::canonical(std::env::current_exe().ok()?).ok()
}

pub fn is_same_file(first: &Path, second: &Path) -> bool {
    paths::canonical(first).is_ok_and(|first| paths::canonical(second).is_ok_and(|second| first == second))
}

/// Returns a path of the `running` binary that will also lead to the next version, if there is one. Any place that
/// is not known to last counts as one that does not.
pub fn lasting_path(running: &Path) -> Option<PathBuf> {
    // An upgrade may turn npm's link to the binary into a script that needs Node, which a host may not find.
    if is_in_node_modules(running) {
        return None;
    }
    let is_lasting = |path: &PathBuf| {
        is_same_file(path, running) && !belongs_to_environment(path) && !is_in_versioned_folder(path)
    };
    let on_path = paths::programs_on_path(PROGRAM_NAME).find(is_lasting);
    on_path.or_else(|| is_cargo_build(running).then(|| running.to_owned()))
}

/// Returns the command that a new shell would run by this name. It may be a package manager's script. The commands that
/// npx, uvx or a project's environment put on the PATH for a while do not count.
pub fn installed_command(name: &str) -> Option<PathBuf> {
    let extensions: &[&str] = if cfg!(windows) { &[".exe", ".cmd"] } else { &[""] };
    let candidates = paths::folders_on_path()
        .flat_map(|folder| extensions.iter().map(move |extension| folder.join(format!("{name}{extension}"))));
    candidates.filter(|path| path.is_file()).find(|path| !belongs_to_environment(path))
}

/// Resolves the links in a command's folder, but not the command itself. fnm gives each shell a link of its own to
/// Node's folder, and removes it later.
pub fn in_real_folder(command: &Path) -> Option<PathBuf> {
    Some(paths::canonical(command.parent()?).ok()?.join(command.file_name()?))
}

/// Whether the binary is in Cargo's target folder, where the next build replaces it.
pub fn is_cargo_build(binary: &Path) -> bool {
    binary.with_file_name(".fingerprint").is_dir()
}

/// Whether the command is in a `node_modules` or a Python virtual environment. The caches of npx, uvx and
/// `pipx run` are made of those.
fn belongs_to_environment(command: &Path) -> bool {
    is_in_node_modules(command)
        || command.ancestors().nth(2).is_some_and(|environment| environment.join("pyvenv.cfg").is_file())
}

fn is_in_node_modules(path: &Path) -> bool {
    path.iter().any(|name| name == "node_modules")
}

/// Whether the command's folder is named after a version, as nvm's and an unpacked archive's are, or links to one.
fn is_in_versioned_folder(command: &Path) -> bool {
    command.parent().is_some_and(|folder| {
        has_version_number(folder) || paths::canonical(folder).is_ok_and(|real| has_version_number(&real))
    })
}

fn has_version_number(path: &Path) -> bool {
    let mut triples = path.as_os_str().as_encoded_bytes().windows(3);
    triples.any(|triple| matches!(triple, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_number_is_two_digits_around_a_dot() {
        for folder in
            ["/h/.nvm/versions/node/v22.1.0/bin", "/h/Library/Python/3.11/bin", "/opt/x-1.0.0-linux"]
        {
            assert!(has_version_number(Path::new(folder)), "{folder}");
        }
        for folder in ["/usr/local/bin", "/home/user1/.local/bin", "/home/a.b2/.cargo/bin"] {
            assert!(!has_version_number(Path::new(folder)), "{folder}");
        }
    }
}
