//! Reads the arguments of `npx` and of `npm exec`.

use super::invocation::{Invocation, Options, own_registry, parse_source, unsupported};
use crate::config::package::{Registry, Source};
use crate::util::text;

/// The switches that change only what npm asks, prints or caches. An installation skips scripts by default.
#[rustfmt::skip]
const HARMLESS_SWITCHES: &[&str] = &[
    "-y", "--y", "--yes", "-q", "--quiet", "-s", "--silent", "--prefer-online", "--prefer-offline",
    "--ignore-existing", "--ignore-scripts", "--no-audit", "--no-fund", "--no-progress", "--no-update-notifier",
];

pub fn parse(words: &[String]) -> Result<Invocation, String> {
    let mut options = Options::new(words);
    let mut packages = Vec::new();
    while let Some(name) = options.next_name() {
        match name {
            "-p" | "--package" => packages.push(parse_source(Registry::Npm, options.value(name)?)?),
            "--loglevel" | "--cache" => drop(options.value(name)?),
            // The word after these may be the name of a local program, which a stranger may own in the registry.
            "--no" | "--no-install" | "--offline" => {
                return Err(format!("with {name}, npx runs only what is there already"));
            }
            _ if HARMLESS_SWITCHES.contains(&name) => {}
            _ if name.ends_with("registry") || name == "--userconfig" => {
                return Err(own_registry(&text::printable_name(name), ".npmrc"));
            }
            _ => return Err(unsupported(name)),
        }
    }
    let (command, args) = options.command()?;
    if packages.is_empty() {
        let source = parse_source(Registry::Npm, command)?;
        return Ok(Invocation { source, with: Vec::new(), bin: None, python: None, args });
    }
    let is_named_like_program = |source: &Source| source.name.rsplit('/').next() == Some(command);
    let main = packages.iter().position(is_named_like_program).or((packages.len() == 1).then_some(0));
    let source = packages.remove(main.ok_or("it does not show which of its packages has the program")?);
    Ok(Invocation { source, with: packages, bin: Some(command.to_owned()), python: None, args })
}

/// Unlike `npx`, `npm exec` takes every option before `--` for its own, even after the package.
pub fn parse_npm_exec(words: &[String]) -> Result<Invocation, String> {
    let mut invocation = parse(words)?;
    let is_past_separator = words[..words.len() - invocation.args.len()].iter().any(|word| word == "--");
    if !is_past_separator && let Some(index) = invocation.args.iter().position(|arg| arg.starts_with('-')) {
        if invocation.args[index] != "--" {
            return Err("npm takes the options after the package for its own; put -- before them".to_owned());
        }
        invocation.args.remove(index);
    }
    Ok(invocation)
}
