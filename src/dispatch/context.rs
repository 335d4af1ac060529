//! What travels with every action.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::api::Event;
use crate::json::JsonText;
use crate::upstream::{Aside, Hear, Level, Respondent};

#[derive(Clone)]
pub struct Context {
    pub caller: Caller,
    pub door: Door,
    /// The caller's directory, if they named it.
    pub cwd: Option<PathBuf>,
    /// A host's environment. Unlike a shell's, it serves no one else's requests.
    pub env: Option<Arc<JsonText>>,
    /// Fires when the caller hangs up.
    pub cancel: CancellationToken,
    /// Where events go if the reply is streamed.
    pub events: Option<mpsc::Sender<Event>>,
    /// Takes the place of `events`.
    pub host: Option<Host>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Actions,
    Mcp,
}

/// A caller who hears what a server says during a call in MCP's own terms.
#[derive(Clone)]
pub struct Host {
    /// See [`crate::upstream::Caller`].
    pub party: u64,
    pub hear: Hear,
    /// `None` if it can answer no question.
    pub respondent: Option<Rc<dyn Respondent>>,
    /// Set if it uses the server as itself.
    pub relay: Option<Rc<Relayed>>,
}

/// What a host sent along with its request.
pub struct Relayed {
    pub capabilities: Value,
    pub level: Option<Level>,
    /// Its `_meta`, less what the protocol itself puts there.
    pub meta: Map<String, Value>,
    /// Set if it makes round trips itself: the `inputResponses` and `requestState` of this one.
    pub round: Option<Vec<(&'static str, JsonText)>>,
}

impl Context {
    /// A slow reader misses the event rather than holding up the action.
    pub fn emit(&self, progress: crate::api::Progress) {
        self.hearing()(Aside::Progress(progress));
    }

    pub fn hearing(&self) -> Hear {
        let events = self.events.clone();
        let to_events = move |aside| {
            if let (Aside::Progress(progress), Some(events)) = (aside, &events) {
                let _ = events.try_send(Event::Progress(progress));
            }
        };
        self.host.as_ref().map_or_else(|| Arc::new(to_events) as Hear, |host| host.hear.clone())
    }

    pub fn relayed(&self) -> Option<&Relayed> {
        self.host.as_ref()?.relay.as_deref()
    }
}

/// The daemon's owner, and how the door knew them. No one else gets this far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Caller {
    LocalSocket,
    TcpUser,
    Token,
    TrustedLoopback,
}
