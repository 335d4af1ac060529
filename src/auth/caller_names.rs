//! Keeps a token and a Unix user of the same name apart.
//!
//! All that a caller stores is kept under their name. `caller-names.json` records whether a token or a Unix user holds
//! each name, and a caller of the other kind becomes `token:NAME` or `user:NAME`. A name never changes hands.
//!
//! A state folder from before that file may hold data under a name that has no record. Such a name goes to the Unix
//! user if an entry lets that user in, and otherwise to the token.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::api::units::Size;
use crate::api::{CallerKind, Principal};
use crate::config::grants::{self, Grant};
use crate::config::{Home, document};
use crate::platform::accounts::Account;
use crate::platform::{files, peer};
use crate::util::blocking;
use crate::util::json::JsonText;
use crate::util::pending_writes::PendingWrites;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_SIZE: Size = Size::mebibytes(16);

type Holders = BTreeMap<String, CallerKind>;

#[derive(Serialize, Deserialize)]
struct NamesFile {
    version: u32,
    names: Holders,
}

pub struct CallerNames {
    path: PathBuf,
    /// `None` if the file cannot be used. Nobody then holds a name, and the file is left as it is.
    holders: Option<RefCell<Holders>>,
    writes: PendingWrites,
}

impl CallerNames {
    /// Reads the file, and settles the name of each known token, so that no entry that is added later can take it.
    /// This blocks.
    pub fn load(home: &Home, grants: &[Grant], writes: PendingWrites) -> Self {
        let path = home.caller_names();
        let mut holders = match read(&path) {
            Ok(holders) => holders,
            Err(cause) => {
                tracing::error!(
                    "cannot read {}: {cause}; until it is fixed and the daemon restarted, \
                     named callers do not reach what they have stored",
                    path.display()
                );
                return Self { path, holders: None, writes };
            }
        };
        let count_before = holders.len();
        let created =
            grants::load_tokens(home).unwrap_or_default().into_iter().map(|token| token.caller.name);
        for name in grants.iter().filter_map(|grant| grant.name.clone()).chain(created) {
            holders.entry(name).or_insert_with_key(|name| first_holder(name, grants));
        }
        let has_changed = holders.len() != count_before;
        let names = Self { path, holders: Some(RefCell::new(holders)), writes };
        if has_changed {
            names.save();
        }
        names
    }

    /// Returns the guest `principal`, with a qualified name unless they hold their plain one.
    pub async fn distinguish(&self, principal: Rc<Principal>, grants: &[Grant]) -> Rc<Principal> {
        if let Some(holders) = &self.holders {
            let recorded = holders.borrow().get(&principal.name).copied();
            let holder = match recorded {
                Some(holder) => holder,
                None => Box::pin(self.settle(holders, &principal, grants)).await,
            };
            if holder == principal.kind() {
                return principal;
            }
        }
        Rc::new(Rc::unwrap_or_clone(principal).with_qualified_name())
    }

    async fn settle(
        &self,
        holders: &RefCell<Holders>,
        principal: &Principal,
        grants: &[Grant],
    ) -> CallerKind {
        let mut holder = principal.kind();
        if holder == CallerKind::Token {
            let (name, grants) = (principal.name.clone(), grants.to_vec());
            holder = blocking::always(move || first_holder(&name, &grants)).await;
        }
        // Another request may have settled the name meanwhile.
        let holder = *holders.borrow_mut().entry(principal.name.clone()).or_insert(holder);
        self.save();
        holder
    }

    fn save(&self) {
        let Some(holders) = &self.holders else { return };
        let content = JsonText::of(&NamesFile { version: FORMAT_VERSION, names: holders.borrow().clone() });
        let (path, target, writes) = (self.path.clone(), self.path.clone(), self.writes.clone());
        let write = move || files::write_atomically(&target, content.as_str().as_bytes());
        actix::spawn(async move {
            if let Err(cause) = writes.write(&path, write).await {
                tracing::warn!("cannot save {} yet: {cause}", path.display());
            }
        });
    }
}

/// Decides who holds the name of a token that has no record. This reads the system's user database, which may block.
fn first_holder(name: &str, grants: &[Grant]) -> CallerKind {
    let may_admit_users = grants.iter().any(|grant| grant.token_sha256.is_none());
    let is_admitted = |account: Account| {
        account.id != peer::own_user() && grants.iter().any(|grant| grant.admits(&account))
    };
    if may_admit_users && Account::named(name).is_some_and(is_admitted) {
        CallerKind::User
    } else {
        CallerKind::Token
    }
}

fn read(path: &Path) -> Result<Holders, String> {
    let Some(content) = document::read(path, MAX_FILE_SIZE).map_err(|cause| cause.to_string())? else {
        return Ok(Holders::new());
    };
    match serde_json::from_str(&document::text(&content)?).map_err(|cause| cause.to_string())? {
        NamesFile { version: FORMAT_VERSION, names } => Ok(names),
        _ => Err("it is from a newer version".to_owned()),
    }
}
