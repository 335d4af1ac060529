//! A server's process tree: started under a shim, watched, and ended whole.

mod child;
mod confinement;
mod endpoint;
mod env_file;
mod environment;
mod hints;
mod protocol;
mod resolve;
pub mod shim;
mod stderr;
mod sweep;
pub mod usage;

pub use child::Child;
use child::Ending;
pub use confinement::Confinement;
pub use endpoint::Endpoint;
pub use environment::Origin;
pub use protocol::Program;
pub use resolve::{Destination, Resolved, resolve};
pub use sweep::Marks;
