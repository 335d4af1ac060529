//! The helper process that runs one jq filter. The process has an empty environment, and jaq is given no way
//! to load a module or a file.

use std::io::{self, Read, Write};

use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::Val;

use super::inputs::{self, Candidate};
use super::protocol::{Input, MEMORY_LIMIT, Mode, is_empty_or_null};
use crate::api::units::Size;
use crate::platform::own_process;
use crate::util::{subprocess, text};

const MAX_OUTPUT: Size = Size::mebibytes(128);

/// Built-in filters of jq that jaq lacks.
const MISSING_FROM_JAQ: &str = r#"
def IN(values): . as $it | any(values; . == $it);
def @csv: map(if type == "string" then "\"" + gsub("\""; "\"\"") + "\"" elif . == null then "" else tostring end) | join(",");
def @tsv: map(if . == null then "" else tostring | gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r") end) | join("\t");
"#;

type Filter = jaq_core::Filter<data::JustLut<Val>>;

/// How an output that is a string is printed.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Quoted,
    /// Strings are printed without quotes or escapes, as `jq --raw-output` does.
    Raw,
}

pub fn run() -> io::Result<()> {
    own_process::set_name(c"mcp-jq");
    // This process runs code that callers wrote, so it keeps no privileges.
    crate::platform::accounts::drop_capabilities()?;
    own_process::die_with_parent();
    own_process::limit_memory(MEMORY_LIMIT.0)?;
    let mut input = io::stdin().lock();
    let mut mode = [0];
    input.read_exact(&mut mode)?;
    let code = subprocess::read_text(&mut input)?;
    let text = subprocess::read_text(&mut input)?;
    let structured = subprocess::read_text(&mut input)?;

    let outcome = compile(&code).and_then(|filter| match mode {
        [mode] if mode == Mode::Value as u8 => run_filter(&filter, &text, Strings::Quoted),
        [mode] if mode == Mode::ToolResult as u8 => {
            let candidates = inputs::candidates(&text, &structured);
            drop((text, structured));
            best_output(&filter, &candidates)
        }
        _ => Ok(String::new()),
    });
    let (Ok(printed) | Err(printed)) = &outcome;
    io::stdout().write_all(printed.as_bytes())?;
    io::stdout().flush()?;
    outcome.map(drop).map_err(io::Error::other)
}

fn compile(code: &str) -> Result<Filter, String> {
    let arena = Arena::default();
    let loader = Loader::new(
        jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs())
            .chain(load::parse(MISSING_FROM_JAQ, |parser| parser.defs()).unwrap_or_default()),
    );
    let modules = loader.load(&arena, File { code, path: () }).map_err(|errors| {
        let expected = |what: &str, found: &str| match found {
            "" => format!("expected {what} at the end of the filter"),
            found => format!("expected {what} at {:?}", text::truncate(found, 30)),
        };
        let first = errors.iter().find_map(|(_, error)| match error {
            load::Error::Io(_) => None,
            load::Error::Lex(errors) => errors.first().map(|(what, found)| expected(what.as_str(), found)),
            load::Error::Parse(errors) => errors.first().map(|(what, found)| expected(what.as_str(), found)),
        });
        first.unwrap_or_else(|| "modules cannot be loaded".to_owned())
    })?;
    load::import(&modules, |_| Err(String::new())).map_err(|_| "files cannot be imported")?;
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
        let first = errors.iter().flat_map(|(_, errors)| errors).next();
        first.map(|(name, kind)| format!("there is no {} {name}", kind.as_str())).unwrap_or_default()
    })
}

/// Runs the filter on each candidate until one gives an output that is not only nulls. If none does, returns
/// the outcome for the first candidate.
fn best_output(filter: &Filter, candidates: &[Candidate]) -> Result<String, String> {
    let mut first_outcome = None;
    for Candidate { json, is_fallback, input } in candidates {
        if *is_fallback && matches!(first_outcome, Some(Ok(_))) {
            break;
        }
        match run_filter(filter, json, Strings::Raw) {
            Ok(output) if output.is_empty() || !is_empty_or_null(&output) => {
                return label(Ok(output), *input);
            }
            nulls_or_error => first_outcome = first_outcome.or_else(|| Some(label(nulls_or_error, *input))),
        }
    }
    first_outcome.unwrap_or_else(|| label(Ok(String::new()), Input::Json))
}

/// Adds to an outcome what the filter ran on.
fn label(outcome: Result<String, String>, input: Input) -> Result<String, String> {
    match (outcome, input.caveat()) {
        (Ok(mut output), _) => {
            output.push(input.marker());
            Ok(output)
        }
        (Err(cause), Some(caveat)) => Err(format!("the result {caveat}: {}", text::truncate(&cause, 100))),
        (Err(cause), None) => Err(cause),
    }
}

/// Runs the filter on each JSON value in `inputs`, and returns the outputs on separate lines.
fn run_filter(filter: &Filter, inputs: &str, strings: Strings) -> Result<String, String> {
    let mut lines = String::new();
    for input in jaq_json::read::parse_many(inputs.as_bytes()) {
        let input = input.map_err(|cause| cause.to_string())?;
        let context = Ctx::<data::JustLut<Val>>::new(&filter.lut, Vars::new([]));
        for outcome in filter.id.run((context, input)) {
            let value = outcome.map_err(|exception| {
                exception.get_err().map_or("it halted".to_owned(), |error| error.to_string())
            })?;
            match value {
                Val::TStr(string) if strings == Strings::Raw => lines += &String::from_utf8_lossy(&string),
                other => lines += &other.to_string(),
            }
            lines.push('\n');
            if lines.len() > MAX_OUTPUT.bytes() {
                return Err(format!("its output is larger than {MAX_OUTPUT}"));
            }
        }
    }
    Ok(lines)
}
