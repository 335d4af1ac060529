//! Who may call the daemon: the `[[callers]]` of the settings, and the tokens in `tokens.json`.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::policy::caller;
use super::{Home, document};
use crate::api::units::Size;
use crate::api::{self, Code, Error, KnownBy, Principal, Role, ToolLimits};
use crate::platform::accounts::Account;
use crate::platform::files;
use crate::util::json::JsonText;
use crate::util::text;

/// This is enough for tens of thousands of tokens.
const MAX_FILE_SIZE: Size = Size::mebibytes(16);
/// The version of a file in which no token has tool limits. Every release reads it.
const PLAIN_VERSION: u32 = 1;
/// A release that would ignore tool limits refuses a file of this version.
const TOOL_LIMITS_VERSION: u32 = 2;

/// One `[[callers]]` table of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub user: Option<String>,
    pub group: Option<String>,
    pub name: Option<String>,
    pub token_sha256: Option<String>,
    pub role: Role,
    pub servers: Option<Vec<String>>,
    #[serde(alias = "allowTools")]
    pub allow_tools: Option<Vec<String>>,
    #[serde(default, alias = "denyTools")]
    pub deny_tools: Vec<String>,
    #[serde(default, alias = "readOnly")]
    pub read_only: bool,
}

impl Grant {
    pub fn check(&self) -> Result<(), String> {
        caller::check(&self.tool_limits())?;
        let is_hash = |hash: &str| hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32);
        match (&self.user, &self.group, &self.name, &self.token_sha256) {
            (Some(_), None, None, None) | (None, Some(_), None, None) => Ok(()),
            (None, None, Some(name), Some(_)) if !api::is_plain_name(name) => {
                Err(format!("a name is {}", api::PLAIN_NAME))
            }
            (None, None, Some(_), Some(hash)) if !is_hash(hash) => {
                Err("token_sha256 is 64 hex digits".to_owned())
            }
            (None, None, Some(_), Some(_)) => Ok(()),
            _ => Err("each has a user, a group, or a name and a token_sha256".to_owned()),
        }
    }

    /// Returns the principal that this grant makes of the caller `name`.
    pub fn principal_for(&self, name: &str) -> Principal {
        let known_by = match (&self.user, &self.group) {
            (Some(_), _) => KnownBy::User,
            (_, Some(group)) => KnownBy::Group { group: group.clone() },
            (None, None) => KnownBy::SettingsToken,
        };
        let principal = Principal::new(name.to_owned(), self.role, self.servers.clone());
        Principal { tool_limits: self.tool_limits(), known_by, ..principal }
    }

    /// Whether this grant names the user or one of their groups. This reads the system's group database.
    pub fn admits(&self, account: &Account) -> bool {
        self.user.as_ref() == Some(&account.name)
            || self.group.as_ref().is_some_and(|group| account.is_in_group(group))
    }

    fn tool_limits(&self) -> ToolLimits {
        ToolLimits {
            allow_tools: self.allow_tools.clone(),
            deny_tools: self.deny_tools.clone(),
            read_only: self.read_only,
        }
    }

    /// Whether every caller whom `later` matches is matched by this grant too.
    fn covers(&self, later: &Self, is_in_group: impl Fn(&str, &str) -> bool) -> bool {
        match (&later.user, &later.group, &later.token_sha256) {
            (Some(user), ..) => {
                self.user == later.user || self.group.as_ref().is_some_and(|group| is_in_group(user, group))
            }
            (_, Some(_), _) => self.group == later.group,
            (_, _, Some(hash)) => {
                self.token_sha256.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(hash))
            }
            (None, None, None) => false,
        }
    }

    /// Says whom the grant is for, as in `group mcp-callers`.
    fn subject(&self) -> String {
        let (kind, name) = match (&self.user, &self.group) {
            (Some(user), _) => ("user", user.as_str()),
            (_, Some(group)) => ("group", group.as_str()),
            (None, None) => ("token", self.name.as_deref().unwrap_or_default()),
        };
        format!("{kind} {}", text::printable_name(name))
    }
}

/// Returns a warning for each grant that never applies, because an earlier one matches first. `is_in_group` takes the
/// names of a user and a group.
pub fn shadowed(grants: &[Grant], is_in_group: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, grant) in grants.iter().enumerate() {
        if let Some(earlier) = grants[..index].iter().position(|other| other.covers(grant, &is_in_group)) {
            warnings.push(format!(
                "[[callers]] entry {} ({}) never applies, because entry {} ({}) matches first. \
                 Move it above that one, or remove it.",
                index + 1,
                grant.subject(),
                earlier + 1,
                grants[earlier].subject()
            ));
        }
    }
    warnings
}

/// Returns a warning for each tool pattern whose server is not among `servers`.
pub fn unknown_servers(grants: &[Grant], servers: &[String]) -> Vec<String> {
    let mut warnings = Vec::new();
    for grant in grants {
        for pattern in caller::patterns_without_server(&grant.tool_limits(), servers) {
            let (pattern, subject) = (text::printable_name(pattern), grant.subject());
            warnings.push(format!("The tool pattern {pattern} of the {subject} names no configured server."));
        }
    }
    warnings
}

/// Whether the Unix user named `user` is in `group`. This reads the system's databases, which may block.
pub fn is_in_group(user: &str, group: &str) -> bool {
    Account::named(user).is_some_and(|account| account.is_in_group(group))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    #[serde(flatten)]
    pub caller: Principal,
    pub sha256: String,
    /// A time in RFC 3339, as is `expires`.
    pub created: String,
    pub expires: Option<String>,
}

impl Token {
    /// A token is 256 random bits, so a slow hash would add nothing.
    pub fn hash(secret: &str) -> String {
        hex::encode(Sha256::digest(secret))
    }

    /// A time that cannot be parsed counts as past.
    pub fn has_expired(&self) -> bool {
        let Some(expires) = &self.expires else { return false };
        !humantime::parse_rfc3339(expires).is_ok_and(|time| time > SystemTime::now())
    }
}

#[derive(Serialize, Deserialize)]
struct TokensFile {
    version: u32,
    tokens: Vec<Token>,
}

pub fn load_tokens(home: &Home) -> Result<Vec<Token>, Error> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Code::BadConfig.error(format!(
            "Cannot read {}: {cause}. Fix it, or delete it and create the tokens again.",
            home.tokens().display()
        ))
    };
    let Some(content) = document::read(&home.tokens(), MAX_FILE_SIZE).map_err(|cause| unreadable(&cause))?
    else {
        return Ok(Vec::new());
    };
    let TokensFile { version, mut tokens } =
        serde_json::from_slice(&content).map_err(|cause| unreadable(&cause))?;
    if !(PLAIN_VERSION..=TOOL_LIMITS_VERSION).contains(&version) {
        return Err(unreadable(&"it is from a newer version"));
    }
    for token in &mut tokens {
        caller::check(&token.caller.tool_limits).map_err(|cause| unreadable(&cause))?;
        token.caller.known_by = KnownBy::Token { expires: token.expires.clone() };
    }
    Ok(tokens)
}

pub fn save_tokens(home: &Home, tokens: Vec<Token>) -> Result<(), Error> {
    let has_limits = tokens.iter().any(|token| !token.caller.tool_limits.is_empty());
    let version = if has_limits { TOOL_LIMITS_VERSION } else { PLAIN_VERSION };
    let content = JsonText::of(&TokensFile { version, tokens });
    files::write_atomically(&home.tokens(), content.as_str().as_bytes())
        .map_err(|cause| home.write_error(&cause))
}

/// Makes a token of 256 random bits, after a `prefix` that names its format.
pub fn new_secret(prefix: &str) -> Result<String, getrandom::Error> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map(|()| prefix.to_owned() + &hex::encode(secret))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_is_shadowed_only_by_an_earlier_one_that_matches_all_of_its_callers() {
        let entries = json!([
            {"user": "early", "role": "admin"},
            {"group": "staff", "role": "caller"},
            {"user": "member", "role": "viewer"},
            {"user": "outsider", "role": "viewer"},
            {"group": "staff", "role": "viewer"},
            {"name": "early", "token_sha256": "ab", "role": "viewer"},
            {"name": "early", "token_sha256": "cd", "role": "viewer"},
            {"name": "other", "token_sha256": "AB", "role": "viewer"},
            {"user": "early", "role": "viewer"},
        ]);
        let grants: Vec<Grant> = serde_json::from_value(entries).unwrap();
        let warnings = shadowed(&grants, |user, _| user != "outsider");
        let expected = [
            "entry 3 (user member) never applies, because entry 2 (group staff)",
            "entry 5 (group staff) never applies, because entry 2 ",
            "entry 8 (token other) never applies, because entry 6 ",
            "entry 9 (user early) never applies, because entry 1 ",
        ];
        assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
        for (warning, part) in warnings.iter().zip(expected) {
            assert!(warning.contains(part), "{warning}");
        }
    }
}
