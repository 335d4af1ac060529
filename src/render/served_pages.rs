//! Remembers digests of the pages that `result` has printed. A page has no note, because all pages together must be
//! exactly the text, so only its digest shows that an argument is one.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::util::json::{self, Kind};
use crate::util::sync::Mutex;

/// How many of the latest pages are remembered.
const MAX_PAGES: usize = 256;
/// A shorter text may equal a page by coincidence.
pub const MIN_PAGE_BYTES: usize = 1024;

#[derive(Default)]
pub struct ServedPages(Mutex<VecDeque<ServedPage>>);

struct ServedPage {
    caller: Option<String>,
    result_id: String,
    digest: u64,
}

impl ServedPages {
    pub fn record(&self, caller: Option<&str>, result_id: &str, page: &str) {
        let Some(digest) = digest(page) else { return };
        let mut pages = self.0.lock();
        pages.truncate(MAX_PAGES - 1);
        pages.push_front(ServedPage {
            caller: caller.map(str::to_owned),
            result_id: result_id.to_owned(),
            digest,
        });
    }

    /// Returns the id of the result of which a string in `json` is a page that `caller` was given.
    pub fn find_in_json(&self, caller: Option<&str>, json: &str) -> Option<String> {
        if self.0.lock().is_empty() {
            return None;
        }
        let mut strings = json::tokens(json)
            .filter(|token| token.kind == Kind::String && token.text.len() >= MIN_PAGE_BYTES);
        strings.find_map(|string| {
            let digest = digest(&string.unquoted()?)?;
            let pages = self.0.lock();
            let page = pages.iter().find(|page| page.digest == digest && page.caller.as_deref() == caller)?;
            Some(page.result_id.clone())
        })
    }
}

/// The digest ignores space at the ends, which the CLI adds and a shell removes.
fn digest(text: &str) -> Option<u64> {
    let text = text.trim();
    (text.len() >= MIN_PAGE_BYTES).then(|| FixedState::default().hash_one(text))
}
