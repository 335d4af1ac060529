//! Limits how many jobs, or open calls, there are at once and how much memory they hold. One server and one guest each
//! get only a part, so that neither can lock out the rest.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use crate::api::units::Size;
use crate::util::fair_share::Consumer;
use crate::util::text;

pub struct Capacity {
    /// What is limited, in the singular.
    noun: &'static str,
    /// The setting of `max_count`. The setting of `max_size` adds `_size` to this name.
    setting: &'static str,
    max_count: Cell<usize>,
    max_size: Cell<Size>,
    /// The consumer and the bytes of each reservation, by its id.
    reserved: RefCell<HashMap<u64, (Consumer, usize)>>,
    next_id: Cell<u64>,
}

/// One place in a [`Capacity`]. Dropping it frees the place.
pub struct Reservation {
    capacity: Rc<Capacity>,
    id: u64,
}

/// Says which limit was reached, as a sentence without its full stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(String);

#[derive(Clone, Copy)]
enum Share {
    Guest,
    Server,
    Whole,
}

impl Share {
    /// Whether a reservation of `other` counts against this share of `consumer`.
    fn includes(self, consumer: &Consumer, other: &Consumer) -> bool {
        match self {
            Self::Guest => consumer.caller.is_some() && consumer.caller == other.caller,
            Self::Server => consumer.server == other.server,
            Self::Whole => true,
        }
    }

    /// Returns what a limit is divided by, and the words for that part.
    fn fraction(self) -> (usize, &'static str) {
        match self {
            Self::Guest => (8, "one caller may use an eighth of the setting"),
            Self::Server => (2, "one server may use half of the setting"),
            Self::Whole => (1, "the setting"),
        }
    }

    fn subject(self, consumer: &Consumer) -> String {
        match self {
            Self::Guest => "You have".to_owned(),
            Self::Server => format!("{} has", text::printable_name(&consumer.server)),
            Self::Whole => "The daemon has".to_owned(),
        }
    }
}

impl Capacity {
    pub fn new(noun: &'static str, setting: &'static str, max_count: usize, max_size: Size) -> Rc<Self> {
        Rc::new(Self {
            noun,
            setting,
            max_count: Cell::new(max_count),
            max_size: Cell::new(max_size),
            reserved: RefCell::default(),
            next_id: Cell::new(0),
        })
    }

    /// Reservations beyond a lowered limit are kept.
    pub fn set_limits(&self, max_count: usize, max_size: Size) {
        self.max_count.set(max_count);
        self.max_size.set(max_size);
    }

    pub fn reserve(self: &Rc<Self>, consumer: Consumer, bytes: usize) -> Result<Reservation, NoRoom> {
        self.check(&consumer, bytes)?;
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.reserved.borrow_mut().insert(id, (consumer, bytes));
        Ok(Reservation { capacity: self.clone(), id })
    }

    /// A share that is empty has room for one reservation of any size.
    fn check(&self, consumer: &Consumer, bytes: usize) -> Result<(), NoRoom> {
        let reserved = self.reserved.borrow();
        for share in [Share::Guest, Share::Server, Share::Whole] {
            let mut count = 0;
            let mut total_bytes = bytes;
            for (_, size) in reserved.values().filter(|(other, _)| share.includes(consumer, other)) {
                count += 1;
                total_bytes += size;
            }
            let (divisor, limit) = share.fraction();
            let (reason, suffix) = if count >= (self.max_count.get() / divisor).max(1) {
                ("", "")
            } else if count > 0 && total_bytes > self.max_size.get().bytes() / divisor {
                (", and too little memory left for more", "_size")
            } else {
                continue;
            };
            let (subject, held) = (share.subject(consumer), text::count(count, self.noun));
            return Err(NoRoom(format!("{subject} {held}{reason} ({limit} {}{suffix})", self.setting)));
        }
        Ok(())
    }
}

impl Reservation {
    /// Changes how many bytes are reserved. After an error, the reservation has its place and no bytes.
    pub fn resize(&self, bytes: usize) -> Result<(), NoRoom> {
        let Some((consumer, _)) = self.capacity.reserved.borrow_mut().remove(&self.id) else { return Ok(()) };
        let checked = self.capacity.check(&consumer, bytes);
        let granted = if checked.is_ok() { bytes } else { 0 };
        self.capacity.reserved.borrow_mut().insert(self.id, (consumer, granted));
        checked
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.capacity.reserved.borrow_mut().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_gets_an_eighth_and_a_server_half_of_the_places() {
        let capacity = Capacity::new("job", "max_jobs", 16, Size(1000));
        let fill = |caller, server| -> Vec<_> {
            std::iter::from_fn(|| capacity.reserve(Consumer::new(caller, server), 0).ok()).collect()
        };
        let held = [fill(Some("first"), "a"), fill(None, "a"), fill(None, "b"), fill(None, "c")];
        assert_eq!(held.each_ref().map(Vec::len), [2, 6, 8, 0]);
        drop(held);
        assert_eq!(fill(None, "c").len(), 8);
    }

    #[test]
    fn bytes_are_shared_in_the_same_way() {
        let capacity = Capacity::new("job", "max_jobs", 16, Size(1000));
        let reserve = |server, bytes| capacity.reserve(Consumer::new(None, server), bytes);
        let (first, _second) = (reserve("a", 300).unwrap(), reserve("a", 200).unwrap());
        assert!(reserve("a", 1).err().unwrap().to_string().contains("max_jobs_size"));
        assert!(reserve("b", 500).is_ok());
        assert!(first.resize(301).is_err());
        assert!(reserve("a", 300).is_ok());
    }
}
