//! Logging in to a remote server. The conformance suite covers discovery and registration in depth.

mod client_credentials;
mod entry_edits;
mod issuer;
mod loose_issuers;
mod providers;
mod unsaved;

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

/// The state of a server that is its own issuer. Each of its refresh tokens works once.
#[derive(Default)]
struct State {
    /// How many pairs of tokens were issued. Only the last pair is valid.
    issued: u32,
    is_expired: bool,
    scope: String,
    /// The status and error with which to refuse a renewal.
    renewal_error: Option<(u16, &'static str)>,
    authorization_endpoint: Option<&'static str>,
}

struct Setup {
    mock: MockHttpServer,
    state: Arc<Mutex<State>>,
    fixture: Fixture,
}

fn serve(state: &mut State, request: &HttpRequest, responder: Responder) {
    let origin = request.origin();
    match request.label().as_str() {
        "GET /.well-known/oauth-protected-resource/mcp" => {
            responder.reply(
                200,
                "",
                json!({"resource": origin.clone() + "/mcp", "authorization_servers": [origin]}),
            );
        }
        "GET /.well-known/oauth-authorization-server" => {
            let authorize = state.authorization_endpoint.map_or(format!("{origin}/authorize"), str::to_owned);
            let metadata = json!({
                "issuer": origin,
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "authorization_endpoint": authorize,
            });
            responder.reply(200, "", metadata);
        }
        "POST /register" => {
            responder.reply(201, "", json!({"client_id": "c", "client_secret": "s", "redirect_uris": []}))
        }
        "GET /authorize" => {
            state.scope = request.parameter("scope");
            responder.reply(
                302,
                &format!(
                    "location: {}?code=1&state={}\r\n",
                    request.parameter("redirect_uri"),
                    request.parameter("state")
                ),
                "",
            );
        }
        "POST /token" => {
            let spent = request.parameter("refresh_token");
            let is_stale = spent != format!("refresh-{}", state.issued)
                || request.header("authorization") != "Basic Yzpz";
            let refusal = state.renewal_error.or(is_stale.then_some((400, "invalid_grant")));
            if let Some((status, error)) = refusal.filter(|_| !spent.is_empty()) {
                return responder.reply(status, "", json!({"error": error, "error_description": spent}));
            }
            state.issued += 1;
            state.is_expired = false;
            let (access, refresh) = (format!("access-{}", state.issued), format!("refresh-{}", state.issued));
            responder.reply(
                200,
                "",
                json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}),
            );
        }
        _ if request.target.starts_with("/.well-known") => responder.reply(404, "", ""),
        _ if state.is_expired
            || request.header("authorization") != format!("Bearer access-{}", state.issued) =>
        {
            responder.reply(401, "www-authenticate: Bearer scope=\"read\"\r\n", "");
        }
        _ if request.json()["params"]["name"] == "odd" && !state.scope.contains("write") => {
            responder.reply(
                403,
                "www-authenticate: Bearer error=\"insufficient_scope\", scope=\"write\"\r\n",
                "",
            );
        }
        _ if request.json()["params"]["arguments"]["leak"] == true => {
            responder.reply(400, "", request.header("authorization"))
        }
        _ => web::with_session(request, responder),
    }
}

impl Setup {
    fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let mock = MockHttpServer::start(move |request, responder| {
            serve(&mut shared.lock().unwrap(), request, responder)
        });
        let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
        Self { mock, state, fixture }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Starts `login`, and returns the running command with the address that it says to open.
    fn begin(&self, flags: &[&str]) -> (RunningCommand, String) {
        let login = self.fixture.spawn(&[&["login", "r"], flags].concat());
        wait_until("the address to open", || login.stderr_so_far().contains("paste"));
        let page = login.stderr_so_far().lines().nth(1).unwrap().to_owned();
        (login, page)
    }

    fn log_in(&self, flags: &[&str]) {
        let (login, page) = self.begin(flags);
        assert_contains(
            agent().get(redirect_of(&page)).call().unwrap().body_mut().read_to_string().unwrap(),
            "logged in",
        );
        assert_eq!(login.finish().ok().stdout, "Logged in to r\n");
    }

    fn renewals(&self) -> usize {
        self.mock
            .requests("POST /token")
            .iter()
            .filter(|request| request.parameter("grant_type") == "refresh_token")
            .count()
    }

    fn call(&self, tool: &str) -> CommandOutput {
        self.fixture.run(&["call", "r", tool])
    }
}

/// The address to which the authorization page sends the browser.
fn redirect_of(page: &str) -> String {
    let response = agent().get(page).config().max_redirects(0).build().call().unwrap();
    response.headers()["location"].to_str().unwrap().to_owned()
}

#[test]
fn a_login_is_asked_for_at_once_kept_privately_and_ended_by_logout() {
    let setup = Setup::new();
    let fixture = &setup.fixture;
    for _ in 0..8 {
        setup.call("echo").fails(6, "r needs a login. Run: mcp-on-demand login r");
    }
    assert_contains(fixture.run(&["servers"]).ok().stdout, "mcp-on-demand login r");
    setup.log_in(&[]);
    assert_eq!(setup.mock.requests("GET /authorize")[0].parameter("code_challenge_method"), "S256");
    assert_contains(fixture.run(&["servers"]).ok().stdout, "2 tools");
    let file = fixture.home.join("credentials/r.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fixture.run(&["shutdown"]).ok();
    setup.call("echo").ok();
    let leaked = fixture.run(&["call", "r", "echo", "leak:=true"]).fails(1, "Bearer ");
    assert!(!leaked.stderr.contains("access-1"), "{leaked:?}");
    assert_eq!(
        fixture.run(&["logout", "r"]).ok().stdout,
        "Logged out of r. Its tokens were not revoked: the issuer offers no revocation.\n"
    );
    assert!(!file.exists());
    setup.call("echo").fails(6, "needs a login");
}

#[test]
fn a_credentials_file_of_format_1_is_read() {
    let setup = Setup::new();
    let record = json!({
        "version": 1, "resource": setup.mock.url(), "issuer": format!("http://{}", setup.mock.address),
        "challenge": null, "clientId": "c", "clientSecret": "s", "scopes": ["read"],
        "accessToken": "old", "refreshToken": "refresh-0", "receivedAt": 1_700_000_000, "expiresIn": 3600,
    });
    setup.fixture.write(".mcp-on-demand/credentials/r.json", record.to_string());
    setup.call("echo").ok();
    assert!(setup.mock.requests("").iter().all(|request| request.header("authorization") != "Bearer old"));
}

#[test]
fn without_a_browser_the_address_is_pasted_or_passed_to_a_second_command() {
    let setup = Setup::new();
    let (login, page) = setup.begin(&[]);
    let redirect = redirect_of(&page);
    assert_eq!(agent().get(redirect.replace("state=", "state=forged")).call().unwrap().status(), 404);
    login.with_stdin(&format!(" {redirect}\n")).finish().ok();
    setup.call("echo").ok();

    let begun = setup.fixture.run(&["login", "r", "--no-wait", "--json"]).ok().json();
    let redirect = redirect_of(begun["authorizationUrl"].as_str().unwrap());
    setup
        .fixture
        .run(&["login", "r", &redirect.replace("state=", "state=forged")])
        .fails(6, "no login that is under way");
    setup.fixture.run(&["login", "r", &redirect]).ok();
    setup.call("echo").ok();
    assert_eq!(setup.state().issued, 2);
}

#[test]
fn a_login_that_is_refused_or_abandoned_ends_and_says_why() {
    let mut setup = Setup::new();
    let (login, page) = setup.begin(&[]);
    let refused =
        login.with_stdin(&(redirect_of(&page).replace("code=1", "error=access_denied") + "\n")).finish();
    setup.fixture.env.push(("MCP_ON_DEMAND_ANSWER_TIMEOUT", "50ms".into()));
    let abandoned = setup.fixture.run(&["login", "r"]);
    for (outcome, why) in [(refused, "the issuer said access_denied"), (abandoned, "did not come back")] {
        assert_eq!(outcome.status, Some(6));
        assert_contains(outcome.stderr, why);
    }
    setup.fixture.run(&["login", "demo"]).fails(2, "only a url needs a login");
}

#[test]
fn many_calls_spend_a_refresh_token_once_and_its_successor_is_saved() {
    let setup = Setup::new();
    setup.log_in(&[]);
    setup.call("echo").ok();
    setup.state().is_expired = true;
    let calls: Vec<_> = (0..12).map(|_| setup.fixture.spawn(&["call", "r", "echo"])).collect();
    for call in calls {
        call.finish().ok();
    }
    assert_eq!(setup.renewals(), 1);

    setup.fixture.run(&["shutdown", "--force"]).ok();
    setup.state().is_expired = true;
    setup.call("echo").ok();
    assert_eq!(setup.mock.requests("POST /token")[2].parameter("resource"), setup.mock.url());
}

#[test]
fn a_failed_renewal_ends_a_login_only_if_the_issuer_rejects_it() {
    for (refusal, status, part, renewals) in [
        ((400, "invalid_grant"), 6, "needs a login", 1..=1),
        ((401, "invalid_client"), 6, "needs a login", 1..=1),
        ((400, "temporarily_unavailable"), 3, "could not renew its login", 1..=2),
        ((500, "server_error"), 3, "could not renew its login", 1..=2),
    ] {
        let setup = Setup::new();
        setup.log_in(&[]);
        setup.call("echo").ok();
        setup.state().is_expired = true;
        setup.state().renewal_error = Some(refusal);
        for _ in 0..2 {
            assert!(!setup.call("echo").fails(status, part).stderr.contains("refresh-1"));
        }
        assert!(renewals.contains(&setup.renewals()));
        if status == 3 {
            setup.state().renewal_error = None;
            wait_until("the login to be renewed", || setup.call("echo").status == Some(0));
        }
    }
}

#[test]
fn a_step_up_keeps_the_earlier_scopes_and_the_session() {
    let setup = Setup::new();
    setup.log_in(&[]);
    setup.call("odd").fails(6, "Run: mcp-on-demand login r --scope write");
    setup.log_in(&["--scope", "write"]);
    assert_eq!(setup.state().scope, "read write");
    assert_eq!(setup.call("odd").ok().json()["notice"], Value::Null);
}

#[test]
fn the_browser_is_sent_only_to_https_or_loopback() {
    let mut setup = Setup::new();
    let opened = setup.fixture.path("opened");
    setup.fixture.env.push(("BROWSER", format!("sh -c 'touch {}'", opened.display())));
    for endpoint in ["file:///etc/passwd", "vscode://run/this", "http://issuer.invalid/authorize"] {
        setup.state().authorization_endpoint = Some(endpoint);
        setup.fixture.run(&["login", "r"]).fails(6, "a login goes only over https");
    }
    assert!(!opened.exists());
    setup.state().authorization_endpoint = None;
    let _login = setup.begin(&[]);
    wait_until("the browser to open", || opened.exists());
}

#[test]
fn tokens_follow_neither_an_edited_url_nor_a_reused_name() {
    let (setup, other) = (Setup::new(), MockHttpServer::start(web::modern));
    setup.log_in(&[]);
    setup.fixture.configure(json!({"r": {"url": other.url()}}));
    setup.call("echo").ok();
    assert!(other.requests("").iter().all(|request| request.header("authorization").is_empty()));
    setup.fixture.run(&["remove", "r"]).ok();
    setup.fixture.run(&["add", "r", &setup.mock.url()]).ok();
    setup.call("echo").fails(6, "needs a login");
    setup.fixture.run(&["add", "r", "--force", "-H", "Authorization: Bearer mine", &setup.mock.url()]).ok();
    setup.call("echo").fails(6, "Check the headers in its entry");
}

#[test]
fn on_a_shared_daemon_a_login_serves_only_its_caller() {
    let Setup { mock, state, fixture } = Setup::new();
    let team = Team::in_fixture(fixture, "");
    let (first, second) = (Setup { mock, state, fixture: team.member("first") }, team.member("second"));
    first.log_in(&[]);
    first.call("echo").ok();
    second.run(&["call", "r", "echo"]).fails(6, "login r");
    second.run(&["logout", "r"]);
    team.member("admin").run(&["call", "r", "echo"]).fails(6, "login r");
    first.fixture.run(&["restart", "r"]).ok();
}

#[test]
fn remove_deletes_every_callers_login_to_that_server_and_no_other() {
    let setup = Setup::new();
    let fixture = &setup.fixture;
    fixture.configure(json!({"r": {"url": setup.mock.url()}, "ra": {"url": setup.mock.url()}}));
    let files = || -> Vec<_> {
        let entries = std::fs::read_dir(fixture.home.join("credentials")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    let log_in_as = |caller: &str, server: &str| {
        let token = fixture.run(&["token", "create", caller]).ok().stdout;
        let bearer = format!("Bearer {}", token.trim());
        let login = |mut request: Value| {
            request["action"] = json!("login");
            request["mcpName"] = json!(server);
            let (_, reply) = fixture.post_raw(&[("authorization", &bearer)], request.to_string());
            serde_json::from_str::<Value>(&reply).unwrap()
        };
        let begun = login(json!({}));
        let finished = login(json!({"redirect": redirect_of(begun["authorizationUrl"].as_str().unwrap())}));
        assert_eq!(finished["success"], true, "{finished}");
    };
    // An earlier release did not name the server in a login's file.
    log_in_as("pi", "ra");
    let of_other_server = files();
    log_in_as("api", "r");
    log_in_as("Still.Known", "r");
    for file in files() {
        let mut record: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        assert!(record.as_object_mut().unwrap().remove("server").is_some());
        std::fs::write(file, record.to_string()).unwrap();
    }
    log_in_as("Has.Left", "r");
    setup.log_in(&[]);
    for caller in ["api", "Has.Left"] {
        fixture.run(&["token", "revoke", caller]).ok();
    }

    assert_contains(fixture.run(&["remove", "r"]).ok().stdout, "deleted 4 logins");
    assert_eq!(files(), of_other_server);
}
