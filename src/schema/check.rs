//! Tells whether a value plainly breaks a schema. It never refuses a call: it decides whether showing
//! a signature would help after a server has, and checks the answers to a server's questions.

use serde_json::Value;

use super::Schema;

/// A schema that refers to itself could otherwise keep this busy for ever.
const MAX_STEPS: usize = 20_000;
const MAX_DEPTH: usize = 64;

pub fn fits(schema: &Value, arguments: &Value) -> bool {
    Check { steps: 0 }.fits(Schema::new(schema), arguments, 0)
}

/// The same for one `part` of the schema `root`.
pub fn fits_within(root: &Value, part: &Value, value: &Value) -> bool {
    Check { steps: 0 }.fits(Schema::new(root).at(part), value, 0)
}

struct Check {
    steps: usize,
}

impl Check {
    fn fits(&mut self, schema: Schema, value: &Value, depth: usize) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS || depth > MAX_DEPTH {
            return true;
        }
        let mut fits = |schema, value| self.fits(schema, value, depth + 1);
        let target = schema.node["$ref"].as_str().and_then(|reference| schema.resolve(reference));
        let mut alternatives = schema.list("anyOf").chain(schema.list("oneOf")).peekable();
        let parts_fit = match value {
            Value::Array(items) => items.iter().all(|item| fits(schema.at(&schema.node["items"]), item)),
            Value::Object(members) => members.iter().all(|(name, member)| {
                let own = schema.node["properties"].get(name).unwrap_or(&schema.node["additionalProperties"]);
                fits(schema.at(own), member)
            }),
            _ => true,
        };
        parts_fit
            && fits_itself(schema, value)
            && schema.list("allOf").chain(target).all(|part| fits(part, value))
            && (alternatives.peek().is_none() || alternatives.any(|alternative| fits(alternative, value)))
    }
}

fn fits_itself(schema: Schema, value: &Value) -> bool {
    let (kind, measure, least, most) = match value {
        Value::Null => ("null", 0.0, "", ""),
        Value::Bool(_) => ("boolean", 0.0, "", ""),
        Value::Number(number) => ("number", number.as_f64().unwrap_or_default(), "minimum", "maximum"),
        Value::String(text) => ("string", text.chars().count() as f64, "minLength", "maxLength"),
        Value::Array(items) => ("array", items.len() as f64, "minItems", "maxItems"),
        Value::Object(members) => ("object", members.len() as f64, "minProperties", "maxProperties"),
    };
    let types = schema.types();
    let is_integer = kind == "number" && measure.fract() == 0.0;
    let has = |name: Schema| name.node.as_str().is_none_or(|name| value.get(name).is_some());
    *schema.node != false
        && (types.is_empty() || types.contains(&kind) || (is_integer && types.contains(&"integer")))
        && schema.choices().is_none_or(|choices| choices.contains(value))
        && schema.node[least].as_f64().is_none_or(|least| measure >= least)
        && schema.node[most].as_f64().is_none_or(|most| measure <= most)
        && (kind != "object" || schema.list("required").all(has))
}
