//! Measures a warm search: over many servers by words, and over one server's 5,000 tools by words and by meaning.

mod many_servers;

use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};

use crate::daemon::{self, Daemon};
use crate::report::{self, Samples};
use crate::system;

#[rustfmt::skip]
const VERBS: [&str; 10] = ["create", "list", "get", "update", "delete", "search", "export", "archive", "share", "restore"];
#[rustfmt::skip]
const PRODUCTS: [&str; 20] = [
    "billing", "calendar", "chat", "crm", "design", "docs", "email", "forum", "hiring", "inventory",
    "maps", "music", "payroll", "photos", "shipping", "shop", "support", "travel", "video", "wiki",
];
#[rustfmt::skip]
const NOUNS: [&str; 25] = [
    "account", "alert", "attachment", "budget", "channel", "comment", "contact", "dashboard", "draft", "event",
    "folder", "group", "invoice", "label", "member", "message", "note", "order", "project", "report",
    "review", "schedule", "task", "template", "webhook",
];
const QUERIES: [&str; 4] = [
    "send a bill to a customer",
    "who is on the team",
    "delete a comment",
    "find the pictures from last week's trip and put them where my colleagues can see them",
];
const SEARCHES: usize = 200;

pub fn measure() {
    many_servers::measure();
    measure_one_server();
}

fn measure_one_server() {
    let daemon = Daemon::start();
    daemon.write("tools", json!(tools()).to_string());
    time_searches(&daemon).show("Search of 5,000 tools, by words", "ms");
    let memory_before = system::private_mb(daemon.pid());

    let mut index = daemon.contender.program(std::env::var("BINARY").unwrap());
    let is_for_download =
        |name: &str| ["HF_", "PROXY", "CERT"].iter().any(|part| name.to_uppercase().contains(part));
    index.envs(std::env::vars().filter(|(name, _)| is_for_download(name))).stderr(Stdio::piped());
    let began = Instant::now();
    let output = index.arg("index").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    report::show("`index`, with its download", began.elapsed().as_secs_f64(), "s");

    let median = time_searches(&daemon).show("Search of 5,000 tools, by meaning too", "ms");
    report::show("Warm search by meaning", median, "ms");
    report::show(
        "Added to the daemon's private memory",
        system::private_mb(daemon.pid()) - memory_before,
        "MB",
    );
    report::show("Private memory of the helper", system::private_mb(helper(&daemon)), "MB");
}

fn tools() -> Vec<Value> {
    let mut tools = Vec::new();
    for product in PRODUCTS {
        for noun in NOUNS {
            tools.extend(VERBS.map(|verb| {
                json!({
                    "name": format!("{product}_{verb}_{noun}"),
                    "description": format!("Use this to {verb} a {noun} in the {product} workspace. Returns the {noun} with its owner."),
                    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}},
                })
            }));
        }
    }
    tools
}

fn time_searches(daemon: &Daemon) -> Samples {
    let search = |query: &&str| {
        let reply = daemon.action(&json!({"action": "search", "query": query}));
        assert_eq!(daemon::outcome(&reply), "ok", "{reply}");
        assert!(!reply.to_string().contains("Only words were matched"), "{reply}");
    };
    QUERIES.iter().for_each(search);
    let mut times = Samples::default();
    for query in QUERIES.iter().cycle().take(SEARCHES) {
        times.time(|| search(query));
    }
    times
}

fn helper(daemon: &Daemon) -> u32 {
    let name = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    system::children(daemon.pid()).into_iter().find(|pid| name(pid).trim() == "mcp-embeddings").unwrap()
}
