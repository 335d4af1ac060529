//! Expands the placeholders in an entry's text: variables, secrets, files and commands.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{ResolveError, Resolver, env_file, values};
use crate::config::template::{self, Segment};
use crate::platform::tree::Program;
use crate::platform::variables;
use crate::process::{environment, sandbox};
use crate::util::{blocking, text};

impl Resolver<'_> {
    pub(super) async fn expand(&mut self, template: &str, key: &str) -> Result<String, ResolveError> {
        let mut expanded = String::new();
        for segment in template::segments(template) {
            match segment {
                Segment::Text(text) => expanded += text,
                Segment::Home => {
                    expanded +=
                        self.variables.get("HOME").ok_or_else(|| ResolveError::unset_variable("HOME", key))?
                }
                Segment::Workspace => expanded += &self.workspace.to_string_lossy(),
                Segment::WorkspaceName => {
                    expanded += &self.workspace.file_name().unwrap_or_default().to_string_lossy()
                }
                Segment::Variable { name, default, written } => {
                    expanded += &self.expand_variable(&name, default, written, key).await?
                }
                Segment::Secret { name, default } => {
                    expanded += &self.expand_secret(name, default, key).await?
                }
                Segment::File(path) => {
                    let path = Box::pin(self.expand_file_name(path, key)).await?;
                    let content = self.read_file(path, key).await?;
                    expanded += self.record_secret(content.trim());
                }
                Segment::Command(command_line) => {
                    let output = self.run_command(command_line).await;
                    let output = output.map_err(|cause| {
                        format!("needs the output of a command for {key}, and that command {cause}")
                    })?;
                    expanded += self.record_secret(output.trim());
                }
            }
        }
        Ok(expanded)
    }

    async fn expand_variable(
        &mut self,
        name: &str,
        default: Option<&str>,
        written: &str,
        key: &str,
    ) -> Result<String, ResolveError> {
        match (variables::get(&self.variables, name).map(str::to_owned), default) {
            (value, Some(default)) if value.as_deref().is_none_or(str::is_empty) => {
                Box::pin(self.expand(default, key)).await
            }
            (Some(value), _) => {
                if !environment::is_always_inherited(name) {
                    self.secrets.add_unless_harmless(name, &value);
                }
                Ok(value)
            }
            // An unset variable stays in an argument, because the program may be a shell that expands it.
            (None, _) if key == "args" => {
                if !self.server.launch.env.contains_key(name) {
                    self.unset_variable.get_or_insert_with(|| name.to_owned());
                    self.warnings.push(format!(
                        "{name} is not set, so {} stays in args as written.",
                        text::printable_name(written)
                    ));
                }
                Ok(written.to_owned())
            }
            (None, _) => Err(ResolveError::unset_variable(name, key)),
        }
    }

    async fn expand_secret(
        &mut self,
        name: &str,
        default: Option<&str>,
        key: &str,
    ) -> Result<String, ResolveError> {
        if self.is_naming_file && self.server.tenant.caller.is_some() {
            return Err(ResolveError::secret_in_file_name(key));
        }
        match (self.stored_secrets.get(name), default) {
            (Some(secret), _) => {
                self.secrets.add(secret.value.trim());
                self.secrets.add_embedded_credentials(&secret.value);
                Ok(secret.value.clone())
            }
            (None, Some(default)) => Box::pin(self.expand(default, key)).await,
            (None, None) => Err(ResolveError::unset_secret(name, key, self.server.tenant.caller.is_some())),
        }
    }

    /// Records `value` as a secret, and returns it.
    fn record_secret<'a>(&mut self, value: &'a str) -> &'a str {
        self.secrets.add(value);
        value
    }

    /// Expands a path. A relative path starts at the state folder, or at the project's root for a project's
    /// server.
    pub(super) async fn expand_path(&mut self, template: &str, key: &str) -> Result<PathBuf, ResolveError> {
        Ok(self.server.launch.folder.join(self.expand(template, key).await?))
    }

    /// Expands the path of a file that the daemon reads with its own rights, which no named caller may choose.
    pub(super) async fn expand_file_name(
        &mut self,
        template: &str,
        key: &str,
    ) -> Result<PathBuf, ResolveError> {
        let was_naming_file = std::mem::replace(&mut self.is_naming_file, true);
        let path = self.expand_path(template, key).await;
        self.is_naming_file = was_naming_file;
        path
    }

    /// Reads a file with the daemon's rights. A sandboxed server that could replace the file would choose what is
    /// read, and through an `envFile` also the variables of commands that run outside its sandbox.
    async fn read_file(&self, path: PathBuf, key: &str) -> Result<String, String> {
        if let Some(spec) = self.sandbox.clone() {
            let checked = path.clone();
            if blocking::always(move || sandbox::can_change(&spec, &checked)).await {
                return Err(format!(
                    "may write {}, which the daemon reads for {}; move that file out of the sandbox's write grants",
                    path.display(),
                    text::printable_name(key)
                ));
            }
        }
        values::read_file(path, key).await
    }

    pub(super) async fn read_env_file(
        &mut self,
        template: &str,
    ) -> Result<BTreeMap<String, String>, ResolveError> {
        let path = self.expand_file_name(template, "envFile").await?;
        let content = self.read_file(path.clone(), "envFile").await?;
        env_file::parse(&content).map_err(|line| {
            format!("cannot read its envFile {}: line {line} is not NAME=value", path.display()).into()
        })
    }

    /// Runs a shell command and returns its stdout. The command gets its own process tree, so that none of
    /// its processes outlives it. Its stderr is discarded, because it may contain a secret that we cannot
    /// redact yet.
    async fn run_command(&self, command_line: &str) -> Result<String, String> {
        let program = Program {
            env: self.variables.clone(),
            cwd: self.server.launch.folder.clone(),
            is_confined: self.is_confined,
            ..Program::shell(command_line)
        };
        values::read_output(program, self.run_marker).await
    }
}
