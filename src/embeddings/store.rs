//! The vectors of all texts that a model has embedded, each under the hash of its text. The store is only a cache:
//! a file that is damaged, or is from another version or model, counts as empty.
//!
//! The file has [`MAGIC`], the model's fingerprint, a record for each text, and the SHA-256 hash of all that. A record
//! is the text's key followed by its vector, as little-endian `f32`s.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::model::sha256;
use crate::platform::files;

/// Names the format and its version. A change to how a text is encoded needs a new version too.
const MAGIC: &[u8] = b"mcp-on-demand vectors 1\n";
const MAX_FILE_BYTES: u64 = 1 << 30;
/// How many vectors are kept for tools that no current search covers, such as those of another project.
const MAX_UNUSED_VECTORS: usize = 10_000;

pub type Key = [u8; 32];

pub fn key_of(text: &str) -> Key {
    sha256(text.as_bytes())
}

pub struct Store {
    fingerprint: [u8; 32],
    /// The vectors, oldest first.
    vectors: IndexMap<Key, Vec<f32>>,
}

impl Store {
    pub fn open(path: &Path, fingerprint: [u8; 32], dimensions: usize) -> Self {
        let content = files::read_bounded(path, MAX_FILE_BYTES).unwrap_or_default();
        Self { fingerprint, vectors: decode(&content, &fingerprint, dimensions).unwrap_or_default() }
    }

    pub fn get(&self, key: &Key) -> Option<&[f32]> {
        self.vectors.get(key).map(Vec::as_slice)
    }

    pub fn insert(&mut self, key: Key, vector: Vec<f32>) {
        self.vectors.insert(key, vector);
    }

    /// Drops the oldest vectors that are not `in_use`, until [`MAX_UNUSED_VECTORS`] of those are left.
    pub fn evict(&mut self, in_use: &HashSet<&Key>) {
        let unused = self.vectors.keys().filter(|key| !in_use.contains(key)).count();
        let mut excess = unused.saturating_sub(MAX_UNUSED_VECTORS);
        self.vectors.retain(|key, _| {
            let is_evicted = excess > 0 && !in_use.contains(key);
            excess -= usize::from(is_evicted);
            !is_evicted
        });
    }

    /// Returns the content of the store's file.
    pub fn encode(&self) -> Vec<u8> {
        let mut content = [MAGIC, &self.fingerprint].concat();
        for (key, vector) in &self.vectors {
            content.extend_from_slice(key);
            content.extend(vector.iter().flat_map(|value| value.to_le_bytes()));
        }
        content.extend(sha256(&content));
        content
    }
}

fn decode(content: &[u8], fingerprint: &[u8; 32], dimensions: usize) -> Option<IndexMap<Key, Vec<f32>>> {
    let (content, hash) = content.split_last_chunk()?;
    if sha256(content) != *hash {
        return None;
    }
    let records = content.strip_prefix(MAGIC)?.strip_prefix(fingerprint)?;
    let decode_record = |record: &[u8]| {
        let (key, vector) = record.split_first_chunk()?;
        Some((*key, vector.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    };
    records.chunks_exact(size_of::<Key>() + dimensions * size_of::<f32>()).map(decode_record).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: [u8; 32] = [1; 32];

    fn store_of(count: usize) -> Store {
        let vectors = (0..count).map(|n| (key_of(&n.to_string()), vec![n as f32, -0.5])).collect();
        Store { fingerprint: MODEL, vectors }
    }

    #[test]
    fn a_file_is_read_only_if_it_is_whole_and_from_the_same_model() {
        let store = store_of(2);
        let content = store.encode();
        assert_eq!(decode(&content, &MODEL, 2), Some(store.vectors));
        assert_eq!(decode(&content, &[2; 32], 2), None);
        for position in 0..content.len() {
            let mut damaged = content.clone();
            damaged[position] ^= 1;
            assert_eq!(decode(&damaged, &MODEL, 2), None);
            assert_eq!(decode(&content[..position], &MODEL, 2), None);
        }
    }

    #[test]
    fn only_the_oldest_unused_vectors_are_evicted() {
        let mut store = store_of(MAX_UNUSED_VECTORS + 2);
        store.evict(&HashSet::from([&key_of("0")]));
        assert_eq!(["0", "1", "2"].map(|text| store.get(&key_of(text)).is_some()), [true, false, true]);
    }
}
