//! Results printed as text: without duplication, with media saved to files, and within a size budget.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Makes the server return `result`, and prints it with `--text` and the given flags.
pub fn lean(fixture: &Fixture, result: Value, flags: &[&str]) -> CommandOutput {
    fixture
        .spawn(&[&["call", "s", "result", "-", "--text"], flags].concat())
        .with_stdin(&json!({"result": result}).to_string())
        .finish()
}

pub fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn image() -> Value {
    json!({"type": "image", "mimeType": "image/png", "data": "iVBORw==".replace("==", &"AA".repeat(101))})
}

fn image_bytes() -> Vec<u8> {
    [&b"\x89PNG"[..], &[0; 152]].concat()
}

fn numbered_lines(lines: usize) -> String {
    (1..=lines).map(|n| format!("line {n}: é{}\n", "x".repeat(n % 50))).collect()
}

#[test]
fn text_prints_unwrapped_and_structured_content_only_if_it_adds_something() {
    let fixture = Fixture::plain();
    let long = "long ".repeat(50);
    let cases = [
        (json!([text("one"), text("two\n")]), Value::Null, "one\ntwo\n".to_owned()),
        (json!([text(r#"{"b": 2, "a": 1}"#)]), json!({"a": 1, "b": 2}), "{\"b\": 2, \"a\": 1}\n".to_owned()),
        (json!([text("wrapped")]), json!({"content": "wrapped"}), "wrapped\n".to_owned()),
        (json!([text("1"), text("b")]), json!({"result": [1, "b"]}), "1\nb\n".to_owned()),
        (json!([text(&long)]), json!({"body": long, "next": 2}), format!("{long}\n{{\"next\":2}}\n")),
        (json!([text("2 rows")]), json!({"rows": [1, 2]}), "2 rows\n{\"rows\":[1,2]}\n".to_owned()),
        (json!([]), json!({"only": true}), "{\"only\":true}\n".to_owned()),
        (
            json!([{"type": "resource", "resource": {"uri": "a:b", "text": "embedded"}}]),
            Value::Null,
            "embedded\n".to_owned(),
        ),
        (json!([{"type": "resource_link", "uri": "a:b", "name": "B"}]), Value::Null, "a:b B\n".to_owned()),
        (json!([{"type": "hologram", "x": 1}]), Value::Null, "{\"type\":\"hologram\",\"x\":1}\n".to_owned()),
    ];
    for (content, structured, expected) in cases {
        assert_eq!(
            lean(&fixture, json!({"content": content, "structuredContent": structured}), &[]).ok().stdout,
            expected
        );
    }
    let failed = fixture.run(&["call", "s", "fail", "--text"]);
    assert_eq!((failed.status, failed.stdout.as_str()), (Some(1), "it failed\n"));
}

#[test]
fn media_are_saved_privately_and_their_paths_printed() {
    let fixture = Fixture::plain();
    let content = json!([
        image(),
        {"type": "audio", "mimeType": "audio/wav", "data": "data:audio/wav;base64,UklG\nRg"},
        {"type": "resource", "resource": {"uri": "a:b", "mimeType": "../../x", "blob": "AAE="}},
    ]);
    let output = lean(&fixture, json!({"content": content, "structuredContent": {"content": content}}), &[])
        .ok()
        .stdout;
    let paths: Vec<_> = output.lines().map(std::path::Path::new).collect();
    assert_eq!(
        paths.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(),
        [image_bytes(), b"RIFF".into(), vec![0, 1]]
    );
    assert_eq!(paths.iter().map(|path| path.extension().unwrap()).collect::<Vec<_>>(), ["png", "wav", "bin"]);
    assert!(
        paths.iter().all(|path| path.starts_with(&fixture.home)
            && path.metadata().unwrap().permissions().mode() & 0o077 == 0)
    );
}

#[test]
fn save_writes_to_the_given_path_and_a_bad_path_loses_nothing() {
    let fixture = Fixture::plain();
    let two = json!({"content": [image(), image()]});
    let expected = format!("{0}/out/a.png\n{0}/out/a-2.png\n", fixture.root().display());
    assert_eq!(lean(&fixture, two.clone(), &["--save", "./out/a.png"]).ok().stdout, expected);
    lean(&fixture, two.clone(), &["--save", "out"]).ok();
    assert_eq!(fs::read_dir(fixture.path("out")).unwrap().count(), 4);
    lean(&fixture, json!({"content": [text(&numbered_lines(1000))]}), &["--save", "log.txt"]).ok();
    assert_eq!(fs::read_to_string(fixture.path("log.txt")).unwrap(), numbered_lines(1000));

    let outcome =
        lean(&fixture, two, &["--save", "log.txt/a.png"]).fails(1, "The call ran, but --save failed");
    assert_eq!(fs::read(outcome.stdout.lines().next().unwrap()).unwrap(), image_bytes());
}

#[test]
fn a_large_result_prints_its_head_and_tail_and_every_line_can_still_be_read() {
    let fixture = Fixture::plain();
    let log = numbered_lines(3000);
    let result = json!({"content": [text(&log)]});
    let output = lean(&fixture, result.clone(), &[]).ok().stdout;
    assert!(
        output.len() < 3500 && output.starts_with("line 1: ") && output.ends_with("line 3000: é\n"),
        "{output}"
    );
    assert_contains(&output, "[… Lines 63-2981 are not shown. The result has 3000 lines (");
    assert_eq!(lean(&fixture, result.clone(), &["--full"]).ok().stdout, log);
    assert_eq!(fixture.call("s", "result", json!({"result": result}))["result"], result, "JSON stays whole");

    fixture.run(&["shutdown"]).ok();
    let read = |flags: &[&str]| fixture.run(&[&["result", result_id(&output)], flags].concat());
    let pages = read(&["--json"]).ok().json()["pages"].as_u64().unwrap();
    assert_contains(read(&[]).stderr, &format!("Page 1 of {pages}. For the next, add --page 2"));
    let pages: Vec<_> = (1..=pages).map(|page| read(&["--page", &page.to_string()]).ok().stdout).collect();
    assert!(pages.iter().all(|page| page.len() <= 6144));
    assert_eq!((pages.concat(), read(&["--full"]).ok().stdout), (log.clone(), log));
    assert_eq!(read(&["--lines", "1500-1501"]).ok().stdout, "line 1500: é\nline 1501: éx\n");
    assert_eq!(read(&["--grep", "(?i)^LINE 2[05]00:"]).ok().stdout, "2000:line 2000: é\n2500:line 2500: é\n");
    assert_contains(read(&["--grep", "absent"]).ok().stderr, "No line matches, of 3000 lines");
    fixture.run(&["job", "wait", result_id(&output)]).fails(1, "that is a stored result");
    read(&["--grep", "("]).fails(2, "unclosed group");
    read(&["--page", "999"]).fails(2, "no page 999");
    fixture.run(&["result", "../token"]).fails(1, "There is no result");
}

#[test]
fn a_single_huge_line_is_shortened_paged_and_searched_too() {
    let fixture = Fixture::plain();
    let line = format!("{0}needle{0}", "中".repeat(10_000));
    let output = lean(&fixture, json!({"content": [text(&line)]}), &[]).ok().stdout;
    assert!(output.len() < 3500);
    let read = |page| {
        fixture.post(json!({"action": "result", "id": result_id(&output), "page": page}))["text"]
            .as_str()
            .map(str::to_owned)
    };
    assert_eq!((1..).map_while(read).collect::<String>(), line);
    let found = fixture.run(&["result", result_id(&output), "--grep", "needle"]).ok().stdout;
    assert_eq!(found, format!("1:…{0}needle{0}…\n", "中".repeat(50)));
}

#[test]
fn the_store_is_bounded_by_size_and_age() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_RESULT_STORE_SIZE", "25KB");
    let ids: Vec<_> = (0..4)
        .map(|_| {
            result_id(&fixture.run(&["call", "s", "big", "bytes=10000", "--text"]).ok().stdout).to_owned()
        })
        .collect();
    let kept = || ids.iter().map(|id| fixture.run(&["result", id]).status == Some(0)).collect::<Vec<_>>();
    assert_eq!(kept(), [false, false, true, true]);
    let file = fs::File::open(fixture.home.join(format!("results/{}.result", ids[2]))).unwrap();
    file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_hours(25)).unwrap();
    assert_eq!(kept(), [false, false, false, true]);
}

#[test]
fn a_store_that_cannot_be_written_loses_no_result() {
    let fixture = Fixture::plain();
    fixture.write_state("results", "a file in the folder's place");
    let whole = lean(&fixture, json!({"content": [text(&numbered_lines(1000))]}), &[]).ok();
    assert_eq!(whole.stdout, numbered_lines(1000));
    assert_contains(whole.stderr, "printed whole");
    assert_eq!(
        lean(&fixture, json!({"content": [image()]}), &[]).ok().json()["result"]["content"][0],
        image()
    );
}

#[test]
fn a_batch_as_text_labels_its_steps_and_keeps_them_on_failure() {
    let steps = r#"[{"tool":"echo","args":{"a":1}},{"tool":"fail"},{"tool":"reject"}]"#;
    let outcome = Fixture::plain().run(&["batch", "s", steps, "--text"]).fails(1, "not today");
    assert_eq!(outcome.stdout, "[0] echo\n{\"a\":1}\n[1] fail failed\nit failed\n");
}
