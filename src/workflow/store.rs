//! Reads the workflows folder. The workflows are listed as the tools of one more server.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::references;
use crate::api::{Code, Error, Principal, WORKFLOWS};
use crate::catalog::Catalog;
use crate::config::workflow::Workflow;
use crate::config::{Server, Settings};
use crate::jq;
use crate::platform::files::FileVersion;
use crate::protocol::ServerInfo;
use crate::util::{blocking, text};

/// Whether `name` stands for the workflows, given the error that resolving it as a server gave.
pub fn means_workflows(name: &str, error: &Error) -> bool {
    name == WORKFLOWS && matches!(error.code, Code::UnknownServer | Code::Denied)
}

type FolderVersion = Vec<(PathBuf, Option<FileVersion>)>;

/// A workflow, or the message that says why its file cannot be used.
type Entry = Result<Arc<Workflow>, String>;

pub struct WorkflowStore {
    folder: PathBuf,
    cache: tokio::sync::Mutex<Option<(FolderVersion, Rc<Workflows>)>>,
}

/// The workflows at one moment.
pub struct Workflows {
    entries: IndexMap<String, Entry>,
    pub catalog: Arc<Catalog>,
}

impl WorkflowStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, cache: tokio::sync::Mutex::default() }
    }

    /// Returns the workflows whose servers `principal` may all use.
    pub async fn visible_to(&self, principal: &Principal, settings: &Settings) -> Rc<Workflows> {
        let all = self.all(settings).await;
        let is_visible = |entry: &Entry| match entry {
            Ok(workflow) => workflow.batch.steps.iter().all(|step| principal.may_use(&step.call.server)),
            Err(_) => principal.may_use_all_servers(),
        };
        if all.entries.values().all(is_visible) {
            return all;
        }
        Workflows::new(all.entries.clone().into_iter().filter(|(_, entry)| is_visible(entry)).collect())
    }

    /// Finds the workflow `name` among those that a caller may run.
    pub fn find(&self, name: &str, workflows: &Workflows) -> Result<Arc<Workflow>, Error> {
        match workflows.entries.get(&*text::normalize_unicode(name)) {
            Some(entry) => entry.clone().map_err(|problem| Code::BadConfig.error(problem)),
            None => Err(Code::UnknownTool.error(format!(
                "There is no workflow {}. {} Workflows are files in {}.",
                text::printable_name(name),
                text::suggest_or_list(name, workflows.entries.keys().map(String::as_str)),
                self.folder.display()
            ))),
        }
    }

    async fn all(&self, settings: &Settings) -> Rc<Workflows> {
        let mut cache = self.cache.lock().await;
        let folder = self.folder.clone();
        let Some(version) = blocking::on_disk(&self.folder, move || folder_version(&folder)).await else {
            let problem = format!("The disk of {} does not answer. Check it.", self.folder.display());
            return Workflows::new([(WORKFLOWS.to_owned(), Err(problem))].into());
        };
        if let Some((_, workflows)) = cache.as_ref().filter(|(cached, _)| *cached == version) {
            return workflows.clone();
        }
        let mut entries = IndexMap::new();
        // An error that is not the file's fault, such as a timeout of jq, must not be cached.
        let mut is_cacheable = true;
        let mut total_size = 0;
        for (path, file_version) in &version {
            total_size += file_version.map_or(0, FileVersion::size);
            let name =
                text::normalize_unicode(&path.file_stem().unwrap_or_default().to_string_lossy()).into_owned();
            let entry = load(path, &name, total_size, settings).await.map(Arc::new).map_err(|error| {
                is_cacheable &= matches!(error.code, Code::BadConfig | Code::BadRequest);
                format!(
                    "Cannot use the workflow {}: {}.",
                    path.display(),
                    error.message.trim_end_matches('.')
                )
            });
            entries.insert(name, entry);
        }
        let workflows = Workflows::new(entries);
        *cache = is_cacheable.then(|| (version, workflows.clone()));
        workflows
    }
}

fn folder_version(folder: &Path) -> FolderVersion {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = files
        .filter(|file| !file.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), FileVersion::of(&path))).collect()
}

/// `total_size` is the size of this file and of those before it.
async fn load(path: &Path, name: &str, total_size: u64, settings: &Settings) -> Result<Workflow, Error> {
    let (file, name, max_size) = (path.to_owned(), name.to_owned(), settings.max_config_size);
    if total_size > max_size.0 {
        let message =
            format!("the workflows together are larger than {max_size} (the setting max_config_size)");
        return Err(Code::BadConfig.error(message));
    }
    let workflow = blocking::on_disk(path, move || Workflow::read(&file, &name, max_size)).await;
    let workflow = workflow.ok_or_else(|| Code::Timeout.error("its disk does not answer"))?;
    let workflow = workflow.map_err(|cause| Code::BadConfig.error(cause))?;
    references::check(&workflow.batch.steps, settings.jq_timeout.0).await?;
    if let Some(output) = &workflow.output {
        let checked = jq::check(output, settings.jq_timeout.0).await;
        checked.map_err(|error| error.code.error(format!("output: {error}")))?;
    }
    Ok(workflow)
}

impl Workflows {
    fn new(entries: IndexMap<String, Entry>) -> Rc<Self> {
        let definitions = entries
            .iter()
            .filter_map(|(name, entry)| Some((name.clone(), entry.as_ref().ok()?.definition.clone())));
        let catalog = Arc::new(Catalog::new(ServerInfo::default(), definitions.collect()));
        Rc::new(Self { entries, catalog })
    }

    pub(super) fn without(&self, names: &[&str]) -> Rc<Self> {
        Self::new(
            self.entries.clone().into_iter().filter(|(name, _)| !names.contains(&name.as_str())).collect(),
        )
    }

    /// The server under which the workflows are listed.
    pub fn server() -> Arc<Server> {
        let description = Some("Saved workflows".to_owned());
        Arc::new(Server { name: WORKFLOWS.to_owned(), description, ..Server::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.entries.values().filter_map(|entry| entry.clone().err())
    }

    pub fn usable(&self) -> impl Iterator<Item = (&String, &Arc<Workflow>)> {
        self.entries.iter().filter_map(|(name, entry)| Some((name, entry.as_ref().ok()?)))
    }
}
