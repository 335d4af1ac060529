//! Resolves a server's definition into a program or an endpoint, and starts, measures and stops its
//! processes.

mod caller_secrets;
mod child;
mod confinement;
pub mod denials;
mod endpoint;
mod env_file;
mod environment;
mod hints;
pub mod lines;
mod package;
mod resolve;
mod resolve_error;
pub mod sandbox;
mod stderr;
mod sweep;
pub mod usage;
mod values;

pub use crate::platform::tree::Program;
pub use child::Child;
pub use confinement::Confinement;
pub use endpoint::Endpoint;
pub use environment::LaunchContext;
pub use resolve::{Destination, Resolved, resolve};
pub use resolve_error::ResolveError;
pub use sandbox::SandboxBase;
pub use sweep::RunMarker;
