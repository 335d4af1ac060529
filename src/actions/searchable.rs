//! Finds the search index of the tools that a caller may see.
//!
//! Finding out what a caller sees takes some work for each server. The outcome is therefore kept as a [`View`], and
//! serves that caller's further searches until the config, a catalog or a workflow changes.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;

use super::context::ActionContext;
use super::discovery::DiscoveredServer;
use crate::api::{Error, Principal, WORKFLOWS};
use crate::catalog::Catalog;
use crate::catalog::search::{Index, Source};
use crate::config::servers::Entries;
use crate::config::{Server, Tenant};
use crate::util::compute;
use crate::workflow::Workflows;

/// A personal daemon keeps one search index, because an outdated one would only hold memory.
const SHARED_INDEXES: usize = 4;
const MAX_VIEWS: usize = 8;

#[derive(Default)]
pub struct SearchIndexes {
    /// The latest indexes, newest first. Callers and projects each see different servers.
    indexes: tokio::sync::Mutex<VecDeque<Arc<Index>>>,
    /// The latest views, newest first. Several may share an index.
    views: RefCell<VecDeque<Rc<View>>>,
}

/// All about a request that decides which servers and tools it may see.
#[derive(PartialEq)]
struct Viewer {
    principal: Rc<Principal>,
    tenant: Tenant,
    cwd: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
struct Versions {
    config: u64,
    catalogs: u64,
}

/// What one caller could search at one moment.
pub struct View {
    viewer: Viewer,
    /// The versions from before the servers were looked at, so that a change meanwhile outdates the view.
    versions: Versions,
    workflows: Arc<Catalog>,
    index: Weak<Index>,
    /// The servers whose lists have a `ttlMs`.
    expiring: Vec<Arc<Server>>,
    /// The entries that are not disabled, and whose tools are not known.
    unlisted: Entries,
    /// The [`Server::name`] of each server for which that differs from the caller's name for it.
    qualified_names: HashMap<String, String>,
}

impl Viewer {
    fn of(context: &ActionContext) -> Self {
        let caller = &context.call.caller;
        Self { principal: caller.principal.clone(), tenant: caller.tenant(), cwd: caller.cwd.clone() }
    }
}

impl Versions {
    fn now(context: &ActionContext) -> Self {
        let config = context.shared().servers.lock().version();
        Self { config, catalogs: context.shared().catalogs.version() }
    }
}

impl View {
    /// Returns the names of the servers that could not be searched.
    pub fn unlisted_names(&self) -> Vec<&str> {
        self.unlisted.keys().map(String::as_str).collect()
    }

    /// Returns the name in metrics of the server that the caller knows as `name`.
    pub fn qualified_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.qualified_names.get(name).map_or(name, String::as_str)
    }

    /// Does what every search owes to expired lists, unlisted servers and workflows, and returns whether the view
    /// still holds after that.
    async fn still_holds(&self, context: &ActionContext) -> bool {
        context.mention_config_problems();
        let discovery = &context.daemon.discovery;
        discovery.renew_expired(&context.call, &self.expiring).await;
        let retried = discovery.discover(&context.call, self.unlisted.clone()).await;
        let workflows = context.workflows().await;
        context.call.history.add_notices(workflows.problems());
        retried.values().all(|server| server.catalog.is_err())
            && workflows.catalog == self.workflows
            && Versions::now(context) == self.versions
    }
}

impl SearchIndexes {
    /// Returns what the caller may search, and the index of it.
    pub async fn of_caller(&self, context: &ActionContext) -> Result<(Rc<View>, Arc<Index>), Error> {
        let viewer = Viewer::of(context);
        let versions = Versions::now(context);
        self.views.borrow_mut().retain(|view| view.versions == versions);
        let kept = self.views.borrow().iter().find(|view| view.viewer == viewer).cloned();
        if let Some(view) = kept
            && view.still_holds(context).await
            && let Some(index) =
                move_to_front(&mut *self.indexes.lock().await, |it| std::ptr::eq(it, view.index.as_ptr()))
        {
            return Ok((view, index));
        }

        let (view, index) = self.look_at_every_server(context, viewer).await?;
        let mut views = self.views.borrow_mut();
        views.retain(|other| other.viewer != view.viewer && other.index.strong_count() > 0);
        views.push_front(view.clone());
        views.truncate(MAX_VIEWS);
        Ok((view, index))
    }

    /// Returns the index of these sources, and builds it if it is not among the latest.
    pub async fn of_sources(&self, context: &ActionContext, sources: Vec<Source>) -> Arc<Index> {
        let mut indexes = self.indexes.lock().await;
        if move_to_front(&mut indexes, |index| index.is_built_from(&sources)).is_none() {
            indexes.push_front(Arc::new(compute::turn().await.run(|| Index::build(sources)).await));
        }
        indexes.truncate(if context.settings().shared { SHARED_INDEXES } else { 1 });
        indexes[0].clone()
    }

    async fn look_at_every_server(
        &self,
        context: &ActionContext,
        viewer: Viewer,
    ) -> Result<(Rc<View>, Arc<Index>), Error> {
        let versions = Versions::now(context);
        let (discovered, workflows) = discover(context).await?;
        let mut sources = Vec::new();
        let mut expiring = Vec::new();
        let mut unlisted = Entries::new();
        let mut qualified_names = HashMap::new();
        for (name, found) in discovered.into_iter().filter(|(_, found)| !found.is_disabled()) {
            let (Ok(server), Ok(catalog)) = (&found.entry, found.catalog) else {
                unlisted.insert(name, found.entry);
                continue;
            };
            if catalog.lifetime.is_some() {
                expiring.push(server.clone());
            }
            if server.name != name {
                qualified_names.insert(name.clone(), server.name.clone());
            }
            sources.push(Source { server: name, description: server.description.clone(), catalog });
        }
        let index = self.of_sources(context, sources).await;
        let view = View {
            viewer,
            versions,
            workflows,
            index: Arc::downgrade(&index),
            expiring,
            unlisted,
            qualified_names,
        };
        Ok((Rc::new(view), index))
    }
}

/// Returns every server that the caller may use, with the workflows as one more, and the catalog of those workflows.
pub async fn discover(
    context: &ActionContext,
) -> Result<(IndexMap<String, DiscoveredServer>, Arc<Catalog>), Error> {
    let entries = context.servers()?;
    context.mention_config_problems();
    let mut discovered = context.daemon.discovery.discover(&context.call, entries).await;
    let workflows = context.workflows().await;
    context.call.history.add_notices(workflows.problems());
    if !workflows.is_empty() {
        let as_server =
            DiscoveredServer { entry: Ok(Workflows::server()), catalog: Ok(workflows.catalog.clone()) };
        discovered.entry(WORKFLOWS.to_owned()).or_insert(as_server);
    }
    Ok((discovered, workflows.catalog.clone()))
}

/// Finds an index, and makes it the newest.
fn move_to_front(
    indexes: &mut VecDeque<Arc<Index>>,
    is_wanted: impl Fn(&Index) -> bool,
) -> Option<Arc<Index>> {
    let index = indexes.remove(indexes.iter().position(|index| is_wanted(index))?)?;
    indexes.push_front(index.clone());
    Some(index)
}
