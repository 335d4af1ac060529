//! Who may call. The tests that need a second Unix user are in `real::users`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const LIST: &str = r#"{"action":"list"}"#;

#[test]
fn foreign_origins_and_hosts_are_refused_on_every_route() {
    let fixture = Fixture::plain();
    let port = fixture.port();
    let foreign = [
        ("origin", "https://example.com".to_owned()),
        ("origin", "null".to_owned()),
        ("origin", "http://127.0.0.1".to_owned()),
        ("origin", format!("http://127.0.0.1:{}", port - 1)),
        ("origin", format!("https://127.0.0.1:{port}")),
        ("host", format!("rebound.example:{port}")),
        ("host", "127.0.0.1.example".to_owned()),
    ];
    for (name, value) in &foreign {
        let headers = [(*name, value.as_str())];
        let (status, body) = fixture.post_raw(&headers, r#"{"action":"start","mcpName":"s"}"#);
        assert_eq!(status, 403, "{value}");
        assert_error(&serde_json::from_str(&body).unwrap(), "denied", value);
        for path in ["/health", "/metrics", "/", "/nowhere"] {
            assert_eq!(fixture.get(path, &headers).0, 403, "{path} {value}");
        }
    }
    assert_eq!(fixture.recorded("s", "start"), [""; 0]);
}

#[test]
fn the_daemons_own_origin_loopback_names_and_listed_hosts_are_allowed() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_ALLOWED_HOSTS", "devbox,other");
    let url = fixture.url();
    for header in
        [("origin", url.as_str()), ("host", "localhost:1"), ("host", "[::1]"), ("host", "DevBox:9876")]
    {
        assert_eq!(fixture.post_raw(&[header], LIST).0, 200, "{header:?}");
    }
}

#[test]
fn the_owners_token_is_private_checked_and_kept() {
    let fixture = Fixture::new();
    fixture.run(&["start"]).ok();
    for name in ["token", "manager.sock"] {
        assert_eq!(fixture.home.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let bearer = format!("Bearer {}", fixture.read_state("token"));
    fixture.run(&["shutdown"]).ok();

    assert_eq!(fixture.post_raw(&[("authorization", &bearer)], LIST).0, 200);
    let (status, body) = fixture.post_raw(&[("authorization", &bearer[..bearer.len() - 1])], LIST);
    assert_eq!(status, 401);
    assert_error(&serde_json::from_str(&body).unwrap(), "auth_required", "token");
}
