//! Turns a caller's tool limits into rules for one server. Those rules can only deny tools.

use std::collections::BTreeMap;

use super::pattern::{self, Pattern};
use super::rules::ToolPolicy;
use super::spelling::snake_case;
use crate::api::ToolLimits;
use crate::util::sync::Mutex;
use crate::util::text;

/// Stands between the server and the tool in a pattern.
const SEPARATOR: char = ':';
/// How many compiled patterns are kept. When there are more, all are compiled again.
const MAX_COMPILED: usize = 1024;

/// Fails if a pattern is not in our syntax, and so would not limit what its author meant.
pub fn check(limits: &ToolLimits) -> Result<(), String> {
    for written in limits.allow_tools.iter().flatten().chain(&limits.deny_tools) {
        let cause = match written.split_once(SEPARATOR) {
            Some(("", _) | (_, "")) => {
                Some("lacks a name beside its colon; write SERVER:TOOL, with * for all")
            }
            Some((server, tool)) => pattern::syntax_error(server).or_else(|| pattern::syntax_error(tool)),
            None => pattern::syntax_error(written),
        };
        if let Some(cause) = cause {
            return Err(format!("the tool pattern {:?} {cause}", text::printable_name(written)));
        }
    }
    Ok(())
}

/// Returns the rules that `limits` make for `server`.
///
/// A deny pattern whose server is misspelt applies to the servers that it nearly names. `configured_servers` is called
/// only to tell such a slip from the name of another server.
pub fn rules_for(
    limits: &ToolLimits,
    server: &str,
    configured_servers: impl Fn() -> Vec<String>,
) -> ToolPolicy {
    let is_named = |glob: &Pattern| glob.matches(server);
    let is_meant = |glob: &Pattern| {
        is_named(glob)
            || (glob.nearly_matches(&snake_case(server))
                && !configured_servers().iter().any(|other| glob.matches(other)))
    };
    let allowed = limits.allow_tools.as_ref().map(|patterns| tool_patterns(patterns, server, is_named));
    ToolPolicy::of_caller(allowed, tool_patterns(&limits.deny_tools, server, is_meant), limits.read_only)
}

/// Returns the tool part of each pattern that names no server, or one that `applies` accepts.
fn tool_patterns(patterns: &[String], server: &str, applies: impl Fn(&Pattern) -> bool) -> Vec<Pattern> {
    let tool_globs = patterns.iter().filter_map(|written| match written.split_once(SEPARATOR) {
        Some((servers, tools)) => applies(&compile(servers, "")).then_some(tools),
        None => Some(written.as_str()),
    });
    tool_globs.map(|glob| compile(glob, server)).collect()
}

/// A caller's rules are made for each look-up of a server, so their compiled patterns are kept.
fn compile(glob: &str, server: &str) -> Pattern {
    static COMPILED: Mutex<BTreeMap<(String, String), Pattern>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock();
    if compiled.len() > MAX_COMPILED {
        compiled.clear();
    }
    let entry = compiled.entry((glob.to_owned(), server.to_owned()));
    entry.or_insert_with(|| Pattern::new(glob, server)).clone()
}

/// Returns the patterns whose server part matches none of `servers`.
pub fn patterns_without_server<'a>(limits: &'a ToolLimits, servers: &[String]) -> Vec<&'a str> {
    let lacks_server = |written: &&str| {
        let Some((glob, _)) = written.split_once(SEPARATOR) else { return false };
        let glob = compile(glob, "");
        !servers.iter().any(|server| glob.matches(server))
    };
    let patterns = limits.allow_tools.iter().flatten().chain(&limits.deny_tools);
    patterns.map(String::as_str).filter(lacks_server).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn limits(fields: Value) -> ToolLimits {
        serde_json::from_value(fields).unwrap()
    }

    fn allows(limits: &ToolLimits, server: &str, tool: &str) -> bool {
        let configured = || ["files", "tracker", "git", "git-hub"].map(str::to_owned).to_vec();
        rules_for(limits, server, configured).is_visible(tool, "{}")
    }

    #[test]
    fn a_pattern_applies_to_the_servers_that_it_names_or_else_to_all() {
        let limits =
            limits(json!({"allowTools": ["fi*:read_*", "list", "*:a:b"], "denyTools": ["git:list"]}));
        for (server, tool, is_allowed) in [
            ("files", "read_a", true),
            ("tracker", "read_a", false),
            ("tracker", "list", true),
            ("tracker", "a:b", true),
            ("git", "list", false),
            ("git-hub", "list", true),
        ] {
            assert_eq!(allows(&limits, server, tool), is_allowed, "{server} {tool}");
        }
    }

    #[test]
    fn a_misspelt_server_still_denies_and_never_allows() {
        let denying = limits(json!({"denyTools": ["trakcer:close", "Files:write"]}));
        assert!(!allows(&denying, "tracker", "close") && !allows(&denying, "files", "write"));
        assert!(allows(&denying, "git", "close"));
        assert!(!allows(&limits(json!({"allowTools": ["trakcer:*"]})), "tracker", "close"));
    }

    #[test]
    fn a_pattern_in_another_syntax_is_refused() {
        for pattern in ["", "s:", ":t", "s: t", "!s:t", "s:!t", "s:^t", "a,b"] {
            assert!(check(&limits(json!({"denyTools": [pattern]}))).is_err(), "{pattern:?}");
        }
        assert_eq!(check(&limits(json!({"allowTools": ["s:*", "*:t", "t?"]}))), Ok(()));
    }
}
