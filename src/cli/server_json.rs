//! The part of `install NAME SERVER.json` that reads the file, and asks for the values that it requires.

use std::path::Path;

use super::{output, question};
use crate::api::{Code, Error, SecretValue};
use crate::client::Client;
use crate::config::document;
use crate::packages::TypedSecrets;
use crate::packages::server_json::{self, Answer, Given, Plan, PlanError, Question};
use crate::util::text;

/// Whether the source that the user typed is meant as a file, and not as a package.
pub fn is_file(source: &str) -> bool {
    let is_package = source.starts_with("npm:") || source.starts_with("pypi:");
    !is_package && (source.to_lowercase().ends_with(".json") || Path::new(source).is_file())
}

pub fn read(client: &Client, path: &Path, given: &Given, secrets: &mut TypedSecrets) -> Result<Plan, Error> {
    let label = text::printable_name(&path.to_string_lossy());
    let unusable = |cause: &str| Code::BadRequest.error(format!("Cannot install from {label}: {cause}."));
    let content = document::read_to_parse(path, client.settings.max_config_size);
    let content = content.map_err(|cause| unusable(&cause.to_string()))?;
    let content =
        content.ok_or_else(|| unusable("there is no such file; download it first if it is a URL"))?;
    let mut ask_if_possible =
        |question: &Question| question::has_terminal().then(|| ask(question, secrets)).transpose();
    server_json::plan(&content, given, &mut ask_if_possible).map_err(|error| match error {
        PlanError::Unusable(cause) => unusable(&cause),
        PlanError::Missing(flags) => Code::BadRequest.error(format!(
            "{label} requires values. Give these, with '${{secret:NAME}}' as the value of a secret, or run the command in \
             a terminal:\n  {}",
            flags.join("\n  ")
        )),
    })
}

/// Asks until the answer is valid. The error is a clause.
fn ask(question: &Question, secrets: &mut TypedSecrets) -> Result<Answer, String> {
    let Question { name, label, is_secret, default, choices } = question;
    let note = match default {
        Some(default) => format!(" [{}]", text::printable_name(default)),
        None if *is_secret => " [hidden]".to_owned(),
        None => String::new(),
    };
    loop {
        let prompt = format!("{label}{note}: ");
        let line = if *is_secret { question::read_hidden(&prompt) } else { question::read_line(&prompt) };
        let line = line.ok_or("the input ended before all its values were given")?;
        let value = if line.is_empty() { default.clone().unwrap_or_default() } else { line };
        if value.is_empty() {
            output::prompt("This value is required.\n");
        } else if !choices.is_empty() && !choices.contains(&value) && Some(&value) != default.as_ref() {
            output::prompt("Choose one of those values.\n");
        } else if *is_secret {
            return match secrets.save(name, &SecretValue::new(value)?) {
                Ok(placeholder) => Ok(Answer::Template(placeholder)),
                Err(error) => {
                    Err(format!("the secret was not saved. {}", error.message.trim_end_matches('.')))
                }
            };
        } else {
            return Ok(Answer::Literal(value));
        }
    }
}
