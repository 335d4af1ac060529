//! Runs the official MCP conformance suite, with the daemon as the client and as the server.

use super::installed;
use crate::support::*;

/// Runs the suite, and asserts that its `required` scenarios all ran and passed without a warning.
fn assert_scenarios_pass(fixture: &Fixture, args: &[&str], revision: &str, required: usize) {
    let mut suite = fixture.program(installed("node_modules/.bin/conformance"));
    let output = suite.args(args).args(["--requirements", revision]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let summary = report.rsplit("SUMMARY ===").next().unwrap();
    assert!(output.status.success(), "{summary}\n{}", String::from_utf8_lossy(&output.stderr));
    let results = summary.lines().filter(|line| line.starts_with(['✓', '✗'])).take(required);
    assert_eq!(
        results.filter(|line| line.starts_with('✓') && line.ends_with(" 0 failed")).count(),
        required,
        "{summary}"
    );
}

#[test]
#[ignore = "needs the conformance suite"]
fn the_required_client_scenarios_pass() {
    for (revision, required) in [("2025-11-25", 18), ("2026-07-28", 32)] {
        let fixture = Fixture::new();
        // The suite starts all scenarios at once. One of them measures time, so a lock runs them in turn.
        let one_at_a_time = format!("flock --close {}", fixture.path("turn").display());
        let command =
            format!("{one_at_a_time} python3 {} {BINARY}", installed("conformance/client.py").display());
        assert_scenarios_pass(
            &fixture,
            &["client", "--timeout", "300000", "--command", &command],
            revision,
            required,
        );
    }
}

/// The suite does not score these, so a failure would not fail the run above.
#[test]
#[ignore = "needs the conformance suite"]
fn the_client_scenarios_for_client_credentials_pass() {
    let fixture = Fixture::new();
    let command = format!("python3 {} {BINARY}", installed("conformance/client.py").display());
    for scenario in ["auth/client-credentials-basic", "auth/client-credentials-jwt"] {
        let mut suite = fixture.program(installed("node_modules/.bin/conformance"));
        suite.args(["client", "--timeout", "300000", "--command", &command, "--scenario", scenario]);
        let output = suite.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && report.contains(" 0 failed, 0 warnings"), "{scenario}: {report}");
    }
}

/// Starts a daemon in front of the fixture server of `era`, and returns the URL of its pass-through.
fn serve_fixture(fixture: &Fixture, era: &str) -> String {
    fixture.configure(
        json!({"s": {"command": "node", "args": [installed("conformance/server/main.mjs"), era]}}),
    );
    // Some scenarios time out after half a second, which is too short for Node to start.
    fixture.run(&["start", "s"]).ok();
    format!("http://127.0.0.1:{}/mcp/s", fixture.port())
}

/// The suite does not score these. Of its other two, it skips one, and one demands that a host without tasks be
/// refused, which the daemon serves instead.
#[test]
#[ignore = "needs the conformance suite"]
fn the_server_scenarios_for_tasks_pass_through_the_daemon() {
    let fixture = Fixture::new();
    let url = serve_fixture(&fixture, "modern");
    for scenario in [
        "tasks-lifecycle",
        "tasks-capability-negotiation",
        "tasks-wire-fields",
        "tasks-request-state-removal",
        "tasks-mrtr-input",
        "tasks-request-headers",
        "tasks-dispatch-and-envelope",
        "tasks-mrtr-composition",
    ] {
        let mut suite = fixture.program(installed("node_modules/.bin/conformance"));
        let output = suite.args(["server", "--url", &url, "--scenario", scenario]).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        let has_passed = report.contains("SUCCESS") && report.contains(" 0 failed, 0 warnings");
        assert!(output.status.success() && has_passed, "{report}{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
#[ignore = "needs the conformance suite"]
fn the_required_server_scenarios_pass_through_the_daemon() {
    for (revision, required, era) in
        [("2025-11-25", 30, "legacy"), ("2025-11-25", 30, "modern"), ("2026-07-28", 37, "modern")]
    {
        println!("{revision} in front of a {era} server");
        let fixture = Fixture::new();
        let url = serve_fixture(&fixture, era);
        let no_expected_failures = fixture.write("expected-failures.yml", "server: []");
        assert_scenarios_pass(
            &fixture,
            &["server", "--url", &url, "--expected-failures", no_expected_failures.to_str().unwrap()],
            revision,
            required,
        );
    }
}
