//! Which caller a token or a Unix user is, and the `token` action.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use subtle::ConstantTimeEq;

use super::{Dispatcher, Reply, Task};
use crate::api::{self, Caller, Code, Error, TokenCommand};
use crate::config::grants::{self, Token};
use crate::json::JsonText;
use crate::platform::accounts::Account;
use crate::platform::files::Stamp;
use crate::platform::peer::{self, UserId};
use crate::{offload, text};

/// Names the format.
const TOKEN_PREFIX: &str = "modc1_";
/// How long someone keeps their role after leaving a group.
const MEMBERSHIP_LIFE: Duration = Duration::from_secs(10);
const LONGEST_TOKEN_LIFE: Duration = Duration::from_hours(100 * 366 * 24);

#[derive(Default)]
pub struct Callers {
    tokens: RefCell<(Option<Stamp>, Vec<Token>)>,
    users: RefCell<HashMap<UserId, LookedUp>>,
}

type LookedUp = (Instant, Option<Rc<Caller>>);

impl Dispatcher {
    pub fn caller_with_token(&self, secret: &str) -> Option<Rc<Caller>> {
        let (mut stored, stamp) = (self.callers.tokens.borrow_mut(), Stamp::of(&self.home.tokens()));
        if stored.0 != stamp {
            *stored = (
                stamp,
                grants::load_tokens(&self.home)
                    .inspect_err(|error| tracing::warn!("{error}"))
                    .unwrap_or_default(),
            );
        }
        let hash = Token::hash(secret);
        let matches = |known: &str| bool::from(known.to_ascii_lowercase().as_bytes().ct_eq(hash.as_bytes()));
        let created = stored.1.iter().find(|token| matches(&token.sha256) && !token.has_expired());
        let granted =
            self.settings.callers.iter().find(|grant| grant.token_sha256.as_deref().is_some_and(matches));
        let granted = granted.and_then(|grant| Some(grant.to(grant.name.as_ref()?)));
        granted.or(created.map(|token| token.caller.clone())).map(Rc::new)
    }

    /// The first grant that fits. Users that servers run as have none, or a server could call for itself.
    pub async fn caller_with_user(&self, user: UserId) -> Option<Rc<Caller>> {
        if user == peer::own_user() || self.settings.callers.is_empty() {
            return None;
        }
        if let Some((_, known)) =
            self.callers.users.borrow().get(&user).filter(|(when, _)| when.elapsed() < MEMBERSHIP_LIFE)
        {
            return known.clone();
        }
        self.reload(None).await;
        let mut barred = self.services.servers.lock().users();
        barred.extend(self.settings.run_as.clone());
        let grants = self.settings.callers.clone();
        let look_up = move || {
            let is_barred =
                barred.iter().filter_map(|name| Account::named(name)).any(|account| account.id == user);
            let account = Account::with_id(user).filter(|_| !is_barred)?;
            let mut grants = grants.iter();
            let grant = grants.find(|it| {
                it.user.as_ref() == Some(&account.name)
                    || it.group.as_ref().is_some_and(|group| account.is_in(group))
            });
            grant.map(|grant| grant.to(&account.name))
        };
        let caller = offload::always(look_up).await.map(Rc::new);
        let mut users = self.callers.users.borrow_mut();
        users.retain(|_, (when, _)| when.elapsed() < MEMBERSHIP_LIFE);
        users.insert(user, (Instant::now(), caller.clone()));
        caller
    }
}

impl Task<'_> {
    /// It never yields between reading the file and writing it, so two at once lose nothing.
    pub(super) fn token(&self, command: TokenCommand) -> Result<Reply, Error> {
        let (home, now) = (&self.daemon.home, SystemTime::now());
        let mut tokens = grants::load_tokens(home)?;
        match command {
            TokenCommand::List => {
                let entry = |it: &Token| {
                    JsonText::of(&it.caller).with("created", &it.created).with("expires", &it.expires)
                };
                let json = api::success()
                    .with_json("tokens", &JsonText::array(&tokens.iter().map(entry).collect::<Vec<_>>()));
                let lines: Vec<_> = tokens.iter().map(describe).collect();
                Ok(Reply::Either {
                    json,
                    text: if lines.is_empty() { "No tokens".to_owned() } else { lines.join("\n") },
                })
            }
            TokenCommand::Create { caller, life } => {
                let name = caller.name.clone();
                if name == Caller::owner().name {
                    return Err(
                        Code::BadRequest.error("The name owner is the daemon's own user's. Choose another.")
                    );
                }
                tokens.retain(|token| token.caller.name != name || !token.has_expired());
                if tokens.iter().any(|token| token.caller.name == name) {
                    return Err(Code::BadRequest.error(format!(
                        "{name} has a token already. Revoke it first, or choose another name."
                    )));
                }
                let mut secret = [0; 32];
                getrandom::fill(&mut secret).map_err(|cause| {
                    Code::Unavailable.error(format!("No randomness is to be had: {cause}."))
                })?;
                let (secret, time) = (TOKEN_PREFIX.to_owned() + &hex::encode(secret), |time| {
                    humantime::format_rfc3339_millis(time).to_string()
                });
                let expires = life.map(|life| time(now + life.min(LONGEST_TOKEN_LIFE)));
                let json =
                    api::success().with("name", &name).with("token", &secret).with("expires", &expires);
                tokens.push(Token { caller, sha256: Token::hash(&secret), created: time(now), expires });
                grants::save_tokens(home, tokens)?;
                Ok(Reply::Either { json, text: secret })
            }
            TokenCommand::Revoke { name } => {
                let index = tokens.iter().position(|token| token.caller.name == name).ok_or_else(|| {
                    let others =
                        text::alternatives(&name, tokens.iter().map(|token| token.caller.name.as_str()));
                    Code::BadRequest.error(format!("There is no token {}. {others}", text::label(&name)))
                })?;
                tokens.remove(index);
                grants::save_tokens(home, tokens)?;
                Ok(Reply::message(&format!("Revoked the token of {name}")))
            }
        }
    }
}

fn describe(token: &Token) -> String {
    let Caller { name, role, servers } = &token.caller;
    let servers = servers.as_ref().map_or("all servers".to_owned(), |globs| text::label(&globs.join(",")));
    let verb = if token.has_expired() { "expired" } else { "expires" };
    format!(
        "{name} ({role}) {servers}{}",
        token.expires.as_ref().map(|time| format!(", {verb} {time}")).unwrap_or_default()
    )
}
