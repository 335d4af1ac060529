//! Looks at the files that an installation wrote. They are untrusted, so nothing outside their folder is opened.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::platform::{files, paths};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Checks that `path` is a regular file inside `folder`, wherever its symbolic links lead. The error is a clause.
pub fn contained_file(folder: &Path, path: &Path) -> Result<PathBuf, String> {
    let unreadable = |cause| format!("cannot read {}: {cause}", path.display());
    let real_path = paths::canonical(path).map_err(unreadable)?;
    match real_path.strip_prefix(paths::canonical(folder).map_err(unreadable)?) {
        Ok(relative) if real_path.is_file() => Ok(folder.join(relative)),
        _ => Err(format!("{} is not a file inside the installation", path.display())),
    }
}

/// Reads a text file that must be inside `folder`.
pub fn read_contained(folder: &Path, path: &Path) -> Result<String, String> {
    let bytes = files::read_bounded(&contained_file(folder, path)?, MAX_FILE_BYTES)
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The runtime that a package was installed for.
pub struct Interpreter<'a> {
    /// What the names of the runtime's programs begin with, such as `python`.
    pub name: &'static str,
    /// The extensions of its scripts.
    pub extensions: &'static [&'static str],
    pub program: &'a Path,
}

impl Interpreter<'_> {
    /// Returns the command line that runs the program at `path`. A script for this runtime is given to it directly,
    /// which saves a start the search of `PATH`. Returns `None` if the program is missing or cannot be trusted to
    /// name its own interpreter.
    pub fn command_line(&self, folder: &Path, path: &Path) -> Option<Vec<String>> {
        let file = contained_file(folder, path).ok()?;
        let mut head = Vec::new();
        std::fs::File::open(&file).ok()?.take(1024).read_to_end(&mut head).ok()?;
        let head = String::from_utf8_lossy(&head);
        let shebang = head.strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::trim);
        let is_ours = |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with(self.name));
        let from_runtime: Vec<&str> =
            shebang.unwrap_or_default().split_whitespace().skip_while(|word| !is_ours(word)).collect();
        let has_our_extension =
            file.extension().is_some_and(|it| self.extensions.iter().any(|ours| it == *ours));

        let mut words = Vec::new();
        if !from_runtime.is_empty() || (shebang.is_none() && has_our_extension) {
            words.push(self.program.to_str()?.to_owned());
            words.extend(from_runtime.iter().skip(1).map(ToString::to_string));
        } else if shebang.is_some_and(|line| !is_system_interpreter(line)) {
            return None;
        }
        words.push(file.to_str()?.to_owned());
        Some(words)
    }
}

/// A sandbox lets a script read its interpreter, so a package must not point that at the user's files.
fn is_system_interpreter(shebang: &str) -> bool {
    let is_system_path =
        |word: &str| (word.starts_with("/bin/") || word.starts_with("/usr/")) && !word.contains("..");
    let mut words = shebang.split_whitespace();
    words.next().is_some_and(is_system_path) && words.all(|word| !word.contains('/'))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const NODE: fn() -> Interpreter<'static> =
        || Interpreter { name: "node", extensions: &["js"], program: Path::new("/opt/node") };

    #[test]
    fn a_script_for_the_runtime_is_given_to_it_and_any_other_program_runs_itself() {
        let folder = tempfile::tempdir().unwrap();
        let before_file = |name: &str, content: &str| {
            let path = folder.path().join(name);
            std::fs::write(&path, content).unwrap();
            NODE().command_line(folder.path(), &path).map(|words| words[..words.len() - 1].join(" "))
        };
        assert_eq!(before_file("a", "#!/usr/bin/env node\n").unwrap(), "/opt/node");
        assert_eq!(
            before_file("a", "#!/usr/bin/env -S node --no-warnings\r\n").unwrap(),
            "/opt/node --no-warnings"
        );
        assert_eq!(before_file("a.js", "main()").unwrap(), "/opt/node");
        assert_eq!(before_file("a", "#!/bin/sh\n").unwrap(), "");
        assert_eq!(before_file("a", "\x7fELF").unwrap(), "");
        assert_eq!(before_file("a", "#!/home/user/project/bin/tool\n"), None);
    }

    #[test]
    fn a_link_that_leaves_the_folder_is_not_followed() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let link = folder.path().join("link.js");
        std::os::unix::fs::symlink(outside.path(), &link).unwrap();
        assert!(read_contained(folder.path(), &link).is_err());
        assert_eq!(NODE().command_line(folder.path(), &link), None);
    }
}
