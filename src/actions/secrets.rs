//! The `secret` action. It works only on the caller's own secrets, and no reply holds a value.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::context::{ActionContext, DaemonState, lines_or};
use crate::api::{Check, Code, Error, Response, SecretCommand, SecretList, SecretSummary, SecretValue};
use crate::config::secret_store::{SecretStore, StoredSecret, StoredSecrets};
use crate::config::{Scope, Server, Tenant, grants};
use crate::util::secrets::MIN_SECRET_LENGTH;
use crate::util::{blocking, text};

pub async fn secret(context: &ActionContext, command: SecretCommand) -> Result<Response, Error> {
    match command {
        SecretCommand::Set { name, value } => set(context, name, value).await,
        SecretCommand::List => list(context).await,
        SecretCommand::Remove { name } => remove(context, name).await,
    }
}

async fn set(context: &ActionContext, name: String, value: SecretValue) -> Result<Response, Error> {
    let warning = if value.expose().len() < MIN_SECRET_LENGTH {
        Some(format!("A value of under {MIN_SECRET_LENGTH} characters is not redacted from logs and errors."))
    } else if value.expose().trim_matches([' ', '\t']) != value.expose() {
        Some("The value begins or ends with a space or a tab, which was kept.".to_owned())
    } else {
        None
    };
    let key = name.clone();
    let store = move |secrets: &mut StoredSecrets| {
        let earlier = secrets.get(&key);
        if earlier.is_some_and(|earlier| earlier.value == value.expose()) {
            return false;
        }
        let installed_with = earlier.and_then(|earlier| earlier.installed_with.clone());
        secrets.insert(key, StoredSecret::new(&value, installed_with));
        true
    };
    edit(context, &name, store).await?;
    context.call.history.add_notices(warning);
    Ok(context.respond_with_message(match servers_by_secret(context).get(&name) {
        Some(servers) => format!("Set {name}, for {}", text::printable_name(&servers.join(", "))),
        None => format!("Set {name}. A server's entry can name it as ${{secret:{name}}}"),
    }))
}

async fn remove(context: &ActionContext, name: String) -> Result<Response, Error> {
    let key = name.clone();
    if edit(context, &name, move |secrets| secrets.remove(&key).is_some()).await? {
        return Ok(context.respond_with_message(format!("Removed the secret {name}")));
    }
    let others = text::suggest_or_list(&name, read(context).await?.keys().map(String::as_str));
    Err(Code::BadRequest.error(format!("You have no secret {name}. {others}")))
}

async fn list(context: &ActionContext) -> Result<Response, Error> {
    let stored = read(context).await?;
    let servers = servers_by_secret(context);
    let names: BTreeSet<_> = stored.keys().chain(servers.keys()).collect();
    let summarize = |name: &String| SecretSummary {
        name: name.clone(),
        updated: stored.get(name).map(|secret| secret.updated.clone()),
        servers: servers.get(name).cloned().unwrap_or_default(),
    };
    let secrets: Vec<_> = names.into_iter().map(summarize).collect();
    let text = lines_or(secrets.iter().map(describe), "No secrets");
    Ok(context.respond(&SecretList { secrets }, text))
}

fn describe(secret: &SecretSummary) -> String {
    let name = text::printable_name(&secret.name);
    let state = if secret.updated.is_some() { "set" } else { "not set" };
    if secret.servers.is_empty() {
        format!("{name}: {state}")
    } else {
        format!("{name}: {state}, for {}", text::printable_name(&secret.servers.join(", ")))
    }
}

/// Returns the caller's servers, by the name of each secret that they would take from the caller.
fn servers_by_secret(context: &ActionContext) -> BTreeMap<String, Vec<String>> {
    let mut servers = BTreeMap::<_, Vec<_>>::new();
    for (name, entry) in context.servers().unwrap_or_default() {
        let Ok(server) = entry else { continue };
        if !server.may_take_secrets() {
            continue;
        }
        for secret in &server.secret_names {
            servers.entry(secret.clone()).or_default().push(name.clone());
        }
    }
    servers
}

/// Deletes all secrets of a named caller, so that a later holder of the name gets none. Returns whether there were any.
pub async fn delete_all(context: &ActionContext, caller: &str) -> Result<bool, Error> {
    let key = caller.to_owned();
    apply(context.daemon.clone(), Some(caller.to_owned()), None, move |store| store.delete_all(&key)).await
}

/// Warns the owner of a server that named callers cannot use. A named caller learns the same from the server's start.
pub async fn check(context: &ActionContext, name: &str, server: &Server) -> Option<Check> {
    if server.scope != Scope::Shared || server.secret_names.is_empty() || server.tenant.caller.is_some() {
        return None;
    }
    let home = context.daemon.home.clone();
    let has_tokens = move || grants::load_tokens(&home).is_ok_and(|tokens| !tokens.is_empty());
    let has_named_callers = !context.settings().callers.is_empty()
        || blocking::on_disk(&context.daemon.home.tokens(), has_tokens).await == Some(true);
    let warning = "Only you can use it, because its scope is shared and its entry names your secrets. \
                   Remove scope, or give it a key for everyone with ${file:PATH}.";
    has_named_callers.then(|| Check::warn(name, warning))
}

async fn read(context: &ActionContext) -> Result<StoredSecrets, Error> {
    let caller = context.principal().guest_name();
    let key = caller.map(str::to_owned);
    on_disk(&context.daemon, caller, move |store| store.read(key.as_deref())).await
}

/// Edits the caller's secret `name`. `change` returns whether it changed anything, and so does this function.
async fn edit(
    context: &ActionContext,
    name: &str,
    change: impl FnOnce(&mut StoredSecrets) -> bool + Send + 'static,
) -> Result<bool, Error> {
    let caller = context.principal().guest_name().map(str::to_owned);
    let key = caller.clone();
    let work = move |store: SecretStore| store.edit(key.as_deref(), change);
    apply(context.daemon.clone(), caller, Some(name.to_owned()), work).await
}

/// Runs `work` on the store. If it returns true, retires the caller's sessions that use the secret `name`, or any
/// secret if that is `None`.
async fn apply(
    daemon: Rc<DaemonState>,
    caller: Option<String>,
    name: Option<String>,
    work: impl FnOnce(SecretStore) -> Result<bool, Error> + Send + 'static,
) -> Result<bool, Error> {
    // This is a task of its own, so that a caller who hangs up leaves no session running with an old value.
    let task = actix::spawn(async move {
        let has_changed = on_disk(&daemon, caller.as_deref(), work).await?;
        if has_changed {
            retire_sessions(&daemon, caller, name.as_deref());
        }
        Ok(has_changed)
    });
    task.await.unwrap_or_else(|_| Err(crate::api::internal_error()))
}

fn retire_sessions(daemon: &DaemonState, caller: Option<String>, name: Option<&str>) {
    let uses_secret = |server: &Server| match name {
        Some(name) => server.secret_names.contains(name),
        None => !server.secret_names.is_empty(),
    };
    let tenant = Tenant { caller, ..Tenant::default() };
    daemon
        .deps
        .sessions
        .retire_for_secret(|server| server.tenant.caller == tenant.caller && uses_secret(server));
    let configured = daemon.deps.shared.servers.lock().all_known_servers();
    for server in configured.into_iter().filter(|server| uses_secret(server)) {
        daemon.discovery.forget_failure(&server.for_tenant(&tenant));
    }
}

/// Runs `work`, which uses the file of `caller`, off the serving thread.
async fn on_disk<T: Send + 'static>(
    daemon: &DaemonState,
    caller: Option<&str>,
    work: impl FnOnce(SecretStore) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let store = SecretStore::new(&daemon.home);
    let path = store.path(caller);
    blocking::on_disk(&path, move || work(store)).await.unwrap_or_else(|| {
        Err(Code::Timeout.error(format!(
            "The disk of {} does not answer. Check it, then list the secrets and restart the servers that use them.",
            path.display()
        )))
    })
}
