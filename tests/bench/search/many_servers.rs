//! Measures a search by words over 700 servers, with short, long and misspelt queries.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{NOUNS, PRODUCTS, VERBS};
use crate::daemon::Daemon;
use crate::http::Client;
use crate::report::{self, Samples};
use crate::{replay, system};

const SERVERS: usize = 700;
const SEARCHES: usize = 1200;
const CHANGES: usize = 7;
/// How many words the generated descriptions draw on.
const VOCABULARY_SIZE: usize = 8000;

pub fn measure() {
    let mut random = Rng::with_seed(1);
    let catalogs = read_catalogs().unwrap_or_else(|| generate_catalogs(&mut random));
    let daemon = Daemon::start();
    let entry = |(n, tools): (usize, &Value)| {
        let file = daemon.write(&format!("servers/{n}/tools"), tools.to_string());
        let args = json!([replay::SUBCOMMAND, file.parent()]);
        let command = std::env::current_exe().unwrap();
        (format!("server{n}"), json!({"command": command, "args": args, "denyTools": ["drop_*"]}))
    };
    let mut servers: Vec<_> = catalogs.iter().enumerate().map(entry).collect();
    daemon.configure(servers.clone());
    // This request has no time limit, because it starts every server.
    search(&mut Client::connect(daemon.port, "s"), "delete a comment", &mut Samples::default());
    // The servers have run just long enough to be listed, and a helper process counts the tokens of their lists.
    system::wait_for(|| system::children(daemon.pid()).is_empty().then_some(()));

    let mut client = Client::connect(daemon.port, "s");
    let tools: Vec<_> = catalogs.iter().flat_map(|tools| tools.as_array().unwrap()).collect();
    let mut after_change = Samples::default();
    for change in 0..CHANGES {
        servers[0].1["description"] = json!(format!("Changed {change} times"));
        daemon.configure(servers.clone());
        search(&mut client, "delete a comment", &mut after_change);
    }
    let mut warm = Samples::default();
    for n in 0..SEARCHES {
        let query = query(n, &tools, &mut random);
        let reply = search(&mut client, &query, &mut warm);
        if tools.iter().any(|tool| tool["name"] == query) {
            let best = reply["matches"][0]["toolName"].as_str();
            assert!(best.is_some_and(|name| name.eq_ignore_ascii_case(&query)), "{query}: {reply}");
        }
    }

    warm.show(&format!("Search of {SERVERS} servers with {} tools, by words", tools.len()), "ms");
    report::show("p99 of those searches", warm.percentile(99), "ms");
    report::show("The slowest of those searches", warm.percentile(100), "ms");
    after_change.show("The first search after an edit of the config", "ms");
    report::show("The daemon's private memory after them", system::private_mb(daemon.pid()), "MB");
}

/// Times one search, and checks that it left no server out.
fn search(client: &mut Client, query: &str, times: &mut Samples) -> Value {
    let request = json!({"action": "search", "query": query}).to_string();
    let reply: Value = times.time(|| serde_json::from_slice(client.post(&request)).unwrap());
    assert!(reply["matches"].is_array() && !reply.to_string().contains("Not searched"), "{reply}");
    reply
}

/// Returns six kinds of query in turn: a tool's name, and 3, 15 or 200 words from descriptions, of which the two
/// longer kinds also come with every word misspelt.
fn query(n: usize, tools: &[&Value], random: &mut Rng) -> String {
    let mut any_tool = || *random.choice(tools).unwrap();
    if n.is_multiple_of(6) {
        return any_tool()["name"].as_str().unwrap().to_owned();
    }
    let (length, is_misspelt) = [(3, false), (15, false), (15, true), (200, false), (200, true)][n % 6 - 1];
    let descriptions = std::iter::repeat_with(any_tool).filter_map(|tool| tool["description"].as_str());
    let words = descriptions.flat_map(str::split_whitespace).take(length);
    let words: Vec<_> =
        words.map(|word| if is_misspelt { misspell(word) } else { word.to_owned() }).collect();
    words.join(" ")
}

/// Swaps the two characters in the middle of a word.
fn misspell(word: &str) -> String {
    let mut characters: Vec<_> = word.chars().collect();
    let middle = characters.len() / 2;
    characters.swap(middle, middle.saturating_sub(1));
    characters.into_iter().collect()
}

/// Reads the lists of tools in `$SEARCH_DATA/catalogs.json`, and repeats them until every server has one.
fn read_catalogs() -> Option<Vec<Value>> {
    let path = std::path::Path::new(&std::env::var_os("SEARCH_DATA")?).join("catalogs.json");
    let by_server: Map<String, Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    Some(by_server.values().cycle().take(SERVERS).cloned().collect())
}

/// Generates 1 to 14 tools for each server. As in real text, a few words are very common and most are rare.
fn generate_catalogs(random: &mut Rng) -> Vec<Value> {
    let mut vocabulary: Vec<_> =
        VERBS.iter().chain(&NOUNS).chain(&PRODUCTS).map(ToString::to_string).collect();
    vocabulary
        .resize_with(VOCABULARY_SIZE, || (0..random.usize(4..11)).map(|_| random.lowercase()).collect());
    let mut words = |count: usize, separator: &str| {
        let rank = |_| (VOCABULARY_SIZE as f64).powf(random.f64()) as usize - 1;
        (0..count).map(rank).map(|rank| vocabulary[rank].as_str()).collect::<Vec<_>>().join(separator)
    };
    let mut tool = |n: usize| {
        let argument = |_| (words(2, "_"), json!({"type": "string", "description": words(8, " ")}));
        let properties: Map<_, _> = (0..4).map(argument).collect();
        json!({
            "name": format!("{}_{}_{}", VERBS[n % VERBS.len()], NOUNS[n], words(1, "")),
            "description": format!("{}. {}.", words(10, " "), words(25, " ")),
            "inputSchema": {"type": "object", "properties": properties},
        })
    };
    (0..SERVERS).map(|server| (0..=server % 14).map(&mut tool).collect()).collect()
}
