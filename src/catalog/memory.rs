//! The catalogs that are held in memory. Their total size is bounded, and one that is dropped is read from its file
//! when it is next needed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::Catalog;
use crate::config::ToolPolicy;

/// How many filtered copies of one catalog are kept. The callers of a shared server may each have other limits.
const MAX_FILTERED: usize = 8;

/// Catalogs by [`crate::config::Server::log_name`].
pub struct MemoryCache {
    max_bytes: usize,
    entries: HashMap<String, Entry>,
    /// Counts uses, and so orders the entries by their latest use.
    uses: u64,
    /// Counts the times that a catalog was added or withdrawn. One that only makes room is still in its file.
    version: u64,
}

struct Entry {
    /// The fingerprint of the server definition that produced the catalog.
    fingerprint: String,
    catalog: Arc<Catalog>,
    /// When the server last gave this list.
    listed_at: SystemTime,
    catalog_size: usize,
    /// The newest copy comes first.
    filtered: Vec<FilteredCatalog>,
    last_use: u64,
}

/// A catalog without its hidden tools, and the inputs that it was computed from.
struct FilteredCatalog {
    full: Weak<Catalog>,
    policy: ToolPolicy,
    visible: Arc<Catalog>,
    size: usize,
}

impl Entry {
    fn size(&self) -> usize {
        self.catalog_size + self.filtered.iter().map(|filtered| filtered.size).sum::<usize>()
    }
}

impl MemoryCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, entries: HashMap::new(), uses: 0, version: 0 }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&mut self, name: &str, fingerprint: &str) -> Option<Arc<Catalog>> {
        let entry = self.entries.get_mut(name).filter(|entry| entry.fingerprint == fingerprint)?;
        self.uses += 1;
        entry.last_use = self.uses;
        Some(entry.catalog.clone())
    }

    pub fn insert(&mut self, name: &str, fingerprint: &str, catalog: Arc<Catalog>, listed_at: SystemTime) {
        self.uses += 1;
        self.version += 1;
        let entry = Entry {
            fingerprint: fingerprint.to_owned(),
            catalog_size: catalog.size(),
            catalog,
            listed_at,
            filtered: Vec::new(),
            last_use: self.uses,
        };
        self.entries.insert(name.to_owned(), entry);
        self.make_room_for(name);
    }

    pub fn listed_at(&self, name: &str) -> Option<SystemTime> {
        self.entries.get(name).map(|entry| entry.listed_at)
    }

    pub fn set_listed_at(&mut self, name: &str, time: SystemTime) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.listed_at = time;
        }
    }

    /// Returns what `policy` shows of `full`, if [`Self::set_filtered`] was told that lately.
    pub fn filtered(&self, name: &str, full: &Arc<Catalog>, policy: &ToolPolicy) -> Option<Arc<Catalog>> {
        let mut copies = self.entries.get(name)?.filtered.iter();
        let copy = copies.find(|copy| copy.full.as_ptr() == Arc::as_ptr(full) && copy.policy == *policy)?;
        Some(copy.visible.clone())
    }

    pub fn set_filtered(
        &mut self,
        name: &str,
        full: &Arc<Catalog>,
        policy: &ToolPolicy,
        visible: Arc<Catalog>,
    ) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let size = visible.size();
        let copy = FilteredCatalog { full: Arc::downgrade(full), policy: policy.clone(), visible, size };
        entry.filtered.retain(|other| other.full.ptr_eq(&copy.full));
        entry.filtered.insert(0, copy);
        entry.filtered.truncate(MAX_FILTERED);
        while entry.size() > self.max_bytes && entry.filtered.len() > 1 {
            entry.filtered.pop();
        }
        self.make_room_for(name);
    }

    /// Keeps the catalogs for whose name and fingerprint `is_kept` is true.
    pub fn retain(&mut self, is_kept: impl Fn(&str, &str) -> bool) {
        self.version += 1;
        self.entries.retain(|name, entry| is_kept(name, &entry.fingerprint));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Drops the catalogs that have gone unused longest, until all fit or only that of `kept` is left.
    fn make_room_for(&mut self, kept: &str) {
        let mut total: usize = self.entries.values().map(Entry::size).sum();
        while total > self.max_bytes {
            let others = self.entries.iter().filter(|(name, _)| *name != kept);
            let Some((oldest, entry)) = others.min_by_key(|(_, entry)| entry.last_use) else { return };
            total -= entry.size();
            let oldest = oldest.clone();
            self.entries.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ServerInfo;
    use crate::util::json::JsonText;

    fn catalog(bytes: usize) -> Arc<Catalog> {
        let tool = JsonText::empty_object().with("description", &"x".repeat(bytes));
        Arc::new(Catalog::new(ServerInfo::default(), [("tool".to_owned(), tool)].into()))
    }

    fn names(cache: &MemoryCache) -> String {
        let mut names: Vec<_> = cache.names().collect();
        names.sort_unstable();
        names.concat()
    }

    #[test]
    fn the_catalog_that_went_unused_longest_makes_room() {
        let mut cache = MemoryCache::new(25_000);
        cache.insert("a", "1", catalog(10_000), SystemTime::now());
        cache.insert("b", "1", catalog(10_000), SystemTime::now());
        assert!(cache.get("a", "1").is_some() && cache.get("b", "2").is_none());
        cache.insert("c", "1", catalog(10_000), SystemTime::now());
        assert_eq!(names(&cache), "ac");
        cache.insert("d", "1", catalog(30_000), SystemTime::now());
        assert_eq!(names(&cache), "d");
    }

    #[test]
    fn a_filtered_copy_counts_and_belongs_to_one_catalog() {
        let mut cache = MemoryCache::new(25_000);
        let (full, policy) = (catalog(10_000), ToolPolicy::default());
        cache.insert("a", "1", catalog(10_000), SystemTime::now());
        cache.insert("b", "1", full.clone(), SystemTime::now());
        cache.set_filtered("b", &full, &policy, catalog(9_000));
        assert_eq!(names(&cache), "b");
        assert!(cache.filtered("b", &full, &policy).is_some());
        assert!(cache.filtered("b", &catalog(10_000), &policy).is_none());
    }
}
