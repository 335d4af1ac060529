//! Rewrites VS Code's sandbox as ours.
//!
//! VS Code lets a server read everything, and has deny lists. Our sandbox only grants, so a grant that a deny rule may
//! touch is narrowed or left out.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::policy::keys::strings;
use crate::config::policy::sandbox::{self, Sandbox};
use crate::config::template;
use crate::platform::paths;

const DEFAULT_ACCESS: &str = "the access that VS Code's sandbox gives unasked (reading any file, npm's registry; grant what is needed with `allow`)";

/// Replaces VS Code's sandbox keys with ours, and returns what the server loses. Relative paths must have been
/// anchored.
pub fn carry_over_sandbox(entry: &mut Value) -> Vec<String> {
    let Value::Object(members) = entry else { return Vec::new() };
    let is_enabled = members
        .shift_remove(sandbox::VSCODE_SWITCH)
        .is_some_and(|switch| switch != false && !switch.is_null());
    // Any other value is ours or a mistake, and stays to be checked.
    if members.get(sandbox::KEY).is_some_and(|value| !sandbox::is_foreign(value) && *value != false) {
        return Vec::new();
    }
    if !is_enabled || !members.contains_key("command") {
        members.retain(|key, value| key != sandbox::KEY || !sandbox::is_foreign(value));
        return Vec::new();
    }
    let theirs = &entry[sandbox::KEY];
    let mut ours = Sandbox::default();
    let mut losses = vec![DEFAULT_ACCESS.to_owned()];
    carry_over_paths(&theirs["filesystem"], entry["cwd"].as_str(), &mut ours, &mut losses);
    carry_over_hosts(&theirs["network"], &mut ours, &mut losses);
    entry[sandbox::KEY] = ours.to_value();
    losses
}

/// VS Code also lets a server write in its directory, `cwd`.
fn carry_over_paths(rules: &Value, cwd: Option<&str>, ours: &mut Sandbox, losses: &mut Vec<String>) {
    for path in allowed(rules, "allowWrite", losses).into_iter().chain(cwd) {
        let is_denied_by = |list: &str| is_denied(&rules[list], |denied| paths_may_overlap(path, denied));
        let mut grant = Sandbox::default();
        if Sandbox::parse_path(path).is_err() || path.contains('*') {
            losses.push(format!("access to {path} (not a path that can be granted)"));
        } else if is_denied_by("denyRead") {
            losses.push(format!("access to {path} (denyRead may cover a part of it)"));
        } else if is_denied_by("denyWrite") {
            losses.push(format!("writing in {path} (denyWrite may cover a part of it)"));
            grant.read.push(path.to_owned());
        } else {
            grant.write.push(path.to_owned());
        }
        ours.extend(grant);
    }
}

fn carry_over_hosts(rules: &Value, ours: &mut Sandbox, losses: &mut Vec<String>) {
    for host in allowed(rules, "allowedDomains", losses) {
        match host.parse() {
            Err(_) => losses.push(format!("access to {host} (not a host that can be granted)")),
            Ok(_) if is_denied(&rules["deniedDomains"], |denied| hosts_may_overlap(host, denied)) => {
                losses.push(format!("access to {host} (deniedDomains may cover a part of it)"));
            }
            Ok(grant) => ours.network.push(grant),
        }
    }
}

fn allowed<'a>(rules: &'a Value, list: &str, losses: &mut Vec<String>) -> Vec<&'a str> {
    let items = strings(&rules[list]);
    if items.is_none() && !rules[list].is_null() {
        losses.push(format!("{list} (not a list of strings)"));
    }
    items.unwrap_or_default()
}

/// A malformed list denies everything.
fn is_denied(list: &Value, may_overlap: impl Fn(&str) -> bool) -> bool {
    !list.is_null() && strings(list).is_none_or(|denied| denied.into_iter().any(may_overlap))
}

fn paths_may_overlap(a: &str, b: &str) -> bool {
    match (fixed_folder(a), fixed_folder(b)) {
        (Some(a), Some(b)) => a.starts_with(&b) || b.starts_with(&a),
        _ => true,
    }
}

/// Returns the real path that holds all that a pattern can match, or `None` if that depends on a variable.
fn fixed_folder(pattern: &str) -> Option<PathBuf> {
    let expanded = template::expand_home(pattern)?;
    let is_literal = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
    let fixed: PathBuf = Path::new(&expanded).iter().take_while(is_literal).collect();
    let real =
        |existing: &Path| Some(paths::canonical(existing).ok()?.join(fixed.strip_prefix(existing).ok()?));
    fixed.ancestors().find_map(real).filter(|_| fixed.is_absolute())
}

fn hosts_may_overlap(a: &str, b: &str) -> bool {
    let name = |pattern: &str| {
        pattern.split(':').next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
    };
    let covers =
        |outer: &str, inner: &str| outer.rsplit_once('*').is_some_and(|(_, suffix)| inner.ends_with(suffix));
    let (a, b) = (name(a), name(b));
    a == b || covers(&a, &b) || covers(&b, &a)
}
