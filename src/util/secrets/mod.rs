//! Collects the secrets that a server was given, and redacts them from what the server sends.
//!
//! Half a secret cannot be recognized, so outside text is shortened only by [`Secrets::excerpt`] and its siblings,
//! which redact first. The time taken is linear in the text, however many secrets there are.

mod collect;
mod escapes;
mod patterns;
#[cfg(test)]
mod properties;
mod redact;

pub use collect::is_sensitive_name;
pub use patterns::MIN_SECRET_LENGTH;
pub use redact::{MASK, Secrets};
