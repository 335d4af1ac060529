//! Traces: the spans of each front end, their parents, what they must not hold, and collectors that fail.

mod collector;

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::web::{self, MockHttpServer};
use crate::support::{ERAS, Fixture, Host, Value, assert_contains, json, wait_until};
use collector::{CLIENT, Collector, INTERNAL, SERVER, Span};

const CALLER_SPAN: u64 = 0xca11e4;
const HEADER_SECRET: &str = "collector-key-4711";

fn traceparent(trace: u128) -> String {
    format!("00-{trace:032x}-{CALLER_SPAN:016x}-01")
}

/// Waits for the span that the daemon put directly under [`traceparent`].
#[track_caller]
fn first_span(collector: &Collector, trace: u128) -> Span {
    collector
        .span(|span| span.trace_id == trace.to_be_bytes() && span.parent_span_id == CALLER_SPAN.to_be_bytes())
}

fn names(spans: &[Span]) -> Vec<&str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

fn traced_by(collector: &Collector) -> Fixture {
    Fixture::new()
        .set("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint())
        .set("OTEL_EXPORTER_OTLP_HEADERS", format!("authorization=Bearer%20{HEADER_SECRET}"))
        .set("OTEL_BSP_SCHEDULE_DELAY", 1)
}

fn post_under(fixture: &Fixture, traceparent: &str, request: Value) -> Value {
    serde_json::from_str(&fixture.post_raw(&[("traceparent", traceparent)], request.to_string()).1).unwrap()
}

fn call(server: &str, tool: &str, args: Value) -> Value {
    json!({"action": "call", "mcpName": server, "toolName": tool, "args": args})
}

fn last_call(server: &MockHttpServer) -> Value {
    server.requests("tools/call").pop().unwrap().json()
}

fn lost_spans(fixture: &Fixture) -> u64 {
    let metrics = fixture.get("/metrics", &[]).1;
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("mcp_on_demand_spans_lost_total "))
        .unwrap()
        .parse()
        .unwrap()
}

fn daemon_log(fixture: &Fixture) -> String {
    std::fs::read_to_string(fixture.home.join("logs/daemon.log")).unwrap_or_default()
}

#[test]
fn a_call_has_spans_for_its_stages_and_they_hold_no_secret() {
    let collector = Collector::accepting();
    let fixture = traced_by(&collector)
        .set("OTEL_SERVICE_NAME", "tools")
        .set("OTEL_RESOURCE_ATTRIBUTES", "service.name=overridden, team=a%2Cb");
    fixture.configure(json!({
        "s": fixture.scripted("s", json!({}), json!({})),
        "asks": fixture.scripted("asks", json!({}), json!({"inheritEnv": true})),
        "broken": {"command": fixture.path("missing")},
    }));

    let echo = ["call", "s", "echo", "text=private-argument"];
    fixture
        .run_with(&echo, |command| command.env("TRACEPARENT", traceparent(1)).env("TRACESTATE", "a=1"))
        .ok();
    let cold = first_span(&collector, 1);
    assert_eq!((cold.name.as_str(), cold.kind, cold.error()), ("tools/call echo", SERVER, None));
    assert_eq!((cold.trace_state.as_str(), cold.attribute("mcp_on_demand.caller")), ("a=1", Some("owner")));
    let stages = collector.children(&cold);
    assert_eq!(names(&stages), ["start s", "wait slot", "tools/call echo"]);
    assert_eq!(stages.iter().map(|span| span.kind).collect::<Vec<_>>(), [INTERNAL, INTERNAL, CLIENT]);
    let times = stages.iter().flat_map(|span| [span.start_time_unix_nano, span.end_time_unix_nano]);
    assert!(
        [cold.start_time_unix_nano].into_iter().chain(times).chain([cold.end_time_unix_nano]).is_sorted()
    );
    for (key, value) in [
        ("mcp.method.name", "tools/call"),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "echo"),
        ("network.transport", "pipe"),
        ("mcp_on_demand.server", "s"),
    ] {
        assert_eq!(stages[2].attribute(key), Some(value));
    }
    assert_eq!(
        stages[2].attribute("mcp.protocol.version"),
        fixture.session_status("s")["protocolVersion"].as_str()
    );

    for (trace, server, tool, error, stages) in [
        (2, "s", "fail", "tool_error", &["wait slot", "tools/call fail"][..]),
        (3, "s", "reject", "-32000", &["wait slot", "tools/call reject"]),
        (4, "broken", "echo", "start_failed", &["start broken"]),
    ] {
        post_under(&fixture, &traceparent(trace), call(server, tool, json!({})));
        let span = first_span(&collector, trace);
        let children = collector.children(&span);
        assert_eq!(names(&children), stages);
        assert_eq!((span.error(), children.last().unwrap().error()), (Some(error), Some(error)));
    }
    post_under(&fixture, &traceparent(5), call("nowhere", "made-up", json!({})));
    let unknown = first_span(&collector, 5);
    assert_eq!((unknown.name.as_str(), unknown.error()), ("tools/call", Some("unknown_server")));
    drop(fixture.hold_call("s", "abandoned"));
    assert_eq!(collector.span(|span| span.name == "tools/call wait").error(), Some("cancelled"));

    assert!(!fixture.info("s").to_string().contains(HEADER_SECRET));
    assert_contains(fixture.info("asks").to_string(), HEADER_SECRET);
    assert_eq!(collector.resource_attribute("service.name").as_deref(), Some("tools"));
    assert_eq!(collector.resource_attribute("team").as_deref(), Some("a,b"));
    for request in collector.requests() {
        assert_eq!(request.header("authorization"), format!("Bearer {HEADER_SECRET}"));
        assert_eq!(request.header("content-type"), "application/x-protobuf");
        for private in ["private-argument", "it failed", "not today", "missing", HEADER_SECRET] {
            assert!(!request.body.contains(private), "{private}");
        }
    }
}

#[test]
fn every_front_end_passes_its_callers_trace_on_to_the_server() {
    let collector = Collector::accepting();
    let server = MockHttpServer::start(web::modern);
    let fixture = traced_by(&collector);
    fixture.configure(json!({"r": {"url": server.url()}}));
    let assert_passed_on = |call: &Span| {
        let (client, received) = (collector.children(call).pop().unwrap(), last_call(&server));
        assert_eq!(received["params"]["_meta"]["traceparent"], format!("00-{}-01", client.ids()));
        assert_eq!(client.attribute("jsonrpc.request.id"), Some(received["id"].to_string().as_str()));
        assert_eq!(client.attribute("network.transport"), Some("tcp"));
    };

    let gateway = Host::connect(&fixture, None, ERAS[0], json!({}));
    let pass_through = Host::connect(&fixture, Some("r"), ERAS[1], json!({}));
    for (trace, host, mut params) in [
        (1, &gateway, json!({"name": "call", "arguments": {"server": "r", "tool": "echo"}})),
        (2, &pass_through, json!({"name": "echo"})),
    ] {
        params["_meta"] = json!({"traceparent": traceparent(trace), "tracestate": "a=1"});
        host.request("tools/call", params);
        assert_passed_on(&first_span(&collector, trace));
        assert_eq!(last_call(&server)["params"]["_meta"]["tracestate"], "a=1");
    }

    let mut job = call("r", "echo", json!({}));
    job["detach"] = json!(true);
    post_under(&fixture, &traceparent(3), job);
    assert_passed_on(&first_span(&collector, 3));

    let steps = json!([{"mcpName": "r", "tool": "odd"}, {"mcpName": "r", "tool": "echo"}]);
    std::fs::create_dir_all(fixture.home.join("workflows")).unwrap();
    fixture
        .write_state("workflows/both.json", json!({"description": "Both.", "toolCalls": steps}).to_string());
    for (trace, request, name) in [
        (4, json!({"action": "batch", "mcpName": "r", "toolCalls": steps}), "batch"),
        (5, json!({"action": "run", "name": "both"}), "workflow both"),
    ] {
        assert_eq!(post_under(&fixture, &traceparent(trace), request)["success"], true);
        let batch = first_span(&collector, trace);
        let calls = collector.children(&batch);
        assert_eq!((batch.name.as_str(), names(&calls)), (name, vec!["tools/call odd", "tools/call echo"]));
        assert_passed_on(&calls[1]);
    }

    // A trace that its caller does not sample is passed on, and not recorded.
    post_under(&fixture, &traceparent(6).replace("-01", "-00"), call("r", "echo", json!({})));
    let unsampled = last_call(&server)["params"]["_meta"]["traceparent"].as_str().unwrap().to_owned();
    assert!(unsampled.starts_with(&format!("00-{:032x}-", 6)) && unsampled.ends_with("-00"), "{unsampled}");

    let malformed = json!({"traceparent": traceparent(0), "tracestate": "a=1"});
    pass_through.request("tools/call", json!({"name": "echo", "_meta": malformed}));
    let root = collector.span(|span| span.parent_span_id.is_empty());
    let meta = &last_call(&server)["params"]["_meta"];
    assert_eq!(meta["traceparent"], format!("00-{}-03", collector.children(&root).pop().unwrap().ids()));
    assert_eq!(meta["tracestate"], Value::Null);
    assert!(collector.spans().iter().all(|span| span.trace_id != 6_u128.to_be_bytes()));
}

#[test]
fn a_hanging_collector_holds_up_neither_calls_nor_a_shutdown() {
    let collector = Collector::start(|_, responder| responder.wait_for_hang_up());
    let fixture =
        traced_by(&collector).set("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000).set("OTEL_BSP_MAX_QUEUE_SIZE", 4);
    for _ in 0..10 {
        assert_eq!(fixture.call("demo", "echo", json!({"message": "hi"}))["success"], true);
    }
    // Of 31 spans, four wait and at most four are being exported.
    assert!((23..31).contains(&lost_spans(&fixture)));
    fixture.run(&["shutdown"]).ok();
    wait_until("the daemon to stop", || daemon_log(&fixture).contains("The daemon exits with"));
    assert_eq!(daemon_log(&fixture).matches("does not keep up").count(), 1);
}

#[test]
fn a_refused_batch_is_retried_or_counted_and_logged_once() {
    let attempts = AtomicUsize::new(0);
    let collector = Collector::start(move |_, responder| match attempts.fetch_add(1, Ordering::SeqCst) {
        0 => responder.reply(503, "", ""),
        // The reply's `partial_success` has a `rejected_spans` of 1.
        1 => responder.reply(200, "", "\x0a\x02\x08\x01"),
        _ => responder.reply(401, "", HEADER_SECRET),
    });
    let fixture = traced_by(&collector);
    for lost in 1..=2 {
        fixture.call("nowhere", "echo", json!({}));
        wait_until("a span to be lost", || lost_spans(&fixture) == lost);
    }
    let requests = collector.requests();
    assert_eq!((requests.len(), &requests[0].bytes), (3, &requests[1].bytes));
    let refusal =
        format!("warn traces: The collector at {} answered with HTTP status 401.", collector.endpoint());
    assert_contains(fixture.run(&["doctor", "--text"]).stdout, &refusal);
    fixture.run(&["shutdown"]).ok();
    wait_until("the log to be written", || daemon_log(&fixture).contains("rejected 1 span"));
    let log = daemon_log(&fixture);
    assert!(log.matches("The collector at").count() == 1 && !log.contains(HEADER_SECRET), "{log}");
}

#[test]
fn the_setting_turns_tracing_on_unless_a_variable_asks_for_what_is_not_supported() {
    let collector = Collector::accepting();
    let server = MockHttpServer::start(web::modern);
    let fixture = Fixture::new().set("OTEL_BSP_SCHEDULE_DELAY", 3_600_000);
    fixture.configure(json!({"r": {"url": server.url()}}));
    fixture.write_state("settings.toml", "otlp_endpoint = 'localhost:4318'");
    assert_contains(fixture.run(&["start"]).stderr, "otlp_endpoint is not a URL");
    fixture.write_state("settings.toml", format!("otlp_endpoint = '{}'", collector.endpoint()));

    let with_grpc = fixture.run_with(&["call", "r", "echo"], |command| {
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").env("TRACEPARENT", traceparent(1))
    });
    assert_contains(with_grpc.ok().stderr, "No traces are sent, because OTEL_EXPORTER_OTLP_PROTOCOL is grpc");
    assert_eq!(last_call(&server)["params"]["_meta"]["traceparent"], Value::Null);
    fixture.run(&["shutdown"]).ok();
    assert!(collector.requests().is_empty());

    // Only the shutdown can send these spans, since their delay is an hour.
    fixture.run_with(&["call", "r", "echo"], |command| command.env("TRACEPARENT", traceparent(2))).ok();
    fixture.run(&["shutdown"]).ok();
    assert_eq!(first_span(&collector, 2).name, "tools/call echo");
}
