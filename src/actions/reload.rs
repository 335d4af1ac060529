//! Applies the settings to the running daemon, for the `reload` action and for SIGHUP.

use std::sync::Arc;

use super::context::{ActionContext, DaemonState};
use crate::api::{Check, Code, Error, Reloaded, Response};
use crate::auth::{self, Permission};
use crate::config::{CheckedSettings, Settings, SettingsChange, SettingsSource, grants};
use crate::util::{blocking, clock};

pub async fn reload(context: &ActionContext) -> Result<Response, Error> {
    let reloaded = reload_and_log(&context.daemon, &context.principal().unique_name()).await?;
    Ok(context.respond(&reloaded, reloaded.to_string()))
}

/// `requester` is the name of the caller or the signal that asked for the reload.
pub async fn reload_and_log(daemon: &DaemonState, requester: &str) -> Result<Reloaded, Error> {
    let outcome = reload_settings(daemon).await;
    match &outcome {
        Ok(reloaded) => {
            tracing::info!(requester, "{}", reloaded.summary());
            for line in reloaded.caveats() {
                tracing::warn!("{line}");
            }
        }
        Err(error) => tracing::error!(requester, "{}", error.message.replace('\n', " ")),
    }
    outcome
}

async fn reload_settings(daemon: &DaemonState) -> Result<Reloaded, Error> {
    let deps = &daemon.deps;
    let reloading = daemon.reloading.write().await;
    let CheckedSettings { settings: loaded, mut warnings } =
        read(daemon, SettingsSource::check_settings_and_servers).await.map_err(|error| Error {
            message: format!("{} Nothing was reloaded.", error.message),
            ..error
        })?;
    let SettingsChange { settings, applied, needs_restart } =
        SettingsChange::between(&deps.settings(), &loaded);
    apply(daemon, Arc::new(settings));
    drop(reloading);

    // The servers' entries take their defaults from the settings, so they are read again, and the sessions are told.
    deps.reload_config(None).await;
    let projects = deps.shared.servers.lock().project_roots();
    for root in projects {
        // A project's disk may hang, and its callers read its files anyway, so the reply does not wait for this.
        let deps = deps.clone();
        actix::spawn(async move { deps.reload_config(Some(&root)).await });
    }
    warnings.extend(deps.shared.servers.lock().problems());
    warnings.extend(grants::unknown_servers(&loaded.callers, &deps.server_names()));
    Ok(Reloaded { applied, needs_restart, overridden: loaded.overridden, warnings })
}

/// This never waits, so no request sees some of the new settings without the others.
fn apply(daemon: &DaemonState, settings: Arc<Settings>) {
    let shared = &daemon.deps.shared;
    shared.logs.set_level(settings.log_level);
    shared.servers.lock().set_settings(settings.clone());
    daemon.jobs.set_limits(&settings);
    daemon.open_calls.set_limits(&settings);
    daemon.embeddings.set_search_timeout(settings.embedding_timeout.0);
    shared.settings.replace(settings);
}

/// Returns the checks of the settings for `doctor`: their mistakes, and the edits that are not yet in effect.
pub async fn check_settings(context: &ActionContext) -> Vec<Check> {
    // The settings name every caller, and only those who may reload them can act on these checks.
    if auth::authorize(context.principal(), Permission::Reload).is_err() {
        return Vec::new();
    }
    let CheckedSettings { settings, warnings } =
        match read(&context.daemon, SettingsSource::check_settings).await {
            Ok(checked) => checked,
            Err(error) => return vec![Check::fail("settings", error.message)],
        };
    let SettingsChange { mut applied, needs_restart, .. } =
        SettingsChange::between(context.settings(), &settings);
    applied.retain(|name| !Settings::FOLLOWED_WITHOUT_RELOAD.contains(name));
    let mut messages = warnings;
    messages.extend(grants::unknown_servers(&settings.callers, &context.call.deps.server_names()));
    if !applied.is_empty() {
        messages.push(format!("Not yet applied: {}. Run: mcp-on-demand reload", applied.join(", ")));
    }
    if !needs_restart.is_empty() {
        messages.push(format!("Restart the daemon to apply: {}", needs_restart.join(", ")));
    }
    messages.into_iter().map(|message| Check::warn("settings", message)).collect()
}

/// Runs `check` off the serving thread.
async fn read(
    daemon: &DaemonState,
    check: fn(&SettingsSource) -> Result<CheckedSettings, Error>,
) -> Result<CheckedSettings, Error> {
    let path = daemon.home.settings();
    let source = daemon.settings_source.clone();
    blocking::on_disk(&path, move || check(&source)).await.unwrap_or_else(|| {
        let timeout = clock::show(blocking::DISK_TIMEOUT);
        Err(Code::BadConfig
            .error(format!("Cannot read {} within {timeout}. Check its disk.", path.display())))
    })
}
