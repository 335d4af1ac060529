//! An MCP server that misbehaves on request. Its one argument is a [`Script`] in JSON; its tools
//! are in `tools.rs`. It shares no code with the product, so that it can contradict it.

#![allow(clippy::unwrap_used, clippy::print_stderr, reason = "a test fixture")]

mod descendants;
mod listing;
mod primitives;
#[cfg(target_os = "linux")]
mod probes;
mod tasks;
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
    /// The file that gets a line for each thing that happens.
    record: Option<PathBuf>,
    /// The protocol version to speak. The default is 2025-11-25.
    protocol: Option<String>,
    /// While this file exists, a start fails.
    fail_while: Option<PathBuf>,
    /// While this file exists, a start does not finish.
    hold_while: Option<PathBuf>,
    /// While this file exists, the server exits as soon as it has listed its tools.
    flap_while: Option<PathBuf>,
    /// How to page or spoil the tool list. `listing.rs` has the choices.
    listing: String,
    /// A file of tool definitions to list instead of the usual ones.
    catalog: Option<PathBuf>,
    /// How many milliseconds each listing takes.
    list_ms: u64,
    instructions: Option<String>,
    /// A line to print on stdout at the start.
    banner: Option<String>,
    /// Whether the server outlives both the end of stdin and SIGTERM.
    stubborn: bool,
    /// How many milliseconds the server takes to clean up once stdin has ended.
    clean_up_ms: u64,
    exit_on_cancel: bool,
    /// Whether the server offers resources and prompts.
    primitives: bool,
    /// Whether the server has tasks and apps, and the tools in `tasks.rs`.
    tasks: bool,
    /// Whether the server leaves the `jsonrpc` member out of its messages.
    omit_jsonrpc: bool,
    /// Whether the server has the tools in `probes.rs`.
    #[cfg(target_os = "linux")]
    probes: bool,
    /// The name and the arguments of a probe to run at the start. If the probe fails, so does the start.
    #[cfg(target_os = "linux")]
    probe_at_start: Option<(String, Value)>,
}

#[derive(Deserialize)]
struct Message {
    id: Option<Value>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
}

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| serde_json::from_str(&std::env::args().nth(1).unwrap_or("{}".to_owned())).unwrap());

/// For each open question to the client, by its id, the channel to the thread that waits for the answer.
static QUESTIONS: LazyLock<Mutex<HashMap<String, mpsc::Sender<String>>>> = LazyLock::new(Mutex::default);

fn main() {
    if let Some(kind) = std::env::var_os(descendants::ROLE) {
        descendants::run(kind.to_str().unwrap());
    }
    #[cfg(target_os = "linux")]
    if let Ok(request) = std::env::var(probes::ROLE) {
        probes::run_as_descendant(&request);
    }
    record(&format!("start {}", std::process::id()));
    #[cfg(target_os = "linux")]
    if let Some((name, args)) = &SCRIPT.probe_at_start
        && let Some(message) = probes::call(name, args)["structuredContent"]["message"].as_str()
    {
        eprintln!("fatal: {message}");
        std::process::exit(3);
    }
    if exists(&SCRIPT.fail_while) {
        eprintln!("\x1b[31mfatal: the database is locked\x1b[0m");
        std::process::exit(3);
    }
    if let Some(banner) = &SCRIPT.banner {
        send(banner);
    }
    if SCRIPT.stubborn {
        descendants::ignore_sigterm();
    }
    while exists(&SCRIPT.hold_while) {
        pause();
    }

    let mut is_initialized = false;
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        // The client may have gone away in the middle of a line.
        if let Ok(message) = serde_json::from_str(&line) {
            handle(message, &line, &mut is_initialized);
        }
    }
    std::thread::sleep(Duration::from_millis(SCRIPT.clean_up_ms));
    record("eof");
    if SCRIPT.stubborn {
        hang();
    }
}

fn handle(message: Message, line: &str, is_initialized: &mut bool) {
    let id = message.id.unwrap_or_default();
    let Some(method) = message.method else {
        return on_answer(&id, line);
    };
    let raw_params = message.params.as_deref().map_or("{}", RawValue::get);
    let params = || serde_json::from_str::<Value>(raw_params).unwrap();
    let protocol = SCRIPT.protocol.as_deref().unwrap_or("2025-11-25");
    let mut capabilities = listing::capabilities();
    if SCRIPT.primitives {
        capabilities["resources"] = json!({"subscribe": true});
        capabilities["prompts"] = json!({});
        capabilities["logging"] = json!({});
    }
    if SCRIPT.tasks {
        tasks::declare(&mut capabilities);
    }
    if method == "initialize" || method == "server/discover" {
        record_client_capabilities(&params());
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
            let result = json!({
                "protocolVersion": protocol,
                "capabilities": capabilities,
                "serverInfo": info,
                "instructions": SCRIPT.instructions,
            });
            reply(&id, &result);
        }
        "notifications/initialized" => *is_initialized = true,
        "server/discover" if protocol == MODERN => {
            let result = json!({
                "resultType": "complete",
                "supportedVersions": [MODERN],
                "capabilities": capabilities,
                "instructions": SCRIPT.instructions,
            });
            reply(&id, &result);
        }
        // Old Python servers exit on a request that comes before the handshake.
        _ if protocol != MODERN && !*is_initialized => std::process::exit(9),
        "subscriptions/listen" => listing::subscribe(&params()["notifications"]),
        "tools/list" => {
            listing::list(&id, &params()["cursor"]);
            if exists(&SCRIPT.flap_while) {
                eprintln!("flapping");
                std::process::exit(4);
            }
        }
        _ if SCRIPT.tasks && tasks::handle(&id, &method, &params()) => {}
        "tools/call" => tools::call(id, raw_params),
        "notifications/cancelled" if SCRIPT.exit_on_cancel => std::process::exit(5),
        "ping" | "notifications/cancelled" => {}
        _ if SCRIPT.primitives => primitives::handle(&id, &method, &params()),
        _ => reject(&id, -32601, "Method not found"),
    }
}

/// Hands the client's answer to the `ask` call that waits for it. Any other answer is recorded.
fn on_answer(id: &Value, line: &str) {
    match id.as_str().and_then(|id| QUESTIONS.lock().unwrap().remove(id)) {
        Some(call) => call.send(line.to_owned()).unwrap(),
        None => record(&format!("got {line}")),
    }
}

/// Records `offered` and the name of each capability.
fn record_client_capabilities(params: &Value) {
    let in_meta = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    let capabilities = params.get("capabilities").unwrap_or(in_meta);
    let mut words = vec!["offered"];
    words.extend(capabilities.as_object().unwrap().keys().map(String::as_str));
    record(&words.join(" "));
}

fn exists(path: &Option<PathBuf>) -> bool {
    path.as_deref().is_some_and(Path::exists)
}

fn pause() {
    std::thread::sleep(Duration::from_millis(5));
}

/// Sleeps for longer than any test takes, but not for ever, in case a failed test leaves the process behind.
fn hang() -> ! {
    std::thread::sleep(Duration::from_secs(300));
    std::process::exit(0)
}

fn record(event: &str) {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
        let mut file = File::options().create(true).append(true).open(SCRIPT.record.as_ref()?).ok()?;
        // The lock is held until the process ends, so it shows when two processes serve one session.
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
    let mut line = format!("{line}\n");
    if SCRIPT.omit_jsonrpc {
        line = line.replacen(r#""jsonrpc":"2.0","#, "", 1);
    }
    let _ = std::io::stdout().write_all(line.as_bytes());
}

fn reply(id: &Value, result: &dyn std::fmt::Display) {
    send(format_args!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#));
}

fn reject(id: &Value, code: i32, message: &str) {
    send(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}));
}
