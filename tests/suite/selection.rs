//! Getting the answer in one turn: grep's flags on a call, and the shape of large JSON.

use std::process::Command;

use crate::results::{lean, text};
use crate::support::*;

pub fn result_of(content: &str) -> Value {
    json!({"content": [text(content)]})
}

/// Has the server return `content` through the gateway's `call`, to which `fields` are added.
pub fn through_gateway(host: &Host, content: &str, mut fields: Value) -> Value {
    fields["server"] = json!("s");
    fields["tool"] = json!("result");
    fields["args"] = json!({"result": result_of(content)});
    host.call("call", fields)
}

pub fn log() -> String {
    let line = |number| match number {
        1 | 4 | 5 | 9 | 700 => format!("error {number}\n"),
        14 | 1000 => format!("ERROR {number}\n"),
        _ => format!("all is well {number}\n"),
    };
    (1..=1000).map(line).collect()
}

#[test]
fn the_flags_print_what_grep_prints_at_the_cli_and_the_gateway() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    let file = fixture.write("log", log());
    let cut = lean(&fixture, result_of(&log()), &[]).ok().stdout;
    let args = json!({"result": result_of(&log())}).to_string();
    let job = fixture.run(&["call", "s", "result", &args, "--detach", "--text"]).ok().stdout;
    for flags in ["", "-i", "-A2", "-B 3 -i", "-iC1", "-A0", "-A1 -C3", "--count", "-c -i -C2"] {
        let words: Vec<_> = flags.split_whitespace().collect();
        let grep = Command::new("grep").args(["-nE", "^err(or)"]).args(&words).arg(&file).output().unwrap();
        let expected = String::from_utf8(grep.stdout).unwrap();
        for command in
            [&["call", "s", "result", &args][..], &["result", result_id(&cut)], &["job", "wait", job.trim()]]
        {
            let output = fixture.run(&[command, &["--grep", "^err(or)"], &words].concat()).ok();
            assert_eq!(output.stdout, expected, "{} {flags}", command[0]);
        }
        let reply = through_gateway(&host, &log(), json!({"grep": "^err(or)", "flags": flags}));
        assert!(text_of(&reply).starts_with(&format!("[from s]\n{expected}\nNotice: ")), "{flags}: {reply}");
        let stored =
            host.call("result", json!({"id": id_for_host(&reply), "grep": "^err(or)", "flags": flags}));
        let of_job = host.call("job", json!({"id": job.trim(), "grep": "^err(or)", "flags": flags}));
        assert_eq!(text_of(&stored), format!("[from s]\n{expected}"));
        assert!(text_of(&of_job).starts_with(text_of(&stored)), "{of_job}");
    }
}

#[test]
fn lines_are_chosen_after_the_filter_and_the_rest_stays_reachable() {
    let fixture = Fixture::plain();
    let call = |flags: &[&str]| lean(&fixture, result_of(&log()), flags).ok();
    let ranged = call(&["--lines", "5-20", "--grep", "error", "-B1"]);
    assert_eq!(ranged.stdout, "5:error 5\n--\n8-all is well 8\n9:error 9\n");
    assert_eq!(fixture.run(&["result", result_id(&ranged.stderr), "--full"]).ok().stdout, log());
    assert_eq!(call(&["--count"]).stdout, "1000\n");
    assert_contains(call(&["--grep", r"a\|b"]).stderr, "write | without a backslash");

    let request = json!({"action": "call", "mcpName": "s", "toolName": "echo", "args": {"a": ["x", "Y", "z"]},
        "jq": ".a[]", "grep": "y", "ignoreCase": true, "after": 1});
    assert_eq!(fixture.post(request)["text"], "2:Y\n3-z\n");

    let steps = json!([{"mcpName": "s", "tool": "result", "args": {"result": result_of(&log())}}]);
    fixture.write_workflow("w", &json!({"description": "Logs.", "toolCalls": steps}));
    assert_eq!(fixture.run(&["run", "w", "--lines", "700"]).ok().stdout, "error 700\n");
    let job = fixture.run(&["run", "w", "--lines", "9", "--detach"]).ok().stdout;
    assert_eq!(fixture.run(&["job", "wait", job.trim()]).ok().stdout, "error 9\n");
    assert_eq!(fixture.run(&["job", "result", job.trim(), "--full"]).ok().stdout, log());
}

#[test]
fn a_bad_pattern_range_or_flag_sends_no_call() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    for (flags, part) in [
        ("--grep (", "unclosed group"),
        ("--lines 9-3", "expected 40-80"),
        ("-C 2", "need a pattern"),
        ("--grep a --invert", "--invert"),
    ] {
        let words: Vec<_> = flags.split(' ').collect();
        fixture.run(&[&["call", "s", "echo"], &words[..]].concat()).fails(2, part);
        let reply = through_gateway(&host, "a", json!({"flags": flags}));
        assert_eq!(tool_error_code(&reply), "bad_request");
        assert_contains(text_of(&reply), part);
    }
    assert_eq!(fixture.recorded("s", "call"), [""; 0]);
}

#[test]
fn a_filter_says_when_the_result_is_not_json() {
    let fixture = Fixture::plain();
    let jq = |content: &str, filter| lean(&fixture, result_of(content), &["--jq", filter]);
    jq("plain words", ".name").fails(2, "is not JSON");
    assert_contains(jq("plain words", "length").ok().stderr, "is not JSON");
    assert_contains(jq(&format!("See [1].\n{}", log()), "length").ok().stderr, "small piece of JSON");
    assert_eq!(jq("It returned:\n[1]", "length").ok().stderr, "");
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    assert_contains(text_of(&through_gateway(&host, "plain", json!({"jq": ".name"}))), "is not JSON");
}

#[test]
fn large_json_shows_its_shape_and_jq_takes_every_path_in_it() {
    let fixture = Fixture::plain();
    let row = |id: usize| {
        let owner = if id.is_multiple_of(2) { json!(null) } else { json!({"teams": ["a"]}) };
        let mixed = [json!("text"), json!({"in": 1}), json!([2])][id % 3].clone();
        json!({"id": id, "full name": "Example", "owner": owner, "mixed": mixed})
    };
    let by_id: serde_json::Map<_, _> = (0..30).map(|id| (format!("u{id}"), json!({"age": id}))).collect();
    let data = json!({"rows": (0..300).map(row).collect::<Vec<_>>(), "users": by_id, "next": "abc"});
    for (result, expected) in [
        (result_of(&format!("{data:#}")), "\n.rows array[300]\n"),
        (result_of(&format!("The script returned:\n```json\n{data}\n```")), "before the JSON: The script"),
        (result_of(&format!("{data}\n{data}\n")), "2 JSON values"),
        (
            json!({"content": [text(&data.to_string())], "structuredContent": {"result": data}}),
            "\n.result.next ",
        ),
    ] {
        let shape = lean(&fixture, result, &[]).ok().stdout;
        assert_contains(&shape, expected);
        assert_contains(&shape, r#".rows[]["full name"] string "Example""#);
        assert_contains(&shape, ".users[].age number 0");
        let path_of = |line: &str| {
            let types = [" object", " array", " string", " number", " null"];
            line[..types.iter().filter_map(|name| line.find(name)).min().unwrap()].to_owned()
        };
        let paths = shape.lines().filter(|line| line.starts_with('.')).map(path_of);
        let checks: Vec<_> = paths.map(|path| format!("([{path}] | any(. != null))")).collect();
        let filter = format!("[{}] | all", checks.join(","));
        let checked = fixture.run(&["result", result_id(&shape), "--jq", &filter]).ok().stdout;
        assert!(checked.starts_with("true") && !checked.contains("false"), "{checked}{shape}");
    }
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    let reply = through_gateway(&host, &data.to_string(), json!({}));
    assert_contains(text_of(&reply), "\n.rows[].id number 0\n");
    let last = host.call("result", json!({"id": id_for_host(&reply), "jq": ".rows[-1].id"}));
    assert_eq!(text_of(&last), "[from s]\n299\n");
}
