//! The stages of one call, in order. Every front end calls a server through [`run`].

use std::sync::Arc;

use super::context::CallContext;
use super::lease::{self, Attempts};
use super::observer::CallObserver;
use super::outcome::{CallError, CallResult};
use super::request::CallRequest;
use super::send::{self, SendResult};
use super::verify::{self, Verification};
use super::{arguments, policy, spans};
use crate::api::Code;
use crate::auth;
use crate::config::Server;
use crate::telemetry::traces::Span;

/// Dropping the future cancels the call, at the server too.
pub async fn run(context: &CallContext, request: &CallRequest) -> Result<CallResult, CallError> {
    let mut span = spans::start_call(context, request);
    let result = run_traced(context, request, &mut span).await;
    spans::end_call(&mut span, request, &result);
    result
}

async fn run_traced(
    context: &CallContext,
    request: &CallRequest,
    span: &mut Span,
) -> Result<CallResult, CallError> {
    // 1. Authorize the principal.
    auth::authorize(&context.caller.principal, request.method.permission())?;
    // 2. Resolve the server's name to the definition that applies to this principal.
    let server = context.resolve(&request.server)?;
    spans::add_server(span, &server);
    // 3. Observe. The call is recorded when the observer is dropped, however it ends.
    let mut observer = CallObserver::begin(context, &server, request);
    observer.record_arguments(request).await;
    let result = run_observed(context, request, server.clone(), span).await;
    observer.set_outcome(&result);
    context.history.add_notices(context.deps.shared.logins.take_notice(&server));
    // The refusal of a held tool names the changes itself.
    if !result.as_ref().is_err_and(|error| error.code() == Code::Denied) {
        context.history.add_notices(context.deps.shared.catalogs.screen.take_notice(&server));
    }
    result
}

async fn run_observed(
    context: &CallContext,
    request: &CallRequest,
    mut server: Arc<Server>,
    span: &Span,
) -> Result<CallResult, CallError> {
    // 4. Count a guest's call toward their quotas, before it waits for anything else.
    let permit = lease::acquire_permit(context, &server, &request.options).await?;
    spans::record_quota_wait(context, span, permit.waited);
    // 5. Apply the policy as far as it is known without starting the server, and ask for a confirmation.
    let mut is_confirmed = policy::check(context, &server, request, span).await?;
    // 6. Read the files of JSON arguments, so that a missing one starts no server. `key=value` waits for stage 8.
    let prepared = arguments::prepare(context, request).await?;

    let mut attempts = Attempts::new(context, &request.options, request.pinned.as_deref(), &permit);
    loop {
        // 7. Acquire a lease, which starts the server if need be and waits for a free slot.
        let acquiring = spans::start_acquiring(context, span, &server);
        let lease = attempts.acquire(&server).await;
        spans::end_acquiring(context, span, &server, acquiring, &lease);
        let lease = lease?;
        // 8. Verify the call against the config and the tool as they are now.
        match verify::verify(context, request, &mut server, &lease, prepared.as_ref(), is_confirmed).await? {
            Verification::NeedsConfirmation => {
                drop(lease);
                policy::confirm(context, &server, request, span).await?;
                is_confirmed = true;
            }
            Verification::SessionEnded => attempts.prepare_retry(&server, &lease).await?,
            // 9. Send. Only a call that the server certainly did not act on goes back to stage 7.
            Verification::Passed(call) => {
                match send::send(context, request, &server, &lease, call, span).await? {
                    SendResult::Replied(result) => return Ok(result),
                    SendResult::NotSent => attempts.prepare_retry(&server, &lease).await?,
                    SendResult::HeadersRefused(error) => attempts.refresh_tools_once(&lease, error).await?,
                }
            }
        }
    }
}
