//! The pass-through front end: a host uses one server as if it were connected to it directly.

use std::rc::Rc;

use super::client_session::ClientSession;
use super::message::RpcResult;
use super::{extensions, handshake};
use crate::actions::{ActionRouter, PassThroughRequest};
use crate::api::{Code, Error};
use crate::call::{ClientPeer, HostRequest, RequestContext};
use crate::protocol::message::{self, Params, RpcRequest, reserved};
use crate::protocol::{INVALID_PARAMS, Level, List, RpcError, task};
use crate::session::SubscriberHandle;
use crate::util::blocking;
use crate::util::json::JsonText;

/// The methods that go to the server unchanged.
const FORWARDED_METHODS: [&str; 3] = ["resources/read", "prompts/get", "completion/complete"];

pub struct PassThrough<'a> {
    pub router: &'a ActionRouter,
    pub session: &'a ClientSession,
    pub server: &'a str,
    pub context: RequestContext,
    pub peer: Rc<dyn ClientPeer>,
}

impl PassThrough<'_> {
    pub async fn serve(mut self, RpcRequest { method, mut params, mut meta, .. }: RpcRequest) -> RpcResult {
        meta.retain(|key, _| key != "progressToken" && !key.starts_with(&reserved("")));
        let round_trip: Vec<_> = ["inputResponses", "requestState"]
            .into_iter()
            .filter_map(|key| Some((key, params.take(key)?)))
            .collect();
        self.context.host_request = Some(Rc::new(HostRequest {
            requester_id: self.session.requester_id,
            capabilities: self.session.capabilities(),
            log_level: self.session.log_level.get(),
            meta,
            round_trip: self.session.is_modern.then_some(round_trip),
        }));

        if let Some(list) = List::BESIDE_TOOLS.into_iter().find(|list| list.method() == method) {
            return self.forward(PassThroughRequest::List(list)).await.map_err(Error::into_rpc_error);
        }
        if let Some(method) = FORWARDED_METHODS.into_iter().find(|forwarded| *forwarded == method) {
            let request = PassThroughRequest::Other { method, params: params.to_json() };
            return self.forward(request).await.map_err(Error::into_rpc_error);
        }
        match method.as_str() {
            "tools/list" => self.list_tools().await,
            "tools/call" => self.call_tool(params).await,
            "logging/setLevel" => {
                let level = params
                    .get::<Level>("level")
                    .ok_or_else(|| RpcError::new(INVALID_PARAMS, "Unknown level."))?;
                self.session.log_level.set(Some(level));
                self.subscriber().await?.change(|wanted| wanted.level = Some(level));
                Ok(JsonText::empty_object())
            }
            "resources/subscribe" => Box::pin(self.subscribe(params.required("uri")?)).await,
            "resources/unsubscribe" => {
                let uri = params.required("uri")?;
                self.subscriber().await?.remove_uri(&uri);
                Ok(JsonText::empty_object())
            }
            _ => Err(message::unknown_method(&method)),
        }
    }

    async fn list_tools(&self) -> RpcResult {
        let list =
            self.forward(PassThroughRequest::List(List::Tools)).await.map_err(Error::into_rpc_error)?;
        if extensions::knows_tasks(self.session) {
            return Ok(list);
        }
        // An SDK refuses a plain call of a tool that requires a task, although the daemon can make the task.
        Ok(blocking::if_large(list.size(), || task::make_optional(list)).await)
    }

    async fn call_tool(&self, mut params: Params) -> RpcResult {
        let name = params.required("name")?;
        let arguments = params.take("arguments").unwrap_or_else(JsonText::empty_object);
        if !arguments.as_str().starts_with('{') {
            return Err(RpcError::new(INVALID_PARAMS, "arguments must be an object."));
        }
        // A newer host names a log level in each request, but an older server has one level for all. The level
        // holds while the host's session, which in that era is this request, stays in the hub.
        if let Some(level) = self.session.log_level.get().filter(|_| self.session.is_modern) {
            self.subscriber().await?.change(|wanted| wanted.level = Some(level));
        }
        match self.forward(PassThroughRequest::CallTool { name, arguments }).await {
            Err(error) if error.rpc_error.is_none() && error.code != Code::UnknownTool => {
                Ok(error.to_tool_result())
            }
            result => result.map_err(Error::into_rpc_error),
        }
    }

    pub async fn subscribe(&self, uri: String) -> RpcResult {
        let server = handshake::server_info(self.router, self.server, self.context.clone()).await?;
        if server.capabilities["resources"]["subscribe"] != true {
            return Err(message::unknown_method("resources/subscribe"));
        }
        let subscriber = self.subscriber().await?;
        subscriber.add_uri(&uri).map_err(|message| RpcError::new(INVALID_PARAMS, message))?;
        let result = self.forward(PassThroughRequest::AwaitSubscription { uri: uri.clone() }).await;
        // Only the server's own refusal ends the subscription. A server that cannot start now gets it when it can,
        // because this may be the stdio proxy's renewal, whose failure no host sees.
        if result.as_ref().is_err_and(|error| error.rpc_error.is_some()) {
            subscriber.remove_uri(&uri);
        }
        result.map_err(Error::into_rpc_error)
    }

    pub async fn subscriber(&self) -> Result<Rc<SubscriberHandle>, RpcError> {
        let hub =
            self.router.subscription_hub(self.server, &self.context).await.map_err(Error::into_rpc_error)?;
        Ok(self.session.subscriber(hub))
    }

    async fn forward(&self, request: PassThroughRequest) -> Result<JsonText, Error> {
        self.router.pass_through(self.server, request, self.context.clone(), self.peer.clone()).await
    }
}
