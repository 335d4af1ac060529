//! The official conformance suite.

use super::installed;
use crate::support::*;

/// Fails unless all `required` scenarios ran and passed, without a warning.
fn pass(sandbox: &Sandbox, args: &[&str], revision: &str, required: usize) {
    let mut suite = sandbox.program(installed("node_modules/.bin/conformance"));
    let output = suite.args(args).args(["--requirements", revision]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let summary = report.rsplit("SUMMARY ===").next().unwrap();
    assert!(output.status.success(), "{summary}\n{}", String::from_utf8_lossy(&output.stderr));
    let verdicts = summary.lines().filter(|line| line.starts_with(['✓', '✗'])).take(required);
    assert_eq!(
        verdicts.filter(|line| line.starts_with('✓') && line.ends_with(" 0 failed")).count(),
        required,
        "{summary}"
    );
}

#[test]
#[ignore = "needs the conformance suite"]
fn the_required_client_scenarios_pass() {
    for (revision, required) in [("2025-11-25", 18), ("2026-07-28", 32)] {
        let sandbox = Sandbox::new();
        // The suite starts all at once, and one of them measures time.
        let one_at_a_time = format!("flock --close {}", sandbox.path("turn").display());
        let command =
            format!("{one_at_a_time} python3 {} {BINARY}", installed("conformance/client.py").display());
        pass(&sandbox, &["client", "--timeout", "300000", "--command", &command], revision, required);
    }
}

#[test]
#[ignore = "needs the conformance suite"]
fn the_required_server_scenarios_pass_through_the_daemon() {
    for (revision, required, era) in
        [("2025-11-25", 30, "legacy"), ("2025-11-25", 30, "modern"), ("2026-07-28", 37, "modern")]
    {
        println!("{revision} in front of a {era} server");
        let sandbox = Sandbox::new();
        sandbox.configure(
            json!({"s": {"command": "node", "args": [installed("conformance/server/main.mjs"), era]}}),
        );
        // Some scenarios allow half a second, which is no time to start Node in.
        sandbox.run(&["start", "s"]).ok();
        let url = format!("http://127.0.0.1:{}/mcp/s", sandbox.port());
        let none = sandbox.write("expected-failures.yml", "server: []");
        pass(
            &sandbox,
            &["server", "--url", &url, "--expected-failures", none.to_str().unwrap()],
            revision,
            required,
        );
    }
}
