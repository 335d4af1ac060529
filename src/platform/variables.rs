//! Environment variables. On Windows their names are case-insensitive.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use tokio::sync::OnceCell;

pub type Variables = BTreeMap<String, String>;

/// Glob patterns of the variables that every program needs on this system.
#[rustfmt::skip]
pub const REQUIRED: &[&str] = if cfg!(windows) {
    &[
        "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "PROCESSOR_*", "NUMBER_OF_PROCESSORS",
        "USERPROFILE", "USERNAME", "USERDOMAIN", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA",
        "PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*",
    ]
} else {
    &[]
};

/// The variables by which users name their own certificate authorities. A sandbox opens the paths in them.
pub const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];

/// The PATH that macOS gives a program which was not started from a shell, such as a desktop host.
const MACOS_DEFAULT_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
const SHELL_TIMEOUT: Duration = Duration::from_secs(5);

/// Normalizes a variable's name as [`own`] does: to upper case on Windows, and unchanged elsewhere.
pub fn normalize_name(name: &str) -> Cow<'_, str> {
    if cfg!(windows) { name.to_uppercase().into() } else { name.into() }
}

/// Looks up a variable. If Windows has two spellings of the name, the one with lowercase letters wins,
/// because only a server's config entry can have added it.
pub fn get<'a>(variables: &'a Variables, wanted: &str) -> Option<&'a str> {
    variables
        .iter()
        .rfind(|(key, _)| normalize_name(key) == normalize_name(wanted))
        .map(|(_, value)| value.as_str())
}

/// Returns this process's variables whose name and value are valid Unicode. On Windows, `HOME` defaults to
/// `USERPROFILE`.
pub fn own() -> Variables {
    let mut variables: Variables = own_matching(|_| true).collect();
    if let Some(profile) = variables.get("USERPROFILE").filter(|_| cfg!(windows)).cloned() {
        variables.entry("HOME".to_owned()).or_insert(profile);
    }
    variables
}

/// Returns one of this process's variables. An empty variable counts as not set.
pub fn non_empty(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Set in a host's entry that passes variables on by reference. A host replaces a reference to a variable that it does
/// not have with an empty value, or leaves the reference as it is.
pub const BY_REFERENCE_VARIABLE: &str = "MCP_ON_DEMAND_BY_REFERENCE";

/// Returns the variables that the host which started this process has, without those that only stand in for a
/// missing one. A server then reports the missing variable, and does not start with an empty token.
pub fn of_host() -> Variables {
    let mut variables = own();
    if variables.remove(BY_REFERENCE_VARIABLE).is_some() {
        variables.retain(|name, value| {
            !value.is_empty() && *value != format!("${{{name}}}") && *value != format!("${{env:{name}}}")
        });
    }
    variables
}

/// Returns those of this process's variables whose name satisfies `is_wanted`.
pub fn own_matching(is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = (String, String)> {
    let wanted = std::env::vars_os().filter(move |(key, _)| is_wanted(key.as_encoded_bytes()));
    wanted.filter_map(|(key, value)| {
        Some((normalize_name(key.to_str()?).into_owned(), value.into_string().ok()?))
    })
}

/// On macOS, replaces the minimal default PATH, on which `npx` cannot be found, with the login shell's PATH.
pub async fn use_login_path_on_macos(variables: &mut Variables) {
    static LOGIN_PATH: OnceCell<Option<String>> = OnceCell::const_new();
    if cfg!(target_os = "macos") && variables.get("PATH").is_none_or(|path| path == MACOS_DEFAULT_PATH) {
        let shell = variables.get("SHELL").map_or("/bin/zsh", String::as_str);
        let path = LOGIN_PATH.get_or_init(|| login_path(shell)).await.clone();
        variables.extend(path.map(|path| ("PATH".to_owned(), path)));
    }
}

/// Asks a login shell for its PATH. The shell is also interactive, because version managers extend PATH only
/// then. Startup files may print anything, so the value is printed between two delimiters.
async fn login_path(shell: &str) -> Option<String> {
    const DELIMITER: &str = "__mcp_on_demand__";
    let mut command = tokio::process::Command::new(shell);
    command.args(["-i", "-l", "-c", &format!("echo {DELIMITER}; /usr/bin/printenv PATH; echo {DELIMITER}")]);
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(SHELL_TIMEOUT, output).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).split(DELIMITER).nth(1)?.trim().to_owned())
        .filter(|path| !path.is_empty())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_login_shells_path_is_found_among_whatever_else_it_prints() {
        let folder = tempfile::tempdir().unwrap();
        let script = "#!/bin/sh\necho Welcome\nPATH='/opt/my tools:/bin' /bin/sh -c \"$4\"\necho Goodbye\n";
        // Another process writes the script. If this one did, a concurrent fork could hold it open for
        // writing when it is run.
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
