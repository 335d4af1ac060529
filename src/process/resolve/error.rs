//! Why a server's definition could not be resolved.

use crate::api;
use crate::util::text;

pub struct ResolveError {
    /// What went wrong, as the rest of a sentence that begins with the server's name.
    pub cause: String,
    /// The name of the variable, if the cause is that one is not set.
    pub unset_variable: Option<String>,
    /// Whether the server could not be given a stored secret. The cause then says what to do about it.
    pub lacks_secret: bool,
}

impl From<String> for ResolveError {
    fn from(cause: String) -> Self {
        Self { cause, unset_variable: None, lacks_secret: false }
    }
}

/// A `key` parameter names the config key that was being expanded.
impl ResolveError {
    pub(super) fn unset_variable(name: &str, key: &str) -> Self {
        let cause =
            format!("needs the variable {name} for {}, and that is not set", text::printable_name(key));
        Self { unset_variable: Some(name.to_owned()), ..cause.into() }
    }

    pub(super) fn about_secrets(cause: String) -> Self {
        Self { lacks_secret: true, ..cause.into() }
    }

    /// A guest may be a viewer, who can list a server's tools and cannot keep secrets.
    pub(super) fn unset_secret(name: &str, key: &str, is_for_guest: bool) -> Self {
        Self::about_secrets(if api::is_secret_name(name) {
            let condition =
                if is_for_guest { " (a viewer first needs the role caller from an admin)" } else { "" };
            format!(
                "needs the secret {name}, which the user sets with `mcp-on-demand secret set {name}`{condition}"
            )
        } else {
            let (name, key) = (text::printable_name(name), text::printable_name(key));
            format!("names the secret {name} in {key}, but a secret's name is {}", api::SECRET_NAME)
        })
    }

    pub(super) fn secret_in_file_name(key: &str) -> Self {
        Self::about_secrets(format!(
            "would let a caller's secret choose the file that the daemon reads for {}; an admin must change its entry",
            text::printable_name(key)
        ))
    }
}
