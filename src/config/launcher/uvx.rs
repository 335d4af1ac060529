//! Reads the arguments of `uvx` and of `uv tool run`.

use super::invocation::{Invocation, Options, own_registry, parse_source, unsupported};
use crate::config::package::{Registry, Source, is_python_version};

/// The switches that change only what uv prints or caches.
#[rustfmt::skip]
const HARMLESS_SWITCHES: &[&str] = &[
    "-q", "-qq", "--quiet", "-v", "--verbose", "--no-progress", "--isolated", "-n", "--no-cache", "--refresh",
    "--reinstall", "-U", "--upgrade", "--compile-bytecode", "--no-build", "--no-env-file",
];
const HARMLESS_OPTIONS: &[&str] = &["--color", "--cache-dir", "--link-mode", "--refresh-package"];
#[rustfmt::skip]
const REGISTRY_OPTIONS: &[&str] = &[
    "--index", "--default-index", "-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index",
    "--index-strategy", "--keyring-provider", "--config-file",
];
/// The switches that say whose certificates a download trusts. They cannot change what is downloaded.
const CERTIFICATE_SWITCHES: &[&str] = &["--native-tls", "--system-certs"];

pub fn parse(words: &[String]) -> Result<Invocation, String> {
    let mut options = Options::new(words);
    let mut from = None;
    let mut with = Vec::new();
    let mut python = None;
    while let Some(name) = options.next_name() {
        match name {
            "--from" => from = Some(parse_requirement(options.value(name)?)?),
            "-w" | "--with" => {
                for requirement in split_requirements(options.value(name)?) {
                    with.push(parse_requirement(requirement)?);
                }
            }
            "-p" | "--python" => python = Some(parse_python(options.value(name)?)?),
            _ if HARMLESS_SWITCHES.contains(&name) || CERTIFICATE_SWITCHES.contains(&name) => {}
            _ if HARMLESS_OPTIONS.contains(&name) => drop(options.value(name)?),
            _ if REGISTRY_OPTIONS.contains(&name) => return Err(own_registry(name, "uv.toml")),
            _ => return Err(unsupported(name)),
        }
    }
    let (command, args) = options.command()?;
    if command.strip_prefix("python").is_some_and(|rest| rest.chars().all(|it| "@.0123456789".contains(it))) {
        return Err("it runs Python itself, and not a package's program".to_owned());
    }
    Ok(match from {
        Some(source) => Invocation { source, with, bin: Some(command.to_owned()), python, args },
        None => Invocation { source: parse_requirement(command)?, with, bin: None, python, args },
    })
}

fn parse_requirement(text: &str) -> Result<Source, String> {
    parse_source(Registry::Pypi, &text.replace(' ', ""))
}

/// Splits a list at the commas that are neither between extras nor between the bounds of a version.
fn split_requirements(list: &str) -> Vec<&str> {
    let mut requirements = Vec::new();
    let mut start = 0;
    let mut is_in_extras = false;
    for (index, character) in list.char_indices() {
        match character {
            '[' => is_in_extras = true,
            ']' => is_in_extras = false,
            ',' if !is_in_extras && list[index + 1..].trim_start().starts_with(char::is_alphanumeric) => {
                requirements.push(&list[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    requirements.push(&list[start..]);
    requirements
}

/// Accepts `3.12` and `python3.12`. A path or a range cannot go into the lock file.
fn parse_python(request: &str) -> Result<String, String> {
    let version = request.trim_start_matches("python").trim_start_matches('@');
    if !is_python_version(version) {
        return Err("its --python is not a version such as 3.12".to_owned());
    }
    Ok(version.to_owned())
}
