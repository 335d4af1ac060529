//! The settings `mutating_tools` and `sandbox`, and the search for misspelt restrictions among the settings.

use std::path::Path;

use heck::{ToShoutySnakeCase, ToSnakeCase};
use serde_json::Value;

use super::decision::{MutatingRule, PolicyDecision};
use super::keys::Restriction;
use super::sandbox;
use super::spelling::{distance_to_key, distance_within, squashed};
use crate::util::text;

pub const KEY: &str = "mutating_tools";
const PREFIX: &str = "MCP_ON_DEMAND_";
const CALLERS: &str = "callers";
/// The keys of a `[[callers]]` table that limit its tools, in each spelling that is understood.
const CALLER_TOOL_KEYS: [&str; 6] =
    ["allow_tools", "allowTools", "deny_tools", "denyTools", "read_only", "readOnly"];

/// The settings without which the daemon would allow more, or record less, than its owner meant.
#[rustfmt::skip]
const RESTRICTING: [&str; 18] = [
    KEY, sandbox::KEY, "run_as", "shared", "callers", "tls_cert", "tls_key", "audit", "audit_arguments", "memory_limit",
    "max_sessions", "max_sessions_per_caller", "max_sessions_per_server", "max_calls_per_caller",
    "max_jobs", "max_jobs_size", "max_open_calls", "max_open_calls_size",
];

/// Reads the rule from the parsed settings file at `path`. Fails if the file has a tool rule that would
/// be ignored.
pub fn from_file(settings: &Value, path: &Path) -> Result<MutatingRule, String> {
    let mut rule = MutatingRule::default();
    for (key, value) in settings.as_object().into_iter().flatten() {
        if key.to_snake_case() == KEY {
            let decision = parse_decision(key, value.as_str().unwrap_or_default())?;
            let source = format!(r#"{key} = "{decision}" in {}"#, path.display());
            rule = rule.stricter(MutatingRule { decision, source });
        } else if let Some(restriction) = tool_restriction(key) {
            return Err(not_a_setting(key, restriction, KEY));
        } else if key == CALLERS {
            check_caller_keys(value)?;
        } else if let Some(nested) = nested_key(value, is_tool_rule) {
            let (nested, table) = (text::printable_name(nested), text::printable_name(key));
            return Err(format!(
                "{nested} has no effect in the table {table}; put {KEY} above the first table"
            ));
        }
    }
    Ok(rule)
}

/// Fails if a `[[callers]]` table has a tool rule that would be ignored.
fn check_caller_keys(callers: &Value) -> Result<(), String> {
    match nested_key(callers, is_stray_tool_rule) {
        Some(key) => Err(format!(
            "{} has no effect in the table {CALLERS}; write allow_tools, deny_tools or read_only to limit that caller, \
             or put {KEY} above the first table",
            text::printable_name(key)
        )),
        None => Ok(()),
    }
}

/// Reads whether the parsed settings file makes the sandbox the default. Fails if the file asks for a sandbox in a
/// way that would be ignored.
pub fn sandbox_from_file(settings: &Value) -> Result<bool, String> {
    let mut is_default = false;
    for (key, value) in settings.as_object().into_iter().flatten() {
        if key.to_snake_case() == sandbox::KEY {
            let expected = "sandbox: expected true or false; grants belong in a server's entry";
            is_default |= value.as_bool().ok_or(expected)?;
        } else if is_about_sandbox(key) {
            return Err(misspelt(key, sandbox::KEY));
        } else if let Some(nested) = nested_key(value, is_about_sandbox) {
            let (nested, table) = (text::printable_name(nested), text::printable_name(key));
            return Err(format!(
                "{nested} has no effect in the table {table}; put sandbox above the first table"
            ));
        }
    }
    Ok(is_default)
}

/// Reads whether an environment variable makes the sandbox the default.
pub fn sandbox_from_variables(variables: impl Iterator<Item = (String, String)>) -> Result<bool, String> {
    let mut is_default = false;
    let wanted = format!("{PREFIX}{}", sandbox::KEY);
    for (name, value) in variables.filter(|(name, _)| name.eq_ignore_ascii_case(&wanted)) {
        match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => is_default = true,
            "false" | "0" | "no" | "off" | "" => {}
            _ => return Err(format!("{name}: expected true or false")),
        }
    }
    Ok(is_default)
}

/// Whether a line of a settings file that does not parse may state a tool rule, other than a caller's limit.
pub fn mentions_tool_rule(text: &str) -> bool {
    let (top_level, callers) = text.split_once("[[callers]]").unwrap_or((text, ""));
    mentions(top_level, is_tool_rule) || mentions(callers, is_stray_tool_rule)
}

/// Whether a line of a settings file that does not parse may ask for the sandbox.
pub fn mentions_sandbox(text: &str) -> bool {
    mentions(text, is_about_sandbox)
}

fn mentions(text: &str, is_wanted: fn(&str) -> bool) -> bool {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let keys = lines.filter_map(|line| line.split(['=', ':']).next());
    keys.flat_map(|key| key.split_whitespace().chain([key])).any(is_wanted)
}

/// Reads the rule from environment variables. Fails if one of them is a misspelt restricting setting.
///
/// Other unknown variables pass, because Kubernetes adds some with our prefix for a service of our name.
pub fn from_variables(variables: impl Iterator<Item = (String, String)>) -> Result<MutatingRule, String> {
    let mut rule = MutatingRule::default();
    for (name, value) in variables.filter(|(_, value)| !value.is_empty()) {
        let upper_case = name.to_ascii_uppercase();
        let key = upper_case.strip_prefix(PREFIX).map(str::to_ascii_lowercase).unwrap_or_default();
        if key == KEY {
            let decision = parse_decision(&name, &value)?;
            rule = rule.stricter(MutatingRule { decision, source: format!("{name}={decision}") });
        } else if !RESTRICTING.contains(&key.as_str()) {
            check_variable_name(&name)?;
        }
    }
    Ok(rule)
}

fn check_variable_name(name: &str) -> Result<(), String> {
    let variable_for = |setting: &str| format!("{PREFIX}{}", setting.to_shouty_snake_case());
    let squashed_name = squashed(name);
    let key = squashed_name.strip_prefix(&squashed(PREFIX));
    if let Some(restriction) = key.and_then(tool_restriction) {
        return Err(not_a_setting(name, restriction, &variable_for(KEY)));
    }
    if key.is_some_and(is_about_sandbox) {
        return Err(misspelt(name, &variable_for(sandbox::KEY)));
    }
    let is_meant = |setting: &&str| match key {
        Some(key) => distance_to_key(key, setting).is_some(),
        None => distance_within(&squashed_name, &squashed(&variable_for(setting)), 2).is_some(),
    };
    match RESTRICTING.into_iter().find(is_meant) {
        Some(setting) => Err(misspelt(name, &variable_for(setting))),
        None => Ok(()),
    }
}

fn parse_decision(key: &str, value: &str) -> Result<PolicyDecision, String> {
    value.to_ascii_lowercase().parse().map_err(|_| format!("{key}: {}", PolicyDecision::EXPECTED))
}

fn tool_restriction(key: &str) -> Option<Restriction> {
    Restriction::meant_by(key).filter(|restriction| restriction.is_about_tools())
}

fn is_tool_rule(key: &str) -> bool {
    tool_restriction(key).is_some()
}

/// Whether `key` states a tool rule that a `[[callers]]` table cannot have.
fn is_stray_tool_rule(key: &str) -> bool {
    !CALLER_TOOL_KEYS.contains(&key.trim()) && is_tool_rule(key)
}

fn is_about_sandbox(key: &str) -> bool {
    Restriction::meant_by(key) == Some(Restriction::Sandbox)
}

fn nested_key(value: &Value, is_wanted: fn(&str) -> bool) -> Option<&str> {
    match value {
        Value::Array(tables) => tables.iter().find_map(|table| nested_key(table, is_wanted)),
        Value::Object(table) => table.iter().find_map(|(key, value)| {
            if is_wanted(key) { Some(key.as_str()) } else { nested_key(value, is_wanted) }
        }),
        _ => None,
    }
}

fn not_a_setting(written: &str, restriction: Restriction, mutating_key: &str) -> String {
    if restriction == Restriction::MutatingTools {
        return misspelt(written, mutating_key);
    }
    format!(
        "{} is not a setting; put {restriction} in the entry of each server",
        text::printable_name(written)
    )
}

fn misspelt(written: &str, meant: &str) -> String {
    format!("{} is not a setting, so it would restrict nothing; write {meant}", text::printable_name(written))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn from_variable(name: &str, value: &str) -> Result<PolicyDecision, String> {
        from_variables([(name.to_owned(), value.to_owned())].into_iter()).map(|rule| rule.decision)
    }

    #[test]
    fn a_misspelt_restricting_variable_is_refused_with_the_right_name() {
        for (written, fix) in [
            ("MCP_ON_DEMAND_MUTATING_TOOL", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
            ("MCP_ON_DEMAND_MUTATING__TOOLS", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
            ("MCP_ONDEMAND_MUTATING_TOOLS", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
            ("MCP_ON_DEMND_MUTATING_TOOLS", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
            ("MCP_ON_DEMAND_RUNAS", "write MCP_ON_DEMAND_RUN_AS"),
            ("MCP_ON_DEMAND_SHARE", "write MCP_ON_DEMAND_SHARED"),
            ("MCP_ON_DEMAND_DENY_TOOLS", "put denyTools in the entry"),
        ] {
            let error = from_variable(written, "deny").expect_err(written);
            assert!(error.contains(fix), "{error}");
        }
        assert!(from_variable("MCP_ON_DEMAND_MUTATING_TOOLS", "denied").is_err());
    }

    #[test]
    fn other_variables_pass() {
        #[rustfmt::skip]
        let keys = [
            "RUN", "HOME", "CONFIG", "COMPLETE", "RUN_AS", "ALLOWED_HOSTS", "ALLOW_PLAINTEXT", "AUDIT_MAX_SIZE",
            "SERVICE_HOST", "PORT_9876_TCP",
        ];
        for key in keys {
            assert_eq!(from_variable(&format!("{PREFIX}{key}"), "1"), Ok(PolicyDecision::Allow));
        }
        assert_eq!(from_variable("mcp_on_demand_mutating_tools", "Deny"), Ok(PolicyDecision::Deny));
    }

    #[test]
    fn the_file_gives_its_strictest_spelling_and_no_rule_is_ignored() {
        let read = |settings| from_file(&settings, Path::new("/f")).map(|rule| rule.decision);
        assert_eq!(
            read(json!({"mutating_tools": "deny", "mutatingTools": "allow"})),
            Ok(PolicyDecision::Deny)
        );
        assert_eq!(read(json!({"allowed_hosts": [], "prot": 1})), Ok(PolicyDecision::Allow));
        for settings in [
            json!({"mutating_tool": "deny"}),
            json!({"mutating_tools": true}),
            json!({"deny_tools": ["x"]}),
            json!({"callers": [{"mutating_tools": "deny"}]}),
        ] {
            assert!(read(settings.clone()).is_err(), "{settings}");
        }
    }

    #[test]
    fn a_rule_is_recognised_in_text_that_does_not_parse() {
        for text in ["mutating_tools = deny", "port = 1\nmutatingTools: deny", "mutating_tools deny"] {
            assert!(mentions_tool_rule(text), "{text}");
        }
        assert!(!mentions_tool_rule("port = \n[[callers]]\nread_only = true"));
        assert!(!mentions_tool_rule("port = \n# mutating_tools = 'deny'"));
    }
}
