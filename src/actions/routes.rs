//! The function that serves each action.

use super::context::ActionContext;
use super::{
    audit_log, calls, doctor, find, index, jobs, login, logs, overview, pins, reload, resources, results,
    secrets, sessions, tokens, whoami,
};
use crate::api::{Action, Error, Response};

/// Hands an authorized action to its function. An `Err` is recorded and given its advice by the router; an error
/// inside a `Response` has had both already.
pub async fn route(context: &ActionContext, action: Action) -> Result<Response, Error> {
    match action {
        Action::Call(call) => calls::call(context, call).await,
        Action::Run(Some(call)) => calls::run_workflow(context, call).await,
        Action::Batch(batch) => calls::batch(context, batch).await,
        Action::Read(read) => calls::read(context, read).await,
        Action::Prompt(prompt) => calls::prompt(context, prompt).await,
        Action::Answer { id } => answer(context, &id),
        Action::Job(command) => jobs::job(context, command).await,
        Action::Result(excerpt) => results::result(context, excerpt).await,
        Action::Resources(listing) => resources::resources(context, listing).await,
        Action::Prompts(listing) => resources::prompts(context, listing).await,
        Action::Servers => find::servers(context).await,
        Action::Tools { server } => {
            context.daemon.discovery.update(&context.call, &server, None).await;
            find::tools(context, &server).await
        }
        Action::Describe { server, tool } => {
            context.daemon.discovery.update(&context.call, &server, Some(&tool)).await;
            find::describe(context, &server, &tool).await
        }
        Action::Search(search) => find::search(context, search).await,
        Action::Index(command) => index::index(context, command).await,
        Action::Run(None) => Ok(find::workflows(context).await),
        Action::Skill(skill) => find::skill(context, skill).await,
        Action::Start(start) => sessions::start(context, start).await,
        Action::Restart { server } => sessions::restart(context, &server).await,
        Action::Stop { server } => sessions::stop(context, &server).await,
        Action::List => Ok(sessions::list(context).await),
        Action::Status => Ok(sessions::status(context).await),
        Action::Overview { search: Some(query), .. } => Ok(overview::search(context, query).await),
        Action::Overview { with_tools, search: None } => Ok(overview::overview(context, with_tools).await),
        Action::Logs(request) => logs::logs(context, request).await,
        Action::Audit(query) => audit_log::audit(context, query).await,
        Action::Doctor { server } => doctor::doctor(context, server.as_deref()).await,
        Action::Review(review) => pins::review(context, review).await,
        Action::Approve(approve) => pins::approve(context, approve).await,
        Action::Login { server, login } => login::login(context, &server, login).await,
        Action::Logout { server } => login::logout(context, &server).await,
        Action::Whoami => Ok(whoami::whoami(context)),
        Action::Secret(command) => secrets::secret(context, command).await,
        Action::Token(command) => tokens::token(context, command).await,
        Action::Reload => reload::reload(context).await,
        Action::Shutdown => Ok(shut_down(context)),
    }
}

/// Whether an action only waits for servers to start or fills a cache, so that a shutdown loses nothing by ending it
/// at once.
pub fn only_waits_for_starts(action: &Action) -> bool {
    matches!(
        action,
        Action::Start(_)
            | Action::Restart { .. }
            | Action::Servers
            | Action::Tools { .. }
            | Action::Describe { .. }
            | Action::Search(_)
            | Action::Index(_)
            | Action::Skill(_)
            | Action::Doctor { .. }
            | Action::Review(_)
    )
}

fn answer(context: &ActionContext, id: &str) -> Result<Response, Error> {
    let answers = context.call.client.answers.borrow();
    context.daemon.questions.answer(id, context.principal().guest_name(), answers.unused())?;
    Ok(context.respond_with_message("Answered".to_owned()))
}

fn shut_down(context: &ActionContext) -> Response {
    tracing::info!(caller = context.principal().unique_name(), "asked to shut down");
    context.daemon.shutdown.cancel();
    context.respond_with_message("Shutting down".to_owned())
}
