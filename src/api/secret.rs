//! The `secret` action: its commands, the checks of names and values, and its reply.

use std::fmt;

use serde::Serialize;

use super::principal::is_plain_name;

pub const SECRET_NAME: &str =
    "up to 64 letters, digits, dots, hyphens and underscores, beginning with a letter or an underscore";

/// Checks the name of a secret. Its first character tells `${secret:NAME}` from a shell's `${secret:0:4}`.
pub fn is_secret_name(name: &str) -> bool {
    is_plain_name(name) && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", prefix = "secret ")]
pub enum SecretCommand {
    Set { name: String, value: SecretValue },
    List,
    Remove { name: String },
}

impl SecretCommand {
    pub fn name(&self) -> Option<&String> {
        match self {
            Self::Set { name, .. } | Self::Remove { name } => Some(name),
            Self::List => None,
        }
    }
}

/// A value that can be stored as a secret. `Debug` does not show it.
pub struct SecretValue(String);

impl SecretValue {
    pub const MAX_BYTES: usize = 16 * 1024;

    /// The error is a clause that says what is wrong with `value`, without quoting it.
    pub fn new(value: String) -> Result<Self, String> {
        if value.trim().is_empty() {
            Err("the value is empty".to_owned())
        } else if value.len() > Self::MAX_BYTES {
            Err(Self::too_large())
        } else if value.contains('\0') {
            Err("the value has a NUL character, which no variable or header can hold".to_owned())
        } else {
            Ok(Self(value))
        }
    }

    pub fn too_large() -> String {
        format!("the value is larger than {} KiB", Self::MAX_BYTES / 1024)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue(..)")
    }
}

/// The reply to `secret list`.
#[derive(Debug, Serialize)]
pub struct SecretList {
    pub secrets: Vec<SecretSummary>,
}

#[derive(Debug, Serialize)]
pub struct SecretSummary {
    pub name: String,
    /// When the value was last changed. `None` means that a server names the secret, and the caller has not set it.
    pub updated: Option<String>,
    /// The caller's servers that name the secret.
    pub servers: Vec<String>,
}
