//! Finds the servers in any client's config, and translates their keys to ours.
//!
//! Restrictions keep their spelling, so that a refusal can quote its rule as the file has it.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::codex;
use super::package::Package;
use super::policy::keys::{self, Restriction};
use super::policy::misplaced::{self, Neighbours};
use super::policy::{sandbox, spelling};
use crate::platform::paths;
use crate::util::text;

/// Where clients keep their map of servers.
const WRAPPERS: [&[&str]; 7] = [
    &["mcp"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["servers"],
    &["mcp_servers"],
    &["context_servers"],
    &["mcpServers"],
];

/// Other clients' keys, each with our key for the same thing.
const RENAMED: [(&str, &str); 7] = [
    ("environment", "env"),
    ("httpUrl", "url"),
    ("serverUrl", "url"),
    ("http_headers", "headers"),
    ("env_vars", "inheritEnv"),
    ("startup_timeout_ms", "startTimeout"),
    ("auth", "oauth"),
];

const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];

/// One server's entry, and where it stands in its file.
pub struct Found {
    pub name: String,
    /// The keys that lead to the map that holds the entry. Empty for an entry at the top.
    pub wrapper: Vec<String>,
    /// Set for an entry that Claude Code keeps for one project.
    pub project: Option<PathBuf>,
    pub entry: Value,
}

pub fn is_server(value: &Value) -> bool {
    let command = &value["command"];
    let has_url = URL_KEYS.iter().any(|key| value[key].is_string());
    command.is_string()
        || command.is_array()
        || command["path"].is_string()
        || has_url
        || Package::is_in(value)
}

/// Whether `value` is a server's entry, or would be one but for a slip.
pub fn is_meant_as_server(value: &Value) -> bool {
    let is_command = |(key, value): (&String, &Value)| {
        !value.is_object() && spelling::distance_to_key(key, "command").is_some()
    };
    is_server(value)
        || value["args"].is_array()
        || value.as_object().is_some_and(|members| members.iter().any(is_command))
}

/// Whether the entry is switched off, in our spelling or another client's.
pub fn is_disabled(entry: &Value) -> bool {
    entry["disabled"] == true || entry["enabled"] == false
}

/// Whether `key` says what a server runs or where it is.
pub fn is_target_key(key: &str) -> bool {
    key == "command" || key == "package" || URL_KEYS.contains(&key)
}

/// Whether some client has `key` on the way to its map of servers.
pub fn is_wrapper_key(key: &str) -> bool {
    key == "projects" || WRAPPERS.iter().any(|path| path.contains(&key))
}

/// Returns the keys that lead to the map where a new server belongs.
pub fn main_wrapper(document: &Value) -> &'static [&'static str] {
    WRAPPERS.into_iter().rev().find(|path| map_at(document, path).is_some()).unwrap_or_default()
}

/// Follows `path` to a map of servers. A server that is itself named `mcp` or `servers` is no such map.
fn map_at<'a>(document: &'a Value, path: &[&str]) -> Option<&'a Map<String, Value>> {
    path.iter().try_fold(document, |value, key| value.get(key).filter(|inner| !is_server(inner)))?.as_object()
}

/// Returns every entry in `document`. Where two have one name, the later takes precedence. If
/// `may_be_flat`, as in our own file, entries may also stand at the top.
///
/// Fails if a restriction stands outside every entry, since nothing says which servers it was meant for.
pub fn find(document: &Value, may_be_flat: bool) -> Result<Vec<Found>, String> {
    if !document.is_object()
        || document.get("mcpServers").is_some_and(|servers| !servers.is_object() && !servers.is_null())
    {
        return Err("expected an object that maps names to servers".to_owned());
    }
    let projects = map_at(document, &["projects"]).into_iter().flat_map(Map::keys);
    let mut paths: Vec<Vec<&str>> = projects.map(|project| vec!["projects", project, "mcpServers"]).collect();
    paths.extend(WRAPPERS.map(<[_]>::to_vec));
    paths.retain(|path| map_at(document, path).is_some());
    let is_wrapped = !paths.is_empty();
    if may_be_flat || is_wrapped {
        paths.insert(0, Vec::new());
    }

    let mut found = Vec::new();
    for path in paths {
        // At the top and under `mcp`, clients keep settings beside their servers.
        let neighbours = match path[..] {
            [] if !may_be_flat => Neighbours::ClientSettings,
            [] if is_wrapped => Neighbours::PastedSettings,
            ["mcp"] => Neighbours::ClientSettings,
            _ => Neighbours::Servers,
        };
        for (name, entry) in map_at(document, &path).into_iter().flatten() {
            if name.starts_with('_') || name == "$schema" {
                continue;
            }
            if !is_meant_as_server(entry) {
                if path == ["mcp"] {
                    misplaced::check_server_list(name, entry)?;
                }
                if !is_wrapper_key(name) {
                    misplaced::check(name, entry, neighbours)?;
                }
                if neighbours != Neighbours::Servers {
                    continue;
                }
            }
            if path.is_empty() && !may_be_flat {
                continue;
            }
            let project = (path.len() == 3).then(|| PathBuf::from(path[1]));
            let mut entry = entry.clone();
            if let Value::Object(members) = &mut entry {
                translate(members, path == ["context_servers"]);
                if let Some(project) = &project {
                    members.entry("cwd").or_insert(json!(project));
                }
                add_gemini_restrictions(document, name, members);
                add_vscode_deny_lists(document, members);
            }
            let wrapper = path.iter().map(|&key| key.to_owned()).collect();
            found.push(Found { name: name.clone(), wrapper, project, entry });
        }
    }
    Ok(found)
}

/// Applies the lists with which Gemini CLI restricts all of a file's servers.
fn add_gemini_restrictions(document: &Value, name: &str, entry: &mut Map<String, Value>) {
    let is_listed_in = |list: &str| {
        let names = document["mcp"][list].as_array().filter(|names| !names.is_empty())?;
        Some(names.iter().filter_map(Value::as_str).any(|listed| listed.trim().eq_ignore_ascii_case(name)))
    };
    if is_listed_in("excluded") == Some(true) || is_listed_in("allowed") == Some(false) {
        entry.insert("disabled".to_owned(), true.into());
    }
    let mut tools = keys::strings(&document["excludeTools"]).unwrap_or_default();
    // `run_shell_command(rm)` is about one of its built-in tools.
    tools.retain(|tool| !tool.ends_with(')') || tool.starts_with('('));
    if !tools.is_empty() {
        keys::insert_strictest(entry, "excludeTools".to_owned(), tools.into());
    }
}

/// Copies the deny lists that VS Code applies to all of a file's sandboxed servers into the entry's own.
fn add_vscode_deny_lists(document: &Value, entry: &mut Map<String, Value>) {
    let has_vscode_form =
        entry.get(sandbox::KEY).is_none_or(|own| sandbox::is_foreign(own) || *own == json!({}));
    if entry.get(sandbox::VSCODE_SWITCH) != Some(&Value::Bool(true)) || !has_vscode_form {
        return;
    }
    for (member, list) in
        [("filesystem", "denyRead"), ("filesystem", "denyWrite"), ("network", "deniedDomains")]
    {
        let shared = &document[sandbox::KEY][member][list];
        if shared.is_null() {
            continue;
        }
        match (&mut entry.entry(sandbox::KEY).or_insert(json!({}))[member][list], shared) {
            (Value::Array(own), Value::Array(shared)) => own.extend(shared.iter().cloned()),
            // Of two values, a malformed one is kept, and denies everything.
            (own @ (Value::Null | Value::Array(_)), _) => *own = shared.clone(),
            _ => {}
        }
    }
}

fn translate(entry: &mut Map<String, Value>, is_zed: bool) {
    entry.retain(|_, value| !value.is_null());
    translate_command(entry);
    translate_timeouts(entry, is_zed);
    for (theirs, ours) in RENAMED {
        let value = entry.shift_remove(theirs);
        set_if_absent(entry, ours, value);
    }
    // Any other value stays, to be reported as a mistake.
    if let Some(is_enabled) = entry.get("enabled").and_then(Value::as_bool) {
        entry.shift_remove("enabled");
        if !is_enabled {
            entry.insert("disabled".to_owned(), true.into());
        }
    }
    // Codex also writes a variable to pass on as `{name, source}`.
    for variable in entry.get_mut("inheritEnv").and_then(Value::as_array_mut).into_iter().flatten() {
        *variable = variable.get("name").unwrap_or(variable).clone();
    }
    translate_headers(entry);
    codex::translate_approvals(entry);
    codex::translate_oauth(entry);
}

/// Codex names the variables that hold a header's value or a bearer token. A header is optional, and
/// the token is not.
fn translate_headers(entry: &mut Map<String, Value>) {
    let mut headers = Map::new();
    if let Some(Value::Object(variables)) = entry.shift_remove("env_http_headers") {
        for (header, variable) in variables {
            if let Value::String(variable) = variable {
                headers.insert(header, format!("${{{variable}:-}}").into());
            }
        }
    }
    if let Some(Value::String(variable)) = entry.shift_remove("bearer_token_env_var") {
        headers.insert("Authorization".to_owned(), format!("Bearer ${{{variable}}}").into());
    }
    if !headers.is_empty()
        && let Value::Object(all) = entry.entry("headers").or_insert(json!({}))
    {
        all.extend(headers);
    }
}

fn translate_command(entry: &mut Map<String, Value>) {
    let words = match entry.get("command").cloned() {
        Some(Value::Array(words)) => words,
        // Zed nests `path`, `args` and `env` in `command`.
        Some(Value::Object(mut nested)) => {
            entry.insert("command".to_owned(), nested.shift_remove("path").unwrap_or_default());
            for (key, value) in nested {
                if Restriction::of(&key).is_some() {
                    keys::insert_strictest(entry, key, value);
                } else {
                    set_if_absent(entry, &key, Some(value));
                }
            }
            return;
        }
        // A whole command line, such as `npx -y server`. A line that begins with a path may also be one path
        // with spaces, so it is split only when the server starts.
        Some(Value::String(line)) if entry.get("args").is_none_or(|args| *args == json!([])) => {
            let is_command_line =
                line.split_once(' ').is_some_and(|(first, _)| !first.contains(['/', '\\', '{']));
            if !is_command_line {
                return;
            }
            paths::split_command_line(&line).unwrap_or_default().into_iter().map(Value::from).collect()
        }
        _ => return,
    };
    if let Some((program, args)) = words.split_first() {
        let more = entry.get("args").and_then(Value::as_array).cloned().unwrap_or_default();
        entry.insert("command".to_owned(), program.clone());
        entry.insert("args".to_owned(), [args, &more].concat().into());
    }
}

fn translate_timeouts(entry: &mut Map<String, Value>, is_zed: bool) {
    let seconds = |value: Value| {
        let number = text::of_value(&value);
        if number.parse::<f64>().is_ok() { format!("{number}s").into() } else { value }
    };
    let mut start = entry.shift_remove("startup_timeout_sec").map(seconds);
    let mut call = entry.shift_remove("tool_timeout_sec").map(seconds);
    // Zed counted milliseconds while its entries had a `source`, and Cline, whose entries have
    // `autoApprove`, counts seconds too.
    let counts_seconds = (is_zed && !entry.contains_key("source")) || entry.contains_key("autoApprove");
    if counts_seconds && entry.get("timeout").and_then(Value::as_f64).is_some_and(|timeout| timeout <= 3600.0)
    {
        call = entry.shift_remove("timeout").map(seconds);
    }
    if let Some(Value::Object(parts)) = entry.get("timeout").cloned() {
        entry.shift_remove("timeout");
        start = parts.get("startup").cloned();
        call = parts.get("request").or(parts.get("execution")).cloned();
    }
    // Trae reads its timeouts from the server's variables.
    if let Some(Value::Object(env)) = entry.get("env") {
        start = start.or(env.get("START_MCP_TIMEOUT_MS").cloned());
        call = call.or(env.get("RUN_MCP_TIMEOUT_MS").cloned());
    }
    set_if_absent(entry, "startTimeout", start);
    set_if_absent(entry, "callTimeout", call);
}

/// Sets a translated key, unless the entry has it in our own spelling.
fn set_if_absent(entry: &mut Map<String, Value>, key: &str, value: Option<Value>) {
    if let Some(value) = value.filter(|value| !value.is_null()) {
        entry.entry(key).or_insert(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restriction_outside_every_entry_fails_the_file() {
        let server = json!({"command": "c"});
        for document in [
            json!({"s": server, "denyTools": ["x"]}),
            json!({"s": server, "blockedTools": ["x"]}),
            json!({"s": server, "defaults": {"confirmTools": ["x"]}}),
            json!({"mcpServers": {"s": server, "disabled": true}}),
            json!({"mcpServers": {"s": server}, "mutatingTools": "deny"}),
            json!({"mcpServers": {"s": server}, "s": {"denyTools": ["x"]}}),
            json!({"mcpServers": {"s": server}, "mcp": {"exclude": ["s"]}}),
            json!({"mcpServers": {"s": server}, "mcp": {"excluded": "s"}}),
        ] {
            assert!(find(&document, true).is_err(), "{document}");
        }
    }

    #[test]
    fn a_clients_own_settings_and_oddly_named_servers_are_no_mistake() {
        let document = json!({
            "confirm": true, "allowedTools": ["x"], "telemetry": {"enabled": false}, "tools": {"exclude": ["x"]},
            "mcpServers": {"deny": {"command": "c"}, "unfinished": {"denyTools": ["x"]}},
        });
        let names: Vec<_> = find(&document, true).unwrap().into_iter().map(|found| found.name).collect();
        assert_eq!(names, ["deny", "unfinished"]);
    }

    #[test]
    fn geminis_top_level_list_joins_that_of_each_server() {
        let document = json!({
            "excludeTools": ["a", "run_shell_command(rm)"],
            "mcpServers": {"s": {"command": "c", "excludeTools": ["b"]}},
        });
        assert_eq!(find(&document, false).unwrap()[0].entry["excludeTools"], json!(["b", "a"]));
    }
}
