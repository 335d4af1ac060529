//! Each format that a release stored is found whole. `tests/releases/home.py` shows what its user did.

use std::fs;

use super::site::RENEWED_TOKEN;
use super::{OldHome, Release, items, string};
use crate::support::*;

fn in_each_home(check: impl Fn(&Fixture, &Value)) {
    for release in Release::all() {
        let home = release.restore_home();
        check(&home.fixture, &home.facts);
    }
}

fn post_with_token(fixture: &Fixture, token: &str, request: &Value) -> (u16, Value) {
    let (status, body) =
        fixture.post_raw(&[("authorization", &format!("Bearer {token}"))], request.to_string());
    (status, serde_json::from_str(&body).unwrap())
}

#[test]
fn the_config_and_the_settings_apply() {
    in_each_home(|fixture, _| {
        assert_eq!(fixture.info("s")["env"]["GREETING"], "hello");
        fixture.run(&["call", "s", "crash"]).fails(6, "denyTools");
        assert_eq!(fixture.call("s", "close", json!({}))["code"], "confirmation_required");
        let shortened = fixture.run(&["call", "s", "big", "bytes:=2000", "--text"]).ok().stdout;
        assert!(shortened.len() < 2000, "result_budget is 1 KiB: {shortened}");
        let report = fixture.run(&["doctor", "--json"]).ok().json();
        assert!(items(&report["checks"]).iter().all(|check| check["status"] == "ok"), "{report}");
    });
}

#[test]
fn each_token_grants_what_it_did() {
    in_each_home(|fixture, facts| {
        let owner = fs::read_to_string(fixture.home.join("token")).unwrap();
        let identify = |token: &str| {
            let (status, reply) = post_with_token(fixture, token, &json!({"action": "overview"}));
            json!([status, reply["caller"], reply["role"]])
        };
        assert_eq!(identify(&owner), json!([200, "owner", "owner"]));
        assert_eq!(identify(string(&facts["token"])), json!([200, "ci", "caller"]));
        assert_eq!(identify(string(&facts["listedToken"])), json!([200, "listed", "viewer"]));
        assert_eq!(identify(string(&facts["expiredToken"])), json!([401, null, null]));

        let call = |server| {
            let request = json!({"action": "call", "mcpName": server, "toolName": "echo"});
            post_with_token(fixture, string(&facts["token"]), &request).1
        };
        assert_eq!((&call("s")["success"], &call("r")["code"]), (&json!(true), &json!("denied")));

        fixture.run(&["token", "create", "new", "--read-only"]).ok();
        assert_eq!(call("s")["success"], true, "the token outlasts a rewrite of its file");
    });
}

#[test]
fn the_project_is_trusted_until_it_is_edited() {
    in_each_home(|fixture, _| {
        let call = || fixture.run_with(&["call", "p", "echo"], |it| it.current_dir(fixture.path("project")));
        call().ok();
        fixture.write("project/.mcp.json", r#"{"mcpServers":{"p":{"command":"scripted-server"}}}"#);
        call().fails(6, "trust");
    });
}

#[test]
fn the_service_starts_the_daemon_and_can_be_removed() {
    in_each_home(|fixture, _| {
        fixture.run(&["start"]).ok();
        assert_eq!(fixture.recorded("systemctl", ""), ["--user start mcp-on-demand"]);
        fixture.run(&["service", "uninstall"]).ok();
        assert!(!fixture.path(".config/systemd/user/mcp-on-demand.service").exists());
    });
}

#[test]
fn the_login_is_used_and_then_renewed() {
    for release in Release::all() {
        let OldHome { fixture, site, .. } = &release.restore_home();
        fixture.run(&["call", "r", "echo"]).ok();
        assert_eq!(site.server.requests("tools/call")[0].header("authorization"), "Bearer access-0");
        assert_eq!(site.issuer.requests("POST").len(), 0);

        *site.access_token.lock().unwrap() = RENEWED_TOKEN;
        fixture.run(&["call", "r", "echo"]).ok();
        let renewals = site.issuer.requests("POST");
        let sent: Vec<_> =
            renewals.iter().map(|it| [it.parameter("client_id"), it.parameter("refresh_token")]).collect();
        assert_eq!(sent, [["registered", "refresh-0"]]);
    }
}

#[test]
fn the_catalogs_answer_without_a_start() {
    for release in Release::all() {
        let OldHome { fixture, site, .. } = &release.restore_home();
        let found = fixture.run(&["search", "echo", "--json"]).ok().json();
        for server in ["s", "r"] {
            assert!(items(&found["matches"]).iter().any(|it| it["mcpName"] == server), "{found}");
            assert_eq!(
                fixture.run(&["describe", server, "echo", "--json"]).ok().json()["tool"]["name"],
                "echo"
            );
        }
        let host = Host::connect(fixture, Some("s"), ERAS[0], json!({}));
        assert_eq!(host.request("prompts/list", json!({}))["result"]["prompts"][1]["name"], "review");
        assert_eq!(fixture.recorded("s", ""), [""; 0]);
        assert_eq!(site.server.requests("").len(), 0);
    }
}

#[test]
fn the_workflow_runs() {
    in_each_home(|fixture, _| assert_eq!(fixture.run(&["run", "double", "n=21"]).ok().stdout, "42\n"));
}

#[test]
fn the_jobs_have_their_outcomes() {
    in_each_home(|fixture, facts| {
        let done = fixture.run(&["job", "result", string(&facts["doneJob"]), "--json"]).ok().json();
        assert_eq!(done["result"]["structuredContent"], json!({"answer": 42}));
        fixture.run(&["job", "wait", string(&facts["failedJob"])]).fails(1, "not today");
        let listed = fixture.run(&["job", "list", "--json"]).ok().json();
        for (job, state) in [("doneJob", "done"), ("failedJob", "failed")] {
            let is_listed =
                items(&listed["jobs"]).iter().any(|it| it["id"] == facts[job] && it["state"] == state);
            assert!(is_listed, "{job} in {listed}");
        }
        assert_eq!(fixture.recorded("s", "call"), [""; 0]);
    });
}

#[test]
fn the_stored_result_is_whole() {
    in_each_home(|fixture, facts| {
        let lines: String = (1..=200).map(|number| format!("line {number}\n")).collect();
        assert_eq!(fixture.run(&["result", string(&facts["result"]), "--full"]).ok().stdout, lines);
    });
}

#[test]
fn the_logs_are_read_and_continued() {
    in_each_home(|fixture, _| {
        let stored = fs::read_to_string(fixture.home.join("audit.jsonl")).unwrap();
        let stored: Vec<Value> = stored.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(stored.iter().any(|line| line["outcome"] == "server_error"));
        assert_contains(fixture.run(&["logs", "s"]).ok().stdout, "a line on stderr");

        fixture.run(&["call", "s", "echo"]).ok();
        let shown = wait_for("the new line", || {
            let reply = fixture.run(&["audit", "-n", "1000", "--json"]).ok().json();
            Some(items(&reply["lines"]).to_vec()).filter(|lines| lines.len() > stored.len())
        });
        assert_eq!(shown[..stored.len()], stored);
        assert_contains(fixture.run(&["audit", "--outcome", "server_error"]).ok().stdout, "reject");
    });
}

#[test]
fn the_skill_is_updated_unless_it_was_edited() {
    const SKILL: &str = ".claude/skills/mcp-s/SKILL.md";
    in_each_home(|fixture, _| {
        let read = || fs::read_to_string(fixture.path(SKILL)).unwrap();
        let sealed = read();
        let edited = sealed.replace("Misbehaves", "Behaves");
        fixture.write(SKILL, &edited);
        fixture.run(&["skill", "s"]);
        assert_eq!(read(), edited);

        fixture.write(SKILL, sealed);
        fixture.run(&["skill", "s"]).ok();
        assert_contains(read(), "Echoes");
    });
}
