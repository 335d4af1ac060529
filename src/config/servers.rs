//! Turns the entries of a config file into servers. A bad entry spoils only itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::fields::{self, Scalar, optional};
use super::package::Package;
use super::policy::keys::{self, Restriction};
use super::policy::sandbox::{self, SandboxChoice};
use super::remote::Remote;
use super::server::{OnToolChange, project_suffix};
use super::supervision::SupervisionKeys;
use super::{
    Launch, Scope, Server, Supervision, Target, ToolPolicy, dialect, document, project_rules, references,
};
use crate::util::text;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is disabled")]
    Disabled,
    /// The server is switched off by a file other than its entry's, or for one project's folder.
    #[error("it is disabled in {}", .0.display())]
    DisabledIn(PathBuf),
    #[error("{0}")]
    Invalid(String),
}

impl Unusable {
    pub fn is_disabled(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }
}

pub type Entry = Result<Arc<Server>, Unusable>;

/// Entries by the name that their file gives them.
pub type Entries = IndexMap<String, Entry>;

/// The folder that a file's servers belong to.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    ConfigFolder(&'a Path),
    Project(&'a Path),
}

/// One entry of a file, before it is checked. A server may have several.
pub struct Definition {
    pub name: String,
    pub(super) entry: Value,
    /// The restrictions that the entry's client keeps elsewhere, each with its file.
    pub(super) further_rules: Vec<(PathBuf, Map<String, Value>)>,
    file: PathBuf,
    warnings: Vec<String>,
}

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "command", "args", "env", "envFile", "inheritEnv", "cwd", "description", "disabled", "url", "allowTools", "denyTools",
    "startTimeout", "callTimeout", "timeout", "maxCallTime", "idleTimeout", "stopTimeout", "restart", "maxConcurrency",
    "maxWaitingCalls", "memoryLimit", "headers", "type", "transport", "oauth", "caFile", "roots", "sampling", "apps",
    "scope", "confirmTools", "mutatingTools", "runAs",
    "package", "bin", "pin", "previousPin", "onToolChange",
    "confirmWrites", "onlyIn", "inProjects", "directTools", "redactResults", "sandbox",
];

/// Other clients' keys that mean nothing here.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "transportType", "alwaysAllow", "autoApprove", "trust", "source", "settings",
    "name", "version", "gallery", "dev", "required", "lifecycle", sandbox::VSCODE_SWITCH,
];

/// Reads the servers of one file.
pub fn parse(path: &Path, content: &[u8], place: Place, defaults: &Supervision) -> Result<Entries, String> {
    Ok(build(definitions(path, content, place)?, place, defaults))
}

/// Checks one entry that [`dialect::find`] returned, or that is about to be added to a file.
pub fn parse_entry(name: &str, entry: &Value, place: Place, defaults: &Supervision) -> Entry {
    let definition = Definition {
        name: name.to_owned(),
        entry: entry.clone(),
        further_rules: Vec::new(),
        file: PathBuf::new(),
        warnings: Vec::new(),
    };
    build_server(&definition, &[], place, defaults)
}

/// Returns the entries of one file, in their order there.
pub fn definitions(path: &Path, content: &[u8], place: Place) -> Result<Vec<Definition>, String> {
    let may_be_flat = matches!(place, Place::ConfigFolder(_)) || path.ends_with(".mcp.json");
    let document = document::parse_noting_repeats(path, content)?;
    let define = |found: dialect::Found| {
        let repeated = document.repeated_keys.iter().filter_map(|keys| keys.strip_prefix(&found.wrapper[..]));
        let warnings = repeated.filter_map(|keys| match keys {
            [name] if *name == found.name => Some(DEFINED_TWICE.to_owned()),
            [name, key] if *name == found.name => Some(repeated_key_warning(key)),
            _ => None,
        });
        let warnings = warnings.collect();
        let name = text::normalize_unicode(&found.name).into_owned();
        Definition { name, entry: found.entry, further_rules: Vec::new(), file: path.to_owned(), warnings }
    };
    let found = dialect::find(&document.value, may_be_flat)?;
    if found.len() > MAX_SERVERS_IN_FILE {
        return Err(format!("it has more than {MAX_SERVERS_IN_FILE} servers"));
    }
    Ok(found.into_iter().map(define).collect())
}

/// Listings and scrapes do some work on the serving thread for each server.
const MAX_SERVERS_IN_FILE: usize = 20_000;

const DEFINED_TWICE: &str =
    "The server is defined more than once. One entry starts it, and the restrictions of all apply.";

const VSCODE_SANDBOX: &str = r#"VS Code's sandbox keys are ignored. For a sandbox here, write "sandbox": true, or grants of read, write and network."#;
const FOREIGN_SANDBOX: &str = "The key sandbox has another client's form, so it restricts nothing. Write lists under read, write and network.";

fn repeated_key_warning(key: &str) -> String {
    let is_restriction = Restriction::of(key).is_some_and(|restriction| restriction != Restriction::RunAs);
    let winner = if is_restriction { "the strictest reading" } else { "the last value" };
    format!("The key {} is repeated, so {winner} applies.", text::printable_name(key))
}

/// Makes one server of all the definitions that share a name. The last definition in the first file that
/// has the name says how it runs, and the others add their restrictions.
pub fn build(definitions: Vec<Definition>, place: Place, defaults: &Supervision) -> Entries {
    let mut by_name: IndexMap<String, (Definition, Vec<Definition>)> = IndexMap::new();
    for definition in definitions {
        match by_name.get_mut(&definition.name) {
            Some((main, others)) if main.file == definition.file => {
                others.push(std::mem::replace(main, definition))
            }
            Some((_, others)) => others.push(definition),
            None => drop(by_name.insert(definition.name.clone(), (definition, Vec::new()))),
        }
    }
    by_name
        .into_iter()
        .map(|(name, (main, others))| (name, build_server(&main, &others, place, defaults)))
        .collect()
}

fn build_server(main: &Definition, others: &[Definition], place: Place, defaults: &Supervision) -> Entry {
    let is_disabled = |it: &Definition| dialect::is_disabled(&it.entry);
    if is_disabled(main) || others.iter().any(is_disabled) {
        return Err(Unusable::Disabled);
    }
    let definitions = || std::iter::once(main).chain(others);
    let further_rules = || definitions().flat_map(|definition| &definition.further_rules);
    if let Some((file, _)) = further_rules().find(|(_, rules)| rules.contains_key("disabled")) {
        return Err(Unusable::DisabledIn(file.clone()));
    }
    let mut server = read_entry(main, place, defaults).map_err(Unusable::Invalid)?;
    server.redacts_results = definitions().any(|definition| definition.entry["redactResults"] == true);
    if server.launch.run_as.is_none()
        && let Some(user) = others.iter().find_map(|other| other.entry["runAs"].as_str())
    {
        server.launch.run_as = Some(user.to_owned());
    }
    apply_sandbox(&mut server, main, others).map_err(Unusable::Invalid)?;
    if others.iter().any(|other| other.entry["onToolChange"] == "hold") {
        server.launch.on_tool_change = OnToolChange::Hold;
    }
    server.fingerprint = server.launch.fingerprint();
    for other in others {
        let policy_before = server.tool_policy.clone();
        let warnings = read_restrictions(other, &mut server.tool_policy).map_err(|cause| {
            Unusable::Invalid(format!("its other entry in {} has a mistake: {cause}", other.file.display()))
        })?;
        server.warnings.extend(warnings);
        // A project often repeats its servers in the file of each client, which alone is no mistake.
        let is_notable = other.file == main.file || server.tool_policy != policy_before;
        if is_notable && !server.warnings.iter().any(|warning| warning == DEFINED_TWICE) {
            server.warnings.push(DEFINED_TWICE.to_owned());
        }
    }
    for (file, rules) in further_rules() {
        server.tool_policy.add_rules(rules, &main.name, file).map_err(|cause| {
            Unusable::Invalid(format!("a rule for it in {} cannot be followed: {cause}", file.display()))
        })?;
    }
    for Definition { name, entry, file, .. } in definitions() {
        server
            .project_rules
            .extend(project_rules::read_in_projects(entry, name, file).map_err(Unusable::Invalid)?);
    }
    Ok(Arc::new(server))
}

fn read_entry(definition: &Definition, place: Place, defaults: &Supervision) -> Result<Server, String> {
    let entry = &definition.entry;
    let Value::Object(members) = entry else {
        return Err(r#"expected an object such as {"command":"npx","args":[…]}"#.to_owned());
    };
    let mut tool_policy = ToolPolicy::default();
    let policy_warnings = read_restrictions(definition, &mut tool_policy)?;
    let key_warnings = key_warnings(members);

    let (Place::ConfigFolder(folder) | Place::Project(folder)) = place;
    let target = read_target(entry, &key_warnings)?;
    let usual_on_tool_change =
        if matches!(target, Target::Package(_)) { OnToolChange::Hold } else { OnToolChange::Notify };
    let launch = Launch {
        target,
        env: fields::string_map(entry, "env")?,
        env_file: optional(entry, "envFile", "a string")?,
        inherit_env: optional(entry, "inheritEnv", "true, false or a list of names")?.unwrap_or_default(),
        cwd: optional(entry, "cwd", "a string")?,
        folder: folder.to_owned(),
        roots: optional(entry, "roots", "true, false or a list of folders")?,
        run_as: optional(entry, "runAs", "a user's name")?,
        on_tool_change: read_on_tool_change(entry)?.unwrap_or(usual_on_tool_change),
        sampling: optional(entry, "sampling", "true or false")?.unwrap_or(false),
        apps: optional(entry, "apps", "true or false")?.unwrap_or(false),
        sandbox: None,
    };
    if matches!((&launch.target, place), (Target::Package(_), Place::Project(_))) {
        return Err("package: only an entry in mcp-configs.json can run an installed package".to_owned());
    }
    if is_our_gateway(entry) {
        return Err("it is mcp-on-demand itself, which would start itself for ever".to_owned());
    }
    let supervision: SupervisionKeys =
        serde_path_to_error::deserialize(entry).map_err(|cause| cause.to_string())?;
    let project = match place {
        Place::Project(root) => Some(root.to_owned()),
        Place::ConfigFolder(_) => project_rules::read_only_in(entry)?,
    };
    // One process cannot serve two projects if its command line or environment names the project.
    let default_scope = if project.is_none() && references::names_workspace(entry) {
        Scope::Project
    } else {
        Scope::default()
    };
    Ok(Server {
        name: definition.name.clone() + &project.as_deref().map(project_suffix).unwrap_or_default(),
        project,
        description: optional(entry, "description", "a string")?,
        launch,
        secret_names: references::secret_names(entry),
        supervision: supervision.over(defaults),
        tool_policy,
        scope: optional(entry, "scope", "shared, project or caller")?.unwrap_or(default_scope),
        direct_tools: optional(entry, "directTools", "a list of globs")?.unwrap_or_default(),
        warnings: [key_warnings, policy_warnings, definition.warnings.clone()].concat(),
        ..Server::default()
    })
}

/// Returns the [`Server::name`] of an entry in the user's file, even if the entry is unusable.
pub fn qualified_name(name: &str, entry: &Value) -> String {
    let project = project_rules::read_only_in(entry).ok().flatten();
    text::normalize_unicode(name).into_owned() + &project.as_deref().map(project_suffix).unwrap_or_default()
}

/// Gives the server the strictest sandbox that its definitions state.
fn apply_sandbox(server: &mut Server, main: &Definition, others: &[Definition]) -> Result<(), String> {
    let stated = others.iter().map(|other| other.entry[sandbox::KEY].clone());
    match SandboxChoice::read(&stated.fold(main.entry[sandbox::KEY].clone(), sandbox::strictest))? {
        SandboxChoice::On(_) if server.is_remote() => {
            return Err(
                "sandbox: a remote server runs elsewhere, where nothing can confine it; remove the key"
                    .to_owned(),
            );
        }
        SandboxChoice::On(grants) => server.launch.sandbox = Some(grants),
        SandboxChoice::Off => {}
        SandboxChoice::Unstated => server.follows_sandbox_setting = !server.is_remote(),
    }
    if server.follows_sandbox_setting && main.entry[sandbox::VSCODE_SWITCH] == true {
        server.warnings.push(VSCODE_SANDBOX.to_owned());
    } else if sandbox::is_foreign(&main.entry[sandbox::KEY]) {
        server.warnings.push(FOREIGN_SANDBOX.to_owned());
    }
    Ok(())
}

/// Adds the tool rules of an entry to `policy`, and returns warnings about them. Fails if the entry has a
/// restriction that cannot be followed.
fn read_restrictions(definition: &Definition, policy: &mut ToolPolicy) -> Result<Vec<String>, String> {
    let Value::Object(members) = &definition.entry else { return Ok(Vec::new()) };
    for (key, value) in members {
        if is_our_key(key) {
            keys::check_nesting(key, value)?;
        } else {
            keys::check_member(key, value)?;
        }
    }
    for switch in ["disabled", "enabled", "redactResults"] {
        optional::<bool>(&definition.entry, switch, "true or false, without quotes")?;
    }
    optional::<String>(&definition.entry, "runAs", "a user's name")?;
    read_on_tool_change(&definition.entry)?;
    policy.add_rules(members, &definition.name, &definition.file)
}

fn read_on_tool_change(entry: &Value) -> Result<Option<OnToolChange>, String> {
    optional(entry, "onToolChange", "notify or hold")
}

/// Whether this key of an entry has an effect here, or is a comment.
pub(super) fn is_our_key(key: &str) -> bool {
    key.starts_with('_') || KEYS.contains(&key) || Restriction::of(key).is_some()
}

fn key_warnings(members: &Map<String, Value>) -> Vec<String> {
    let is_known = |key: &str| is_our_key(key) || IGNORED.contains(&key);
    let mut warnings = Vec::new();
    for key in members.keys().filter(|key| !is_known(key)) {
        let suggestion = text::suggestion(key, KEYS.iter().copied());
        warnings.push(format!("The key {} is ignored.{suggestion}", text::printable_name(key)));
    }
    // Some clients count this key in seconds.
    if let Some(number @ 1..1000) = members.get("timeout").and_then(Value::as_u64) {
        warnings.push(format!(r#"The timeout is {number} milliseconds. For seconds, write "{number}s"."#));
    }
    warnings
}

fn read_target(entry: &Value, key_warnings: &[String]) -> Result<Target, String> {
    let command: Option<String> = optional(entry, "command", "a string")?;
    if let Some(command) = command.filter(|command| !command.is_empty()) {
        let args: Vec<Scalar> = optional(entry, "args", "a list of strings")?.unwrap_or_default();
        return Ok(Target::Program { command, args: args.into_iter().map(String::from).collect() });
    }
    let Some(url) = optional(entry, "url", "a string")? else {
        if let Some(package) = Package::read(entry)? {
            return Ok(Target::Package(Box::new(package)));
        }
        // A misspelt key is the likeliest reason.
        let message = format!("command: it is missing. {}", key_warnings.join(" "));
        return Err(message.trim_end_matches(['.', ' ']).to_owned());
    };
    Ok(Target::Remote(Box::new(Remote::read(url, entry)?)))
}

/// The name of our packages on npm and PyPI, by which `npx` and `uvx` run this program.
const PACKAGE_NAME: &str = include_str!("../package-name.txt").trim_ascii();

/// Whether the entry runs `mcp-on-demand mcp`, directly or through a launcher or a shell.
pub fn is_our_gateway(entry: &Value) -> bool {
    let strings = [&entry["command"]].into_iter().chain(entry["args"].as_array().into_iter().flatten());
    let words: Vec<&str> = strings.filter_map(Value::as_str).flat_map(str::split_whitespace).collect();
    let is_our_binary = |word: &str| {
        let file = word.rsplit(['/', '\\']).next().unwrap_or(word);
        let name = file.split(['@', '.', '=']).next();
        name == Some("mcp-on-demand") || name == Some(PACKAGE_NAME)
    };
    // This binary may have been installed under another name.
    let runs_this_binary = || {
        let command = entry["command"].as_str().map(Path::new);
        entry["args"][0] == "mcp" && std::env::current_exe().is_ok_and(|binary| command == Some(&binary))
    };
    words.windows(2).any(|pair| is_our_binary(pair[0]) && pair[1] == "mcp") || runs_this_binary()
}

/// Bounds the reason why an entry is unusable, and ends it as a sentence.
pub fn as_sentence(cause: &str) -> String {
    let cause = text::truncate(cause, 400);
    if cause.ends_with('?') { cause.into_owned() } else { format!("{cause}.") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PolicyDecision;

    fn entry_of_s(text: &str) -> Entry {
        let place = Place::ConfigFolder(Path::new("/"));
        parse(Path::new("/f.json"), text.as_bytes(), place, &Supervision::default()).unwrap()["s"].clone()
    }

    #[test]
    fn no_way_of_saying_a_thing_twice_loses_a_rule() {
        for text in [
            r#"{"s": {"command": "c", "denyTools": ["x"], "denyTools": []}}"#,
            r#"{"s": {"command": "c", "denyTools": ["y"], "disabled_tools": ["x"]}}"#,
            r#"{"s": {"command": "c", "allowTools": ["*"], "includeTools": ["y"]}}"#,
            r#"{"s": {"command": "c", "denyTools": ["x"]}, "s": {"command": "c"}}"#,
            r#"{"s": {"command": "c", "denyTools": ["x"]}, "mcpServers": {"s": {"command": "c"}}}"#,
            r#"{"servers": {"s": {"command": "c", "denyTools": ["x"]}}, "servers": {"s": {"command": "c"}}}"#,
        ] {
            let server = entry_of_s(text).unwrap();
            assert_eq!(server.tool_policy.decide("x", None), PolicyDecision::Deny, "{text}");
            assert_eq!(server.warnings.len(), 1, "{text}");
        }
    }

    #[test]
    fn an_installed_server_holds_changes_and_one_entry_that_says_so_is_enough() {
        for (text, holds) in [
            (r#"{"s": {"command": "c"}}"#, false),
            (r#"{"s": {"package": "npm:p"}}"#, true),
            (r#"{"s": {"package": "npm:p", "onToolChange": "notify"}}"#, false),
            (r#"{"s": {"command": "c", "onToolChange": "hold", "onToolChange": "notify"}}"#, true),
            (r#"{"s": {"command": "c", "onToolChange": "hold"}, "servers": {"s": {"command": "c"}}}"#, true),
        ] {
            assert_eq!(entry_of_s(text).unwrap().holds_changes(), holds, "{text}");
        }
    }

    #[test]
    fn our_gateway_is_recognised_by_any_path_and_with_any_flags() {
        for command in ["/opt/my tools/mcp-on-demand", r"C:\Program Files\mcp-on-demand.exe"] {
            assert!(is_our_gateway(
                &serde_json::json!({"command": command, "args": ["mcp", "--servers", "a*"]})
            ));
            assert!(!is_our_gateway(&serde_json::json!({"command": command, "args": ["servers", "mcp"]})));
        }
    }

    #[test]
    fn our_gateway_is_recognised_by_the_name_of_its_package() {
        let runs_us = |command, package: &str, version| {
            is_our_gateway(
                &serde_json::json!({"command": command, "args": [format!("{package}{version}"), "mcp"]}),
            )
        };
        for (command, version) in [("npx", ""), ("npx", "@1.2.3"), ("uvx", "==1.2.3")] {
            assert!(runs_us(command, PACKAGE_NAME, version));
            assert!(!runs_us(command, "another-package", version));
        }
    }

    #[test]
    fn the_qualified_name_of_an_entry_is_that_of_its_server() {
        for entry in [
            serde_json::json!({"command": "c"}),
            serde_json::json!({"command": "c", "onlyIn": std::env::temp_dir()}),
        ] {
            let server = entry_of_s(&format!(r#"{{"s": {entry}}}"#)).unwrap();
            assert_eq!(qualified_name("s", &entry), server.name);
        }
    }

    #[test]
    fn the_later_entry_starts_the_server_unless_either_disables_it() {
        let with = |keys| {
            entry_of_s(&format!(
                r#"{{"s": {{"command": "a", {keys}}}, "servers": {{"s": {{"command": "b"}}}}}}"#
            ))
        };
        assert!(
            matches!(&with("").unwrap().launch.target, Target::Program { command, .. } if command == "b")
        );
        assert_eq!(with(r#""runAs": "nobody""#).unwrap().launch.run_as.as_deref(), Some("nobody"));
        assert_eq!(with(r#""enabled": false"#), Err(Unusable::Disabled));
        assert!(matches!(with(r#""enabled": "false""#), Err(Unusable::Invalid(_))));
    }
}
