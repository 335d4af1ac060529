//! Finds the search index of the tools that a caller may see.
//!
//! Finding out what a caller sees takes some work for each server. The outcome is therefore kept as a [`View`], and
//! serves that caller's further searches until the config, a catalog or a workflow changes.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::context::ActionContext;
use super::discovery::DiscoveredServer;
use super::search_indexes::{Versions, View, Viewer};
use crate::api::{Error, WORKFLOWS};
use crate::catalog::Catalog;
use crate::catalog::search::{Index, Source};
use crate::config::servers::Entries;
use crate::workflow::Workflows;

/// Returns what the caller may search, and the index of it.
pub async fn view_and_index(context: &ActionContext) -> Result<(Rc<View>, Arc<Index>), Error> {
    let (caller, indexes) = (&context.call.caller, &context.daemon.search_indexes);
    let viewer =
        Viewer { principal: caller.principal.clone(), tenant: caller.tenant(), cwd: caller.cwd.clone() };
    if let Some(view) = indexes.view_of(&viewer, current_versions(context))
        && still_holds(context, &view).await
        && let Some(index) = indexes.of_view(&view).await
    {
        return Ok((view, index));
    }
    let (view, index) = look_at_every_server(context, viewer).await?;
    indexes.keep_view(view.clone());
    Ok((view, index))
}

/// Returns every server that the caller may use, with the workflows as one more, and the catalog of those workflows.
pub async fn discover(
    context: &ActionContext,
) -> Result<(IndexMap<String, DiscoveredServer>, Arc<Catalog>), Error> {
    let entries = context.servers()?;
    context.mention_config_problems();
    let mut discovered = context.daemon.discovery.discover(&context.call, entries).await;
    let workflows = context.workflows().await;
    context.call.history.add_notices(workflows.problems());
    if !workflows.is_empty() {
        let as_server =
            DiscoveredServer { entry: Ok(Workflows::server()), catalog: Ok(workflows.catalog.clone()) };
        discovered.entry(WORKFLOWS.to_owned()).or_insert(as_server);
    }
    Ok((discovered, workflows.catalog.clone()))
}

fn current_versions(context: &ActionContext) -> Versions {
    let config = context.shared().servers.lock().version();
    Versions { config, catalogs: context.shared().catalogs.version() }
}

/// Renews expired lists, tries the unlisted servers and rereads the workflows, as every search must. Returns whether
/// the view still holds after that.
async fn still_holds(context: &ActionContext, view: &View) -> bool {
    context.mention_config_problems();
    let discovery = &context.daemon.discovery;
    discovery.renew_expired(&context.call, &view.expiring).await;
    let retried = discovery.discover(&context.call, view.unlisted.clone()).await;
    let workflows = context.workflows().await;
    context.call.history.add_notices(workflows.problems());
    retried.values().all(|server| server.catalog.is_err())
        && workflows.catalog == view.workflows
        && current_versions(context) == view.versions
}

async fn look_at_every_server(
    context: &ActionContext,
    viewer: Viewer,
) -> Result<(Rc<View>, Arc<Index>), Error> {
    let versions = current_versions(context);
    let (discovered, workflows) = discover(context).await?;
    let mut sources = Vec::new();
    let mut expiring = Vec::new();
    let mut unlisted = Entries::new();
    let mut qualified_names = HashMap::new();
    for (name, found) in discovered.into_iter().filter(|(_, found)| !found.is_disabled()) {
        let (Ok(server), Ok(catalog)) = (&found.entry, found.catalog) else {
            unlisted.insert(name, found.entry);
            continue;
        };
        if catalog.lifetime.is_some() {
            expiring.push(server.clone());
        }
        if server.name != name {
            qualified_names.insert(name.clone(), server.name.clone());
        }
        sources.push(Source { server: name, description: server.description.clone(), catalog });
    }
    let index = context.daemon.search_indexes.of_sources(sources, context.settings()).await;
    let view = View {
        viewer,
        versions,
        workflows,
        index: Arc::downgrade(&index),
        expiring,
        unlisted,
        qualified_names,
    };
    Ok((Rc::new(view), index))
}
