//! Installs from a PyPI index on loopback with the real uv.

use crate::packages::{self, Installation, assert_fails};
use crate::support::registry::Package;

#[test]
#[ignore = "needs uv"]
fn the_config_and_the_lock_file_install_the_same_bytes_elsewhere() {
    packages::two_files_install_the_same_bytes_elsewhere(&Installation::new("pypi"));
}

#[test]
#[ignore = "needs uv"]
fn an_update_shows_and_approves_its_changes_and_a_rollback_needs_no_registry() {
    packages::update_and_rollback_hold_no_tool(Installation::new("pypi"));
}

#[test]
#[ignore = "needs uv"]
fn a_package_is_built_only_when_allowed_and_is_compiled_at_once() {
    let installation = Installation::new("pypi");
    let outside = installation.user.path("outside");
    let script = format!("touch {} || true", outside.display());
    installation.publish(&Package { install_script: Some(script), ..Package::new("tiny", "1.0.0") });
    assert_fails(installation.install(&[]), 6, "--allow-scripts");
    installation.install(&["--allow-scripts"]).ok();
    assert!(!outside.exists());

    let compiled = installation
        .user
        .program("find")
        .arg(&installation.user.home)
        .args(["-path", "*/tiny/*.pyc"])
        .output();
    assert!(!compiled.unwrap().stdout.is_empty());
    assert_eq!(installation.user.info("s")["version"], "1.0.0");
}
