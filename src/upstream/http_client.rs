//! Builds the HTTP client for a remote server and its OAuth issuer, and those for downloads and for traces.
//!
//! Proxies and certificates come from the variables of the command that started the session, and not from the
//! daemon's own environment. Every error here continues a sentence that begins with the server's name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::cookie::CookieStore;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, Response, StatusCode, redirect};

use super::error::HttpError;
use crate::api;
use crate::platform::files;
use crate::process::Endpoint;
use crate::util::text::root_cause;
use crate::util::{blocking, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection after five idle seconds. A call that met the close half way
/// could not be repeated, so an older connection is not used again.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const DOWNLOAD_STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;
const MAX_BUNDLE_SIZE: u64 = 16 << 20;
const CA_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

pub async fn build(endpoint: &Endpoint) -> Result<Client, String> {
    build_with(endpoint.variables.clone(), endpoint.ca_file.clone(), |builder| builder).await
}

pub async fn build_with_cookies(
    endpoint: &Endpoint,
    cookies: Arc<impl CookieStore + 'static>,
) -> Result<Client, String> {
    let adjust = move |builder: ClientBuilder| builder.cookie_provider(cookies.clone());
    build_with(endpoint.variables.clone(), endpoint.ca_file.clone(), adjust).await
}

/// Builds a client for public files whose hash the caller checks. It follows redirects to other origins.
pub async fn download_client(variables: BTreeMap<String, String>) -> Result<Client, String> {
    let adjust = |builder: ClientBuilder| {
        builder.redirect(redirect::Policy::limited(MAX_REDIRECTS)).read_timeout(DOWNLOAD_STALL_TIMEOUT)
    };
    build_with(variables, None, adjust).await
}

/// Builds the client that posts traces. Its headers may be secrets, so it follows no redirect to another origin.
pub async fn collector_client(
    variables: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
) -> Result<Client, String> {
    build_with(variables, ca_file, |builder| builder).await
}

async fn build_with(
    variables: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder + Send + 'static,
) -> Result<Client, String> {
    // Reading the system's certificates takes milliseconds.
    blocking::always(move || {
        let certificates = extra_certificates(&variables, ca_file.as_deref())?;
        if let Ok(client) = adjust(builder(&variables)?).tls_certs_merge(certificates.clone()).build() {
            return Ok(client);
        }
        // The system may have no certificates of its own.
        let client = adjust(builder(&variables)?).tls_certs_only(certificates).build();
        client.map_err(|cause| format!("has no HTTP client: {}", root_cause(&cause)))
    })
    .await
}

/// The headers of the server's entry.
pub fn headers(endpoint: &Endpoint) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in &endpoint.headers {
        let (Ok(header), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::from_str(value.trim()))
        else {
            let name = text::printable_name(name);
            return Err(format!(
                "has a header {name} with a line break, or another character that HTTP forbids"
            ));
        };
        value.set_sensitive(true);
        headers.append(header, value);
    }
    Ok(headers)
}

/// Returns `None` if the body is larger than `limit` once decompressed. A declared length reserves nothing.
pub async fn read_body(response: &mut Response, limit: usize) -> Result<Option<Vec<u8>>, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

fn builder(variables: &BTreeMap<String, String>) -> Result<ClientBuilder, String> {
    let mut builder = Client::builder()
        .user_agent(format!("mcp-on-demand/{}", api::version()))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .redirect(redirect::Policy::custom(follow_within_origin))
        .referer(false)
        .no_proxy();
    for proxy in proxies(variables)? {
        builder = builder.proxy(proxy);
    }
    Ok(builder)
}

/// Headers and tokens belong to one origin, and a POST must not turn into a GET.
fn follow_within_origin(attempt: redirect::Attempt) -> redirect::Action {
    let keeps_method =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let keeps_origin = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
    if keeps_method && keeps_origin && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

fn proxies(variables: &BTreeMap<String, String>) -> Result<Vec<Proxy>, String> {
    type Constructor = fn(String) -> reqwest::Result<Proxy>;
    // The lower-case spelling wins, as it does for curl.
    let variable = |name: &str| {
        [name.to_lowercase(), name.to_owned()]
            .iter()
            .find_map(|name| variables.get(name).filter(|value| !value.is_empty()))
    };
    let exempt = variable("NO_PROXY").map_or("", String::as_str);
    if exempt.trim() == "*" {
        return Ok(Vec::new());
    }
    let exempt = NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{exempt}"));
    let constructors: [(_, Constructor); 3] =
        [("HTTPS_PROXY", Proxy::https), ("HTTP_PROXY", Proxy::http), ("ALL_PROXY", Proxy::all)];
    let mut proxies = Vec::new();
    for (name, construct) in constructors {
        if let Some(address) = variable(name) {
            let proxy = construct(address.clone())
                .map_err(|_| format!("cannot use {name}, which is not a proxy's address"))?;
            proxies.push(proxy.no_proxy(exempt.clone()));
        }
    }
    Ok(proxies)
}

/// The certificate authorities to trust beside the system's.
fn extra_certificates(
    variables: &BTreeMap<String, String>,
    ca_file: Option<&Path>,
) -> Result<Vec<Certificate>, String> {
    let mut paths: Vec<_> =
        CA_VARIABLES.iter().filter_map(|name| variables.get(*name)).map(PathBuf::from).collect();
    for folder in variables.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths) {
        if let Ok(entries) = folder.read_dir() {
            paths.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    // These variables are meant for other programs too, so a stale one is no error.
    let mut certificates: Vec<_> = paths.iter().filter_map(|path| read_bundle(path).ok()).flatten().collect();
    if let Some(path) = ca_file {
        let bundle = read_bundle(path)
            .map_err(|cause| format!("cannot read its caFile {}: {cause}", path.display()))?;
        certificates.extend(bundle);
    }
    Ok(certificates)
}

fn read_bundle(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = files::read_bounded(path, MAX_BUNDLE_SIZE).map_err(|cause| cause.to_string())?;
    match Certificate::from_pem_bundle(&pem) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("it holds no PEM certificate".to_owned()),
    }
}
