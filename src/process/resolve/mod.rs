//! Resolves a server's definition into a program to run or an endpoint to connect to. Resolving expands
//! variables, reads files, and runs the commands that supply secrets.

mod caller_secrets;
mod env_file;
mod error;
mod package;
mod placeholders;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confinement::{Confinement, switch_login_variables};
use super::endpoint::Endpoint;
use super::environment::{self, LaunchContext};
use super::sandbox::{self, SandboxBase};
use super::sweep::RunMarker;
use crate::config::remote::{self, Remote};
use crate::config::secret_store::StoredSecrets;
use crate::config::{Roots, Server, Target};
use crate::packages::{InUse, Store};
use crate::platform::accounts::Account;
use crate::platform::sandbox::Spec;
use crate::platform::tree::Program;
use crate::platform::{paths, variables};
use crate::util::blocking;
use crate::util::secrets::Secrets;

pub use error::ResolveError;

/// A server's definition with every placeholder expanded.
pub struct Resolved {
    pub destination: Destination,
    pub directory: PathBuf,
    /// The folders offered as MCP roots. `None` means that the roots capability is not advertised.
    pub roots: Option<Vec<PathBuf>>,
    pub secrets: Arc<Secrets>,
    pub warnings: Vec<String>,
    /// The first variable that was not set, and so stayed in `args` as written.
    pub unset_variable: Option<String>,
    /// Keeps the files of an installed server. Hold this until its processes have ended.
    pub package: Option<InUse>,
}

pub enum Destination {
    Program(Box<Program>),
    Endpoint(Box<Endpoint>),
}

/// Expands placeholders, and collects the secrets and warnings that it meets. A `key` parameter names the
/// config key that is being expanded, for error messages.
struct Resolver<'a> {
    is_confined: bool,
    sandbox: Option<Spec>,
    server: &'a Server,
    run_marker: &'a RunMarker,
    packages: &'a Store,
    package: Option<InUse>,
    workspace: &'a Path,
    /// The variables that placeholders can use: those of the [`LaunchContext`], overridden by those of `envFile`.
    variables: BTreeMap<String, String>,
    stored_secrets: StoredSecrets,
    /// Whether the text that is being expanded names a file that the daemon itself reads.
    is_naming_file: bool,
    secrets: Secrets,
    warnings: Vec<String>,
    unset_variable: Option<String>,
}

pub async fn resolve(
    server: &Server,
    launch_context: &LaunchContext,
    run_marker: &RunMarker,
    confinement: &Confinement,
) -> Result<Resolved, ResolveError> {
    // The edit that broke the config may have been meant to add a sandbox, or to narrow one.
    if let Some(error) = server.check_config().err().filter(|_| !server.is_remote()) {
        return Err(format!("was not started. {}", error.message.trim_end_matches('.')).into());
    }
    let stored_secrets = caller_secrets::read(&confinement.secrets, server, !confinement.is_enabled).await;
    let stored_secrets = stored_secrets.map_err(ResolveError::about_secrets)?;
    let user = confinement.account(server).await?;
    let sandbox = confinement.sandbox_of(server, launch_context).await?;
    let mut variables = launch_context.variables();
    variables::use_login_path_on_macos(&mut variables).await;
    let user_home = user.as_ref().map(|user| if user.home.is_dir() { user.home.clone() } else { "/".into() });
    if let Some(user) = &user {
        switch_login_variables(&mut variables, user);
    }
    let workspace = server
        .project
        .as_ref()
        .or(server.tenant.directory.as_ref())
        .or(user_home.as_ref())
        .map_or(launch_context.directory(), |path| path.as_ref());
    let mut resolver = Resolver {
        server,
        run_marker,
        packages: &confinement.packages,
        package: None,
        workspace,
        variables,
        stored_secrets,
        is_naming_file: false,
        is_confined: confinement.is_enabled,
        sandbox,
        secrets: Secrets::default(),
        warnings: Vec::new(),
        unset_variable: None,
    };
    let resolved = resolver.resolve_destination(user).await;
    resolver.secrets.prepare().await;
    let (destination, directory, roots) = resolved.map_err(|error| ResolveError {
        cause: resolver.secrets.redact(&error.cause).into_owned(),
        ..error
    })?;
    let Resolver { secrets, warnings, unset_variable, package, .. } = resolver;
    Ok(Resolved {
        destination,
        directory,
        roots,
        secrets: Arc::new(secrets),
        warnings,
        unset_variable,
        package,
    })
}

/// Splits a command that may be a whole command line. Returns `None` if it is one word, or if a split would
/// cut a reference such as `${cmd:which server}` in two.
fn command_line_words(command: &str) -> Option<Vec<String>> {
    let words = paths::split_command_line(command).filter(|words| words.len() > 1)?;
    words.iter().all(|word| word.matches('{').count() == word.matches('}').count()).then_some(words)
}

impl Resolver<'_> {
    /// Returns what to run or connect to, with its directory and its roots.
    async fn resolve_destination(
        &mut self,
        user: Option<Account>,
    ) -> Result<(Destination, PathBuf, Option<Vec<PathBuf>>), ResolveError> {
        let launch = &self.server.launch;
        let env = self.resolve_environment().await?;
        let directory = match &launch.cwd {
            Some(cwd) => self.expand_path(cwd, "cwd").await?,
            None => self.workspace.to_owned(),
        };
        let destination = match &launch.target {
            Target::Program { command, args: templates } => {
                let (command, args) = self.resolve_command(command, templates, &directory).await?;
                // A command line whose program does not exist stays one string.
                self.secrets.add_from_arguments(std::slice::from_ref(&command));
                Destination::Program(Box::new(self.program(command, args, env, &directory, user)))
            }
            Target::Package(wanted) => {
                let (installation, in_use) = package::open(self.packages, self.server, wanted).await?;
                self.package = Some(in_use);
                let args = self.expand_args(&wanted.args).await?;
                let mut program = self.program(String::new(), args, env, &directory, user);
                package::apply(installation, wanted.bin.as_deref(), &mut program)?;
                Destination::Program(Box::new(program))
            }
            Target::Remote(remote) => {
                Destination::Endpoint(Box::new(self.resolve_endpoint(remote, env).await?))
            }
        };
        let roots = self.resolve_roots(&destination, &directory).await?;
        Ok((destination, directory, roots))
    }

    fn program(
        &mut self,
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        directory: &Path,
        user: Option<Account>,
    ) -> Program {
        self.secrets.add_from_arguments(&args);
        let proxy_variables = SandboxBase::proxy_variables(&env);
        let sandbox = self.sandbox.clone().map(|spec| Spec { proxy_variables, ..spec });
        Program {
            command,
            args,
            command_line: None,
            env,
            cwd: directory.to_owned(),
            is_confined: self.is_confined || user.is_some(),
            user,
            sandbox,
        }
    }

    async fn resolve_environment(&mut self) -> Result<BTreeMap<String, String>, ResolveError> {
        let server = self.server;
        let mut env = self.variables.clone();
        env.retain(|name, _| environment::is_inherited(name, &server.launch.inherit_env));
        if self.sandbox.is_some() {
            env.retain(|name, _| !sandbox::is_withheld(name));
        }
        // Servers that were written for Claude Code look for their project here.
        if let Some(project) = server.project.as_ref().or(server.tenant.directory.as_ref()) {
            env.insert("CLAUDE_PROJECT_DIR".to_owned(), project.to_string_lossy().into_owned());
        }
        if let Some(path) = &server.launch.env_file {
            let from_file = self.read_env_file(path).await?;
            for (name, value) in &from_file {
                self.secrets.add_unless_harmless(name, value);
            }
            self.variables.extend(from_file.clone());
            env.extend(from_file);
        }
        for (name, value) in &server.launch.env {
            env.insert(name.clone(), self.expand(value, &format!("env.{name}")).await?);
        }
        for (name, value) in &env {
            // An inherited variable is not a secret as a whole, but a proxy's URL may contain a password.
            if environment::is_always_inherited(name) {
                self.secrets.add_embedded_credentials(value);
            } else {
                self.secrets.add_if_sensitive(name, value);
            }
        }
        Ok(env)
    }

    /// Returns the program and its arguments. A command with spaces and no `args` is a command line if its
    /// first word is a program, unless the whole of it is the path of a file.
    async fn resolve_command(
        &mut self,
        command: &str,
        args: &[String],
        directory: &Path,
    ) -> Result<(String, Vec<String>), ResolveError> {
        let is_file = |path: &str| {
            let path = directory.join(path);
            blocking::always(move || path.is_file())
        };
        if args.is_empty()
            && let Some(words) = command_line_words(command)
        {
            let program = self.expand(&words[0], "command").await?;
            if !program.contains(std::path::is_separator) || is_file(&program).await {
                let args = self.expand_args(&words[1..]).await?;
                let whole = format!("{program} {}", args.join(" "));
                return Ok(if is_file(&whole).await { (whole, Vec::new()) } else { (program, args) });
            }
        }
        Ok((self.expand(command, "command").await?, self.expand_args(args).await?))
    }

    async fn expand_args(&mut self, templates: &[String]) -> Result<Vec<String>, ResolveError> {
        let mut args = Vec::new();
        for template in templates {
            args.push(self.expand(template, "args").await?);
        }
        Ok(args)
    }

    async fn resolve_endpoint(
        &mut self,
        remote: &Remote,
        variables: BTreeMap<String, String>,
    ) -> Result<Endpoint, ResolveError> {
        let url = self.expand(&remote.url, "url").await?;
        let url = remote::parse_url(&url).map_err(|cause| format!("has a bad url: {cause}"))?;
        self.secrets.add_embedded_credentials(url.as_str());
        for (name, value) in url.query_pairs() {
            self.secrets.add_if_sensitive(&name, &value);
        }
        for segment in url.path_segments().into_iter().flatten() {
            self.secrets.add_if_sensitive("", segment);
        }

        let mut headers = BTreeMap::new();
        for (name, template) in &remote.headers {
            let value = self.expand(template, &format!("headers.{name}")).await?;
            // An empty variable leaves its header out, which makes `${NAME:-}` an optional header.
            if value.trim().is_empty() && !template.trim().is_empty() {
                continue;
            }
            self.secrets.add_from_header(name, &value);
            headers.insert(name.clone(), value);
        }
        let mut oauth = remote.oauth.clone();
        if let Some(oauth) = &mut oauth {
            for value in oauth.templates() {
                *value = self.expand(value, "oauth").await?;
            }
            for secret in oauth.client_secret.iter().chain(&oauth.private_key) {
                self.secrets.add(secret);
            }
        }
        let ca_file = match &remote.ca_file {
            Some(path) => Some(self.expand_file_name(path, "caFile").await?),
            None => None,
        };
        let secrets = self.secrets.clone();
        Ok(Endpoint { url, headers, prefers_sse: remote.prefers_sse, ca_file, oauth, variables, secrets })
    }

    /// Chooses the MCP roots. A server whose arguments name a folder gets none unless its entry asks for
    /// them, because some servers replace those folders with the roots.
    async fn resolve_roots(
        &mut self,
        destination: &Destination,
        directory: &Path,
    ) -> Result<Option<Vec<PathBuf>>, ResolveError> {
        let is_folder = |arg: &str| {
            let value = arg.split_once('=').map_or(arg, |(_, value)| value);
            !value.is_empty() && directory.join(value).is_dir()
        };
        let is_offered = match (&self.server.launch.roots, destination) {
            (Some(Roots::Folders(templates)), _) => {
                let mut folders = Vec::new();
                for template in templates {
                    folders.push(self.expand_path(template, "roots").await?);
                }
                return Ok(Some(folders));
            }
            (Some(Roots::Offered(false)), _) => return Ok(Some(Vec::new())),
            (Some(Roots::Offered(true)), _) => true,
            (None, Destination::Program(program)) => !program.args.iter().any(|arg| is_folder(arg)),
            (None, Destination::Endpoint(_)) => true,
        };
        Ok(is_offered.then(|| vec![directory.to_owned()]))
    }
}
