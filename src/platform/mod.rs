//! All that depends on the operating system. Linux is the one supported so far.

pub mod accounts;
pub mod browser;
pub mod channel;
pub mod files;
pub mod lock;
mod output;
pub mod own_process;
pub mod peer;
pub mod processes;
pub mod service;
pub mod signals;
pub mod socket;
pub mod watch;
