//! Runs a program in a sandbox, with no container and no root. Only Linux can enforce one.

mod denial;
mod host;
mod host_grant;
#[cfg(target_os = "linux")]
mod network;
mod spec;

pub use denial::{Denial, DenialReason};
pub use host_grant::HostGrant;
pub use spec::{Mechanism, Spec};
