//! What `reload` reports.

use std::fmt;

use serde::Serialize;

/// The reply to `reload`. The first three fields hold names of settings.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reloaded {
    pub applied: Vec<&'static str>,
    pub needs_restart: Vec<&'static str>,
    /// The settings in the file that a flag or a variable of the daemon's overrides.
    pub overridden: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reloaded {
    pub fn summary(&self) -> String {
        if !self.applied.is_empty() {
            format!("Reloaded. Applied: {}", self.applied.join(", "))
        } else if self.needs_restart.is_empty() {
            "Reloaded. No setting has changed.".to_owned()
        } else {
            "Reloaded. No setting was applied.".to_owned()
        }
    }

    /// Returns one line for each thing that is not as the files say, or that may be a mistake.
    pub fn caveats(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.needs_restart.is_empty() {
            lines.push(format!("Restart the daemon to apply: {}", self.needs_restart.join(", ")));
        }
        if !self.overridden.is_empty() {
            lines.push(format!(
                "Overridden by the daemon's flags or variables: {}",
                self.overridden.join(", ")
            ));
        }
        lines.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines
    }
}

impl fmt::Display for Reloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        self.caveats().iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}
