//! Installs the packages that a `server.json` names, from a registry on loopback.

use crate::server_json::install;
use crate::support::registry::{Package, Registry};
use crate::support::*;

#[test]
#[ignore = "needs tests/real/run"]
fn an_npm_package_gets_the_files_version_arguments_and_variables() {
    let registry = Registry::start();
    registry.publish_npm(&Package::new("@scope/tiny", "1.0.0"));
    registry.publish_npm(&Package::new("@scope/tiny", "2.0.0"));
    let fixture = registry.fixture().set("API_KEY", "never given");
    let file = json!({"packages": [{"registryType": "oci", "identifier": "a/b"}, {
        "registryType": "npm", "identifier": "@scope/tiny", "version": "1.0.0", "transport": {"type": "stdio"},
        "runtimeArguments": [{"type": "positional", "value": "-y"}],
        "packageArguments": [
            {"type": "positional", "valueHint": "database", "isRequired": true},
            {"type": "positional", "value": "${cmd:echo ran}"},
            {"type": "named", "name": "--mode", "default": "fast"},
            {"type": "named", "name": "--port", "default": 80},
            {"type": "named", "name": "--quiet", "format": "boolean", "value": "true"},
            {"type": "named", "name": "--unused"},
        ],
        "environmentVariables": [
            {"name": "API_KEY", "isRequired": true, "isSecret": true, "default": "an example"},
            {"name": "LEVEL", "default": "info"},
            {"name": "NODE_OPTIONS", "value": "--require=/nowhere"},
            {"name": "SSL_CERT_DIR", "value": "~/.ssh"},
            {"name": "OPTIONAL"},
        ],
    }]});
    let refused = install(&fixture, &file, &[]).fails(2, "--env API_KEY=VALUE");
    assert_contains(refused.stderr, "-- database");

    let installed = install(&fixture, &file, &["-e", "API_KEY=given", "--", "--port", "81", "sales"]).ok();
    assert_contains(&installed.stderr, "may not set NODE_OPTIONS");
    assert_contains(&installed.stderr, "not set: OPTIONAL");
    let key = format!("path={}", fixture.write(".ssh/key", "private").display());
    assert_eq!(fixture.run(&["call", "s", "read", &key]).status, Some(1));
    let info = fixture.info("s");
    assert_eq!(info["version"], "1.0.0");
    assert_eq!(
        info["args"],
        json!(["--port", "81", "sales", "${cmd:echo ran}", "--mode", "fast", "--quiet"])
    );
    assert_eq!([&info["env"]["API_KEY"], &info["env"]["LEVEL"]], ["given", "info"]);
}

#[test]
#[ignore = "needs tests/real/run"]
fn an_older_file_installs_a_python_package_with_its_extra_and_program() {
    let registry = Registry::start();
    registry.publish_pypi(&Package::new("helper", "3.0"));
    registry.publish_pypi(&Package {
        programs: vec!["tiny".into(), "serve".into()],
        dependency: Some("helper"),
        extra: Some("mcp"),
        ..Package::new("tiny", "1.0")
    });
    let fixture = registry.fixture().with_uv();
    let file = json!({"packages": [{
        "registry_name": "pypi", "name": "tiny", "version": "", "package_arguments": null,
        "runtime_arguments": [
            {"type": "named", "name": "--from", "value": "tiny[mcp]"},
            {"type": "positional", "value": "serve"},
        ],
        "environment_variables": [{"name": "UNITS", "is_required": true, "default": "metric"}],
    }]});
    install(&fixture, &file, &[]).ok();
    let info = fixture.info("s");
    assert_eq!([&info["program"], &info["dependency"], &info["env"]["UNITS"]], ["serve", "3.0", "metric"]);
    assert_eq!(info["args"], json!([]));
}
