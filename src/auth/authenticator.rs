//! Finds the principal that a bearer token or a Unix user stands for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use subtle::ConstantTimeEq;

use crate::api::Principal;
use crate::config::grants::{self, Grant, Token};
use crate::config::{CurrentSettings, Home, Settings};
use crate::platform::accounts::Account;
use crate::platform::files::WatchedFile;
use crate::platform::peer::{self, UserId};
use crate::util::blocking;
use crate::util::sync::Mutex;

/// A user who leaves a group keeps its role for at most this long.
const USER_CACHE_LIFETIME: Duration = Duration::from_secs(10);

pub struct Authenticator {
    home: Home,
    settings: CurrentSettings,
    token_file: Arc<Mutex<TokenFile>>,
    users: RefCell<HashMap<UserId, CachedUser>>,
}

#[derive(Default)]
struct TokenFile {
    /// `None` until the file has been read.
    watched: Option<WatchedFile>,
    /// Keyed by the token's SHA-256, in lower case.
    by_hash: HashMap<String, Token>,
}

impl TokenFile {
    fn read(home: &Home) -> Self {
        let watched = Some(WatchedFile::observe(home.tokens()));
        let tokens = grants::load_tokens(home).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Vec::new()
        });
        let by_hash = tokens.into_iter().map(|token| (token.sha256.to_ascii_lowercase(), token)).collect();
        Self { watched, by_hash }
    }
}

struct CachedUser {
    looked_up_at: Instant,
    /// The settings that the user was judged by. A reload replaces them, which ends this entry.
    settings: Arc<Settings>,
    principal: Option<Rc<Principal>>,
}

impl CachedUser {
    fn is_fresh(&self, settings: &Arc<Settings>) -> bool {
        Arc::ptr_eq(&self.settings, settings) && self.looked_up_at.elapsed() < USER_CACHE_LIFETIME
    }
}

impl Authenticator {
    pub fn new(home: &Home, settings: CurrentSettings) -> Self {
        Self { home: home.clone(), settings, token_file: Arc::default(), users: RefCell::default() }
    }

    /// A token in the settings takes precedence over one that `token create` made.
    pub async fn by_token(&self, secret: &str) -> Option<Rc<Principal>> {
        let hash = Token::hash(secret);
        let matches = |known: &str| bool::from(known.to_ascii_lowercase().as_bytes().ct_eq(hash.as_bytes()));
        let settings = self.settings.get();
        if let Some(grant) =
            settings.callers.iter().find(|grant| grant.token_sha256.as_deref().is_some_and(matches))
            && let Some(name) = &grant.name
        {
            return Some(Rc::new(grant.principal_for(name)));
        }
        let is_current = self.token_file.lock().watched.as_ref().is_some_and(WatchedFile::is_known_unchanged);
        if !is_current {
            // A file that cannot be read may have revoked the token.
            Box::pin(self.reload_token_file()).await?;
        }
        // The time that this look-up takes can tell of a hash, but not of the token behind it.
        let file = self.token_file.lock();
        let token = file.by_hash.get(&hash).filter(|token| !token.has_expired())?;
        Some(Rc::new(token.caller.clone()))
    }

    /// Returns `None` if the file's disk does not answer.
    async fn reload_token_file(&self) -> Option<()> {
        let (home, token_file) = (self.home.clone(), self.token_file.clone());
        let reload = move || {
            let watched = token_file.lock().watched.clone();
            if !watched.is_some_and(|file| file.is_unchanged()) {
                let new = TokenFile::read(&home);
                let old = std::mem::replace(&mut *token_file.lock(), new);
                drop(old);
            }
        };
        blocking::on_disk(&self.home.tokens(), reload).await
    }

    /// Applies the first grant that names `user` or one of their groups. `server_users` yields the users that
    /// servers run as. Those users get no grant, because a server could otherwise call the daemon itself.
    pub async fn by_user(
        &self,
        user: UserId,
        server_users: impl Future<Output = Vec<String>>,
    ) -> Option<Rc<Principal>> {
        let settings = self.settings.get();
        if user == peer::own_user() || settings.callers.is_empty() {
            return None;
        }
        if let Some(cached) = self.users.borrow().get(&user).filter(|cached| cached.is_fresh(&settings)) {
            return cached.principal.clone();
        }
        let mut excluded = server_users.await;
        excluded.extend(settings.run_as.clone());
        let grants = settings.callers.clone();
        let principal = blocking::always(move || look_up(user, &grants, &excluded)).await.map(Rc::new);

        let mut users = self.users.borrow_mut();
        users.retain(|_, cached| cached.is_fresh(&settings));
        users.insert(
            user,
            CachedUser { looked_up_at: Instant::now(), settings, principal: principal.clone() },
        );
        principal
    }
}

/// Reads the system's user database, which may block.
fn look_up(user: UserId, grants: &[Grant], excluded: &[String]) -> Option<Principal> {
    if excluded.iter().filter_map(|name| Account::named(name)).any(|account| account.id == user) {
        return None;
    }
    let account = Account::with_id(user)?;
    let grant = grants.iter().find(|grant| grant.admits(&account))?;
    Some(grant.principal_for(&account.name))
}
