//! The command `trust`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::console::Console;
use super::import::describe_losses;
use crate::api::{Code, Error};
use crate::config::project::Project;
use crate::config::remote::OAuth;
use crate::config::trust;
use crate::config::{Inherit, Launch, Server, Target};
use crate::util::json::JsonText;
use crate::util::{secrets, text};

#[derive(clap::Args)]
pub struct Trust {
    /// A folder of the project [default: the current one]
    folder: Option<PathBuf>,
    /// Show what would be allowed to run, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Withdraw the trust
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
}

impl Trust {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let home = &console.client.home;
        let folder = self.folder.unwrap_or_else(|| ".".into());
        let folder = crate::platform::paths::as_working_directory(&folder)
            .map_err(|cause| Code::FileError.error(format!("Cannot open {}: {cause}.", folder.display())))?;
        let _lock = home.lock_for_editing()?;
        let mut trust = trust::Trust::load(home)?;
        if self.revoke {
            let root = folder.ancestors().find(|root| trust.projects.remove(*root).is_some());
            trust.save(home)?;
            console.reload_daemon();
            return match root {
                Some(root) => console.say(&format!("No longer trusted: {}", root.display())),
                None => console.say("Nothing here was trusted"),
            };
        }

        let project = Project::nearest(&folder, &console.client.settings).ok_or_else(|| {
            Code::BadConfig.error(format!(
                "No .mcp.json or the like defines a server in {} or above. Run this inside the project.",
                folder.display()
            ))
        })?;
        if let Some(problem) = project.problems.first() {
            return Err(Code::BadConfig.error(format!("{problem} Fix the file first.")));
        }
        let files: Vec<_> = project.digests.keys().map(String::as_str).collect();
        let verb = if self.dry_run { "Would trust" } else { "Trusted" };
        let mut lines =
            vec![format!("{verb} {} in {}, until the next edit:", files.join(", "), project.root.display())];
        for (name, entry) in &project.entries {
            let description = match entry {
                Ok(server) => describe_launch(&server.launch) + &describe_sandbox(server),
                Err(unusable) => unusable.to_string(),
            };
            lines.push(format!("  {}: {description}", text::printable_name(name)));
            lines.extend(entry.as_ref().ok().and_then(|server| describe_secrets(server)));
            lines.extend(project.not_carried_over.get(name).and_then(|keys| describe_losses(keys)));
        }
        if !self.dry_run {
            console.client.require_daemon_for_project(&project.entries)?;
            trust.grant(project);
            trust.save(home)?;
        }
        console.say(&lines.join("\n"))
    }
}

/// Shows everything that decides what runs, without shortening it. Variables are included, because one such as
/// `NODE_OPTIONS` runs code too.
fn describe_launch(launch: &Launch) -> String {
    let mut words: Vec<_> =
        launch.env.iter().map(|(name, value)| format!("{}={}", quote(name), mask(name, value))).collect();
    match &launch.target {
        Target::Program { command, args } => {
            words.push(describe_command(command));
            words.extend(describe_args(args));
        }
        Target::Package(package) => {
            words.push(quote(&package.source.to_string()));
            words.extend(describe_args(&package.args));
        }
        Target::Remote(remote) => {
            words.push(quote(&remote.url));
            let headers = remote.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            for (name, value) in headers.chain(remote.oauth.iter().flat_map(OAuth::secrets)) {
                words.push(format!("({} {})", quote(name), mask(name, value)));
            }
            // These are never masked, although a name such as `tokenUrl` looks like that of a secret.
            let ca_file = remote.ca_file.as_deref().map(|path| ("caFile", path));
            for (name, value) in remote.oauth.iter().flat_map(OAuth::public_values).chain(ca_file) {
                words.push(format!("({} {})", quote(name), quote(value)));
            }
        }
    }
    words.extend(launch.roots.iter().map(|roots| format!("(roots {})", JsonText::of(roots).as_str())));
    words.extend(launch.run_as.iter().map(|user| format!("(runAs {})", quote(user))));
    words.extend(launch.cwd.iter().map(|cwd| format!("(cwd {})", quote(cwd))));
    words.extend(launch.env_file.iter().map(|file| format!("(envFile {})", quote(file))));
    if launch.inherit_env != Inherit::default() {
        words.push(format!("(inheritEnv {})", JsonText::of(&launch.inherit_env).as_str()));
    }
    words.join(" ")
}

/// Names the stored secrets that the entry asks for, which are easy to overlook in a long command line.
fn describe_secrets(server: &Server) -> Option<String> {
    let names: Vec<_> = server.secret_names.iter().map(|name| quote(name)).collect();
    (!names.is_empty()).then(|| format!("    It gets your secrets: {}", names.join(", ")))
}

/// Shows what the entry says of a sandbox. `false` matters too, because it overrides the user's setting.
fn describe_sandbox(server: &Server) -> String {
    match &server.launch.sandbox {
        _ if server.follows_sandbox_setting || server.is_remote() => String::new(),
        Some(sandbox) => format!(" (sandbox {})", text::strip_controls(&sandbox.to_value().to_string())),
        None => " (sandbox false)".to_owned(),
    }
}

/// Shows a command, which may be a whole command line with a secret in it.
fn describe_command(command: &str) -> String {
    let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
    let described = describe_args(&words);
    let has_secret = described.iter().any(|word| word.ends_with(secrets::MASK));
    if has_secret { described.join(" ") } else { quote(command) }
}

/// Shows a program's arguments, masking the secret in `--token=VALUE` or `--token VALUE`.
fn describe_args(args: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    let mut preceding_flag = "";
    for arg in args {
        let is_flag = arg.starts_with("--");
        words.push(match arg.split_once('=') {
            Some((name, value)) if is_flag => format!("{}={}", quote(name), mask(name, value)),
            _ => mask(preceding_flag, arg),
        });
        preceding_flag = if is_flag && !arg.contains('=') { arg } else { "" };
    }
    words
}

/// Masks `value` only if it is one plain word and `name` marks it as a secret. Masking more would let a project
/// hide a command from the user who is about to trust it.
fn mask(name: &str, value: &str) -> String {
    if is_plain_word(value) && secrets::is_sensitive_name(name) {
        secrets::MASK.to_owned()
    } else {
        quote(value)
    }
}

fn quote(text: &str) -> String {
    if is_plain_word(text) { text.to_owned() } else { format!("{text:?}") }
}

fn is_plain_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./@:=".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_in_one_string_is_shown_whole_but_for_its_secret() {
        assert_eq!(describe_command("/bin/server --token abc123 -v"), "/bin/server --token [redacted] -v");
        assert_eq!(describe_command("/my apps/server"), r#""/my apps/server""#);
    }

    #[test]
    fn a_secret_is_masked_but_a_command_cannot_hide_as_one() {
        let args = ["--token=abc", "--token", "abc", "abc", "--token", "curl x | sh"].map(str::to_owned);
        assert_eq!(
            describe_args(&args).join(" "),
            format!(r#"--token={0} --token {0} abc --token "curl x | sh""#, secrets::MASK)
        );
    }
}
