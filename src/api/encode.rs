//! Writes a [`Request`] in the form that [`super::request`] parses. A field that has its default is left out.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::action::{Action, Excerpt, IndexCommand, JobCommand, Login, TokenCommand};
use super::assignment::{Assigned, Assignment};
use super::audit::AuditQuery;
use super::batch::{Batch, BatchStep};
use super::call::{Call, CallOptions, Detach, Shaping, Step};
use super::line_filter::LineFilter;
use super::question::Answer;
use super::request::{Format, Request};
use super::secret::SecretCommand;
use super::units::Limit;
use crate::util::json::JsonText;

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = Fields(serializer.serialize_map(None)?);
        fields.action(&self.action)?;
        fields.flag("stream", self.stream)?;
        if self.format != Format::default() {
            fields.required("format", &self.format)?;
        }
        fields.optional("cwd", &self.cwd.as_ref().map(|cwd| cwd.to_string_lossy()))?;
        fields.optional("callerEnv", &self.caller_env)?;
        fields.list("answers", &self.answers)?;
        fields.flag("interactive", self.interactive)?;
        fields.flag("confirm", self.confirm)?;
        fields.optional("instance", &self.instance)?;
        fields.optional("caller", &self.acting_for)?;
        fields.optional("session", &self.session)?;
        fields.flag("background", self.background)?;
        fields.flag("inlineMedia", self.inline_media)?;
        fields.0.end()
    }
}

impl Serialize for Assignment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = Fields(serializer.serialize_map(None)?);
        fields.required("key", &self.key)?;
        match &self.value {
            Assigned::Text(text) => fields.required("text", text)?,
            Assigned::FileText(text) => fields.required("fileText", text)?,
            Assigned::Json(json) => fields.required("json", json)?,
        }
        fields.0.end()
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Accept(content) => content.serialize(serializer),
            Self::Decline => serializer.serialize_str("decline"),
            Self::Cancel => serializer.serialize_str("cancel"),
            Self::Field(Assignment { key, value: Assigned::Text(text) | Assigned::FileText(text) }) => {
                serializer.serialize_str(&format!("{key}={text}"))
            }
            Self::Field(Assignment { key, value: Assigned::Json(json) }) => {
                serializer.serialize_str(&format!("{key}:={}", json.as_str()))
            }
        }
    }
}

/// A step of a batch, which names its server only if that differs from the batch's.
struct StepInBatch<'a> {
    step: &'a BatchStep,
    batch_server: Option<&'a String>,
}

impl Serialize for StepInBatch<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let BatchStep { call, condition, for_each, concurrency } = self.step;
        let mut fields = Fields(serializer.serialize_map(None)?);
        if self.batch_server != Some(&call.server) {
            fields.required("mcpName", &call.server)?;
        }
        fields.step(call, "tool")?;
        fields.optional("if", condition)?;
        fields.optional("forEach", for_each)?;
        fields.optional("concurrency", &Some(concurrency).filter(|concurrency| concurrency.get() > 1))?;
        fields.0.end()
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = Fields(serializer.serialize_map(None)?);
        fields.batch(self)?;
        fields.0.end()
    }
}

impl Batch {
    /// Writes the steps alone, each with its server.
    pub fn encode_steps(&self) -> JsonText {
        JsonText::of(
            &self.steps.iter().map(|step| StepInBatch { step, batch_server: None }).collect::<Vec<_>>(),
        )
    }
}

/// The JSON object that is being written.
struct Fields<M>(M);

impl<M: SerializeMap> Fields<M> {
    fn action(&mut self, action: &Action) -> Result<(), M::Error> {
        self.required("action", <&str>::from(action))?;
        match action {
            Action::Call(call) => {
                self.required("mcpName", &call.step.server)?;
                self.call(call, "toolName")
            }
            Action::Prompt(call) => {
                self.required("mcpName", &call.step.server)?;
                self.call(call, "promptName")
            }
            Action::Run(Some(call)) => self.call(call, "name"),
            Action::Batch(batch) => self.batch(batch),
            Action::Job(command) => self.job(command),
            Action::Search(search) => {
                self.required("query", &search.query)?;
                self.required("limit", &search.limit)
            }
            Action::Describe { server, tool } => {
                self.required("mcpName", server)?;
                self.required("toolName", tool)
            }
            Action::Result(excerpt) => self.excerpt(excerpt),
            Action::Resources(listing) | Action::Prompts(listing) => {
                self.required("mcpName", &listing.server)?;
                self.call_options(&listing.options)?;
                self.flag("full", listing.full)
            }
            Action::Read(read) => {
                self.required("mcpName", &read.server)?;
                self.required("uri", &read.uri)?;
                self.call_options(&read.options)?;
                self.shaping(&read.shaping)
            }
            Action::Answer { id } => self.required("id", id),
            Action::Login { server, login } => {
                self.required("mcpName", server)?;
                self.login(login)
            }
            Action::Start(start) => {
                self.required("mcpName", &start.server)?;
                self.required("showTools", &start.show_tools)
            }
            Action::Tools { server }
            | Action::Logout { server }
            | Action::Stop { server }
            | Action::Restart { server } => self.required("mcpName", server),
            Action::Logs(logs) => {
                self.optional("mcpName", &logs.server)?;
                self.required("limit", &logs.limit)?;
                self.flag("follow", logs.follow)
            }
            Action::Audit(query) => self.audit(query),
            Action::Index(IndexCommand::On { model }) => self.optional("model", model),
            Action::Index(IndexCommand::Off) => self.flag("off", true),
            Action::Doctor { server } => self.optional("mcpName", server),
            Action::Review(review) => {
                self.optional("mcpName", &review.server)?;
                self.flag("showHeld", review.shows_held)
            }
            Action::Approve(approve) => {
                self.required("mcpName", &approve.server)?;
                self.list("tools", &approve.tools)
            }
            Action::Skill(skill) => {
                self.optional("mcpName", &skill.server)?;
                self.flag("command", skill.command)
            }
            Action::Overview { with_tools, search } => {
                self.flag("tools", *with_tools)?;
                self.optional("search", search)
            }
            Action::Secret(command) => self.secret(command),
            Action::Token(command) => self.token(command),
            Action::Whoami | Action::Reload => Ok(()),
            Action::Run(None) | Action::Servers | Action::List | Action::Status | Action::Shutdown => Ok(()),
        }
    }

    fn call(&mut self, call: &Call, name_key: &str) -> Result<(), M::Error> {
        self.step(&call.step, name_key)?;
        self.call_options(&call.options)?;
        self.shaping(&call.shaping)?;
        self.flag("detach", matches!(call.detach, Detach::Now))
    }

    fn step(&mut self, step: &Step, name_key: &str) -> Result<(), M::Error> {
        self.required(name_key, &step.tool)?;
        self.required("args", &step.args)?;
        self.list("assignments", &step.assignments)
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), M::Error> {
        let batch_server = batch.server.as_ref();
        let steps: Vec<_> = batch.steps.iter().map(|step| StepInBatch { step, batch_server }).collect();
        self.optional("mcpName", &batch.server)?;
        self.required("toolCalls", &steps)?;
        if let Some(resume) = &batch.resume {
            self.required("resume", &resume.id)?;
            self.optional("unfinished", &resume.unfinished)?;
        }
        if batch.params.as_str() != "{}" {
            self.required("params", &batch.params)?;
        }
        self.call_options(&batch.options)?;
        self.flag("stopOnError", batch.stop_on_error)?;
        self.shaping(&batch.shaping)
    }

    fn job(&mut self, command: &JobCommand) -> Result<(), M::Error> {
        match command {
            JobCommand::List => self.required("command", "list"),
            JobCommand::Wait { id, timeout, shaping } => {
                self.required("command", "wait")?;
                self.required("id", id)?;
                self.optional("timeout", &timeout.map(|timeout| Limit(Some(timeout))))?;
                self.shaping(shaping)
            }
            JobCommand::Result { id, shaping } => {
                self.required("command", "result")?;
                self.required("id", id)?;
                self.shaping(shaping)
            }
            JobCommand::Cancel { id } => {
                self.required("command", "cancel")?;
                self.required("id", id)
            }
        }
    }

    fn token(&mut self, command: &TokenCommand) -> Result<(), M::Error> {
        match command {
            TokenCommand::List => self.required("command", "list"),
            TokenCommand::Create { caller, lifetime } => {
                self.required("command", "create")?;
                self.required("name", &caller.name)?;
                self.required("role", &caller.role)?;
                self.optional("servers", &caller.servers)?;
                if !caller.tool_limits.is_empty() {
                    self.required("toolLimits", &caller.tool_limits)?;
                }
                self.optional("expires", &lifetime.map(|lifetime| Limit(Some(lifetime))))
            }
            TokenCommand::Revoke { name } => {
                self.required("command", "revoke")?;
                self.required("name", name)
            }
        }
    }

    fn secret(&mut self, command: &SecretCommand) -> Result<(), M::Error> {
        match command {
            SecretCommand::List => self.required("command", "list"),
            SecretCommand::Set { name, value } => {
                self.required("command", "set")?;
                self.required("name", name)?;
                self.required("value", &value.expose())
            }
            SecretCommand::Remove { name } => {
                self.required("command", "remove")?;
                self.required("name", name)
            }
        }
    }

    fn login(&mut self, login: &Login) -> Result<(), M::Error> {
        match login {
            Login::Begin { redirect_uri, scopes } => {
                self.required("redirectUri", redirect_uri)?;
                self.list("scopes", scopes)
            }
            Login::Finish { redirect } => self.required("redirect", redirect),
        }
    }

    fn audit(&mut self, query: &AuditQuery) -> Result<(), M::Error> {
        self.optional("caller", &query.caller)?;
        self.optional("mcpName", &query.server)?;
        self.list("outcomes", &query.outcomes)?;
        self.optional("since", &query.since.map(|time| time.to_string()))?;
        self.optional("until", &query.until.map(|time| time.to_string()))?;
        self.required("limit", &query.limit)?;
        self.flag("follow", query.follow)?;
        self.optional("cursor", &query.cursor)
    }

    fn excerpt(&mut self, excerpt: &Excerpt) -> Result<(), M::Error> {
        self.required("id", &excerpt.id)?;
        self.optional("jq", &excerpt.jq)?;
        self.line_filter(&excerpt.lines)?;
        self.required("page", &excerpt.page)?;
        self.flag("full", excerpt.full)
    }

    fn line_filter(&mut self, filter: &LineFilter) -> Result<(), M::Error> {
        self.optional("lines", &filter.lines)?;
        self.optional("grep", &filter.grep)?;
        self.optional("after", &filter.after)?;
        self.optional("before", &filter.before)?;
        self.optional("context", &filter.context)?;
        self.flag("ignoreCase", filter.ignore_case)?;
        self.flag("count", filter.count)
    }

    fn call_options(&mut self, options: &CallOptions) -> Result<(), M::Error> {
        self.optional("timeout", &options.timeout)?;
        self.optional("runId", &options.run_id)?;
        self.flag("allowExcerpt", options.allow_excerpt)?;
        if options.file_refs { Ok(()) } else { self.required("fileRefs", &false) }
    }

    fn shaping(&mut self, shaping: &Shaping) -> Result<(), M::Error> {
        self.optional("jq", &shaping.jq)?;
        self.flag("diff", shaping.diff)?;
        self.line_filter(&shaping.lines)?;
        self.optional("save", &shaping.save.as_ref().map(|path| path.to_string_lossy()))?;
        self.flag("full", shaping.full)
    }

    fn required(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), M::Error> {
        self.0.serialize_entry(key, value)
    }

    fn optional(&mut self, key: &str, value: &Option<impl Serialize>) -> Result<(), M::Error> {
        value.as_ref().map_or(Ok(()), |value| self.required(key, value))
    }

    fn flag(&mut self, key: &str, is_set: bool) -> Result<(), M::Error> {
        if is_set { self.required(key, &true) } else { Ok(()) }
    }

    fn list(&mut self, key: &str, items: &[impl Serialize]) -> Result<(), M::Error> {
        if items.is_empty() { Ok(()) } else { self.required(key, items) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::VariantNames;

    use super::*;
    use crate::util::json::JsonText;

    /// Requests that use every field, each with its fields in the order in which they are written.
    const REQUESTS: &[&str] = &[
        r#"{"action":"call","mcpName":"s","toolName":"t","args":{}}"#,
        r#"{"action":"call","mcpName":"s","toolName":"t","args":{"n":123456789012345678901234567890,"n":1.10}}"#,
        r#"{"action":"call","mcpName":"s","toolName":"t","args":{},"timeout":"never","fileRefs":false,"detach":true}"#,
        r#"{"action":"call","mcpName":"s","toolName":"t","args":{},"jq":".a","save":"out/","full":true}"#,
        r#"{"action":"run","name":"w","args":{},"assignments":[{"key":"a","text":"1"},{"key":"b","fileText":"2"}]}"#,
        r#"{"action":"prompt","mcpName":"s","promptName":"p","args":{},"assignments":[{"key":"a","json":null}]}"#,
        r#"{"action":"run"}"#,
        r#"{"action":"run","name":"w","args":{},"allowExcerpt":true,"diff":true,"lines":"1-2","count":true}"#,
        r#"{"action":"run","name":"w","args":{},"grep":"a","after":1,"before":2,"context":0,"ignoreCase":true}"#,
        r#"{"action":"batch","mcpName":"s","toolCalls":[{"tool":"a","args":{}},{"mcpName":"t","tool":"b","args":{}}]}"#,
        r#"{"action":"batch","toolCalls":[],"params":{"a":1},"timeout":"1m 30s","stopOnError":true,"full":true}"#,
        r#"{"action":"job","command":"list"}"#,
        r#"{"action":"job","command":"wait","id":"1","timeout":"250ms","jq":"."}"#,
        r#"{"action":"job","command":"result","id":"1","full":true}"#,
        r#"{"action":"job","command":"cancel","id":"1"}"#,
        r#"{"action":"search","query":"q","limit":7}"#,
        r#"{"action":"servers"}"#,
        r#"{"action":"tools","mcpName":"s"}"#,
        r#"{"action":"describe","mcpName":"s","toolName":"t"}"#,
        r#"{"action":"result","id":"1","page":1}"#,
        r#"{"action":"result","id":"1","lines":"4-","page":1,"full":true}"#,
        r#"{"action":"result","id":"1","jq":".","lines":"4-8","grep":"a","page":2}"#,
        r#"{"action":"resources","mcpName":"s","timeout":"1s","full":true}"#,
        r#"{"action":"prompts","mcpName":"s"}"#,
        r#"{"action":"read","mcpName":"s","uri":"note://a","timeout":"1s","save":"out"}"#,
        r#"{"action":"answer","id":"1","answers":[{"a":1},"decline","cancel","a=b=c","a:=[1]"]}"#,
        r#"{"action":"login","mcpName":"s","redirectUri":"http://127.0.0.1:1/","scopes":["a"]}"#,
        r#"{"action":"login","mcpName":"s","redirect":"http://127.0.0.1:1/?code=1"}"#,
        r#"{"action":"logout","mcpName":"s"}"#,
        r#"{"action":"start","mcpName":"s","showTools":false,"callerEnv":{"A":"b"}}"#,
        r#"{"action":"stop","mcpName":"s","instance":"i","caller":"c"}"#,
        r#"{"action":"restart","mcpName":"s","session":"s#i","background":true}"#,
        r#"{"action":"list","stream":true,"format":"text","interactive":true,"confirm":true,"inlineMedia":true}"#,
        r#"{"action":"status"}"#,
        r#"{"action":"logs","mcpName":"s","limit":0,"follow":true,"stream":true}"#,
        r#"{"action":"audit","caller":"c","mcpName":"s","outcomes":["ok"],"until":"2026-03-02T09:14:07Z","limit":1}"#,
        r#"{"action":"audit","since":"2026-03-02T09:14:07Z","limit":0,"follow":true,"cursor":"0000001f-7","stream":true}"#,
        r#"{"action":"index","model":"m"}"#,
        r#"{"action":"index","off":true}"#,
        r#"{"action":"doctor","mcpName":"s"}"#,
        r#"{"action":"review","mcpName":"s","showHeld":true}"#,
        r#"{"action":"approve","mcpName":"s","tools":["t"]}"#,
        r#"{"action":"skill","mcpName":"s","command":true}"#,
        r#"{"action":"overview","tools":true,"search":"q"}"#,
        r#"{"action":"secret","command":"set","name":"n","value":"v"}"#,
        r#"{"action":"secret","command":"list"}"#,
        r#"{"action":"secret","command":"remove","name":"n"}"#,
        r#"{"action":"token","command":"create","name":"n","role":"viewer","servers":[],"expires":"30days"}"#,
        r#"{"action":"token","command":"create","name":"n","role":"caller","toolLimits":{"allowTools":["s:*"],"denyTools":["t"],"readOnly":true}}"#,
        r#"{"action":"whoami"}"#,
        r#"{"action":"token","command":"list"}"#,
        r#"{"action":"token","command":"revoke","name":"n"}"#,
        r#"{"action":"reload"}"#,
        r#"{"action":"shutdown"}"#,
    ];

    #[test]
    fn every_action_is_written_as_it_was_parsed() {
        let mut actions = BTreeSet::new();
        for text in REQUESTS {
            let request = Request::members(text.as_bytes(), 16).and_then(Request::from_members).unwrap();
            assert_eq!(JsonText::of(&request).as_str(), *text);
            actions.insert(<&str>::from(&request.action));
        }
        assert_eq!(actions, Action::VARIANTS.iter().copied().collect());
    }

    #[cfg(unix)]
    #[test]
    fn a_directory_whose_name_is_not_utf8_does_not_spoil_the_request() {
        use std::os::unix::ffi::OsStrExt;
        let cwd = std::ffi::OsStr::from_bytes(b"/a\xff").into();
        let request = Request { cwd: Some(cwd), ..Request::new(Action::List) };
        assert_eq!(JsonText::of(&request).as_str(), "{\"action\":\"list\",\"cwd\":\"/a\u{fffd}\"}");
    }
}
