//! How the daemon is doing, for Prometheus and for the status page.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::context::{ActionContext, DaemonState};
use super::find;
use super::health::{self, measure_memory};
use crate::api::overview::{Matches, Minute, Overview, RecentCall, ServerOverview, ToolMatch, ToolOverview};
use crate::api::{self, Response, ServerHealth, SessionState, WORKFLOWS};
use crate::catalog::search::Source;
use crate::catalog::{Catalog, Tool};
use crate::telemetry::metrics::{ServerSnapshot, history};
use crate::util::{blocking, clock, compute, json, text};
use crate::workflow::Workflows;

const RECENT_CALLS: usize = 50;
const MAX_TOOL_DESCRIPTION: usize = 500;
const MAX_MATCHES: usize = 50;
/// Each overview checks the files of this many trusted projects. Any other is read when a caller is in it.
const MAX_CHECKED_PROJECTS: usize = 100;
/// How long an overview waits for the files of projects. A slow disk's projects appear in a later overview.
const PROJECT_WAIT: Duration = Duration::from_millis(500);

/// Renders the metrics. It sends no message to a session, so none can hold it up.
pub async fn metrics(daemon: &DaemonState) -> prometheus::Result<String> {
    let deps = &daemon.deps;
    deps.reload_config(None).await;
    let configured = deps.shared.servers.lock().all_known_servers();
    let config_errors = deps.shared.servers.lock().error_count();
    let mut snapshots = HashMap::new();
    for server in configured {
        let memory_limit = server.supervision.memory_limit.map(|limit| limit.0);
        let has_sandbox = server.launch.sandbox.is_some();
        let held_definitions =
            if server.holds_changes() { deps.shared.catalogs.screen.pending_count(&server).await } else { 0 };
        snapshots.insert(
            server.name.clone(),
            ServerSnapshot { memory_limit, has_sandbox, held_definitions, ..ServerSnapshot::default() },
        );
    }
    let statuses = deps.sessions.statuses().await;
    for (status, memory) in statuses.iter().zip(measure_memory(&statuses).await) {
        let is_running = status.detail.state != SessionState::Stopped;
        if health::keeps_series(status) || snapshots.contains_key(&status.server.name) {
            let snapshot = snapshots.entry(status.server.name.clone()).or_default();
            snapshot.states.extend(is_running.then_some(status.detail.state));
            snapshot.down_count += usize::from(status.is_down());
            snapshot.memory += memory;
        }
    }
    let (metrics, jobs) = (deps.shared.metrics.clone(), daemon.jobs.running_count());
    blocking::always(move || metrics.render(&snapshots, &[WORKFLOWS], config_errors, jobs)).await
}

pub async fn overview(context: &ActionContext, with_tools: bool) -> Response {
    let (principal, metrics) = (context.principal(), &context.shared().metrics);
    reload_projects(context).await;
    let health = health::server_health(context).await;
    let describe_servers = move || {
        let describe = |(health, catalog): (ServerHealth, Option<Arc<Catalog>>)| ServerOverview {
            health,
            tools: with_tools.then(|| catalog.iter().flat_map(|it| it.tools()).map(tool_overview).collect()),
        };
        health.into_iter().map(describe).collect()
    };
    let servers = blocking::if_large(if with_tools { usize::MAX } else { 0 }, describe_servers).await;
    let tokens_saved = health::tokens_saved(context).await;
    let mut questions = context.call.deps.open_questions.visible_to(principal);
    questions.retain(|question| principal.may_use(&question.server));
    let problems = problems(context);

    let caller = principal.unique_name();
    let history = metrics.history.lock();
    let is_visible = |call: &&history::RecentCall| {
        principal.may_use(&call.server) && (principal.is_admin_of_all_tools() || call.caller == caller)
    };
    let recent = history.recent.iter().filter(is_visible).take(RECENT_CALLS).map(|call| RecentCall {
        time: clock::format_rfc3339(call.time),
        caller: call.caller.clone(),
        server: call.server.clone(),
        tool: call.tool.clone(),
        outcome: call.outcome,
        duration_ms: call.duration.as_micros() as f64 / 1000.0,
    });
    let (by_minute, _) = history.totals(|server| principal.may_use(server));
    let minutes = by_minute.into_iter().map(|(time, totals)| Minute {
        traffic: totals.traffic(),
        time,
        tokens_saved: totals.tokens_saved,
    });
    Response::of(&Overview {
        version: api::version(),
        uptime: context.daemon.started.elapsed().as_secs(),
        now: clock::unix_seconds(),
        caller: caller.clone(),
        role: principal.role,
        tokens_saved,
        problems,
        servers,
        questions,
        recent: recent.collect(),
        history: minutes.filter(|minute| minute.traffic.calls > 0).collect(),
    })
}

/// Ranks tools as the `search` action does, but only those that are cached, so that no server is started. No model
/// reads the matches, so they do not count as delivered.
pub async fn search(context: &ActionContext, query: String) -> Response {
    let mut sources = Vec::new();
    let mut ids_by_name = HashMap::new();
    let entries = health::visible_entries(context);
    let own_names: HashSet<_> = entries.iter().filter(|it| it.project.is_none()).map(|it| &it.name).collect();
    for placed in &entries {
        let Ok(server) = &placed.entry else { continue };
        let Some(catalog) = context.shared().catalogs.get_visible(server).await else { continue };
        // The name is among the words that are matched, so the suffix of a project is left out where that is possible.
        let is_taken = own_names.contains(&placed.name) || ids_by_name.contains_key(&placed.name);
        let name = if is_taken { &placed.id } else { &placed.name };
        ids_by_name.insert(name.clone(), placed.id.clone());
        sources.push(Source { server: name.clone(), description: server.description.clone(), catalog });
    }
    let workflows = context.workflows().await;
    if !workflows.is_empty() && !ids_by_name.contains_key(WORKFLOWS) {
        let description = Workflows::server().description.clone();
        sources.push(Source {
            server: WORKFLOWS.to_owned(),
            description,
            catalog: workflows.catalog.clone(),
        });
    }
    let index = context.daemon.search_indexes.of_sources(sources, context.settings()).await;
    let similarities = find::similarities(context, &index, &query).await;
    let matches = compute::if_large(index.size(), move || {
        let describe = |(name, tool): (&str, Tool)| ToolMatch {
            server: ids_by_name.get(name).map_or(name, String::as_str).to_owned(),
            tool: tool_overview(tool),
        };
        index.search(&query, &similarities, MAX_MATCHES).into_iter().map(describe).collect()
    });
    Response::of(&Matches { matches: matches.await })
}

/// Brings the trusted projects up to date. A request reads only those around its directory, and the page has none.
async fn reload_projects(context: &ActionContext) {
    if !context.may_see_projects() {
        return;
    }
    let deps = context.call.deps.clone();
    let reload = actix::spawn(async move {
        // The list of trusted projects is checked only for a request with a directory, and no project has this one.
        deps.reload_config(Some(Path::new(""))).await;
        let roots = deps.shared.servers.lock().trusted_roots(MAX_CHECKED_PROJECTS);
        for root in roots {
            deps.reload_config(Some(&root)).await;
        }
    });
    clock::timeout(PROJECT_WAIT, reload).await;
}

/// A caller who cannot fix the config is told only of a mistake that leaves them without any server.
fn problems(context: &ActionContext) -> Vec<String> {
    let mut problems = context.config_problems();
    if context.may_see_projects() {
        problems.extend(context.shared().servers.lock().project_problems());
    }
    if problems.is_empty() && context.servers().is_err() {
        problems.push("The daemon cannot read its config, so no server can be used.".to_owned());
    }
    problems
}

fn tool_overview(tool: Tool) -> ToolOverview {
    let members = json::members(tool.json).unwrap_or_default();
    let description = json::member::<String>(&members, "description").unwrap_or_default();
    let description = text::truncate(&description, MAX_TOOL_DESCRIPTION).into_owned();
    ToolOverview { name: tool.name.to_owned(), description }
}
