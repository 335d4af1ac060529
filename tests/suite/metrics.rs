//! The Prometheus metrics at `/metrics`.

use crate::support::*;

#[test]
fn calls_and_sessions_are_counted() {
    let fixture = Fixture::plain();
    for tool in ["echo", "echo", "fail", "reject", "crash", "info"] {
        fixture.call("s", tool, json!({}));
    }
    let _held = fixture.hold_call("s", "held");
    let metrics = fixture.get("/metrics", &[]).1;
    let value = |name, labels: &[_]| {
        metric_value(&metrics, name, labels).unwrap_or_else(|| panic!("no {name} in {metrics}"))
    };
    for (tool, outcome, count) in [
        ("echo", "ok", 2.0),
        ("fail", "tool_error", 1.0),
        ("reject", "server_error", 1.0),
        ("crash", "outcome_unknown", 1.0),
    ] {
        assert_eq!(value("calls_total", &[("server", "s"), ("tool", tool), ("outcome", outcome)]), count);
        assert_eq!(value("call_duration_seconds_count", &[("tool", tool)]), count);
    }
    assert_eq!(value("calls_in_flight", &[]), 1.0);
    assert_eq!(
        (value("sessions", &[("state", "ready")]), value("sessions", &[("state", "backoff")])),
        (1.0, 0.0)
    );
    assert_eq!(value("session_restarts_total", &[]), 1.0);
    assert_eq!(value("session_stops_total", &[("reason", "crashed")]), 1.0);
    assert_eq!(value("session_start_duration_seconds_count", &[]), 2.0);
    assert!(value("session_memory_bytes", &[]) > 100_000.0);
    assert_eq!(value("build_info", &[("version", env!("CARGO_PKG_VERSION"))]), 1.0);
    assert_contains(&metrics, "\nprocess_resident_memory_bytes ");

    fixture.run(&["stop", "s"]).ok();
    assert_eq!(fixture.metric("session_memory_bytes", &[]), Some(0.0));
}

#[test]
fn callers_cannot_create_arbitrary_labels() {
    let fixture = Fixture::plain();
    for n in 0..20 {
        assert_eq!(fixture.call("s", &format!("invented{n}"), json!({}))["code"], "unknown_tool");
        assert_eq!(fixture.call(&format!("invented{n}"), "echo", json!({}))["code"], "unknown_server");
        fixture.post(json!({"action": "stop", "mcpName": format!("invented{n}")}));
    }
    let metrics = fixture.get("/metrics", &[]).1;
    assert!(!metrics.contains("invented"), "{metrics}");
    assert_eq!(
        metric_value(&metrics, "calls_total", &[("tool", "unknown"), ("outcome", "unknown_tool")]),
        Some(20.0)
    );
}

#[test]
fn delivering_definitions_reduces_the_savings_until_the_server_stops() {
    let fixture = Fixture::plain().counting_tokens();
    let expect =
        |name: &str, value: f64| wait_until(name, || fixture.metric(name, &[("server", "s")]) == Some(value));
    fixture.run(&["call", "s", "echo"]).ok();
    let saved =
        wait_for("the count", || fixture.metric("context_tokens_saved", &[]).filter(|tokens| *tokens > 0.0));

    let tools = fixture.run(&["start", "s"]).ok().json()["tools"].to_string();
    let tokens = count_tokens(&tools) as f64;
    assert_eq!((saved, fixture.metric("catalog_tokens", &[])), (tokens, Some(tokens)));
    fixture.run(&["start", "s"]).ok();
    expect("schema_tokens_delivered_total", 2.0 * tokens);
    expect("context_tokens_saved", 0.0);

    fixture.run(&["stop", "s"]).ok();
    expect("context_tokens_saved", tokens);
    wait_until("the tokenizer to exit", || os::descendants(fixture.daemon_pid()).is_empty());
}

#[test]
fn a_repeated_summary_reduces_the_savings_once_but_counts_as_delivered_each_time() {
    let fixture = Fixture::plain().counting_tokens();
    let printed = |args: &[&str]| count_tokens(fixture.run(args).ok().stdout.trim_end()) as f64;
    let (list, signature) = (printed(&["tools", "s"]), printed(&["describe", "s", "echo"]));
    printed(&["tools", "s"]);
    wait_until("the count", || {
        fixture.metric("schema_tokens_delivered_total", &[]) == Some(2.0 * list + signature)
    });
    let saved = fixture.metric("catalog_tokens", &[]).unwrap() - list - signature;
    assert_eq!(fixture.metric("context_tokens_saved", &[]), Some(saved));
    assert_contains(fixture.run(&["status"]).ok().stdout, &format!("Tokens saved: {saved} in every prompt"));
}

#[test]
fn result_savings_count_media_separately_and_exclude_what_is_read_later() {
    let fixture = Fixture::plain().counting_tokens();
    let saved = |kind| fixture.metric("result_tokens_saved_total", &[("kind", kind)]).unwrap() as usize;
    let call_as_text = |result: &Value| {
        fixture.post(json!({"action": "call", "mcpName": "s", "toolName": "result", "args": {"result": result}, "format": "text"}))
    };
    let cost = |reply: &Value| count_tokens(reply["text"].as_str().unwrap());

    let log = json!({"content": [{"type": "text", "text": "a line of the log\n".repeat(5000)}]});
    fixture.call("s", "result", json!({"result": log}));
    let first = call_as_text(&log);
    let page = fixture.post(json!({"action": "result", "id": result_id(first["text"].as_str().unwrap())}));
    let second = call_as_text(&log);
    let expected = 2 * count_tokens(&log.to_string()) - cost(&first) - cost(&page) - cost(&second);
    wait_until("the text savings", || saved("text") == expected);
    assert_eq!(saved("media"), 0);

    let data = "iVBORw0KGgo1".repeat(500);
    call_as_text(&json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]}));
    wait_until("the media savings", || saved("media") == count_tokens(&format!("\"{data}\"")));
    assert!(saved("text") < expected + 50);
    assert_eq!(fixture.metric("result_tokens_estimated_total", &[]), None);
}

#[test]
fn savings_that_had_to_be_estimated_are_marked() {
    let fixture = Fixture::plain().counting_tokens();
    fixture.run(&["call", "s", "big", r#"{"bytes":34000000}"#, "--text"]).ok();
    let estimated = fixture.metric("result_tokens_estimated_total", &[("kind", "text")]).unwrap();
    assert_eq!(fixture.metric("result_tokens_saved_total", &[("kind", "text")]), Some(estimated));
    assert_contains(fixture.run(&["status"]).ok().stdout, &format!("({estimated} of these estimated)"));
}

#[test]
fn a_servers_series_start_at_zero_and_are_removed_with_its_entry() {
    let fixture = Fixture::plain().counting_tokens();
    let server_metric = |name| fixture.metric(name, &[("server", "s")]);
    for name in [
        "cold_starts_total",
        "session_cpu_seconds_total",
        "call_queue_wait_seconds_count",
        "session_stops_total",
    ] {
        assert_eq!(server_metric(name), Some(0.0), "{name}");
    }
    for _ in 0..2 {
        fixture.call("s", "echo", json!({}));
    }
    assert_eq!(
        (server_metric("cold_starts_total"), server_metric("call_queue_wait_seconds_count")),
        (Some(1.0), Some(2.0))
    );
    wait_until("CPU time", || {
        fixture.call("s", "big", json!({"bytes": 1_000_000}));
        server_metric("session_cpu_seconds_total") > Some(0.0)
    });

    fixture.configure(json!({"broken": {"args": []}}));
    wait_until("the series to be removed", || !fixture.get("/metrics", &[]).1.contains("server=\"s\""));
    assert_contains(fixture.get("/metrics", &[]).1, "\nmcp_on_demand_config_errors 1\n");
}
