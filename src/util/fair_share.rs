//! Chooses what a full store gives up, so that a heavy user of the store cannot push out the others.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

/// The caller and the server that an item is counted against.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consumer {
    /// The name of a guest. `None` is the owner.
    pub caller: Option<String>,
    pub server: String,
}

impl Consumer {
    pub fn new(caller: Option<&str>, server: &str) -> Self {
        Self { caller: caller.map(str::to_owned), server: server.to_owned() }
    }
}

/// Returns the indices of the items to evict, so that the weights of the rest add up to at most `limit`. `items`
/// holds each item's consumer and weight, oldest first.
///
/// Each eviction takes from the caller who uses most, from the server that this caller uses most, the oldest item.
pub fn choose_evictions(items: &[(&Consumer, u64)], limit: u64) -> Vec<usize> {
    let mut total: u64 = items.iter().map(|(_, weight)| weight).sum();
    if total <= limit {
        return Vec::new();
    }
    let mut by_caller = HashMap::<Option<&str>, HashMap<&str, Usage>>::new();
    for (index, (consumer, weight)) in items.iter().enumerate() {
        let by_server = by_caller.entry(consumer.caller.as_deref()).or_default();
        let usage = by_server.entry(&consumer.server).or_default();
        usage.weight += weight;
        usage.indices.push_back(index);
    }

    let mut evicted = Vec::new();
    while total > limit
        && let Some(by_server) = by_caller.values_mut().max_by_key(|by_server| rank(by_server.values()))
        && let Some(usage) = by_server.values_mut().max_by_key(|usage| rank([&**usage]))
        && let Some(index) = usage.indices.pop_front()
    {
        usage.weight -= items[index].1;
        total -= items[index].1;
        evicted.push(index);
    }
    evicted
}

/// The items of one caller and server that have not been evicted.
#[derive(Default)]
struct Usage {
    weight: u64,
    indices: VecDeque<usize>,
}

/// Orders groups of items by their weight. Of two equal groups, the one with the older item ranks higher.
fn rank<'a>(usages: impl IntoIterator<Item = &'a Usage>) -> (u64, Reverse<usize>) {
    let mut weight = 0;
    let mut oldest = usize::MAX;
    for usage in usages {
        weight += usage.weight;
        oldest = oldest.min(usage.indices.front().copied().unwrap_or(usize::MAX));
    }
    (weight, Reverse(oldest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heaviest_caller_loses_the_oldest_items_of_their_heaviest_server() {
        let light = Consumer::new(Some("first"), "a");
        let (rare, frequent) = (Consumer::new(Some("second"), "a"), Consumer::new(Some("second"), "b"));
        let items = [(&light, 3), (&rare, 1), (&frequent, 2), (&frequent, 2), (&frequent, 2)];
        assert_eq!(choose_evictions(&items, 10), [0; 0]);
        assert_eq!(choose_evictions(&items, 7), [2, 3]);
        assert_eq!(choose_evictions(&items, 0).len(), items.len());
    }

    #[test]
    fn among_equal_consumers_the_oldest_item_goes_first() {
        let consumers = ["c", "a", "b"].map(|server| Consumer::new(None, server));
        assert_eq!(choose_evictions(&consumers.each_ref().map(|consumer| (consumer, 1)), 1), [0, 1]);
    }
}
