//! Reads the stored secrets that one session may be started with.

use crate::config::secret_store::{SecretStore, StoredSecrets};
use crate::config::{Scope, Server};
use crate::util::blocking;

/// Returns those secrets of the session's caller that the server's entry names. The error is the rest of a sentence
/// that begins with the server's name.
pub async fn read(store: &SecretStore, server: &Server, has_owner: bool) -> Result<StoredSecrets, String> {
    if server.secret_names.is_empty() {
        return Ok(StoredSecrets::new());
    }
    if !server.may_take_secrets() || (server.scope == Scope::Shared && !has_owner) {
        return Err(
            "has the scope shared, so it cannot take one caller's ${secret:…}; an admin must remove \
                    scope from its entry, or give it a key for everyone with ${file:PATH}"
                .to_owned(),
        );
    }
    let (store, caller) = (store.clone(), server.tenant.caller.clone());
    let path = store.path(caller.as_deref());
    match blocking::on_disk(&path, move || store.read(caller.as_deref())).await {
        Some(Ok(mut secrets)) => {
            secrets.retain(|name, _| server.secret_names.contains(name));
            Ok(secrets)
        }
        Some(Err(error)) => Err(format!("needs stored secrets. {}", error.message.trim_end_matches('.'))),
        None => Err(format!("needs the secrets in {}, whose disk does not answer", path.display())),
    }
}
