//! A result is never cut silently, and its excerpt is not passed on as if it were whole.

use std::fs;

use crate::results::lean;
use crate::selection::{log, result_of, through_gateway};
use crate::support::*;

#[test]
fn every_command_that_cuts_its_output_says_so_on_stderr() {
    let fixture = Fixture::plain();
    let args = json!({"result": result_of(&log())});
    let steps = json!([{"mcpName": "s", "tool": "result", "args": args}]);
    fixture.write_workflow("w", &json!({"description": "Logs.", "toolCalls": steps}));
    let job = fixture.run(&["run", "w", "--detach"]).ok().stdout;
    for command in [
        &["call", "s", "result", &args.to_string(), "--text"][..],
        &["call", "s", "result", &args.to_string(), "--lines", "1-", "--json"],
        &["batch", &steps.to_string(), "--text"],
        &["run", "w"],
        &["job", "wait", job.trim()],
    ] {
        let stderr = fixture.run(command).ok().stderr;
        assert_contains(&stderr, "The output is cut");
        assert_contains(fixture.run(&["result", result_id(&stderr), "--full"]).ok().stdout, log().trim());
        assert_contains(fixture.run(&["result", result_id(&stderr)]).ok().stderr, "--full");
        assert!(!fixture.run(&[command, &["--full"]].concat()).ok().stderr.contains("is cut"));
    }
    let long_line = format!("{0}needle{0}", "x".repeat(500));
    assert_contains(lean(&fixture, result_of(&long_line), &["--grep", "needle"]).ok().stderr, "--full");
}

#[test]
fn an_excerpt_is_refused_however_it_comes_back() {
    let fixture = Fixture::plain();
    let excerpt = lean(&fixture, result_of(&log()), &[]).ok().stdout;
    let diff = lean(&fixture, result_of(&(log() + "more\n")), &["--diff"]).ok().stdout;
    let shape = lean(&fixture, result_of(&json!(vec![7; 5000]).to_string()), &[]).ok().stdout;
    let reply = json!({"success": true, "text": excerpt}).to_string();
    let calls_before = fixture.recorded("s", "call").len();
    let advice = format!("mcp-on-demand result {} --full", result_id(&excerpt));

    fixture.write("cut.txt", &excerpt);
    fixture.spawn(&["call", "s", "echo", "a=@-"]).with_stdin(&excerpt).finish().fails(2, &advice);
    for argument in [
        "a=@cut.txt".to_owned(),
        "a=file://cut.txt".to_owned(),
        format!("a={}", excerpt.trim_end()),
        format!("a={}", excerpt.split_whitespace().collect::<Vec<_>>().join(" ")),
        format!("a=A heading\n\n\n\n{}", excerpt.replace("well", "edited")),
        format!("a={reply}"),
        json!({"files": [{"content": excerpt}]}).to_string(),
        reply.clone(),
    ] {
        fixture.run(&["call", "s", "echo", &argument]).fails(2, &advice);
    }
    let page = fixture.run(&["result", result_id(&excerpt)]).ok().stdout;
    fixture.run(&["call", "s", "echo", &format!("a={}", page.trim_end())]).fails(2, &advice);
    let steps = json!([{"tool": "echo", "args": {"a": excerpt}}]).to_string();
    fixture.run(&["batch", "s", &steps]).fails(2, &advice);
    // An unedited excerpt is still known when its result has expired.
    fs::remove_dir_all(fixture.home.join("results")).unwrap();
    for text in [&excerpt, &diff, &shape] {
        fixture.run(&["call", "s", "echo", &json!({"a": text}).to_string()]).fails(2, "only an excerpt");
    }
    assert_eq!(fixture.recorded("s", "call").len(), calls_before);
    fixture.run(&["call", "s", "echo", "a=@cut.txt", "--allow-excerpt"]).ok();
}

#[test]
fn text_that_only_talks_about_an_excerpt_is_sent() {
    let fixture = Fixture::plain();
    let excerpt = lean(&fixture, result_of(&log()), &[]).ok().stdout;
    let note = excerpt.lines().find(|line| line.starts_with("[…")).unwrap();
    let example = note.replace(result_id(&excerpt), "123456789");
    // The whole result begins with a page that was printed.
    fixture.run(&["result", result_id(&excerpt)]).ok();
    for text in [
        log(),
        include_str!("../../docs/tools.md").to_owned(),
        format!("It printed {note} and I read on."),
        format!("An example:\n```\n…\n{example}\n…\n```\n"),
    ] {
        fixture.run(&["call", "s", "echo", &json!({"a": text}).to_string()]).ok();
    }
}

#[test]
fn the_gateway_refuses_its_own_excerpt_and_pass_through_sends_it() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    let cut = through_gateway(&host, &log(), json!({}));
    let args = json!({"a": text_of(&cut)});
    let send =
        |flags| host.call("call", json!({"server": "s", "tool": "echo", "args": args, "flags": flags}));
    let refused = send("");
    assert_eq!(tool_error_code(&refused), "bad_request");
    assert_contains(text_of(&refused), "--allow-excerpt");
    assert_eq!(fixture.recorded("s", "call").len(), 1);
    assert_eq!(send("--allow-excerpt")["result"]["isError"], Value::Null);

    let direct = Host::connect(&fixture, Some("s"), ERAS[0], json!({}));
    assert_eq!(direct.call("echo", args.clone())["result"]["structuredContent"], args);
}
