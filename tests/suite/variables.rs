//! The expansion of variables in a server's entry, and the redaction of secrets.

use crate::support::*;

/// Configures `s` with these extra keys and arguments, and `other` without any.
fn configure(fixture: &Fixture, keys: Value, args: &[&str]) {
    let mut entry = fixture.scripted("s", json!({}), keys);
    entry["args"].as_array_mut().unwrap().extend(args.iter().map(|&arg| json!(arg)));
    fixture.configure(json!({"s": entry, "other": fixture.scripted("other", json!({}), json!({}))}));
}

#[test]
fn every_form_is_expanded_and_a_bare_dollar_never() {
    let fixture = Fixture::new().set("SET", "value").set("EMPTY", "").set("TRICKY", "${SET}");
    let root = fixture.root().display().to_string();
    fixture.write("secret.txt", "from a file\r\n");
    let cases = [
        ("${SET}/${env:SET}/{env:SET}", "value/value/value".to_owned()),
        ("${UNSET:-a b} ${EMPTY:-${SET}} ${SET:-no} ${UNSET:-}", "a b value value ".to_owned()),
        (
            "$SET $$ $1 pa$$word $${SET} ${1} ${x%.y} {a} ${",
            "$SET $$ $1 pa$$word ${SET} ${1} ${x%.y} {a} ${".to_owned(),
        ),
        ("${TRICKY}", "${SET}".to_owned()),
        ("~/x", format!("{root}/x")),
        ("a~/x ${userHome} ${workspaceFolder}", format!("a~/x {root} {root}")),
        ("${file:~/secret.txt}|{file:../secret.txt}", "from a file|from a file".to_owned()),
        ("${cmd:echo \"${SET}\" | tr a-z A-Z}", "VALUE".to_owned()),
    ];
    configure(&fixture, json!({"cwd": "~"}), &cases.each_ref().map(|(written, _)| *written));
    let info = fixture.info("s");
    assert_eq!((&info["args"], &info["cwd"]), (&json!(cases.map(|(_, expanded)| expanded)), &json!(root)));
}

#[test]
fn an_env_file_is_read_as_written_and_env_wins() {
    let fixture = Fixture::new();
    fixture.write_state(
        ".env",
        "\u{feff}# note\r\nexport A=pa$word # why\r\nB=\"two\r\nlines \\\"q\\\"\"\r\nC = 'x#y'\r\nD=file\r\n",
    );
    configure(&fixture, json!({"envFile": ".env", "env": {"D": "env", "E": "${C}"}}), &[]);
    let env = &fixture.info("s")["env"];
    assert_eq!(
        ["A", "B", "C", "D", "E"].map(|name| env[name].as_str().unwrap()),
        ["pa$word", "two\nlines \"q\"", "x#y", "env", "x#y"]
    );

    fixture.write_state(".env", "A=1\nhunter2\n");
    assert!(!fixture.run(&["restart", "s"]).fails(3, "line 2 is not NAME=value").stderr.contains("hunter2"));
}

#[test]
fn a_reference_that_cannot_be_expanded_is_named_and_fails_only_its_server() {
    let fixture = Fixture::new();
    for (value, part) in [
        ("${API_TOKEN}", "needs the variable API_TOKEN for env.KEY, and that is not set"),
        ("${file:/no/such}", "cannot read /no/such for env.KEY"),
        ("${cmd:echo hunter2; exit 3}", "that command exited with status 3"),
        ("${cmd:printf 'hunter2%1048570s' x}", "that command printed more than 1 MiB"),
    ] {
        configure(&fixture, json!({"env": {"KEY": value}}), &[]);
        assert!(!fixture.run(&["call", "s", "echo"]).fails(3, part).stderr.contains("hunter2"));
        fixture.run(&["call", "other", "echo"]).ok();
    }
    configure(&fixture, json!({"env": {"KEY": "${API_TOKEN}"}}), &[]);
    fixture.run_with(&["start", "s"], |command| command.env("API_TOKEN", "exported later")).ok();
}

#[test]
fn an_unset_variable_in_args_stays_with_a_warning() {
    let fixture = Fixture::new();
    configure(&fixture, json!({"env": {"OWN": "1"}}), &["${LATER}", "${OWN}"]);
    let reply = fixture.run(&["call", "s", "info"]).ok().json();
    assert_eq!(reply["result"]["structuredContent"]["args"], json!(["${LATER}", "${OWN}"]));
    assert_eq!(reply["notice"], "LATER is not set, so ${LATER} stays in args as written.");
}

#[test]
fn a_secret_command_that_hangs_times_out_and_leaves_no_process() {
    let fixture = Fixture::new();
    configure(
        &fixture,
        json!({"env": {"KEY": "${cmd:sleep 300 & sleep 300}"}, "startTimeout": "500ms", "restart": {"attempts": 1}}),
        &[],
    );
    fixture.run(&["start", "s"]).fails(3, "startTimeout");
    wait_until("the command to go", || fixture.processes() == [fixture.daemon_pid()]);
}

#[test]
fn secrets_show_nowhere_even_when_the_server_echoes_them() {
    let secrets = [
        "from-variable",
        "from-file",
        "from-command",
        "from-env-file",
        "literal-key",
        "in-a-url",
        "after-flag",
    ];
    let all = secrets.join(" ");
    let fixture = Fixture::new().set("A", secrets[0]);
    fixture.write("file", secrets[1]);
    fixture.write("dotenv", "DB_PASSWORD=from-env-file");
    let env = json!({"A": "${A}", "B": "${file:~/file}", "C": "${cmd:printf from-%s command}", "API_KEY": secrets[4], "DB": "pg://u:in-a-url@h/db", "MODE": "visible"});
    let mut entry = fixture.scripted_with_tools(
        "s",
        &json!([{"name": "stderr", "description": all}, {"name": "raw"}, {"name": "crash"}]),
    );
    entry["args"].as_array_mut().unwrap().extend([json!("--token"), json!(secrets[6])]);
    entry["env"] = env;
    entry["envFile"] = json!("~/dotenv");
    fixture.configure(json!({"s": entry}));

    fixture.run(&["call", "s", "stderr", &format!("line=visible {all}\n"), "times=1"]).ok();
    let rejection = format!(
        "{all}\n{}\n",
        json!({"jsonrpc": "2.0", "id": "$ID", "error": {"code": 1, "message": all, "data": [all]}})
    );
    let mut seen = vec![fixture.call("s", "raw", json!({"output": rejection})).to_string()];
    for command in [
        &["doctor"][..],
        &["call", "s", "crash"],
        &["tools", "s", "--json"],
        &["servers"],
        &["list"],
        &["logs", "s"],
        &["logs"],
    ] {
        let outcome = fixture.run(command);
        seen.push(outcome.stdout + &outcome.stderr);
    }
    seen.extend([fixture.get("/metrics", &[]).1, fixture.read_state("catalogs/s.json")]);
    assert_contains(&seen[2], &format!("visible{}", " [redacted]".repeat(7)));
    assert_contains(&seen[6], "stderr visible [redacted]");
    for secret in secrets {
        assert!(seen.iter().all(|text| !text.contains(secret)), "{secret} in {seen:#?}");
    }
}

#[test]
fn a_variable_that_holds_an_ordinary_word_is_not_redacted_from_a_schema() {
    let fixture = Fixture::new().set("LEVEL", "debug");
    let mut entry = fixture.scripted_with_tools(
        "s",
        &json!([{"name": "echo", "inputSchema": {"properties": {"level": {"enum": ["debug", "postgres"]}}}}]),
    );
    entry["env"] = json!({"LEVEL": "${LEVEL}", "PASSWORD": "postgres"});
    fixture.configure(json!({"s": entry}));
    for level in ["level=debug", "level=postgres"] {
        fixture.run(&["call", "s", "echo", level]).ok();
    }
}
