//! Drives a real Chromium through the chrome-devtools-mcp server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::installed;
use crate::support::*;

/// Builds the config entry of chrome-devtools-mcp, with a headless Chromium whose background traffic is off.
pub fn config_entry() -> Value {
    let path = std::env::var_os("PATH").unwrap();
    let chromium =
        std::env::split_paths(&path).map(|folder| folder.join("chromium")).find(|file| file.exists());
    let mut flags = vec![
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ];
    // Chromium refuses to start as root with its sandbox on.
    if rustix::process::geteuid().is_root() {
        flags.push("no-sandbox");
    }
    let mut args = ["--headless", "--isolated", "--no-usage-statistics", "--no-performance-crux"]
        .map(String::from)
        .to_vec();
    args.push(format!("--executablePath={}", chromium.expect("chromium on PATH").display()));
    args.extend(flags.iter().map(|flag| format!("--chromeArg=--{flag}")));
    json!({
        "command": installed("node_modules/.bin/chrome-devtools-mcp"),
        "args": args,
        "env": {"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"},
    })
}

/// Serves one page on loopback for as long as the test binary runs, and returns its URL.
pub fn serve_page(page: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                // Read the request up to the empty line that ends its headers.
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: {}\r\n\r\n{page}",
                    page.len()
                )
            });
        }
    });
    url
}

/// Opens `url` and returns the page's id.
pub fn open_page(fixture: &Fixture, url: &str) -> u64 {
    let reply = fixture.run(&["call", "browser", "new_page", &json!({"url": url}).to_string()]).ok().json();
    let selected = text_of(&reply).lines().find(|line| line.contains("[selected]")).unwrap();
    selected.split(':').next().unwrap().parse().unwrap()
}

/// Asserts that Chromium is running, and returns the daemon's descendants except its token counter.
fn chromium_processes(fixture: &Fixture) -> Vec<u32> {
    let tree = os::descendants(fixture.daemon_pid());
    assert!(tree.iter().filter(|&&pid| os::name(pid).starts_with("chrom")).count() > 3);
    tree.into_iter().filter(|&pid| os::name(pid) != "mcp-tokens").collect()
}

#[test]
#[ignore = "needs tests/real/run"]
fn scripts_and_screenshots_work_and_stop_leaves_no_chromium() {
    let fixture = Fixture::new();
    fixture.configure(json!({"browser": config_entry()}));
    fixture.run_with(&["start"], |command| command.current_dir("/")).ok();
    fixture.write("check.js", "() => {\n  return \"title: \" + document.title;\n}\n");
    let on_disk = format!("file://{}", fixture.write("page.html", "<title>From disk</title>").display());

    for (url, title) in
        [(serve_page("<title>Served</title>"), "title: Served"), (on_disk, "title: From disk")]
    {
        let page = open_page(&fixture, &url);
        let args = json!({"pageId": page, "function": "file://./check.js"}).to_string();
        assert_contains(
            text_of(&fixture.run(&["call", "browser", "evaluate_script", &args]).ok().json()),
            title,
        );
        let args = json!({"pageId": page, "filePath": "./shot.png"}).to_string();
        fixture.run(&["call", "browser", "take_screenshot", &args]).ok();
        assert!(std::fs::read(fixture.path("shot.png")).unwrap().starts_with(b"\x89PNG"));
        fixture.remove("shot.png");
    }

    let tree = chromium_processes(&fixture);
    fixture.run(&["stop", "browser"]).ok();
    assert!(!tree.into_iter().any(os::is_alive));
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_diff_of_snapshots_stays_small_when_a_reload_renumbers_every_element() {
    let fixture = Fixture::new();
    fixture.configure(json!({"browser": config_entry()}));
    let rows = |range: std::ops::Range<u32>| -> String {
        range.map(|row| format!("<p><a href=#{row}>Item {row}</a> <button>Delete</button></p>")).collect()
    };
    let file = fixture.write("page.html", rows(0..60));
    let page = format!("pageId={}", open_page(&fixture, &format!("file://{}", file.display())));
    let snapshot = |flag| fixture.run(&["call", "browser", "take_snapshot", &page, flag]).ok().stdout;
    let whole = snapshot("--text");

    fixture.write("page.html", format!("{}<h2>Sale</h2>{}", rows(0..20), rows(20..60)));
    fixture.run(&["call", "browser", "navigate_page", &page, "type=reload"]).ok();
    let diff = snapshot("--diff");
    assert_contains(&diff, "The unchanged elements have new ids: uid=1_0..");
    let changed: Vec<_> = diff.lines().filter(|line| line.starts_with(['+', '-'])).collect();
    assert!(matches!(changed[..], [line] if line.contains("heading \"Sale\"")), "{diff}");
    let (diff_tokens, whole_tokens) = (count_tokens(&diff), count_tokens(&whole));
    println!("a diff after a reload: {diff_tokens} tokens; the snapshot: {whole_tokens}");
    assert!(diff_tokens * 5 < whole_tokens, "{diff}");
}

#[test]
#[ignore = "needs tests/real/run"]
fn killing_the_daemon_leaves_no_chromium() {
    let fixture = Fixture::new();
    fixture.configure(json!({"browser": config_entry()}));
    open_page(&fixture, "about:blank");
    let tree = chromium_processes(&fixture);
    os::signal(fixture.daemon_pid(), os::Signal::KILL);
    os::wait_for_exit(&tree);
}

#[test]
#[ignore = "needs Chromium"]
fn the_documented_workflow_saves_a_page_in_one_call() {
    let fixture = Fixture::new();
    let files =
        json!({"command": installed("node_modules/.bin/mcp-server-filesystem"), "args": [fixture.root()]});
    fixture.configure(json!({"browser": config_entry(), "files": files}));
    let documented =
        include_str!("../../../docs/workflows.md").split("```jsonc").nth(1).unwrap().split("\n```").next();
    fixture.write(".mcp-on-demand/workflows/save-page.json", documented.unwrap());
    let url = serve_page("<title>Prices</title><p>Tea: 3</p>");
    let path = fixture.path("page.md").display().to_string();
    let saved = fixture.run(&["run", "save-page", &format!("url={url}"), &format!("path={path}")]).ok();
    assert_eq!(saved.stdout, format!("Saved {url} to {path}\n"));
    assert_eq!(std::fs::read_to_string(path).unwrap(), "# Prices\n\nTea: 3");
}
