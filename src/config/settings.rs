//! The daemon's settings: `settings.toml`, then `MCP_ON_DEMAND_*` variables, then flags.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Config, Environment};
use serde::Deserialize;
use serde_aux::serde_introspection::serde_introspect;

use super::grants::{self, Grant};
use super::policy::{MutatingRule, sandbox, setting};
use super::settings_file::{SettingsFile, read_text};
use super::settings_mistake::Mistake;
use super::supervision::SupervisionKeys;
use super::{Home, Supervision};
use crate::api::units::{Period, Size};
use crate::api::{Error, Format};
use crate::platform;
use crate::platform::accounts::Account;
use crate::util::{testing, text};

const DEFAULT_PORT: u16 = 9876;

/// docs/settings.md describes each field, and `settings_change.rs` says which of them a reload applies.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub host: IpAddr,
    /// `None` means the default port, or a free one if that is taken.
    pub port: Option<u16>,
    pub allowed_hosts: Vec<String>,
    pub trust_loopback: bool,
    pub shared: bool,
    pub socket: Option<PathBuf>,
    pub callers: Vec<Grant>,
    pub run_as: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub allow_plaintext: bool,
    pub allow_same_user: bool,
    pub allow_writable_config: bool,
    pub max_sessions: usize,
    pub max_sessions_per_caller: usize,
    pub max_sessions_per_server: usize,
    pub max_calls_per_caller: usize,
    pub max_connections_per_caller: usize,
    pub max_jobs: usize,
    pub max_jobs_size: Size,
    pub max_open_calls: usize,
    pub max_open_calls_size: Size,
    pub audit: bool,
    pub audit_arguments: bool,
    pub audit_max_size: Size,
    /// Where the CLI finds a daemon that is not this user's own.
    pub url: Option<String>,
    pub token: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub output: Option<Format>,
    pub client_timeout: Period,
    /// `None` lets the client choose, by whether it has seen signs of a restart.
    pub reconnect_wait: Option<Period>,
    pub drain_timeout: Period,
    pub stall_timeout: Period,
    pub log_level: LogLevel,
    pub log_max_size: Size,
    pub otlp_endpoint: Option<String>,
    pub listing_wait: Period,
    pub embedding_timeout: Period,
    pub embedding_idle_timeout: Period,
    pub result_budget: Size,
    pub result_store_size: Size,
    pub result_max_age: Period,
    pub jq_timeout: Period,
    pub grep_timeout: Period,
    pub answer_timeout: Period,
    pub gateway_wait: Period,
    pub job_max_age: Period,
    pub max_request_size: Size,
    pub max_request_memory: Size,
    pub max_message_size: Size,
    pub max_config_size: Size,
    pub max_json_depth: usize,
    pub max_batch_calls: usize,
    /// The stricter of the file's and the variable's value when the settings were loaded.
    #[serde(skip_deserializing)]
    pub mutating_tools: MutatingRule,
    /// Whether the file or the variable made the sandbox the default when the settings were loaded.
    #[serde(skip_deserializing)]
    pub sandbox: bool,
    /// The defaults for the keys that a server's entry leaves out.
    #[serde(skip)]
    pub supervision: Supervision,
    /// The keys in the file that a variable or a flag overrides.
    #[serde(skip)]
    pub overridden: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            port: None,
            allowed_hosts: Vec::new(),
            trust_loopback: false,
            shared: false,
            socket: None,
            callers: Vec::new(),
            run_as: None,
            tls_cert: None,
            tls_key: None,
            allow_plaintext: false,
            allow_same_user: false,
            allow_writable_config: false,
            max_sessions: 1024,
            max_sessions_per_caller: 32,
            max_sessions_per_server: 512,
            max_calls_per_caller: 256,
            max_connections_per_caller: 512,
            max_jobs: 2048,
            max_jobs_size: Size::mebibytes(256),
            max_open_calls: 512,
            max_open_calls_size: Size::mebibytes(256),
            audit: true,
            audit_arguments: false,
            audit_max_size: Size::mebibytes(16),
            url: None,
            token: None,
            ca_file: None,
            output: None,
            client_timeout: Period(Duration::from_secs(10)),
            reconnect_wait: None,
            drain_timeout: Period(Duration::from_secs(10)),
            stall_timeout: Period(Duration::from_secs(30)),
            log_level: LogLevel::Info,
            log_max_size: Size::mebibytes(2),
            otlp_endpoint: None,
            listing_wait: Period(Duration::from_secs(10)),
            embedding_timeout: Period(Duration::from_secs(2)),
            embedding_idle_timeout: Period(Duration::from_mins(5)),
            result_budget: Size(6 * 1024),
            result_store_size: Size::mebibytes(512),
            result_max_age: Period(Duration::from_hours(24)),
            jq_timeout: Period(Duration::from_secs(5)),
            grep_timeout: Period(Duration::from_secs(5)),
            answer_timeout: Period(Duration::from_mins(5)),
            gateway_wait: Period(Duration::from_secs(25)),
            job_max_age: Period(Duration::from_hours(7 * 24)),
            max_request_size: Size::mebibytes(64),
            max_request_memory: Size::mebibytes(256),
            max_message_size: Size::mebibytes(128),
            max_config_size: Size::mebibytes(64),
            max_json_depth: 128,
            max_batch_calls: 1000,
            mutating_tools: MutatingRule::default(),
            sandbox: false,
            supervision: Supervision::default(),
            overridden: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

// The flags of `manager`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// Listen on this port; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,
    /// Listen on this address
    #[arg(long)]
    host: Option<IpAddr>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl Overrides {
    /// Returns the keys of `file` that have no effect. A key in a table is written as `restart.attempts`.
    fn overridden_keys(&self, file: &SettingsFile) -> Vec<String> {
        let overridden =
            file.key_paths().into_iter().filter(|keys| self.covers(keys)).map(|keys| keys.join("."));
        overridden.filter(|key| !Settings::FOLLOWED_WITHOUT_RELOAD.contains(&key.as_str())).collect()
    }

    /// Whether a flag or a variable sets the value that `keys` lead to, so that the file's value has no effect.
    fn covers(&self, keys: &[String]) -> bool {
        let is_flag = match keys.first().map(String::as_str) {
            Some("port") => self.port.is_some(),
            Some("host") => self.host.is_some(),
            Some("log_level") => self.log_level.is_some(),
            _ => false,
        };
        let variable = format!("MCP_ON_DEMAND_{}", keys.join("__"));
        is_flag || variables().any(|(name, value)| name.eq_ignore_ascii_case(&variable) && !value.is_empty())
    }
}

impl Settings {
    /// The settings that the daemon takes from the file by the next request. The stricter of the file and the
    /// variable wins.
    pub const FOLLOWED_WITHOUT_RELOAD: [&str; 2] = [setting::KEY, sandbox::KEY];

    pub fn load(home: &Home, flags: &Overrides) -> Result<Self, Error> {
        Self::load_in(home, flags, Path::new("."))
    }

    /// Loads the settings as a process would that runs in `directory`.
    pub fn load_in(home: &Home, flags: &Overrides, directory: &Path) -> Result<Self, Error> {
        let path = home.settings();
        let content = read_text(&path).map_err(|cause| Mistake::new(cause).into_error(&path, ""))?;
        let file = SettingsFile::parse(&path, &content, &known_keys())
            .map_err(|mistake| mistake.into_error(&path, &content))?;
        let mut settings = Self::from_layers(file, flags).map_err(|mut mistake| {
            if flags.covers(&mistake.keys) {
                mistake.keys.clear();
            }
            mistake.into_error(&path, &content)
        })?;
        settings.make_paths_absolute(home, directory);
        Ok(settings)
    }

    fn from_layers(file: SettingsFile, flags: &Overrides) -> Result<Self, Mistake> {
        let from_variables = setting::from_variables(variables()).map_err(Mistake::new)?;
        let mutating_tools = from_variables.stricter(file.mutating_tools.clone());
        let sandbox = setting::sandbox_from_variables(variables()).map_err(Mistake::new)? || file.sandbox;
        let overridden = flags.overridden_keys(&file);
        // The variables are handed over because `config` panics on any that is not UTF-8.
        let variables = Environment::with_prefix("MCP_ON_DEMAND")
            .source(Some(variables().collect()))
            .prefix_separator("_")
            .separator("__")
            .ignore_empty(true)
            .try_parsing(true)
            .list_separator(",")
            .with_list_parse_key("allowed_hosts");
        let layers = Config::builder()
            .add_source(file)
            .add_source(variables)
            .set_override_option("port", flags.port)?
            .set_override_option("host", flags.host.map(|host| host.to_string()))?
            .set_override_option("log_level", flags.log_level.clone())?
            .build()?;

        let mut settings: Self = serde_path_to_error::deserialize(layers.clone())?;
        let supervision: SupervisionKeys = serde_path_to_error::deserialize(layers)?;
        settings.supervision = supervision.over(&Supervision::default());
        settings.mutating_tools = mutating_tools;
        settings.sandbox = sandbox;
        settings.overridden = overridden;
        settings.check()?;
        Ok(settings)
    }

    /// A path from a variable starts at `directory`, and one from the file at the config folder.
    fn make_paths_absolute(&mut self, home: &Home, directory: &Path) {
        let Self { socket, tls_cert, tls_key, ca_file, .. } = self;
        for (name, path) in
            [("SOCKET", socket), ("TLS_CERT", tls_cert), ("TLS_KEY", tls_key), ("CA_FILE", ca_file)]
        {
            let Some(path) = path else { continue };
            let is_from_variable = platform::variables::non_empty(&format!("MCP_ON_DEMAND_{name}")).is_some();
            let base = match std::path::absolute(directory) {
                Ok(directory) if is_from_variable => directory,
                _ => home.config().to_owned(),
            };
            *path = base.join(&path);
        }
    }

    fn check(&self) -> Result<(), Mistake> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            let key = if self.tls_cert.is_some() { "tls_cert" } else { "tls_key" };
            return Err(Mistake::at(key, "tls_cert and tls_key go together"));
        }
        if !self.host.is_loopback() && self.tls_cert.is_none() && !self.allow_plaintext {
            let message = format!(
                "host {} is not a loopback address, so it needs tls_cert and tls_key, or allow_plaintext",
                self.host
            );
            return Err(Mistake::at("host", message));
        }
        if self.shared && self.trust_loopback {
            let message = "trust_loopback makes a caller the owner, and a shared daemon has none";
            return Err(Mistake::at("trust_loopback", message));
        }
        let is_http =
            |text: &str| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !self.otlp_endpoint.as_deref().is_none_or(is_http) {
            return Err(Mistake::at(
                "otlp_endpoint",
                "otlp_endpoint is not a URL such as http://localhost:4318",
            ));
        }
        for (index, grant) in self.callers.iter().enumerate() {
            grant.check().map_err(|why| {
                Mistake::at(&index.to_string(), format!("callers: {why}")).inside("callers")
            })?;
        }
        Ok(())
    }

    /// Describes what is allowed but probably not meant, for `reload`, `doctor` and the daemon's log. This reads the
    /// system's user database, and so may block.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.shared && self.callers.is_empty() {
            warnings.push(
                "The daemon is shared and has no [[callers]], so only earlier tokens reach it.".to_owned(),
            );
        }
        let users = self.callers.iter().filter_map(|grant| grant.user.as_deref());
        for user in users.filter(|user| Account::named(user).is_none()) {
            let user = text::printable_name(user);
            warnings.push(format!("A [[callers]] entry names the user {user}, and there is no such user."));
        }
        warnings.extend(grants::shadowed(&self.callers, grants::is_in_group));
        warnings
    }

    /// Guesses whether settings that cannot be loaded were meant to set `url`.
    pub fn may_set_url(home: &Home) -> bool {
        let file = std::fs::read_to_string(home.settings()).unwrap_or_default();
        file.lines().any(|line| line.split_once('=').is_some_and(|(key, _)| key.trim() == "url"))
            || platform::variables::non_empty("MCP_ON_DEMAND_URL").is_some()
    }

    pub fn socket_in(&self, home: &Home) -> PathBuf {
        self.socket.clone().unwrap_or_else(|| home.socket())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }

    /// Returns the port that scripts expect the daemon on.
    pub fn preferred_port(&self) -> u16 {
        self.port.or_else(testing::default_port).unwrap_or(DEFAULT_PORT)
    }
}

/// Returns the environment variables that may be meant for us, misspelt ones included.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    platform::variables::own_matching(|name| {
        name.get(..3).is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"MCP"))
    })
}

/// Returns the name of each setting, in snake_case.
fn known_keys() -> Vec<&'static str> {
    let mut known = [
        serde_introspect::<Settings>(),
        serde_introspect::<SupervisionKeys>(),
        &[setting::KEY, sandbox::KEY],
    ]
    .concat();
    known.retain(|key| !key.contains(char::is_uppercase));
    known
}
