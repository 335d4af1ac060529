//! A protected MCP server and its issuer on two loopback ports. Each test says how its issuer departs from
//! [`standard`].

use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::redirect_of;
use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

/// A status and a body. The body of a redirect is its location.
pub type Reply = (u16, String);

pub fn ok(body: Value) -> Reply {
    (200, body.to_string())
}

pub fn error(status: u16, code: &str, description: &str) -> Reply {
    (status, json!({"error": code, "error_description": description}).to_string())
}

pub fn not_found() -> Reply {
    (404, String::new())
}

#[derive(Default)]
pub struct Account {
    /// The origins of the issuer and of the MCP server.
    pub issuer: String,
    pub server: String,
    /// The members that replace those of the server's metadata.
    pub server_metadata: Value,
    /// The tokens that are valid.
    pub access_token: Option<String>,
    pub refresh_token: Option<String>,
    /// The last request for the authorization page.
    pub authorization: Option<HttpRequest>,
    /// While this is set, the issuer answers every request with it.
    pub outage: Option<Reply>,
    pub issued: u32,
}

impl Account {
    pub fn metadata(&self, changes: Value) -> Reply {
        let issuer = &self.issuer;
        let usual = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "registration_endpoint": format!("{issuer}/register"),
        });
        ok(merged(usual, &changes))
    }

    /// Approves the request at once, and sends the browser back.
    pub fn approve(&mut self, request: &HttpRequest) -> Reply {
        self.authorization = Some(request.clone());
        (
            302,
            format!(
                "{}?code=the-code&state={}",
                request.parameter("redirect_uri"),
                request.parameter("state")
            ),
        )
    }

    /// A parameter of the approved request.
    pub fn approved(&self, name: &str) -> String {
        self.authorization.as_ref().unwrap().parameter(name)
    }

    /// Whether a token request holds the current refresh token, or the code with its PKCE verifier.
    pub fn accepts(&self, request: &HttpRequest) -> bool {
        if is_refresh(request) {
            return self.refresh_token == Some(request.parameter("refresh_token"));
        }
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(request.parameter("code_verifier")));
        request.parameter("code") == "the-code"
            && challenge == self.approved("code_challenge")
            && request.parameter("redirect_uri") == self.approved("redirect_uri")
    }

    /// Replaces the access token, and returns a token reply.
    pub fn issue_access_token(&mut self) -> Value {
        self.issued += 1;
        self.access_token = Some(format!("access-{}", self.issued));
        json!({"access_token": self.access_token, "token_type": "Bearer", "expires_in": 3600})
    }

    /// Replaces both tokens, and returns a token reply.
    pub fn issue_both(&mut self) -> Value {
        let reply = self.issue_access_token();
        self.refresh_token = Some(format!("refresh-{}", self.issued));
        merged(reply, &json!({"refresh_token": self.refresh_token}))
    }

    /// Ends `token` alone, and returns whether it was valid.
    pub fn revoke(&mut self, token: &str) -> bool {
        let is_named = |valid: &mut String| valid == token;
        self.access_token.take_if(is_named).or(self.refresh_token.take_if(is_named)).is_some()
    }
}

pub fn merged(mut object: Value, changes: &Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
    object
}

pub fn is_refresh(request: &HttpRequest) -> bool {
    request.parameter("grant_type") == "refresh_token"
}

/// An issuer that follows the specifications.
pub fn standard(account: &mut Account, request: &HttpRequest) -> Reply {
    match request.label().as_str() {
        "GET /.well-known/oauth-authorization-server" => account.metadata(json!({})),
        "POST /register" => (201, merged(request.json(), &json!({"client_id": "registered"})).to_string()),
        "GET /authorize" => account.approve(request),
        "POST /token" if account.accepts(request) => ok(account.issue_both()),
        "POST /token" => error(400, "invalid_grant", ""),
        _ => not_found(),
    }
}

/// The server is configured as `r`.
pub struct Site {
    pub issuer: MockHttpServer,
    pub server: MockHttpServer,
    pub fixture: Fixture,
    account: Arc<Mutex<Account>>,
}

impl Site {
    pub fn new(handle: fn(&mut Account, &HttpRequest) -> Reply) -> Self {
        let account = Arc::<Mutex<Account>>::default();
        let shared = account.clone();
        let issuer = MockHttpServer::start(move |request, responder| {
            let mut account = shared.lock().unwrap();
            match account.outage.clone().unwrap_or_else(|| handle(&mut account, request)) {
                (302, location) => responder.reply(302, &format!("location: {location}\r\n"), ""),
                (status, body) => responder.reply(status, "", body),
            }
        });
        let shared = account.clone();
        let server = MockHttpServer::start(move |request, responder| {
            serve(&shared.lock().unwrap(), request, responder)
        });
        let site = Self { issuer, server, fixture: Fixture::new(), account };
        site.account().issuer = format!("http://{}", site.issuer.address);
        site.account().server = format!("http://{}", site.server.address);
        site.configure(json!({}));
        site
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    /// An address at the issuer.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.issuer.address)
    }

    pub fn configure(&self, oauth: Value) {
        self.fixture.configure(json!({"r": {"url": self.server.url(), "oauth": oauth}}));
    }

    /// Begins a login, and returns the address to which the issuer sends the browser.
    pub fn authorize(&self) -> String {
        let begun = self.fixture.run(&["login", "r", "--no-wait", "--json"]).ok().json();
        redirect_of(begun["authorizationUrl"].as_str().unwrap())
    }

    pub fn log_in(&self) -> CommandOutput {
        self.fixture.run(&["login", "r", &self.authorize()]).ok()
    }

    pub fn call(&self) -> CommandOutput {
        self.fixture.run(&["call", "r", "echo"])
    }

    pub fn call_after_expiry(&self) -> CommandOutput {
        self.account().access_token = None;
        self.call()
    }

    pub fn refreshes(&self) -> usize {
        self.issuer.requests("POST").iter().filter(|request| is_refresh(request)).count()
    }

    /// The names of the accommodations that `doctor` reports.
    pub fn accommodations(&self) -> Vec<String> {
        let report = self.fixture.run(&["doctor", "r", "--json"]).json();
        let checks = report["checks"].as_array().unwrap();
        checks.iter().filter_map(|check| check["accommodation"].as_str()).map(str::to_owned).collect()
    }

    /// Expects a login with `oauth` to be refused. Adds the keys that the error shows to the entry, and returns them.
    pub fn follow_advice(&self, oauth: Value) -> Value {
        self.configure(oauth.clone());
        let refusal =
            self.fixture.run(&["login", "r", "--no-wait"]).fails(6, "add to its entry: \"oauth\": ");
        let advice = refusal.stderr.split_once("\"oauth\": ").unwrap().1;
        let keys: Value = serde_json::Deserializer::from_str(advice).into_iter().next().unwrap().unwrap();
        self.configure(merged(oauth, &keys));
        keys
    }
}

fn serve(account: &Account, request: &HttpRequest, responder: Responder) {
    let server = &account.server;
    let token = request.header("authorization").strip_prefix("Bearer ");
    if request.target.starts_with("/.well-known/oauth-protected-resource") {
        let usual = json!({"resource": format!("{server}/mcp"), "authorization_servers": [account.issuer]});
        responder.reply(200, "", merged(usual, &account.server_metadata));
    } else if request.target != "/mcp" {
        responder.reply(404, "", "");
    } else if token.is_some() && token == account.access_token.as_deref() {
        web::modern(request, responder);
    } else {
        let challenge = format!("Bearer resource_metadata=\"{server}/.well-known/oauth-protected-resource\"");
        responder.reply(401, &format!("www-authenticate: {challenge}\r\n"), "");
    }
}
