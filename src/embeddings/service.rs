//! Turns search by meaning on and off, and gives a search its similarities.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::download::{DEFAULT_MODEL, Download};
use super::embedder::{Comparison, Embedder};
use super::model::Model;
use super::protocol::Start;
use crate::api::{Code, Error, Progress};
use crate::catalog::search::Index;
use crate::config::{Home, Settings};
use crate::platform::files;
use crate::util::{blocking, clock, text};

const MAX_TOOLS: usize = 50_000;
/// A search waits for up to this many new tools, which is about one server. With more, it matches words at once.
const MAX_AWAITED_TOOLS: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const DISK_HANGS: &str = "the disk does not answer";

pub struct Embeddings {
    /// The folder with the record of the model in use, the downloaded model and the vectors.
    folder: PathBuf,
    search_timeout: Cell<Duration>,
    idle_timeout: Duration,
    /// `None` until the record has been read.
    state: RefCell<Option<State>>,
    /// Held while the model is being changed.
    changing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
enum State {
    Off,
    On(Model, Rc<Embedder>),
}

/// What turning search by meaning on needs to know.
pub struct Setup<'a> {
    /// A model's name or absolute folder. `None` keeps the model in use, or else chooses the default.
    pub model: Option<String>,
    /// The caller's environment variables, for a download.
    pub variables: BTreeMap<String, String>,
    pub report: &'a dyn Fn(Progress),
}

impl Embeddings {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        Self {
            folder: home.path().join("search"),
            search_timeout: Cell::new(settings.embedding_timeout.0),
            idle_timeout: settings.embedding_idle_timeout.0,
            state: RefCell::default(),
            changing: tokio::sync::Mutex::default(),
        }
    }

    pub fn set_search_timeout(&self, timeout: Duration) {
        self.search_timeout.set(timeout);
    }

    /// Returns how similar each tool of `index` is to `query`, or an empty list if search by meaning is off. An error
    /// is a clause that says why the search can match only words.
    pub async fn similarities(&self, index: &Arc<Index>, query: &str) -> Result<Vec<f32>, String> {
        let failed = |cause| format!("the model failed: {cause}. To repair it, run: mcp-on-demand index");
        let State::On(_, embedder) = self.state().await.map_err(failed)? else { return Ok(Vec::new()) };
        check_size(index)?;
        let compare = async {
            loop {
                match embedder.compare(index, query).await.map_err(failed)? {
                    Comparison::Similarities(similarities) => return Ok(similarities),
                    Comparison::Pending(count) if count > MAX_AWAITED_TOOLS => {
                        return Err(format!("{count} tools are still being indexed."));
                    }
                    Comparison::Pending(_) => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        };
        let outcome = clock::timeout(self.search_timeout.get(), compare).await;
        outcome.unwrap_or_else(|| Err("the model took longer than embedding_timeout.".to_owned()))
    }

    /// Turns search by meaning on, and embeds the tools of `index`. Returns the model's name. If this is cancelled
    /// once the model has loaded, the embedding goes on.
    pub async fn turn_on(&self, setup: Setup<'_>, index: &Arc<Index>) -> Result<String, Error> {
        check_size(index).map_err(|cause| Code::TooLarge.error(format!("Nothing was indexed: {cause}")))?;
        let _changing = self.changing.lock().await;
        let current = self.state().await.unwrap_or(State::Off);
        let name = match (&setup.model, &current) {
            (Some(name), _) | (None, State::On(Model { name, .. }, _)) => name.clone(),
            (None, State::Off) => DEFAULT_MODEL.to_owned(),
        };
        let model = self.obtain(&name, &setup).await?;
        let embedder = match current {
            State::On(in_use, embedder) if in_use == model => embedder,
            _ => self.embedder_for(&model),
        };

        let folder = self.folder.clone();
        self.write(move || files::create_private_dir(&folder)).await?;
        // The model in use is replaced only by one that runs.
        embedder.compare(index, "").await.map_err(|cause| unusable(&name, &cause))?;
        let (recorded, record) = (model.clone(), self.record());
        self.write(move || recorded.write_record(&record)).await?;
        self.state.replace(Some(State::On(model, embedder.clone())));

        let total = index.tool_count();
        while let Comparison::Pending(count) =
            embedder.compare(index, "").await.map_err(|cause| unusable(&name, &cause))?
        {
            let (progress, message) = (total.saturating_sub(count).into(), Some("tools indexed".to_owned()));
            (setup.report)(Progress { progress, total: Some(total.into()), message });
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(name)
    }

    /// Turns search by meaning off, and deletes the vectors and the downloaded model.
    pub async fn turn_off(&self) -> Result<(), Error> {
        let _changing = self.changing.lock().await;
        self.state.replace(Some(State::Off));
        let folder = self.folder.clone();
        self.write(move || match std::fs::remove_dir_all(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
        .await
    }

    async fn obtain(&self, name: &str, setup: &Setup<'_>) -> Result<Model, Error> {
        if name == DEFAULT_MODEL {
            let download =
                Download { folder: &self.folder, variables: &setup.variables, report: setup.report };
            return download.default_model().await;
        }
        if !Path::new(name).is_absolute() {
            return Err(Code::BadRequest.error(format!(
                "{} is neither a model's name nor a folder. Use {DEFAULT_MODEL}, or the path of a folder \
                 with model.onnx and tokenizer.json.",
                text::printable_name(name)
            )));
        }
        let folder = PathBuf::from(name);
        let model = blocking::on_disk(Path::new(name), move || Model::in_folder(&folder)).await;
        model.unwrap_or_else(|| Err(DISK_HANGS.to_owned())).map_err(|cause| unusable(name, &cause))
    }

    async fn state(&self) -> Result<State, String> {
        if let Some(state) = self.state.borrow().clone() {
            return Ok(state);
        }
        let record = self.record();
        let model = blocking::on_disk(&self.folder, move || Model::read_record(&record)).await;
        let model = model.ok_or(DISK_HANGS)??;
        let from_record = || match model {
            Some(model) => State::On(model.clone(), self.embedder_for(&model)),
            None => State::Off,
        };
        // Another request may have set the state while this one read the record.
        Ok(self.state.borrow_mut().get_or_insert_with(from_record).clone())
    }

    fn embedder_for(&self, model: &Model) -> Rc<Embedder> {
        // The store has a folder of its own, so that a helper's last write cannot bring back the deleted one above it.
        let store = self.folder.join("vectors").join("tools.bin");
        Rc::new(Embedder::new(Start { model: model.clone(), store }, self.idle_timeout))
    }

    fn record(&self) -> PathBuf {
        self.folder.join("model.json")
    }

    async fn write(&self, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<(), Error> {
        let outcome = blocking::on_disk(&self.folder, work).await;
        outcome.unwrap_or_else(|| Err(io::Error::other(DISK_HANGS))).map_err(|cause| {
            Code::FileError.error(format!("Cannot change {}: {cause}.", self.folder.display()))
        })
    }
}

fn check_size(index: &Index) -> Result<(), String> {
    if index.tool_count() > MAX_TOOLS {
        return Err(format!("search by meaning covers at most {MAX_TOOLS} tools."));
    }
    Ok(())
}

fn unusable(name: &str, cause: &str) -> Error {
    Code::BadConfig.error(format!(
        "Cannot use the model {}: {cause}. Give --model the folder of a BERT model with model.onnx and \
         tokenizer.json, or the name {DEFAULT_MODEL}.",
        text::printable_name(name)
    ))
}
