//! Issuers that bend OAuth in ways that are not special to one provider, and entries that name their issuer.

use super::issuer::{Site, error, is_refresh, merged, not_found, ok, standard};
use crate::support::*;

const METADATA: &str = "GET /.well-known/oauth-authorization-server";

#[test]
fn a_refresh_that_is_refused_for_its_resource_is_repeated_without_and_that_is_remembered() {
    let site = Site::new(|account, request| {
        if is_refresh(request) && !request.parameter("resource").is_empty() {
            return error(400, "invalid_target", "");
        }
        standard(account, request)
    });
    site.log_in();
    site.call_after_expiry().ok();
    site.fixture.run(&["shutdown"]).ok();
    site.call_after_expiry().ok();
    assert_eq!(site.refreshes(), 3);
    assert_eq!(site.accommodations(), ["other_refresh_parameters"]);
}

#[test]
fn a_refresh_that_is_refused_without_a_scope_is_repeated_with_one() {
    let site = Site::new(|account, request| {
        if is_refresh(request) && request.parameter("scope") != "read" {
            return error(400, "invalid_request", "AADSTS90009");
        }
        standard(account, request)
    });
    site.configure(json!({"scopes": ["read"]}));
    site.log_in();
    site.call_after_expiry().ok();
}

#[test]
fn a_client_authenticates_as_its_registration_says() {
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA => account.metadata(
            json!({"token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"]}),
        ),
        "POST /register" => ok(json!({
            "client_id": "c", "client_secret": "given-out", "redirect_uris": [],
            "token_endpoint_auth_method": "client_secret_post",
        })),
        "POST /token" if request.parameter("client_secret") != "given-out" => {
            error(401, "invalid_client", "")
        }
        _ => standard(account, request),
    });
    site.log_in();
    site.fixture.run(&["shutdown"]).ok();
    site.call_after_expiry().ok();
    assert_eq!(site.issuer.requests("POST /token").len(), 2);
}

#[test]
fn a_refused_registration_is_repeated_with_what_the_issuer_lists() {
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA => account.metadata(json!({"grant_types_supported": ["authorization_code"]})),
        "POST /register" if request.json()["grant_types"] != json!(["authorization_code"]) => {
            error(400, "invalid_client_metadata", "")
        }
        "POST /register" => ok(json!({"client_id": 7})),
        _ => standard(account, request),
    });
    site.log_in();
    assert_eq!(site.account().approved("client_id"), "7");
    assert_eq!(site.accommodations(), ["narrower_registration"]);
}

#[test]
fn a_refresh_needs_no_metadata() {
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA if account.issued > 0 => not_found(),
        _ => standard(account, request),
    });
    site.log_in();
    site.fixture.run(&["shutdown"]).ok();
    site.call_after_expiry().ok();
}

#[test]
fn loosely_typed_metadata_is_read() {
    let site = Site::new(standard);
    let resource = site.server.url() + "/";
    site.account().server_metadata = json!({"resource": resource, "authorization_servers": site.url(""), "scopes_supported": "read write"});
    site.log_in();
    assert_eq!(site.account().approved("scope"), "read write");
    assert_eq!(site.account().approved("resource"), resource);
}

#[test]
fn a_dead_refresh_token_is_recognised_without_an_error_code() {
    let site = Site::new(standard);
    site.log_in();
    site.account().outage =
        Some((400, json!({"status": 400, "message": "Invalid refresh token"}).to_string()));
    site.call_after_expiry().fails(6, "Log in again");
    assert_eq!(site.refreshes(), 1);
}

#[test]
fn an_oversized_reply_fails_the_renewal_and_keeps_the_login() {
    let site = Site::new(standard);
    site.log_in();
    site.account().outage = Some((200, " ".repeat(300 << 10)));
    site.call_after_expiry().fails(3, "over 256 KiB");
    site.account().outage = None;
    wait_until("the login to be renewed", || site.call().status == Some(0));
}

#[test]
fn the_entry_replaces_or_leaves_out_the_resource() {
    let site = Site::new(standard);
    for (resource, sent) in [(json!("api://app"), "api://app"), (json!(false), "")] {
        site.configure(json!({"resource": resource}));
        site.log_in();
        site.call_after_expiry().ok();
        assert_eq!(site.account().approved("resource"), sent);
        assert!(
            site.issuer
                .requests("POST /token")
                .iter()
                .rev()
                .take(2)
                .all(|it| it.parameter("resource") == sent)
        );
    }
}

#[test]
fn metadata_for_another_resource_is_refused_unless_the_entry_names_that_resource() {
    let site = Site::new(standard);
    site.account().server_metadata = json!({"resource": "api://app"});
    site.fixture.run(&["login", "r", "--no-wait"]).fails(6, "resource mismatch");
    site.configure(json!({"resource": "api://app"}));
    site.log_in();
}

#[test]
fn an_entry_with_endpoints_needs_no_metadata() {
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA => not_found(),
        _ => standard(account, request),
    });
    site.fixture.run(&["login", "r", "--no-wait"]).fails(6, "Cannot log in to r");
    site.configure(json!({
        "authorizationUrl": site.url("/authorize?tenant=a"), "tokenUrl": site.url("/token"),
        "registrationUrl": site.url("/register"), "audiences": ["one", "two"],
    }));
    site.log_in();
    assert_eq!(["tenant", "audience"].map(|name| site.account().approved(name)), ["a", "one two"]);
    site.call_after_expiry().ok();
}

#[test]
fn an_entry_names_where_the_metadata_is() {
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA => not_found(),
        "GET /metadata.json" => account.metadata(json!({})),
        _ => standard(account, request),
    });
    site.configure(
        json!({"authServerMetadataUrl": site.url("/metadata.json"), "issuer": site.url("/other")}),
    );
    site.fixture.run(&["login", "r", "--no-wait"]).fails(6, "names another issuer than oauth.issuer");
    site.configure(json!({"authServerMetadataUrl": site.url("/metadata.json")}));
    site.log_in();
}

#[test]
fn metadata_that_only_claims_the_named_issuer_gets_no_credentials() {
    let trusted = Site::new(standard);
    let site = Site::new(|account, request| match request.label().as_str() {
        METADATA => account.metadata(json!({"issuer": account.server_metadata["claimed"]})),
        _ => standard(account, request),
    });
    site.account().server_metadata = json!({"claimed": trusted.url("")});
    site.configure(json!({"issuer": trusted.url(""), "clientId": "app", "clientSecret": "secret-of-app"}));
    site.log_in();
    assert_eq!(trusted.account().issued, 1);
    assert!(site.issuer.requests("POST").is_empty());

    site.fixture.run(&["logout", "r"]).ok();
    let keys = site.follow_advice(json!({}));
    assert_eq!(keys["tokenUrl"], site.url("/token"));
}

#[test]
fn a_redirect_from_another_issuer_is_refused() {
    let site = Site::new(standard);
    let redirect = site.authorize() + "&iss=https://other.invalid";
    site.fixture.run(&["login", "r", &redirect]).fails(6, "another issuer answered");
    assert_eq!(site.account().issued, 0);
}

#[test]
fn a_logout_that_cannot_revoke_still_deletes_the_login_and_says_so() {
    let site = Site::new(standard);
    site.configure(json!({"revocationUrl": site.url("/revoke")}));
    site.log_in();
    site.account().outage = Some(error(503, "down", "cannot revoke refresh-1"));
    let logged_out = site.fixture.run(&["logout", "r", "--json"]).ok().json();
    assert_eq!(logged_out["revoked"], false);
    assert_contains(
        logged_out["message"].as_str().unwrap(),
        "not revoked: the issuer said down (cannot revoke [redacted])",
    );
    site.call().fails(6, "needs a login");
}

#[test]
fn a_mistake_under_oauth_names_its_key() {
    let site = Site::new(standard);
    for (oauth, part) in [
        (json!({"authorizationParams": {"state": "fixed"}}), "oauth.authorizationParams: remove state"),
        (json!({"tokenUrl": "token"}), "oauth.tokenUrl: expected"),
        (json!({"grantType": "client_credentials"}), "needs clientId, and clientSecret or privateKey"),
    ] {
        site.configure(merged(json!({"clientId": "app"}), &oauth));
        assert_contains(site.call().stderr, part);
    }
}

#[test]
fn import_carries_over_the_issuer_settings_of_other_clients() {
    let fixture = Fixture::new();
    let oauth = json!({
        "authorizationUrl": "https://i.invalid/a", "tokenUrl": "https://i.invalid/t", "audiences": ["api"],
        "registrationUrl": "https://i.invalid/r",
    });
    let gemini = json!({"mcpServers": {"g": {"httpUrl": "https://g.invalid", "oauth": oauth}}});
    fixture.write(".gemini/settings.json", gemini.to_string());
    fixture.write(
        ".codex/config.toml",
        "[mcp_servers.c]\nurl = 'https://c.invalid'\noauth_resource = 'api://c'",
    );
    let report = fixture.run(&["import"]).ok().stdout;
    assert!(!report.contains("not carried over"), "{report}");
    let config = fixture.config_text();
    let config: Value = serde_json::from_str(&config).unwrap();
    assert_eq!(config["g"]["oauth"], oauth);
    assert_eq!(config["c"]["oauth"], json!({"resource": "api://c"}));

    fixture.configure(json!({"c": {"url": "https://c.invalid"}}));
    assert_contains(fixture.run(&["import"]).ok().stdout, "not carried over: oauth.resource");
}
