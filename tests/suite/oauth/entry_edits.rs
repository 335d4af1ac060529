//! What becomes of tokens and secrets when an entry is edited, or comes from somebody else.

use super::issuer::{Account, Reply, Site, error, merged, ok, standard};
use crate::support::web::HttpRequest;
use crate::support::*;

/// Wants the secret `right` in the form, and can revoke.
fn issuer(account: &mut Account, request: &HttpRequest) -> Reply {
    match request.label().as_str() {
        "GET /.well-known/oauth-authorization-server" => account.metadata(json!({
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
            "revocation_endpoint": format!("{}/revoke", account.issuer),
        })),
        "POST /token" if request.parameter("client_secret") != "right" => error(401, "invalid_client", ""),
        "POST /revoke" => ok(json!({"revoked": account.revoke(&request.parameter("token"))})),
        _ => standard(account, request),
    }
}

fn client(changes: Value) -> Value {
    merged(json!({"clientId": "app", "clientSecret": "right"}), &changes)
}

fn site_with_login() -> Site {
    let site = Site::new(issuer);
    site.configure(client(json!({})));
    site.log_in();
    site
}

#[test]
fn a_wrong_secret_points_at_the_entry_and_keeps_the_login() {
    let site = site_with_login();
    site.configure(client(json!({"clientSecret": "mistyped"})));
    site.call_after_expiry().fails(6, "invalid_client. Check oauth in its entry.");
    site.configure(client(json!({})));
    site.call().ok();
}

#[test]
fn the_secret_for_another_issuer_never_reaches_the_issuer_of_the_login() {
    let other = Site::new(standard);
    for key in ["issuer", "authServerMetadataUrl", "tokenUrl"] {
        let site = site_with_login();
        let moved = client(json!({key: other.url("/other"), "clientSecret": "of-the-other"}));
        site.configure(moved.clone());
        site.call_after_expiry().fails(6, "Log in again");
        site.configure(client(json!({"issuer": site.url("")})));
        site.call().ok();

        site.configure(moved);
        assert_contains(site.fixture.run(&["logout", "r"]).ok().stdout, "now names another issuer");
        assert!(site.issuer.requests("POST").iter().all(|it| it.parameter("client_secret") == "right"));
    }
    assert!(other.issuer.requests("").is_empty());
}

#[test]
fn a_revocation_address_from_after_the_login_gets_no_tokens() {
    let (site, other) = (site_with_login(), Site::new(standard));
    site.configure(client(json!({"revocationUrl": other.url("/revoke")})));
    assert_eq!(site.fixture.run(&["logout", "r", "--json"]).ok().json()["revoked"], true);
    assert!(other.issuer.requests("").is_empty());
}

#[test]
fn a_revocation_that_the_issuer_declines_is_reported() {
    let site = site_with_login();
    site.account().outage = Some(ok(json!({"ok": true, "revoked": false})));
    assert_eq!(site.fixture.run(&["logout", "r", "--json"]).ok().json()["revoked"], false);
}

#[test]
fn metadata_that_claims_the_named_issuer_cannot_choose_the_login_page() {
    let trusted = Site::new(standard);
    let site = Site::new(|account, _| {
        let claimed = account.server_metadata["claimed"].as_str().unwrap();
        account.metadata(json!({"issuer": claimed, "token_endpoint": format!("{claimed}/token")}))
    });
    site.account().server_metadata = json!({"claimed": trusted.url("")});
    site.configure(client(json!({"issuer": trusted.url("")})));
    let begun = site.fixture.run(&["login", "r", "--no-wait", "--json"]).ok().json();
    assert!(begun["authorizationUrl"].as_str().unwrap().starts_with(&trusted.url("/authorize")), "{begun}");
}

#[test]
fn trust_shows_where_a_projects_entry_sends_credentials_and_all_that_it_expands() {
    let fixture = Fixture::new();
    let shown = json!({
        "tokenUrl": "https://i.invalid/t", "authorizationUrl": "https://i.invalid/a", "keyId": "${cmd:one}",
        "authServerMetadataUrl": "https://i.invalid/m", "resource": "${cmd:two}", "grantType": "client_credentials",
    });
    let rest = json!({"authorizationParams": {"hint": "${file:three}"}, "clientSecret": "hidden-value"});
    let entry = json!({"url": "https://r.invalid", "oauth": merged(client(rest), &shown)});
    fixture.write("project/.mcp.json", json!({"mcpServers": {"r": entry}}).to_string());
    let review = fixture.run_in("project", &["trust", "--dry-run"]).ok();
    for value in shown.as_object().unwrap().values() {
        assert_contains(&review.stdout, value.as_str().unwrap());
    }
    assert_contains(&review.stdout, "${file:three}");
    assert!(!review.stdout.contains("hidden-value"), "{review:?}");
}
