//! The host's MCP session. The requests that set it up are kept, so that it can be restored on a new daemon.

use indexmap::IndexMap;

use super::cancel::CancelHandle;
use super::transport::{OnMessage, Outcome, Outgoing, Transport};
use crate::client::Failure;
use crate::protocol::message::RpcRequest;
use crate::util::sync::Mutex;

#[derive(Default)]
pub struct Session(Mutex<State>);

#[derive(Default)]
struct State {
    id: Option<String>,
    /// The text of each request that set the session up, keyed by what it set.
    setup: IndexMap<String, String>,
}

impl Session {
    pub fn id(&self) -> Option<String> {
        self.0.lock().id.clone()
    }

    pub fn reset(&self) {
        *self.0.lock() = State::default();
    }

    /// Whether a request with this method has to be given to [`Self::record`].
    pub fn is_changed_by(method: &str) -> bool {
        matches!(method, "initialize" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe")
    }

    /// Notes what a successful request changed about the session. `line` is the request's text.
    pub fn record(&self, request: &RpcRequest, line: &str, new_session: Option<String>) {
        let mut state = self.0.lock();
        if new_session.is_some() {
            state.id = new_session;
        }
        let subscription_key = || format!("uri {}", request.params.get::<String>("uri").unwrap_or_default());
        match request.method.as_str() {
            "initialize" | "logging/setLevel" => state.setup.insert(request.method.clone(), line.to_owned()),
            "resources/subscribe" => state.setup.insert(subscription_key(), line.to_owned()),
            "resources/unsubscribe" => state.setup.shift_remove(&subscription_key()),
            _ => None,
        };
    }

    /// Sends `outgoing` in this session. A daemon that does not know the session does nothing with the message,
    /// so in that case alone the session is restored and the message is sent again.
    pub fn send(
        &self,
        transport: &Transport,
        outgoing: Outgoing,
        cancel: &CancelHandle,
        on_message: OnMessage,
    ) -> Result<Outcome, Failure> {
        let id = self.id();
        match transport.send(outgoing, id.as_deref(), cancel, on_message)? {
            Outcome::SessionLost => {
                let id = self.restore(transport, id).map_err(Failure::before_sending)?;
                transport.send(outgoing, id.as_deref(), cancel, on_message)
            }
            outcome => Ok(outcome),
        }
    }

    /// Replays the setup, unless another thread has replaced the session `lost_id` already. Returns the new id.
    fn restore(&self, transport: &Transport, lost_id: Option<String>) -> Result<Option<String>, Failure> {
        let mut state = self.0.lock();
        if state.id == lost_id {
            let mut id = None;
            for request in state.setup.values() {
                let outcome = transport.send_quietly(Outgoing::Message(request), id.as_deref())?;
                if let Outcome::Response { new_session: Some(new_id), .. } = outcome {
                    id = Some(new_id);
                }
            }
            state.id = id;
        }
        Ok(state.id.clone())
    }
}
