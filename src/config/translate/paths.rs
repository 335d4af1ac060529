//! Keeps the base of an entry's relative paths when the entry moves to our file, where they would start at
//! the state folder.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::variables::rewrite;
use crate::config::policy::sandbox;
use crate::config::references::EXPANDED_KEYS;
use crate::platform::paths::starts_with_dot_segment;

const WORKSPACE: &str = "${workspaceFolder}";

/// Where the client starts an entry's relative paths.
#[derive(Clone, Copy)]
pub enum Base<'a> {
    /// The project that the client has open, whichever that is.
    OpenProject,
    /// The project that the entry belongs to.
    Project(&'a Path),
    /// A folder that is no project.
    Folder(&'a Path),
}

/// Rewrites the relative paths of an entry from a file in `file_folder`.
pub fn anchor_paths(entry: &mut Value, base: Base, file_folder: &Path) {
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{file:([^}]+)\}").expect("a valid pattern"));
    let anchor_file = |found: &Captures| format!("{{file:{}}}", anchored(&found[1], &literal(file_folder)));
    rewrite(entry, &EXPANDED_KEYS, &|text| FILE.replace_all(text, anchor_file).into_owned());

    let base_text = match base {
        Base::OpenProject => WORKSPACE.to_owned(),
        Base::Project(folder) | Base::Folder(folder) => literal(folder),
    };
    if let Base::Project(root) = base {
        let name = literal(root.file_name().unwrap_or_default().as_ref());
        rewrite(entry, &EXPANDED_KEYS, &|text| {
            let text = text.replace(WORKSPACE, &base_text).replace("${workspaceRoot}", &base_text);
            text.replace("${workspaceFolderBasename}", &name)
        });
    }
    rewrite(entry, &["cwd", "envFile", "caFile", "roots"], &|path| anchored(path, &base_text));
    let directory = entry["cwd"].as_str().unwrap_or(&base_text).to_owned();
    if let Some(sandbox) = entry.get_mut(sandbox::KEY) {
        rewrite(sandbox, &["read", "write"], &|path| {
            if path.is_empty() { String::new() } else { anchored(path, &base_text) }
        });
        // VS Code starts these at the server's directory.
        rewrite(sandbox, &["filesystem"], &|path| anchored(path, &directory));
    }
    if entry["cwd"].is_null() && runs_relative_path(entry, base) {
        entry["cwd"] = base_text.into();
    }
}

/// Whether the command or an argument is a path that starts at the server's directory.
fn runs_relative_path(entry: &Value, base: Base) -> bool {
    let Some(command) = entry["command"].as_str() else { return false };
    let names_file = |word: &str| match base {
        Base::OpenProject => false,
        Base::Project(folder) | Base::Folder(folder) => is_relative(word) && folder.join(word).exists(),
    };
    let mut args = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    (is_relative(command) && command.contains(std::path::is_separator))
        || args.any(|arg| {
            let value = arg.split_once('=').map_or(arg, |(_, value)| value);
            value == "." || starts_with_dot_segment(value) || names_file(value)
        })
}

/// A path that begins with a reference or a quote is taken to be absolute.
fn is_relative(path: &str) -> bool {
    !path.is_empty() && !path.starts_with(['~', '$', '{', '"', '\'']) && !Path::new(path).has_root()
}

fn anchored(path: &str, base: &str) -> String {
    match path.strip_prefix("./").unwrap_or(path) {
        _ if !is_relative(path) => path.to_owned(),
        "" | "." => base.to_owned(),
        relative => Path::new(base).join(relative).to_string_lossy().into_owned(),
    }
}

/// Writes a path so that no part of it is expanded.
fn literal(path: &Path) -> String {
    path.to_string_lossy().replace("${", "$${")
}
