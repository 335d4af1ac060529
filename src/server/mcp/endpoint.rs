//! Receives a host's messages: finds its session, checks what its era demands, and routes each request.

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::client_session::{ClientSession, ClientSessions, SessionKind};
use super::gateway::{Gateway, GatewayRequest};
use super::inbound::{InboundRequest, RequestTask, SuspendedRequests};
use super::memory::HostMemories;
use super::message::{HttpMeta, McpResponse, OutgoingStream, RpcResult};
use super::pass_through::PassThrough;
use super::peer::McpPeer;
use super::tasks::{self, TaskRequest, TaskTable};
use super::{era, handshake, listen, roots};
use crate::actions::ActionRouter;
use crate::call::{ClientPeer, RequestContext};
use crate::protocol::message::{self, Message, Params, RpcRequest, reserved};
use crate::protocol::trace_context::TraceContext;
use crate::protocol::{INVALID_PARAMS, RpcError, headers};
use crate::util::json::JsonText;

pub struct McpEndpoint {
    router: Rc<ActionRouter>,
    gateway: Rc<Gateway>,
    hosts: Rc<HostMemories>,
    sessions: ClientSessions,
    suspended: Rc<SuspendedRequests>,
    tasks: Rc<TaskTable>,
}

impl McpEndpoint {
    pub fn new(router: Rc<ActionRouter>) -> Rc<Self> {
        let suspended = SuspendedRequests::new(router.current_settings().clone());
        let hosts = Rc::<HostMemories>::default();
        Rc::new(Self {
            gateway: Rc::new(Gateway::new(router.clone(), hosts.clone())),
            hosts,
            router,
            sessions: ClientSessions::default(),
            suspended,
            tasks: Rc::default(),
        })
    }

    pub async fn receive(&self, message: Message, meta: HttpMeta) -> McpResponse {
        let session = self.session(&meta);
        let is_session_gone = session.is_none() && meta.session_id.is_some();
        match (message, session) {
            (Message::Request(request), _) if era::is_modern(&request, &meta) => {
                let id = request.id.clone();
                match Box::pin(self.receive_modern(request, meta)).await {
                    Ok(messages) => messages.into(),
                    Err(error) => McpResponse::error(400, Some(&id), error),
                }
            }
            (Message::Request(request), _) if request.method == "initialize" => {
                let session = ClientSession::new(
                    &meta,
                    SessionKind::Initialized,
                    request.params.get("capabilities").unwrap_or_default(),
                );
                let session_id = Some(self.sessions.open(session.clone()));
                McpResponse { session_id, messages: self.begin(session, request, meta.context) }
            }
            (Message::Request(request), _) if is_session_gone => {
                McpResponse::session_not_found(Some(&request.id))
            }
            (Message::Request(request), session) => {
                // A request without a handshake, as from curl, is that of a host with no capabilities.
                let session = session
                    .unwrap_or_else(|| ClientSession::new(&meta, SessionKind::Uninitialized, Value::Null));
                self.begin(session, request, meta.context).into()
            }
            _ if is_session_gone => McpResponse::session_not_found(None),
            (Message::Notification { method, params }, Some(session))
                if method == "notifications/cancelled" =>
            {
                if let Some(id) = Params::of(&params).take("requestId")
                    && let Some(request) = session.requests.borrow().get(id.as_str())
                {
                    request.cancel();
                }
                McpResponse::accepted()
            }
            (Message::Notification { method, .. }, Some(session))
                if method == "notifications/roots/list_changed" =>
            {
                self.hosts.of(session.requester_id).project = None;
                McpResponse::accepted()
            }
            (Message::Response { id, result }, Some(session)) => {
                if let (Some(reply), Some(result)) =
                    (session.awaited_replies.borrow_mut().remove(id.as_str()), result)
                {
                    let _ = reply.send(result);
                }
                McpResponse::accepted()
            }
            (Message::Notification { .. } | Message::Response { .. }, _) => McpResponse::accepted(),
        }
    }

    /// Serves a GET. Returns `None` if there is no such stream: the gateway announces no changes, and the newer era
    /// uses `subscriptions/listen`.
    pub async fn open_stream(&self, meta: HttpMeta) -> Option<McpResponse> {
        let server = meta.server.as_ref().filter(|_| meta.session_id.is_some())?;
        let Some(session) = self.session(&meta) else { return Some(McpResponse::session_not_found(None)) };
        let mut context = meta.context.clone();
        roots::enter_project(&self.hosts, &session, &mut context, None).await;
        let of_tasks = tasks::legacy_notifications(self.tasks.clone(), session.clone());
        Some(match listen::open_get_stream(&self.router, session, server, context, of_tasks).await {
            Ok(messages) => messages.into(),
            Err(error) => McpResponse::error(400, None, error),
        })
    }

    /// Serves a DELETE. Returns `None` if it names no session.
    pub fn close_session(&self, meta: &HttpMeta) -> Option<McpResponse> {
        let id = meta.session_id.as_deref()?;
        if self.session(meta).is_none() {
            return Some(McpResponse::session_not_found(None));
        }
        self.sessions.close(id);
        Some(McpResponse::accepted())
    }

    fn session(&self, meta: &HttpMeta) -> Option<Rc<ClientSession>> {
        self.sessions.get(meta.session_id.as_deref()?, meta)
    }

    async fn receive_modern(&self, request: RpcRequest, meta: HttpMeta) -> Result<OutgoingStream, RpcError> {
        let session = ClientSession::new(&meta, SessionKind::Modern, era::check_modern(&request, &meta)?);
        if let Some(level) = request.meta.get(&reserved("logLevel")) {
            let unknown = |_| RpcError::new(INVALID_PARAMS, "Unknown logLevel.");
            session.log_level.set(serde_json::from_value(level.clone()).map_err(unknown)?);
        }
        self.check_argument_headers(&request, &meta).await?;
        if request.method == "subscriptions/listen" {
            let (router, tasks, id) = (self.router.clone(), self.tasks.clone(), request.id.clone());
            let listening = async move {
                let messages =
                    listen::open_subscription(&router, tasks, session, request, meta.context).await;
                messages.unwrap_or_else(|error| McpResponse::error(200, Some(&id), error).messages)
            };
            return Ok(stream::once(listening).flatten().boxed_local());
        }
        if InboundRequest::is_resumption(&request) {
            return Ok(InboundRequest::new(self.suspended.clone(), session, &request)
                .resume(request.params)
                .await);
        }
        Ok(self.begin(session, request, meta.context))
    }

    /// A tool's schema may require some arguments to be repeated in headers. The stdio proxy sends no such headers.
    async fn check_argument_headers(&self, request: &RpcRequest, meta: &HttpMeta) -> Result<(), RpcError> {
        let (Some(server), None, "tools/call") = (&meta.server, meta.proxy_id, request.method.as_str())
        else {
            return Ok(());
        };
        let Some(catalog) = self.router.cached_tools(server, &meta.context).await else { return Ok(()) };
        if let Some(tool) =
            catalog.get(&request.params.required("name")?).filter(|tool| headers::may_want_headers(tool.json))
        {
            for (name, value) in headers::arguments(tool.json, &request.params.to_json()).await {
                era::expect_header(meta, &name, &value)?;
            }
        }
        Ok(())
    }

    fn begin(
        &self,
        session: Rc<ClientSession>,
        request: RpcRequest,
        context: RequestContext,
    ) -> OutgoingStream {
        let inbound = InboundRequest::new(self.suspended.clone(), session.clone(), &request);
        let (peer, events) = McpPeer::new(session.clone());
        // Spawning copies a future several times, and this one is large.
        let task = tokio::task::spawn_local(Box::pin(route(
            Services {
                router: self.router.clone(),
                gateway: self.gateway.clone(),
                hosts: self.hosts.clone(),
                tasks: self.tasks.clone(),
            },
            session,
            request,
            context,
            Rc::new(peer),
        )));
        inbound.into_stream(RequestTask { result: AbortOnDropHandle::new(task), events })
    }
}

/// The parts of the endpoint that a request keeps while it is served.
struct Services {
    router: Rc<ActionRouter>,
    gateway: Rc<Gateway>,
    hosts: Rc<HostMemories>,
    tasks: Rc<TaskTable>,
}

async fn route(
    Services { router, gateway, hosts, tasks }: Services,
    session: Rc<ClientSession>,
    request: RpcRequest,
    mut context: RequestContext,
    peer: Rc<dyn ClientPeer>,
) -> RpcResult {
    // A message's own parent overrides that of the HTTP request which carried it.
    if router.is_tracing()
        && let Some(parent) = TraceContext::from_meta(&request.meta)
    {
        context.trace_parent = Some(Rc::new(parent));
    }
    match (request.method.as_str(), &session.server) {
        (method, _) if session.is_modern && era::is_legacy_method(method) => {
            Err(message::unknown_method(method))
        }
        ("ping", _) => Ok(JsonText::empty_object()),
        ("initialize" | "server/discover", Some(server)) => Ok(handshake::result(
            &request,
            &Box::pin(handshake::server_info(&router, server, context)).await?,
        )),
        ("initialize" | "server/discover", None) => {
            Ok(handshake::result(&request, &gateway.server_info(context).await))
        }
        ("tools/list", None) => {
            Ok(gateway.list_tools(GatewayRequest { session: &session, context, peer }).await)
        }
        ("tools/call", None) => {
            gateway.call_tool(GatewayRequest { session: &session, context, peer }, request.params).await
        }
        (method, None) => Err(message::unknown_method(method)),
        (_, Some(server)) => {
            if roots::applies_to_pass_through(&session, &context)
                && let Some(notice) = roots::enter_project(&hosts, &session, &mut context, Some(&*peer)).await
            {
                tracing::warn!(server, "{notice}");
            }
            if TaskRequest::applies_to(&session, &request) {
                let (server, session) = (server.clone(), session.clone());
                return Box::pin(
                    TaskRequest { table: tasks, router, session, server, context, peer }.serve(request),
                )
                .await;
            }
            PassThrough { router: &router, session: &session, server, context, peer }.serve(request).await
        }
    }
}
