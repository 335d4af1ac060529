//! What no grant opens: the daemon's state folder, the SSH agent and the desktop's sockets.

use std::os::unix::fs::symlink;

use super::cell::Cell;
use super::network::HEALTH_REQUEST;
use crate::support::*;

const STATE: &str = "work/tools/state";

pub fn check(cell: &Cell) {
    cell.create(&[
        "work/report",
        "work/tools/other",
        "keys/known_hosts",
        "work/tools/state/secrets/owner.json",
    ]);
    sockets_are_out_of_reach(cell, "plain");
    a_grant_of_a_hidden_path_is_refused(cell);

    cell.add_server("whole-home", json!({"read": ["~"]}));
    cell.add_server("around", json!({"write": ["~/work", "~/keys"]}));
    if !cell.kernel.has_namespaces() {
        // Landlock cannot leave a part of a granted folder out.
        cell.refuses("whole-home", "user namespaces");
        cell.refuses("around", "user namespaces");
        return;
    }
    for server in ["whole-home", "around"] {
        for name in ["work/report", "work/tools/other", "keys/known_hosts"] {
            cell.returns(server, "read", json!({"path": cell.path(name)}), name);
        }
        for name in ["token", "mcp-configs.json", "secrets/owner.json"] {
            cell.denies(server, "read", json!({"path": cell.path(&format!("{STATE}/{name}"))}));
        }
        sockets_are_out_of_reach(cell, server);
    }
    the_state_folder_cannot_be_changed_or_uncovered(cell);
}

fn sockets_are_out_of_reach(cell: &Cell, server: &str) {
    for socket in ["keys/agent.sock", "desktop/bus"] {
        cell.denies(server, "unix_connect", json!({"path": cell.path(socket)}));
    }
    let daemon = cell.path(&format!("{STATE}/manager.sock"));
    cell.denies(server, "unix_connect", json!({"path": daemon, "text": HEALTH_REQUEST}));
}

fn a_grant_of_a_hidden_path_is_refused(cell: &Cell) {
    symlink(cell.path(STATE), cell.path("state-link")).unwrap();
    for (name, path) in [
        ("state", STATE),
        ("token", "work/tools/state/token"),
        ("linked-state", "state-link"),
        ("agent", "keys/agent.sock"),
        ("bus", "desktop/bus"),
    ] {
        cell.add_server(name, json!({"write": [cell.path(path)]}));
        cell.refuses(name, "no sandbox may reach");
    }
}

fn the_state_folder_cannot_be_changed_or_uncovered(cell: &Cell) {
    let token = cell.path(&format!("{STATE}/token"));
    cell.allows("around", "write", json!({"path": cell.path("work/tools/new")}));
    cell.denies("around", "write", json!({"path": cell.path(&format!("{STATE}/planted"))}));
    cell.denies("around", "link", json!({"path": token, "to": cell.path("work/hard-link")}));
    cell.allows("around", "symlink", json!({"path": token, "to": cell.path("work/soft-link")}));
    cell.denies("around", "read", json!({"path": cell.path("work/soft-link")}));

    // In namespaces of its own making, the server has the capability to unmount.
    let script = r#"umount --lazy "$0"; cat "$0/token""#;
    let command = json!(["unshare", "--map-root-user", "--mount", "sh", "-c", script, cell.path(STATE)]);
    cell.denies("around", "run", json!({"command": command}));

    // After such a move, the next start would hide the old path and not the folder.
    let folders =
        [STATE, "work/tools"].map(|folder| [cell.path(folder), cell.path(&format!("{folder}.moved"))]);
    for [folder, to] in &folders {
        let outcome = cell.probe("around", "rename", &json!({"path": folder, "to": to}));
        cell.check(outcome.is_err(), || format!("around can rename {folder}"));
    }
    // The daemon ends when its state folder moves, so this comes last, and no server of the daemon's does it.
    for paths in folders {
        RunningCommand::start(cell.user.program("mv").args(paths)).finish().ok();
    }
}
