//! Where a server and the hosts that use it as itself leave word for each other. It outlasts the
//! server's processes, so a subscription does too.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use tokio::sync::{broadcast, watch};

use super::link::Link;
use crate::config::Server;
use crate::sync::Mutex;
use crate::upstream::{Bulletin, Level};

/// A host that falls further behind than this misses some.
const BACKLOG: usize = 64;

#[derive(Default)]
pub struct Boards(Mutex<HashMap<String, Arc<Board>>>);

impl Boards {
    pub fn of(&self, server: &Server) -> Arc<Board> {
        let new = || Board {
            bulletins: broadcast::Sender::new(BACKLOG),
            wishes: watch::Sender::default(),
            link: Mutex::default(),
        };
        let (mut boards, session) = (self.0.lock(), server.session());
        if !boards.contains_key(&session) {
            // One that neither a host nor a process holds has nothing on it.
            boards.retain(|_, board| Arc::strong_count(board) > 1);
        }
        boards.entry(session).or_insert_with(|| Arc::new(new())).clone()
    }
}

pub struct Board {
    bulletins: broadcast::Sender<Bulletin>,
    /// By host.
    pub(super) wishes: watch::Sender<HashMap<u64, Wish>>,
    pub(super) link: Mutex<Weak<Link>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Wish {
    /// The resources that it has subscribed to.
    pub uris: BTreeSet<String>,
    pub level: Option<Level>,
    /// How many streams it has open to hear on.
    pub streams: usize,
}

/// One host's place on a board.
pub struct Interest {
    pub board: Arc<Board>,
    key: u64,
}

impl Board {
    pub fn post(&self, bulletin: Bulletin) {
        let _ = self.bulletins.send(bulletin);
    }

    pub fn read(&self) -> broadcast::Receiver<Bulletin> {
        self.bulletins.subscribe()
    }

    pub fn join(self: Arc<Self>) -> Interest {
        let interest = Interest { board: self, key: super::next_ticket() };
        interest.change(|_| ());
        interest
    }

    /// If it runs as it is defined now. This starts nothing, and does not count as use.
    pub fn running(&self, server: &Server) -> Option<Arc<Link>> {
        self.link
            .lock()
            .upgrade()
            .filter(|link| link.ended().is_none() && link.server.fingerprint == server.fingerprint)
    }

    /// Whether a host waits to hear of a resource, which a stopped server could not tell it.
    pub fn is_awaited(&self) -> bool {
        self.wishes.borrow().values().any(|wish| wish.streams > 0 && !wish.uris.is_empty())
    }
}

impl Interest {
    pub fn change(&self, change: impl FnOnce(&mut Wish)) {
        self.board.wishes.send_modify(|wishes| change(wishes.entry(self.key).or_default()));
    }

    pub fn read<T>(&self, read: impl FnOnce(&Wish) -> T) -> Option<T> {
        self.board.wishes.borrow().get(&self.key).map(read)
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.board.wishes.send_modify(|wishes| drop(wishes.remove(&self.key)));
    }
}
