//! Follows edits to the settings that apply without a reload, `mutating_tools` and `sandbox`.

use std::path::PathBuf;
use std::sync::Arc;

use super::policy::{MutatingRule, setting};
use super::servers::Entry;
use super::{Home, Sandbox, Settings, document, settings};
use crate::api::units::Size;
use crate::api::{Code, Error};
use crate::platform::files::FileVersion;

#[derive(Clone)]
pub struct LiveSettings {
    path: PathBuf,
    max_size: Size,
    from_variables: MutatingRule,
    /// The stricter of the variables' rule and the last rule that the file stated properly.
    pub mutating: MutatingRule,
    is_sandbox_set_by_variable: bool,
    /// Whether the sandbox is the default, by the variable or by the last value that the file stated properly.
    sandbox: bool,
    /// Set while the file has a restriction that cannot be followed.
    pub error: Option<Arc<Error>>,
    /// The version of the file that was read last, or `None` if it has to be read whatever its version.
    seen: Option<Option<FileVersion>>,
}

impl LiveSettings {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        Self {
            path: home.settings(),
            // A low limit is meant for the other files, and did not stop this one from being loaded.
            max_size: Size(settings.max_config_size.0.max(Settings::default().max_config_size.0)),
            // A daemon does not start with a bad variable.
            from_variables: setting::from_variables(settings::variables()).unwrap_or_default(),
            mutating: settings.mutating_tools.clone(),
            is_sandbox_set_by_variable: setting::sandbox_from_variables(settings::variables())
                .unwrap_or_default(),
            sandbox: settings.sandbox,
            error: None,
            seen: None,
        }
    }

    /// Reads the file if it has changed. Returns whether a setting or the error did.
    pub fn refresh(&mut self) -> bool {
        let version = FileVersion::of(&self.path);
        if self.seen == Some(version) {
            return false;
        }
        let before = (self.mutating.clone(), self.sandbox, self.error.take());
        let content = document::read_to_parse(&self.path, self.max_size);
        // A failure such as running out of descriptors can pass while the file stays the same.
        let may_pass = content.as_ref().is_err_and(|cause| cause.kind() != std::io::ErrorKind::FileTooLarge);
        self.seen = (!may_pass).then_some(version);
        let content = content.map_err(|cause| cause.to_string());
        match content.and_then(|content| self.parse(&content.unwrap_or_default())) {
            Ok(Some((rule, sandbox))) => {
                self.mutating = self.from_variables.clone().stricter(rule);
                self.sandbox = sandbox || self.is_sandbox_set_by_variable;
            }
            Ok(None) => {}
            Err(cause) => {
                let path = self.path.display();
                let message = format!("Calls are refused until {path} is fixed: {cause}.");
                self.error = Some(Arc::new(Code::BadConfig.error(message)));
            }
        }
        before != (self.mutating.clone(), self.sandbox, self.error.clone())
    }

    /// Whether the last read failed, and so has to be repeated although the file is unchanged.
    pub fn must_retry(&self) -> bool {
        self.seen.is_none()
    }

    /// Returns the tool rule and whether the sandbox is the default, or `None` if the file does not say whether they
    /// have changed.
    fn parse(&self, content: &[u8]) -> Result<Option<(MutatingRule, bool)>, String> {
        // An editor may be half way through saving the file, which must not lift the rule.
        if content.is_empty() {
            return Ok(None);
        }
        match document::parse(&self.path, content) {
            Ok(settings) => {
                Ok(Some((setting::from_file(&settings, &self.path)?, setting::sandbox_from_file(&settings)?)))
            }
            Err(cause) if setting::mentions_tool_rule(&document::text(content)?) => {
                Err(format!(r#"{cause}; the rule is written as {} = "deny""#, setting::KEY))
            }
            Err(cause) if setting::mentions_sandbox(&document::text(content)?) => {
                Err(format!("{cause}; the setting is written as sandbox = true"))
            }
            Err(_) => Ok(None),
        }
    }

    /// Brings a server up to date with the settings and the error.
    pub fn apply_to(&self, entry: &mut Entry) {
        if let Ok(server) = entry
            && server.follows_sandbox_setting
            && server.launch.sandbox.is_some() != self.sandbox
        {
            let server = Arc::make_mut(server);
            server.launch.sandbox = self.sandbox.then(Sandbox::default);
            server.fingerprint = server.launch.fingerprint();
        }
        if let Ok(server) = entry
            && (*server.tool_policy.default_mutating() != self.mutating
                || server.settings_error != self.error)
        {
            let server = Arc::make_mut(server);
            server.tool_policy.set_default_mutating(self.mutating.clone());
            server.settings_error.clone_from(&self.error);
        }
    }
}
