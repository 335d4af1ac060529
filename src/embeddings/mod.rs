//! Embeddings for search by meaning: choosing and downloading a model, and running it in a helper process.
//!
//! The model and the vectors exist only in the helper. The daemon sends it the text of each tool once, and gets back
//! how similar each tool is to a query.

mod download;
mod embedder;
mod encoder;
pub mod helper;
mod model;
mod protocol;
mod service;
mod store;

pub use service::{Embeddings, Setup};
