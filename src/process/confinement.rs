//! Decides which user a server runs as, and in which sandbox.

use std::collections::BTreeMap;

use super::environment::LaunchContext;
use super::sandbox::SandboxBase;
use crate::config::secret_store::SecretStore;
use crate::config::{Home, Server, Settings};
use crate::packages::Store;
use crate::platform::accounts::Account;
use crate::platform::peer;
use crate::platform::sandbox::Spec;
use crate::util::{blocking, text};

/// The restrictions that a daemon puts on the programs that it starts.
pub struct Confinement {
    /// Whether programs run without capabilities. This is set for a shared daemon.
    pub is_enabled: bool,
    /// The user to run as, unless the server's entry has its own `runAs`.
    pub user: Option<String>,
    /// Whether a shared daemon may run a server as the daemon's own user.
    pub allows_own_user: bool,
    pub sandbox: SandboxBase,
    /// The installed packages, of which a server may read only its own.
    pub packages: Store,
    /// The stored secrets, of which a server gets only those of its session's caller.
    pub secrets: SecretStore,
}

impl Confinement {
    pub fn new(home: &Home, settings: &Settings, daemon_port: Option<u16>) -> Self {
        Self {
            is_enabled: settings.shared,
            user: settings.run_as.clone(),
            allows_own_user: settings.allow_same_user,
            sandbox: SandboxBase::new(home, settings, daemon_port),
            packages: Store::new(home),
            secrets: SecretStore::new(home),
        }
    }

    /// Returns the sandbox that `server` gets when it starts in `launch_context`, or `None` if it has none. The
    /// error continues a sentence that begins with the server's name.
    pub async fn sandbox_of(
        &self,
        server: &Server,
        launch_context: &LaunchContext,
    ) -> Result<Option<Spec>, String> {
        if server.launch.sandbox.is_none() {
            return Ok(None);
        }
        let mut variables = launch_context.variables();
        if let Some(user) = self.account(server).await? {
            switch_login_variables(&mut variables, &user);
        }
        let (base, server) = (self.sandbox.clone(), server.clone());
        blocking::always(move || base.spec_of(&server, &variables)).await
    }

    /// Returns the user to switch to, or `None` to keep the daemon's own. The error continues a sentence that
    /// begins with the server's name.
    pub(super) async fn account(&self, server: &Server) -> Result<Option<Account>, String> {
        let name = server.launch.run_as.clone().or(self.user.clone()).filter(|_| !server.is_remote());
        let Some(name) = name else { return Ok(None) };
        let label = text::printable_name(&name);
        match blocking::always(move || Account::named(&name)).await {
            None => Err(format!("is configured to run as {label}, but there is no such user")),
            Some(own) if own.id == peer::own_user() && (self.allows_own_user || !self.is_enabled) => Ok(None),
            Some(account) if account.id == peer::own_user() || account.is_root() => Err(format!(
                "is configured to run as {label}, who can read the daemon's files; choose another user"
            )),
            account => Ok(account),
        }
    }
}

/// Replaces the variables of the daemon's login session with those of `user`.
pub(super) fn switch_login_variables(variables: &mut BTreeMap<String, String>, user: &Account) {
    // These point to folders and sockets that the other user cannot access.
    variables.retain(|name, _| !["XDG_", "SSH_", "DBUS_"].iter().any(|prefix| name.starts_with(prefix)));
    variables.insert("HOME".to_owned(), user.home.to_string_lossy().into_owned());
    variables.insert("USER".to_owned(), user.name.clone());
    variables.insert("LOGNAME".to_owned(), user.name.clone());
}
