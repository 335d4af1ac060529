//! The directory and variables that a server starts with.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::config::Inherit;
use crate::platform::variables;
use crate::util::json::JsonText;

/// The variables that every server inherits: what a program needs to find its tools, files, display and
/// network. None of them is a token.
#[rustfmt::skip]
const ALWAYS_INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM",
    "LANG", "LANGUAGE", "LC_*", "TZ",
    "TMPDIR", "TMP", "TEMP",
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_*",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY",
    "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "UV_NATIVE_TLS", "NPM_CONFIG_CAFILE", "npm_config_cafile",
    "SSH_AUTH_SOCK", "SSH_AGENT_PID",
];

/// The working directory and environment of the request that starts a server.
#[derive(Clone, Debug)]
pub struct LaunchContext {
    cwd: Arc<Path>,
    /// An empty folder to use if `cwd` no longer exists. Falling back to the parent of `cwd` would give a
    /// server that is started with `.` access to more files.
    fallback: Option<Arc<Path>>,
    /// Layers of environment variables, each a JSON object of strings. Later layers override earlier ones. If
    /// there are none, the daemon's own environment is used.
    pub env: Vec<Arc<JsonText>>,
}

impl LaunchContext {
    /// Makes the context for a caller that named its working directory.
    pub fn at(cwd: &Path, env: Option<Arc<JsonText>>) -> Self {
        Self { cwd: cwd.into(), fallback: None, env: env.into_iter().collect() }
    }

    /// Makes the context for a caller that named no directory. `fallback` is used if `default` no longer
    /// exists.
    pub fn with_default_directory(
        default: Arc<Path>,
        fallback: Arc<Path>,
        env: Option<Arc<JsonText>>,
    ) -> Self {
        Self { cwd: default, fallback: Some(fallback), env: env.into_iter().collect() }
    }

    /// Makes the context of a guest's server, which gets neither a caller's directory nor a caller's variables.
    pub fn for_guest(scratch: Arc<Path>) -> Self {
        Self::with_default_directory(scratch.clone(), scratch, None)
    }

    /// Returns the working directory. This may access the disk, so call it only when the directory is needed.
    pub fn directory(&self) -> &Path {
        match &self.fallback {
            Some(fallback) if !self.cwd.is_dir() => {
                let _ = std::fs::create_dir(fallback);
                fallback
            }
            _ => &self.cwd,
        }
    }

    /// Returns this context's variables and those that only `other` has, as one layer.
    pub fn env_completed_by(&self, other: &Self) -> Vec<Arc<JsonText>> {
        let mut variables = other.variables();
        variables.extend(self.variables());
        vec![Arc::new(JsonText::of(&variables))]
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let layers = self
            .env
            .iter()
            .filter_map(|env| serde_json::from_str::<BTreeMap<String, String>>(env.as_str()).ok());
        let merged = layers.reduce(|older, newer| older.into_iter().chain(newer).collect());
        merged.unwrap_or_else(variables::own)
    }
}

pub(super) fn is_always_inherited(name: &str) -> bool {
    ALWAYS_INHERITED
        .iter()
        .chain(variables::REQUIRED)
        .any(|glob| WildMatch::new(glob).matches(&variables::normalize_name(name)))
}

/// Returns whether a server with this `inheritEnv` setting gets the variable.
pub(super) fn is_inherited(name: &str, inherit: &Inherit) -> bool {
    if is_always_inherited(name) {
        return true;
    }
    match inherit {
        Inherit::All(all) => *all,
        Inherit::Names(globs) => {
            globs.iter().any(|glob| WildMatch::new(&variables::normalize_name(glob)).matches(name))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_inherited_only_if_the_config_says_so() {
        assert!(is_inherited("LC_ALL", &Inherit::All(false)));
        assert!(!is_inherited("AWS_TOKEN", &Inherit::All(false)));
        assert!(is_inherited("AWS_TOKEN", &Inherit::All(true)));
        let only_aws = Inherit::Names(vec!["AWS_*".to_owned()]);
        assert!(is_inherited("AWS_TOKEN", &only_aws) && !is_inherited("GH_TOKEN", &only_aws));
    }
}
