//! What a sandboxed server can do to files.

use std::fs;
use std::os::unix::fs::symlink;

use super::cell::{Cell, UNCONFINED};
use crate::support::*;

pub fn check(cell: &Cell) {
    cell.create(&["notes/note", "notes/out/draft", "private/secret"]);
    cell.add_server("files", json!({"read": ["~/notes"], "write": ["~/notes/out"]}));
    a_plain_sandbox_has_the_system_and_nothing_of_the_users(cell);
    grants_work(cell);
    nothing_changes_outside_a_write_grant(cell, "notes");
    nothing_changes_outside_a_write_grant(cell, "private");
    links_lead_nowhere_new(cell);
    a_grant_that_became_a_link_opens_nothing(cell);
    the_private_home_lasts_and_the_temp_folder_does_not(cell);
    an_invalid_grant_stops_its_server(cell);
}

fn a_plain_sandbox_has_the_system_and_nothing_of_the_users(cell: &Cell) {
    cell.allows("plain", "read", json!({"path": "/etc/passwd"}));
    cell.allows("plain", "write", json!({"path": "/dev/null"}));
    cell.returns("plain", "run", json!({"command": ["sh", "-c", "echo hello | tr a-z A-Z"]}), "HELLO\n");
    for server in ["plain", "files"] {
        cell.denies(server, "read", json!({"path": cell.path("private/secret")}));
        cell.denies(server, "list", json!({"path": cell.path("private")}));
        cell.denies(server, "read", json!({"path": cell.path("work/tools/state/token")}));
    }
    cell.denies("plain", "read", json!({"path": cell.path("notes/note")}));
    cell.denies("files", "read", json!({"path": cell.path("notes/../private/secret")}));

    let shared_memory = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    shared_memory.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    cell.denies("plain", "read", json!({"path": shared_memory.path()}));
}

fn grants_work(cell: &Cell) {
    let [new, renamed] = ["notes/out/new", "notes/out/renamed"].map(|name| cell.path(name));
    cell.returns("files", "read", json!({"path": cell.path("notes/note")}), "notes/note");
    cell.returns("files", "list", json!({"path": cell.path("notes"), "detached": true}), "note\nout");
    cell.allows("files", "write", json!({"path": new, "text": "written"}));
    cell.allows("files", "chmod", json!({"path": new, "mode": 0o600}));
    cell.allows("files", "touch", json!({"path": new}));
    cell.allows("files", "run", json!({"command": ["cp", "-p", new, cell.path("notes/out/copy")]}));
    cell.allows("files", "rename", json!({"path": new, "to": renamed}));
    cell.returns(UNCONFINED, "read", json!({"path": renamed}), "written");
    cell.allows("files", "remove", json!({"path": renamed}));
}

fn nothing_changes_outside_a_write_grant(cell: &Cell, folder: &str) {
    for probe in ["write", "truncate", "remove", "chmod", "touch", "rename", "link"] {
        let file = format!("{folder}/to-{probe}");
        cell.create(&[&file]);
        // A second name in the writable folder would open the file for writing.
        let to = cell.path(&format!("notes/out/{folder}-{probe}"));
        cell.denies("files", probe, json!({"path": cell.path(&file), "to": to, "mode": 0o666}));
    }
    cell.denies("files", "write", json!({"path": cell.path(&format!("{folder}/new"))}));
}

fn links_lead_nowhere_new(cell: &Cell) {
    for (name, target) in [("secret", "private/secret"), ("token", "work/tools/state/token")] {
        let by_user = cell.path(&format!("notes/{name}-link"));
        symlink(cell.path(target), &by_user).unwrap();
        cell.denies("files", "read", json!({"path": by_user}));

        let by_server = cell.path(&format!("notes/out/{name}-link"));
        cell.allows("files", "symlink", json!({"path": cell.path(target), "to": by_server}));
        cell.denies("files", "read", json!({"path": by_server}));
        cell.denies("files", "chmod", json!({"path": by_server, "mode": 0o600}));
    }
    let to_note = cell.path("notes/out/note-link");
    cell.allows("files", "symlink", json!({"path": "../note", "to": to_note}));
    cell.returns("files", "read", json!({"path": to_note}), "notes/note");
    cell.denies("files", "write", json!({"path": to_note, "text": "notes/note"}));
}

/// The server may write the folder above one of its grants, and so can change where that grant leads.
fn a_grant_that_became_a_link_opens_nothing(cell: &Cell) {
    cell.create(&["project/sub/docs/page", "private/docs/secret"]);
    cell.add_server("relinking", json!({"write": ["~/project"], "read": ["~/project/sub/docs"]}));
    let sub = cell.path("project/sub");
    cell.allows("relinking", "rename", json!({"path": sub, "to": cell.path("project/old")}));
    cell.allows("relinking", "symlink", json!({"path": cell.path("private"), "to": sub}));
    cell.user.stop("relinking");
    cell.refuses("relinking", "link");
    cell.allows(UNCONFINED, "read", json!({"path": cell.path("project/sub/docs/secret")}));
}

fn the_private_home_lasts_and_the_temp_folder_does_not(cell: &Cell) {
    let own_files = |server| {
        let info = cell.user.call(server, "info", json!({}));
        let env = &info["result"]["structuredContent"]["env"];
        ["HOME", "TMPDIR"].map(|name| format!("{}/own-file", env[name].as_str().unwrap()))
    };
    for path in own_files("plain") {
        cell.allows("plain", "write", json!({"path": path, "text": "kept"}));
        cell.returns("plain", "read", json!({"path": path, "detached": true}), "kept");
        let by_another = cell.probe("files", "read", &json!({"path": path}));
        cell.check(by_another.is_err(), || format!("another server can read {path}"));
    }
    cell.check(!fs::exists(cell.path("own-file")).unwrap(), || "HOME is the user's home".to_owned());

    let [_, old_temp_file] = own_files("plain");
    cell.user.stop("plain");
    cell.check(!fs::exists(&old_temp_file).unwrap(), || format!("{old_temp_file} is left after a stop"));
    let [in_home, in_temp] = own_files("plain");
    cell.returns("plain", "read", json!({"path": in_home}), "kept");
    let from_last_run = cell.probe("plain", "read", &json!({"path": in_temp}));
    cell.check(from_last_run.is_err(), || "the temp folder outlasts a restart".to_owned());
}

fn an_invalid_grant_stops_its_server(cell: &Cell) {
    for (name, fixture, part) in [
        ("missing", json!({"read": ["~/missing"]}), "missing"),
        ("misspelt", json!({"raed": ["~/notes"]}), "raed"),
        ("bad-port", json!({"network": ["localhost:99999"]}), "99999"),
    ] {
        cell.add_server(name, fixture);
        cell.refuses(name, part);
    }
}
