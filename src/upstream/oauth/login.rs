//! The login to one server: its cached tokens, their renewal, and an authorization that is in progress.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::{Response, StatusCode};
use rmcp::transport::auth::WWWAuthenticateParams;
use tokio::sync::OwnedMutexGuard;
use url::Url;

use super::client::challenge_in;
use super::file::CredentialsFile;
use super::flow::{AuthorizationRequest, Flow};
use super::quirks::ErrorKind;
use super::record::Record;
use super::renewal::{self, RefreshError};
use crate::accommodations::Accommodation;
use crate::config::remote::{GrantType, OAuth};
use crate::process::Endpoint;
use crate::upstream::error::HttpError;
use crate::util::secrets::Secrets;
use crate::util::sync::Mutex;
use crate::util::text;

/// How long the user has to finish a login in the browser.
const FLOW_LIFETIME: Duration = Duration::from_mins(15);
/// How long a failed renewal is remembered, so that the calls which queued behind it share its failure.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);
const MAX_CAUSE_LENGTH: usize = 600;

pub struct Login {
    pub(super) server: String,
    file: CredentialsFile,
    /// While this is set, a request takes the cached token without a look at the file.
    is_file_checked: AtomicBool,
    /// This lock is held for the whole of a renewal.
    credentials: Arc<tokio::sync::Mutex<CachedCredentials>>,
    /// The server's last `WWW-Authenticate` header, and the address that it came from.
    challenge: Mutex<Option<(Url, String)>>,
    flow: Mutex<Option<PendingFlow>>,
    /// Tells the next caller that the login could not be saved.
    notice: Mutex<Option<String>>,
}

struct PendingFlow {
    flow: Flow,
    began: Instant,
    /// The secrets to redact from the flow's errors.
    secrets: Secrets,
}

/// What a finished login was granted.
pub struct Granted {
    pub scopes: Vec<String>,
    /// Whether the login added scopes to the previous one, rather than replacing it.
    pub is_step_up: bool,
}

#[derive(Default)]
struct CachedCredentials {
    /// The user's login.
    record: Option<Record>,
    /// The token from the client-credentials grant, and the keys that obtained it. It is not saved, because the
    /// entry can always get another.
    client_record: Option<(OAuth, Record)>,
    failure: Option<RenewalFailure>,
}

struct RenewalFailure {
    error: HttpError,
    config: OAuth,
    when: Instant,
}

impl CachedCredentials {
    fn record_for(&self, url: &Url, config: &OAuth) -> Option<&Record> {
        let record = match (config.grant_type, &self.client_record) {
            (GrantType::AuthorizationCode, _) => self.record.as_ref(),
            (GrantType::ClientCredentials, Some((keys, record))) if keys == config => Some(record),
            (GrantType::ClientCredentials, _) => None,
        };
        record.filter(|record| record.is_for(url))
    }

    /// Returns the token that may be sent, if there is one, and whether a new one should be fetched first.
    fn token_for(&self, url: &Url, config: &OAuth, refused: Option<&str>) -> (Option<String>, bool) {
        let is_client_grant = config.grant_type == GrantType::ClientCredentials;
        let Some(record) = self.record_for(url, config) else {
            return (None, is_client_grant);
        };
        let tokens = &record.tokens;
        let is_refused = refused == Some(&tokens.access_token);
        let can_renew = is_client_grant
            || (tokens.refresh_token.is_some() && !record.is_from_other_issuer(&config.addresses));
        (
            (!is_refused).then(|| tokens.access_token.clone()),
            can_renew && (is_refused || tokens.expire_soon()),
        )
    }
}

impl Login {
    pub(super) fn new(server: String, file: CredentialsFile) -> Self {
        Self {
            server,
            file,
            is_file_checked: AtomicBool::new(false),
            credentials: Arc::default(),
            challenge: Mutex::default(),
            flow: Mutex::default(),
            notice: Mutex::default(),
        }
    }

    pub(super) fn check_file_on_next_use(&self) {
        self.is_file_checked.store(false, Ordering::Relaxed);
    }

    pub(super) async fn wait_for_renewal(&self) {
        drop(self.credentials.lock().await);
    }

    pub(super) fn take_notice(&self) -> Option<String> {
        self.notice.lock().take()
    }

    pub(super) async fn accommodations(self: &Arc<Self>) -> Vec<Accommodation> {
        let cached = self.lock_credentials().await;
        let records = cached.record.iter().chain(cached.client_record.as_ref().map(|(_, record)| record));
        records.flat_map(Record::accommodations).collect()
    }

    /// Gives up a login that is in progress or was never saved.
    pub(super) fn abandon(&self) {
        self.file.abandon();
        *self.flow.lock() = None;
        *self.notice.lock() = None;
    }

    async fn lock_credentials(self: &Arc<Self>) -> OwnedMutexGuard<CachedCredentials> {
        let mut cached = self.credentials.clone().lock_owned().await;
        if self.is_file_checked.load(Ordering::Relaxed) {
            return cached;
        }
        let login = self.clone();
        to_completion(async move {
            login.reload(&mut cached).await;
            cached
        })
        .await
    }

    async fn reload(&self, cached: &mut CachedCredentials) {
        self.is_file_checked.store(true, Ordering::Relaxed);
        let Some(loaded) = self.file.read_if_changed().await else { return };
        cached.failure = None;
        cached.record = loaded.unwrap_or_else(|cause| {
            tracing::warn!(server = self.server, "cannot read {}: {cause}", self.file.path.display());
            None
        });
    }

    /// The access token to send. It is renewed first if it expires soon, or is the one that the server `refused`.
    pub async fn token(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        refused: Option<&str>,
    ) -> Result<Option<String>, HttpError> {
        let Some(config) = endpoint.oauth.as_ref().filter(|_| !endpoint.has_own_authorization()) else {
            return Ok(None);
        };
        let mut cached = self.lock_credentials().await;
        if let (token, false) = cached.token_for(&endpoint.url, config, refused) {
            return Ok(token);
        }
        let login = self.clone();
        let (endpoint, config) = (endpoint.clone(), config.clone());
        let refused = refused.map(str::to_owned);
        to_completion(async move {
            login.reload(&mut cached).await;
            let mut renewal = Ok(());
            if let (_, true) = cached.token_for(&endpoint.url, &config, refused.as_deref()) {
                renewal = login.renew(&mut cached, &endpoint, &config).await;
            }
            match (cached.token_for(&endpoint.url, &config, refused.as_deref()), renewal) {
                ((None, _), Err(error)) => Err(error),
                // After a failed renewal, the current token may have some seconds left.
                ((token, _), _) => Ok(token),
            }
        })
        .await
    }

    async fn renew(
        &self,
        cached: &mut CachedCredentials,
        endpoint: &Endpoint,
        config: &OAuth,
    ) -> Result<(), HttpError> {
        if let Some(failure) = &cached.failure
            && failure.config == *config
            && failure.when.elapsed() < FAILURE_LIFETIME
        {
            return Err(failure.error.clone());
        }
        let current = cached.record_for(&endpoint.url, config).cloned();
        let outcome = match (config.grant_type, current) {
            (GrantType::ClientCredentials, previous) => {
                renew_client_token(cached, endpoint, config, previous).await
            }
            (GrantType::AuthorizationCode, Some(record)) => {
                self.refresh(cached, endpoint, config, record).await
            }
            (GrantType::AuthorizationCode, None) => Ok(()),
        };
        let failure = |error| RenewalFailure { error, config: config.clone(), when: Instant::now() };
        cached.failure = outcome.clone().err().map(failure);
        outcome
    }

    async fn refresh(
        &self,
        cached: &mut CachedCredentials,
        endpoint: &Endpoint,
        config: &OAuth,
        mut record: Record,
    ) -> Result<(), HttpError> {
        match renewal::refresh(endpoint, config, &record).await {
            Ok(renewed) => record = renewed,
            Err(RefreshError::Ended(cause)) => {
                tracing::warn!(
                    server = self.server,
                    "its login has ended: {}",
                    printable_cause(&cause, endpoint)
                );
                record.tokens.refresh_token = None;
            }
            Err(RefreshError::ClientRefused(cause)) => {
                let cause = printable_cause(&cause, endpoint);
                return Err(HttpError::ClientRefused(format!("could not renew its login: {cause}")));
            }
            Err(RefreshError::Failed(cause)) => {
                return Err(HttpError::RenewalFailed(printable_cause(&cause, endpoint)));
            }
        }
        self.store(cached, record).await;
        Ok(())
    }

    /// Caches `record`, and saves it now or as soon as that is possible.
    async fn store(&self, cached: &mut CachedCredentials, record: Record) {
        cached.record = Some(record.clone());
        cached.failure = None;
        let notice = self.file.save(record).await.err().map(|cause| {
            tracing::error!(server = self.server, "cannot save its login yet: {cause}");
            format!(
                "The login is not saved yet, because {} cannot be written: {cause}. \
                 It works meanwhile, and is saved as soon as that is possible.",
                self.file.path.display()
            )
        });
        *self.notice.lock() = notice;
    }

    /// The error for a 401 or 403. Returns `None` if the refusal has nothing to do with logging in.
    pub async fn interpret_refusal(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        response: &Response,
    ) -> Option<HttpError> {
        let config = endpoint.oauth.as_ref()?;
        let challenge = challenge_in(response);
        let demanded = WWWAuthenticateParams::parse(&challenge, &endpoint.url);
        let lacks_scope = demanded.is_insufficient_scope();
        let is_plain_denial = response.status() == StatusCode::FORBIDDEN && !lacks_scope;
        if is_plain_denial || endpoint.has_own_authorization() {
            return None;
        }
        let cached = self.lock_credentials().await;
        let record = cached.record_for(&endpoint.url, config);
        // A server that names no way to log in is taken to mean the key in its entry's headers.
        if challenge.is_empty() && !endpoint.headers.is_empty() && record.is_none() {
            return None;
        }
        let scope = demanded.scope.filter(|_| lacks_scope);
        if let Some((scope, record)) = scope.as_ref().zip(record)
            && has_scopes(record, scope)
        {
            let scope = text::printable_name(scope);
            return Some(HttpError::Forbidden(format!(
                "wants the scope {scope}, which its login has already"
            )));
        }
        if config.grant_type == GrantType::ClientCredentials {
            return Some(HttpError::ClientRefused(match scope {
                Some(scope) => format!("wants the scope {} in oauth.scopes", text::printable_name(&scope)),
                None => "refuses the token that its issuer gives out".to_owned(),
            }));
        }
        *self.challenge.lock() = Some((endpoint.url.clone(), challenge));
        Some(if record.is_some() && !lacks_scope {
            HttpError::LoginEnded
        } else {
            HttpError::NeedsLogin { scope }
        })
    }

    /// Starts a login. Returns the address to open in the user's browser, and the redirect URI.
    pub async fn begin(
        self: &Arc<Self>,
        endpoint: Endpoint,
        request: AuthorizationRequest,
    ) -> Result<(Url, String), String> {
        let challenge = self.challenge.lock().clone();
        let challenge = challenge.filter(|(url, _)| *url == endpoint.url).map(|(_, challenge)| challenge);
        let previous =
            self.lock_credentials().await.record.clone().filter(|record| record.is_for(&endpoint.url));
        let secrets = endpoint.secrets.clone();
        let flow = Flow::begin(endpoint, request, challenge, previous).await?;
        let addresses = (flow.authorization_url()?, flow.redirect_uri.clone());
        *self.flow.lock() = Some(PendingFlow { flow, began: Instant::now(), secrets });
        Ok(addresses)
    }

    /// Finishes a login. `redirect` is the whole address that the issuer sent the browser to.
    pub async fn finish(self: &Arc<Self>, redirect: &str) -> Result<Granted, String> {
        let redirect = Url::parse(redirect.trim())
            .map_err(|_| "give the whole address from the browser's address bar")?;
        let is_answered = |pending: &mut PendingFlow| {
            pending.began.elapsed() < FLOW_LIFETIME && pending.flow.is_answered_by(&redirect)
        };
        let pending = self.flow.lock().take_if(is_answered);
        let PendingFlow { flow, secrets, .. } =
            pending.ok_or("that address answers no login that is under way")?;
        let login = self.clone();
        to_completion(async move {
            // The lock is taken first, so that a logout during the exchange comes after it and is not undone.
            let mut cached = login.credentials.lock().await;
            let is_step_up = flow.is_step_up;
            let record = flow.finish(&redirect).await.map_err(|cause| secrets.redact(&cause).into_owned())?;
            let granted = Granted { scopes: record.scopes.clone(), is_step_up };
            *login.challenge.lock() = None;
            login.reload(&mut cached).await;
            login.store(&mut cached, record).await;
            Ok(granted)
        })
        .await
    }

    /// Deletes the login.
    pub async fn forget(self: &Arc<Self>) -> io::Result<Forgotten> {
        let login = self.clone();
        to_completion(async move {
            let mut cached = login.credentials.lock().await;
            login.reload(&mut cached).await;
            let had_file = login.file.delete().await?;
            let CachedCredentials { record, client_record, .. } = std::mem::take(&mut *cached);
            *login.challenge.lock() = None;
            *login.flow.lock() = None;
            *login.notice.lock() = None;
            let records: Vec<_> = record.into_iter().chain(client_record.map(|(_, record)| record)).collect();
            Ok(Forgotten { existed: had_file || !records.is_empty(), records })
        })
        .await
    }
}

/// What a logout has deleted.
pub struct Forgotten {
    pub existed: bool,
    /// The tokens, which are valid until they are revoked. There are none if the file was damaged.
    pub records: Vec<Record>,
}

async fn renew_client_token(
    cached: &mut CachedCredentials,
    endpoint: &Endpoint,
    config: &OAuth,
    previous: Option<Record>,
) -> Result<(), HttpError> {
    let record = renewal::request_client_token(endpoint, config, previous).await.map_err(|error| {
        let problem = format!("gets no token: {}", printable_cause(&error.to_string(), endpoint));
        if error.kind() == ErrorKind::Temporary {
            HttpError::TokenUnavailable(problem)
        } else {
            HttpError::ClientRefused(problem)
        }
    })?;
    cached.client_record = Some((config.clone(), record));
    Ok(())
}

/// Whether the login has each of the space-separated `scopes`.
fn has_scopes(record: &Record, scopes: &str) -> bool {
    let granted: HashSet<_> = record.scopes.iter().map(String::as_str).collect();
    scopes.split_whitespace().all(|scope| granted.contains(scope))
}

/// An issuer's error may quote the entry's URL, parameters or headers.
fn printable_cause(cause: &str, endpoint: &Endpoint) -> String {
    text::one_line(&endpoint.secrets.excerpt(cause, MAX_CAUSE_LENGTH))
}

/// Runs `work` in a task of its own. Otherwise a caller who hangs up could drop the only copy of new tokens, or
/// leave the cache out of step with the file.
async fn to_completion<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Only a runtime that is shutting down cancels a task, and it drops this future next.
        Err(_) => std::future::pending().await,
    }
}
