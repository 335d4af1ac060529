//! An npm registry and a PyPI simple index on loopback, for the real `npm` and `uv` to install from.

mod package;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256, Sha512};

use super::web::{HttpRequest, MockHttpServer, Responder};
use super::{Fixture, Value, json};

pub use package::Package;

/// How the registry serves archives. Its lists of versions and hashes stay as they are.
#[derive(Clone, Copy, Default)]
pub enum Downloads {
    #[default]
    Normal,
    /// Each archive is valid, but has another hash than the one listed.
    WrongBytes,
    /// No reply comes until the client disconnects.
    Stalled,
}

/// Serves npm under `/npm/`, PyPI under `/simple/`, and archives under `/files/` and `/npm/NAME/-/`. Dropping
/// this takes the registry off the network.
pub struct Registry {
    /// The server, which records the requests.
    pub web: MockHttpServer,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    token: Option<String>,
    downloads: Downloads,
    /// The JSON documents that list each package's versions, by path.
    listings: HashMap<String, Value>,
    /// The archives, by path.
    archives: HashMap<String, Vec<u8>>,
}

impl Registry {
    pub fn start() -> Self {
        let contents = Arc::<Mutex<Contents>>::default();
        let shared = contents.clone();
        let web = MockHttpServer::start(move |request, responder| serve(&shared, request, responder));
        Self { web, contents }
    }

    /// Starts a registry that requires a token: from npm as a bearer token, and from uv as a password.
    pub fn with_token(token: &str) -> Self {
        let registry = Self::start();
        registry.contents.lock().unwrap().token = Some(token.to_owned());
        registry
    }

    /// Creates a fixture whose `.npmrc` and `uv.toml` name this registry. [`Fixture::with_uv`] adds uv itself.
    pub fn fixture(&self) -> Fixture {
        let address = self.web.address;
        let mut npmrc = format!("registry=http://{address}/npm/\nfetch-retries=0\nupdate-notifier=false\n");
        let mut user = String::new();
        if let Some(token) = &self.contents.lock().unwrap().token {
            npmrc += &format!("//{address}/npm/:_authToken={token}\n");
            user = format!("user:{token}@");
        }
        let index = format!("[[index]]\nurl = 'http://{user}{address}/simple'\ndefault = true\n");
        let fixture = Fixture::new();
        fixture.write(".npmrc", npmrc);
        fixture.write(".config/uv/uv.toml", format!("python-downloads = 'never'\n{index}"));
        fixture
    }

    /// Publishes a version on npm, as the latest. Publishing a version again replaces its bytes and its hash.
    pub fn publish_npm(&self, package: &Package) {
        let tarball = package.npm_tarball();
        let path = format!("/npm/{}/-/{}", package.name, tarball.name);
        let mut manifest = package.npm_manifest();
        manifest["dist"] = json!({
            "tarball": format!("http://{}{path}", self.web.address),
            "integrity": format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&tarball.bytes))),
        });
        let mut contents = self.contents.lock().unwrap();
        contents.archives.insert(path, tarball.bytes);
        let listing = contents.listings.entry(format!("/npm/{}", package.name)).or_default();
        listing["name"] = json!(package.name);
        listing["dist-tags"]["latest"] = json!(package.version);
        listing["versions"][&package.version] = manifest;
    }

    /// Publishes a version on PyPI. Publishing a version again replaces its bytes and its hash.
    pub fn publish_pypi(&self, package: &Package) {
        let archive = package.python_archive();
        let path = format!("/files/{}", archive.name);
        let hash = hex::encode(Sha256::digest(&archive.bytes));
        let mut contents = self.contents.lock().unwrap();
        let empty = json!({"meta": {"api-version": "1.0"}, "name": package.name, "files": []});
        let listing = contents.listings.entry(format!("/simple/{}/", package.name)).or_insert(empty);
        let files = listing["files"].as_array_mut().unwrap();
        files.retain(|file| file["filename"] != archive.name);
        files.push(json!({"filename": archive.name, "url": path, "hashes": {"sha256": hash}}));
        contents.archives.insert(path, archive.bytes);
    }

    pub fn set_downloads(&self, downloads: Downloads) {
        self.contents.lock().unwrap().downloads = downloads;
    }

    /// Counts the requests for an archive so far.
    pub fn download_count(&self) -> usize {
        let is_download = |target: &str| target.starts_with("/files/") || target.contains("/-/");
        self.web.requests("GET ").iter().filter(|request| is_download(&request.target)).count()
    }
}

impl Fixture {
    /// Puts the uv that `tests/real/install` installed on the `PATH` of every later command.
    pub fn with_uv(self) -> Self {
        let real_servers = std::env::var("REAL_SERVERS").expect("run these tests with tests/real/run");
        self.set("PATH", format!("{real_servers}/uv/bin:{}", std::env::var("PATH").unwrap()))
    }
}

fn serve(contents: &Mutex<Contents>, request: &HttpRequest, mut responder: Responder) {
    let path = percent_encoding::percent_decode_str(&request.target).decode_utf8_lossy();
    let contents = contents.lock().unwrap();
    if contents.token.as_ref().is_some_and(|token| !has_token(request, token)) {
        return responder.reply(401, "", json!({"error": "a token is required"}));
    }
    let (content_type, body) = if let Some(listing) = contents.listings.get(&*path) {
        let is_npm = path.starts_with("/npm/");
        let content_type = if is_npm { "application/json" } else { "application/vnd.pypi.simple.v1+json" };
        (content_type, listing.to_string().into_bytes())
    } else if let Some(archive) = contents.archives.get(&*path) {
        let mut archive = archive.clone();
        match contents.downloads {
            Downloads::Normal => {}
            // These bytes are in the time of modification, in the header of a zip and of a gzip file.
            Downloads::WrongBytes => archive[if path.ends_with(".whl") { 10 } else { 4 }] ^= 1,
            Downloads::Stalled => {
                drop(contents);
                return responder.wait_for_hang_up();
            }
        }
        ("application/octet-stream", archive)
    } else {
        return responder.reply(404, "", json!({"error": "not found"}));
    };
    responder.write(&format!(
        "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\
         cache-control: no-store\r\nconnection: close\r\n\r\n",
        body.len()
    ));
    if request.method != "HEAD" {
        responder.write_bytes(&body);
    }
}

fn has_token(request: &HttpRequest, token: &str) -> bool {
    let basic = BASE64_STANDARD.encode(format!("user:{token}"));
    [format!("Bearer {token}"), format!("Basic {basic}")]
        .iter()
        .any(|value| value == request.header("authorization"))
}
