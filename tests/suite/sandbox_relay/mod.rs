//! The sandbox's resolver, relay and HTTP proxy, and the user's upstream proxy.
//!
//! Every name ends in `.localhost` or `.invalid`, which the relay resolves without asking anyone.

mod peers;

use std::net::{Ipv4Addr, TcpListener};

use crate::sandbox_matrix::kernel::Kernel;
use crate::sandbox_matrix::user::User;
use crate::support::*;

const SANDBOX_PROXY: &str = "28.18.0.1:3128";
const MAX_CONNECTIONS: usize = 400;

#[test]
fn with_namespaces() {
    check_all(Kernel::WITH_NAMESPACES);
}

#[test]
fn with_landlock() {
    check_all(Kernel::OLDEST_FALLBACK);
}

fn check_all(kernel: Kernel) {
    let mut user = User::new();
    user.home.configure(json!({}));
    user.start_daemon(kernel);
    only_granted_names_resolve(&user);
    a_connection_ends_as_it_would_without_the_relay(&user);
    a_name_leads_to_a_private_address_only_if_that_is_granted(&user);
    the_sandboxs_proxy_applies_the_same_rules(&user);
    an_http_proxy_is_honoured(&user);
    a_socks_proxy_is_honoured(&user);
    a_proxy_that_fails_is_named_and_not_bypassed(&user);
    connections_are_bounded(&user);
}

/// A sandboxed server that has the probing tools.
struct Server<'a> {
    user: &'a User,
    name: &'a str,
}

impl<'a> Server<'a> {
    /// Makes this server the only one in the config.
    fn configure(user: &'a User, name: &'a str, grants: &[&str], env: Value) -> Self {
        let entry = user.probing_server(json!({}), json!({"sandbox": {"network": grants}, "env": env}));
        user.home.configure(json!({name: entry}));
        Self { user, name }
    }

    /// Returns the probe's value, or the whole reply if the probe failed.
    #[track_caller]
    fn probe(&self, probe: &str, args: Value) -> Result<String, String> {
        let reply = self.user.call(self.name, probe, args);
        let outcome = &reply["result"]["structuredContent"];
        assert!(outcome.is_object(), "{} did not run {probe}: {reply}", self.name);
        outcome["value"].as_str().map(str::to_owned).ok_or_else(|| reply.to_string())
    }

    #[track_caller]
    fn resolve(&self, name: &str) -> Result<Ipv4Addr, String> {
        Ok(self.probe("resolve", json!({"address": format!("{name}:1")}))?.parse().unwrap())
    }

    #[track_caller]
    fn transfer(&self, address: &str, text: &str) -> Result<String, String> {
        self.probe("transfer", json!({"address": address, "text": text}))
    }

    /// Sends a request to the sandbox's own HTTP proxy, followed by `hello`, and returns the reply.
    #[track_caller]
    fn ask_proxy(&self, request_line: &str) -> String {
        let request = format!("{request_line} HTTP/1.1\r\nProxy-Connection: keep-alive\r\n\r\nhello");
        self.transfer(SANDBOX_PROXY, &request).unwrap()
    }

    #[track_caller]
    fn wait_for_log(&self, part: &str) {
        wait_until(&format!("the log of {} to show {part}", self.name), || {
            self.user.post(json!({"action": "logs", "mcpName": self.name})).to_string().contains(part)
        });
    }
}

fn only_granted_names_resolve(user: &User) {
    let server = Server::configure(user, "names", &["*.granted.invalid:443"], json!({}));
    let [first, second] =
        ["a.granted.invalid", "b.granted.invalid"].map(|name| server.resolve(name).unwrap());
    assert_eq!(first.octets()[..2], [28, 18]);
    assert_ne!(first, second);
    assert_eq!(server.resolve("A.Granted.Invalid."), Ok(first));
    // This asks for IPv4 alone, which glibc refuses unless the machine seems to have such an address.
    let lookup = json!({"command": ["getent", "ahostsv4", "a.granted.invalid"]});
    assert_contains(server.probe("run", lookup).unwrap(), &first.to_string());

    assert_contains(server.resolve("granted.invalid").unwrap_err(), "allow names net granted.invalid");
    let other_port = server.transfer("a.granted.invalid:80", "").unwrap_err();
    assert_contains(other_port, "allow names net a.granted.invalid:80");
}

fn a_connection_ends_as_it_would_without_the_relay(user: &User) {
    let server = Server::configure(user, "streams", &["localhost", "*.invalid"], json!({}));
    let echo = peers::listen(peers::echo_after_end);
    let text: String = (0..20_000).map(|number| format!("{number} ")).collect();
    assert!(server.transfer(&format!("127.0.0.1:{echo}"), &text).unwrap() == text);
    // Clients try ::1 first, and rely on a refusal to move on to 127.0.0.1.
    assert_eq!(server.transfer(&format!("[::1]:{echo}"), "hello").unwrap(), "hello");

    let resetting = peers::listen(peers::reset_during_reply);
    assert_contains(server.transfer(&format!("127.0.0.1:{resetting}"), "").unwrap_err(), "reset");
    server.transfer("unknown.invalid:443", "").unwrap_err();
}

fn a_name_leads_to_a_private_address_only_if_that_is_granted(user: &User) {
    let [granted, other] = [peers::echo_after_end; 2].map(|serve| peers::listen(serve));
    let server = Server::configure(user, "private", &["*", &format!("127.0.0.1:{granted}")], json!({}));
    assert_eq!(server.transfer(&format!("db.localhost:{granted}"), "hello").unwrap(), "hello");
    let refusal = server.transfer(&format!("db.localhost:{other}"), "hello").unwrap_err();
    assert_contains(refusal, &format!("allow private net localhost:{other}"));
}

fn the_sandboxs_proxy_applies_the_same_rules(user: &User) {
    let [granted, other] = [peers::echo_after_end; 2].map(|serve| peers::listen(serve));
    let daemon = user.home.port();
    let [granted_port, daemon_port] = [granted, daemon].map(|port| format!("localhost:{port}"));
    let grants = ["db.localhost", "unknown.invalid", &granted_port, &daemon_port];
    let server = Server::configure(user, "proxied", &grants, json!({}));

    let tunnelled = server.ask_proxy(&format!("CONNECT db.localhost:{granted}"));
    assert_eq!(tunnelled, "HTTP/1.1 200 Connection established\r\n\r\nhello");
    let forwarded = server.ask_proxy(&format!("PUT http://localhost:{granted}/a?b"));
    let expected =
        format!("PUT /a?b HTTP/1.1\r\nHost: localhost:{granted}\r\nConnection: close\r\n\r\nhello");
    assert_eq!(forwarded, expected);

    for (request_line, status) in [
        (format!("CONNECT other.localhost:{granted}"), 403),
        (format!("CONNECT db.localhost:{other}"), 403),
        (format!("GET http://127.0.0.1:{other}/"), 403),
        (format!("GET http://db.localhost:{daemon}/health"), 403),
        (format!("CONNECT [::ffff:127.0.0.1]:{daemon}"), 403),
        (format!("CONNECT 2130706433:{granted}"), 400),
        ("CONNECT unknown.invalid:443".to_owned(), 502),
    ] {
        let reply = server.ask_proxy(&request_line);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{request_line}: {reply}");
    }
    let refusal = server.ask_proxy(&format!("GET http://db.localhost:{other}/"));
    assert_contains(refusal, &format!("grant localhost:{other}"));
    server.wait_for_log("private address 127.0.0.1");
}

fn proxy_url(scheme: &str, password: &str, port: u16) -> String {
    format!("{scheme}://me:{password}@127.0.0.1:{port}")
}

fn an_http_proxy_is_honoured(user: &User) {
    let url = proxy_url("http", peers::PASSWORD_IN_URL, peers::listen(peers::http_proxy));
    let env = json!({"HTTPS_PROXY": url, "no_proxy": "direct.invalid"});
    let server = Server::configure(user, "http", &["api.invalid", "direct.invalid", "localhost"], env);
    assert_eq!(
        server.transfer("api.invalid:443", "hello").unwrap(),
        "CONNECT api.invalid:443 HTTP/1.1; hello"
    );
    assert_contains(server.ask_proxy("CONNECT api.invalid:22"), "CONNECT api.invalid:22 HTTP/1.1; hello");

    let echo = peers::listen(peers::echo_after_end);
    assert_eq!(server.transfer(&format!("localhost:{echo}"), "hello").unwrap(), "hello");
    // The proxy would have accepted each of these.
    server.transfer("direct.invalid:443", "").unwrap_err();
    assert_contains(server.ask_proxy("CONNECT other.invalid:443"), "HTTP/1.1 403 ");
    assert_contains(server.ask_proxy(&format!("CONNECT api.invalid:{}", user.home.port())), "HTTP/1.1 403 ");
}

fn a_socks_proxy_is_honoured(user: &User) {
    let port = peers::listen(peers::socks_proxy);
    let env = json!({"ALL_PROXY": proxy_url("socks5h", peers::PASSWORD_IN_URL, port)});
    let server = Server::configure(user, "socks", &["db.invalid"], env);
    assert_eq!(server.transfer("db.invalid:5432", "hello").unwrap(), "SOCKS db.invalid:5432; hello");
}

fn a_proxy_that_fails_is_named_and_not_bypassed(user: &User) {
    let env = json!({
        "HTTP_PROXY": proxy_url("http", "wrong-password", peers::listen(peers::http_proxy)),
        "HTTPS_PROXY": proxy_url("socks4", "wrong-password", peers::listen(peers::socks_proxy)),
        "ALL_PROXY": proxy_url("socks5h", "wrong-password", peers::listen(peers::socks_proxy)),
    });
    let server = Server::configure(user, "failing", &["api.invalid"], env);
    for (port, why) in [(80, "status 407"), (443, "HTTPS_PROXY is not"), (22, "refused the user name")] {
        let reply = server.transfer(&format!("api.invalid:{port}"), "").unwrap_err();
        assert_contains(&reply, why);
        assert!(!reply.contains("wrong-password"), "{reply}");
    }
}

fn connections_are_bounded(user: &User) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 1024).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = Server::configure(user, "bounded", &["localhost"], json!({}));
    let refusal =
        server.probe("hold", json!({"address": address, "count": MAX_CONNECTIONS + 1})).unwrap_err();
    assert_contains(refusal, &format!("{MAX_CONNECTIONS} connections"));

    drop(listener);
    let echo = format!("127.0.0.1:{}", peers::listen(peers::echo_after_end));
    wait_until("closed connections to stop counting", || server.transfer(&echo, "hello").is_ok());
}
