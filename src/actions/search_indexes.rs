//! Keeps the latest search indexes, and what each caller saw at their last search.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use crate::api::Principal;
use crate::catalog::Catalog;
use crate::catalog::search::{Index, Source};
use crate::config::servers::Entries;
use crate::config::{Server, Settings, Tenant};
use crate::util::compute;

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
pub struct Viewer {
    pub principal: Rc<Principal>,
    pub tenant: Tenant,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Versions {
    pub config: u64,
    pub catalogs: u64,
}

/// What one caller could search at one moment.
pub struct View {
    pub viewer: Viewer,
    /// The versions from before the servers were looked at, so that a change meanwhile outdates the view.
    pub versions: Versions,
    pub workflows: Arc<Catalog>,
    pub index: Weak<Index>,
    /// The servers whose lists have a `ttlMs`.
    pub expiring: Vec<Arc<Server>>,
    /// The entries that are not disabled, and whose tools are not known.
    pub unlisted: Entries,
    /// The [`Server::name`] of each server for which that differs from the caller's name for it.
    pub qualified_names: HashMap<String, String>,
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
}

impl SearchIndexes {
    /// Returns the view of `viewer`, unless it is of other versions.
    pub fn view_of(&self, viewer: &Viewer, versions: Versions) -> Option<Rc<View>> {
        let mut views = self.views.borrow_mut();
        views.retain(|view| view.versions == versions);
        views.iter().find(|view| view.viewer == *viewer).cloned()
    }

    pub fn keep_view(&self, view: Rc<View>) {
        let mut views = self.views.borrow_mut();
        views.retain(|other| other.viewer != view.viewer && other.index.strong_count() > 0);
        views.push_front(view);
        views.truncate(MAX_VIEWS);
    }

    /// Returns the index of a view, if it is still among the latest.
    pub async fn of_view(&self, view: &View) -> Option<Arc<Index>> {
        move_to_front(&mut *self.indexes.lock().await, |index| std::ptr::eq(index, view.index.as_ptr()))
    }

    /// Returns the index of these sources, and builds it if it is not among the latest.
    pub async fn of_sources(&self, sources: Vec<Source>, settings: &Settings) -> Arc<Index> {
        let mut indexes = self.indexes.lock().await;
        if move_to_front(&mut indexes, |index| index.is_built_from(&sources)).is_none() {
            indexes.push_front(Arc::new(compute::turn().await.run(|| Index::build(sources)).await));
        }
        indexes.truncate(if settings.shared { SHARED_INDEXES } else { 1 });
        indexes[0].clone()
    }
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
