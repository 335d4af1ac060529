//! The health of each server and its sessions, for the status page and for the table that `status` prints.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::context::ActionContext;
use crate::api::{
    self, Principal, Role, SandboxDenial, SandboxGrants, SandboxStatus, ServerHealth, SessionDetail,
    SessionHealth, SessionState, TokensSaved, Traffic, WORKFLOWS,
};
use crate::catalog::Catalog;
use crate::config::servers::Unusable;
use crate::config::{PlacedEntry, Server, Tenant};
use crate::render::summary;
use crate::session::Status;
use crate::telemetry::metrics::history::{RecentDenial, Totals};
use crate::util::clock;
use crate::{auth, process};

const MAX_DENIALS: usize = 20;
const MAX_HELD_NAMES: usize = 20;
/// A server with several sessions is shown in the first of these states that any of them has.
const STATES_WORST_FIRST: [SessionState; 5] = [
    SessionState::Failed,
    SessionState::Backoff,
    SessionState::Starting,
    SessionState::Ready,
    SessionState::Stopping,
];

/// Returns the entries that the caller may see in any project, each as it applies to that caller.
pub fn visible_entries(context: &ActionContext) -> Vec<PlacedEntry> {
    let mut entries = context.shared().servers.lock().all_with_projects(context.call.caller.cwd.as_deref());
    entries.retain(|it| {
        context.principal().may_use(&it.name) && (it.project.is_none() || context.may_see_projects())
    });
    let tenant = context.call.caller.tenant();
    for PlacedEntry { project, entry, .. } in &mut entries {
        if let Ok(server) = entry {
            let directory = project.clone().or_else(|| tenant.directory.clone());
            let for_tenant = server.clone().for_tenant(&Tenant { directory, ..tenant.clone() });
            *server = context.call.deps.limit_tools(context.principal(), for_tenant);
        }
    }
    entries
}

/// Returns the health of every server that the caller may see, with its catalog if that is cached. It starts none.
pub async fn server_health(context: &ActionContext) -> Vec<(ServerHealth, Option<Arc<Catalog>>)> {
    let statuses = context.sessions_of_all_projects().await;
    let mut sessions_by_id = HashMap::<_, Vec<_>>::new();
    for (status, memory) in statuses.iter().zip(measure_memory(&statuses).await) {
        let sessions = sessions_by_id.entry(status.server.name.as_str()).or_default();
        sessions.push(session_health(context, status, memory));
    }
    let mut entries = visible_entries(context);
    let configured_count = entries.len();
    let mut ids: HashSet<_> = entries.iter().map(|entry| entry.id.clone()).collect();
    // The demo, and a removed server that is finishing its calls, run without an entry.
    for Status { server, detail, .. } in &statuses {
        if detail.state != SessionState::Stopped && ids.insert(server.name.clone()) {
            let (id, name, project) = (server.name.clone(), detail.name.clone(), server.project.clone());
            let entry = Ok(context.call.deps.limit_tools(context.principal(), server.clone()));
            entries.push(PlacedEntry { id, name, project, entry });
        }
    }
    let (_, totals) = context.shared().metrics.history.lock().totals(|_| true);

    let mut all = Vec::new();
    for (index, placed) in entries.into_iter().enumerate() {
        let sessions = sessions_by_id.remove(placed.id.as_str()).unwrap_or_default();
        let traffic = totals.get(&placed.id).map(Totals::traffic).unwrap_or_default();
        let (mut health, catalog) = health_of(context, placed, sessions, traffic).await;
        if index >= configured_count {
            health.session_id = None;
        }
        all.push((health, catalog));
    }
    all
}

async fn health_of(
    context: &ActionContext,
    PlacedEntry { id, name, project, entry }: PlacedEntry,
    mut sessions: Vec<SessionHealth>,
    traffic: Traffic,
) -> (ServerHealth, Option<Arc<Catalog>>) {
    let (principal, shared) = (context.principal(), context.shared());
    let server = entry.as_ref().ok();
    let (catalog, unapproved_changes) = match server {
        Some(server) => {
            (shared.catalogs.get_visible(server).await, shared.catalogs.screen.pending_count(server).await)
        }
        None => (None, 0),
    };
    let restarts = sessions.iter().map(|session| session.detail.restarts).sum();
    sessions.retain(|it| it.detail.state != SessionState::Stopped || it.detail.last_error.is_some());
    let worst_state =
        STATES_WORST_FIRST.into_iter().find(|state| sessions.iter().any(|it| it.detail.state == *state));
    // A guest has no directory, and so cannot name a project's server.
    let nameable = server.filter(|_| project.is_none() || principal.guest_name().is_none());
    let latest_failures = shared.metrics.history.lock().latest_failures(&id);
    let health = ServerHealth {
        id,
        name,
        project: project.map(|root| root.display().to_string()),
        description: summary::purpose(server.and_then(|it| it.description.as_deref()), catalog.as_deref()),
        state: worst_state.unwrap_or(SessionState::Stopped),
        disabled: entry.as_ref().is_err_and(Unusable::is_disabled),
        problem: entry.as_ref().err().filter(|it| !it.is_disabled()).map(ToString::to_string),
        refuses_calls: server.is_some_and(|it| it.check_config().is_err()),
        tool_count: catalog.as_ref().map(|catalog| catalog.tools().len()),
        unapproved_changes,
        holds_changes: server.is_some_and(|it| it.holds_changes()),
        held_tools: catalog.as_deref().map(|it| held_tools(it, principal)).unwrap_or_default(),
        traffic,
        latest_failures,
        memory_bytes: sessions.iter().map(|session| session.memory_bytes).sum(),
        restarts,
        may_operate: nameable.is_some_and(|it| auth::authorize_operating(principal, it).is_ok()),
        sandbox: server.and_then(|it| sandbox_status(it, principal.role)),
        denials: server.map(|it| denials(context, it)).unwrap_or_default(),
        session_id: nameable.map(|it| it.session_key()),
        sessions,
    };
    (health, catalog)
}

fn session_health(context: &ActionContext, status: &Status, memory_bytes: u64) -> SessionHealth {
    let (principal, detail) = (context.principal(), &status.detail);
    let may_operate = auth::authorize_operating(principal, &status.server).is_ok();
    SessionHealth {
        id: status.server.session_key(),
        // A session's stderr is part of its log, so it takes the same role to read.
        detail: SessionDetail { stderr: detail.stderr.clone().filter(|_| may_operate), ..detail.clone() },
        unresolved_fault: status.unresolved_fault.map(Into::into),
        is_down: status.is_down(),
        memory_bytes,
        may_operate,
    }
}

/// A name that is not plain could carry the very text that is held.
fn held_tools(catalog: &Catalog, reader: &Principal) -> Vec<String> {
    let shown =
        catalog.held_names().filter(|name| reader.is_admin_of_all_tools() && api::is_plain_name(name));
    shown.take(MAX_HELD_NAMES).map(str::to_owned).collect()
}

/// A denial shows what a session tried to reach, so it takes the same role as that session's log.
fn denials(context: &ActionContext, server: &Server) -> Vec<SandboxDenial> {
    let principal = context.principal();
    let is_visible = |denial: &&RecentDenial| {
        let is_own = denial.caller.as_deref() == principal.guest_name();
        principal.role >= if is_own { Role::Caller } else { Role::Admin }
    };
    let history = context.shared().metrics.history.lock();
    let visible = history.denials_of(&server.name, &server.fingerprint).filter(is_visible);
    let describe = |denial: &RecentDenial| SandboxDenial {
        time: clock::format_rfc3339(denial.time),
        refusal: denial.refusal.clone(),
        command: denial.command.clone(),
        caller: denial.caller.clone(),
    };
    visible.take(MAX_DENIALS).map(describe).collect()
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

/// Whether `/metrics` has series for this session's server, even if the config has no entry for it.
pub fn keeps_series(status: &Status) -> bool {
    status.detail.state != SessionState::Stopped || status.server.is_demo()
}

/// Sums the savings of the servers that `/metrics` has series for, as far as the caller may use them.
pub async fn tokens_saved(context: &ActionContext) -> TokensSaved {
    context.shared().savings.count_now();
    let statuses = context.call.deps.sessions.statuses().await;
    let configured = context.shared().servers.lock().all_known_servers();
    let running = statuses.iter().filter(|status| keeps_series(status)).map(|status| &status.server);
    let names: HashSet<_> =
        configured.iter().chain(running).map(|server| server.name.as_str()).chain([WORKFLOWS]).collect();
    context
        .shared()
        .metrics
        .tokens_saved(|server| names.contains(server) && context.principal().may_use(server))
}

/// Returns the memory of each session's processes. It adds their CPU time to the metrics too.
pub async fn measure_memory(statuses: &[Status]) -> Vec<u64> {
    let anchors = statuses.iter().map(|status| status.tree.as_ref().map(|tree| tree.anchor));
    let usages = process::usage::measure_trees(anchors.collect()).await;
    for (status, usage) in statuses.iter().zip(&usages) {
        if let Some(tree) = &status.tree {
            tree.cpu.read(usage.cpu);
        }
    }
    usages.iter().map(|usage| usage.memory).collect()
}
