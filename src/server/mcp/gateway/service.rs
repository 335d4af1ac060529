//! Serves the gateway's handshake, its list of tools and its calls.

use std::rc::Rc;

use serde_json::json;

use super::calls::{self, ToolCall};
use super::{definitions, direct, instructions};
use crate::actions::{ActionRouter, KnownServer};
use crate::api::{self, Response};
use crate::call::{ClientPeer, RequestContext};
use crate::protocol::message::Params;
use crate::protocol::{INVALID_PARAMS, RpcError, ServerInfo};
use crate::render::summary;
use crate::server::mcp::client_session::ClientSession;
use crate::server::mcp::memory::HostMemories;
use crate::server::mcp::message::RpcResult;
use crate::server::mcp::roots;
use crate::util::json::JsonText;
use crate::util::{blocking, text};

pub struct Gateway {
    router: Rc<ActionRouter>,
    hosts: Rc<HostMemories>,
}

pub struct GatewayRequest<'a> {
    pub session: &'a ClientSession,
    pub context: RequestContext,
    pub peer: Rc<dyn ClientPeer>,
}

impl Gateway {
    pub fn new(router: Rc<ActionRouter>, hosts: Rc<HostMemories>) -> Self {
        Self { router, hosts }
    }

    /// Describes the gateway, and names the servers behind it. It starts none of them.
    pub async fn server_info(&self, context: RequestContext) -> ServerInfo {
        let servers = self.router.known_servers(context).await;
        let purpose = |known: &KnownServer| {
            summary::purpose(known.server.description.as_deref(), known.catalog.as_deref())
        };
        let purposes: Vec<_> = servers.iter().map(|known| (known.name.as_str(), purpose(known))).collect();
        ServerInfo {
            info: json!({"name": "mcp-on-demand", "version": api::version()}),
            capabilities: json!({"tools": {}}),
            instructions: Some(instructions::instructions(&purposes)),
            ..ServerInfo::default()
        }
    }

    pub async fn list_tools(&self, mut request: GatewayRequest<'_>) -> JsonText {
        // In the newer era, only a call can ask the host for anything.
        let may_ask = !request.session.is_modern;
        roots::enter_project(
            &self.hosts,
            request.session,
            &mut request.context,
            may_ask.then_some(&*request.peer),
        )
        .await;
        let servers = self.router.servers_with_direct_tools(request.context, request.peer).await;
        let mut tools = definitions::own_tools();
        if !servers.is_empty() {
            let define =
                move || direct::direct_tools(&servers).map(|tool| tool.definition()).collect::<Vec<_>>();
            tools.extend(blocking::always(define).await);
        }
        JsonText::empty_object().with_json("tools", &JsonText::array(&tools))
    }

    pub async fn call_tool(&self, mut request: GatewayRequest<'_>, mut params: Params) -> RpcResult {
        let name = params.required("name")?;
        let arguments = params.take("arguments").unwrap_or_else(JsonText::empty_object);
        let roots_notice =
            roots::enter_project(&self.hosts, request.session, &mut request.context, Some(&*request.peer))
                .await;
        let call = if calls::is_own_tool(&name) {
            blocking::if_large(arguments.size(), move || ToolCall::of_own_tool(&name, &arguments)).await
        } else {
            let (server, tool) = Box::pin(self.find_direct_tool(&request, &name)).await?;
            blocking::if_large(arguments.size(), move || ToolCall::of_direct_tool(&server, &tool, &arguments))
                .await
        };
        let call = match call {
            Ok(call) => call,
            Err(error) => return Ok(error.to_tool_result()),
        };

        let (server, lists_tools) = (call.server.clone(), call.lists_tools);
        let mut response = call.dispatch(&self.router, request.context.clone(), &request.peer).await;
        response.notices.extend(roots_notice);
        if let Some(server) =
            server.as_deref().filter(|server| lists_tools || self.is_first_use(request.session, server))
        {
            Box::pin(self.add_instructions(request, server, &mut response)).await;
        }
        Ok(blocking::if_large(response.size(), move || calls::to_tool_result(response, server)).await)
    }

    /// Returns the server and the tool that the gateway lists as `name`.
    async fn find_direct_tool(
        &self,
        request: &GatewayRequest<'_>,
        name: &str,
    ) -> Result<(String, String), RpcError> {
        let servers =
            self.router.servers_with_direct_tools(request.context.clone(), request.peer.clone()).await;
        let Some((server, tool)) = direct::find(&servers, name) else {
            let message = format!(
                "Unknown tool: {}. A server's tools are reached through call.",
                text::printable_name(name)
            );
            return Err(RpcError::new(INVALID_PARAMS, message));
        };
        Ok((server.to_owned(), tool.to_owned()))
    }

    /// A host that cannot be told from others gets a server's instructions only with the list of its tools.
    fn is_first_use(&self, session: &ClientSession, server: &str) -> bool {
        session.has_identity && !self.hosts.of(session.requester_id).introduced_servers.contains(server)
    }

    async fn add_instructions(&self, request: GatewayRequest<'_>, server: &str, response: &mut Response) {
        let Some(instructions) = self.router.server_instructions(server, request.context).await else {
            return;
        };
        if request.session.has_identity {
            self.hosts.of(request.session.requester_id).introduced_servers.insert(server.to_owned());
        }
        if !instructions.is_empty() {
            let text =
                format!("Instructions of the server {}:\n{instructions}", text::printable_name(server));
            response.media.push(JsonText::empty_object().with("type", &"text").with("text", &text));
        }
    }
}
