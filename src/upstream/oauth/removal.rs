//! Deletes every caller's login to a server that was removed. This blocks.

use std::path::Path;
use std::{fs, io};

use super::record::Record;
use crate::config::{Home, Server, Tenant};

/// Deletes the logins to `server`, and returns how many there were. `known_callers` help to find the logins that an
/// earlier release stored, whose records do not name their server.
pub fn delete_logins(home: &Home, server: &Server, known_callers: &[String]) -> io::Result<usize> {
    let owners_file = home.credentials(&server.login_name());
    let entries = match owners_file.parent().map(fs::read_dir) {
        Some(Ok(entries)) => entries,
        Some(Err(cause))
            if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(0);
        }
        Some(Err(cause)) => return Err(cause),
        None => return Ok(0),
    };
    let is_file_of = |path: &Path, caller: &str| {
        let tenant = Tenant { caller: Some(caller.to_owned()), ..Tenant::default() };
        path == home.credentials(&Server { tenant, ..server.clone() }.login_name())
    };
    let mut deleted = 0;
    for entry in entries {
        let path = entry?.path();
        let named_in_file = readable_part(&path).strip_prefix(readable_part(&owners_file));
        let mut callers = known_callers.iter().map(String::as_str).chain(named_in_file);
        let is_login_to_server = path == owners_file
            || callers.any(|caller| is_file_of(&path, caller))
            || Record::load(&path).ok().flatten().is_some_and(|it| it.server.as_ref() == Some(&server.name));
        if is_login_to_server {
            fs::remove_file(&path)?;
            deleted += 1;
        }
    }
    Ok(deleted)
}

/// Returns the part of a login's file name before its hash: the plain characters of the server's name, and then those
/// of the caller's.
fn readable_part(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.split('.').next().unwrap_or_default()
}
