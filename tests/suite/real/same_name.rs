//! A Unix user and a token of the same name. The test needs root to send requests as that user.

use std::os::unix::process::CommandExt;

use crate::support::*;

// These users exist on every Debian system.
const ADMITTED: (&str, u32) = ("bin", 2);
const ADMITTED_LATER: (&str, u32) = ("sys", 3);

/// Writes settings with a token for each of the two names, and an entry for each of `users`.
fn write_settings(fixture: &Fixture, users: &[&str]) {
    let token = |name: &str| format!("name = '{name}'\ntoken_sha256 = '{}'", token_hash(name));
    let subjects = [ADMITTED.0, ADMITTED_LATER.0].map(token).into_iter();
    let subjects = subjects.chain(users.iter().map(|name| format!("user = '{name}'")));
    let entries: Vec<_> =
        subjects.map(|subject| format!("[[callers]]\n{subject}\nrole = 'caller'\n")).collect();
    fixture.write_state("settings.toml", entries.concat());
}

/// Sends `request` as the Unix user, and then with the token of the same name. Returns both replies.
fn as_user_and_token(fixture: &Fixture, (name, uid): (&str, u32), request: &Value) -> [Value; 2] {
    let mut curl = fixture.program("curl");
    curl.args(["-s", &fixture.url(), "-d", &request.to_string()]).current_dir("/").uid(uid).gid(uid);
    let as_user = RunningCommand::start(&mut curl).finish().ok().json();
    let (_, as_token) =
        fixture.post_raw(&[("authorization", &format!("Bearer {name}"))], request.to_string());
    [as_user, serde_json::from_str(&as_token).unwrap()]
}

#[test]
#[ignore = "needs root"]
fn a_user_and_a_token_of_one_name_share_nothing_and_the_earlier_keeps_what_was_stored() {
    let fixture = Fixture::plain();
    for (name, id) in [ADMITTED, ADMITTED_LATER] {
        let result = json!({"version": 1, "caller": name, "server": "s", "text": "kept"});
        fixture.write(&format!(".mcp-on-demand/results/{id}.result"), result.to_string());
    }
    write_settings(&fixture, &[ADMITTED.0]);
    fixture.run(&["start"]).ok();
    fixture.run(&["shutdown"]).ok();
    write_settings(&fixture, &[ADMITTED.0, ADMITTED_LATER.0]);
    fixture.run(&["start"]).ok();

    for (account, callers, finds_result) in [
        (ADMITTED, ["bin", "token:bin"], [true, false]),
        (ADMITTED_LATER, ["user:sys", "sys"], [false, true]),
    ] {
        let send = |request| as_user_and_token(&fixture, account, &request);
        assert_eq!(send(json!({"action": "whoami"})).map(|reply| reply["caller"].clone()), callers);
        let results = send(json!({"action": "result", "id": account.1.to_string()}));
        assert_eq!(results.map(|reply| reply["text"] == "kept"), finds_result);
        let calls = send(json!({"action": "call", "mcpName": "s", "toolName": "info"}));
        let [user, token] = calls.map(|reply| reply["result"]["structuredContent"]["pid"].as_u64().unwrap());
        assert_ne!(user, token);
    }
}
