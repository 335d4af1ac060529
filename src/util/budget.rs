//! An amount of a resource, such as bytes of memory, that all callers share and that no guest can use up.

use std::collections::HashMap;
use std::sync::Arc;

use super::sync::Mutex;

/// The default budget has no room, until [`Self::with_limits`] gives it some.
#[derive(Clone, Default)]
pub struct Budget {
    total: usize,
    per_guest: usize,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Default)]
struct Usage {
    total: usize,
    /// A guest who holds nothing has no entry.
    by_guest: HashMap<String, usize>,
}

/// One caller's part of a [`Budget`], which is given back when the reservation is dropped.
pub struct Reservation {
    budget: Budget,
    guest: Option<String>,
    amount: usize,
}

impl Budget {
    pub fn new(total: usize, per_guest: usize) -> Self {
        Self { total, per_guest, usage: Arc::default() }
    }

    /// Returns this budget with other limits. What is reserved already counts toward them, and is kept.
    #[must_use]
    pub fn with_limits(&self, total: usize, per_guest: usize) -> Self {
        Self { total, per_guest, usage: self.usage.clone() }
    }

    /// Makes a reservation that holds nothing yet. `None` stands for the owner, who is limited only by the total.
    pub fn reservation(&self, guest: Option<&str>) -> Reservation {
        Reservation { budget: self.clone(), guest: guest.map(str::to_owned), amount: 0 }
    }
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Takes `amount` more. Returns false, and takes nothing, if that would exceed the total or the guest's share.
    #[must_use]
    pub fn try_grow(&mut self, amount: usize) -> bool {
        let mut usage = self.budget.usage.lock();
        if amount > self.budget.total.saturating_sub(usage.total) {
            return false;
        }
        if let Some(guest) = &self.guest {
            let held = usage.by_guest.get(guest).copied().unwrap_or(0);
            if amount > self.budget.per_guest.saturating_sub(held) {
                return false;
            }
            usage.by_guest.insert(guest.clone(), held + amount);
        }
        usage.total += amount;
        self.amount += amount;
        true
    }

    /// Gives back `amount`, or all that is held if that is less.
    pub fn shrink(&mut self, amount: usize) {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        let mut usage = self.budget.usage.lock();
        usage.total -= amount;
        if let Some(guest) = &self.guest
            && let Some(held) = usage.by_guest.get_mut(guest)
        {
            *held -= amount;
            if *held == 0 {
                usage.by_guest.remove(guest);
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_has_a_share_and_everyone_has_the_total() {
        let budget = Budget::new(10, 4);
        let [mut first, mut second] = [(); 2].map(|()| budget.reservation(Some("first")));
        assert!(first.try_grow(3));
        assert!(!second.try_grow(2));
        assert!(second.try_grow(1));

        let mut owner = budget.reservation(None);
        assert!(!owner.try_grow(7));
        assert!(owner.try_grow(6));
        assert!(!budget.reservation(Some("second")).try_grow(1));

        drop(first);
        assert!(second.try_grow(3));
        drop((second, owner));
        let usage = budget.usage.lock();
        assert_eq!((usage.total, usage.by_guest.len()), (0, 0));
    }
}
