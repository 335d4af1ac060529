//! What one step of an installation may use: variables, files and hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use crate::platform::sandbox::HostGrant;
use crate::platform::{files, variables};
use crate::util::secrets::Secrets;

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// The variables that every step gets. None of them is a credential.
const BASIC_VARIABLES: &[&str] =
    &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "TMPDIR", "TMP", "TEMP", "NODE_USE_SYSTEM_CA"];

#[derive(Clone, Default)]
pub struct Access {
    pub env: BTreeMap<String, String>,
    pub read: Vec<PathBuf>,
    /// Whether the step may reach every public host.
    pub is_online: bool,
    /// The hosts that the user's settings name. The step may reach them even at a private address.
    hosts: BTreeSet<String>,
    /// The credentials that are kept out of the step's output.
    pub secrets: Secrets,
}

impl Access {
    /// Returns what a step needs to run at all. That includes no network and no credentials.
    pub fn basic() -> Self {
        let mut access = Self::default();
        for glob in BASIC_VARIABLES.iter().chain(variables::REQUIRED) {
            access.env.extend(own_variables(glob));
        }
        for name in variables::CERTIFICATES {
            access.add_path_variable(name);
        }
        access
    }

    /// Returns what any download needs: the network, and the user's proxy.
    pub fn for_downloads(&self) -> Self {
        let mut access = Self { is_online: true, ..self.clone() };
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            access.add_variables(name);
        }
        access
    }

    /// Passes on the user's variables that match `glob` in any case, and opens the hosts that they name.
    pub fn add_variables(&mut self, glob: &str) {
        for (name, value) in own_variables(glob) {
            self.add_setting(&name, &value);
            self.env.insert(name, value);
        }
    }

    /// Passes on a variable that lists files or folders, and lets the step read them.
    pub fn add_path_variable(&mut self, name: &str) {
        for (name, value) in own_variables(name) {
            for path in std::env::split_paths(&value) {
                self.add_readable(&path);
            }
            self.env.insert(name, value);
        }
    }

    /// Lets the step read `path`, if that is absolute and exists.
    pub fn add_readable(&mut self, path: &Path) {
        if path.is_absolute() && path.exists() && !self.read.iter().any(|known| known == path) {
            self.read.push(path.to_owned());
        }
    }

    /// Lets the step read a file of `key = value` lines, and use the variables, hosts and key files that it names.
    pub fn add_settings_file(&mut self, path: &Path) {
        let Ok(bytes) = files::read_bounded(path, MAX_SETTINGS_BYTES) else { return };
        self.add_readable(path);
        let text = String::from_utf8_lossy(&bytes);
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
            let (key, value) = line.split_once('=').unwrap_or(("", line));
            let (key, value) = (key.trim(), value.trim().trim_matches(['"', '\'']));
            self.add_setting(key, value);
            if ["cafile", "certfile", "keyfile"].iter().any(|ending| key.ends_with(ending)) {
                self.add_readable(Path::new(value));
            }
            for (name, _) in line.split("${").skip(1).filter_map(|rest| rest.split_once(['}', '?'])) {
                for (name, value) in own_variables(name) {
                    self.secrets.add_unless_harmless(&name, &value);
                }
                self.add_variables(name);
            }
        }
    }

    /// Notes the credentials in a setting, and opens the host of each URL in it.
    pub fn add_setting(&mut self, name: &str, value: &str) {
        self.secrets.add_if_sensitive(name, value);
        for word in value.split([' ', '"', '\'', ',']) {
            let Some(url) = word.find("http").and_then(|start| url::Url::parse(&word[start..]).ok()) else {
                continue;
            };
            self.secrets.add_embedded_credentials(url.as_str());
            self.hosts.extend(url.host_str().map(|host| host.trim_matches(['[', ']']).to_owned()));
        }
    }

    /// Returns the step's network grants. A sandbox opens a private address only as such, so this looks up the
    /// hosts of the user's settings.
    pub fn network(&self) -> Vec<HostGrant> {
        if !self.is_online {
            return Vec::new();
        }
        let addresses =
            self.hosts.iter().filter_map(|host| (host.as_str(), 0).to_socket_addrs().ok()).flatten();
        let mut grants: BTreeSet<String> = addresses.map(|address| address.ip().to_string()).collect();
        grants.extend(self.hosts.iter().cloned());
        grants.insert("*".to_owned());
        grants.iter().filter_map(|grant| grant.parse().ok()).collect()
    }

    /// Whether the step uses the user's registries.
    pub fn has_registries(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.env.retain(|other, _| !other.eq_ignore_ascii_case(name));
        self.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
    }
}

fn own_variables(glob: &str) -> impl Iterator<Item = (String, String)> + use<> {
    let glob = WildMatch::new_case_insensitive(glob);
    variables::own().into_iter().filter(move |(name, _)| glob.matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settings_file_opens_its_hosts_and_hides_its_credentials() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = "@corp:registry=https://npm.corp.test/a/\n\
                        //npm.corp.test/a/:_authToken=token-0123456789\n\
                        # registry=https://old.test\n\
                        index = [{ url = \"https://user:password-0123@[::1]:8443/simple\" }]\n";
        std::fs::write(file.path(), settings).unwrap();
        let mut access = Access::default();
        access.add_settings_file(file.path());
        assert_eq!(Vec::from_iter(&access.hosts), ["::1", "npm.corp.test"]);
        assert_eq!(access.secrets.redact("token-0123456789 password-0123"), "[redacted] [redacted]");
    }
}
