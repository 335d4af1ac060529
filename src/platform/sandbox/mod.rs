//! Runs a program in a sandbox, with no container and no root. Only Linux can enforce one.

mod denial;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod host;
mod host_grant;
pub mod links;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod network;
mod spec;
#[cfg(unix)]
mod start_error;

pub use denial::{Denial, DenialReason};
#[cfg(windows)]
pub use elsewhere::REFUSAL;
#[cfg(all(unix, not(target_os = "linux")))]
pub use elsewhere::{Running, start};
pub use host_grant::HostGrant;
#[cfg(target_os = "linux")]
pub use linux::{Running, start};
pub use spec::{Mechanism, PROXY_VARIABLES, Spec};
#[cfg(unix)]
pub use start_error::StartError;
