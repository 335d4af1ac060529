//! Limits on the model tokens (o200k_base) in our output for real servers. Run with `--nocapture` to see the
//! counts.

use super::{browser, installed, servers};
use crate::support::*;

#[track_caller]
fn assert_tokens_at_most(limit: usize, what: &str, output: &str, as_json: &str) {
    println!("{what}: {} tokens; {} as JSON", count_tokens(output), count_tokens(as_json));
    assert!(count_tokens(output) <= limit, "{output}");
}

fn with_real_servers() -> Fixture {
    let fixture = Fixture::new();
    fixture.configure(json!({
        "browser": browser::config_entry(),
        "filesystem": {"command": installed("node_modules/.bin/mcp-server-filesystem"), "args": [fixture.root()]},
        "git": {"command": installed("git/bin/mcp-server-git")},
        "everything": servers::everything_entry(),
    }));
    fixture
}

fn text_and_json_output(fixture: &Fixture, args: &[&str]) -> [String; 2] {
    ["--text", "--json"].map(|form| fixture.run(&[args, &[form]].concat()).ok().stdout)
}

#[test]
#[ignore = "needs tests/real/run"]
fn listing_describing_and_searching_tools_cost_few_tokens() {
    let fixture = with_real_servers();
    let lists = ["browser", "filesystem", "git", "everything"]
        .map(|name| text_and_json_output(&fixture, &["tools", name]));
    let [text, json] = [0, 1].map(|form| lists.iter().map(|list| list[form].as_str()).collect::<String>());
    assert_tokens_at_most(1400, &format!("tools of four servers ({})", text.lines().count()), &text, &json);
    let [text, json] = text_and_json_output(&fixture, &["describe", "browser", "evaluate_script"]);
    assert_tokens_at_most(414, "describe evaluate_script", &text, &json);
    let [text, json] = text_and_json_output(&fixture, &["search", "take a picture of the page"]);
    assert!(text.starts_with("browser take_screenshot("), "{text}");
    assert_tokens_at_most(400, "a search", &text, &json);
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_screenshot_is_saved_to_a_file_and_costs_few_tokens() {
    let fixture = with_real_servers();
    // Random pixels do not compress, so the screenshot is large.
    let noise = "<canvas id=c width=240 height=220></canvas><script>const g = c.getContext('2d'), \
        d = g.createImageData(240, 220); let s = 1; d.data.forEach((_, i) => d.data[i] = i % 4 == 3 ? 255 : \
        (s = s * 48271 % 2147483647) % 256); g.putImageData(d, 0, 0)</script>";
    let page = format!("pageId={}", browser::open_page(&fixture, &browser::serve_page(noise)));
    let [text, json] = text_and_json_output(&fixture, &["call", "browser", "take_screenshot", &page]);
    let saved = std::fs::read(text.lines().last().unwrap()).unwrap();
    assert_tokens_at_most(60, &format!("a screenshot of {} KB", saved.len() / 1000), &text, &json);
    assert!(saved.len() > 100_000);
    assert_contains(json, &base64::Engine::encode(&base64::prelude::BASE64_STANDARD, saved));
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_one_megabyte_log_is_shortened_and_can_be_paged_through_in_full() {
    let fixture = with_real_servers();
    let mut random = fastrand::Rng::with_seed(1);
    let line = |n: u32| {
        format!(
            "2026-01-01T00:{:02}:{:02}Z INFO request={:016x} status=200 took={}ms\n",
            n / 60 % 60,
            n % 60,
            random.u64(..),
            random.u8(..)
        )
    };
    let log: String = (0..14_500).map(line).collect();
    let path = format!("path={}", fixture.write("big.log", &log).display());
    let [text, json] = text_and_json_output(&fixture, &["call", "filesystem", "read_text_file", &path]);
    assert_tokens_at_most(2500, &format!("a log of {} KB", log.len() / 1000), &text, &json);

    let read_page = |page| {
        fixture.post(json!({"action": "result", "id": result_id(&text), "page": page}))["text"]
            .as_str()
            .map(str::to_owned)
    };
    assert!((1..).map_while(read_page).collect::<String>() == log);
}
