//! The tool list, in each of the ways that real servers page it or get it wrong.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::{MODERN, SCRIPT, record, reject, reply, send, tools};

/// The tools that `add_tool` has added.
static ADDED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);

pub fn capabilities() -> Value {
    match SCRIPT.listing.as_str() {
        "none" | "silent" | "unoffered" => json!({}),
        _ => json!({"tools": {"listChanged": true}}),
    }
}

/// Handles `subscriptions/listen`.
pub fn subscribe(filter: &Value) {
    IS_SUBSCRIBED.store(true, Ordering::SeqCst);
    for uri in filter["resourceSubscriptions"].as_array().into_iter().flatten() {
        record(&format!("subscribed {}", uri.as_str().unwrap()));
    }
    let params = json!({"notifications": filter});
    send(json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params}));
}

pub fn add(name: &str, announce: bool) {
    ADDED.lock().unwrap().push(name.to_owned());
    if announce && (SCRIPT.protocol.as_deref() != Some(MODERN) || IS_SUBSCRIBED.load(Ordering::SeqCst)) {
        send(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
    }
}

pub fn list(id: &Value, cursor: &Value) {
    std::thread::sleep(std::time::Duration::from_millis(SCRIPT.list_ms));
    if let Some(path) = &SCRIPT.catalog {
        let tools: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        return reply(id, &json!({"tools": tools}));
    }
    let define = |name: &str| {
        let schema = json!({"type": "object"});
        json!({"name": name, "description": format!("Does {name}."), "inputSchema": schema, "x-vendor": 1})
    };
    let page = |names: &[&str], next: Value| {
        let tools: Vec<_> = names.iter().copied().map(define).collect();
        json!({"tools": tools, "nextCursor": next})
    };
    let result = match (SCRIPT.listing.as_str(), cursor.as_str()) {
        ("none", _) => return reject(id, -32601, "Method not found"),
        ("silent", _) => return,
        ("paged", None) => page(&["a"], json!("1")),
        ("paged", Some("1")) => page(&[], json!("2")),
        ("empty-cursor-continues" | "empty-cursor-refused", None) => page(&["a"], json!("")),
        ("paged" | "empty-cursor-continues", Some(_)) => page(&["b"], Value::Null),
        ("empty-cursor-refused", Some(_)) => return reject(id, -32602, "Invalid cursor"),
        ("empty-cursor-restarts", _) => page(&["a", "b"], json!("")),
        ("repeating", None) => page(&["a"], json!("again")),
        ("repeating", Some(_)) => page(&["a", "b"], json!("again")),
        ("endless", cursor) => page(&["a", "b"], json!(format!("{}x", cursor.unwrap_or("")))),
        ("malformed", _) => {
            json!({"tools": [define("a"), {"name": 7}, null, {"name": "b", "inputSchema": "?"}]})
        }
        _ => {
            let added = ADDED.lock().unwrap();
            let names = tools::NAMES.into_iter().chain(added.iter().map(String::as_str));
            #[cfg(target_os = "linux")]
            let names = names.chain(crate::probes::NAMES.into_iter().filter(|_| SCRIPT.probes));
            json!({"tools": names.map(define).collect::<Vec<_>>()})
        }
    };
    reply(id, &result);
}
