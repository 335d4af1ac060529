//! The launchers `npx` and `uvx`, which download their package at every start. A sandbox usually refuses that.

use std::path::Path;

use crate::platform::tree::Program;

/// Each launcher's command, and the variable that says how often it repeats a download that failed.
const LAUNCHERS: [(&str, &str); 2] = [("npx", "npm_config_fetch_retries"), ("uvx", "UV_HTTP_RETRIES")];

/// Returns the name of the launcher that `program` is, if it is one.
pub fn name(program: &Program) -> Option<&'static str> {
    find(program).map(|(name, _)| name)
}

/// Makes a launcher give up at once if its sandbox has no network. npm would keep trying for over a minute.
pub fn skip_hopeless_retries(program: &mut Program) {
    if program.sandbox.as_ref().is_some_and(|spec| spec.network.is_empty())
        && let Some((_, variable)) = find(program)
    {
        program.env.entry(variable.to_owned()).or_insert_with(|| "0".to_owned());
    }
}

fn find(program: &Program) -> Option<(&'static str, &'static str)> {
    let command = Path::new(&program.command).file_stem()?;
    LAUNCHERS.into_iter().find(|(name, _)| command == *name)
}
