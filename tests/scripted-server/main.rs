//! An MCP server that misbehaves on request. Its one argument is a [`Script`] in JSON; its tools
//! are in `tools.rs`. It shares no code with the product, so that it can contradict it.

#![allow(clippy::unwrap_used, clippy::print_stderr, reason = "a test fixture")]

mod descendants;
mod listing;
mod primitives;
mod tools;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const MODERN: &str = "2026-07-28";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Script {
    /// Gets a line for each thing that happens.
    record: Option<PathBuf>,
    protocol: Option<String>,
    /// While this file exists, a start fails.
    fail_while: Option<PathBuf>,
    /// While this file exists, a start does not finish.
    hold_while: Option<PathBuf>,
    /// While this file exists, the server exits as soon as it has listed its tools.
    flap_while: Option<PathBuf>,
    /// A style of `listing.rs`.
    listing: String,
    /// A file of tool definitions to list instead of the usual ones.
    catalog: Option<PathBuf>,
    /// How long each listing takes.
    list_ms: u64,
    instructions: Option<String>,
    /// Printed on stdout at the start.
    banner: Option<String>,
    /// Outlives both the end of stdin and SIGTERM.
    stubborn: bool,
    /// Needs this many milliseconds to clean up once stdin has ended.
    clean_up_ms: u64,
    exit_on_cancel: bool,
    /// Offers resources and prompts.
    primitives: bool,
}

#[derive(Deserialize)]
struct Message {
    id: Option<Value>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
}

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| serde_json::from_str(&std::env::args().nth(1).unwrap_or("{}".to_owned())).unwrap());

/// Our questions to the client, by id.
static QUESTIONS: LazyLock<Mutex<HashMap<String, mpsc::Sender<String>>>> = LazyLock::new(Mutex::default);

fn main() {
    if let Some(kind) = std::env::var_os(descendants::ROLE) {
        descendants::play(kind.to_str().unwrap());
    }
    record(&format!("start {}", std::process::id()));
    if exists(&SCRIPT.fail_while) {
        eprintln!("\x1b[31mfatal: the database is locked\x1b[0m");
        std::process::exit(3);
    }
    SCRIPT.banner.iter().for_each(send);
    if SCRIPT.stubborn {
        descendants::ignore_sigterm();
    }
    while exists(&SCRIPT.hold_while) {
        pause();
    }

    let mut is_greeted = false;
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        // The client may have gone away in the middle of a line.
        if let Ok(message) = serde_json::from_str(&line) {
            handle(message, &line, &mut is_greeted);
        }
    }
    std::thread::sleep(Duration::from_millis(SCRIPT.clean_up_ms));
    record("eof");
    if SCRIPT.stubborn {
        hang();
    }
}

fn handle(message: Message, line: &str, is_greeted: &mut bool) {
    let id = message.id.unwrap_or_default();
    let Some(method) = message.method else {
        let asker = QUESTIONS.lock().unwrap().remove(id.as_str().unwrap());
        return asker.unwrap().send(line.to_owned()).unwrap();
    };
    let raw_params = message.params.as_deref().map_or("{}", RawValue::get);
    let params = || serde_json::from_str::<Value>(raw_params).unwrap();
    let protocol = SCRIPT.protocol.as_deref().unwrap_or("2025-11-25");
    let mut capabilities = listing::capabilities();
    if SCRIPT.primitives {
        capabilities["resources"] = json!({"subscribe": true});
        (capabilities["prompts"], capabilities["logging"]) = (json!({}), json!({}));
    }
    if method == "initialize" || method == "server/discover" {
        let params = params();
        let offered = params
            .get("capabilities")
            .unwrap_or(&params["_meta"]["io.modelcontextprotocol/clientCapabilities"]);
        record(
            &offered.as_object().unwrap().keys().fold("offered".to_owned(), |line, name| line + " " + name),
        );
    }
    if method != "tools/call" {
        record(&method);
    }

    if protocol == MODERN
        && !id.is_null()
        && params()["_meta"]["io.modelcontextprotocol/protocolVersion"] != MODERN
    {
        return reject(&id, -32022, "Unsupported protocol version");
    }
    match method.as_str() {
        "initialize" => {
            let info = json!({"name": "scripted", "version": "1"});
            reply(
                &id,
                &json!({"protocolVersion": protocol, "capabilities": capabilities, "serverInfo": info, "instructions": SCRIPT.instructions}),
            );
        }
        "notifications/initialized" => *is_greeted = true,
        "server/discover" if protocol == MODERN => {
            reply(
                &id,
                &json!({"resultType": "complete", "supportedVersions": [MODERN], "capabilities": capabilities, "instructions": SCRIPT.instructions}),
            );
        }
        // As old Python servers do.
        _ if protocol != MODERN && !*is_greeted => std::process::exit(9),
        "subscriptions/listen" => listing::subscribe(&params()["notifications"]),
        "tools/list" => {
            listing::list(&id, &params()["cursor"]);
            if exists(&SCRIPT.flap_while) {
                eprintln!("flapping");
                std::process::exit(4);
            }
        }
        "tools/call" => tools::call(id, raw_params),
        "notifications/cancelled" if SCRIPT.exit_on_cancel => std::process::exit(5),
        "ping" | "notifications/cancelled" => {}
        _ if SCRIPT.primitives => primitives::handle(&id, &method, &params()),
        _ => reject(&id, -32601, "Method not found"),
    }
}

fn exists(path: &Option<PathBuf>) -> bool {
    path.as_deref().is_some_and(Path::exists)
}

fn pause() {
    std::thread::sleep(Duration::from_millis(5));
}

/// Long enough for any test, and not for ever if one fails.
fn hang() -> ! {
    std::thread::sleep(Duration::from_secs(300));
    std::process::exit(0)
}

fn record(event: &str) {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
        let mut file = File::options().create(true).append(true).open(SCRIPT.record.as_ref()?).ok()?;
        // Held for life, so it shows when two processes serve one session.
        if file.try_lock().is_err() {
            file.write_all(b"overlap\n").unwrap();
        }
        Some(file)
    });
    if let Some(mut file) = FILE.as_ref() {
        file.write_all(format!("{event}\n").as_bytes()).unwrap();
    }
}

fn send(line: impl std::fmt::Display) {
    let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
}

fn reply(id: &Value, result: &dyn std::fmt::Display) {
    send(format_args!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#));
}

fn reject(id: &Value, code: i32, message: &str) {
    send(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}));
}
