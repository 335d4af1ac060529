//! Logins whose file cannot be written for a while.

use std::fs;

use super::issuer::{Site, standard};
use crate::support::*;

/// Returns a site with a rotated refresh token that could not be saved.
fn site_with_unsaved_login() -> Site {
    let site = Site::new(standard);
    // A file in place of the folder stops even root from writing there.
    site.fixture.write_state("credentials", "");
    assert_contains(site.log_in().stderr, "The login is not saved yet");
    assert_contains(
        site.call_after_expiry().ok().json()["notice"].as_str().unwrap(),
        "The login is not saved yet",
    );
    site
}

fn allow_writes(site: &Site) {
    fs::remove_file(site.fixture.home.join("credentials")).unwrap();
}

#[test]
fn a_rotated_token_is_saved_once_that_is_possible() {
    let site = site_with_unsaved_login();
    allow_writes(&site);
    let file = site.fixture.home.join("credentials/r.json");
    wait_until("the token to be saved", || {
        fs::read_to_string(&file).is_ok_and(|it| it.contains("refresh-2"))
    });
    site.call_after_expiry().ok();
}

#[test]
fn a_rotated_token_is_saved_at_shutdown() {
    let site = site_with_unsaved_login();
    allow_writes(&site);
    site.fixture.run(&["shutdown"]).ok();
    site.call_after_expiry().ok();
}

#[test]
fn a_late_write_does_not_undo_a_logout() {
    let site = site_with_unsaved_login();
    assert_contains(site.fixture.run(&["logout", "r"]).ok().stdout, "Logged out of r");
    allow_writes(&site);
    site.fixture.run(&["shutdown"]).ok();
    site.call().fails(6, "needs a login");
    assert!(!site.fixture.home.join("credentials/r.json").exists());
}

#[test]
fn a_removed_server_leaves_its_unsaved_login_neither_on_disk_nor_to_its_successor() {
    for is_restarted in [false, true] {
        let site = site_with_unsaved_login();
        site.fixture.run(&["remove", "r"]).ok();
        allow_writes(&site);
        if is_restarted {
            site.fixture.run(&["shutdown"]).ok();
        }
        site.fixture.run(&["add", "r", &site.server.url()]).ok();
        site.call().fails(6, "needs a login");
        assert!(!site.fixture.home.join("credentials/r.json").exists());
    }
}
