//! Works out which package a `server.json` wants installed. No text of the file reaches npm or uv but as a [`Source`].

use url::Url;

use super::format::{Input, Package};
use crate::config::launcher::Invocation;
use crate::config::package::{Registry, Source};
use crate::util::text;

/// Returns the package's registry, if the package is one that can be installed and run.
pub fn registry_of(package: &Package) -> Option<Registry> {
    let registry = match package.registry_type.to_ascii_lowercase().as_str() {
        "npm" => Registry::Npm,
        "pypi" => Registry::Pypi,
        _ => return None,
    };
    package.transport.kind.as_deref().is_none_or(|kind| kind == "stdio").then_some(registry)
}

/// Reads the package's name and version, and what its runtime arguments add to them, such as extras or a program.
pub fn read(package: &Package, registry: Registry) -> Result<Invocation, String> {
    check_registry(package, registry)?;
    let identifier =
        package.identifier.as_deref().or(package.name.as_deref()).ok_or("its package has no name")?;
    let named: Source = format!("{registry}:{identifier}").parse()?;
    let mut words: Vec<_> = package.runtime_arguments.iter().flat_map(words_of).collect();
    words.push(identifier.to_owned());
    let mut invocation = Invocation::of_launcher(registry, &words)
        .map_err(|cause| format!("its runtime arguments cannot be followed, because {cause}"))?;
    // If the runtime arguments name the program themselves, the identifier has ended up among its arguments.
    invocation.args.pop();
    if invocation.source.bare_name() != named.bare_name() {
        let other = &invocation.source;
        return Err(format!("its runtime arguments run {other} in place of {named}"));
    }
    let version = package.version.as_deref().filter(|version| !version.is_empty());
    if let Some(version) = version.filter(|_| invocation.source.versions.is_none()) {
        invocation.source = invocation.source.at(version)?;
    }
    Ok(invocation)
}

fn words_of(argument: &Input) -> Vec<String> {
    let value = argument.value.as_ref().or(argument.default.as_ref());
    argument.flag().map(str::to_owned).into_iter().chain(value.cloned()).collect()
}

/// The file's registry is never used. If it is not the public one, the same name in the user's registry may be a
/// stranger's package.
fn check_registry(package: &Package, registry: Registry) -> Result<(), String> {
    let Some(address) = package.registry_base_url.as_deref().filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let url = Url::parse(address).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or(address);
    let public_name = match registry {
        Registry::Npm => "npmjs",
        Registry::Pypi => "pypi",
    };
    if matches!(host.rsplit('.').collect::<Vec<_>>()[..], ["org" | "com", name, ..] if name == public_name) {
        return Ok(());
    }
    Err(format!(
        "its package is in the registry at {}, but only your own settings choose a registry; \
         if they lead to that one, delete registryBaseUrl from the file",
        text::printable_name(host)
    ))
}
