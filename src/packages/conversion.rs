//! Works out what an `npx` or `uvx` entry must keep when it becomes an installed server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use url::Url;

use crate::config::launcher::Invocation;
use crate::config::package::Registry;
use crate::config::template::{self, Segment};
use crate::config::{Home, Sandbox};
use crate::platform::sandbox::HostGrant;
use crate::platform::{paths, variables};
use crate::util::text;

/// The variables whose paths are the system's business, and not files that the server works on.
const SYSTEM_VARIABLES: [&str; 6] = ["PATH", "HOME", "TMPDIR", "TMP", "TEMP", "SHELL"];

/// An entry that is being converted, and the surroundings that give its paths their meaning.
pub struct Conversion<'a> {
    pub entry: &'a Value,
    pub invocation: &'a Invocation,
    pub home: &'a Home,
    /// The environment of this command.
    pub variables: BTreeMap<String, String>,
    /// Whether a path is one that no grant opens.
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
}

/// The sandbox for a converted entry.
pub struct KeptAccess {
    pub sandbox: Sandbox,
    /// The paths that the entry names, and that cannot be granted, each with the reason.
    pub left_out: Vec<String>,
}

impl Conversion<'_> {
    /// Fails if the entry's variables or directory make its launcher fetch other code than `install` would.
    pub fn check_same_code(&self) -> Result<(), String> {
        let source = &self.invocation.source;
        for (name, value) in self.env() {
            let is_ours_too = self.expand(value).as_deref() == variables::get(&self.variables, name);
            if chooses_code(source.registry, name) && !is_ours_too {
                let name = text::printable_name(name);
                return Err(format!(
                    "its variable {name} decides what is downloaded; export that for this command too"
                ));
            }
        }
        let Some(cwd) = self.cwd().filter(|_| source.registry == Registry::Npm) else { return Ok(()) };
        let is_users_own = |path: &Path| self.expand("~/.npmrc").is_some_and(|own| path == Path::new(&own));
        let program = self.invocation.bin.as_ref().unwrap_or(&source.name);
        let local = [
            format!("node_modules/{}", source.name),
            format!("node_modules/.bin/{program}"),
            ".npmrc".into(),
        ];
        match local.iter().map(|name| cwd.join(name)).find(|path| path.exists() && !is_users_own(path)) {
            Some(path) => Err(format!("npx uses {} from its cwd, which install would not", path.display())),
            None => Ok(()),
        }
    }

    /// Grants every public host, and the paths and hosts that the entry's `args`, `env`, `roots` and `cwd` name.
    pub fn kept_access(&self) -> KeptAccess {
        let mut kept = KeptAccess { sandbox: Sandbox::default(), left_out: Vec::new() };
        kept.sandbox.network.extend("*".parse::<HostGrant>());
        let args = self.invocation.args.iter().map(|arg| value_of_argument(arg));
        let env = self.env().filter(|(name, _)| !SYSTEM_VARIABLES.contains(name)).map(|(_, value)| value);
        for value in args.chain(env) {
            if let Some(host) = self.expand(value).as_deref().and_then(private_host) {
                push_new(&mut kept.sandbox.network, host);
            } else if let Some(path) = self.path_of_value(value) {
                self.grant(path, &mut kept);
            }
        }
        for root in self.entry["roots"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.grant(root.to_owned(), &mut kept);
        }
        // People give the home folder as `cwd` only to have one.
        let holds_home =
            |cwd: PathBuf| self.expand("~").is_some_and(|home| Path::new(&home).starts_with(cwd));
        if let Some(cwd) = self.entry["cwd"].as_str().filter(|_| !self.cwd().is_some_and(holds_home)) {
            self.grant(cwd.to_owned(), &mut kept);
        }
        kept
    }

    /// Returns the grant for a value that is meant as a path. A relative path starts at the server's directory.
    fn path_of_value(&self, value: &str) -> Option<String> {
        if names_workspace(value) {
            return value.starts_with("${workspace").then(|| value.to_owned());
        }
        let expanded = self.expand(value).filter(|expanded| !expanded.is_empty())?;
        if Path::new(&expanded).is_absolute() {
            return Some(value.to_owned());
        }
        let is_relative = value == "." || paths::starts_with_dot_segment(value);
        let is_in_cwd = self.cwd().is_some_and(|cwd| cwd.join(&expanded).exists());
        let directory = self.entry["cwd"].as_str().unwrap_or("${workspaceFolder}");
        (is_relative || is_in_cwd).then(|| match value.trim_start_matches("./") {
            "." | "" => directory.to_owned(),
            below => format!("{directory}/{below}"),
        })
    }

    fn grant(&self, template: String, kept: &mut KeptAccess) {
        // The project differs from call to call, so only the project itself is sure to exist.
        if names_workspace(&template) {
            let project = template.split_inclusive('}').next().unwrap_or_default();
            return push_new(&mut kept.sandbox.write, project.to_owned());
        }
        let mut leave_out =
            |why| push_new(&mut kept.left_out, format!("{} ({why})", text::printable_name(&template)));
        let Some(path) = self.expand_path(&template) else { return leave_out("not known now") };
        let Ok(path) = paths::canonical(&path) else {
            // A token or the path of a URL may begin with a slash too, and is not to be printed.
            if path.parent().is_some_and(|folder| folder.parent().is_some() && folder.is_dir()) {
                leave_out("does not exist");
            }
            return;
        };
        if (self.is_hidden)(&path) {
            return leave_out("belongs to the daemon or the desktop");
        }
        // The daemon refuses to read an `envFile` that the server could rewrite.
        let env_file =
            self.entry["envFile"].as_str().and_then(|file| paths::canonical(self.expand_path(file)?).ok());
        let holds_env_file = env_file.is_some_and(|file| file.starts_with(&path));
        push_new(if holds_env_file { &mut kept.sandbox.read } else { &mut kept.sandbox.write }, template);
    }

    fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        let members = self.entry["env"].as_object().into_iter().flatten();
        members.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    fn cwd(&self) -> Option<PathBuf> {
        self.expand_path(self.entry["cwd"].as_str()?)
    }

    fn expand_path(&self, template: &str) -> Option<PathBuf> {
        Some(self.home.config().join(self.expand(template)?))
    }

    /// Expands the variables of `template`. Returns `None` if one is not set, or if the value comes from a file, a
    /// command, a stored secret or the caller's project.
    fn expand(&self, template: &str) -> Option<String> {
        let expand_segment = |segment| match segment {
            Segment::Text(text) => Some(text),
            Segment::Home => variables::get(&self.variables, "HOME"),
            Segment::Variable { name, default, .. } => {
                variables::get(&self.variables, &name).or(default.filter(|text| !text.contains(['{', '~'])))
            }
            Segment::File(_)
            | Segment::Command(_)
            | Segment::Secret { .. }
            | Segment::Workspace
            | Segment::WorkspaceName => None,
        };
        template::segments(template).into_iter().map(expand_segment).collect()
    }
}

/// Whether this variable tells the launcher where to download from, or which versions to take.
fn chooses_code(registry: Registry, variable: &str) -> bool {
    let (prefix, words): (_, &[&str]) = match registry {
        Registry::Npm => {
            ("NPM_CONFIG_", &["REGISTRY", "USERCONFIG", "GLOBALCONFIG", "PACKAGE", "TAG", "BEFORE"])
        }
        Registry::Pypi => {
            ("UV_", &["INDEX", "FIND_LINKS", "CONFIG", "CONSTRAINT", "OVERRIDE", "EXCLUDE", "PYTHON"])
        }
    };
    let variable = variable.to_ascii_uppercase();
    variable.strip_prefix(prefix).is_some_and(|setting| words.iter().any(|word| setting.contains(word)))
}

/// Returns the value of `--name=value`, and any other argument whole.
fn value_of_argument(argument: &str) -> &str {
    argument.split_once('=').filter(|(name, _)| name.starts_with('-')).map_or(argument, |(_, value)| value)
}

fn names_workspace(template: &str) -> bool {
    template::segments(template).contains(&Segment::Workspace)
}

/// Returns the grant for a URL whose host is `localhost` or an address. `*` covers the names of all other hosts.
fn private_host(value: &str) -> Option<HostGrant> {
    let url = Url::parse(value).ok()?;
    let is_address = |host: &str| host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
    let host = url.host_str().filter(|host| *host == "localhost" || is_address(host))?;
    match url.port_or_known_default() {
        Some(port) => format!("{host}:{port}").parse().ok(),
        None => host.parse().ok(),
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
