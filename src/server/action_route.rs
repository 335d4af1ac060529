//! `POST /`, the front end of the action API: it authenticates the caller, reads one action, and dispatches it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::body::Body;
use super::intake::{self, Accepted};
use super::response::{self, Rejection};
use super::state::State;
use super::stream::{self, RunningAction};
use crate::api::{self, Action, Principal, Request, Response, data};
use crate::call::{Frontend, RequestContext};
use crate::util::json::JsonText;
use crate::util::{blocking, clock};

const EVENT_QUEUE: usize = 256;
/// How long a request with `background` waits for its action. A browser opens only six connections to a host, so slow
/// starts that each held one would keep the status page from polling.
const BACKGROUND_WAIT: Duration = Duration::from_millis(500);

pub async fn handle(state: State, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    let Accepted { principal, body, busy } = match intake::accept(&state, &http, payload).await {
        Ok(accepted) => accepted,
        Err(refusal) => return *refusal,
    };
    let max_depth = state.router.settings().max_json_depth;
    let (parsed, body_reservation) = match body {
        Ok(Body { bytes, reservation }) => {
            (blocking::if_large(bytes.len(), move || parse(&bytes, max_depth)).await, reservation)
        }
        Err(rejection) => (Err(rejection), None),
    };
    // This comes before a parse error is reported, because a newer daemon may know the action.
    let is_shutdown = matches!(parsed, Ok(Request { action: Action::Shutdown, .. }));
    if !is_shutdown
        && let Some(refusal) = intake::refuse_if_retiring(&state, &http, &principal, StatusCode::OK).await
    {
        return refusal;
    }
    let mut request = match parsed {
        Ok(request) => request,
        Err(rejection) => {
            intake::record_rejection(&state, http.path(), Some(&principal), rejection.refusal());
            return response::error(rejection.status, &rejection.error);
        }
    };

    let (events, event_queue) = request.stream.then(|| mpsc::channel(EVENT_QUEUE)).unzip();
    let peer = state.router.api_peer(&principal, events, request.interactive);
    let trace_parent = intake::trace_parent(&state, &http);
    let context =
        RequestContext { body_reservation, trace_parent, ..request_context(principal, &mut request) };
    if request.background {
        let task = tokio::task::spawn_local(async move {
            // The action counts toward a guest's connections for as long as it runs.
            let _busy = busy;
            state.router.dispatch(request, context, peer).await
        });
        let reply = match clock::timeout(BACKGROUND_WAIT, task).await {
            Some(ended) => ended.unwrap_or_else(|_| api::internal_error().into()),
            None => Response::of(&data::Pending { pending: true }),
        };
        return response::json(StatusCode::OK, encode(reply).await);
    }
    let Some(event_queue) = event_queue else {
        let _busy = busy;
        let reply =
            AssertUnwindSafe(pin!(state.router.dispatch(request, context, peer))).catch_unwind().await;
        return response::json(
            StatusCode::OK,
            encode(reply.unwrap_or_else(|_| api::internal_error().into())).await,
        );
    };
    let guest_follows_log = matches!(request.action, Action::Logs(_) | Action::Audit(_))
        && context.principal.guest_name().is_some();
    let access_lost = guest_follows_log
        .then(|| Box::pin(intake::until_rights_change(state.clone(), http, context.principal.clone())));
    // In a task of its own, the action runs on while its events are written.
    let task = tokio::task::spawn_local(async move {
        tokio::select! {
            biased;
            reply = state.router.dispatch(request, context, peer) => encode(reply).await,
            Some(error) = OptionFuture::from(access_lost) => error.reply(),
        }
    });
    stream::respond(RunningAction { task: AbortOnDropHandle::new(task), events: event_queue, _busy: busy })
        .await
}

fn parse(body: &[u8], max_depth: usize) -> Result<Request, Rejection> {
    let members = Request::members(body, max_depth)
        .map_err(|error| Rejection { status: StatusCode::BAD_REQUEST, error })?;
    // A well-formed request for a bad action is a failed action, and those answer 200.
    Request::from_members(members).map_err(|error| Rejection { status: StatusCode::OK, error })
}

/// Moves the facts about the caller out of `request`.
fn request_context(principal: Rc<Principal>, request: &mut Request) -> RequestContext {
    let context =
        RequestContext::new(principal, Frontend::Api, request.cwd.take(), request.caller_env.take());
    RequestContext {
        instance: request.instance.take(),
        acting_for: request
            .acting_for
            .take()
            .filter(|name| Some(name.as_str()) != context.principal.guest_name()),
        session: request.session.take(),
        is_confirmed: request.confirm,
        reads_daemon_files: context.reads_daemon_files && !request.inline_media,
        ..context
    }
}

async fn encode(response: Response) -> JsonText {
    blocking::if_large(response.size(), move || response.encode()).await
}
