//! Mocks of five providers, each with the paths, parameters and errors that the provider or its users describe.

use super::issuer::{Account, Reply, Site, error, is_refresh, merged, not_found, ok};
use crate::support::web::HttpRequest;
use crate::support::*;

/// The client `app` with the secret `secret-of-app`, as HTTP Basic sends it.
const BASIC: &str = "Basic YXBwOnNlY3JldC1vZi1hcHA=";

fn client() -> Value {
    json!({"clientId": "app", "clientSecret": "secret-of-app"})
}

fn has_client_in_form(request: &HttpRequest) -> bool {
    request.parameter("client_id") == "app" && request.parameter("client_secret") == "secret-of-app"
}

fn has_client(request: &HttpRequest) -> bool {
    has_client_in_form(request) || request.header("authorization") == BASIC
}

/// Takes a login through its whole life. `outage` is the provider's way to report a passing failure. Returns the
/// reply to `logout`.
fn exercise(site: &Site, outage: Reply) -> Value {
    site.call().fails(6, "Run: mcp-on-demand login r");
    site.log_in();
    site.call().ok();
    site.call_after_expiry().ok();
    site.fixture.run(&["shutdown"]).ok();
    site.call_after_expiry().ok();
    assert_eq!(site.refreshes(), 2);

    site.account().outage = Some(outage);
    site.call_after_expiry().fails(3, "could not renew its login");
    site.account().outage = None;
    wait_until("the login to be renewed", || site.call().status == Some(0));

    let refreshes = site.refreshes();
    site.account().refresh_token = None;
    for _ in 0..2 {
        site.call_after_expiry().fails(6, "Log in again: mcp-on-demand login r");
    }
    assert_eq!(site.refreshes(), refreshes + 1);

    site.log_in();
    site.call_after_expiry().ok();
    let logged_out = site.fixture.run(&["logout", "r", "--json"]).ok().json();
    assert_eq!(logged_out["revoked"], site.account().access_token.is_none(), "{logged_out}");
    assert_eq!(logged_out["revoked"], site.account().refresh_token.is_none(), "{logged_out}");
    site.call().fails(6, "needs a login");
    logged_out
}

fn entra_id(account: &mut Account, request: &HttpRequest) -> Reply {
    let tenant = format!("{}/organizations", account.issuer);
    let has_resource = !request.parameter("resource").is_empty();
    match request.label().as_str() {
        "GET /organizations/v2.0/.well-known/openid-configuration" => ok(json!({
            "issuer": format!("{}/{{tenantid}}/v2.0", account.issuer),
            "authorization_endpoint": format!("{tenant}/oauth2/v2.0/authorize"),
            "token_endpoint": format!("{tenant}/oauth2/v2.0/token"),
            "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt", "client_secret_basic"],
            "scopes_supported": ["openid", "profile", "email", "offline_access"],
        })),
        _ if has_resource => {
            error(400, "invalid_target", "AADSTS9010010: The resource does not match the scopes.")
        }
        "GET /organizations/oauth2/v2.0/authorize" => account.approve(request),
        "POST /organizations/oauth2/v2.0/token" => {
            if !has_client(request) {
                error(401, "invalid_client", "AADSTS7000215: The client secret is wrong.")
            } else if !account.accepts(request) {
                error(400, "interaction_required", "AADSTS50076: Use multi-factor authentication.")
            } else if is_refresh(request) && !request.parameter("scope").contains("api://app/read") {
                error(400, "invalid_request", "AADSTS90009: The application requests a token for itself.")
            } else {
                let is_offline = account.approved("scope").contains("offline_access");
                let tokens = if is_offline { account.issue_both() } else { account.issue_access_token() };
                ok(merged(tokens, &json!({"expires_in": "3599", "scope": "api://app/read"})))
            }
        }
        _ => not_found(),
    }
}

#[test]
fn entra_id_works_once_the_entry_names_its_issuer() {
    let site = Site::new(entra_id);
    site.account().server_metadata = json!({"authorization_servers": [site.url("/organizations/v2.0")]});
    let keys = site.follow_advice(merged(client(), &json!({"scopes": ["api://app/read"]})));
    assert_eq!(keys, json!({"issuer": site.url("/{tenantid}/v2.0")}));
    let logged_out = exercise(&site, error(400, "temporarily_unavailable", "AADSTS90033"));
    assert_contains(logged_out["message"].as_str().unwrap(), "not revoked: the issuer offers no revocation");
    site.log_in();
    assert_eq!(site.accommodations(), ["mismatched_issuer", "provider_parameters", "loose_issuer_reply"]);
}

fn google(account: &mut Account, request: &HttpRequest) -> Reply {
    match request.label().as_str() {
        "GET /.well-known/openid-configuration" => account.metadata(json!({
            "authorization_endpoint": format!("{}/o/oauth2/v2/auth", account.issuer),
            "revocation_endpoint": format!("{}/revoke", account.issuer),
            "registration_endpoint": null,
            "scopes_supported": ["openid", "email", "profile"],
        })),
        "GET /o/oauth2/v2/auth" => account.approve(request),
        "POST /token" if !has_client(request) => error(401, "invalid_client", "Unauthorized"),
        "POST /token" if !account.accepts(request) => {
            error(400, "invalid_grant", "Token has been expired or revoked.")
        }
        "POST /token" => {
            let has_consented = account.issued == 0 || account.approved("prompt") == "consent";
            let is_offline = account.approved("access_type") == "offline";
            // A refresh token comes only with a consent, and is never rotated.
            let gets_refresh_token = !is_refresh(request) && is_offline && has_consented;
            ok(if gets_refresh_token { account.issue_both() } else { account.issue_access_token() })
        }
        "POST /revoke" if account.revoke(&request.parameter("token")) => {
            (account.access_token, account.refresh_token) = (None, None);
            ok(json!({}))
        }
        "POST /revoke" => error(400, "invalid_token", "Token expired or revoked"),
        _ => not_found(),
    }
}

#[test]
fn google_is_asked_for_offline_access() {
    let site = Site::new(google);
    site.account().server_metadata = json!({
        "authorization_servers": [site.url("/")],
        "scopes_supported": ["https://www.googleapis.com/auth/calendar"],
    });
    site.fixture.run(&["login", "r", "--no-wait"]).fails(6, "put its clientId under oauth");
    site.configure(client());
    assert_eq!(exercise(&site, error(503, "internal_failure", ""))["revoked"], true);

    site.configure(merged(
        client(),
        &json!({"authorizationParams": {"prompt": "select_account", "hd": "a.example"}}),
    ));
    site.log_in();
    let sent = ["prompt", "hd", "access_type"].map(|name| site.account().approved(name));
    assert_eq!(sent, ["select_account", "a.example", "offline"]);
}

/// GitHub sends a form unless JSON is asked for. This mock always does, as it would behind a proxy that drops `Accept`.
fn github(account: &mut Account, request: &HttpRequest) -> Reply {
    let base = format!("{}/login/oauth", account.issuer);
    let form = |text: &str| (200, text.to_owned());
    match request.label().as_str() {
        "GET /.well-known/oauth-authorization-server/login/oauth" => ok(json!({
            "issuer": base,
            "authorization_endpoint": format!("{base}/authorize"),
            "token_endpoint": format!("{base}/access_token"),
        })),
        "GET /login/oauth/authorize" => account.approve(request),
        "POST /login/oauth/access_token" => {
            if !has_client_in_form(request) {
                return form("error=incorrect_client_credentials");
            }
            if !account.accepts(request) {
                return form("error=bad_refresh_token&error_description=The+token+is+incorrect+or+expired.");
            }
            account.issue_both();
            let number = account.issued;
            form(&format!(
                "access_token=access-{number}&expires_in=28800&refresh_token=refresh-{number}&scope=repo%2Cgist"
            ))
        }
        "DELETE /api/v3/applications/app/token"
            if request.header("authorization") == BASIC
                && account.revoke(request.json()["access_token"].as_str().unwrap()) =>
        {
            account.refresh_token = None;
            (204, String::new())
        }
        _ => not_found(),
    }
}

#[test]
fn github_sends_forms_and_errors_with_status_200() {
    let site = Site::new(github);
    site.account().server_metadata = json!({"authorization_servers": [site.url("/login/oauth")]});
    site.configure(client());
    assert_eq!(exercise(&site, (502, "<html>Unicorn</html>".to_owned()))["revoked"], true);
    let granted = site.fixture.run(&["login", "r", &site.authorize(), "--json"]).ok().json();
    assert_eq!(granted["scopes"], json!(["repo", "gist"]));
    assert_eq!(site.accommodations(), ["loose_issuer_reply", "other_client_authentication"]);
}

#[test]
fn a_github_login_is_revoked_after_its_access_token_has_expired() {
    let site = Site::new(github);
    site.account().server_metadata = json!({"authorization_servers": [site.url("/login/oauth")]});
    site.configure(client());
    site.log_in();
    let file = site.fixture.read_state("credentials/r.json");
    let expired = merged(serde_json::from_str(&file).unwrap(), &json!({"receivedAt": 0}));
    site.fixture.write_state("credentials/r.json", expired.to_string());
    site.account().access_token = None;
    assert_eq!(site.fixture.run(&["logout", "r", "--json"]).ok().json()["revoked"], true);
    assert_eq!(site.account().refresh_token, None);
}

fn slack(account: &mut Account, request: &HttpRequest) -> Reply {
    let failure = |code: &str| ok(json!({"ok": false, "error": code}));
    match request.label().as_str() {
        "GET /.well-known/oauth-authorization-server" => account.metadata(json!({
            "authorization_endpoint": format!("{}/oauth/v2_user/authorize", account.issuer),
            "token_endpoint": format!("{}/api/oauth.v2.user.access", account.issuer),
            "registration_endpoint": null,
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
        })),
        "GET /oauth/v2_user/authorize" if !request.parameter("scope").is_empty() => account.approve(request),
        "POST /api/oauth.v2.user.access" => {
            if !has_client_in_form(request) {
                return failure("bad_client_secret");
            }
            if !account.accepts(request) {
                return failure("invalid_refresh_token");
            }
            let user = merged(
                account.issue_both(),
                &json!({"token_type": "user", "scope": "chat:write,users:read"}),
            );
            ok(merged(
                json!({"ok": true}),
                &if is_refresh(request) { user } else { json!({"authed_user": user}) },
            ))
        }
        "POST /api/auth.revoke" if account.revoke(&request.parameter("token")) => {
            ok(json!({"ok": true, "revoked": true}))
        }
        "POST /api/auth.revoke" => failure("invalid_auth"),
        _ => not_found(),
    }
}

#[test]
fn slack_nests_its_tokens_and_says_ok_false() {
    let site = Site::new(slack);
    site.account().server_metadata = json!({"scopes_supported": ["chat:write", "users:read"]});
    site.configure(json!({"clientId": "app", "clientSecret": "not-the-secret"}));
    site.fixture.run(&["login", "r", &site.authorize()]).fails(6, "the issuer said bad_client_secret");
    site.configure(client());
    assert_eq!(exercise(&site, ok(json!({"ok": false, "error": "ratelimited"})))["revoked"], true);
    assert!(!site.issuer.requests("POST /api/auth.revoke").iter().any(has_client));
}

fn atlassian(account: &mut Account, request: &HttpRequest) -> Reply {
    match request.label().as_str() {
        // The metadata of a tenant names the root as its issuer, and only that metadata offers registration.
        "GET /.well-known/oauth-authorization-server/tenant" => account.metadata(json!({
            "token_endpoint": format!("{}/oauth/token", account.issuer),
            "revocation_endpoint": format!("{}/oauth/revoke", account.issuer),
            "scopes_supported": ["offline_access"],
        })),
        "POST /register" => ok(json!({
            "client_id": "app", "client_secret": "secret-of-app", "token_endpoint_auth_method": "client_secret_post",
        })),
        "GET /authorize" => account.approve(request),
        "POST /oauth/token" | "POST /oauth/revoke" if !has_client_in_form(request) => {
            error(401, "access_denied", "Unauthorized")
        }
        "POST /oauth/token" if !account.accepts(request) => {
            error(403, "invalid_grant", "Unknown or invalid refresh token.")
        }
        "POST /oauth/token" if account.approved("scope").contains("offline_access") => {
            ok(account.issue_both())
        }
        "POST /oauth/token" => ok(account.issue_access_token()),
        "POST /oauth/revoke" => {
            account.revoke(&request.parameter("token"));
            (200, String::new())
        }
        _ => not_found(),
    }
}

#[test]
fn atlassian_works_once_the_entry_names_its_issuer() {
    let site = Site::new(atlassian);
    site.account().server_metadata =
        json!({"authorization_servers": [site.url("/tenant")], "scopes_supported": ["read:jira-work"]});
    assert_eq!(site.follow_advice(json!({})), json!({"issuer": site.url("")}));
    assert_eq!(exercise(&site, (429, String::new()))["revoked"], true);
    assert!(site.issuer.requests("POST").iter().all(|request| request.header("authorization").is_empty()));
}
