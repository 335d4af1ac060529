//! The messages between the daemon and the helper. Each is JSON, framed by `subprocess::write_text`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::model::Model;

/// The daemon's first message, which gets no reply.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub model: Model,
    /// The file in which the helper keeps the vectors between its runs.
    pub store: PathBuf,
}

/// Asks how similar each text of a corpus is to a query. A corpus is the tools of one search index.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub corpus: u64,
    /// The texts are sent only after the helper has replied that it does not know the corpus.
    pub texts: Option<Vec<String>>,
    pub query: String,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    UnknownCorpus,
    /// The helper is still embedding this many texts of the corpus.
    Pending(usize),
    /// The cosine similarity of each text, in their order. The list is empty if the model cannot read the query.
    Similarities(Vec<f32>),
    /// Why the helper cannot work, as a clause.
    Failed(String),
}
