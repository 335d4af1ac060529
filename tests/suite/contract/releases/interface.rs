//! All that a release offered is still there. `tests/releases/interface.py` shows how each part was recorded.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Release, items, members, string};
use crate::support::*;

/// Returns the place of the first thing in `shape` that `value` lacks. In a shape, `""` stands for any string, a number
/// for any number, and null for anything.
fn missing(shape: &Value, value: &Value) -> Option<String> {
    match (shape, value) {
        (Value::Null, _) | (Value::Number(_), Value::Number(_)) => None,
        (Value::String(any), Value::String(_)) if any.is_empty() => None,
        (Value::Object(shapes), Value::Object(values)) => shapes.iter().find_map(|(key, shape)| {
            let inner = values.get(key).map_or(Some(String::new()), |value| missing(shape, value))?;
            Some(format!(".{key}{inner}"))
        }),
        (Value::Array(shapes), Value::Array(values)) => {
            let lost =
                shapes.iter().find(|shape| values.iter().all(|value| missing(shape, value).is_some()))?;
            Some(format!("[] like {lost}"))
        }
        _ => (shape != value).then(|| format!(" = {shape}")),
    }
}

/// Collects all breaks, so that one run shows them together.
#[derive(Default)]
struct Breaks(Vec<String>);

impl Breaks {
    fn compare(&mut self, subject: impl std::fmt::Display, shape: &Value, value: &Value) {
        self.0.extend(missing(shape, value).map(|place| format!("{subject}\n  lacks {place}\n  in {value}")));
    }
}

/// Runs `check` for each release, with its home and the record of its interface.
fn with_each_interface(check: impl Fn(&Fixture, &Value, &mut Breaks)) {
    for release in Release::all() {
        let home = release.restore_home();
        let fixture = home.fixture.counting_tokens();
        let mut breaks = Breaks::default();
        check(&fixture, &release.read("interface"), &mut breaks);
        assert!(breaks.0.is_empty(), "{}", breaks.0.join("\n"));
    }
}

fn check_request(fixture: &Fixture, recorded: &Value, breaks: &mut Breaks) {
    let request = &recorded["request"];
    // A field that is no longer read would be ignored, and not refused.
    for field in members(request).keys().filter(|field| *field != "action") {
        let mut wrong = request.clone();
        wrong[field] = json!([[[]]]);
        let mut reply = fixture.post(wrong.clone());
        reply["namesField"] = json!(reply["error"].as_str().is_some_and(|error| error.contains(field)));
        breaks.compare(wrong, &json!({"code": "bad_request", "namesField": true}), &reply);
    }
    let (_, body) = fixture.post_raw(&[], request.to_string());
    let lines = body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    breaks.compare(request, &recorded["lines"], &lines);
}

fn check_run(fixture: &Fixture, recorded: &Value, breaks: &mut Breaks) {
    for (name, text) in recorded["files"].as_object().into_iter().flatten() {
        fixture.write(name, string(text));
    }
    let args: Vec<_> = items(&recorded["args"]).iter().map(string).collect();
    let env = recorded["env"].as_object().into_iter().flatten().map(|(name, value)| (name, string(value)));
    let output = fixture.run_with(&args, |command| command.envs(env));
    let outcome = json!({
        "status": format!("{:?}", output.status),
        "reply": serde_json::from_str::<Value>(&output.stdout).unwrap_or_default(),
        "quiet": output.stderr.is_empty(),
        "names": recorded["names"].as_str().filter(|name| output.stderr.contains(name)),
        "stderr": output.stderr,
    });
    let expected = json!({
        "status": format!("{:?}", recorded["status"].as_i64()),
        "reply": recorded["reply"],
        "quiet": recorded["quiet"],
        "names": recorded["names"],
    });
    breaks.compare(format_args!("{args:?} with {}", recorded["env"]), &expected, &outcome);
}

/// Parses `/metrics` into the type of each metric and the labels of its series.
fn scrape(fixture: &Fixture) -> Value {
    let label = regex::Regex::new(r#"(\w+)="(.*?)""#).unwrap();
    let mut metrics = json!({});
    let mut name = String::new();
    for line in fixture.get("/metrics", &[]).1.lines() {
        if let Some((family, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            name = family.to_owned();
            metrics[&name] = json!({"type": kind, "series": []});
        } else if !line.starts_with('#') {
            let labels: BTreeMap<_, _> =
                label.captures_iter(line).map(|it| (it[1].to_owned(), it[2].to_owned())).collect();
            metrics[&name]["series"].as_array_mut().unwrap().push(json!(labels));
        }
    }
    metrics
}

#[test]
fn commands_keep_their_flags() {
    with_each_interface(|fixture, interface, breaks| {
        for (command, flags) in members(&interface["commands"]) {
            let words: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
            let help = fixture.run(&words).ok().stdout;
            let options = help.split_once("\nOptions:").unwrap().1;
            let is_offered = |flag: &&Value| {
                // A flag is followed by `<` only if it takes a value, and a description may mention other flags.
                let pattern = match string(flag) {
                    valued if valued.ends_with('<') => format!(r"(?m)^ +(-\w, )?{valued}"),
                    switch if switch.starts_with('-') => {
                        format!(r"(?m)(^ +(-\w, )?|alias(es)?: ){switch}($|  |[,\]])")
                    }
                    value => format!(r"[:,-] {value}[,:\]\n]"),
                };
                regex::Regex::new(&pattern).unwrap().is_match(options)
            };
            breaks.compare(command, flags, &items(flags).iter().filter(is_offered).cloned().collect());
        }
    });
}

#[test]
fn actions_routes_and_metrics_keep_their_fields_and_labels() {
    with_each_interface(|fixture, interface, breaks| {
        for request in items(&interface["requests"]) {
            check_request(fixture, request, breaks);
        }
        for route in items(&interface["routes"]) {
            let path = string(&route["path"]);
            let (status, body) = match string(&route["method"]) {
                "GET" => fixture.get(path, &[]),
                _ => post_to(&agent(), &(fixture.url() + path), &[], b""),
            };
            breaks.compare(route, &json!(route["status"].to_string()), &json!(status.to_string()));
            breaks.compare(route, &route["reply"], &serde_json::from_str(&body).unwrap_or_default());
        }
        // Tokens are counted, and memory is measured, a moment after the calls.
        let deadline = Instant::now() + DEADLINE / 2;
        let metrics = wait_for("the metrics", || {
            let is_late = Instant::now() > deadline;
            Some(scrape(fixture)).filter(|it| is_late || missing(&interface["metrics"], it).is_none())
        });
        for (name, shape) in members(&interface["metrics"]) {
            breaks.compare(name, shape, &metrics[name]);
        }
        breaks.compare("session.json", &interface["session"], &fixture.session_file().unwrap());
        check_request(fixture, &interface["shutdown"], breaks);
    });
}

#[test]
fn the_gateway_keeps_its_tools_and_requires_no_more_of_them() {
    with_each_interface(|fixture, interface, breaks| {
        let listed = Host::connect(fixture, None, ERAS[0], json!({})).request("tools/list", json!({}));
        for (name, schema) in members(&interface["gatewayTools"]) {
            let tool = items(&listed["result"]["tools"]).iter().find(|tool| tool["name"] == *name);
            let today = tool.map_or(&Value::Null, |tool| &tool["inputSchema"]);
            breaks.compare(name, &schema["properties"], &today["properties"]);
            breaks.compare(format_args!("what {name} required"), &today["required"], &schema["required"]);
        }
    });
}

#[test]
fn command_lines_keep_their_replies_and_exit_statuses() {
    with_each_interface(|fixture, interface, breaks| {
        items(&interface["runs"]).iter().for_each(|run| check_run(fixture, run, breaks));
    });
}

#[test]
fn config_keys_settings_and_variables_are_still_read() {
    with_each_interface(|fixture, interface, breaks| {
        for run in items(&interface["serverKeys"]).iter().chain(items(&interface["settings"])) {
            check_run(fixture, run, breaks);
        }
    });
}

#[test]
fn a_shape_allows_additions_and_nothing_else() {
    let shape = json!({"code": "busy", "list": [{"name": "", "size": 0}], "any": null, "flag": true});
    let value = json!({"code": "busy", "list": [1, {"name": "a", "size": 2.5, "new": 1}], "any": 1, "flag": true, "new": 1});
    assert_eq!(missing(&shape, &value), None);
    for (key, changed) in [
        ("code", json!("timeout")),
        ("list", json!([])),
        ("list", json!([{"name": "a"}])),
        ("list", json!([{"name": "a", "size": "2"}])),
        ("flag", json!(false)),
    ] {
        let mut value = value.clone();
        value[key] = changed;
        assert!(
            missing(&shape, &value).is_some_and(|place| place.starts_with(&format!(".{key}"))),
            "{value}"
        );
    }
    assert_eq!(missing(&json!({"any": null}), &json!({})).as_deref(), Some(".any"));
}
