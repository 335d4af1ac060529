//! The gateway front end: a few tools through which a host reaches every server.

mod calls;
mod definitions;
mod direct;
mod flags;
mod instructions;
mod service;
mod steps;

pub use service::{Gateway, GatewayRequest};
