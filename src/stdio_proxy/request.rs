//! What the proxy keeps of a host's request until it has ended.

use std::sync::mpsc::Sender;

use super::cancel::CancelHandle;
use super::session::Session;
use crate::api::channel;
use crate::protocol::message::RpcRequest;
use crate::util::json::JsonText;
use crate::util::sync::Mutex;

/// Each request holds a clone, so the receiver learns when the last request has been answered.
pub type InFlight = Sender<()>;

pub struct OpenRequest {
    pub rpc: RpcRequest,
    /// The request as the host wrote it.
    pub line: String,
    pub cancel: CancelHandle,
    /// The id of the daemon's last request to the host on behalf of this one.
    pub last_question: Mutex<Option<JsonText>>,
    _in_flight: Option<InFlight>,
}

impl OpenRequest {
    pub fn new(rpc: RpcRequest, line: String, in_flight: &InFlight) -> Self {
        let mut request = Self {
            rpc,
            line,
            cancel: CancelHandle::default(),
            last_question: Mutex::default(),
            _in_flight: None,
        };
        // A subscription never ends by itself, so the proxy does not wait for it before it exits.
        request._in_flight = (!request.is_subscription()).then(|| in_flight.clone());
        request
    }

    pub fn is_subscription(&self) -> bool {
        self.rpc.method == "subscriptions/listen"
    }

    /// Whether the request is small, and need not be repeated on the next daemon.
    pub fn fits_channel(&self) -> bool {
        self.line.len() <= channel::MAX_REQUEST_BYTES
            && !self.is_subscription()
            && !Session::is_changed_by(&self.rpc.method)
    }
}
