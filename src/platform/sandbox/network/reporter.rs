//! Reports what the resolver, the relay and the proxy refuse.

use std::sync::Arc;

use super::policy::Destination;
use crate::platform::sandbox::denial::{Denial, DenialReason};

#[derive(Clone)]
pub struct Reporter(pub Arc<dyn Fn(Denial) + Send + Sync>);

impl Reporter {
    pub fn lookup_refused(&self, name: String, reason: DenialReason) {
        (self.0)(Denial { target: name, port: None, reason });
    }

    pub fn connection_refused(&self, destination: &Destination, reason: DenialReason) {
        (self.0)(destination.denial(reason));
    }
}
