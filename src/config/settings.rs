//! The daemon's settings: `settings.toml`, then `MCP_ON_DEMAND_*` variables, then flags.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Config, ConfigError, Environment, File, FileFormat, Map, Source, Value};
use heck::ToSnakeCase;
use serde::Deserialize;

use super::grants::Grant;
use super::policy::{MutatingRule, sandbox, setting};
use super::supervision::SupervisionKeys;
use super::{Home, Supervision, document};
use crate::api::units::{Period, Size};
use crate::api::{Code, Error, Format};
use crate::platform;
use crate::util::{testing, text};

const DEFAULT_PORT: u16 = 9876;

/// docs/settings.md describes each field.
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
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

/// The flags of `manager`.
#[derive(Debug, Default, clap::Args)]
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

impl Settings {
    pub fn load(home: &Home, flags: &Overrides) -> Result<Self, Error> {
        Self::from_layers(home, flags).map_err(|cause| {
            Code::BadConfig.error(format!(
                "Bad setting: {}\nFix it in {} or in its MCP_ON_DEMAND_* variable.",
                cause.to_string().trim_end(),
                home.settings().display()
            ))
        })
    }

    fn from_layers(home: &Home, flags: &Overrides) -> Result<Self, ConfigError> {
        let file = SettingsFile::read(&home.settings())?;
        let from_variables = setting::from_variables(variables()).map_err(ConfigError::Message)?;
        let mutating_tools = from_variables.stricter(file.mutating_tools.clone());
        let sandbox =
            setting::sandbox_from_variables(variables()).map_err(ConfigError::Message)? || file.sandbox;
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

        let mut settings: Self = layers.clone().try_deserialize()?;
        settings.supervision = layers.try_deserialize::<SupervisionKeys>()?.over(&Supervision::default());
        settings.mutating_tools = mutating_tools;
        settings.sandbox = sandbox;
        settings.check().map_err(ConfigError::Message)?;
        settings.make_paths_absolute(home);
        Ok(settings)
    }

    /// A path from a variable starts at the current directory, and one from the file at the config folder.
    fn make_paths_absolute(&mut self, home: &Home) {
        let Self { socket, tls_cert, tls_key, ca_file, .. } = self;
        for (name, path) in
            [("SOCKET", socket), ("TLS_CERT", tls_cert), ("TLS_KEY", tls_key), ("CA_FILE", ca_file)]
        {
            let Some(path) = path else { continue };
            let is_from_variable =
                std::env::var_os(format!("MCP_ON_DEMAND_{name}")).is_some_and(|value| !value.is_empty());
            let base = match std::env::current_dir() {
                Ok(cwd) if is_from_variable => cwd,
                _ => home.config().to_owned(),
            };
            *path = base.join(&path);
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err("tls_cert and tls_key go together".to_owned());
        }
        if !self.host.is_loopback() && self.tls_cert.is_none() && !self.allow_plaintext {
            return Err(format!(
                "host {} is not a loopback address, so it needs tls_cert and tls_key, or allow_plaintext",
                self.host
            ));
        }
        if self.shared && self.trust_loopback {
            return Err("trust_loopback makes a caller the owner, and a shared daemon has none".to_owned());
        }
        let is_http =
            |text: &str| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !self.otlp_endpoint.as_deref().is_none_or(is_http) {
            return Err("otlp_endpoint is not a URL such as http://localhost:4318".to_owned());
        }
        self.callers.iter().try_for_each(Grant::check).map_err(|why| format!("callers: {why}"))
    }

    /// Guesses whether settings that cannot be loaded were meant to set `url`.
    pub fn may_set_url(home: &Home) -> bool {
        let file = std::fs::read_to_string(home.settings()).unwrap_or_default();
        file.lines().any(|line| line.split_once('=').is_some_and(|(key, _)| key.trim() == "url"))
            || std::env::var_os("MCP_ON_DEMAND_URL").is_some_and(|url| !url.is_empty())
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

#[derive(Clone, Debug, Default)]
struct SettingsFile {
    /// The keys are in snake_case, so that `idleTimeout` works here as it does in a server's entry, and a
    /// variable still overrides it.
    keys: Map<String, Value>,
    mutating_tools: MutatingRule,
    sandbox: bool,
}

impl SettingsFile {
    fn read(path: &Path) -> Result<Self, ConfigError> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let bytes = std::fs::read(path).map_err(|cause| ConfigError::Message(cause.to_string()))?;
        let content = document::text(&bytes).map_err(ConfigError::Message)?;
        let keys = snake_cased(File::from_str(&content, FileFormat::Toml).collect()?)?;
        let parsed = document::parse(path, &bytes).map_err(ConfigError::Message)?;
        let mutating_tools = setting::from_file(&parsed, path).map_err(ConfigError::Message)?;
        let sandbox = setting::sandbox_from_file(&parsed).map_err(ConfigError::Message)?;

        let mut known =
            [serde_fields::<Settings>(), serde_fields::<SupervisionKeys>(), &[setting::KEY, sandbox::KEY]]
                .concat();
        known.retain(|key| !key.contains(char::is_uppercase));
        if let Some(key) = keys.keys().find(|key| !known.contains(&key.as_str())) {
            let alternatives = text::suggest_or_list(key, known);
            return Err(ConfigError::Message(format!(
                "unknown key {}. {alternatives}",
                text::printable_name(key)
            )));
        }
        Ok(Self { keys, mutating_tools, sandbox })
    }
}

fn serde_fields<'de, T: Deserialize<'de>>() -> &'static [&'static str] {
    serde_aux::serde_introspection::serde_introspect::<T>()
}

/// Fails for a setting in two spellings, except for `mutating_tools`, whose stricter value is known.
fn snake_cased(table: Map<String, Value>) -> Result<Map<String, Value>, ConfigError> {
    let mut converted = Map::new();
    for (key, mut value) in table {
        if let config::ValueKind::Table(inner) = &mut value.kind {
            *inner = snake_cased(std::mem::take(inner))?;
        }
        let key = key.to_snake_case();
        if converted.insert(key.clone(), value).is_some() && key != setting::KEY {
            let key = text::printable_name(&key);
            return Err(ConfigError::Message(format!("{key} is set twice, in two spellings; keep one")));
        }
    }
    Ok(converted)
}

impl Source for SettingsFile {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        Ok(self.keys.clone())
    }
}
