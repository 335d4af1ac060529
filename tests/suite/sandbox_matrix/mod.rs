//! Tries each limit of the sandbox on each kind of kernel, as an unprivileged user.
//!
//! Every target is a file, process or listener that the test made, and every attempt that a sandbox must stop
//! is also made without one, where it must succeed.

mod callers;
mod cell;
mod files;
mod hidden;
pub mod kernel;
mod lifecycle;
mod listeners;
mod network;
mod processes;
pub mod user;

use cell::{Cell, UNCONFINED};
use kernel::UserNamespaces::{Allowed, Denied, WithoutMounts};
use kernel::{Kernel, UserNamespaces};

use crate::support::*;

/// Starts a cell with the server `plain`, which has a sandbox and no grants.
fn start(user_namespaces: UserNamespaces, landlock_abi: Option<u32>) -> Cell {
    let cell = Cell::start(Kernel { user_namespaces, landlock_abi });
    let unshare = |options: &str| {
        let command = json!({"command": ["sh", "-c", format!("unshare {options} true")]});
        cell.probe(UNCONFINED, "run", &command).is_ok()
    };
    assert_eq!(
        [unshare("--user"), unshare("--map-root-user --mount")],
        [user_namespaces != Denied, user_namespaces == Allowed],
        "these tests need a machine that allows user namespaces, and take them away themselves"
    );
    cell.add_server("plain", json!(true));
    cell
}

fn assert_enforced(user_namespaces: UserNamespaces, landlock_abi: Option<u32>) {
    let cell = start(user_namespaces, landlock_abi);
    files::check(&cell);
    network::check(&cell);
    processes::check(&cell);
    hidden::check(&cell);
}

fn assert_refused(user_namespaces: UserNamespaces, landlock_abi: Option<u32>) {
    let cell = start(user_namespaces, landlock_abi);
    cell.refuses("plain", "Landlock");
    cell.refuses("plain", "user namespaces");
}

macro_rules! matrix {
    ($($name:ident: $user_namespaces:expr, $landlock_abi:expr => $assertion:ident;)*) => {$(
        #[test]
        fn $name() {
            $assertion($user_namespaces, $landlock_abi);
        }
    )*};
}

matrix! {
    with_namespaces: Allowed, None => assert_enforced;
    with_namespaces_and_abi_6: Allowed, Some(6) => assert_enforced;
    with_namespaces_and_abi_4: Allowed, Some(4) => assert_enforced;
    with_namespaces_and_abi_3: Allowed, Some(3) => assert_enforced;
    with_namespaces_and_no_landlock: Allowed, Some(0) => assert_enforced;
    without_namespaces: Denied, None => assert_enforced;
    without_namespaces_and_with_abi_6: Denied, Some(6) => assert_enforced;
    without_namespaces_and_with_abi_4: Denied, Some(4) => assert_enforced;
    without_namespaces_and_with_abi_3: Denied, Some(3) => assert_enforced;
    without_namespaces_and_with_abi_2: Denied, Some(2) => assert_refused;
    without_namespaces_or_landlock: Denied, Some(0) => assert_refused;
    without_mounts_and_with_abi_6: WithoutMounts, Some(6) => assert_enforced;
    without_mounts_and_with_abi_4: WithoutMounts, Some(4) => assert_enforced;
    without_mounts_and_with_abi_3: WithoutMounts, Some(3) => assert_enforced;
    without_mounts_and_with_abi_2: WithoutMounts, Some(2) => assert_refused;
}
