//! Finds the value of each input of a `server.json`: in the file, in the command's flags, or by asking.

use indexmap::IndexMap;

use super::format::Input;
use super::mixed_text::MixedText;
use crate::util::{secrets, text};

/// A required value that neither the file nor the command gives.
pub struct Question {
    pub name: String,
    /// The input's name, with its description and choices.
    pub label: String,
    pub is_secret: bool,
    pub default: Option<String>,
    pub choices: Vec<String>,
}

pub enum Answer {
    /// Text that stands for itself.
    Literal(String),
    /// Text of the config, whose placeholders are expanded at each start.
    Template(String),
}

/// Asks the user. The answer is `None` if there is nobody to ask.
pub type Ask<'a> = &'a mut dyn FnMut(&Question) -> Result<Option<Answer>, String>;

pub struct Values<'a> {
    ask: Ask<'a>,
    /// The values of `--env`, which also give the `{variables}` of the same name.
    given: &'a IndexMap<String, String>,
    /// The `{variables}` that have been answered, since one may stand in several places.
    answered: IndexMap<String, Answer>,
    /// The names of the `{variables}` that `given` had a value for.
    pub used: Vec<String>,
    /// For each value that is still missing, the flag that would give it and what it is for.
    pub missing: Vec<String>,
    pub notices: Vec<String>,
}

impl<'a> Values<'a> {
    pub fn new(given: &'a IndexMap<String, String>, ask: Ask<'a>) -> Self {
        Self {
            ask,
            given,
            answered: IndexMap::new(),
            used: Vec::new(),
            missing: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Returns the input's string for the config, or `None` if it has none. `flag` says how to give it.
    pub fn resolve(&mut self, name: &str, input: &Input, flag: &str) -> Result<Option<String>, String> {
        let text = match &input.value {
            Some(value) => self.substitute(value, input)?,
            None => self.answer(name, input, input.is_required, flag)?.map(|answer| match answer {
                Answer::Literal(text) => MixedText::literal(&text),
                Answer::Template(template) => MixedText::template(&template),
            }),
        };
        if input.value.iter().chain(&input.default).any(|value| value.contains("${")) {
            let name = text::printable_name(name);
            self.notices
                .push(format!("The file's ${{…}} in {name} stays text. To give your own value: {flag}"));
        }
        text.map(|text| finish(name, text)).transpose()
    }

    /// Replaces the `{variables}` in a fixed value. Returns `None` if one of them has no value.
    fn substitute(&mut self, value: &str, input: &Input) -> Result<Option<MixedText>, String> {
        let mut text = MixedText::default();
        let mut is_complete = true;
        for piece in value.split_inclusive('}') {
            let braced = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{'));
            let Some((before, name, variable)) =
                braced.and_then(|(before, name)| Some((before, name, input.variables.get(name)?)))
            else {
                text.push_literal(piece);
                continue;
            };
            text.push_literal(before);
            let variable = Input { is_secret: variable.is_secret || input.is_secret, ..variable.clone() };
            match self.variable(name, &variable, input.is_required)? {
                Some(Answer::Literal(literal)) => text.push_literal(literal),
                Some(Answer::Template(template)) => text.push_template(template),
                None => is_complete = false,
            }
        }
        Ok(is_complete.then_some(text))
    }

    fn variable(&mut self, name: &str, variable: &Input, is_needed: bool) -> Result<Option<&Answer>, String> {
        if !self.answered.contains_key(name) {
            let answer = match (self.given.get(name), &variable.value) {
                (Some(given), _) => {
                    self.used.push(name.to_owned());
                    Some(Answer::Template(given.clone()))
                }
                (None, Some(fixed)) => Some(Answer::Literal(fixed.clone())),
                (None, None) => {
                    self.answer(name, variable, is_needed || variable.is_required, &env_flag(name))?
                }
            };
            self.answered.extend(answer.map(|answer| (name.to_owned(), answer)));
        }
        Ok(self.answered.get(name))
    }

    /// Asks for a required value, and otherwise takes the default. The default of a secret is only an example.
    fn answer(
        &mut self,
        name: &str,
        input: &Input,
        is_required: bool,
        flag: &str,
    ) -> Result<Option<Answer>, String> {
        let default = input.default.clone().filter(|default| !input.is_secret && !default.is_empty());
        if !is_required {
            return Ok(default.map(Answer::Literal));
        }
        let is_secret = input.is_secret || (default.is_none() && secrets::is_sensitive_name(name));
        let about = describe(input);
        let label = format!("{}{about}", text::printable_name(name));
        let answer = (self.ask)(&Question {
            name: name.to_owned(),
            label,
            is_secret,
            default: default.clone(),
            choices: input.choices(),
        })?;
        let answer = answer.or(default.map(Answer::Literal));
        let line = format!("{flag}{about}");
        if answer.is_none() && !self.missing.contains(&line) {
            self.missing.push(line);
        }
        Ok(answer)
    }
}

/// Returns the flag that gives a value to `name`.
pub fn env_flag(name: &str) -> String {
    format!("--env {}=VALUE", text::shell_quote(name))
}

/// Returns the string of the config for the input `name`.
pub fn finish(name: &str, text: MixedText) -> Result<String, String> {
    text.finish().filter(|text| !text.contains('\0')).ok_or_else(|| {
        format!("its value for {} would read one of your files or variables", text::printable_name(name))
    })
}

/// Returns the description and the choices in brackets after a space, or nothing if the input has neither.
fn describe(input: &Input) -> String {
    let mut parts = Vec::from_iter(input.description.as_deref().map(text::one_line));
    if !input.choices.is_empty() {
        parts.push(format!("one of {}", input.choices().join(", ")));
    }
    parts.retain(|part| !part.is_empty());
    let parts: Vec<_> = parts.iter().map(|part| text::printable_name(part)).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join("; ")) }
}
