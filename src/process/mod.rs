//! Resolves a server's definition into a program or an endpoint, and starts, measures and stops its
//! processes.

mod child;
mod confinement;
pub mod denials;
mod endpoint;
mod environment;
mod hints;
pub mod lines;
mod resolve;
pub mod sandbox;
mod stderr;
mod sweep;
pub mod usage;

pub use crate::platform::tree::Program;
pub use child::Child;
pub use confinement::Confinement;
pub use endpoint::Endpoint;
pub use environment::LaunchContext;
pub use resolve::{Destination, ResolveError, Resolved, resolve};
pub use sandbox::SandboxBase;
pub use sweep::RunMarker;
