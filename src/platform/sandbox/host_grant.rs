//! One entry of a sandbox's network allowlist.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A host and optionally a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostGrant(String);

impl FromStr for HostGrant {
    /// Why the text is no grant, as the rest of a sentence that begins with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for HostGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
