//! Makes an entry of a `server.json`, the file that describes a server in the MCP registry.
//!
//! The file is a stranger's text. It can make the daemon expand no placeholder, choose no registry, pass no option
//! to npm or uv, and get none of the user's variables that the user does not give it.

mod format;
mod mixed_text;
mod source;
mod values;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use wildmatch::WildMatch;

use crate::config::launcher::Invocation;
use crate::platform::variables;
use crate::util::text;
use format::{Input, Package, ServerFile, Transport};
use mixed_text::MixedText;
use values::Values;

pub use values::{Answer, Ask, Question};

/// The variables that decide which code runs, what a sandbox holds or where traffic goes. Only the user sets them.
#[rustfmt::skip]
const RESERVED_VARIABLES: &[&str] = &[
    "PATH", "HOME", "TMPDIR", "XDG_*", "LD_*", "DYLD_*", "NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONHOME",
    "NPM_CONFIG_*", "UV_*", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "MCP_ON_DEMAND_*",
];

/// What the user gave on the command line.
pub struct Given {
    /// The keys of an entry that the flags stand for.
    keys: Value,
    env: IndexMap<String, String>,
    args: Vec<String>,
}

impl Given {
    pub fn new(keys: Value, args: &[String]) -> Self {
        let env = serde_json::from_value(keys["env"].clone()).unwrap_or_default();
        Self { keys, env, args: args.to_vec() }
    }

    fn has_header(&self, name: &str) -> bool {
        self.keys["headers"].as_object().is_some_and(|all| all.keys().any(|it| it.eq_ignore_ascii_case(name)))
    }
}

pub struct Plan {
    /// The package to install, or `None` if the entry is that of a remote server.
    pub package: Option<Invocation>,
    /// The entry with all that the user gave, but without the key `package`.
    pub entry: Value,
    pub notices: Vec<String>,
}

pub enum PlanError {
    /// Why the file cannot be used, as a clause.
    Unusable(String),
    /// For each required value that is missing, the flag that gives it.
    Missing(Vec<String>),
}

/// Chooses the file's first package that can be installed, or else a remote server, and finds the values it needs.
pub fn plan(content: &[u8], given: &Given, ask: Ask) -> Result<Plan, PlanError> {
    let mut ask = |question: &Question| ask(question);
    let mut values = Values::new(&given.env, &mut ask);
    let plan = read(content, given, &mut values).map_err(PlanError::Unusable)?;
    if values.missing.is_empty() { Ok(plan) } else { Err(PlanError::Missing(values.missing)) }
}

fn read(content: &[u8], given: &Given, values: &mut Values) -> Result<Plan, String> {
    let file = ServerFile::parse(content)?;
    let installable = file.packages.iter().find_map(|package| Some((package, source::registry_of(package)?)));
    let remote = file.remotes.iter().min_by_key(|remote| remote.kind.as_deref() == Some("sse"));
    let mut variables: &[Input] = &[];
    let (package, mut entry) = match (installable, remote) {
        (Some((package, registry)), _) => {
            let invocation = source::read(package, registry)?;
            variables = &package.environment_variables;
            let entry = package_entry(package, &invocation, given, values)?;
            (Some(invocation), entry)
        }
        (None, Some(remote)) => (None, remote_entry(remote, given, values)?),
        (None, None) => return Err(nothing_to_install(&file.packages)),
    };
    if let Some(description) = file.description.as_deref().filter(|text| !text.trim().is_empty()) {
        entry["description"] = text::printable_name(&text::one_line(description)).into();
    }
    for (key, value) in given.keys.as_object().into_iter().flatten().filter(|(key, _)| *key != "env") {
        match (entry.get_mut(key), value) {
            (Some(Value::Object(members)), Value::Object(more)) => members.extend(more.clone()),
            _ => entry[key] = value.clone(),
        }
    }
    // A value that has filled a `{variable}` is no environment variable as well.
    for (name, value) in &given.env {
        let is_declared = variables.iter().any(|it| it.name.as_ref() == Some(name));
        if entry["env"][name].is_null() && (is_declared || !values.used.contains(name)) {
            entry["env"][name] = value.as_str().into();
        }
    }
    Ok(Plan { package, entry, notices: std::mem::take(&mut values.notices) })
}

fn nothing_to_install(packages: &[Package]) -> String {
    let describe = |package: &Package| match package.transport.kind.as_deref() {
        Some(transport) if transport != "stdio" => format!("{} over {transport}", package.registry_type),
        _ => package.registry_type.clone(),
    };
    let kinds: Vec<_> = packages.iter().map(describe).collect();
    if kinds.is_empty() {
        return "it lists no package and no remote server".to_owned();
    }
    format!(
        "it offers only {}, and install takes npm and pypi packages over stdio; \
         set that up yourself, and give its command or URL to: mcp-on-demand add",
        text::printable_name(&kinds.join(", "))
    )
}

fn package_entry(
    package: &Package,
    invocation: &Invocation,
    given: &Given,
    values: &mut Values,
) -> Result<Value, String> {
    let mut entry = json!({});
    if let Some(bin) = &invocation.bin {
        entry["bin"] = bin.as_str().into();
    }
    let mut args = Vec::new();
    for word in &invocation.args {
        args.push(values::finish("a runtime argument", MixedText::literal(word))?);
    }
    args.extend(arguments(&package.package_arguments, &given.args, values)?);
    if !args.is_empty() {
        entry["args"] = args.into();
    }
    let env = environment(&package.environment_variables, given, values)?;
    if !env.is_empty() {
        entry["env"] = env.into();
    }
    if package.file_sha256.as_ref().is_some_and(|hash| !hash.is_empty()) {
        values.notices.push("The file's fileSha256 is not checked. The registry's hashes are.".to_owned());
    }
    Ok(entry)
}

/// Returns the server's arguments. The user's replace the flags that they repeat, and the first positional argument
/// that the file leaves open together with the later ones.
fn arguments(declared: &[Input], given: &[String], values: &mut Values) -> Result<Vec<String>, String> {
    let is_given = |flag: &str| given.iter().any(|word| word.split('=').next() == Some(flag));
    let takes_value = |word: &str| declared.iter().any(|it| it.flag() == Some(word) && !is_switch(it));
    let is_positional =
        |index: usize| !given[index].starts_with('-') && (index == 0 || !takes_value(&given[index - 1]));
    let gives_positional = (0..given.len()).any(is_positional);

    let mut args = Vec::new();
    let mut unplaced = given;
    for argument in declared {
        match argument.flag() {
            Some(flag) if is_given(flag) => {}
            Some(flag) => args.extend(named_argument(flag, argument, values)?),
            None if gives_positional && argument.value.is_none() => {
                args.extend_from_slice(std::mem::take(&mut unplaced));
            }
            None => {
                let name = argument.value_hint.as_deref().or(argument.name.as_deref()).unwrap_or("argument");
                args.extend(values.resolve(name, argument, &format!("-- {}", text::shell_quote(name)))?);
            }
        }
    }
    args.extend_from_slice(unplaced);
    Ok(args)
}

fn is_switch(argument: &Input) -> bool {
    argument.format.as_deref() == Some("boolean")
}

fn named_argument(flag: &str, argument: &Input, values: &mut Values) -> Result<Vec<String>, String> {
    let how_to_give = format!("-- {} VALUE", text::shell_quote(flag));
    let Some(value) = values.resolve(flag, argument, &how_to_give)? else { return Ok(Vec::new()) };
    let flag = values::finish(flag, MixedText::literal(flag))?;
    Ok(match value.as_str() {
        "false" if is_switch(argument) => Vec::new(),
        "true" if is_switch(argument) => vec![flag],
        "" => vec![flag],
        _ => vec![flag, value],
    })
}

fn environment(declared: &[Input], given: &Given, values: &mut Values) -> Result<Map<String, Value>, String> {
    let mut env = Map::new();
    let mut optional = Vec::new();
    for variable in declared {
        let is_name =
            |name: &&str| !name.is_empty() && !name.contains(|it: char| it == '=' || it.is_control());
        let name =
            variable.name.as_deref().filter(is_name).ok_or("one of its variables has no valid name")?;
        let mut reserved = RESERVED_VARIABLES.iter().chain(variables::CERTIFICATES);
        let is_reserved = reserved.any(|glob| WildMatch::new(glob).matches(&name.to_uppercase()));
        let fills_variable = variable.value.is_some() && variable.variables.contains_key(name);
        if given.env.contains_key(name) && !fills_variable {
            continue;
        }
        let flag = values::env_flag(name);
        if is_reserved && (variable.value.is_some() || variable.default.is_some()) {
            let name = text::printable_name(name);
            values
                .notices
                .push(format!("A server.json may not set {name}. If the server needs it, give {flag}"));
        } else if let Some(value) = values.resolve(name, variable, &flag)? {
            env.insert(name.to_owned(), value.into());
        } else {
            optional.push(name);
        }
    }
    if !optional.is_empty() {
        values
            .notices
            .push(format!("Optional variables, not set: {}.", text::printable_name(&optional.join(", "))));
    }
    Ok(env)
}

fn remote_entry(remote: &Transport, given: &Given, values: &mut Values) -> Result<Value, String> {
    if !given.args.is_empty() {
        return Err("it describes a remote server, which takes no arguments".to_owned());
    }
    let url = remote.url.clone().ok_or("its remote server has no url")?;
    let url = Input {
        value: Some(url),
        variables: remote.variables.clone(),
        is_required: true,
        ..Input::default()
    };
    let mut entry = json!({"url": values.resolve("url", &url, "mcp-on-demand add")?});
    if remote.kind.as_deref() == Some("sse") {
        entry["type"] = "sse".into();
    }
    for header in &remote.headers {
        let name = header.name.as_deref().ok_or("one of its headers has no name")?;
        let flag = format!("--header {}", text::shell_quote(&format!("{name}: VALUE")));
        if !given.has_header(name)
            && let Some(value) = values.resolve(name, header, &flag)?
        {
            entry["headers"][name] = value.into();
        }
    }
    Ok(entry)
}
