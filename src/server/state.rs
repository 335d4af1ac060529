//! What every route has access to.

use std::rc::Rc;

use actix_web::web;
use tokio_util::sync::CancellationToken;

use super::body::BodyReader;
use super::connections;
use super::identity::AccessRules;
use super::mcp::McpEndpoint;
use crate::actions::ActionRouter;
use crate::util::budget::{Budget, Reservation};

pub struct ServerState {
    pub router: Rc<ActionRouter>,
    pub mcp: Rc<McpEndpoint>,
    pub access: AccessRules,
    pub bodies: BodyReader,
    /// Counts the connections on which each guest has a request or a stream open.
    guest_connections: Budget,
    /// Counts the open channels.
    channels: Budget,
    /// No guest may take more than half of a listener's connections, whatever the settings say. Nor may the channels.
    half_of_listener: usize,
    /// Closes the listeners and the idle connections. Until then, a draining daemon tells callers that it drains.
    pub closing: CancellationToken,
    /// Whether the CLI started this daemon, in which case a newer CLI may replace it.
    pub is_replaceable: bool,
}

/// The extractor by which a route gets the state.
pub type State = web::ThinData<Rc<ServerState>>;

impl ServerState {
    pub fn new(router: Rc<ActionRouter>, access: AccessRules, is_replaceable: bool) -> Rc<Self> {
        Rc::new(Self {
            bodies: BodyReader::default(),
            guest_connections: Budget::default(),
            channels: Budget::default(),
            half_of_listener: connections::max_per_listener() / 2,
            closing: CancellationToken::new(),
            mcp: McpEndpoint::new(router.clone()),
            router,
            access,
            is_replaceable,
        })
    }

    /// Makes an empty reservation among the channels that may be open.
    pub fn channel_slot(&self) -> Reservation {
        self.channels.with_limits(self.half_of_listener, 0).reservation(None)
    }

    /// Makes an empty reservation among the connections that `guest` may have open.
    pub fn connection_slot(&self, guest: &str) -> Reservation {
        let per_guest = self.router.settings().max_connections_per_caller.min(self.half_of_listener);
        self.guest_connections.with_limits(usize::MAX, per_guest).reservation(Some(guest))
    }
}
