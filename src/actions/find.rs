//! The actions that find tools: `servers`, `tools`, `describe`, `search` and `skill`. They answer from the cached
//! catalogs, and count the tokens of every definition that they deliver.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::context::{ActionContext, lines_or};
use super::discovery::DiscoveredServer;
use super::search_indexes::View;
use super::searchable::{self, discover};
use crate::api::{Error, Format, Response, Search, SearchMatch, ServerSummary, Skill, WORKFLOWS, data};
use crate::call::find_tool;
use crate::catalog::search::Index;
use crate::catalog::{Catalog, Tool};
use crate::config::Server;
use crate::render::{signature, skill, summary};
use crate::util::json::JsonText;
use crate::util::{compute, text};
use crate::workflow::{Workflows, means_workflows};

pub async fn servers(context: &ActionContext) -> Result<Response, Error> {
    let (discovered, _) = discover(context).await?;
    let problems = context.call.caller.project_problems();
    context.call.history.add_notices(problems);
    let sessions = context.sessions().await;
    let states: HashMap<_, _> =
        sessions.iter().map(|it| (it.server.session_key(), it.detail.state)).collect();
    let summarize = |(name, server): (String, DiscoveredServer)| ServerSummary {
        name,
        state: server
            .entry
            .as_ref()
            .ok()
            .and_then(|it| states.get(&it.session_key()).copied())
            .unwrap_or_default(),
        disabled: server.is_disabled(),
        tool_count: server.catalog.as_ref().ok().map(|catalog| catalog.tools().len()),
        description: summary::purpose(server.description(), server.catalog.as_deref().ok()),
        problem: server.catalog.clone().err().filter(|_| !server.is_disabled()),
    };
    let servers: Vec<_> = discovered.into_iter().map(summarize).collect();
    let text = lines_or(&servers, "");
    Ok(context.respond(&data::Servers { servers }, text))
}

pub async fn tools(context: &ActionContext, name: &str) -> Result<Response, Error> {
    let (server, catalog) = server_or_workflows(context, name).await?;
    context.mention_changes(&server, &catalog);
    Ok(tool_list(context, name, &server, catalog).await)
}

pub async fn workflows(context: &ActionContext) -> Response {
    let workflows = context.workflows().await;
    context.call.history.add_notices(workflows.problems());
    if workflows.is_empty() {
        context.add_notice(format!("Workflows are files in {}.", context.daemon.home.workflows().display()));
    }
    tool_list(context, WORKFLOWS, &Workflows::server(), workflows.catalog.clone()).await
}

pub async fn describe(context: &ActionContext, name: &str, tool: &str) -> Result<Response, Error> {
    let (server, catalog) = server_or_workflows(context, name).await?;
    let tool = find_tool(&server, &catalog, tool)?;
    context.call.history.add_notices(context.shared().catalogs.screen.take_notice(&server));
    Ok(match context.format {
        Format::Json => {
            let definition = JsonText::trusted(deliver(context, &server.name, tool.json.to_owned()));
            Response::of(&data::ServerName { mcp_name: name.to_owned() }).with_json("tool", &definition)
        }
        Format::Text => {
            let is_for_host = context.is_for_host();
            let describe = move |tool: Tool| {
                let mark = read_only_mark(is_for_host, tool).trim_start();
                [signature::describe(tool).as_str(), mark].join("\n").trim_end().to_owned()
            };
            let description = tool.analyze(tool.json.len() * signature::COST_FACTOR, describe).await;
            Response::text(deliver(context, &server.name, description))
        }
    })
}

pub async fn search(context: &ActionContext, search: Search) -> Result<Response, Error> {
    let (view, index) = searchable_tools(context).await?;
    let similarities = similarities(context, &index, &search.query).await;
    let is_for_host = context.is_for_host();
    let matches = compute::if_large(index.size(), move || {
        summarized_matches(&index, &search, &similarities, is_for_host)
    })
    .await;
    for found in &matches {
        let credited = view.qualified_name(&found.mcp_name);
        context.shared().savings.delivered(credited, found.summary.as_str().into());
    }
    let list_servers = how_to_list_servers(context);
    let lines =
        matches.iter().map(|found| format!("{} {}", text::shell_quote(&found.mcp_name), found.summary));
    let text =
        lines_or(lines, &format!("No tool matches. Try other words. {list_servers} to list the servers."));
    Ok(context.respond(&data::Matches { matches }, text))
}

/// Says how similar each tool is to the query. The list is empty if only words can be matched.
pub async fn similarities(context: &ActionContext, index: &Arc<Index>, query: &str) -> Vec<f32> {
    context.daemon.embeddings.similarities(index, query).await.unwrap_or_else(|cause| {
        context.add_notice(format!("Only words were matched, because {cause}"));
        Vec::new()
    })
}

/// Returns what the caller may search and the index of it, and tells them of the servers that it lacks.
pub async fn searchable_tools(context: &ActionContext) -> Result<(Rc<View>, Arc<Index>), Error> {
    let (view, index) = searchable::view_and_index(context).await?;
    let unlisted = view.unlisted_names();
    if !unlisted.is_empty() {
        let names = text::printable_name(&unlisted.join(", "));
        context.add_notice(format!(
            "Not searched: {names}. {} to see each server's error.",
            how_to_list_servers(context)
        ));
    }
    Ok((view, index))
}

fn how_to_list_servers(context: &ActionContext) -> &'static str {
    if context.is_for_host() { "Call search without a query" } else { "Run `mcp-on-demand servers`" }
}

pub async fn skill(context: &ActionContext, wanted: Skill) -> Result<Response, Error> {
    let mut purpose = None;
    if let Some(name) = &wanted.server {
        let server = context.call.resolve(name)?;
        let catalog = catalog(context, &server).await?;
        purpose = Some(summary::purpose(server.description.as_deref(), Some(&catalog)));
    }
    let skill = skill::skill(wanted.server.as_deref().zip(purpose.as_deref()), wanted.command);
    Ok(Response { text: Some(skill.content), ..Response::of(&data::SkillName { name: skill.name }) })
}

/// Returns the definitions of all tools, as the server wrote them.
pub fn whole_list(context: &ActionContext, server: &Server, catalog: &Catalog) -> JsonText {
    context.shared().savings.delivered(&server.name, catalog.json().clone());
    JsonText::trusted(catalog.json().to_string())
}

/// Returns one line for each tool.
pub async fn lean_list(context: &ActionContext, server: &Server, catalog: Arc<Catalog>) -> String {
    let is_for_host = context.is_for_host();
    let line = move |tool: Tool| summary::tool_for_list(tool) + read_only_mark(is_for_host, tool);
    let list = compute::turn().await.run(move || lines_or(catalog.tools().map(line), "")).await;
    if list.is_empty() { "No tools".to_owned() } else { deliver(context, &server.name, list) }
}

async fn tool_list(context: &ActionContext, name: &str, server: &Server, catalog: Arc<Catalog>) -> Response {
    match context.format {
        Format::Json => {
            let data = data::ToolList {
                mcp_name: name.to_owned(),
                instructions: catalog.server_info.instructions.clone(),
            };
            Response::of(&data).with_json("tools", &whole_list(context, server, &catalog))
        }
        Format::Text => Response::text(lean_list(context, server, catalog).await),
    }
}

async fn server_or_workflows(
    context: &ActionContext,
    name: &str,
) -> Result<(Arc<Server>, Arc<Catalog>), Error> {
    match context.call.resolve(name) {
        Ok(server) => Ok((server.clone(), catalog(context, &server).await?)),
        Err(error) if means_workflows(name, &error) => {
            let workflows = context.workflows().await;
            context.call.history.add_notices(workflows.problems());
            Ok((Workflows::server(), workflows.catalog.clone()))
        }
        Err(error) => Err(error),
    }
}

/// Returns the tools that the policy shows. A server that is not in the cache runs just long enough to be asked.
async fn catalog(context: &ActionContext, server: &Arc<Server>) -> Result<Arc<Catalog>, Error> {
    let catalogs = &context.shared().catalogs;
    let all_tools = match catalogs.get(server).await {
        Some(cached) => cached,
        None => context.probe(server).await?.last_catalog(),
    };
    Ok(catalogs.visible(server, all_tools))
}

fn summarized_matches(
    index: &Index,
    search: &Search,
    similarities: &[f32],
    is_for_host: bool,
) -> Vec<SearchMatch> {
    let summarize = |(server, tool): (&str, Tool)| SearchMatch {
        mcp_name: server.to_owned(),
        tool_name: tool.name.to_owned(),
        summary: summary::tool_for_search(tool) + read_only_mark(is_for_host, tool),
    };
    index.search(&search.query, similarities, search.limit.get()).into_iter().map(summarize).collect()
}

/// Tells a host's model that it may use `call_readonly` for this tool.
fn read_only_mark(is_for_host: bool, tool: Tool) -> &'static str {
    if is_for_host && tool.is_read_only() { " [read-only]" } else { "" }
}

/// Counts `definition` as delivered to the model, and returns it.
fn deliver(context: &ActionContext, server: &str, definition: String) -> String {
    context.shared().savings.delivered(server, definition.as_str().into());
    definition
}
