//! Finds restrictions that stand outside every server's entry, where they would restrict nothing.

use serde_json::Value;

use super::keys::{self, Restriction};
use super::sandbox;
use super::spelling::{distance_to_key, squashed};
use crate::util::text;

/// Parts of the names under which people look for a way to restrict all servers at once.
const CATCH_ALL_WORDS: [&str; 6] = ["default", "global", "polic", "permission", "rules", "restriction"];

/// What else the object that holds a key may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Neighbours {
    /// Only servers, so any other key is a mistake.
    Servers,
    /// The top of our own file, beside a wrapper. Another client's settings may have been pasted there.
    PastedSettings,
    /// Another client's settings, which may well have a key such as `confirm` or `permissions`.
    ClientSettings,
}

/// Fails if `key`, whose value is not a server, states a restriction.
pub fn check(key: &str, value: &Value, neighbours: Neighbours) -> Result<(), String> {
    match find(key, value, neighbours) {
        Some((key, restriction)) => Err(format!(
            "{} has no effect outside a server's entry; put it inside each, as {restriction}",
            text::printable_name(key)
        )),
        None => Ok(()),
    }
}

fn find<'a>(key: &'a str, value: &'a Value, neighbours: Neighbours) -> Option<(&'a str, Restriction)> {
    let is_list = keys::strings(value).is_some();
    // Gemini CLI has both at the top: we apply the first, and the second only skips its prompts.
    let is_gemini_list = is_list && matches!(key, "excludeTools" | "allowedTools");
    if keys::is_comment(key) || (is_gemini_list && neighbours != Neighbours::Servers) {
        return None;
    }
    let restriction = match neighbours {
        Neighbours::Servers => Restriction::meant_by(key),
        Neighbours::PastedSettings if is_list => Restriction::meant_by(key),
        _ => Restriction::spelt_like(key),
    };
    let restricts = |restriction: &Restriction| match restriction {
        // Several clients have a `sandbox` of their own among their settings.
        Restriction::Sandbox if neighbours == Neighbours::ClientSettings => sandbox::has_grants(value),
        Restriction::Sandbox => sandbox::asks_for_sandbox(value),
        _ => !restriction.is_lifted_by(value),
    };
    if let Some(restriction) = restriction.filter(restricts) {
        return Some((key, restriction));
    }
    if neighbours != Neighbours::ClientSettings && is_catch_all(key) {
        return keys::nested_rule(key, value);
    }
    // Among servers, an object with rules and no command is an unfinished entry, which spoils only itself.
    if neighbours == Neighbours::Servers {
        return None;
    }
    value.as_object()?.iter().filter(|(key, _)| !keys::is_comment(key)).find_map(|(key, value)| {
        let restriction = Restriction::spelt_like(key)?;
        let is_sandbox = restriction == Restriction::Sandbox && sandbox::has_grants(value);
        (is_sandbox || (restriction.is_about_tools() && !restriction.is_lifted_by(value)))
            .then_some((key.as_str(), restriction))
    })
}

fn is_catch_all(key: &str) -> bool {
    let squashed = squashed(key);
    matches!(key, "*" | "all") || CATCH_ALL_WORDS.iter().any(|word| squashed.contains(word))
}

/// Fails if this member of `mcp` is a misspelt or malformed form of Gemini CLI's lists of servers.
pub fn check_server_list(key: &str, value: &Value) -> Result<(), String> {
    match ["allowed", "excluded"].into_iter().find(|list| distance_to_key(key, list).is_some()) {
        Some(list) if list != key || !(value.is_array() || value.is_null()) => {
            Err(format!("mcp.{}: expected mcp.{list}, as a list of server names", text::printable_name(key)))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Neighbours::{ClientSettings, PastedSettings, Servers};
    use super::*;

    #[test]
    fn the_more_a_key_may_belong_to_another_client_the_closer_it_must_be_to_ours() {
        for (key, value, is_refused) in [
            ("denyTools", json!(["x"]), [true, true, true]),
            ("blockedTools", json!(["x"]), [true, true, false]),
            ("toolPolicy", json!({"s": {"deny": ["x"]}}), [true, true, false]),
            ("confirm", json!(true), [true, false, false]),
            ("s", json!({"denyTools": ["x"]}), [false, true, true]),
            ("sandbox", json!(true), [true, true, false]),
            ("sandbox", json!({"read": ["/a"]}), [true, true, true]),
            ("sandbox", json!({"filesystem": {"denyRead": ["/a"]}}), [false, false, false]),
            ("denyTools", json!([]), [false, false, false]),
        ] {
            let found =
                [Servers, PastedSettings, ClientSettings].map(|place| check(key, &value, place).is_err());
            assert_eq!(found, is_refused, "{key}: {value}");
        }
    }
}
