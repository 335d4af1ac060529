//! The table of routes, and the two small ones: `/health` and `/metrics`.

use std::rc::Rc;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, Next, from_fn};
use actix_web::{App, HttpRequest, HttpResponse, web};

use super::identity::ConnectionSource;
use super::state::{ServerState, State};
use super::{action_route, intake, mcp_route, response, ui};
use crate::api::{self, Code};
use crate::session;
use crate::telemetry::metrics::Refusal;
use crate::util::json::JsonText;

pub fn app(
    state: Rc<ServerState>,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<impl MessageBody>,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    let headers = DefaultHeaders::new()
        .add((api::VERSION_HEADER, api::version()))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    App::new()
        .app_data(web::ThinData(state))
        .route("/", web::post().to(action_route::handle))
        .route("/mcp", web::route().to(mcp_route::handle))
        .route("/mcp/{name:.*}", web::route().to(mcp_route::handle))
        .route("/ui", web::get().to(ui::serve))
        .route("/ui/{file:.*}", web::get().to(ui::serve))
        .route("/health", web::get().to(health))
        .route("/metrics", web::get().to(metrics))
        .default_service(web::to(response::no_route))
        .wrap(from_fn(refuse_foreign_pages))
        .wrap(headers)
}

async fn refuse_foreign_pages(
    state: State,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    match state.access.check_origin(request.headers()) {
        Ok(()) => next.call(request).await,
        Err(error) => {
            intake::record_rejection(&state, request.path(), None, Refusal::ForeignOrigin);
            Ok(request.into_response(response::error(StatusCode::FORBIDDEN, &error)))
        }
    }
}

/// A probe from beyond loopback is told only whether the daemon works.
async fn health(state: State, http: HttpRequest) -> HttpResponse {
    if state.router.shutdown().is_cancelled() {
        let reply = session::shutting_down().reply().with("status", &"unavailable");
        return intake::retiring_response(StatusCode::SERVICE_UNAVAILABLE, reply);
    }
    let Some(health) = state.router.health().await else {
        let error = Code::Unavailable
            .error("The session supervisor has stopped, so no server can start. Run: mcp-on-demand shutdown");
        return response::json(StatusCode::SERVICE_UNAVAILABLE, error.reply().with("status", &"unavailable"));
    };
    let body = match intake::source(&http) {
        ConnectionSource::Remote => JsonText::empty_object().with("status", &health.status),
        ConnectionSource::Local(_) | ConnectionSource::Loopback(_) => JsonText::of(&health),
    };
    response::json(StatusCode::OK, body)
}

async fn metrics(state: State, http: HttpRequest) -> HttpResponse {
    if matches!(intake::source(&http), ConnectionSource::Remote)
        && let Err(refusal) = intake::authenticate(&state, &http).await
    {
        return *refusal;
    }
    match state.router.metrics().await {
        Ok(text) => HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text),
        Err(cause) => {
            let error = Code::Unavailable.error(format!("Cannot render the metrics: {cause}"));
            response::error(StatusCode::INTERNAL_SERVER_ERROR, &error)
        }
    }
}
