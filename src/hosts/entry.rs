//! Recognises and builds the entry with which a host runs the gateway.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::profile::{Forwarding, Profile, Timeout};
use super::program::PROGRAM_NAME;
use super::setup::Setup;
use crate::config::edit::Editor;
use crate::config::servers::{self, Place};
use crate::config::{self, Home, Settings};
use crate::platform::tree::RUN_MARKER_VARIABLE;
use crate::platform::variables::{self, BY_REFERENCE_VARIABLE};

/// The name of a new entry.
pub const NAME: &str = PROGRAM_NAME;
const SERVERS_FLAG: &str = "--servers";
const SOCKET_VARIABLE: &str = "MCP_ON_DEMAND_SOCKET";

/// Every host passes these on, and some refuse an entry that sets them.
const ALWAYS_PASSED: [&str; 6] = ["HOME", "PATH", "USER", "LOGNAME", "SHELL", "TERM"];

/// A host uses these itself to reach remote servers. Behind the gateway, the daemon needs them.
#[rustfmt::skip]
const NETWORK_VARIABLES: [&str; 11] = [
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
];

/// How much longer than the gateway a host waits, so that the gateway's own error arrives first.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

/// A JavaScript timer fires at once if it is set to more than about 24 days.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

/// The comma-separated glob patterns of `--servers`.
#[derive(Clone, Debug)]
pub struct ServerGlobs(String);

impl ServerGlobs {
    pub fn parse(text: &str) -> Result<Self, String> {
        let globs: Vec<_> = text.split(',').map(str::trim).collect();
        if globs.iter().any(|glob| glob.is_empty() || glob.starts_with('-')) {
            return Err("expected names or globs with commas between them, such as 'github,db-*'".to_owned());
        }
        Ok(Self(globs.join(",")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn matches(&self, server: &str) -> bool {
        self.0.split(',').any(|glob| WildMatch::new(glob.trim()).matches(server))
    }
}

/// The command line of an entry that runs the gateway.
#[derive(Default)]
pub struct GatewayCommand {
    pub program: String,
    pub servers: Option<ServerGlobs>,
    /// Any other flags with their values, such as `--instance LABEL`.
    other_flags: Vec<String>,
}

impl GatewayCommand {
    /// Reads an entry that runs our binary with `mcp`. An entry that passes one server through gives `None`. So
    /// does one that runs us through another program, since that program may lead to another machine.
    pub fn of(entry: &Value, is_our_program: &dyn Fn(&str) -> bool) -> Option<Self> {
        let mut words = command_words(entry)?.into_iter();
        let mut command = Self { program: words.next()?, ..Self::default() };
        let is_named_like_us =
            Path::new(&command.program).file_stem().is_some_and(|stem| stem == PROGRAM_NAME);
        if !is_named_like_us && !is_our_program(&command.program) {
            return None;
        }
        let mut globs = Vec::new();
        let mut positional = Vec::new();
        while let Some(word) = words.next() {
            if word == SERVERS_FLAG {
                globs.push(words.next()?);
            } else if let Some(value) = word.strip_prefix("--servers=") {
                globs.push(value.to_owned());
            } else if word == "--instance" {
                command.other_flags.extend([word, words.next()?]);
            } else if word.starts_with('-') {
                command.other_flags.push(word);
            } else {
                positional.push(word);
            }
        }
        command.servers = (!globs.is_empty()).then(|| ServerGlobs(globs.join(",")));
        (positional == ["mcp"]).then_some(command)
    }

    fn arguments(&self) -> Vec<String> {
        let mut arguments = vec!["mcp".to_owned()];
        if let Some(ServerGlobs(globs)) = &self.servers {
            arguments.extend([SERVERS_FLAG.to_owned(), globs.clone()]);
        }
        arguments.extend(self.other_flags.iter().cloned());
        arguments
    }

    /// Whether the host can use the server that our config calls `server`.
    pub fn shows(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|globs| globs.matches(server))
    }
}

fn command_words(entry: &Value) -> Option<Vec<String>> {
    let mut words = match &entry["command"] {
        Value::Array(words) => words.clone(),
        program => vec![program.clone()],
    };
    words.extend(entry["args"].as_array().cloned().unwrap_or_default());
    words.iter().map(|word| word.as_str().map(str::to_owned)).collect()
}

/// Returns the variables that the servers which `command` shows read.
pub fn needed_variables(setup: &Setup, our_config: &Editor, command: &GatewayCommand) -> BTreeSet<String> {
    let place = Place::ConfigFolder(setup.home.config());
    let mut variables = BTreeSet::new();
    for name in our_config.names().filter(|name| command.shows(name)) {
        let is_usable =
            |entry: &&Value| servers::parse_entry(name, entry, place, &setup.settings.supervision).is_ok();
        variables
            .extend(our_config.get(name).filter(is_usable).into_iter().flat_map(config::required_variables));
    }
    variables.retain(|name| !ALWAYS_PASSED.contains(&name.as_str()));
    variables
}

/// Returns those of the `needed` variables that the host would withhold from the gateway if it ran `entry`.
pub fn withheld_variables(needed: &BTreeSet<String>, entry: &Value, profile: &Profile) -> Vec<String> {
    needed.iter().filter(|name| !is_forwarded(name, entry, profile)).cloned().collect()
}

/// Returns how long the gateway may take to answer. A slow call becomes a job, so the long waits are those for the
/// user's answer to a question, and for a server that starts in order to be listed.
fn longest_wait(settings: &Settings) -> Duration {
    let with_question = settings.gateway_wait.0.saturating_add(settings.answer_timeout.0);
    with_question.max(settings.supervision.start_timeout.unwrap_or_default()).saturating_add(TIMEOUT_MARGIN)
}

fn is_forwarded(name: &str, entry: &Value, profile: &Profile) -> bool {
    let is_set = entry[profile.env_key].get(name).is_some();
    match profile.forwarding {
        Forwarding::Inherited => true,
        // Codex also takes an item of the form `{name, source}`.
        Forwarding::NameList(key) => {
            is_set
                || entry[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|item| item == name || item["name"] == name)
        }
        Forwarding::Reference(_) | Forwarding::Unsupported => is_set,
    }
}

/// Returns the entry that the host should have. Whatever else the `existing` entry holds is kept.
pub fn build(
    setup: &Setup,
    profile: &Profile,
    command: &GatewayCommand,
    needed: &BTreeSet<String>,
    existing: Option<&Value>,
) -> Value {
    let mut entry = Value::Object(existing.and_then(Value::as_object).cloned().unwrap_or_default());
    if let (Some(entry_type), None) = (profile.entry_type, existing) {
        entry["type"] = entry_type.into();
    }
    if profile.has_command_list {
        entry["command"] = json!([vec![setup.program.path.clone()], command.arguments()].concat());
    } else {
        entry["command"] = setup.program.path.as_str().into();
        entry["args"] = command.arguments().into();
    }
    for (name, path) in state_locations(setup) {
        set_variable(&mut entry, profile, name, path);
    }
    for name in needed.iter().chain(&own_variables(profile)) {
        forward(&mut entry, profile, name);
    }
    if matches!(profile.forwarding, Forwarding::Reference(_)) && !needed.is_empty() {
        set_variable(&mut entry, profile, BY_REFERENCE_VARIABLE, "1".to_owned());
    }
    let seconds = longest_wait(setup.settings).min(LONGEST_TIMEOUT).as_secs();
    let timeout = profile.timeout.map(|timeout| match timeout {
        Timeout::Seconds(key) => (key, seconds),
        Timeout::Milliseconds(key) => (key, seconds * 1000),
    });
    if let Some((key, amount)) = timeout.filter(|(key, _)| entry.get(key).is_none()) {
        entry[key] = amount.into();
    }
    entry
}

/// Returns the variables that lead to our state and are set, each with its absolute path. The entry gets the paths
/// themselves, because a host that was started from the desktop does not have a shell's variables.
fn state_locations(setup: &Setup) -> Vec<(&'static str, String)> {
    let locations = [
        (Home::VARIABLE, setup.home.path().to_owned()),
        (Home::CONFIG_VARIABLE, setup.home.config().to_owned()),
        (SOCKET_VARIABLE, setup.settings.socket_in(setup.home)),
    ];
    locations
        .into_iter()
        .filter(|(name, _)| variables::non_empty(name).is_some())
        .map(|(name, path)| (name, path.to_string_lossy().into_owned()))
        .collect()
}

/// Returns the names of the variables that are set now and that the gateway itself reads.
fn own_variables(profile: &Profile) -> Vec<String> {
    // Only a host that takes a list of names withholds the variables that hold no secret.
    let withholds_all = matches!(profile.forwarding, Forwarding::NameList(_));
    let is_read = |name: &str| {
        (name.starts_with("MCP_ON_DEMAND_") && ![RUN_MARKER_VARIABLE, BY_REFERENCE_VARIABLE].contains(&name))
            || (withholds_all && NETWORK_VARIABLES.contains(&name))
    };
    variables::own()
        .into_iter()
        .filter(|(name, value)| is_read(name) && !value.is_empty())
        .map(|(name, _)| name)
        .collect()
}

fn forward(entry: &mut Value, profile: &Profile, name: &str) {
    if is_forwarded(name, entry, profile) {
        return;
    }
    match profile.forwarding {
        Forwarding::NameList(key) => match entry[key].as_array_mut() {
            Some(names) => names.push(name.into()),
            None => entry[key] = json!([name]),
        },
        Forwarding::Reference(prefix) => set_variable(entry, profile, name, format!("{prefix}{name}}}")),
        Forwarding::Inherited | Forwarding::Unsupported => {}
    }
}

fn set_variable(entry: &mut Value, profile: &Profile, name: &str, value: String) {
    let variables = &mut entry[profile.env_key];
    if !variables.is_object() {
        *variables = json!({});
    }
    variables[name] = value.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments_of(entry: Value) -> Option<Vec<String>> {
        GatewayCommand::of(&entry, &|program| program == "/opt/renamed").map(|command| command.arguments())
    }

    #[test]
    fn a_gateway_keeps_its_flags() {
        let entry = json!({"command": ["/bin/mcp-on-demand", "--instance", "a", "mcp", "--servers=x,y*"]});
        assert_eq!(arguments_of(entry).unwrap(), ["mcp", "--servers", "x,y*", "--instance", "a"]);
        assert_eq!(arguments_of(json!({"command": "/opt/renamed", "args": ["mcp"]})).unwrap(), ["mcp"]);
    }

    #[test]
    fn other_uses_of_our_binary_are_no_gateway() {
        for entry in [
            json!({"command": "mcp-on-demand", "args": ["mcp", "github"]}),
            json!({"command": "ssh", "args": ["far", "mcp-on-demand", "mcp"]}),
            json!({"command": "other", "args": ["mcp"]}),
            json!("text"),
        ] {
            assert_eq!(arguments_of(entry), None);
        }
    }
}
