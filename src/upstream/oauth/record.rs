//! One login as it is stored: the tokens, and the issuer and client that they belong to.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use url::Url;

use crate::accommodations::{Accommodation, Accommodations};
use crate::config::remote::{AuthMethod, IssuerAddresses};
use crate::platform::files;
use crate::util::clock;
use crate::util::json::JsonText;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_SIZE: u64 = 1 << 20;
/// A token is renewed this many seconds before it expires, or half way through a shorter life.
const RENEWAL_MARGIN: u64 = 30;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    /// The name of the server, by which `remove` finds the login. A login that an older release stored lacks this.
    pub server: Option<String>,
    /// The server's address at the time of the login. The tokens go to no other, even if the entry is edited.
    resource: String,
    pub issuer: String,
    /// The `WWW-Authenticate` header that led to the issuer.
    pub challenge: Option<String>,
    pub client_id: String,
    /// The secret that dynamic registration gave out. A secret from the config is never copied here.
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    /// A login that an older release stored lacks this, until its first renewal.
    pub access: Option<IssuerAccess>,
    /// The names of the accommodations that the login has needed.
    #[serde(default)]
    accommodations: BTreeSet<String>,
    #[serde(flatten)]
    pub tokens: Tokens,
}

/// How the tokens were obtained. Renewing and revoking them go by this, and not by what the server advertises
/// later, so a server cannot lead them elsewhere.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuerAccess {
    /// The entry's `oauth.issuer` or `oauth.authServerMetadataUrl` at the time of the login.
    pub named_issuer: Option<String>,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub auth_method: AuthMethod,
    /// The audience of a signed assertion. `None` stands for the address that the assertion is sent to.
    pub assertion_audience: Option<String>,
    /// The `resource` parameter that the login sent.
    pub resource: Option<String>,
    pub refresh_form: RefreshForm,
}

/// What a refresh sends beside its token. The forms are tried in this order, and the one that works is kept.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RefreshForm {
    /// MCP requires `resource` on every token request.
    WithResource,
    Bare,
    WithScope,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// The Unix time at which the access token was granted.
    received_at: u64,
    /// The lifetime of the access token in seconds.
    expires_in: Option<u64>,
}

impl Record {
    pub fn new(url: &Url, issuer: String, client_id: String, access: IssuerAccess, tokens: Tokens) -> Self {
        Self {
            version: FORMAT_VERSION,
            server: None,
            resource: resource(url),
            issuer,
            challenge: None,
            client_id,
            client_secret: None,
            scopes: Vec::new(),
            access: Some(access),
            accommodations: BTreeSet::new(),
            tokens,
        }
    }

    pub fn add_accommodations(&mut self, accommodations: &Accommodations) {
        self.accommodations.extend(accommodations.needed().into_iter().map(|it| it.name().to_owned()));
    }

    pub fn accommodations(&self) -> impl Iterator<Item = Accommodation> {
        Accommodation::iter().filter(|it| self.accommodations.contains(it.name()))
    }

    pub fn is_for(&self, url: &Url) -> bool {
        self.resource == resource(url)
    }

    /// Whether the entry now names another issuer than this login's. The entry's secret is then that other issuer's.
    pub fn is_from_other_issuer(&self, named: &IssuerAddresses) -> bool {
        // A login without recorded endpoints finds them through the entry, and checks the issuer then.
        let Some(access) = &self.access else { return false };
        let is_ours = |issuer: &String| {
            is_same_issuer(issuer, &self.issuer) || access.named_issuer.as_ref() == Some(issuer)
        };
        !(named.issuer_or_metadata().is_none_or(is_ours)
            && named.token.as_ref().is_none_or(|endpoint| *endpoint == access.token_endpoint))
    }

    pub fn load(path: &Path) -> io::Result<Option<Self>> {
        let content = match files::read_bounded(path, MAX_FILE_SIZE) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            content => content?,
        };
        match serde_json::from_slice::<Self>(&content) {
            Ok(record) if record.version == FORMAT_VERSION => Ok(Some(record)),
            // serde's own message could quote a token.
            _ => Err(io::Error::other("it is damaged, or from a newer version")),
        }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        if let Some(folder) = path.parent() {
            files::create_private_dir(folder)?;
        }
        files::write_atomically(path, JsonText::of(self).as_str().as_bytes())
    }
}

impl Tokens {
    pub fn new(access_token: String, refresh_token: Option<String>, expires_in: Option<u64>) -> Self {
        Self { access_token, refresh_token, received_at: clock::unix_seconds(), expires_in }
    }

    pub fn expire_soon(&self) -> bool {
        self.expire_soon_after(clock::unix_seconds())
    }

    fn expire_soon_after(&self, now: u64) -> bool {
        let Some(lifetime) = self.expires_in else { return false };
        now.saturating_sub(self.received_at) >= lifetime - RENEWAL_MARGIN.min(lifetime / 2)
    }
}

/// The address that a login is bound to. It leaves out the query, which carries options and may carry a key.
fn resource(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path().trim_end_matches('/')
}

pub fn is_same_issuer(first: &str, second: &str) -> bool {
    first.trim_end_matches('/') == second.trim_end_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_shortly_before_it_expires_or_half_way_through_a_short_life() {
        let tokens = |expires_in| Tokens { received_at: 1000, expires_in, ..Tokens::default() };
        for (lifetime, renewal) in [(3600, 4570), (10, 1005)] {
            assert!(!tokens(Some(lifetime)).expire_soon_after(renewal - 1));
            assert!(tokens(Some(lifetime)).expire_soon_after(renewal));
        }
        assert!(!tokens(None).expire_soon_after(u64::MAX));
    }

    #[test]
    fn a_login_is_bound_to_origin_and_path_but_not_to_the_query() {
        let of = |url| resource(&Url::parse(url).unwrap());
        assert_eq!(of("https://a.example/mcp/?key=1"), of("https://a.example:443/mcp"));
        assert_ne!(of("https://a.example/mcp"), of("https://a.example/other"));
        assert_ne!(of("https://a.example/mcp"), of("https://a.example:8443/mcp"));
    }
}
