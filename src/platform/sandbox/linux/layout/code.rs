//! Finds a program's own code and its runtime, from its command line.
//!
//! A server may have written some of the links and files that lead there. So whatever is reached through one of
//! them counts only if it is an interpreter, or a part of the runtime around one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::platform::sandbox::links::{self, Resolved, is_inside_any};

/// The programs whose first file argument is code. A version may follow the name.
const INTERPRETERS: &[&str] = &[
    "bash", "bun", "dash", "deno", "dotnet", "java", "node", "nodejs", "perl", "php", "pypy", "python",
    "ruby", "sh", "ts-node", "tsx", "zsh",
];
const CODE_EXTENSIONS: &[&str] =
    &["bash", "cjs", "dll", "jar", "js", "mjs", "mts", "php", "pl", "py", "pyz", "rb", "sh", "ts"];
/// The options of an interpreter that give the code itself, so that the files after them are data.
const INLINE_CODE_OPTIONS: &[&str] = &["-c", "-e", "-m", "--eval"];
const PACKAGE_MANIFESTS: &[&str] = &["package.json", "pyproject.toml", "deno.json"];
/// The entries beside a `bin` folder that belong to a runtime.
const RUNTIME_PARTS: &[&str] = &["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// The further entries that belong to a runtime if their folder holds nothing else, unlike `~/.local`.
const DEDICATED_RUNTIME_PARTS: &[&str] = &["bin", "share", "ssl"];
/// How many programs may lead to each other by `#!` lines and `env`.
const MAX_DEPTH: u8 = 6;

/// Who chose a program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ChosenBy {
    User,
    /// The `#!` line of a file that the server cannot change.
    Script,
    /// A file or a link that the server could have written.
    Server,
}

pub struct CodeSearch<'a> {
    pub path_variable: &'a OsStr,
    pub directory: &'a Path,
    pub user_home: Option<&'a Path>,
    /// The folders whose content the server or its installation controls.
    pub untrusted: &'a [PathBuf],
    pub hidden: &'a [PathBuf],
    pub found: Vec<Resolved>,
}

impl CodeSearch<'_> {
    /// Finds the code of a command line that the user wrote.
    pub fn add_command(&mut self, command: &OsStr, args: &[&OsStr]) {
        self.add_program(command, args, ChosenBy::User, MAX_DEPTH);
    }

    fn add_program(&mut self, command: &OsStr, args: &[&OsStr], chosen_by: ChosenBy, depth: u8) {
        let Some(path) = self.find_executable(command).filter(|_| depth > 0) else { return };
        let Ok(program) = links::resolve(&path) else { return };
        if self.is_chosen_to_be_read(&path, &program, chosen_by) {
            return;
        }
        let is_trusted = chosen_by == ChosenBy::User;
        let is_own_choice = is_trusted && program.link_inside(self.untrusted).is_none();
        let name = path.file_name().unwrap_or_default().to_string_lossy();

        // A virtual environment is found by the link to its interpreter, and not by the interpreter's real path.
        for location in program.links.iter().map(|(place, _)| place).chain([&program.real]) {
            self.add_runtime(location, location == &program.real, is_own_choice);
        }
        if let Some(line) = interpreter_line(&program.real) {
            if is_own_choice {
                self.add_package(&program.real);
            }
            let words: Vec<_> = line.split_whitespace().map(OsStr::new).collect();
            if let Some((interpreter, options)) = words.split_first() {
                let is_writable = is_inside_any(&program.real, self.untrusted);
                let chosen_by = if is_writable { ChosenBy::Server } else { ChosenBy::Script };
                self.add_program(interpreter, options, chosen_by, depth - 1);
            }
        }
        self.keep(program, is_own_choice);

        if name == "env" {
            let is_option = |arg: &&OsStr| {
                arg.as_encoded_bytes().starts_with(b"-") || arg.as_encoded_bytes().contains(&b'=')
            };
            if let Some(start) = args.iter().position(|arg| !is_option(arg)) {
                self.add_program(args[start], &args[start + 1..], chosen_by, depth - 1);
            }
        } else if is_trusted && is_interpreter(&name) {
            self.add_script(args);
        }
    }

    /// Returns whether the server could have led the search to a program of the user's that is no interpreter.
    fn is_chosen_to_be_read(&self, path: &Path, program: &Resolved, chosen_by: ChosenBy) -> bool {
        let is_linked = program.link_inside(self.untrusted).is_some();
        // The name of a link that the server made says nothing of its target.
        let named = if is_linked { program.real.as_path() } else { path };
        let name = named.file_name().unwrap_or_default().to_string_lossy();
        (is_linked || chosen_by == ChosenBy::Server)
            && !is_inside_any(&program.real, self.untrusted)
            && name != "env"
            && !is_interpreter(&name)
    }

    fn find_executable(&self, command: &OsStr) -> Option<PathBuf> {
        if command.as_encoded_bytes().contains(&b'/') {
            return Some(self.directory.join(command)).filter(|path| is_executable(path));
        }
        let folders = std::env::split_paths(self.path_variable);
        folders.map(|folder| self.directory.join(folder).join(command)).find(|path| is_executable(path))
    }

    /// Adds the script among an interpreter's arguments, and its package.
    fn add_script(&mut self, args: &[&OsStr]) {
        let is_code = |path: &PathBuf| {
            let has_code_name = match path.extension() {
                Some(extension) => CODE_EXTENSIONS.iter().any(|known| extension == *known),
                None => is_executable(path),
            };
            has_code_name && path.is_file()
        };
        let before_inline_code =
            args.iter().take_while(|arg| !INLINE_CODE_OPTIONS.iter().any(|option| *arg == option));
        let Some(path) = before_inline_code.map(|arg| self.directory.join(arg)).find(is_code) else { return };
        if let Ok(script) = links::resolve(&path)
            && script.link_inside(self.untrusted).is_none()
        {
            self.add_package(&script.real);
            self.found.push(script);
        }
    }

    /// Adds the package that a script is part of, and the `node_modules` folders in which Node would look.
    fn add_package(&mut self, script: &Path) {
        if is_inside_any(script, self.untrusted) {
            return;
        }
        let folders = || script.ancestors().skip(1);
        let has_manifest = |folder: &&Path| PACKAGE_MANIFESTS.iter().any(|name| folder.join(name).is_file());
        if let Some(package) = folders().find(has_manifest).filter(|folder| !self.is_general_folder(folder)) {
            self.add_path(package, true);
        }
        for folder in folders() {
            self.add_path(&folder.join("node_modules"), true);
        }
    }

    /// Adds what an executable in a `bin` folder, or a version manager's shim, needs from around it.
    fn add_runtime(&mut self, executable: &Path, is_real: bool, is_own_choice: bool) {
        let Some((folder, prefix)) = executable.parent().and_then(|folder| Some((folder, folder.parent()?)))
        else {
            return;
        };
        if folder.ends_with("shims") && !self.is_general_folder(prefix) && prefix.join("versions").is_dir() {
            return self.add_path(prefix, is_own_choice);
        }
        let is_virtual_environment = prefix.join("pyvenv.cfg").is_file();
        if !folder.ends_with("bin") || !(is_real || is_virtual_environment) {
            return;
        }
        let dedicated_parts = if self.is_general_folder(prefix) { &[] } else { DEDICATED_RUNTIME_PARTS };
        for part in RUNTIME_PARTS.iter().chain(dedicated_parts) {
            self.add_path(&prefix.join(part), is_own_choice);
        }
    }

    /// Returns whether `folder` holds more than one program's files.
    fn is_general_folder(&self, folder: &Path) -> bool {
        let is_around_home =
            self.user_home.is_some_and(|home| home.starts_with(folder) || home.join(".local") == folder);
        is_around_home
            || folder.parent().is_none_or(|parent| parent == "/")
            || self.hidden.iter().any(|hidden| hidden.starts_with(folder))
    }

    /// Adds a part of a package or a runtime if it exists, unless it is a link that the server could have made.
    fn add_path(&mut self, path: &Path, is_own_choice: bool) {
        if let Ok(part) = links::resolve(path)
            && part.link_inside(self.untrusted).is_none()
            && !self.is_general_folder(&part.real)
        {
            self.keep(part, is_own_choice);
        }
    }

    /// Keeps what was found. Only code that the user named may lie inside a hidden folder.
    fn keep(&mut self, code: Resolved, is_own_choice: bool) {
        if is_own_choice || !is_inside_any(&code.real, self.hidden) {
            self.found.push(code);
        }
    }
}

fn is_interpreter(name: &str) -> bool {
    let is_version = |rest: &str| rest.chars().next().is_none_or(|first| first.is_ascii_digit());
    INTERPRETERS.iter().any(|known| name.strip_prefix(*known).is_some_and(is_version))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Returns the rest of a script's `#!` line.
fn interpreter_line(script: &Path) -> Option<String> {
    // The kernel reads no more of the line than this.
    let mut start = [0; 256];
    let length = File::open(script).ok()?.read(&mut start).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::os::unix::fs::symlink;

    use super::*;

    /// A home folder in which `work` is writable and `.state` is hidden.
    struct Home {
        root: PathBuf,
        _temp: tempfile::TempDir,
    }

    impl Home {
        /// Creates files from their paths and texts. A text that starts with `-> ` makes a link, and `~` in a text
        /// is this home. Scripts and files without an extension are executable.
        fn with(files: &[(&str, &str)]) -> Self {
            let temp = tempfile::tempdir().unwrap();
            let root = temp.path().canonicalize().unwrap();
            for (name, text) in files {
                let (path, text) = (root.join(name), text.replace('~', root.to_str().unwrap()));
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                if let Some(target) = text.strip_prefix("-> ") {
                    symlink(target, path).unwrap();
                    continue;
                }
                std::fs::write(&path, &text).unwrap();
                if text.starts_with("#!") || path.extension().is_none() {
                    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
                }
            }
            Self { root, _temp: temp }
        }

        /// Returns the paths in this home that are found for a command line.
        fn code_of(&self, command_line: &str) -> Vec<String> {
            let path =
                std::env::join_paths([self.root.join("node/bin"), self.root.join(".local/bin")]).unwrap();
            let mut search = CodeSearch {
                path_variable: &path,
                directory: &self.root,
                user_home: Some(&self.root),
                untrusted: &[self.root.join("work")],
                hidden: &[self.root.join(".state")],
                found: Vec::new(),
            };
            let words: Vec<_> = command_line.split(' ').map(OsStr::new).collect();
            search.add_command(words[0], &words[1..]);
            let inside = search.found.iter().filter_map(|code| code.real.strip_prefix(&self.root).ok());
            inside.map(|path| path.display().to_string()).collect::<BTreeSet<_>>().into_iter().collect()
        }
    }

    #[test]
    fn a_script_brings_its_package_and_runtime_but_not_its_arguments() {
        let home = Home::with(&[
            ("node/bin/node", ""),
            ("node/lib/x.js", ""),
            ("node/etc/npmrc.txt", ""),
            ("app/package.json", ""),
            ("app/src/main.js", ""),
            ("notes/other.js", ""),
            ("package.json", ""),
            ("lone/main.js", ""),
        ]);
        let runtime = ["node/bin", "node/bin/node", "node/lib"];
        assert_eq!(home.code_of("node -e notes/other.js"), runtime);
        let with_runtime = |code: &[&'static str]| [code, &runtime].concat();
        assert_eq!(
            home.code_of("node app/src/main.js notes/other.js"),
            with_runtime(&["app", "app/src/main.js"])
        );
        assert_eq!(home.code_of("/usr/bin/env A=1 node lone/main.js"), with_runtime(&["lone/main.js"]));
    }

    #[test]
    fn a_virtual_environment_brings_its_base_but_the_rest_of_dot_local_stays_out() {
        let home = Home::with(&[
            (".local/bin/server", "#!~/venv/bin/python -I"),
            (".local/share/keyrings/login.keyring", ""),
            ("venv/pyvenv.cfg", ""),
            ("venv/bin/python", "-> ~/base/bin/python3"),
            ("base/bin/python3", ""),
        ]);
        let expected = [".local/bin/server", "base/bin", "base/bin/python3", "venv/bin", "venv/pyvenv.cfg"];
        assert_eq!(home.code_of("server"), expected);
    }

    #[test]
    fn what_the_server_can_write_leads_to_an_interpreter_but_to_no_other_program() {
        let home = Home::with(&[
            ("base/bin/python3.13t", "#!"),
            ("private/bin/deploy", ""),
            ("private/lib/secrets.sh", ""),
            ("work/script", "#!~/private/bin/deploy"),
            ("work/python", "-> ~/private/bin/deploy"),
            ("work/python3", "-> ~/base/bin/python3.13t"),
        ]);
        assert_eq!(home.code_of("work/script"), ["work/script"]);
        assert_eq!(home.code_of("work/python"), [""; 0]);
        assert_eq!(home.code_of("work/python3"), ["base/bin", "base/bin/python3.13t"]);
    }

    #[test]
    fn what_the_server_can_write_leads_to_no_data() {
        let home = Home::with(&[
            ("node/bin/node", ""),
            (".ssh/key.pem", ""),
            (".state/token", ""),
            ("private/package.json", ""),
            ("private/main.js", ""),
            ("work/main.js", "-> ~/private/main.js"),
            ("work/bin/to-key", "#!~/.ssh/key.pem"),
            ("work/bin/to-state", "#!~/.state/token"),
            ("work/lib", "-> ~/.ssh"),
            ("work/node_modules", "-> ~/private"),
        ]);
        for command_line in ["node work/main.js", "work/bin/to-key", "work/bin/to-state"] {
            let code = home.code_of(command_line);
            assert!(
                code.iter().all(|path| path.starts_with("work/") || path.starts_with("node/")),
                "{code:?}"
            );
            assert!(!code.is_empty());
        }
    }
}
