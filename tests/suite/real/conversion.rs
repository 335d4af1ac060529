//! Converts `npx` and `uvx` entries, with a registry on loopback.

use crate::support::registry::{Package, Registry};
use crate::support::*;

/// Describes a package that has two programs.
fn tiny(version: &str) -> Package {
    Package { programs: vec!["tiny".into(), "serve".into()], ..Package::new("tiny", version) }
}

#[test]
#[ignore = "needs tests/real/run"]
fn an_npx_entry_keeps_its_keys_its_comments_and_the_access_that_it_names() {
    let registry = Registry::start();
    for package in [tiny("1.0.0"), tiny("2.0.0")] {
        registry.publish_npm(&package);
    }
    let fixture = registry.fixture();
    let (note, other) = (fixture.write("notes/a", "a note"), fixture.write("other/b", "other"));
    fixture.write_state(
        "mcp-configs.json",
        r#"{"s": {
            "command": "npx",
            "args": ["-y", "-p", "tiny@1.0.0", "serve", "--root=${HOME}/notes", "~/missing", "/hunter2"],
            "env": {"DATABASE": "postgres://me:hunter2@localhost:5432/db"},
            // Waiting is too slow.
            "denyTools": ["wait"]
        }}"#,
    );
    let before = fixture.info("s");
    let report = fixture.run(&["install", "s"]).ok().stdout;
    for part in ["${HOME}/notes", "localhost:5432", "~/missing (does not exist)", "mcp-on-demand allow s"] {
        assert_contains(&report, part);
    }
    assert!(!report.contains("hunter2"), "{report}");
    let config = fixture.config_text();
    assert!(config.contains("// Waiting is too slow.") && !config.contains("npx"), "{config}");

    drop(registry);
    let after = fixture.info("s");
    assert_eq!([&after["version"], &after["args"]], [&before["version"], &before["args"]]);
    assert_eq!(after["env"]["DATABASE"], before["env"]["DATABASE"]);
    assert_contains(after["program"].as_str().unwrap(), "serve");
    fixture.run(&["call", "s", "wait", "{}"]).fails(6, "wait");
    let read = |path| fixture.run(&["call", "s", "read", &json!({"path": path}).to_string()]);
    read(&note).ok();
    assert_eq!(read(&other).status, Some(1));
    fixture.run(&["allow", "s", "read", "other"]).ok();
    read(&other).ok();
}

#[test]
#[ignore = "needs tests/real/run"]
fn the_packages_beside_the_server_are_pinned_and_stay_through_an_update() {
    let registry = Registry::start();
    let fixture = registry.fixture().with_uv();
    let publish = |package: &Package| {
        registry.publish_npm(package);
        registry.publish_pypi(package);
    };
    let needs_helper = |version| Package { dependency: Some("helper"), extra: Some("more"), ..tiny(version) };
    for package in [Package::new("helper", "1.0.0"), Package::new("helper", "2.0.0"), needs_helper("1.0.0")] {
        publish(&package);
    }
    fixture.configure(json!({
        "python": {"command": "uv tool run --with helper==1.0.0 --from tiny@latest serve x"},
        "node": {"command": "cmd", "args": ["/c", "npx", "-p", "helper@1.0.0", "-p", "tiny", "tiny", "x"]},
    }));
    for name in ["python", "node"] {
        fixture.run(&["install", name]).ok();
        assert_eq!(fixture.info(name)["dependency"], "1.0.0");
    }
    publish(&needs_helper("2.0.0"));
    fixture.run(&["update"]).ok();
    for name in ["python", "node"] {
        let info = fixture.info(name);
        assert_eq!([&info["version"], &info["dependency"], &info["args"][0]], ["2.0.0", "1.0.0", "x"]);
    }
}

#[test]
#[ignore = "needs tests/real/run"]
fn an_entry_stays_as_it_is_if_the_installed_server_does_not_start() {
    let registry = Registry::start();
    registry.publish_npm(&Package { crashes: true, ..tiny("1.0.0") });
    let fixture = registry.fixture();
    fixture.configure(json!({"s": {"command": "npx", "args": ["-y", "tiny@latest"]}}));
    let before = fixture.config_text();
    let refused = fixture.run(&["install", "s"]);
    assert_eq!(refused.status, Some(3), "{refused:?}");
    assert_contains(refused.stderr, "this version crashes");
    assert_eq!(fixture.config_text(), before);
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_conversion_names_the_tools_that_are_held_from_then_on() {
    let registry = Registry::start();
    registry.publish_npm(&tiny("1.0.0"));
    let fixture = registry.fixture();
    fixture.configure(json!({"s": {"command": "npx", "args": ["-y", "tiny@latest"]}}));
    fixture.run(&["tools", "s"]).ok();
    registry.publish_npm(&Package { tools: vec![("info", "Says something new")], ..tiny("2.0.0") });
    assert_contains(fixture.run(&["install", "s"]).ok().stderr, "held until approved: tool info");
    assert_eq!(fixture.run(&["call", "s", "info"]).status, Some(6));
}
