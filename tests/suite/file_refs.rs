//! File references: a `file://` string in a call's arguments is replaced by the content of that file.

use crate::support::*;

#[test]
fn files_are_read_at_any_depth_from_the_callers_directory() {
    let fixture = Fixture::plain();
    fixture.run(&["start"]).ok();
    fixture.write("project/a.js", "say(\"é\")\n");
    let absolute = format!("file://{}", fixture.write("b.txt", "file://./not-again").display());
    let args = json!({"a": "file://./a.js", "deep": [{"b": absolute}], "file://./key": "see file://./a.js"});
    let outcome = fixture.run_with(&["call", "s", "echo", &args.to_string()], |command| {
        command.current_dir(fixture.path("project"))
    });
    let expected = json!({"a": "say(\"é\")\n", "deep": [{"b": "file://./not-again"}], "file://./key": "see file://./a.js"});
    assert_eq!(outcome.structured(), expected);
}

#[test]
fn the_api_reads_from_the_requests_cwd_or_the_launch_directory() {
    let fixture = Fixture::plain();
    fixture.write("x", "launch");
    fixture.write("other/x", "other");
    let mut request =
        json!({"action": "call", "mcpName": "s", "toolName": "echo", "args": {"x": "file://x"}});
    assert_eq!(fixture.post(request.clone())["result"]["structuredContent"]["x"], "launch");
    request["cwd"] = json!(fixture.path("other"));
    assert_eq!(fixture.post(request)["result"]["structuredContent"]["x"], "other");
}

#[test]
fn url_arguments_are_never_expanded_and_no_file_refs_expands_nothing() {
    let fixture = Fixture::plain();
    fixture.write("x", "text");
    let mut args = json!({"url": "file://x", "baseURI": "file://x", "image_urls": [["file://x"]], "uri": {"body": "file://x"}});
    let call = ["call", "s", "echo", &args.to_string(), "--no-file-refs"];
    assert_eq!(fixture.run(&call).structured(), args);
    args["uri"]["body"] = json!("text");
    let without_the_flag = &call[..4];
    assert_eq!(fixture.run(without_the_flag).structured(), args);
}

#[test]
fn a_file_that_cannot_be_sent_is_named_in_the_error_and_nothing_runs() {
    let fixture = Fixture::plain();
    fixture.write("image.png", b"\x89PNG\xff");
    fixture.write("zeros", [0; 4]);
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    for (path, cause) in [
        ("./missing.js", "No such file"),
        ("image.png", "it is not UTF-8 text"),
        ("zeros", "it is not UTF-8 text"),
        ("fifo", "it is not a regular file"),
        ("/dev/zero", "it is not a regular file"),
    ] {
        let reply = fixture.call("s", "echo", json!({"x": format!("file://{path}")}));
        assert_error(&reply, "file_error", &format!("Failed to read file {path}: {cause}"));
    }
    assert_eq!(fixture.recorded("s", "start"), [""; 0]);
}

#[test]
fn a_batch_reads_each_file_when_its_step_runs() {
    let fixture = Fixture::plain();
    let steps = json!([
        {"tool": "wait", "args": {"until": fixture.path("go")}},
        {"tool": "echo", "args": {"x": "file://later"}},
    ]);
    let batch = fixture.spawn(&["batch", "s", &steps.to_string()]);
    fixture.wait_for_record("s", "call wait");
    fixture.write("later", "written meanwhile");
    fixture.release("go");
    assert_eq!(
        batch.finish().ok().json()["results"][1]["result"]["structuredContent"]["x"],
        "written meanwhile"
    );
}

#[test]
fn a_relative_path_gets_a_notice_if_the_server_runs_in_another_directory() {
    let fixture = Fixture::plain();
    let call = ["call", "s", "echo", r#"{"path":"./shot.png"}"#];
    assert_eq!(fixture.run(&call).ok().json().get("notice"), None);
    let elsewhere = fixture.write("other/file", "").with_file_name("");
    let reply = fixture.run_with(&call, |command| command.current_dir(elsewhere)).ok().json();
    assert_contains(
        reply["notice"].as_str().unwrap(),
        &format!("s runs in {}, so ./shot.png", fixture.root().display()),
    );
}
