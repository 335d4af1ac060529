//! The checks before a shared daemon starts. They make sure that a server which can read and write files cannot be
//! used to take over the daemon.

use std::path::PathBuf;

use super::{Home, ServerStore, Settings};
use crate::api::{Code, Error};
use crate::platform::accounts::{self, Account};
use crate::platform::peer;

pub fn check(home: &Home, settings: &Settings) -> Result<(), Error> {
    let refuse = |why: String| Err(Code::BadConfig.error(format!("A shared daemon does not start: {why}.")));
    if !settings.shared {
        return Ok(());
    }
    // Whoever can write to a parent folder can replace the config folder.
    let parents = home.config().ancestors().skip(1).filter(|folder| !accounts::is_sticky_root_folder(folder));
    let folders = [home.config()].into_iter().chain(parents).map(ToOwned::to_owned);
    let mut store = ServerStore::new(home, settings);
    store.refresh(None);
    let users = store
        .run_as_users()
        .into_iter()
        .chain(settings.run_as.clone())
        .filter_map(|name| Account::named(&name));
    let users: Vec<_> = users.filter(|user| !user.is_root()).collect();
    let is_writable =
        |path: &PathBuf| accounts::can_write(path) || users.iter().any(|user| user.could_write(path));
    let workflows =
        std::fs::read_dir(home.workflows()).into_iter().flatten().flatten().map(|file| file.path());
    let mut config =
        [home.settings(), home.servers(), home.workflows()].into_iter().chain(workflows).chain(folders);
    if let Some(path) = config.find(is_writable).filter(|_| !settings.allow_writable_config) {
        return refuse(format!(
            "it or a server could write {}. \
             Point {} at a folder that they cannot, or set allow_writable_config",
            path.display(),
            Home::CONFIG_VARIABLE
        ));
    }
    match settings.run_as.as_deref().map(|name| (name, Account::named(name))) {
        Some((name, None)) => refuse(format!("run_as names {name}, and there is no such user")),
        Some((_, Some(account))) if account.id != peer::own_user() => Ok(()),
        _ if settings.allow_same_user => Ok(()),
        _ => refuse(
            "its servers could read its files. Set run_as to another user, or set allow_same_user".to_owned(),
        ),
    }
}
