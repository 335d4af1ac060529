//! The keys that restrict a server: their spellings, their likely misspellings, and what it means to
//! state one twice.

use serde_json::{Map, Value};

use super::decision::PolicyDecision;
use super::pattern::{covers, is_negated};
use super::sandbox;
pub use super::spelling::is_comment;
use super::spelling::{distance_to_key, squashed};
use crate::util::text;

/// What a key restricts. Each variant is displayed as our own spelling of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum Restriction {
    AllowTools,
    DenyTools,
    ConfirmTools,
    ConfirmWrites,
    MutatingTools,
    Disabled,
    Enabled,
    RunAs,
    RedactResults,
    OnToolChange,
    Sandbox,
}

use Restriction::{
    AllowTools, ConfirmTools, ConfirmWrites, DenyTools, Disabled, Enabled, MutatingTools, OnToolChange,
    RedactResults, RunAs, Sandbox,
};

/// The key that holds further restrictions for single projects.
pub const IN_PROJECTS: &str = "inProjects";

const OUR_TOOL_KEYS: [&str; 4] = ["allowTools", "denyTools", "confirmTools", "mutatingTools"];

/// Every spelling that is understood: ours and those of the supported clients.
const SPELLINGS: [(&str, Restriction); 17] = [
    ("allowTools", AllowTools),
    ("enabled_tools", AllowTools),
    ("includeTools", AllowTools),
    ("denyTools", DenyTools),
    ("disabled_tools", DenyTools),
    ("disabledTools", DenyTools),
    ("excludeTools", DenyTools),
    ("confirmTools", ConfirmTools),
    ("confirmWrites", ConfirmWrites),
    ("mutatingTools", MutatingTools),
    ("mutating_tools", MutatingTools),
    ("disabled", Disabled),
    ("enabled", Enabled),
    ("runAs", RunAs),
    ("redactResults", RedactResults),
    ("onToolChange", OnToolChange),
    (sandbox::KEY, Sandbox),
];

/// Words that people guess for a restriction, alone or with "tools" or "list". `disallow` comes before `allow`.
#[rustfmt::skip]
const SYNONYMS: [(Restriction, &[&str]); 7] = [
    (DenyTools, &[
        "deny", "denied", "disallow", "disallowed", "block", "blocked", "blacklist", "forbid", "forbidden",
        "exclude", "excluded", "ban", "banned", "hide", "restrict", "restricted",
    ]),
    (ConfirmTools, &["confirm", "confirmed", "confirmation", "requireconfirm", "requireconfirmation", "requireapproval", "ask"]),
    (MutatingTools, &["mutating", "mutate", "mutation", "mutations", "mutable", "readonly", "destructive"]),
    (AllowTools, &["allow", "allowed", "whitelist", "include", "included", "permit", "permitted", "only"]),
    (OnToolChange, &["onchange", "onchanged", "onchanges", "ondefinitionchange", "changes", "hold", "holdchanges"]),
    (RedactResults, &[
        "redact", "redacted", "redaction", "redactresults", "redactsecrets", "redactoutput", "redactresponses",
        "maskresults", "masksecrets", "hidesecrets", "blocksecrets",
    ]),
    (Sandbox, &["sandboxed", "sandboxing", "sandboxenabled", "enablesandbox", "usesandbox", "insandbox"]),
];

/// The keys that people guess for a grant, without their case and separators.
const GRANT_KEYS: [&str; 7] =
    ["read", "write", "network", "allowread", "allowwrite", "allownet", "allownetwork"];

/// Keys whose members belong to the server or its login. `DISABLED_TOOLS` in `env` is not meant for us.
const FOREIGN_OBJECTS: [&str; 8] =
    ["env", "environment", "headers", "http_headers", "env_http_headers", "oauth", "auth", "settings"];

impl Restriction {
    /// Returns the restriction that `key` is a supported spelling of.
    pub fn of(key: &str) -> Option<Self> {
        SPELLINGS.iter().find(|(spelling, _)| *spelling == key).map(|(_, restriction)| *restriction)
    }

    /// Returns the restriction whose key is spelt like `key`, or nearly so.
    pub fn spelt_like(key: &str) -> Option<Self> {
        let close =
            SPELLINGS.iter().filter_map(|(spelling, it)| Some((distance_to_key(key, spelling)?, *it)));
        close.min_by_key(|(distance, _)| *distance).map(|(_, restriction)| restriction)
    }

    /// Returns the restriction that the author of `key` probably wanted.
    pub fn meant_by(key: &str) -> Option<Self> {
        if is_comment(key) {
            return None;
        }
        Self::spelt_like(key).or_else(|| {
            let squashed = squashed(key);
            let word = squashed.replace("tools", "").replace("tool", "");
            let is_word = |synonym: &&str| word == *synonym || word.strip_suffix("list") == Some(synonym);
            let by_synonym = SYNONYMS.iter().find(|(_, synonyms)| synonyms.iter().any(is_word));
            by_synonym.map(|(restriction, _)| *restriction).or(match word.as_str() {
                "disabled" | "disable" | "hidden" | "ignore" | "ignored" if word != squashed => {
                    Some(DenyTools)
                }
                "enabled" | "enable" | "filter" if word != squashed => Some(AllowTools),
                _ => None,
            })
        })
    }

    pub fn is_about_tools(self) -> bool {
        matches!(self, AllowTools | DenyTools | ConfirmTools | ConfirmWrites | MutatingTools)
    }

    /// Whether `value` would restrict nothing even under the right key.
    pub fn is_lifted_by(self, value: &Value) -> bool {
        match self {
            _ if value.is_null() => true,
            AllowTools => *value == serde_json::json!(["*"]),
            DenyTools | ConfirmTools => value.as_array().is_some_and(Vec::is_empty) || *value == false,
            MutatingTools => *value == "allow",
            Disabled | ConfirmWrites | RedactResults => *value == false,
            Enabled => *value == true,
            OnToolChange => *value == "notify",
            RunAs => false,
            Sandbox => *value == false || sandbox::is_foreign(value),
        }
    }
}

/// Checks one member of a server's entry for a restriction that would be ignored because it is misspelt
/// or nested too deeply. The error says how to fix it.
pub fn check_member(key: &str, value: &Value) -> Result<(), String> {
    if is_exempt(key) {
        return Ok(());
    }
    check_nesting(key, value)?;
    let label = text::printable_name(key);
    if GRANT_KEYS.contains(&squashed(key).as_str()) && value.is_array() {
        return Err(format!(
            "{label} has no effect in the entry itself; put it inside sandbox, as read, write or network"
        ));
    }
    let meant = Restriction::meant_by(key).or_else(|| selects_tools(key, value).then_some(AllowTools));
    match meant {
        Some(MutatingTools) if squashed(key) == "readonly" && *value == false => Ok(()),
        Some(restriction) if !restriction.is_lifted_by(value) => Err(format!(
            "{label} is not a key, so it would restrict nothing; write {restriction}, or remove it"
        )),
        _ => Ok(()),
    }
}

/// Checks only for a restriction that is nested too deeply. That is enough for a key that is known to be spelt right.
pub fn check_nesting(key: &str, value: &Value) -> Result<(), String> {
    if is_exempt(key) {
        return Ok(());
    }
    let Some((nested, restriction)) = nested_rule(key, value) else { return Ok(()) };
    let (nested, label) = (text::printable_name(nested), text::printable_name(key));
    Err(format!("{nested} has no effect inside {label}; put it in the entry itself, as {restriction}"))
}

/// Whether this member is a comment, holds restrictions in their proper place, or is VS Code's own.
fn is_exempt(key: &str) -> bool {
    is_comment(key) || key == IN_PROJECTS || key == sandbox::VSCODE_SWITCH || Restriction::of(key).is_some()
}

/// Whether this is the `tools` key of a client that lists or switches off tools there.
fn selects_tools(key: &str, value: &Value) -> bool {
    match value {
        _ if key != "tools" => false,
        Value::Array(names) => !names.is_empty() && names.iter().all(Value::is_string),
        Value::Object(tools) => tools.values().any(|tool| *tool == false || tool["enabled"] == false),
        _ => false,
    }
}

/// Finds a tool rule, `redactResults`, `onToolChange` or `sandbox` at any depth inside `value`, which stands under
/// `parent`.
pub fn nested_rule<'a>(parent: &str, value: &'a Value) -> Option<(&'a str, Restriction)> {
    let members = match value {
        Value::Array(items) => return items.iter().find_map(|item| nested_rule(parent, item)),
        other => other.as_object()?,
    };
    members.iter().filter(|(key, _)| !is_comment(key)).find_map(|(key, value)| {
        // A server's own `"sandbox": true` often selects the test system of a service.
        let is_foreign = FOREIGN_OBJECTS.contains(&parent);
        let is_our_sandbox =
            if is_foreign { sandbox::has_grants(value) } else { sandbox::asks_for_sandbox(value) };
        if is_our_sandbox && Restriction::spelt_like(key) == Some(Sandbox) {
            return Some((key.as_str(), Sandbox));
        }
        if is_foreign {
            let restriction = Restriction::of(key).filter(|_| OUR_TOOL_KEYS.contains(&key.as_str()))?;
            return Some((key.as_str(), restriction));
        }
        let meant = Restriction::meant_by(key).filter(|it| {
            (it.is_about_tools() || matches!(it, RedactResults | OnToolChange)) && !it.is_lifted_by(value)
        });
        meant.map(|restriction| (key.as_str(), restriction)).or_else(|| nested_rule(key, value))
    })
}

/// Adds a member to an entry. If the key is there already, a restriction keeps the stricter of its two
/// values, and any other key takes the new one.
pub fn insert_strictest(entry: &mut Map<String, Value>, key: String, value: Value) {
    let merged = match (entry.get(&key), Restriction::of(&key)) {
        (Some(earlier), Some(restriction)) => strictest(restriction, earlier.clone(), value),
        (Some(earlier), None) if check_member(&key, earlier).is_err() => return,
        _ => value,
    };
    entry.insert(key, merged);
}

/// A malformed value counts as the strictest, so that the entry is refused for it.
fn strictest(restriction: Restriction, earlier: Value, later: Value) -> Value {
    if earlier.is_null() || later.is_null() {
        return if earlier.is_null() { later } else { earlier };
    }
    if restriction == Sandbox {
        return sandbox::strictest(earlier, later);
    }
    let rank = |value: &Value| match restriction {
        MutatingTools => value.as_str()?.parse::<PolicyDecision>().ok().map(|decision| decision as u8),
        Disabled | ConfirmWrites | RedactResults => value.as_bool().map(u8::from),
        Enabled => value.as_bool().map(|is_enabled| u8::from(!is_enabled)),
        OnToolChange => ["notify", "hold"].iter().position(|it| value == it).map(|rank| rank as u8),
        RunAs | Sandbox => value.is_string().then_some(0),
        AllowTools | DenyTools | ConfirmTools => strings(value).map(|_| 0),
    };
    match (restriction, strings(&earlier), strings(&later)) {
        (AllowTools, Some(a), Some(b)) => intersection(&a, &b).into(),
        (DenyTools | ConfirmTools, Some(a), Some(b)) => [a, b].concat().into(),
        _ if rank(&earlier).unwrap_or(u8::MAX) > rank(&later).unwrap_or(u8::MAX) => earlier,
        _ => later,
    }
}

/// Returns the items of a list of strings, or `None` for any other value.
pub fn strings(value: &Value) -> Option<Vec<&str>> {
    value.as_array()?.iter().map(Value::as_str).collect()
}

/// Returns globs that match only names which both lists match. Globs that merely overlap are left out,
/// since no glob need stand for their overlap. A negated glob is kept, to be reported.
fn intersection<'a>(a: &[&'a str], b: &[&'a str]) -> Vec<&'a str> {
    let mut both = Vec::new();
    for (list, other) in [(a, b), (b, a)] {
        for glob in list {
            let is_kept = is_negated(glob) || other.iter().any(|outer| covers(outer, glob));
            if is_kept && !both.contains(glob) {
                both.push(*glob);
            }
        }
    }
    both
}

/// Renames other clients' restrictions to our spelling, where the entry does not use that already.
pub fn respell(entry: &mut Map<String, Value>) {
    for (spelling, restriction) in SPELLINGS {
        let ours = restriction.to_string();
        if !entry.contains_key(&ours)
            && let Some(value) = entry.shift_remove(spelling)
            && !restriction.is_lifted_by(&value)
        {
            entry.insert(ours, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_near_miss_names_the_key_that_was_meant() {
        #[rustfmt::skip]
        let cases: [(Restriction, &[&str]); 8] = [
            (Sandbox, &["Sandbox", "sandbx", "sand_box", "sandboxed", "sandbox_enabled"]),
            (DenyTools, &[
                "denytools", "deny_tools", "deny-tools", "DenyTools", "denyTool", "dneyTools", "deniedTools", "deny",
                "denyTools ", "disallowedTools", "blockedTools", "blocklist", "toolDenylist", "exclude_tools",
                "excludedTools", "disableTools", "toolsDisabled",
            ]),
            (AllowTools, &["allowedTools", "allow_tools", "enabledTools", "include_tools", "allowlist", "onlyTools"]),
            (ConfirmTools, &["confirm", "confirm_tools", "confrimTools", "requireConfirmation", "askTools"]),
            (MutatingTools, &["mutatingTool", "mutating", "readOnly"]),
            (Disabled, &["disable", "Disabled", "disbaled"]),
            (RunAs, &["run_as", "runas"]),
            (RedactResults, &["redact_results", "redactResult", "redactToolResults", "redact", "maskSecrets"]),
        ];
        for (restriction, keys) in cases {
            for key in keys {
                let error = check_member(key, &json!(["x"])).expect_err(key);
                assert!(error.contains(&format!("write {restriction},")), "{error}");
            }
        }
    }

    #[test]
    fn keys_that_restrict_nothing_pass() {
        let entry = json!({
            "alwaysAllow": ["x"], "autoApprove": ["x"], "cdw": "/", "disabledReason": "old", "_denyTools": ["x"],
            "// denyTools": ["x"], "blockedTools": [], "enable": true, "readOnly": false, "tools": ["*"],
            "env": {"DISABLED_TOOLS": "x", "READ_ONLY": "1"}, "oauth": {"enabled": false}, "args": ["denyTools"],
            "sandbox": {"enabled": false}, "description": "deny",
        });
        for (key, value) in entry.as_object().unwrap() {
            assert_eq!(check_member(key, value), Ok(()));
        }
    }

    #[test]
    fn a_rule_that_is_nested_too_deeply_is_found() {
        let entry = json!({
            "env": {"denyTools": "x"}, "policy": {"tools": {"deny": ["x"]}}, "rules": [{"confirm": ["x"]}],
            "tools": {"delete": false},
        });
        for (key, value) in entry.as_object().unwrap() {
            assert!(check_member(key, value).is_err(), "{key}");
        }
    }

    #[test]
    fn the_stricter_of_two_values_wins_in_either_order() {
        for (key, a, b, expected) in [
            ("denyTools", json!(["a"]), json!([]), json!(["a"])),
            ("denyTools", json!(["a"]), json!(null), json!(["a"])),
            ("denyTools", json!("a"), json!(["b"]), json!("a")),
            ("allowTools", json!(["read_*", "x"]), json!(["read_a", "y"]), json!(["read_a"])),
            ("allowTools", json!(["a"]), json!(["b"]), json!([])),
            ("mutatingTools", json!("deny"), json!("confirm"), json!("deny")),
            ("mutatingTools", json!("Deny"), json!("allow"), json!("Deny")),
            ("disabled", json!(true), json!(false), json!(true)),
            ("enabled", json!(true), json!(false), json!(false)),
            ("denyTool", json!(["a"]), json!([]), json!(["a"])),
        ] {
            for values in [[&a, &b], [&b, &a]] {
                let mut entry = Map::new();
                for value in values {
                    insert_strictest(&mut entry, key.to_owned(), value.clone());
                }
                assert_eq!(entry[key], expected, "{key}: {values:?}");
            }
        }
    }
}
