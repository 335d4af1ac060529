//! The checks that `doctor` makes of a connected host.

use std::path::Path;

use super::entry;
use super::file::HostFile;
use super::installation::Gateway;
use super::profile::{self, Forwarding};
use super::program;
use super::record::Record;
use super::rules;
use super::setup::Setup;
use crate::api::{self, Check, Error};
use crate::config::clients::Client;
use crate::config::edit::Editor;
use crate::platform::paths;
use crate::util::text;

/// Checks that the host would start the gateway, and pass on the variables that its servers need.
pub fn check(setup: &Setup, host: Client) -> Vec<Check> {
    check_files(setup, host).unwrap_or_else(|error| vec![Check::fail(&subject(host), error.message)])
}

/// A server may have the same name as a host.
fn subject(host: Client) -> String {
    format!("host {host}")
}

fn check_files(setup: &Setup, host: Client) -> Result<Vec<Check>, Error> {
    let record = Record::load(setup.home, host)?.unwrap_or_default();
    let mut checks = Vec::new();
    for file_record in record.files.iter().filter(|file| file.gateway.is_some()) {
        let file = HostFile::read(setup, &file_record.path)?;
        checks.extend(check_gateway(setup, host, &file, &Gateway::find(setup, host, &record, &file)));
    }
    Ok(checks)
}

fn check_gateway(setup: &Setup, host: Client, file: &HostFile, gateway: &Gateway) -> Vec<Check> {
    let subject = subject(host);
    let path = file.path.display();
    let reconnect = format!("Run: mcp-on-demand connect {host}");
    let Some(existing) = &gateway.existing else {
        let message =
            format!("{path} no longer has the gateway's entry. {reconnect} (or: disconnect {host})");
        return vec![Check::fail(&subject, message)];
    };
    let mut checks = Vec::new();
    if let Some(obstacle) = gateway.obstacle(setup, host, file) {
        checks.push(Check::fail(&subject, obstacle));
    }
    let program = Path::new(&gateway.command.program);
    let shown = text::printable_name(&gateway.command.program);
    if program.is_absolute() && !program.is_file() {
        checks.push(Check::fail(&subject, format!("{path} runs {shown}, which does not exist. {reconnect}")));
    } else if program == setup.home.program_copy() {
        let copied = program::copied_version(setup.home).unwrap_or_else(|| "unknown".to_owned());
        if copied != api::version() {
            let message = format!(
                "{path} runs a copy whose version is {}, and this command's is {}. To switch to it, run: \
                 mcp-on-demand connect {host}",
                text::printable_name(&copied),
                api::version()
            );
            checks.push(Check::warn(&subject, message));
        }
    } else if paths::canonical(program).ok() != paths::canonical(&setup.program.path).ok() {
        checks.push(Check::warn(
            &subject,
            format!("{path} runs {shown}, and not {}. {reconnect}", setup.program.path),
        ));
    }
    // The daemon's own checks report a config that cannot be read.
    if let Ok(mut our_config) = Editor::preview(setup.home, setup.settings) {
        let needed = entry::needed_variables(setup, &our_config, &gateway.command);
        let withheld = entry::withheld_variables(&needed, existing, &profile::of(host));
        if !withheld.is_empty() {
            checks.push(Check::warn(&subject, withheld_message(setup, host, &withheld)));
        }
        let warnings = rule_warnings(setup, host, gateway, &mut our_config);
        checks.extend(warnings.into_iter().map(|warning| Check::warn(&subject, warning)));
    }
    if checks.is_empty() {
        checks.push(Check::ok(&subject, format!("connected in {path}")));
    }
    checks
}

/// Says which of the host's rules are not in force behind the gateway. `our_config` is a preview.
fn rule_warnings(setup: &Setup, host: Client, gateway: &Gateway, our_config: &mut Editor) -> Vec<String> {
    let applied = match rules::apply_rules(setup.home, setup.settings, host, our_config, &[]) {
        Ok(applied) => applied,
        Err(cause) => return vec![format!("The host's rules are not known. {cause}")],
    };
    let mut warnings = rules::gap_warnings(host, &gateway.command, &applied.gaps);
    let names: Vec<_> = applied.restricted.iter().map(|server| text::printable_name(&server.name)).collect();
    if !names.is_empty() {
        warnings.push(format!(
            "The host has rules for {} that the gateway does not apply yet. Run here: mcp-on-demand connect {host}",
            names.join(", ")
        ));
    }
    warnings
}

/// Says which variables the host's entry does not pass on, and how to get them to the servers.
pub fn withheld_message(setup: &Setup, host: Client, variables: &[String]) -> String {
    let names = text::printable_name(&variables.join(", "));
    if profile::of(host).forwarding == Forwarding::Unsupported {
        format!(
            "Servers need {names}, and {host} cannot be told to pass on variables. If a server misses one, store it with \
             `mcp-on-demand secret set NAME`, and write ${{secret:NAME}} in {}.",
            setup.home.servers().display()
        )
    } else {
        format!("Servers need {names}, which the entry does not pass on. Run: mcp-on-demand connect {host}")
    }
}
