//! Keeps the secrets that the user types at `install` out of the config, among the owner's stored secrets.

use crate::api::{self, Error, SecretValue};
use crate::config::Home;
use crate::config::secret_store::{SecretStore, StoredSecret, StoredSecrets};

/// A name that is made here is cut to this length, which leaves room for a number.
const MAX_NAME_LENGTH: usize = 56;

/// The new secrets of one server. Dropping this deletes them, unless [`Self::keep`] was called.
pub struct TypedSecrets {
    store: SecretStore,
    server: String,
    names: Vec<String>,
}

impl TypedSecrets {
    pub fn new(home: &Home, server: &str) -> Self {
        Self { store: SecretStore::new(home), server: server.to_owned(), names: Vec::new() }
    }

    /// Saves the value of the server's input `input` under a new name, so that an entry which is being replaced keeps
    /// its own. Returns the placeholder for the entry.
    pub fn save(&mut self, input: &str, value: &SecretValue) -> Result<String, Error> {
        let name = self.store.edit(None, |secrets| {
            let name = free_name(secrets, &format!("{}.{input}", self.server));
            secrets.insert(name.clone(), StoredSecret::new(value, Some(self.server.clone())));
            name
        })?;
        let placeholder = format!("${{secret:{name}}}");
        self.names.push(name);
        Ok(placeholder)
    }

    pub fn keep(mut self) {
        self.names.clear();
    }
}

impl Drop for TypedSecrets {
    fn drop(&mut self) {
        if !self.names.is_empty() {
            let _ = self.store.edit(None, |secrets| secrets.retain(|name, _| !self.names.contains(name)));
        }
    }
}

/// Makes a valid name from `wanted` that none of `secrets` has.
fn free_name(secrets: &StoredSecrets, wanted: &str) -> String {
    let replace_invalid = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let mut base: String = wanted.chars().map(replace_invalid).take(MAX_NAME_LENGTH).collect();
    if !api::is_secret_name(&base) {
        base.insert(0, '_');
    }
    let mut name = base.clone();
    let mut number = 1;
    while secrets.contains_key(&name) {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

/// Deletes the secrets that were typed for a server, apart from those that some entry still names.
pub fn remove_unused_secrets(home: &Home, server: &str) -> Result<(), Error> {
    let Ok(config) = std::fs::read(home.servers()) else { return Ok(()) };
    let Ok(config) = crate::config::document::text(&config) else { return Ok(()) };
    let is_unused = |name: &str, secret: &StoredSecret| {
        secret.installed_with.as_deref() == Some(server)
            && !["}", ":-"].iter().any(|end| config.contains(&format!("${{secret:{name}{end}")))
    };
    let store = SecretStore::new(home);
    if store.read(None)?.iter().any(|(name, secret)| is_unused(name, secret)) {
        store.edit(None, |secrets| secrets.retain(|name, secret| !is_unused(name, secret)))?;
    }
    Ok(())
}
