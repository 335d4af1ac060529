//! Asks the person at the terminal: a server's question, or a command's own.

use std::io::{self, IsTerminal};

use serde_json::{Value, json};

use super::output;
use crate::api::{Answer, Assigned, Assignment, Question};
use crate::render::signature;
use crate::schema::{self, Budget, Schema};
use crate::util::json::JsonText;
use crate::util::text;

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns the user's answer, or [`Answer::Cancel`] if the input ends first.
pub fn ask(question: &Question) -> Answer {
    output::prompt(&format!("{} asks: {}\n", text::printable_name(&question.mcp_name), question.message));
    read_answer(question).unwrap_or(Answer::Cancel)
}

fn read_answer(question: &Question) -> Option<Answer> {
    let form = &question.form();
    let fields = form["properties"].as_object().filter(|fields| !fields.is_empty() && question.url.is_none());
    let opening = match (&question.url, fields) {
        (Some(url), _) => format!("Open {} and come back. Done?", text::one_line(url)),
        (None, Some(_)) => "Answer?".to_owned(),
        (None, None) => "Accept?".to_owned(),
    };
    if !read_yes_or_no(&opening)? {
        return Some(Answer::Decline);
    }
    let mut content = json!({});
    let required_names = Schema::new(form).required();
    for (name, field) in fields.into_iter().flatten() {
        let is_required = required_names.contains(name.as_str());
        let required = if is_required { vec![name] } else { vec![] };
        let form_of_field = json!({"properties": {name: field}, "required": required});
        output::prompt(&format!("{}\n", signature::fields(&form_of_field)));
        loop {
            let line = read_line("> ")?;
            if line.is_empty() && (!is_required || !field["default"].is_null()) {
                break;
            }
            match parse_field(form, name, &line) {
                Ok(value) => {
                    content[name] = value;
                    break;
                }
                Err(reason) => output::prompt(&format!("{reason}\n")),
            }
        }
    }
    Some(Answer::Accept(JsonText::of(&content)))
}

fn read_yes_or_no(question: &str) -> Option<bool> {
    loop {
        match read_line(&format!("{question} [y/n] "))?.to_lowercase().as_str() {
            "y" | "yes" => return Some(true),
            "n" | "no" => return Some(false),
            _ => {}
        }
    }
}

/// Converts what the user typed to the type of the form's field `name`.
fn parse_field(form: &Value, name: &str, line: &str) -> Result<Value, String> {
    let field = &form["properties"][name];
    let words = match (field["type"].as_str(), line.to_lowercase().as_str()) {
        (_, "") => return Err("This field is required.".to_owned()),
        (Some("boolean"), "y" | "yes") => vec!["true"],
        (Some("boolean"), "n" | "no") => vec!["false"],
        (Some("array"), _) if !line.starts_with('[') => line.split(',').map(str::trim).collect(),
        _ => vec![line],
    };
    let assign = |word: &str| Assignment { key: name.to_owned(), value: Assigned::Text(word.to_owned()) };
    let assignments: Vec<_> = words.into_iter().map(assign).collect();
    let content = schema::assign(form, &JsonText::empty_object(), &assignments, &mut Budget::large())?;
    let value = serde_json::from_str::<Value>(content.as_str()).unwrap_or_default()[name].take();
    if schema::satisfies_subschema(form, field, &value) {
        Ok(value)
    } else {
        Err("The form does not allow this value.".to_owned())
    }
}

/// Whether the answer begins with a `y`. Any other answer, and the end of the input, mean no.
pub fn agrees(prompt: &str) -> bool {
    read_line(prompt).is_some_and(|answer| answer.starts_with(['y', 'Y']))
}

pub fn read_line(prompt: &str) -> Option<String> {
    output::prompt(prompt);
    Some(io::stdin().lines().next()?.ok()?.trim().to_owned())
}

/// Reads a line from the terminal without showing it.
pub fn read_hidden(prompt: &str) -> Option<String> {
    output::prompt(prompt);
    Some(rpassword::read_password().ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_line_gets_the_type_and_the_bounds_of_its_field() {
        let form = json!({"properties": {
            "on": {"type": "boolean"},
            "tags": {"type": "array", "items": {"type": "string"}},
            "age": {"type": "integer", "minimum": 1},
        }});
        assert_eq!(parse_field(&form, "on", "Yes"), Ok(json!(true)));
        assert_eq!(parse_field(&form, "tags", "a, b"), Ok(json!(["a", "b"])));
        assert_eq!(parse_field(&form, "age", "7"), Ok(json!(7)));
        for invalid in ["", "0", "seven"] {
            assert!(parse_field(&form, "age", invalid).is_err(), "{invalid}");
        }
    }
}
