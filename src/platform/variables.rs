//! Environment variables, whose names Windows takes in any case.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::sync::OnceCell;

pub type Variables = BTreeMap<String, String>;

/// Globs of those that no program does without on this system.
#[rustfmt::skip]
pub const NEEDED: &[&str] = if cfg!(windows) {
    &[
        "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "PROCESSOR_*", "NUMBER_OF_PROCESSORS",
        "USERPROFILE", "USERNAME", "USERDOMAIN", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA",
        "PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*",
    ]
} else {
    &[]
};

/// All that macOS gives a program that no shell started, such as a desktop host.
const BARE_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
const SHELL_PATIENCE: Duration = Duration::from_secs(5);

/// The name as [`own`] spells it.
pub fn name(name: &str) -> Cow<'_, str> {
    if cfg!(windows) { name.to_uppercase().into() } else { name.into() }
}

/// Of two spellings the one with small letters wins, since only a server's entry has it.
pub fn get<'a>(variables: &'a Variables, wanted: &str) -> Option<&'a str> {
    variables.iter().rfind(|(key, _)| name(key) == name(wanted)).map(|(_, value)| value.as_str())
}

/// Those of this process whose name and value are text.
pub fn own() -> Variables {
    let mut variables: Variables = own_matching(|_| true).collect();
    if let Some(profile) = variables.get("USERPROFILE").filter(|_| cfg!(windows)).cloned() {
        variables.entry("HOME".to_owned()).or_insert(profile);
    }
    variables
}

pub fn own_matching(is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = (String, String)> {
    let wanted = std::env::vars_os().filter(move |(key, _)| is_wanted(key.as_encoded_bytes()));
    wanted.filter_map(|(key, value)| Some((name(key.to_str()?).into_owned(), value.into_string().ok()?)))
}

/// On macOS, puts the login shell's PATH in place of the bare one, which has no `npx`.
pub async fn complete_path(variables: &mut Variables) {
    static FOUND: OnceCell<Option<String>> = OnceCell::const_new();
    if cfg!(target_os = "macos") && variables.get("PATH").is_none_or(|path| path == BARE_PATH) {
        let shell = variables.get("SHELL").map_or("/bin/zsh", String::as_str);
        let path = FOUND.get_or_init(|| login_path(shell)).await.clone();
        variables.extend(path.map(|path| ("PATH".to_owned(), path)));
    }
}

/// Interactive too, since version managers set it up only there. Start-up files may print anything.
async fn login_path(shell: &str) -> Option<String> {
    const FENCE: &str = "__mcp_on_demand__";
    let mut command = tokio::process::Command::new(shell);
    command.args(["-i", "-l", "-c", &format!("echo {FENCE}; /usr/bin/printenv PATH; echo {FENCE}")]);
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(SHELL_PATIENCE, output).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).split(FENCE).nth(1)?.trim().to_owned())
        .filter(|path| !path.is_empty())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_login_shells_path_is_found_among_whatever_else_it_prints() {
        let folder = tempfile::tempdir().unwrap();
        let script = "#!/bin/sh\necho Welcome\nPATH='/opt/my tools:/bin' /bin/sh -c \"$4\"\necho Goodbye\n";
        // Written by another process, or a fork of ours might hold it open when it is run.
        let mut writer = std::process::Command::new("/bin/sh");
        writer
            .args(["-c", "printf %s \"$0\" >shell && chmod +x shell", script])
            .current_dir(&folder)
            .status()
            .unwrap();
        assert_eq!(
            login_path(folder.path().join("shell").to_str().unwrap()).await.unwrap(),
            "/opt/my tools:/bin"
        );
        assert_eq!(login_path("/usr/bin/false").await, None);
    }
}
