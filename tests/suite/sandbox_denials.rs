//! How a sandbox's denials are explained, recorded and shown.
