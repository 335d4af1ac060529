//! The commands for a server's resources and prompts: `resources`, `read`, `prompts` and `prompt`.

use crate::support::*;

fn with_resources_and_prompts() -> Fixture {
    Fixture::with_server(json!({"primitives": true}), json!({}))
}

#[test]
fn every_page_of_a_list_is_read_and_each_item_gets_one_line() {
    let fixture = with_resources_and_prompts();
    assert_eq!(
        fixture.run(&["resources", "s"]).ok().stdout,
        "note://plain A note\nnote://picture A picture\nfile:///{path}\n"
    );
    assert_eq!(fixture.run(&["prompts", "s"]).ok().stdout, "bare()\nreview(code,tone?) Reviews code\n");
    let listed = fixture.run(&["resources", "s", "--json"]).ok().json();
    assert_eq!(listed["resources"][0]["x-vendor"], 1);
    assert_eq!(listed["resourceTemplates"][0]["name"], "path");
}

#[test]
fn a_server_without_resources_or_prompts_is_not_asked_for_them() {
    let fixture = Fixture::plain();
    assert_eq!(fixture.run(&["resources", "s"]).ok().stdout, "No resources\n");
    fixture.run(&["prompt", "s", "x"]).fails(1, "s has no prompt x");
    assert_eq!(fixture.recorded("s", "resources").len() + fixture.recorded("s", "prompts").len(), 0);
}

#[test]
fn a_resource_is_filtered_shortened_and_counted_like_a_tool_result() {
    let fixture = with_resources_and_prompts().counting_tokens();
    assert_eq!(fixture.run(&["read", "s", "note://plain", "--jq", ".n"]).ok().stdout, "7\n");
    let picture = fixture.run(&["read", "s", "note://picture"]).ok().stdout;
    let ["[note://picture]", path, "[note://caption]", "A cat"] = picture.lines().collect::<Vec<_>>()[..]
    else {
        panic!("{picture}")
    };
    assert_eq!(std::fs::read_to_string(path).unwrap(), "pixels");
    let long = fixture.run(&["read", "s", "note://long"]).ok().stdout;
    assert_eq!(fixture.run(&["result", result_id(&long), "--full"]).ok().stdout, "a line\n".repeat(10_000));
    fixture.run(&["read", "s", "note://none"]).fails(1, "mcp-on-demand resources s");

    let calls = |outcome| {
        fixture.metric("calls_total", &[("server", "s"), ("tool", "unknown"), ("outcome", outcome)])
    };
    assert_eq!(calls("ok"), Some(3.0));
    assert_eq!(calls("server_error"), Some(1.0));
    wait_until("the saved tokens to be counted", || {
        fixture.metric("result_tokens_saved_total", &[("server", "s"), ("kind", "text")]) > Some(20_000.0)
    });
}

#[test]
fn a_resources_uri_is_never_a_file_reference() {
    let fixture = with_resources_and_prompts();
    let uri = format!("file://{}", fixture.write("private", "the file's text").display());
    assert_eq!(fixture.run(&["read", "s", &uri]).ok().stdout, format!("asked for {uri}\n"));
}

#[test]
fn a_prompts_arguments_are_strings_and_are_checked_by_name() {
    let fixture = with_resources_and_prompts();
    fixture.write("main.rs", "fn main");
    let prompt = fixture.run(&["prompt", "s", "review", "code=@main.rs", "tone=007"]).ok().stdout;
    assert_eq!(prompt, "[user]\n{\"tone\":\"007\",\"code\":\"fn main\"}\n[assistant]\nGladly\n");
    fixture.run(&["prompt", "s", "reveiw"]).fails(1, "Did you mean review");
    fixture.run(&["prompt", "s", "review", "cdoe=x"]).fails(2, "Did you mean code");
    fixture.run(&["prompt", "s", "review"]).fails(1, "code: string // What to review");
}
