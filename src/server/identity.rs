//! Decides who sent a request: the owner, a caller that the settings or a token name, or nobody who may call.

use std::net::IpAddr;
use std::rc::Rc;

use actix_web::http::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use subtle::ConstantTimeEq;

use crate::actions::ActionRouter;
use crate::api::{Code, Error, KnownBy, Principal};
use crate::config::CurrentSettings;
use crate::platform::peer::{self, UserId};
use crate::util::text;

/// Where a connection comes from, and its Unix user if the kernel can tell.
#[derive(Clone, Copy, Debug)]
pub enum ConnectionSource {
    /// The Unix socket or named pipe.
    Local(Option<UserId>),
    /// TCP from this machine.
    Loopback(Option<UserId>),
    /// TCP from another machine.
    Remote,
}

pub struct AccessRules {
    token: Option<String>,
    port: u16,
    settings: CurrentSettings,
    is_shared: bool,
    scheme: &'static str,
    owner: Rc<Principal>,
    owner_by_token: Rc<Principal>,
    owner_by_loopback: Rc<Principal>,
}

impl AccessRules {
    pub fn new(current: &CurrentSettings, port: u16, token: Option<String>) -> Self {
        let settings = current.get();
        let owner_known_by = |known_by| Rc::new(Principal { known_by, ..Principal::owner() });
        Self {
            token,
            port,
            settings: current.clone(),
            is_shared: settings.shared,
            scheme: settings.scheme(),
            owner: Rc::new(Principal::owner()),
            owner_by_token: owner_known_by(KnownBy::OwnerToken),
            owner_by_loopback: owner_known_by(KnownBy::Loopback),
        }
    }

    /// Refuses web pages other than the daemon's own. To the kernel, the owner's browser is the owner, so only these
    /// headers keep a page out. The check of `Host` stops a foreign name that was made to resolve to loopback.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Error> {
        let header_text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = header_text(HOST).unwrap_or("localhost".into());
        let (name, port) = split_port(&host);
        let is_listed =
            |allowed: &String| allowed.eq_ignore_ascii_case(name) || allowed.eq_ignore_ascii_case(&host);
        if !is_loopback(name) && !self.settings.get().allowed_hosts.iter().any(is_listed) {
            return Err(Code::Denied.error(format!(
                "The host {} is not allowed. Use 127.0.0.1, or add it to the setting allowed_hosts.",
                text::printable_name(&host)
            )));
        }
        // A name that the admin has listed may stand for a proxy, with a port and TLS of its own.
        let is_own = |origin: &str| match origin.split_once("://").filter(|(_, authority)| *authority == host)
        {
            Some(("https", _)) if !is_loopback(name) => true,
            Some((scheme, _)) => scheme == self.scheme && port == self.port,
            None => false,
        };
        match header_text(ORIGIN) {
            Some(origin) if !is_own(&origin) => Err(Code::Denied.error(format!(
                "Pages of {} may not call this daemon. Call it from a program, without an Origin header.",
                text::printable_name(&origin)
            ))),
            _ => Ok(()),
        }
    }

    pub async fn authenticate(
        &self,
        peer: ConnectionSource,
        headers: &HeaderMap,
        router: &ActionRouter,
    ) -> Result<Rc<Principal>, Error> {
        let token = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
        });
        let guest = match (peer, token) {
            _ if self.is_owner(peer, token) => return Ok(self.owner_for(peer, token)),
            (_, Some(token)) => router.principal_with_token(token).await,
            (ConnectionSource::Local(Some(user)) | ConnectionSource::Loopback(Some(user)), None) => {
                Box::pin(router.principal_of_user(user)).await
            }
            (
                ConnectionSource::Local(None) | ConnectionSource::Loopback(None) | ConnectionSource::Remote,
                None,
            ) => None,
        };
        guest.ok_or_else(|| {
            Code::AuthRequired.error(match (token, self.is_shared) {
                (Some(_), true) => "The bearer token is not this daemon's, or has expired. \
                     Ask an admin for a new one.",
                (Some(_), false) => "The bearer token is not this daemon's, or has expired. \
                     Its owner has one in the file `token` in the state folder.",
                (None, true) => "This daemon does not know you. \
                     Ask an admin to add your user, or for a token to put in MCP_ON_DEMAND_TOKEN.",
                (None, false) => "This daemon serves only its owner. Find the URL of your own with `mcp-on-demand status`, \
                                  or send the owner's token as `Authorization: Bearer`.",
            })
        })
    }

    /// Returns the owner, who is known by whatever made [`Self::is_owner`] accept them.
    fn owner_for(&self, peer: ConnectionSource, token: Option<&str>) -> Rc<Principal> {
        match (peer, token) {
            (_, Some(_)) => self.owner_by_token.clone(),
            (ConnectionSource::Loopback(None), None) => self.owner_by_loopback.clone(),
            (_, None) => self.owner.clone(),
        }
    }

    fn is_owner(&self, peer: ConnectionSource, token: Option<&str>) -> bool {
        match (peer, token) {
            _ if self.is_shared => false,
            (_, Some(token)) => self
                .token
                .as_ref()
                .is_some_and(|owners_token| owners_token.as_bytes().ct_eq(token.as_bytes()).into()),
            (ConnectionSource::Local(Some(user)) | ConnectionSource::Loopback(Some(user)), None) => {
                user == peer::own_user()
            }
            (ConnectionSource::Loopback(None), None) => self.settings.get().trust_loopback,
            (ConnectionSource::Local(None) | ConnectionSource::Remote, None) => false,
        }
    }
}

fn split_port(host: &str) -> (&str, u16) {
    let split = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.unwrap_or((host, 80))
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[test]
    fn loopback_is_trusted_only_when_set_and_the_kernel_cannot_say() {
        let is_owner = |trust_loopback, peer| {
            AccessRules::new(
                &CurrentSettings::new(Settings { trust_loopback, ..Settings::default() }),
                1,
                None,
            )
            .is_owner(peer, None)
        };
        let other_user = Some(peer::own_user() + 1);
        assert!(
            is_owner(true, ConnectionSource::Loopback(None))
                && !is_owner(false, ConnectionSource::Loopback(None))
        );
        assert!(
            [
                ConnectionSource::Loopback(other_user),
                ConnectionSource::Local(other_user),
                ConnectionSource::Remote
            ]
            .iter()
            .all(|peer| !is_owner(true, *peer))
        );
    }
}
