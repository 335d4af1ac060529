//! Enforces a sandbox on Linux. All of this runs in the shim, or in a fork of it.
//!
//! [`start`] forks the server's process, which works out its `layout` of files and then restricts itself: with
//! `namespaces` where it can, with Landlock (`file_rules`), and with seccomp (`filter`). The shim stays outside.
//! Its `broker` carries out the system calls that seccomp hands over, and connects sockets to the relay.

mod broker;
mod channel;
mod entry;
mod environment;
mod file_rules;
mod filter;
mod fork;
mod launch;
mod layout;
mod namespaces;
mod requirements;
mod start;

pub use start::{Running, start};
