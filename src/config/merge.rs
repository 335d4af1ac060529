//! Merges two entries for the same server, keeping the restrictions of both.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::launcher::Invocation;
use super::package::Package;
use super::policy::covers;
use super::policy::keys::{self, IN_PROJECTS, Restriction};
use super::policy::sandbox::{self, SandboxChoice};
use super::remote::OAuth;
use super::template::{self, Segment};

/// Whether two entries start the same program in the same way, or reach the same URL. An installed package is the
/// same server as the `npx` or `uvx` entry that it could be converted from.
pub fn is_same_server(ours: &Value, theirs: &Value) -> bool {
    let agree_on = |key: &&str| normalized(&ours[key]) == normalized(&theirs[key]);
    let run_the_same = if Package::is_in(ours) {
        program_of(ours).is_some_and(|program| Some(program) == program_of(theirs))
    } else {
        ["command", "args", "url"].iter().all(agree_on)
    };
    run_the_same
        && ["envFile", "cwd"].iter().all(agree_on)
        && (agree_on(&"env") || environment(ours) == environment(theirs))
        && (ours["onlyIn"].is_null() || agree_on(&"onlyIn"))
}

/// Returns an entry's command or package and its arguments, or its URL. Entries for which this is equal have the same
/// tools, or those of another version.
pub fn program_of(entry: &Value) -> Option<[Value; 3]> {
    let installed = Package::read(entry).ok().flatten().filter(|_| Package::is_in(entry));
    let launched = || Invocation::of_entry(entry).ok().map(|it| (it.source, it.bin, it.args));
    if let Some((source, bin, args)) = installed.map(|it| (it.source, it.bin, it.args)).or_else(launched) {
        return Some([json!([source.without_exact_version(), bin]), normalized(&json!(args)), Value::Null]);
    }
    let names_program = !(entry["command"].is_null() && entry["url"].is_null());
    names_program.then(|| ["command", "args", "url"].map(|key| normalized(&entry[key])))
}

/// Returns `env`, with each inherited variable written as a reference to itself.
fn environment(entry: &Value) -> BTreeMap<&str, Value> {
    let inherited = keys::strings(&entry["inheritEnv"]).unwrap_or_default();
    let mut variables: BTreeMap<_, _> = inherited
        .into_iter()
        .filter(|name| *name != "*")
        .map(|name| (name, normalized(&format!("${{{name}}}").into())))
        .collect();
    let env = entry["env"].as_object().into_iter().flatten();
    variables.extend(env.map(|(name, value)| (name.as_str(), normalized(value))));
    variables
}

/// Returns a form of `value` that is the same in every client's spelling, for comparing.
fn normalized(value: &Value) -> Value {
    match value {
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Object(members) if members.is_empty() => Value::Null,
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(normalized).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), normalized(value))).collect()
        }
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::String(text) => {
            template::segments(text).iter().map(normalized_segment).collect::<String>().into()
        }
    }
}

fn normalized_segment(segment: &Segment) -> String {
    match segment {
        Segment::Text(text) => (*text).to_owned(),
        Segment::Variable { name, .. } if name == "CLAUDE_PROJECT_DIR" => {
            normalized_segment(&Segment::Workspace)
        }
        Segment::Variable { name, default, .. } => format!("\0{name}:{}\0", default.unwrap_or_default()),
        other => format!("\0{other:?}\0"),
    }
}

/// Adds to `ours` the restrictions of `theirs`, and the variables and timeouts that it needs. Returns the
/// keys of `theirs` that conflict with ours, and so are not carried over.
pub fn merge(ours: &mut Map<String, Value>, theirs: &Value) -> Vec<String> {
    copy_restrictions(ours, theirs, &|_| true);
    inherit_variables(ours, theirs);
    for spellings in [&["startTimeout"][..], &["callTimeout", "timeout"]] {
        if let Some(key) = spellings.iter().find(|key| !theirs[**key].is_null())
            && !spellings.iter().any(|key| ours.contains_key(*key))
        {
            ours.insert((*key).to_owned(), theirs[*key].clone());
        }
    }

    let mut conflicts = Vec::new();
    if !narrow_scopes(ours, theirs) {
        conflicts.push("oauth.scopes".to_owned());
    }
    let our = |key: &str| ours.get(key).unwrap_or(&Value::Null);
    if let (Ok(SandboxChoice::On(wider)), Ok(SandboxChoice::On(narrower))) =
        (SandboxChoice::read(our(sandbox::KEY)), SandboxChoice::read(&theirs[sandbox::KEY]))
        && !narrower.includes(&wider)
    {
        conflicts.push("sandbox (your entry grants more, and is kept)".to_owned());
    }
    if normalized(our("headers")) != normalized(&theirs["headers"]) {
        conflicts.push("headers".to_owned());
    }
    let client_id =
        |oauth: &Value| OAuth::CLIENT_ID_KEYS.iter().find_map(|key| oauth.get(key).map(normalized));
    if client_id(&theirs["oauth"]).is_some_and(|id| Some(id) != client_id(our("oauth"))) {
        conflicts.push("oauth.clientId".to_owned());
    }
    for key in OAuth::ISSUER_KEYS {
        if theirs["oauth"].get(key).is_some_and(|value| normalized(value) != normalized(&our("oauth")[key])) {
            conflicts.push(format!("oauth.{key}"));
        }
    }
    conflicts
}

/// Adds to `ours` the wanted restrictions of `theirs`, including those for single projects.
pub fn copy_restrictions(
    ours: &mut Map<String, Value>,
    theirs: &Value,
    is_wanted: &dyn Fn(Restriction) -> bool,
) {
    let wanted = |key: &str| Restriction::of(key).filter(|restriction| is_wanted(*restriction));
    for (key, value) in theirs.as_object().into_iter().flatten() {
        if let Some(restriction) = wanted(key) {
            restrict(ours, restriction, value);
        }
    }
    for (folder, rules) in theirs[IN_PROJECTS].as_object().into_iter().flatten() {
        for (key, value) in rules.as_object().into_iter().flatten() {
            if let Some(restriction) = wanted(key) {
                restrict_in_project(ours, folder, restriction, value);
            }
        }
    }
}

/// Adds a restriction under the spelling that the entry has for it. Adding it again changes nothing.
pub fn restrict(entry: &mut Map<String, Value>, restriction: Restriction, value: &Value) {
    if restriction.is_lifted_by(value) {
        return;
    }
    let existing = entry.keys().find(|key| Restriction::of(key) == Some(restriction)).cloned();
    let Some(key) = existing else {
        // An entry's `mutatingTools` replaces the setting, which may be stricter.
        if restriction == Restriction::MutatingTools && *value == "confirm" {
            entry.insert(Restriction::ConfirmWrites.to_string(), true.into());
        } else {
            entry.insert(restriction.to_string(), value.clone());
        }
        return;
    };
    let value = match (restriction, keys::strings(&entry[&key]), keys::strings(value)) {
        (Restriction::RunAs, ..) => return,
        // The grants of our entry are the user's later word, which importing again must not undo.
        (Restriction::Sandbox, ..) if !restriction.is_lifted_by(&entry[&key]) => return,
        (Restriction::DenyTools | Restriction::ConfirmTools, Some(listed), Some(mut globs)) => {
            globs.retain(|glob| !listed.iter().any(|outer| covers(outer, glob)));
            json!(globs)
        }
        _ => value.clone(),
    };
    keys::insert_strictest(entry, key, value);
}

/// Adds a restriction for callers inside `folder`, unless the entry has it for everyone.
pub fn restrict_in_project(
    entry: &mut Map<String, Value>,
    folder: &str,
    restriction: Restriction,
    value: &Value,
) {
    let general_keys = entry.iter().filter(|(key, _)| *key != IN_PROJECTS);
    let everywhere: Map<_, _> = general_keys.map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut restricted_everywhere = everywhere.clone();
    restrict(&mut restricted_everywhere, restriction, value);
    if restricted_everywhere == everywhere {
        return;
    }
    // Any other value than an object already makes the entry unusable.
    if let Value::Object(projects) = entry.entry(IN_PROJECTS).or_insert(json!({}))
        && let Value::Object(rules) = projects.entry(folder).or_insert(json!({}))
    {
        restrict(rules, restriction, value);
    }
}

fn inherit_variables(ours: &mut Map<String, Value>, theirs: &Value) {
    for name in keys::strings(&theirs["inheritEnv"]).unwrap_or_default() {
        // The name is kept even beside `*`, because some hosts pass on only the variables that are named.
        if ours.get("inheritEnv") == Some(&Value::Bool(true)) {
            ours.insert("inheritEnv".to_owned(), json!(["*"]));
        }
        if ours.get("env").is_none_or(|env| env[name].is_null())
            && let Value::Array(names) = ours.entry("inheritEnv").or_insert(json!([]))
            && !names
                .iter()
                .filter_map(Value::as_str)
                .any(|glob| glob == name || (glob != "*" && covers(glob, name)))
        {
            names.push(name.into());
        }
    }
}

/// Leaves only the OAuth scopes that both entries allow. Returns `false` if there are none, since an empty
/// list would ask for every scope.
fn narrow_scopes(ours: &mut Map<String, Value>, theirs: &Value) -> bool {
    let mut scopes = OAuth::read_scopes(&theirs["oauth"]).unwrap_or_default();
    if scopes.is_empty() {
        return true;
    }
    let oauth = ours.entry("oauth").or_insert(json!({}));
    let our_scopes = OAuth::read_scopes(oauth).unwrap_or_default();
    if !our_scopes.is_empty() {
        scopes.retain(|scope| our_scopes.contains(scope));
    }
    let is_narrower = !scopes.is_empty() && scopes.len() != our_scopes.len();
    if is_narrower && let Value::Object(oauth) = oauth {
        oauth.shift_remove("scope");
        oauth.insert("scopes".to_owned(), json!(scopes));
    }
    !scopes.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_variable_give_the_same_server() {
        let ours = json!({"command": "c", "args": [1], "env": {"KEY": "${KEY}"}});
        for keys in [
            json!({"env": {"KEY": "{env:KEY}"}}),
            json!({"env": {"KEY": "${KEY:-}"}}),
            json!({"inheritEnv": ["KEY"]}),
        ] {
            let mut theirs = keys;
            theirs["command"] = "c".into();
            theirs["args"] = json!(["1"]);
            assert!(is_same_server(&ours, &theirs), "{theirs}");
        }
        assert!(!is_same_server(&ours, &json!({"command": "c", "args": [1], "env": {"KEY": "${OTHER}"}})));
    }

    #[test]
    fn merging_keeps_the_strictest_of_each_rule_and_is_idempotent() {
        let mut ours =
            json!({"disabled_tools": ["a*"], "allowTools": ["r*", "w"], "oauth": {"scope": "x y"}});
        let theirs = json!({
            "denyTools": ["ab", "c"], "allowTools": ["read"], "disabled": false, "oauth": {"scopes": ["y", "z"]},
            "inProjects": {"/p": {"denyTools": ["d"]}, "/q": {"denyTools": ["c"]}},
        });
        let expected = json!({
            "disabled_tools": ["a*", "c"], "allowTools": ["read"], "oauth": {"scopes": ["y"]},
            "inProjects": {"/p": {"denyTools": ["d"]}},
        });
        for _ in 0..2 {
            assert_eq!(merge(ours.as_object_mut().unwrap(), &theirs), [""; 0]);
            assert_eq!(ours, expected);
        }
    }
}
