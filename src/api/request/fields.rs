//! Reads the fields of one JSON object in a request, and the groups of fields that calls and batches share.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::api::assignment::{Assigned, Assignment};
use crate::api::call::{CallOptions, Shaping, Step};
use crate::api::error::{Code, Error};
use crate::api::line_filter::LineFilter;
use crate::util::json::{self, Extent, JsonText, Members};
use crate::util::text;

/// The limit for a name, a path or an option, which the serving thread handles.
const MAX_FIELD: Extent = Extent { bytes: 256 * 1024, values: 4096 };
/// The limit for the answers and for the caller's environment, which the serving thread parses.
const MAX_PARSED_FIELD: Extent = Extent { bytes: 4 << 20, values: 50_000 };
/// The fields that hold a payload, or that have a limit of their own.
const LARGE_FIELDS: [&str; 10] =
    ["args", "params", "text", "fileText", "toolCalls", "steps", "assignments", "jq", "query", "grep"];
/// The most items in a list of steps, and the most `key=value` arguments in all steps together.
pub const MAX_ITEMS: usize = 250_000;

/// The members of one JSON object in a request.
pub struct Fields<'a> {
    pub members: Members<'a>,
    /// The path to this object, such as `toolCalls[1].`, which errors put before the name of a field.
    pub path: String,
}

impl<'a> Fields<'a> {
    pub fn top_level(members: Members<'a>) -> Self {
        Self { members, path: String::new() }
    }

    pub fn step(&self, server: String, tool_key: &str) -> Result<Step, Error> {
        let args = self.object("args")?;
        // MCP calls this field `arguments`. If that were ignored, the tool would run with its defaults.
        let has_arguments = || {
            let arguments = json::member::<json::FewMembers>(&self.members, "arguments");
            arguments
                .is_some_and(|json::FewMembers(members)| members.is_none_or(|members| !members.is_empty()))
        };
        if args.is_none() && has_arguments() {
            return Err(self.invalid("arguments", "write args instead"));
        }
        Ok(Step {
            server,
            tool: self.required(tool_key)?,
            args: args.unwrap_or_else(JsonText::empty_object).into(),
            assignments: self.each(
                "assignments",
                self.optional("assignments")?.unwrap_or_default(),
                Self::assignment,
            )?,
        })
    }

    pub fn assignment(&self) -> Result<Assignment, Error> {
        let value = match (self.members.get("json"), self.optional("fileText")?) {
            (Some(&json), _) => Assigned::Json(json.into()),
            (None, Some(text)) => Assigned::FileText(text),
            (None, None) => Assigned::Text(self.required("text")?),
        };
        Ok(Assignment { key: self.required("key")?, value })
    }

    pub fn shaping(&self) -> Result<Shaping, Error> {
        Ok(Shaping {
            jq: self.optional("jq")?,
            diff: self.flag("diff")?,
            lines: self.line_filter()?,
            save: self.optional("save")?,
            full: self.flag("full")?,
        })
    }

    pub fn line_filter(&self) -> Result<LineFilter, Error> {
        Ok(LineFilter {
            grep: self.optional("grep")?,
            after: self.optional("after")?,
            before: self.optional("before")?,
            context: self.optional("context")?,
            ignore_case: self.flag("ignoreCase")?,
            count: self.flag("count")?,
            lines: self.optional("lines")?,
        })
    }

    pub fn call_options(&self) -> Result<CallOptions, Error> {
        Ok(CallOptions {
            timeout: self.optional("timeout")?,
            file_refs: self.optional("fileRefs")?.unwrap_or(true),
            file_base: None,
            allow_excerpt: self.flag("allowExcerpt")?,
            run_id: self.run_id("runId")?,
        })
    }

    pub fn run_id(&self, key: &str) -> Result<Option<String>, Error> {
        let is_valid =
            |id: &str| (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match self.optional::<String>(key)? {
            Some(id) if !is_valid(&id) => Err(self.invalid(key, "expected up to 64 letters and digits")),
            id => Ok(id),
        }
    }

    /// Reads each object of the list at `key`.
    pub fn each<T>(
        &self,
        key: &str,
        items: Vec<&'a RawValue>,
        read: impl Fn(&Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let read = |(index, item): (usize, &'a RawValue)| {
            let key = format!("{key}[{index}]");
            let members = match serde_json::from_str(item.get()) {
                Ok(json::FewMembers(Some(members))) => members,
                Ok(json::FewMembers(None)) => return Err(self.invalid(&key, "it has too many fields")),
                Err(_) => return Err(self.invalid(&key, "expected a JSON object")),
            };
            read(&Fields { members, path: format!("{}{key}.", self.path) })
        };
        items.into_iter().enumerate().map(read).collect()
    }

    pub fn object(&self, key: &str) -> Result<Option<JsonText>, Error> {
        match self.within_limit(key)? {
            Some(raw) if raw.get().starts_with('{') => Ok(Some(JsonText::from(raw))),
            Some(raw) if raw.get() != "null" => Err(self.invalid(key, "expected a JSON object")),
            _ => Ok(None),
        }
    }

    pub fn optional<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        let Some(raw) = self.within_limit(key)? else {
            return Ok(None);
        };
        serde_json::from_str(raw.get())
            .map_err(|cause| self.invalid(key, &text::printable_name(&json::reason(&cause))))
    }

    /// Returns the field `key` as text, unless it is over its limit.
    pub fn within_limit(&self, key: &str) -> Result<Option<&'a RawValue>, Error> {
        let Some(&raw) = self.members.get(key) else { return Ok(None) };
        if matches!(key, "toolCalls" | "steps" | "assignments") && self.length_of(key) > MAX_ITEMS {
            return Err(self.too_many_items(key));
        }
        let limit = if matches!(key, "answers" | "callerEnv") { MAX_PARSED_FIELD } else { MAX_FIELD };
        if LARGE_FIELDS.contains(&key) || limit.fits(raw.get()) {
            return Ok(Some(raw));
        }
        Err(Code::TooLarge.error(format!("The field {}{key} may have {limit}. Send less.", self.path)))
    }

    /// Counts the items of the list at `key` without keeping them.
    pub fn length_of(&self, key: &str) -> usize {
        json::member::<Vec<IgnoredAny>>(&self.members, key).map_or(0, |items| items.len())
    }

    pub fn too_many_items(&self, key: &str) -> Error {
        let path = &self.path;
        Code::TooLarge
            .error(format!("The field {path}{key} brings the request over {MAX_ITEMS} items. Send fewer."))
    }

    pub fn flag(&self, key: &str) -> Result<bool, Error> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    pub fn required<T: Deserialize<'a>>(&self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> Error {
        Code::BadRequest.error(format!("Missing field {}{key}. Add it to the request.", self.path))
    }

    pub fn invalid(&self, key: &str, cause: &str) -> Error {
        Code::BadRequest.error(format!("Invalid field {}{key}: {cause}.", self.path))
    }
}
