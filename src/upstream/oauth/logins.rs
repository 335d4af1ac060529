//! Keeps one [`Login`] for each server for the daemon's whole life, so that no refresh token is spent twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::file::CredentialsFile;
use super::login::Login;
use crate::accommodations::Accommodation;
use crate::config::{Home, Server};
use crate::util::pending_writes::PendingWrites;
use crate::util::sync::Mutex;

/// The logins of all servers.
pub struct Logins {
    home: Home,
    pending_writes: PendingWrites,
    by_server: Mutex<HashMap<String, Arc<Login>>>,
}

impl Logins {
    pub fn new(home: &Home, pending_writes: PendingWrites) -> Self {
        Self { home: home.clone(), pending_writes, by_server: Mutex::default() }
    }

    /// Returns once no renewal is in progress.
    pub async fn wait_for_renewals(&self) {
        let logins: Vec<_> = self.by_server.lock().values().cloned().collect();
        for login in logins {
            login.wait_for_renewal().await;
        }
    }

    /// The notice that the server's login could not be saved. Only one caller gets it.
    pub fn take_notice(&self, server: &Server) -> Option<String> {
        if !server.is_remote() {
            return None;
        }
        let login = self.by_server.lock().get(&server.login_name()).cloned()?;
        login.take_notice()
    }

    /// The accommodations that the server's login has needed.
    pub async fn accommodations(&self, server: &Server) -> Vec<Accommodation> {
        if !server.is_remote() {
            return Vec::new();
        }
        self.of(server).accommodations().await
    }

    /// Returns a server's login, whose next use looks whether another process has changed its file.
    pub fn of(&self, server: &Server) -> Arc<Login> {
        let name = server.login_name();
        let mut by_server = self.by_server.lock();
        if let Some(login) = by_server.get(&name) {
            login.check_file_on_next_use();
            return login.clone();
        }
        let file = CredentialsFile::new(
            self.home.credentials(&name),
            server.name.clone(),
            self.pending_writes.clone(),
        );
        let login = Arc::new(Login::new(server.name.clone(), file));
        by_server.insert(name, login.clone());
        login
    }

    /// Gives up the logins that are in progress or were never saved, except those to `configured` servers. A server
    /// that gets a removed one's name must not get its login.
    pub fn abandon_all_but(&self, configured: &[Arc<Server>]) {
        let logins = self.by_server.lock();
        if logins.is_empty() {
            return;
        }
        let names: HashSet<_> = configured.iter().map(|server| &server.name).collect();
        for login in logins.values().filter(|login| !names.contains(&login.server)) {
            login.abandon();
        }
    }
}
