//! How the daemon is doing: for Prometheus, for the status page, and for the table that `status` prints.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::{ActionContext, DaemonState};
use crate::api::overview::{Minute, Overview, RecentCall, ServerOverview, ToolOverview};
use crate::api::{
    self, Response, Role, SandboxGrants, SandboxStatus, ServerHealth, SessionDetail, SessionState, WORKFLOWS,
};
use crate::catalog::Catalog;
use crate::config::Server;
use crate::config::servers::Unusable;
use crate::render::summary;
use crate::session::Status;
use crate::telemetry::metrics::{ServerSnapshot, history};
use crate::util::{blocking, clock, json, text};
use crate::{auth, process};

const RECENT_CALLS: usize = 50;
const MAX_TOOL_DESCRIPTION: usize = 500;
/// A server with several sessions is shown in the first of these states that any of them has.
const STATES_WORST_FIRST: [SessionState; 5] = [
    SessionState::Failed,
    SessionState::Backoff,
    SessionState::Starting,
    SessionState::Ready,
    SessionState::Stopping,
];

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
        if is_running || status.server.is_demo() {
            let snapshot = snapshots.entry(status.server.name.clone()).or_default();
            snapshot.states.extend(is_running.then_some(status.detail.state));
            snapshot.memory += memory;
        }
    }
    let (metrics, jobs) = (deps.shared.metrics.clone(), daemon.jobs.running_count());
    blocking::always(move || metrics.render(&snapshots, &[WORKFLOWS], config_errors, jobs)).await
}

pub async fn overview(context: &ActionContext, with_tools: bool) -> Response {
    let (principal, metrics) = (context.principal(), &context.shared().metrics);
    let health = server_health(context).await;
    let describe_servers = move || {
        let describe = |(health, catalog): (ServerHealth, Option<Arc<Catalog>>)| ServerOverview {
            health,
            tools: with_tools.then(|| catalog.as_deref().map(tool_overviews).unwrap_or_default()),
        };
        health.into_iter().map(describe).collect()
    };
    let servers = blocking::if_large(if with_tools { usize::MAX } else { 0 }, describe_servers).await;

    let caller = principal.unique_name();
    let history = metrics.history.lock();
    let is_visible = |call: &&history::RecentCall| {
        principal.may_use(&call.server) && (principal.role >= Role::Admin || call.caller == caller)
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
        now: history::now(),
        caller: caller.clone(),
        role: principal.role,
        tokens_saved: metrics.tokens_saved(),
        problems: context.config_problems(),
        servers,
        recent: recent.collect(),
        history: minutes.filter(|minute| minute.traffic.calls > 0).collect(),
    })
}

/// Returns the health of every server that the caller may use, with its catalog if that is cached. It starts none.
pub async fn server_health(context: &ActionContext) -> Vec<(ServerHealth, Option<Arc<Catalog>>)> {
    let statuses = context.sessions().await;
    let mut sessions_by_name = HashMap::<_, Vec<_>>::new();
    for (status, memory) in statuses.iter().zip(measure_memory(&statuses).await) {
        sessions_by_name.entry(status.detail.name.as_str()).or_default().push((&status.detail, memory));
    }
    let mut entries = context.servers().unwrap_or_default();
    for status in statuses.iter().filter(|status| status.detail.state != SessionState::Stopped) {
        entries
            .entry(status.detail.name.clone())
            .or_insert_with(|| Ok(context.call.deps.limit_tools(context.principal(), status.server.clone())));
    }
    let (_, traffic) = context.shared().metrics.history.lock().totals(|_| true);

    let mut all = Vec::new();
    for (name, entry) in entries {
        let sessions = sessions_by_name.remove(name.as_str()).unwrap_or_default();
        let details = || sessions.iter().map(|(detail, _)| *detail);
        let server = entry.as_ref().ok();
        let catalog = match server {
            Some(server) => context.shared().catalogs.get_visible(server).await,
            None => None,
        };
        let unapproved_changes = match server {
            Some(server) => context.shared().catalogs.screen.pending_count(server).await,
            None => 0,
        };
        let worst_state = STATES_WORST_FIRST.into_iter().find(|state| details().any(|it| it.state == *state));
        let worth_showing =
            details().filter(|it| it.state != SessionState::Stopped || it.last_error.is_some());
        let health = ServerHealth {
            name,
            description: summary::purpose(
                server.and_then(|it| it.description.as_deref()),
                catalog.as_deref(),
            ),
            state: worst_state.unwrap_or(SessionState::Stopped),
            disabled: entry.as_ref().is_err_and(Unusable::is_disabled),
            problem: entry.as_ref().err().filter(|it| !it.is_disabled()).map(ToString::to_string),
            tool_count: catalog.as_ref().map(|catalog| catalog.tools().len()),
            unapproved_changes,
            holds_changes: server.is_some_and(|it| it.holds_changes()),
            traffic: server
                .and_then(|it| traffic.get(&it.name))
                .map(|totals| totals.traffic())
                .unwrap_or_default(),
            memory_bytes: sessions.iter().map(|(_, memory)| memory).sum(),
            restarts: details().map(|detail| detail.restarts).sum(),
            may_operate: server.is_some_and(|it| auth::authorize_operating(context.principal(), it).is_ok()),
            sandbox: server.and_then(|it| sandbox_status(it, context.principal().role)),
            sessions: worth_showing.map(|detail| redact_for(context.principal().role, detail)).collect(),
        };
        all.push((health, catalog));
    }
    all
}

/// Returns `None` if the server has no sandbox.
pub fn sandbox_status(server: &Server, role: Role) -> Option<SandboxStatus> {
    let sandbox = server.launch.sandbox.as_ref()?;
    let grants = (role >= Role::Admin).then(|| SandboxGrants {
        read: sandbox.read.clone(),
        write: sandbox.write.clone(),
        network: sandbox.network.iter().map(ToString::to_string).collect(),
    });
    Some(SandboxStatus { grants })
}

/// A session's stderr is part of its log, so it takes the same role to read.
fn redact_for(role: Role, detail: &SessionDetail) -> SessionDetail {
    let needed = if detail.caller.is_some() { Role::Caller } else { Role::Admin };
    SessionDetail { stderr: detail.stderr.clone().filter(|_| role >= needed), ..detail.clone() }
}

fn tool_overviews(catalog: &Catalog) -> Vec<ToolOverview> {
    let mut tools = Vec::new();
    for tool in catalog.tools() {
        let members = json::members(tool.json).unwrap_or_default();
        let description = json::member::<String>(&members, "description").unwrap_or_default();
        let description = text::truncate(&description, MAX_TOOL_DESCRIPTION);
        tools.push(ToolOverview { name: tool.name.to_owned(), description: description.into_owned() });
    }
    tools
}

/// Returns the memory of each session's processes. It adds their CPU time to the metrics too.
async fn measure_memory(statuses: &[Status]) -> Vec<u64> {
    let anchors = statuses.iter().map(|status| status.tree.as_ref().map(|tree| tree.anchor));
    let usages = process::usage::measure_trees(anchors.collect()).await;
    for (status, usage) in statuses.iter().zip(&usages) {
        if let Some(tree) = &status.tree {
            tree.cpu.read(usage.cpu);
        }
    }
    usages.iter().map(|usage| usage.memory).collect()
}
