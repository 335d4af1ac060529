//! Prints a tool's full signature in a notation close to TypeScript's. Schema keywords that define structure
//! become syntax, and every other keyword is printed as `key=value`, so that no constraint is lost.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use super::summary;
use crate::catalog::Tool;
use crate::schema::Schema;
use crate::util::text;

/// The keywords that are not printed as `key=value`, because they become syntax or are of no use to a caller.
#[rustfmt::skip]
const NOT_CONSTRAINTS: &[&str] = &[
    "type", "enum", "const", "nullable", "properties", "required", "additionalProperties", "items", "prefixItems",
    "anyOf", "oneOf", "allOf", "$ref", "$defs", "definitions", "description", "title", "$schema", "$id", "$comment",
];

/// JavaScript's largest safe integer. zod gives every integer this bound, so it is not worth printing.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Printing a signature copies each part of it once for each level that encloses it, so it costs about as much as
/// parsing this many times the definition.
pub const COST_FACTOR: usize = 16;
/// A larger definition gets no signature, and no more named types are spelled out once they take this much.
const MAX_BYTES: usize = 8 << 20;
/// The most bytes of a signature that are added to an error.
const MAX_USAGE_BYTES: usize = 32 << 10;

/// Parses a tool's definition, unless it is too large or too deeply nested for a signature.
fn printable_definition(tool: Tool) -> Option<Value> {
    (tool.json.len() <= MAX_BYTES).then(|| tool.definition()).filter(|definition| !definition.is_null())
}

/// Prints a tool's name, description, arguments and output schema.
pub fn describe(tool: Tool) -> String {
    let Some(definition) = printable_definition(tool) else { return tool.json.to_owned() };
    let mut lines = vec![text::printable_name(tool.name) + summary::destructive_tag(&definition)];
    lines.extend(definition["description"].as_str().map(|description| description.trim().to_owned()));
    lines.push(fields(&definition["inputSchema"]));
    if definition["outputSchema"].is_object() {
        let output_schema = Schema::new(&definition["outputSchema"]);
        let mut printer = Printer::new(output_schema);
        let returned = printer.annotated(output_schema, 0);
        lines.push(format!("returns {returned}{}", printer.definitions()));
    }
    summary::reveal_reordering(&text::strip_controls(&lines.join("\n")))
}

/// Prints a tool's arguments, for a caller whose arguments were rejected.
pub fn usage(tool: Tool) -> String {
    let name = text::printable_name(tool.name);
    let Some(definition) = printable_definition(tool) else {
        return format!("The definition of {name} is too large to show here; describe prints it.");
    };
    let fields = fields(&definition["inputSchema"]);
    let note = if fields.len() > MAX_USAGE_BYTES { "\n(describe prints the rest.)" } else { "" };
    format!("{name} takes:\n{}{note}", text::strip_controls(&text::truncate(&fields, MAX_USAGE_BYTES)))
}

/// Prints the properties of an object schema, one on each line.
pub fn fields(schema: &Value) -> String {
    let schema = Schema::new(schema);
    let mut printer = Printer::new(schema);
    let is_plain_object =
        ["anyOf", "oneOf", "allOf", "$ref"].iter().all(|keyword| schema.node.get(keyword).is_none());
    let mut lines = if is_plain_object {
        printer.members(schema, 0)
    } else {
        vec![printer.type_expression(schema, 0).text]
    };
    let constraints = printer.constraints(schema);
    if !constraints.is_empty() {
        lines.push(constraints.trim_start().to_owned());
    }
    if lines.is_empty() {
        return "(no arguments)".to_owned();
    }
    lines.join("\n") + &printer.definitions()
}

/// A printed type.
struct Expression {
    text: String,
    /// Whether the text has a `|` or `&` outside all brackets.
    has_operator: bool,
}

impl Expression {
    fn simple(text: String) -> Self {
        Self { text, has_operator: false }
    }

    /// Joins `options` with `|`. Returns `None` if there are none.
    fn union(mut options: Vec<Self>) -> Option<Self> {
        if options.len() < 2 {
            return options.pop();
        }
        let texts: Vec<_> = options.into_iter().map(|option| option.text).collect();
        Some(Self { text: texts.join("|"), has_operator: true })
    }

    /// Returns the text in a form that another operator can be applied to.
    fn into_operand(self) -> String {
        if self.has_operator { format!("({})", self.text) } else { self.text }
    }
}

/// What a `$ref` stands for. References that are spelled differently may have the same target.
#[derive(PartialEq, Eq, Hash)]
enum Target<'a> {
    Found(*const Value),
    Missing(&'a str),
}

struct Printer<'a> {
    root: Schema<'a>,
    /// The name of each target, and the first reference to it. A target is printed only once, under its name,
    /// which also stops recursion.
    names: IndexMap<Target<'a>, (String, &'a str)>,
    taken_names: HashSet<String>,
}

impl<'a> Printer<'a> {
    fn new(root: Schema<'a>) -> Self {
        Self { root, names: IndexMap::new(), taken_names: HashSet::new() }
    }

    /// Prints a `Name = type` line for each reference that was used.
    fn definitions(&mut self) -> String {
        let mut text = String::new();
        // Printing a definition may add more references to the list.
        for index in 0.. {
            let Some((_, (name, reference))) = self.names.get_index(index) else { break };
            let (name, reference) = (name.clone(), *reference);
            // Targets may lie inside each other, and so together be many times as large as the schema.
            let definition = match self.root.resolve(reference).filter(|_| text.len() < MAX_BYTES) {
                Some(target) if target.id() == self.root.id() => "the whole of the above".to_owned(),
                Some(target) => self.annotated(target, 0),
                None => format!("see {reference}"),
            };
            text.extend(["\n", &name, " = ", &definition]);
        }
        text
    }

    /// Returns the name for a reference, assigning a unique one on first use.
    fn reference_name(&mut self, reference: &'a str) -> String {
        let target =
            self.root.resolve(reference).map_or(Target::Missing(reference), |it| Target::Found(it.id()));
        if let Some((name, _)) = self.names.get(&target) {
            return name.clone();
        }
        let last = reference.rsplit(['/', '#']).next().filter(|last| !last.is_empty()).unwrap_or("Self");
        let mut name = text::printable_name(last);
        if self.taken_names.contains(&name) {
            name = format!("{name}_{}", self.names.len());
        }
        self.taken_names.insert(name.clone());
        self.names.insert(target, (name.clone(), reference));
        name
    }

    /// Prints a type, its constraints, and its description as a comment that runs to the end of the line.
    fn annotated(&mut self, schema: Schema<'a>, level: usize) -> String {
        let (expression, constraints) = (self.type_expression(schema, level), self.constraints(schema));
        let comment = description(schema).map(|text| format!(" // {text}")).unwrap_or_default();
        expression.text + &constraints + &comment
    }

    /// Works like [`Self::annotated`], for a place where more text follows on the same line.
    fn inline(&mut self, schema: Schema<'a>, level: usize) -> Expression {
        let (expression, constraints) = (self.type_expression(schema, level), self.constraints(schema));
        let notes =
            constraints + &description(schema).map(|text| format!(" /* {text} */")).unwrap_or_default();
        if notes.is_empty() {
            expression
        } else {
            Expression::simple(format!("({}{notes})", expression.text))
        }
    }

    /// Prints a type without its constraints or description. `level` is the indentation.
    fn type_expression(&mut self, schema: Schema<'a>, level: usize) -> Expression {
        let mut parts = Vec::new();
        if let Some(reference) = schema.node["$ref"].as_str() {
            parts.push(Expression::simple(self.reference_name(reference)));
        }
        let mut types = schema.types();
        if types.is_empty() && schema.node["required"].is_array() {
            types.insert("object");
        }
        let mut own_types: Vec<String> = match schema.choices() {
            Some(choices) => choices.iter().map(ToString::to_string).collect(),
            None => types.into_iter().map(|name| self.named_type(name, schema, level)).collect(),
        };
        if schema.node["nullable"] == true
            && !own_types.is_empty()
            && !own_types.iter().any(|name| name == "null")
        {
            own_types.push("null".to_owned());
        }
        parts.extend(Expression::union(own_types.into_iter().map(Expression::simple).collect()));
        for keyword in ["anyOf", "oneOf"] {
            let alternatives = schema.list(keyword).map(|alternative| self.inline(alternative, level));
            parts.extend(Expression::union(alternatives.collect()));
        }
        parts.extend(schema.list("allOf").map(|part| self.inline(part, level)));
        if parts.len() > 1 {
            let operands: Vec<_> = parts.into_iter().map(Expression::into_operand).collect();
            return Expression { text: operands.join(" & "), has_operator: true };
        }
        let unconstrained = if *schema.node == false { "never" } else { "any" };
        parts.pop().unwrap_or_else(|| Expression::simple(unconstrained.to_owned()))
    }

    fn named_type(&mut self, name: &str, schema: Schema<'a>, level: usize) -> String {
        match name {
            "object" => match self.members(schema, level + 1).as_slice() {
                [] => "object".to_owned(),
                members => format!("{{\n{}\n{}}}", members.join("\n"), " ".repeat(level)),
            },
            "array" => {
                let mut tuple: Vec<_> = schema
                    .list("prefixItems")
                    .chain(schema.list("items"))
                    .map(|item| self.inline(item, level).text)
                    .collect();
                let items = Some(&schema.node["items"]).filter(|items| items.is_object());
                let rest = items.map(|items| self.inline(schema.at(items), level).into_operand() + "[]");
                if tuple.is_empty() {
                    return rest.unwrap_or_else(|| "any[]".to_owned());
                }
                tuple.extend(rest.map(|rest| format!("...{rest}")));
                format!("[{}]", tuple.join(", "))
            }
            simple => simple.to_owned(),
        }
    }

    fn members(&mut self, schema: Schema<'a>, level: usize) -> Vec<String> {
        let indent = " ".repeat(level);
        let properties = &schema.node["properties"];
        let required: IndexSet<_> = schema.list("required").filter_map(|name| name.node.as_str()).collect();
        let mut lines = Vec::new();
        for (name, node) in properties.as_object().into_iter().flatten() {
            let optional = if required.contains(name.as_str()) { "" } else { "?" };
            lines.push(format!(
                "{indent}{}{optional}: {}",
                text::printable_name(name),
                self.annotated(schema.at(node), level)
            ));
        }
        let unlisted = required.iter().filter(|name| properties.get(**name).is_none());
        lines.extend(unlisted.map(|name| format!("{indent}{}: any", text::printable_name(name))));
        let extra = &schema.node["additionalProperties"];
        if extra.is_object() || *extra == true {
            lines.push(format!("{indent}[key]: {}", self.annotated(schema.at(extra), level)));
        }
        lines
    }

    /// Prints ` keyword=value` for each keyword that is not shown as syntax.
    fn constraints(&mut self, schema: Schema<'a>) -> String {
        let mut text = String::new();
        for (keyword, value) in schema.node.as_object().into_iter().flatten() {
            let is_omitted = match keyword.as_str() {
                "minimum" | "maximum" => {
                    value.as_i64().is_some_and(|bound| bound.unsigned_abs() == MAX_SAFE_INTEGER)
                }
                "default" => value.is_null(),
                "propertyNames" => *value == serde_json::json!({"type": "string"}),
                other => NOT_CONSTRAINTS.contains(&other),
            };
            if !is_omitted {
                self.name_references_in(value);
                text += &format!(" {keyword}={value}");
            }
        }
        text
    }

    /// Assigns names to the references inside a constraint's value, so that their definitions get printed.
    fn name_references_in(&mut self, value: &'a Value) {
        if let Some(reference) = value["$ref"].as_str() {
            self.reference_name(reference);
        }
        let members = value.as_object().into_iter().flat_map(Map::values);
        for inner in members.chain(value.as_array().into_iter().flatten()) {
            self.name_references_in(inner);
        }
    }
}

fn description(schema: Schema) -> Option<String> {
    schema.node["description"].as_str().map(text::one_line).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::schema::arbitrary;

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn a_signature_names_each_property_and_grows_no_faster_than_its_schema(schema in arbitrary::cyclic()) {
            let printed = fields(&schema);
            prop_assert!(printed.starts_with("a?: ") && printed.contains("\nb?: "), "{printed}");
            prop_assert!(printed.len() <= 3 * schema.to_string().len(), "{printed}");
        }
    }

    #[test]
    fn a_repeated_type_and_a_respelled_reference_are_printed_once() {
        let nest = |inner, _| json!({"type": ["array", "array", "list"], "items": inner});
        let schema = json!({
            "properties": {"a": {"$ref": "#/$defs/T"}, "b": {"$ref": "#/$defs/%54"}},
            "$defs": {"T": (0..50).fold(json!({}), nest)},
        });
        assert_eq!(fields(&schema), format!("a?: T\nb?: T\nT = any{}", "[]".repeat(50)));
    }

    #[test]
    fn the_signature_in_an_error_is_cut_and_says_so() {
        let json =
            json!({"inputSchema": {"properties": {"a": {"enum": Vec::from_iter(0..20_000)}}}}).to_string();
        let usage = usage(Tool { name: "t", json: &json });
        assert!(usage.len() < MAX_USAGE_BYTES + 100 && usage.ends_with("describe prints the rest.)"));
    }
}
