//! Chooses the idle sessions that stop to make room for a new one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use super::errors;
use crate::api::Error;
use crate::util::fair_share::Consumer;

/// A session that counts toward the caps.
pub struct Occupant {
    /// Identifies the session in [`EvictionPlan::evicted`].
    pub index: usize,
    pub consumer: Consumer,
    /// `None` while the session cannot be evicted.
    pub idle_since: Option<Instant>,
    pub only_awaits_answers: bool,
}

pub struct EvictionPlan<'a> {
    requester: &'a Consumer,
    occupants: Vec<Occupant>,
    pub evicted: Vec<usize>,
}

impl<'a> EvictionPlan<'a> {
    pub fn new(requester: &'a Consumer, occupants: Vec<Occupant>) -> Self {
        Self { requester, occupants, evicted: Vec::new() }
    }

    /// Evicts sessions that `counts` accepts, until one more of them fits within `limit`. `setting` names the limit in
    /// the error.
    pub fn fit(
        &mut self,
        counts: impl Fn(&Occupant) -> bool,
        limit: usize,
        setting: &str,
    ) -> Result<(), Error> {
        loop {
            let counted: Vec<_> = self.occupants.iter().filter(|occupant| counts(occupant)).collect();
            if counted.len() < limit {
                return Ok(());
            }
            let Some(index) = self.choose(&counted) else {
                let own = counted.iter().filter(|occupant| occupant.consumer.caller == self.requester.caller);
                let awaiting_answers = own.filter(|occupant| occupant.only_awaits_answers).count();
                return Err(errors::no_room(counted.len(), awaiting_answers, setting));
            };
            self.occupants.retain(|occupant| occupant.index != index);
            self.evicted.push(index);
        }
    }

    /// Takes the caller with most sessions, that caller's server with most, and its session that has been idle longest.
    /// Nobody loses a session to a caller who has as many.
    fn choose(&self, occupants: &[&Occupant]) -> Option<usize> {
        let mut by_caller = HashMap::<_, usize>::new();
        let mut by_server = HashMap::<_, usize>::new();
        for Occupant { consumer, .. } in occupants {
            *by_caller.entry(&consumer.caller).or_default() += 1;
            *by_server.entry((&consumer.caller, &consumer.server)).or_default() += 1;
        }
        let requesters_count = by_caller.get(&self.requester.caller).copied().unwrap_or(0);
        let ranked = occupants.iter().filter_map(|occupant| {
            let Consumer { caller, server } = &occupant.consumer;
            let rank = (by_caller[&caller], by_server[&(caller, server)], Reverse(occupant.idle_since?));
            let is_fair = *caller == self.requester.caller || by_caller[&caller] > requesters_count;
            is_fair.then_some((rank, occupant.index))
        });
        ranked.max().map(|(_, index)| index)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each session is its caller and whether it is idle, longest idle first. The cap is full.
    fn evicted_for(requester: &str, sessions: &[(&str, bool)]) -> Option<Vec<usize>> {
        let start = Instant::now();
        let occupant = |(index, &(caller, is_idle)): (usize, &(&str, bool))| Occupant {
            index,
            consumer: Consumer::new(Some(caller), "s"),
            idle_since: is_idle.then(|| start + Duration::from_secs(index as u64)),
            only_awaits_answers: false,
        };
        let requester = Consumer::new(Some(requester), "s");
        let mut plan = EvictionPlan::new(&requester, sessions.iter().enumerate().map(occupant).collect());
        plan.fit(|_| true, sessions.len(), "cap").ok().map(|()| plan.evicted)
    }

    #[test]
    fn the_caller_with_most_sessions_loses_the_one_idle_longest() {
        assert_eq!(
            evicted_for("third", &[("first", true), ("second", true), ("second", true)]),
            Some(vec![1])
        );
        assert_eq!(evicted_for("third", &[("first", true), ("second", true)]), Some(vec![0]));
    }

    #[test]
    fn nobody_loses_a_session_to_a_caller_who_has_as_many() {
        assert_eq!(evicted_for("second", &[("first", true), ("second", true)]), Some(vec![1]));
        assert_eq!(evicted_for("second", &[("first", true), ("second", false)]), None);
    }
}
