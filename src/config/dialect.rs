//! Finds the servers in any client's config, and puts their keys into our terms.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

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

const RENAMED: [(&str, &str); 12] = [
    ("environment", "env"),
    ("httpUrl", "url"),
    ("serverUrl", "url"),
    ("http_headers", "headers"),
    ("env_vars", "inheritEnv"),
    ("enabled_tools", "allowTools"),
    ("includeTools", "allowTools"),
    ("disabled_tools", "denyTools"),
    ("disabledTools", "denyTools"),
    ("excludeTools", "denyTools"),
    ("startup_timeout_ms", "startTimeout"),
    ("auth", "oauth"),
];

pub struct Found {
    pub name: String,
    /// The keys that lead to its map; none at the top.
    pub wrapper: Vec<String>,
    /// For an entry that Claude Code keeps for one project.
    pub project: Option<PathBuf>,
    pub entry: Value,
}

pub fn is_server(value: &Value) -> bool {
    let command = &value["command"];
    let has_url = ["url", "httpUrl", "serverUrl"].iter().any(|key| value[key].is_string());
    command.is_string() || command.is_array() || command["path"].is_string() || has_url
}

/// Even if a slip has spoilt it.
fn is_meant_as_server(value: &Value) -> bool {
    let is_command = |(key, value): (&String, &Value)| {
        !value.is_object() && strsim::osa_distance(&key.to_lowercase(), "command") <= 1
    };
    is_server(value)
        || value["args"].is_array()
        || value.as_object().is_some_and(|keys| keys.iter().any(is_command))
}

/// The keys that lead to the map where a new server belongs.
pub fn main_wrapper(document: &Value) -> &'static [&'static str] {
    WRAPPERS.into_iter().rev().find(|path| map_at(document, path).is_some()).unwrap_or_default()
}

/// A server may itself be named `mcp` or `servers`.
fn map_at<'a>(document: &'a Value, path: &[&str]) -> Option<&'a Map<String, Value>> {
    path.iter().try_fold(document, |value, key| value.get(key).filter(|inner| !is_server(inner)))?.as_object()
}

/// Of two entries with one name, the later should win. `may_be_flat` is for our own file, where
/// servers may also stand at the top.
pub fn find(document: &Value, may_be_flat: bool) -> Result<Vec<Found>, String> {
    if !document.is_object() || document.get("mcpServers").is_some_and(|it| !it.is_object() && !it.is_null())
    {
        return Err("expected an object that maps names to servers".to_owned());
    }
    let projects = map_at(document, &["projects"]).into_iter().flat_map(Map::keys);
    let mut paths: Vec<Vec<&str>> = projects.map(|project| vec!["projects", project, "mcpServers"]).collect();
    paths.extend(WRAPPERS.map(<[_]>::to_vec));
    paths.retain(|path| map_at(document, path).is_some());
    let is_wrapped = !paths.is_empty();
    if may_be_flat {
        paths.insert(0, Vec::new());
    }

    let mut found = Vec::new();
    for path in paths {
        // In these two places, clients keep settings beside their servers.
        let has_settings = (path.is_empty() && is_wrapped) || path == ["mcp"];
        for (name, entry) in map_at(document, &path).into_iter().flatten() {
            if name.starts_with('_') || name == "$schema" || (has_settings && !is_meant_as_server(entry)) {
                continue;
            }
            let project = (path.len() == 3).then(|| PathBuf::from(path[1]));
            let mut entry = entry.clone();
            if let Value::Object(keys) = &mut entry {
                translate(keys, path == ["context_servers"]);
                if let Some(project) = &project {
                    keys.entry("cwd").or_insert(json!(project));
                }
                if is_switched_off(document, name) {
                    keys.insert("disabled".to_owned(), true.into());
                }
            }
            found.push(Found {
                name: name.clone(),
                wrapper: path.iter().map(|&key| key.to_owned()).collect(),
                project,
                entry,
            });
        }
    }
    Ok(found)
}

/// Gemini CLI's lists.
fn is_switched_off(document: &Value, name: &str) -> bool {
    let lists = |key: &str| {
        let names = document["mcp"][key].as_array().filter(|names| !names.is_empty());
        names.map(|names| {
            names.iter().filter_map(Value::as_str).any(|listed| listed.trim().eq_ignore_ascii_case(name))
        })
    };
    lists("excluded") == Some(true) || lists("allowed") == Some(false)
}

fn translate(keys: &mut Map<String, Value>, is_zed: bool) {
    keys.retain(|_, value| !value.is_null());
    translate_command(keys);
    translate_timeouts(keys, is_zed);
    for (theirs, ours) in RENAMED {
        let value = keys.shift_remove(theirs).filter(|value| ours != "denyTools" || *value != json!([]));
        set(keys, ours, value);
    }
    if keys.shift_remove("enabled") == Some(false.into()) {
        keys.insert("disabled".to_owned(), true.into());
    }
    // Codex also writes a variable to pass on as `{name, source}`.
    for variable in keys.get_mut("inheritEnv").and_then(Value::as_array_mut).into_iter().flatten() {
        *variable = variable.get("name").unwrap_or(variable).clone();
    }

    let from_variables = keys.shift_remove("env_http_headers").unwrap_or_default();
    let from_variables = from_variables.as_object().into_iter().flatten();
    let mut headers: Vec<_> = from_variables
        .filter_map(|(name, it)| Some((name.clone(), format!("${{{}}}", it.as_str()?))))
        .collect();
    if let Some(Value::String(variable)) = keys.shift_remove("bearer_token_env_var") {
        headers.push(("Authorization".to_owned(), format!("Bearer ${{{variable}}}")));
    }
    if !headers.is_empty()
        && let Value::Object(all) = keys.entry("headers").or_insert(json!({}))
    {
        all.extend(headers.into_iter().map(|(name, value)| (name, value.into())));
    }
}

fn translate_command(keys: &mut Map<String, Value>) {
    let words = match keys.get("command").cloned() {
        Some(Value::Array(words)) => words,
        Some(Value::Object(mut nested)) => {
            keys.insert("command".to_owned(), nested.shift_remove("path").unwrap_or_default());
            return nested.into_iter().for_each(|(key, value)| set(keys, &key, Some(value)));
        }
        // `"npx -y server"`. A path with spaces has a slash in its first word.
        Some(Value::String(line)) if keys.get("args").is_none_or(|args| *args == json!([])) => {
            let is_command_line =
                line.split_once(' ').is_some_and(|(first, _)| !first.contains(['/', '\\', '{']));
            is_command_line
                .then(|| crate::platform::paths::split_command_line(&line))
                .flatten()
                .into_iter()
                .flatten()
                .map(Value::from)
                .collect()
        }
        _ => return,
    };
    if let Some((program, args)) = words.split_first() {
        let more = keys.get("args").and_then(Value::as_array).cloned().unwrap_or_default();
        keys.insert("command".to_owned(), program.clone());
        keys.insert("args".to_owned(), [args, &more].concat().into());
    }
}

fn translate_timeouts(keys: &mut Map<String, Value>, is_zed: bool) {
    let seconds = |value: Value| {
        let number = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        if number.parse::<f64>().is_ok() { format!("{number}s").into() } else { value }
    };
    let mut start = keys.shift_remove("startup_timeout_sec").map(seconds);
    let mut call = keys.shift_remove("tool_timeout_sec").map(seconds);
    // Zed counted milliseconds while its entries had a `source`, and Cline, whose entries have
    // `autoApprove`, counts seconds too.
    let counts_seconds = (is_zed && !keys.contains_key("source")) || keys.contains_key("autoApprove");
    if counts_seconds && keys.get("timeout").and_then(Value::as_f64).is_some_and(|timeout| timeout <= 3600.0)
    {
        call = keys.shift_remove("timeout").map(seconds);
    }
    if let Some(Value::Object(parts)) = keys.get("timeout").cloned() {
        keys.shift_remove("timeout");
        (start, call) =
            (parts.get("startup").cloned(), parts.get("request").or(parts.get("execution")).cloned());
    }
    if let Some(Value::Object(env)) = keys.get("env") {
        start = start.or(env.get("START_MCP_TIMEOUT_MS").cloned());
        call = call.or(env.get("RUN_MCP_TIMEOUT_MS").cloned());
    }
    set(keys, "startTimeout", start);
    set(keys, "callTimeout", call);
}

/// A key that is there in our own spelling wins.
fn set(keys: &mut Map<String, Value>, key: &str, value: Option<Value>) {
    if let Some(value) = value.filter(|value| !value.is_null()) {
        keys.entry(key).or_insert(value);
    }
}
