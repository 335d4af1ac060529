//! What an issuer publishes about itself.

use serde_json::{Map, Value};
use url::Url;

use super::record::is_same_issuer;
use super::reply;

/// An authorization server's metadata (RFC 8414).
#[derive(Clone, Default)]
pub struct Metadata(pub Map<String, Value>);

impl Metadata {
    pub fn text(&self, name: &str) -> Option<String> {
        reply::text(&self.0, name)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        reply::words(&self.0, name)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value == true || value == "true")
    }

    pub fn names_issuer(&self, issuer: &str) -> bool {
        self.text("issuer").is_some_and(|stated| is_same_issuer(&stated, issuer))
    }

    pub fn has_endpoint_at_origin_of(&self, name: &str, address: &str) -> bool {
        self.text(name).is_some_and(|endpoint| is_same_origin(&endpoint, address))
    }
}

pub fn is_same_origin(first: &str, second: &str) -> bool {
    matches!((Url::parse(first), Url::parse(second)), (Ok(first), Ok(second)) if first.origin() == second.origin())
}
