//! Remembers each caller's last result of each tool, for `--diff`. The results are kept in memory only.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use crate::api::units::Size;
use crate::call::{CallResult, RequestContext};
use crate::util::blocking;
use crate::util::fair_share::{self, Consumer};

/// The largest result that is remembered if its call asked for a diff.
pub const MAX_RESULT: Size = Size::mebibytes(4);
/// The largest result that is remembered of any other call, which may have to copy it.
const MAX_UNASKED_RESULT: usize = blocking::LARGE;
const MAX_TOTAL: Size = Size::mebibytes(16);
/// A result counts as at least this large, which limits the number of results to 256.
const MIN_WEIGHT: u64 = 64 * 1024;

/// The results that may be compared with each other have the same key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ResultKey {
    caller: Option<String>,
    project: Option<PathBuf>,
    instance: Option<String>,
    server: String,
    /// The tool, workflow, prompt or resource.
    pub name: String,
}

impl ResultKey {
    pub fn new(request: &RequestContext, server: &str, name: &str) -> Self {
        let tenant = request.tenant();
        Self {
            caller: request.principal.guest_name().map(str::to_owned),
            project: tenant.directory,
            instance: tenant.instance,
            server: server.to_owned(),
            name: name.to_owned(),
        }
    }
}

pub struct LastResult {
    pub result: Arc<CallResult>,
    pub received: Instant,
}

#[derive(Default)]
pub struct LastResults(RefCell<HashMap<ResultKey, LastResult>>);

impl LastResults {
    /// Whether a result of `size` bytes is small enough to be remembered.
    pub fn has_room_for(size: usize, wants_diff: bool) -> bool {
        size <= if wants_diff { MAX_RESULT.bytes() } else { MAX_UNASKED_RESULT }
    }

    /// Remembers `result`, and returns the one before it. `None` stands for a result that is too large, and only
    /// forgets the one before it, which is no longer the last.
    pub fn replace(&self, key: ResultKey, result: Option<Arc<CallResult>>) -> Option<LastResult> {
        let mut results = self.0.borrow_mut();
        let Some(result) = result else { return results.remove(&key) };
        let added_weight = weight(&result);
        let earlier = results.insert(key, LastResult { result, received: Instant::now() });
        if earlier.as_ref().is_none_or(|earlier| weight(&earlier.result) < added_weight) {
            evict(&mut results);
        }
        earlier
    }
}

fn weight(result: &CallResult) -> u64 {
    MIN_WEIGHT.max(result.json.size() as u64)
}

fn evict(results: &mut HashMap<ResultKey, LastResult>) {
    if results.values().map(|last| weight(&last.result)).sum::<u64>() <= MAX_TOTAL.0 {
        return;
    }
    let mut by_age: Vec<_> = results.iter().collect();
    by_age.sort_unstable_by_key(|(_, last)| last.received);
    let consumers: Vec<_> =
        by_age.iter().map(|(key, _)| Consumer::new(key.caller.as_deref(), &key.server)).collect();
    let items: Vec<_> = consumers.iter().zip(by_age.iter().map(|(_, last)| weight(&last.result))).collect();
    // Evicting a quarter at once spares most later calls this work.
    let chosen = fair_share::choose_evictions(&items, MAX_TOTAL.0 / 4 * 3);
    let keys: Vec<_> = chosen.into_iter().map(|index| by_age[index].0.clone()).collect();
    for key in keys {
        results.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::json::JsonText;

    #[test]
    fn a_caller_of_many_tools_evicts_only_their_own_results() {
        let results = LastResults::default();
        let put = |caller: &str, name: usize| {
            let key = ResultKey {
                caller: Some(caller.to_owned()),
                project: None,
                instance: None,
                server: "s".to_owned(),
                name: name.to_string(),
            };
            results.replace(key, CallResult::parse(JsonText::empty_object()).map(Arc::new)).is_some()
        };
        assert!(!put("quiet", 0));
        assert!((0..1000).all(|name| !put("busy", name)));
        assert!(results.0.borrow().len() <= 256);
        assert!(put("quiet", 0) && put("busy", 999) && !put("busy", 0));
    }
}
