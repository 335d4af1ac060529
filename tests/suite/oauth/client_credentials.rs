//! The client-credentials grant, with which a service calls a server without a login.

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::rsa::{KeyPair as RsaKeyPair, KeySize};
use aws_lc_rs::signature::{self, KeyPair, UnparsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};

use super::issuer::{Account, Reply, Site, error, not_found, ok};
use crate::support::web::HttpRequest;
use crate::support::*;

/// Accepts the secret `secret-of-app`, and any assertion whose audience is the token endpoint. The tests check
/// an assertion's signature themselves.
fn issuer(account: &mut Account, request: &HttpRequest) -> Reply {
    let token_endpoint = format!("{}/token", account.issuer);
    let assertion = request.parameter("client_assertion");
    let is_client = request.header("authorization") == "Basic YXBwOnNlY3JldC1vZi1hcHA="
        || (!assertion.is_empty() && part_of(&assertion, 1)["aud"] == token_endpoint);
    match request.label().as_str() {
        "GET /.well-known/oauth-authorization-server" => {
            ok(json!({"issuer": account.issuer, "token_endpoint": token_endpoint}))
        }
        "POST /token" if is_client && request.parameter("grant_type") == "client_credentials" => {
            ok(account.issue_access_token())
        }
        "POST /token" => error(401, "invalid_client", request.header("authorization")),
        _ => not_found(),
    }
}

fn part_of(jwt: &str, index: usize) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(index).unwrap()).unwrap())
        .unwrap()
}

fn with_secret(secret: &str) -> Value {
    json!({
        "grantType": "client_credentials", "clientId": "app", "clientSecret": secret, "scopes": ["read"],
        "authorizationParams": {"audience": "api"},
    })
}

#[test]
fn calls_share_one_token_that_is_replaced_as_needed_and_never_stored() {
    let site = Site::new(issuer);
    site.configure(with_secret("secret-of-app"));
    let calls: Vec<_> = (0..6).map(|_| site.fixture.spawn(&["call", "r", "echo"])).collect();
    for call in calls {
        call.finish().ok();
    }
    assert_eq!(site.account().issued, 1);
    site.call_after_expiry().ok();
    let requests = site.issuer.requests("POST /token");
    assert_eq!(requests.len(), 2);
    for request in requests {
        let sent = ["scope", "audience", "resource"].map(|name| request.parameter(name));
        assert_eq!(sent, ["read", "api", &site.server.url()]);
    }
    assert!(!site.fixture.home.join("credentials/r.json").exists());
    site.fixture.run(&["login", "r"]).fails(6, "calls need no login");
}

#[test]
fn a_wrong_secret_points_at_the_entry_and_an_outage_passes() {
    let site = Site::new(issuer);
    site.configure(with_secret("secret-of-app"));
    site.call().ok();
    site.account().outage = Some(error(503, "temporarily_unavailable", ""));
    site.call_after_expiry().fails(3, "gets no token");
    site.account().outage = None;
    wait_until("a new token", || site.call().status == Some(0));

    site.configure(with_secret("not-the-secret"));
    site.call().fails(6, "the issuer said invalid_client (Basic [redacted]). Check oauth in its entry.");
}

#[test]
fn an_issuers_error_during_a_call_does_not_repeat_a_secret_of_the_entry() {
    let site = Site::new(issuer);
    let mut oauth = with_secret("secret-of-app");
    let file = site.fixture.write("tenant-key", "k-0123456789");
    oauth["authorizationParams"]["tenant_key"] = format!("${{file:{}}}", file.display()).into();
    site.configure(oauth);
    site.call().ok();
    assert_eq!(site.issuer.requests("POST /token")[0].parameter("tenant_key"), "k-0123456789");
    site.account().outage = Some(error(503, "temporarily_unavailable", "no tenant for k-0123456789"));
    site.call_after_expiry().fails(3, "no tenant for [redacted]");
}

#[test]
fn a_private_key_signs_the_assertion() {
    let p256 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let p384 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let rsa = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
    let rsa_der: Pkcs8V1Der = rsa.as_der().unwrap();
    let label = "PRIVATE KEY-----";
    let rsa_pem =
        format!("-----BEGIN {label}\n{}\n-----END {label}", BASE64_STANDARD.encode(rsa_der.as_ref()));
    let keys: [(_, _, &'static dyn VerificationAlgorithm, &[u8]); 3] = [
        ("ES256", p256.serialize_pem(), &signature::ECDSA_P256_SHA256_FIXED, p256.public_key_raw()),
        ("ES384", p384.serialize_pem(), &signature::ECDSA_P384_SHA384_FIXED, p384.public_key_raw()),
        ("RS256", rsa_pem, &signature::RSA_PKCS1_2048_8192_SHA256, rsa.public_key().as_ref()),
    ];
    for (name, pem, algorithm, public_key) in keys {
        let site = Site::new(issuer);
        let private_key = format!("${{file:{}}}", site.fixture.write("key.pem", pem).display());
        site.configure(json!({"grantType": "client_credentials", "clientId": "app", "privateKey": private_key, "keyId": "k1"}));
        site.call().ok();
        site.call_after_expiry().ok();

        let requests = site.issuer.requests("POST /token");
        let assertions: Vec<_> =
            requests.iter().map(|request| request.parameter("client_assertion")).collect();
        let audiences: Vec<_> = assertions.iter().map(|jwt| part_of(jwt, 1)["aud"].clone()).collect();
        assert_eq!(audiences, [site.url(""), site.url("/token"), site.url("/token")]);
        assert_ne!(part_of(&assertions[1], 1)["jti"], part_of(&assertions[2], 1)["jti"]);
        assert_eq!(part_of(&assertions[0], 0), json!({"alg": name, "typ": "JWT", "kid": "k1"}));
        let (message, signed) = assertions[0].rsplit_once('.').unwrap();
        let signed = BASE64_URL_SAFE_NO_PAD.decode(signed).unwrap();
        UnparsedPublicKey::new(algorithm, public_key).verify(message.as_bytes(), &signed).unwrap();
    }
}

#[test]
fn a_key_that_cannot_be_read_is_reported() {
    let site = Site::new(issuer);
    site.configure(json!({"grantType": "client_credentials", "clientId": "app", "privateKey": "key.pem"}));
    site.call().fails(6, "oauth.privateKey is not");
}
