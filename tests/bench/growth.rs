//! Measures each main operation at a large but usual size, and at ten times that size.

use serde_json::{Value, json};

use crate::daemon::{Daemon, outcome};
use crate::report::{self, Samples};

const ROUNDS: usize = 5;

/// Prepares an operation of the given size, and times it once.
type Operation = fn(&Daemon, usize, &mut Samples);

const OPERATIONS: [(&str, usize, Operation); 7] = [
    ("servers imported", 200, import),
    ("properties described", 500, describe),
    ("tools listed", 500, list),
    ("key=value arguments typed", 100, assign),
    ("images saved", 200, save_images),
    ("lines searched with grep", 50_000, grep),
    ("steps of a batch", 100, batch),
];

pub fn measure() {
    for (what, usual_size, operation) in OPERATIONS {
        let [usual, tenfold] = [usual_size, usual_size * 10].map(|size| {
            let mut times = Samples::default();
            for _ in 0..ROUNDS {
                operation(&Daemon::start(), size, &mut times);
            }
            times.show(&format!("{size} {what}"), "ms")
        });
        // A linear cost gives at most 10, and a quadratic one up to 100.
        report::show("Ten times the size ÷ the usual size", tenfold / usual, "×");
    }
}

/// Starts the replaying server, and then times an action.
fn time_action(daemon: &Daemon, times: &mut Samples, mut request: Value) {
    daemon.action(&json!({"action": "start", "mcpName": "replay", "showTools": false}));
    request["mcpName"] = json!("replay");
    request["format"] = json!("text");
    let request = request.to_string();
    let reply = times.time(|| daemon.action(&request));
    assert_eq!(outcome(&reply), "ok", "{reply}");
}

fn import(daemon: &Daemon, size: usize, times: &mut Samples) {
    let server = |n| (format!("server{n}"), json!({"command": "node", "args": [format!("/srv/{n}.js")]}));
    let config = json!({"mcpServers": (0..size).map(server).collect::<Value>()});
    let path = daemon.write("other-client.json", config.to_string());
    times.time(|| daemon.contender.run(&["import", path.to_str().unwrap()]));
}

fn schema_with_properties(count: usize) -> Value {
    let names = || (0..count).map(|n| format!("property{n}"));
    let properties: Value = names().map(|name| (name, json!({"type": "integer"}))).collect();
    json!({"type": "object", "properties": properties, "required": names().collect::<Value>()})
}

fn describe(daemon: &Daemon, size: usize, times: &mut Samples) {
    daemon.set_schema(schema_with_properties(size));
    time_action(daemon, times, json!({"action": "describe", "toolName": "tool"}));
}

fn list(daemon: &Daemon, size: usize, times: &mut Samples) {
    let tool = |n| json!({"name": format!("tool{n}"), "inputSchema": schema_with_properties(5)});
    daemon.write("tools", (0..size).map(tool).collect::<Value>().to_string());
    time_action(daemon, times, json!({"action": "tools"}));
}

fn assign(daemon: &Daemon, size: usize, times: &mut Samples) {
    daemon.set_schema(schema_with_properties(size));
    let assignments: Value = (0..size).map(|n| json!({"key": format!("property{n}"), "text": "1"})).collect();
    time_action(daemon, times, json!({"action": "call", "toolName": "tool", "assignments": assignments}));
}

fn save_images(daemon: &Daemon, size: usize, times: &mut Samples) {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
    daemon.write("result", json!({"content": vec![image; size]}).to_string());
    time_action(daemon, times, json!({"action": "call", "toolName": "tool"}));
}

fn grep(daemon: &Daemon, size: usize, times: &mut Samples) {
    let id = daemon.store(&(0..size).map(|n| format!("INFO request {n} took 12 ms\n")).collect::<String>());
    time_action(daemon, times, json!({"action": "result", "id": id, "grep": r"request \d*777 "}));
}

fn batch(daemon: &Daemon, size: usize, times: &mut Samples) {
    time_action(daemon, times, json!({"action": "batch", "toolCalls": vec![json!({"tool": "tool"}); size]}));
}
