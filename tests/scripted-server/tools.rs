//! The tools. Each call is recorded as `call TOOL TAG` before it does anything.

use std::io::Write;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{MODERN, QUESTIONS, SCRIPT, descendants, hang, listing, pause, record, reject, reply, send};

pub const NAMES: [&str; 16] = [
    "echo", "info", "wait", "fail", "reject", "crash", "raw", "big", "endless", "stderr", "spawn", "ask",
    "add_tool", "deaf", "close", "result",
];

#[derive(Deserialize)]
struct Params<'a> {
    name: String,
    #[serde(borrow)]
    arguments: &'a RawValue,
    #[serde(rename = "_meta")]
    meta: Value,
    #[serde(rename = "requestState")]
    state: Option<String>,
    #[serde(rename = "inputResponses")]
    responses: Option<Value>,
}

fn text(text: impl ToString) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

pub fn call(id: Value, params: &str) {
    let Params { name, arguments, meta, state, responses } = serde_json::from_str(params).unwrap();
    let args: Value = serde_json::from_str(arguments.get()).unwrap_or_default();
    record(format!("call {name} {}", args["tag"].as_str().unwrap_or("")).trim_end());
    if name == "ask" && state.is_none() {
        record("began ask");
    }
    let string = |key: &str| args[key].as_str().unwrap();
    let size = |key: &str| args[key].as_u64().unwrap() as usize;
    match name.as_str() {
        // The arguments are returned byte for byte, so that a test can see what arrived.
        "echo" => reply(&id, &format_args!(r#"{{"content":[],"structuredContent":{}}}"#, arguments.get())),
        "result" => reply(&id, &args["result"]),
        "info" => {
            let env: serde_json::Map<_, _> =
                std::env::vars().map(|(name, value)| (name, value.into())).collect();
            let info = json!({
                "pid": std::process::id(),
                "cwd": std::env::current_dir().unwrap(),
                "env": env,
                "args": std::env::args().skip(2).collect::<Vec<_>>(),
            });
            reply(&id, &json!({"content": [], "structuredContent": info}));
        }
        "wait" => drop(std::thread::spawn(move || wait(&id, &args, &meta["progressToken"]))),
        "ask" if SCRIPT.protocol.as_deref() == Some(MODERN) => {
            let rounds_so_far = state.map_or(0, |rounds| rounds.parse().unwrap());
            reply(&id, &round_trip(&args, rounds_so_far, responses.unwrap_or_default()));
        }
        "ask" => drop(std::thread::spawn(move || ask(&id, &args))),
        "fail" => reply(&id, &json!({"content": [{"type": "text", "text": "it failed"}], "isError": true})),
        "reject" => reject(&id, args["code"].as_i64().unwrap_or(-32000) as i32, "not today"),
        "crash" => {
            eprintln!("about to crash");
            std::process::exit(7);
        }
        "raw" => {
            // Writes `output` in place of a reply. `$ID` stands for the request's id, and `$FF` for a byte that
            // is not UTF-8.
            let output = string("output").replace("$ID", &id.to_string());
            let pieces: Vec<_> = output.split("$FF").map(str::as_bytes).collect();
            std::io::stdout().write_all(&pieces.join(&0xff)).unwrap();
            if args["exit"] == true {
                std::io::stdout().flush().unwrap();
                std::process::exit(6);
            }
        }
        "big" => {
            let result =
                format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, "x".repeat(size("bytes")));
            if args["idLast"] == true {
                send(format_args!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#));
            } else {
                reply(&id, &result);
            }
        }
        "endless" => while std::io::stdout().write_all(&[b'x'; 65536]).is_ok() {},
        "stderr" => {
            std::io::stderr().write_all(string("line").repeat(size("times")).as_bytes()).unwrap();
            reply(&id, &text("written"));
        }
        "spawn" => reply(&id, &text(descendants::spawn(string("kind")))),
        "add_tool" => {
            listing::add(string("name"), args["announce"] == true);
            reply(&id, &text("added"));
        }
        "deaf" => {
            reply(&id, &text("reading no more"));
            hang();
        }
        #[cfg(unix)]
        "close" => {
            reply(&id, &text("closing"));
            let null = std::fs::File::open("/dev/null").unwrap();
            rustix::stdio::dup2_stdin(null).unwrap();
            record("closed");
            hang();
        }
        #[cfg(target_os = "linux")]
        probe if SCRIPT.probes && crate::probes::NAMES.contains(&probe) => {
            reply(&id, &crate::probes::call(probe, &args));
        }
        added => reply(&id, &text(added)),
    }
}

/// Waits until the file `until` exists, or for `ms` milliseconds, or else for ever. The call is answered even if
/// it was cancelled.
fn wait(id: &Value, args: &Value, progress_token: &Value) {
    let began = Instant::now();
    let is_over = || {
        args["until"].as_str().is_some_and(|path| Path::new(path).exists())
            || args["ms"].as_u64().is_some_and(|ms| began.elapsed() >= Duration::from_millis(ms))
    };
    let mut progress = 0;
    while !is_over() {
        pause();
        if args["progress"] == true {
            progress += 1;
            let params = json!({"progressToken": progress_token, "progress": progress, "message": "working"});
            send(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}));
        }
    }
    reply(id, &json!({"content": [], "structuredContent": args}));
    record(format!("answered {}", args["tag"].as_str().unwrap_or("")).trim_end());
}

/// Sends the client the request `method` as often as `times` says, and replies with its last answer.
fn ask(id: &Value, args: &Value) {
    let mut last = String::new();
    for round in 0..args["times"].as_u64().unwrap_or(1) {
        let (sender, answer) = mpsc::channel();
        let question = format!("question-{id}-{round}");
        QUESTIONS.lock().unwrap().insert(question.clone(), sender);
        let params = args.get("params").cloned().unwrap_or_else(|| json!({}));
        send(json!({"jsonrpc": "2.0", "id": question, "method": args["method"], "params": params}));
        last = answer.recv().unwrap();
    }
    reply(id, &format_args!(r#"{{"content":[],"structuredContent":{last}}}"#));
}

/// One round of `ask` in protocol 2026-07-28, where a question is a result that asks for the call again.
fn round_trip(args: &Value, rounds_so_far: u64, responses: Value) -> Value {
    if rounds_so_far == args["times"].as_u64().unwrap_or(1) {
        return json!({"resultType": "complete", "content": [], "structuredContent": {"result": responses["q"]}});
    }
    let requests = json!({"q": {"method": args["method"], "params": args["params"]}});
    let state = (rounds_so_far + 1).to_string();
    json!({"resultType": "input_required", "inputRequests": requests, "requestState": state})
}
