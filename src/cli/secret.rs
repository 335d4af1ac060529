//! The command `secret`.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use super::console::Console;
use super::question;
use crate::api::{self, Action, Code, Error, Format, SecretCommand, SecretValue};
use crate::config::document;

/// More input than this cannot be a value, even in UTF-16.
const MAX_INPUT_BYTES: usize = 4 * SecretValue::MAX_BYTES;

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Store a secret from stdin, or from a prompt that hides it
    Set {
        /// The name that a server's entry gives as ${secret:NAME}
        name: String,
        /// A value on the command line is caught here, because clap's own refusal would print it.
        #[arg(hide = true, trailing_var_arg = true)]
        misplaced_value: Vec<String>,
    },
    /// Show the names of your secrets, and of those that your servers still need
    List,
    /// Delete a secret
    Remove {
        /// The secret's name
        name: String,
    },
}

impl Secret {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let command = match self {
            Self::Set { name, misplaced_value } => {
                if !misplaced_value.is_empty() || name.contains('=') {
                    return Err(Code::BadRequest.error(
                        "Nothing was stored, because a command line shows in ps and in the shell's history. \
                         Give only the name, and type the value at the prompt or pipe it in.",
                    ));
                }
                check_name(&name)?;
                let value = read_value(&name)
                    .and_then(SecretValue::new)
                    .map_err(|cause| Code::BadRequest.error(format!("Cannot set {name}: {cause}.")))?;
                SecretCommand::Set { name, value }
            }
            Self::List => SecretCommand::List,
            Self::Remove { name } => {
                check_name(&name)?;
                SecretCommand::Remove { name }
            }
        };
        console.run(Action::Secret(command), Format::Text)
    }
}

/// The error does not quote `name`, which may be a value that was pasted in the wrong place.
fn check_name(name: &str) -> Result<(), Error> {
    if api::is_secret_name(name) {
        Ok(())
    } else {
        Err(Code::BadRequest.error(format!("A secret's name is {}.", api::SECRET_NAME)))
    }
}

/// Reads the value, without the line breaks that `echo` and editors end it with. The error is a clause.
fn read_value(name: &str) -> Result<String, String> {
    if io::stdin().is_terminal() {
        return question::read_hidden(&format!("Value of {name} [hidden]: "))
            .ok_or_else(|| "no value was typed; you can also pipe it in".to_owned());
    }
    let mut input = Vec::new();
    io::stdin()
        .take(MAX_INPUT_BYTES as u64 + 1)
        .read_to_end(&mut input)
        .map_err(|cause| format!("stdin cannot be read: {cause}"))?;
    if input.len() > MAX_INPUT_BYTES {
        return Err(SecretValue::too_large());
    }
    if input.is_empty() {
        return Err("stdin is empty; pipe the value in, or run the command in a terminal".to_owned());
    }
    Ok(document::text(&input)?.trim_end_matches(['\r', '\n']).to_owned())
}
