//! Standard folders, and each system's path syntax.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// Canonicalizes a path without the `\\?\` prefix that Windows would add, so that the result compares equal
/// to a caller's directory.
pub use dunce::canonicalize as canonical;

/// Returns the path that a process running in `folder` reports as its working directory. Unix resolves
/// symbolic links in that path, while Windows resolves neither links nor mapped drives.
pub fn as_working_directory(folder: &Path) -> std::io::Result<PathBuf> {
    let resolved = canonical(folder)?;
    if cfg!(windows) { std::path::absolute(folder) } else { Ok(resolved) }
}

/// Returns the path in one of this process's variables, unless that is empty or not set.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    super::variables::non_empty(name).map(PathBuf::from)
}

/// Returns the path in one of this process's variables, or else `default`.
pub fn from_variable_or(name: &str, default: PathBuf) -> PathBuf {
    from_variable(name).unwrap_or(default)
}

/// Returns the folders of this process's `PATH`. A relative one is skipped.
pub fn folders_on_path() -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.into_iter().filter(|folder| folder.is_absolute())
}

/// Returns each program of this name in the [`folders_on_path`].
pub fn programs_on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    let file_name = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    folders_on_path().map(move |folder| folder.join(&file_name)).filter(|path| path.is_file())
}

/// Returns the first of the [`programs_on_path`].
pub fn find_on_path(name: &str) -> Option<PathBuf> {
    programs_on_path(name).next()
}

/// Returns the folder where desktop applications keep their settings.
pub fn application_settings_dir(home: &Path) -> PathBuf {
    if cfg!(target_os = "macos") { home.join("Library/Application Support") } else { native_config_dir(home) }
}

/// Returns the config folder of programs that follow XDG on Linux and macOS, and use `%APPDATA%` on Windows.
pub fn native_config_dir(home: &Path) -> PathBuf {
    if cfg!(windows) {
        from_variable_or("APPDATA", home.join("AppData/Roaming"))
    } else {
        xdg_config_dir(home)
    }
}

/// Returns the config folder of programs that follow XDG on every system.
pub fn xdg_config_dir(home: &Path) -> PathBuf {
    from_variable_or("XDG_CONFIG_HOME", home.join(".config"))
}

/// Converts the text after `file://` to a native path.
pub fn from_file_reference(text: &str) -> Cow<'_, str> {
    if cfg!(windows) { normalize_drive(text) } else { text.into() }
}

/// Returns whether `text` starts with `./` or `../`.
pub fn starts_with_dot_segment(text: &str) -> bool {
    text.strip_prefix("..")
        .or_else(|| text.strip_prefix('.'))
        .is_some_and(|rest| rest.starts_with(std::path::is_separator))
}

/// Makes a file name stem from `name`, avoiding the device names that Windows reserves, such as `con`.
pub fn safe_file_stem(name: &str) -> String {
    let is_device = |stem: &str| {
        let numbered = stem.strip_suffix(|c: char| c.is_ascii_digit());
        ["con", "prn", "aux", "nul"].contains(&stem) || matches!(numbered, Some("com" | "lpt"))
    };
    let stem = crate::util::text::file_stem(name);
    if cfg!(windows) && stem.split('.').next().is_some_and(is_device) { format!("+{stem}") } else { stem }
}

/// Splits a command line into words as a POSIX shell does, except that on Windows a backslash is an ordinary
/// character.
pub fn split_command_line(line: &str) -> Option<Vec<String>> {
    shlex::split(&if cfg!(windows) { line.replace('\\', r"\\") } else { line.to_owned() })
}

/// Converts `/C:/…` from a URL, or `/c/…` from Git Bash, to a path that starts with its drive letter.
fn normalize_drive(path: &str) -> Cow<'_, str> {
    match path.as_bytes() {
        [b'/', drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic() => path[1..].into(),
        [b'/', drive, b'/', ..] if drive.is_ascii_alphabetic() => {
            format!("{}:{}", &path[1..2], &path[2..]).into()
        }
        _ => path.into(),
    }
}

/// Finds a program as cmd.exe does, except that a bare name is never looked up in `cwd`, which may be an
/// untrusted repository.
#[cfg(any(windows, test))]
pub fn find_windows_program(
    command: &str,
    cwd: &Path,
    path: impl Iterator<Item = PathBuf>,
    pathext: Option<&str>,
) -> Option<PathBuf> {
    const RUNNABLE_EXTENSIONS: [&str; 4] = [".com", ".exe", ".bat", ".cmd"];
    let listed = pathext.map_or(RUNNABLE_EXTENSIONS.join(";"), str::to_ascii_lowercase);
    // Node installs a shell script named `npx` beside `npx.cmd`, so only a file with a runnable extension
    // counts.
    let has_extension =
        RUNNABLE_EXTENSIONS.iter().any(|extension| command.to_ascii_lowercase().ends_with(extension));
    let extensions: Vec<_> = if has_extension {
        vec![""]
    } else {
        listed.split(';').filter(|extension| RUNNABLE_EXTENSIONS.contains(extension)).collect()
    };
    let folders: Vec<_> = match command.contains(['/', '\\']) {
        true => vec![cwd.to_owned()],
        false => path.filter(|folder| folder.is_absolute()).collect(),
    };
    let mut files = folders.iter().flat_map(|folder| {
        extensions.iter().map(move |extension| folder.join(format!("{command}{extension}")))
    });
    files.find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_drive_is_normalized() {
        for (written, expected) in [
            ("C:/a b.js", "C:/a b.js"),
            ("/C:/a", "C:/a"),
            (r"/d:\a", r"d:\a"),
            ("/c/Users/a", "c:/Users/a"),
            ("/cd/a", "/cd/a"),
            ("./c/a", "./c/a"),
            ("/é/", "/é/"),
        ] {
            assert_eq!(normalize_drive(written), expected);
        }
    }

    #[test]
    fn a_program_is_found_by_pathext_in_the_order_of_the_path() {
        let root = tempfile::tempdir().unwrap();
        for file in [
            "work/npx.cmd",
            "work/own.bat",
            "first/npx",
            "first/npx.ps1",
            "first/npx.cmd",
            "second/npx.exe",
            "second/python3.12.exe",
        ] {
            crate::platform::files::write_for_user(&root.path().join(file), b"").unwrap();
        }
        let find = |command, pathext| {
            let path = [".".into(), root.path().join("first"), root.path().join("second")];
            let found = find_windows_program(command, &root.path().join("work"), path.into_iter(), pathext)?;
            Some(found.strip_prefix(root.path()).unwrap().to_owned())
        };
        assert_eq!(find("npx", Some(".PS1;.EXE;.CMD")), Some("first/npx.cmd".into()));
        assert_eq!(find("npx", Some(".EXE")), Some("second/npx.exe".into()));
        assert_eq!(find("npx.exe", None), Some("second/npx.exe".into()));
        assert_eq!(find("python3.12", None), Some("second/python3.12.exe".into()));
        assert_eq!((find("own", None), find("./own", None)), (None, Some("work/own.bat".into())));
    }
}
