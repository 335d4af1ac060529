//! Caches each server's catalog in memory and in a file of its own. A file has the whole listing, so a catalog passes
//! the [`Screen`] on its way into memory, whether it comes from the server or from the file.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Catalog;
use super::memory::MemoryCache;
use super::pins::PinFile;
use super::screen::{self, Screen};
use crate::config::{Home, Server, ToolPolicy};
use crate::platform::files;
use crate::protocol::{List, apps};
use crate::telemetry::savings::TokenSavings;
use crate::util::json::{self, JsonText};
use crate::util::pending_writes::PendingWrites;
use crate::util::sync::Mutex;
use crate::util::{blocking, compute};

/// A file with any other version counts as a cache miss, and is overwritten.
const FORMAT_VERSION: u32 = 1;

/// The size limit of a cached list of resources or prompts. A larger list is fetched from the server each
/// time.
const MAX_LIST_BYTES: usize = 1 << 20;
/// How much memory all catalogs may take together.
const MAX_MEMORY_BYTES: usize = 64 << 20;
/// The file of a server that is no longer configured is deleted once it is this old.
const MAX_UNUSED_FILE_AGE: Duration = Duration::from_hours(30 * 24);
/// A server is not started to renew a list that is younger than this, whatever its `ttlMs`.
const MIN_LIFETIME_WHEN_STOPPED: Duration = Duration::from_mins(5);

pub struct Catalogs {
    folder: PathBuf,
    memory: Mutex<MemoryCache>,
    savings: TokenSavings,
    writes: PendingWrites,
    pub screen: Arc<Screen>,
}

/// The content of a catalog's file.
struct Stored {
    listed: Catalog,
    /// The fingerprint of the server definition that produced the catalog.
    fingerprint: String,
    /// Whether the catalog was compared with the pins. One that an earlier release cached was not.
    was_screened: bool,
}

impl Catalogs {
    pub fn new(home: &Home, savings: TokenSavings, writes: PendingWrites, screen: Screen) -> Self {
        Self {
            folder: home.catalogs(),
            memory: Mutex::new(MemoryCache::new(MAX_MEMORY_BYTES)),
            savings,
            writes,
            screen: Arc::new(screen),
        }
    }

    /// The path for another cached fact about `server`. Such a file is deleted once it is old.
    pub fn path_beside(&self, server: &Server, extension: &str) -> PathBuf {
        self.path(&server.log_name()).with_extension(extension)
    }

    /// Returns a number that changes whenever [`Self::get`] may begin to return another catalog for some server.
    pub fn version(&self) -> u64 {
        self.memory.lock().version()
    }

    /// Works like [`Self::get`], but never reads the disk.
    pub fn in_memory(&self, server: &Server) -> Option<Arc<Catalog>> {
        self.memory.lock().get(&server.log_name(), &server.fingerprint)
    }

    /// Returns the cached catalog, or `None` if the server has not been listed under its current definition.
    pub async fn get(&self, server: &Server) -> Option<Arc<Catalog>> {
        if let Some(catalog) = self.in_memory(server) {
            return Some(catalog);
        }
        let (path, screen, owned_server) =
            (self.path(&server.log_name()), self.screen.clone(), server.clone());
        let read = move || {
            let Stored { listed, fingerprint, was_screened } = read_file(&path)?;
            if !was_screened {
                screen.adopt(&owned_server, &listed);
            }
            let listed_at = path.metadata().ok()?.modified().ok()?;
            (fingerprint == owned_server.fingerprint)
                .then(|| (screen.admit(&owned_server, listed), listed_at))
        };
        let (stored, listed_at) = blocking::always(read).await?;
        // The server may have started while the file was read, and then its own listing is newer.
        self.in_memory(server).or_else(|| Some(self.insert_in_memory(server, stored, listed_at)))
    }

    /// Whether the catalog that [`Self::get`] has just returned is worth starting the server for, because its `ttlMs`
    /// is over.
    pub fn has_expired(&self, server: &Server) -> bool {
        let lifetime = self.in_memory(server).and_then(|catalog| lifetime_when_stopped(&catalog));
        let age = || self.memory.lock().listed_at(&server.log_name())?.elapsed().ok();
        lifetime.is_some_and(|lifetime| age().is_some_and(|age| age > lifetime))
    }

    /// Caches a new listing, and returns what may be shown of it. A catalog that this has returned can be put again, to
    /// have it compared with the pins as they are now.
    pub async fn put(&self, server: &Server, catalog: Catalog) -> Arc<Catalog> {
        // This comes first, because a file from before there were pins holds what the listing is compared with.
        self.get(server).await;
        let listed = if catalog.held.is_some() { catalog.as_listed().clone() } else { catalog };
        let is_large = listed.json.len() >= blocking::LARGE;
        let (screen, owned_server) = (self.screen.clone(), server.clone());
        let admit = move || screen.admit(&owned_server, listed);
        let admitted =
            if is_large { compute::turn().await.run(admit).await } else { blocking::always(admit).await };
        self.store(server, admitted, self.in_memory(server)).await
    }

    /// Caches one of the other lists with `catalog`, which [`Self::put`] has returned.
    pub async fn put_list(&self, server: &Server, catalog: &Catalog, list: List, items: JsonText) {
        let catalog = Catalog { lists: [(list, items)].into(), ..catalog.clone() };
        self.store(server, catalog, self.get(server).await).await;
    }

    /// Drops every caller's catalog of `server` from memory, so that each is compared with the pins again.
    pub fn reload(&self, server: &Server) {
        let is_of_another = |log_name: &str| !server.has_log_name(log_name);
        self.memory.lock().retain(|log_name, _| is_of_another(log_name));
        self.screen.retain_notices(is_of_another);
        self.screen.forget_counts();
    }

    /// A list of resources or prompts that `catalog` lacks is kept from the previous one.
    async fn store(
        &self,
        server: &Server,
        mut catalog: Catalog,
        previous: Option<Arc<Catalog>>,
    ) -> Arc<Catalog> {
        if let Some(previous) = &previous {
            for (list, items) in &previous.lists {
                catalog.lists.entry(*list).or_insert_with(|| items.clone());
            }
        }
        catalog.lists.retain(|_, items| items.size() <= MAX_LIST_BYTES);
        if let Some(unchanged) = previous.filter(|previous| **previous == catalog) {
            if lifetime_when_stopped(&unchanged).is_some() {
                self.mark_as_just_listed(server).await;
            }
            return unchanged;
        }
        let catalog = self.insert_in_memory(server, catalog, SystemTime::now());
        let path = self.path(&server.log_name());
        let (target, stored, fingerprint) = (path.clone(), catalog.clone(), server.fingerprint.clone());
        let write = move || files::write_cache(&target, encode(&stored, &fingerprint).as_str().as_bytes());
        if let Err(cause) = self.writes.write(&path, write).await {
            tracing::warn!(server = server.log_name(), "cannot save the server's catalog yet: {cause}");
        }
        catalog
    }

    /// Returns the cached catalog without the tools that the server's policy hides.
    pub async fn get_visible(&self, server: &Server) -> Option<Arc<Catalog>> {
        self.get(server).await.map(|catalog| self.visible(server, catalog))
    }

    /// Returns `catalog` without the tools that the server's policy hides, and those that are for apps only.
    pub fn visible(&self, server: &Server, catalog: Arc<Catalog>) -> Arc<Catalog> {
        if server.tool_policy == ToolPolicy::default() && !catalog.may_have_app_tools {
            return catalog;
        }
        if let Some(visible) = self.memory.lock().filtered(&server.log_name(), &catalog, &server.tool_policy)
        {
            return visible;
        }
        let visible = Arc::new(catalog.only(|tool| {
            server.tool_policy.is_visible(tool.name, tool.json) && !apps::is_app_only(tool.json)
        }));
        self.memory.lock().set_filtered(&server.log_name(), &catalog, &server.tool_policy, visible.clone());
        visible
    }

    /// Frees the catalogs of the servers that are not among `configured`, or whose definitions have changed.
    pub fn free_all_but(&self, configured: &[Arc<Server>]) {
        let fingerprints: HashMap<_, _> =
            configured.iter().map(|it| (it.log_name(), &it.fingerprint)).collect();
        let current_fingerprint = |log_name: &str| {
            // The name of a tenant's catalog is the server's name with a suffix.
            let without_tenant = || fingerprints.get(log_name.rsplit_once('~')?.0);
            fingerprints.get(log_name).or_else(without_tenant).map(|fingerprint| fingerprint.as_str())
        };
        self.memory.lock().retain(|log_name, fingerprint| current_fingerprint(log_name) == Some(fingerprint));
        self.screen.retain_notices(|log_name| current_fingerprint(log_name).is_some());
        self.screen.forget_counts();
    }

    /// Deletes the files of the servers that are not among `configured`. A file is deleted only when it is old,
    /// because it may belong to another project.
    pub async fn delete_unused_files(&self, configured: &[Arc<Server>]) {
        let mut kept: HashSet<_> = configured.iter().map(|server| self.path(&server.log_name())).collect();
        kept.extend(self.memory.lock().names().map(|log_name| self.path(log_name)));
        let folder = self.folder.clone();
        blocking::always(move || delete_old_files(&folder, &kept)).await;
    }

    /// The time of a listing is kept on disk as the modification time of its file.
    async fn mark_as_just_listed(&self, server: &Server) {
        let (path, now) = (self.path(&server.log_name()), SystemTime::now());
        self.memory.lock().set_listed_at(&server.log_name(), now);
        // If this fails, the next daemon only lists the server once more.
        let _ = blocking::always(move || fs::File::options().write(true).open(path)?.set_modified(now)).await;
    }

    fn insert_in_memory(&self, server: &Server, catalog: Catalog, listed_at: SystemTime) -> Arc<Catalog> {
        let catalog = Arc::new(catalog);
        self.savings.catalog(&server.name, catalog.json.clone());
        self.memory.lock().insert(&server.log_name(), &server.fingerprint, catalog.clone(), listed_at);
        catalog
    }

    fn path(&self, server: &str) -> PathBuf {
        path_in(&self.folder, server)
    }
}

/// A `ttlMs` of 0 says that the list should not be cached at all. To follow that, each search would have to start the
/// server, so the list is kept like one without a `ttlMs`.
fn lifetime_when_stopped(catalog: &Catalog) -> Option<Duration> {
    catalog
        .lifetime
        .filter(|lifetime| !lifetime.is_zero())
        .map(|lifetime| lifetime.max(MIN_LIFETIME_WHEN_STOPPED))
}

fn encode(catalog: &Catalog, fingerprint: &str) -> JsonText {
    let listed = catalog.as_listed();
    let mut content = JsonText::empty_object()
        .with("version", &FORMAT_VERSION)
        .with("fingerprint", &fingerprint)
        .with("screened", &true)
        .with("about", &listed.server_info)
        .with("ttlMs", &catalog.lifetime.map(|lifetime| lifetime.as_millis()))
        .with_large_json("tools", JsonText::trusted(listed.json.to_string()));
    for (list, items) in &catalog.lists {
        content = content.with_json(list.member(), items);
    }
    content
}

fn delete_old_files(folder: &Path, kept: &HashSet<PathBuf>) {
    let Ok(entries) = fs::read_dir(folder) else { return };
    for path in entries.flatten().map(|entry| entry.path()) {
        let modified = path.metadata().and_then(|metadata| metadata.modified());
        let age = modified.ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > MAX_UNUSED_FILE_AGE) && !kept.contains(&path) {
            let _ = fs::remove_file(path);
        }
    }
}

fn path_in(folder: &Path, server: &str) -> PathBuf {
    folder.join(crate::platform::paths::safe_file_stem(server) + ".json")
}

/// Reads a server's catalog directly from its file, for commands that run without a daemon.
pub fn cached(home: &Home, server: &Server) -> Option<Catalog> {
    let stored = read_file(&path_in(&home.catalogs(), &server.log_name()))?;
    (stored.fingerprint == server.fingerprint)
        .then(|| screen::admit_without_daemon(home, server, stored.listed))
}

/// Deletes the pins and the owner's catalog of a server that was removed, so that another can take its name.
pub fn forget(home: &Home, server: &Server) {
    let _ = fs::remove_file(path_in(&home.catalogs(), &server.log_name()));
    PinFile::of(home, &server.name).delete();
}

/// Returns `None` if the file is missing or damaged, or was written for another format.
fn read_file(path: &Path) -> Option<Stored> {
    let content = String::from_utf8(files::read_bounded(path, u64::MAX).ok()?).ok()?;
    let stored = json::members(&content)?;
    if json::member(&stored, "version") != Some(FORMAT_VERSION) {
        return None;
    }
    let server_info = json::member(&stored, "about")?;
    let lists =
        List::BESIDE_TOOLS.into_iter().filter_map(|list| Some((list, (*stored.get(list.member())?).into())));
    let listed = Catalog {
        lists: lists.collect(),
        lifetime: json::member(&stored, "ttlMs").map(Duration::from_millis),
        ..Catalog::new(server_info, List::Tools.items_in(&stored).into_iter().collect())
    };
    let was_screened = json::member(&stored, "screened") == Some(true);
    Some(Stored { listed, fingerprint: json::member(&stored, "fingerprint")?, was_screened })
}
