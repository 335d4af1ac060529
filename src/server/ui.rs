//! The status page's files. They hold no data: the page asks the API, as any other caller does.

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse};

/// The content security policy lets only the page's own files run, and no string become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("ui/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "style.css",
    "icon.svg",
    "activity.js",
    "api.js",
    "attention.js",
    "calls.js",
    "chart.js",
    "components.js",
    "controls.js",
    "denials.js",
    "dom.js",
    "format.js",
    "headline.js",
    "health.js",
    "main.js",
    "names.js",
    "notices.js",
    "operations.js",
    "questions.js",
    "servers.js",
    "sessions.js",
    "state.js",
    "tools.js",
];

pub async fn serve(request: HttpRequest) -> HttpResponse {
    let wanted = request.match_info().get("file").filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return super::response::no_route(request).await;
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    HttpResponse::Ok()
        .content_type(kind)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(*text)
}
