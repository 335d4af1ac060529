//! One file of the `workflows` folder: a batch with a description, parameters and an output filter.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::document;
use super::fields::optional;
use crate::api::Batch;
use crate::api::units::Size;
use crate::util::json::JsonText;
use crate::util::text;

const FORMAT_VERSION: u32 = 1;
const KEYS: [&str; 8] =
    ["description", "parameters", "mcpName", "toolCalls", "output", "stopOnError", "timeout", "version"];
const STEP_KEYS: [&str; 6] = ["mcpName", "tool", "args", "if", "forEach", "concurrency"];
const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];

pub struct Workflow {
    /// The workflow described as an MCP tool.
    pub definition: JsonText,
    pub batch: Batch,
    /// The jq filter that shapes the results.
    pub output: Option<String>,
}

impl Workflow {
    pub fn read(path: &Path, name: &str, limit: Size) -> Result<Self, String> {
        let content =
            document::read_to_parse(path, limit).map_err(|cause| cause.to_string())?.unwrap_or_default();
        let mut file = document::parse(path, &content)?;
        let keys = file.as_object_mut().ok_or("expected an object with a description and toolCalls")?;
        if let Some(steps) = keys.shift_remove("steps") {
            keys.entry("toolCalls").or_insert(steps);
        }
        check_keys(keys, &KEYS)?;
        for (index, step) in keys.get("toolCalls").and_then(Value::as_array).into_iter().flatten().enumerate()
        {
            if let Value::Object(step) = step {
                check_keys(step, &STEP_KEYS).map_err(|cause| format!("toolCalls[{index}]: {cause}"))?;
            }
        }
        keys.entry("stopOnError").or_insert(true.into());
        if optional(&file, "version", "a number")?.is_some_and(|version: u32| version != FORMAT_VERSION) {
            return Err(format!("version: this release reads only {FORMAT_VERSION}"));
        }
        let batch = Batch::read(&JsonText::of(&file))
            .map_err(|error| error.message.replace(" Add it to the request.", ""))?;
        if batch.steps.is_empty() {
            return Err("toolCalls: it has no step".to_owned());
        }
        let description: String =
            optional(&file, "description", "a string")?.ok_or("description: it is missing")?;
        let schema = input_schema(
            optional(&file, "parameters", "an object that maps names to types")?.unwrap_or_default(),
        )?;
        let definition =
            JsonText::of(&json!({"name": name, "description": description, "inputSchema": schema}));
        Ok(Self { definition, batch, output: optional(&file, "output", "a jq filter")? })
    }
}

fn check_keys(object: &Map<String, Value>, known: &[&str]) -> Result<(), String> {
    match object.keys().find(|key| !key.starts_with('_') && !known.contains(&key.as_str())) {
        Some(key) => Err(format!(
            "unknown key {}. {}",
            text::printable_name(key),
            text::suggest_or_list(key, known.iter().copied())
        )),
        None => Ok(()),
    }
}

/// Builds the input schema from parameters that are each a type's name or a JSON Schema. A parameter is
/// required unless it has a default or says `"required": false`.
fn input_schema(parameters: Map<String, Value>) -> Result<Value, String> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, parameter) in parameters {
        let invalid = || {
            format!(
                "parameters.{}: expected a schema, or one of {}",
                text::printable_name(&name),
                TYPES.join(", ")
            )
        };
        let mut parameter = if parameter.is_string() { json!({"type": parameter}) } else { parameter };
        if parameter["type"].as_str().is_some_and(|kind| !TYPES.contains(&kind)) {
            return Err(invalid());
        }
        let keys = parameter.as_object_mut().ok_or_else(invalid)?;
        let is_required = keys.get("required").and_then(Value::as_bool);
        keys.retain(|key, value| key != "required" || !value.is_boolean());
        if is_required != Some(false) && !keys.contains_key("default") {
            required.push(name.clone());
        }
        properties.insert(name, parameter);
    }
    Ok(
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
    )
}
