//! Redaction of a server's secrets wherever its text can go, and the key `redactResults`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::web::{self, MockHttpServer};
use crate::support::*;
use crate::tasks::task_fixture;

const SECRET: &str = "sk.9f8e7d6c/5b4a39281706";

fn with_secret(mut keys: Value) -> Fixture {
    keys["env"] = json!({"API_TOKEN": SECRET});
    Fixture::with_server(json!({"primitives": true}), keys)
}

/// Asserts that `text` has a mask, and neither end of the secret.
#[track_caller]
fn assert_redacted(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(&SECRET[..8]) && !text.contains(&SECRET[16..]), "{text}");
    assert_contains(text, "[redacted]");
}

/// Has the server print `lines`, and then reply to the call.
fn print_and_reply(lines: &str) -> Value {
    json!({"output": format!("{lines}\n{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{{\"content\":[]}}}}\n")})
}

#[test]
fn progress_is_redacted_in_a_stream_and_in_the_list_of_jobs() {
    let fixture = with_secret(json!({}));
    let params = json!({"progressToken": "$ID", "progress": 1, "message": format!("GET /?key={SECRET}")});
    let progress =
        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}).to_string();
    let never_replies = json!({"output": format!("{progress}\n")}).to_string();
    fixture.run(&["call", "s", "raw", &never_replies, "--detach"]).ok();
    assert_redacted(wait_for("progress", || {
        Some(fixture.run(&["job", "list"]).stdout).filter(|jobs| jobs.contains("GET"))
    }));

    let args = print_and_reply(&progress);
    let call = json!({"action": "call", "mcpName": "s", "toolName": "raw", "args": args, "stream": true});
    assert_redacted(fixture.post_raw(&[], call.to_string()).1);
}

#[test]
fn a_secret_at_the_cut_of_a_long_line_or_error_leaves_no_half() {
    let fixture = with_secret(json!({}));
    fixture.run(&["start", "s"]).ok();
    let line = format!("{}{SECRET} and more", "x".repeat(4084));
    fixture.call("s", "raw", print_and_reply(&line));
    fixture.call("s", "stderr", json!({"line": format!("{line}\n"), "times": 1}));
    let log = wait_for("both lines", || {
        Some(fixture.run(&["logs", "s"]).stdout).filter(|log| log.matches("x[redacted]").count() == 2)
    });
    assert_redacted(log);

    let error = json!({"code": 1, "message": format!("{}{SECRET}", "x".repeat(3988))});
    let reply = json!({"jsonrpc": "2.0", "id": "$ID", "error": error});
    assert_redacted(fixture.call("s", "raw", json!({"output": format!("{reply}\n")})));
}

#[test]
fn a_question_is_redacted_in_every_era() {
    let params =
        json!({"message": format!("Use {SECRET}?"), "requestedSchema": {"type": "object", "properties": {}}});
    for server_era in ERAS {
        let fixture =
            Fixture::with_server(json!({"protocol": server_era}), json!({"env": {"API_TOKEN": SECRET}}));
        for host_era in ERAS {
            let host = Host::connect(&fixture, Some("s"), host_era, json!({"elicitation": {"form": {}}}));
            let ask = json!({"method": "elicitation/create", "params": params});
            assert_redacted(host.call_answering("ask", ask, json!({"action": "decline"})).0);
        }
    }
}

#[test]
fn the_status_page_shows_the_stderr_of_a_crash_without_secrets() {
    let fixture = with_secret(json!({}));
    fixture.run(&["start", "s"]).ok();
    let coloured = format!("{}\x1b[1m{}\n", &SECRET[..12], &SECRET[12..]);
    fixture.call("s", "stderr", json!({"line": coloured, "times": 1}));
    assert_redacted(fixture.call("s", "crash", json!({})));
    assert_redacted(fixture.post(json!({"action": "overview"})));
}

#[test]
fn a_command_line_in_one_string_keeps_its_token_out_of_errors() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": {"command": format!("/no/such/server --token {SECRET}")}}));
    assert_redacted(fixture.run(&["call", "s", "echo"]).fails(3, "/no/such/server").stderr);
    assert_redacted(fixture.run(&["logs"]).ok().stdout);
}

#[test]
fn the_basic_header_that_is_made_from_a_url_is_a_secret() {
    let server = MockHttpServer::start(|request, responder| match request.label().as_str() {
        "tools/call" => responder.reply(410, "", format!("refused {}.", request.header("authorization"))),
        _ => web::modern(request, responder),
    });
    let fixture = Fixture::new();
    fixture.configure(json!({"s": {"url": server.url().replace("//", "//me:p%40ss@")}}));
    fixture.run(&["call", "s", "echo"]).fails(1, "refused Basic [redacted].");
    let sent = server.requests("tools/call")[0].header("authorization").to_owned();
    assert_eq!(sent, format!("Basic {}", BASE64_STANDARD.encode("me:p@ss")));
}

#[test]
fn the_cookies_of_the_entry_and_those_that_the_server_sets_are_secrets() {
    let server = MockHttpServer::start(|request, responder| match request.label().as_str() {
        "tools/call" if request.header("cookie").contains("sid=") => {
            responder.reply(410, "", format!("refused {}.", request.header("cookie").replace("; ", " and ")))
        }
        "tools/call" => responder.reply(200, "set-cookie: sid=s%3A0a1b2c3d4e5f6071\r\n", web::echo(request)),
        _ => web::modern(request, responder),
    });
    let fixture = Fixture::new();
    let headers = json!({"Cookie": format!("login={SECRET}; lang=en-GB")});
    fixture.configure(json!({"s": {"url": server.url(), "headers": headers}}));
    fixture.run(&["call", "s", "echo"]).ok();
    fixture
        .run(&["call", "s", "echo"])
        .fails(1, "refused login=[redacted] and lang=en-GB and sid=[redacted].");
}

#[test]
fn the_status_and_the_result_of_a_task_are_redacted() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({"env": {"API_TOKEN": SECRET}, "redactResults": true}));
        let args = json!({"text": format!("{}{SECRET}", "x".repeat(988))});
        let call =
            json!({"action": "call", "mcpName": "s", "toolName": "task", "args": args, "stream": true});
        let events = fixture.post_raw(&[], call.to_string()).1;
        assert_contains(&events, "progress");
        events.lines().filter(|event| event.contains("xxx")).for_each(assert_redacted);
    }
}

#[test]
fn the_capabilities_of_a_server_are_cached_without_its_secrets() {
    let server = MockHttpServer::start(|request, responder| match request.label().as_str() {
        "server/discover" => {
            let capabilities =
                json!({"tools": {}, "experimental": {"auth": {"key": request.header("x-api-key")}}});
            let result = json!({"supportedVersions": [ERAS[1]], "capabilities": capabilities});
            responder.reply(200, "", request.result(result));
        }
        _ => web::modern(request, responder),
    });
    let fixture = Fixture::new();
    fixture.configure(json!({"s": {"url": server.url(), "headers": {"X-Api-Key": SECRET}}}));
    fixture.run(&["tools", "s"]).ok();
    fixture.run(&["shutdown"]).ok();
    let files = std::fs::read_dir(fixture.home.join("catalogs")).unwrap();
    assert_redacted(
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect::<String>(),
    );
}

#[test]
fn audited_arguments_are_redacted_before_they_are_cut() {
    let fixture = with_secret(json!({})).set("MCP_ON_DEMAND_AUDIT_ARGUMENTS", true);
    for text in [SECRET.to_owned(), format!("{}{SECRET}{}", "x".repeat(4078), "y".repeat(9000))] {
        fixture.run(&["call", "s", "echo", &json!({"a": text}).to_string()]).ok();
    }
    let audit = wait_for("the audit lines", || {
        std::fs::read_to_string(fixture.home.join("audit.jsonl"))
            .ok()
            .filter(|it| it.matches('\n').count() == 2)
    });
    audit.lines().for_each(assert_redacted);
}

#[test]
fn results_are_redacted_only_once_the_entry_asks_for_it() {
    let fixture = with_secret(json!({}));
    assert_eq!(fixture.info("s")["env"]["API_TOKEN"], SECRET);

    let keys = json!({"env": {"API_TOKEN": SECRET}, "redactResults": true});
    fixture.configure(json!({"s": fixture.scripted("s", json!({"primitives": true}), keys)}));
    let reply = fixture.call("s", "info", json!({}));
    assert_eq!(reply["result"]["structuredContent"]["env"]["API_TOKEN"], "[redacted]");
    assert_contains(reply["notice"].to_string(), "redactResults");

    let arguments = r#"{"looksLikeOne": "sk.0000000000/00000000", "big": 12345678901234567890123}"#;
    let untouched = fixture.run(&["call", "s", "echo", arguments, "--json"]).ok();
    assert_contains(&untouched.stdout, arguments);
    assert!(!(untouched.stdout + &untouched.stderr).contains("redact"));
}

#[test]
fn redacted_results_have_no_secret_at_any_front_end_or_on_disk() {
    let fixture = with_secret(json!({"redactResults": true}));
    fixture.run(&["start", "s"]).ok();
    let escaped = SECRET.replace('/', r"\\u002f");
    let content =
        format!(r#"[{{"type":"text","text":"{{\"key\":\"{escaped}\"}} {}"}}]"#, SECRET.replace('/', r"\/"));
    let reply = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"content":{content}}}}}"#) + "\n";
    let args = json!({"output": reply});

    assert_eq!(text_of(&fixture.call("s", "raw", args.clone())), r#"{"key":"[redacted]"} [redacted]"#);
    assert_redacted(
        fixture
            .post(json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "raw", "args": args}]})),
    );
    for era in ERAS {
        let call = json!({"server": "s", "tool": "info"});
        assert_redacted(Host::connect(&fixture, None, era, json!({})).call("call", call));
        assert_redacted(Host::connect(&fixture, Some("s"), era, json!({})).call("raw", args.clone()));
    }
    let job = fixture.run(&["call", "s", "info", "--detach", "--text"]).ok().stdout;
    assert_redacted(fixture.run(&["job", "wait", job.trim()]).ok().stdout);

    let large =
        json!({"content": [{"type": "text", "text": format!("a line with {SECRET}\n").repeat(10_000)}]});
    let arguments = json!({"result": large}).to_string();
    let shortened =
        fixture.spawn(&["call", "s", "result", "-", "--text"]).with_stdin(&arguments).finish().ok();
    let id = result_id(&shortened.stdout);
    assert_redacted(fixture.run(&["result", id, "--lines", "5000-5001"]).ok().stdout);
    for folder in ["results", "jobs"] {
        let files = std::fs::read_dir(fixture.home.join(folder)).unwrap();
        // A temporary file may be renamed meanwhile.
        let contents = files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok());
        assert_redacted(contents.collect::<String>());
    }
}

#[test]
fn a_mistake_in_redact_results_refuses_the_server() {
    for keys in [
        json!({"redactResult": true}),
        json!({"redactResults": "true"}),
        json!({"options": {"redactResults": true}}),
    ] {
        let fixture = with_secret(keys.clone());
        let reply = fixture.run(&["call", "s", "info", "--json"]);
        assert_contains(reply.stdout + &reply.stderr, "redactResults");
        assert!(!fixture.path("s.record").exists(), "{keys} started the server");
    }
}
