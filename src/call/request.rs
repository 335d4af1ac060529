//! What a front end hands to the pipeline: who is calling, and what they call.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::pinned::PinnedSessions;
use crate::api::{Assigned, Assignment, CallOptions, Principal, Step};
use crate::auth::Permission;
use crate::config::{Surroundings, Tenant};
use crate::protocol::Level;
use crate::protocol::trace_context::TraceContext;
use crate::util::budget::Reservation;
use crate::util::json::{self, JsonText};

/// The way by which a request came in. The audit log stores it as `door`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Frontend {
    /// The action API, which the CLI uses too.
    Api,
    /// The gateway or pass-through. The caller is an MCP host, which has no shell and can show images.
    Mcp,
}

/// The facts about one request. They do not change once it has reached the router.
#[derive(Clone)]
pub struct RequestContext {
    pub principal: Rc<Principal>,
    pub frontend: Frontend,
    /// The caller's working directory, if they sent it.
    pub cwd: Option<PathBuf>,
    /// What lies around `cwd`. The router fills this in, if the request needs it.
    pub surroundings: Option<Rc<Surroundings>>,
    /// The caller's environment, if they sent it.
    pub env: Option<Arc<JsonText>>,
    pub instance: Option<String>,
    /// The caller whose session an admin wants to operate.
    pub acting_for: Option<String>,
    /// The id of the session to stop or restart, which then takes the place of [`Self::tenant`].
    pub session: Option<String>,
    /// Whether the caller has confirmed, in advance, every tool that needs it.
    pub is_confirmed: bool,
    /// Whether only tools that their server marks as read-only may be called.
    pub is_read_only: bool,
    /// Whether the caller can open the files that the daemon writes.
    pub reads_daemon_files: bool,
    /// Cancels a job. Any other request is cancelled by dropping its future.
    pub cancel: Option<CancellationToken>,
    /// Counts a large request toward `max_request_memory` for as long as its work lasts, also as a job.
    pub body_reservation: Option<Rc<Reservation>>,
    /// The span that the caller named as the parent of this request. It is read only while tracing is on.
    pub trace_parent: Option<Rc<TraceContext>>,
    /// Set only in pass-through.
    pub host_request: Option<Rc<HostRequest>>,
}

/// What a pass-through host sent along with its request, to be passed on to the server.
pub struct HostRequest {
    /// All requests of one host have the same id, so a server's question may go to any of them.
    pub requester_id: u64,
    pub capabilities: Value,
    pub log_level: Option<Level>,
    /// The request's `_meta`, without the keys that the protocol reserves.
    pub meta: Map<String, Value>,
    /// The request's `inputResponses` and `requestState`. `None` if the host cannot make round trips itself.
    pub round_trip: Option<Vec<(&'static str, JsonText)>>,
}

impl RequestContext {
    /// A guest's directory and environment are ignored.
    pub fn new(
        principal: Rc<Principal>,
        frontend: Frontend,
        cwd: Option<PathBuf>,
        env: Option<JsonText>,
    ) -> Self {
        let is_owner = principal.guest_name().is_none();
        Self {
            principal,
            frontend,
            cwd: cwd.filter(|_| is_owner),
            env: env.filter(|_| is_owner).map(Arc::new),
            instance: None,
            acting_for: None,
            session: None,
            is_confirmed: false,
            is_read_only: false,
            reads_daemon_files: is_owner,
            cancel: None,
            surroundings: None,
            body_reservation: None,
            trace_parent: None,
            host_request: None,
        }
    }

    /// Explains why the caller does not see the servers of the project that they are in.
    pub fn project_problems(&self) -> Vec<String> {
        self.surroundings.as_ref().map(|surroundings| surroundings.problems()).unwrap_or_default()
    }

    /// Selects which of a server's sessions this request uses.
    pub fn tenant(&self) -> Tenant {
        let caller = self.acting_for.as_deref().or(self.principal.guest_name()).map(str::to_owned);
        let project_root = self.surroundings.as_ref().map(|it| &it.project_root).or(self.cwd.as_ref());
        Tenant {
            directory: project_root.filter(|_| caller.is_none()).cloned(),
            caller,
            instance: self.instance.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    CallTool,
    /// A prompt whose arguments are typed and checked by its definition.
    GetPrompt,
    /// Any other MCP method. The request's arguments are sent as its parameters.
    Other(&'static str),
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::Other(name) => name,
        }
    }

    pub fn permission(self) -> Permission {
        if self == Self::CallTool { Permission::CallTools } else { Permission::UseResourcesAndPrompts }
    }
}

pub struct CallRequest {
    /// The server's name, as the caller wrote it.
    pub server: String,
    pub method: Method,
    /// The tool, prompt or resource that is asked for.
    pub name: String,
    pub arguments: Arguments,
    pub options: CallOptions,
    /// Set for a step of a batch, whose later steps must reach the same processes.
    pub pinned: Option<Rc<PinnedSessions>>,
}

impl CallRequest {
    pub fn from_step(method: Method, step: Step, options: CallOptions) -> Self {
        let arguments =
            Arguments { json: step.args, assignments: Arc::new(step.assignments), before_files: None };
        Self { server: step.server, method, name: step.tool, arguments, options, pinned: None }
    }

    /// The name of the tool, if one is called.
    pub fn tool(&self) -> Option<&str> {
        (self.method == Method::CallTool).then_some(&self.name)
    }
}

/// Clones share their text, so that large arguments can be handed to another thread.
#[derive(Clone)]
pub struct Arguments {
    /// A JSON object.
    pub json: Arc<JsonText>,
    /// The `key=value` arguments, which are typed by the schema and laid over `json`.
    pub assignments: Arc<Vec<Assignment>>,
    /// Stands for `json` in confirmations and the audit log, if `json` already holds the text of files.
    pub before_files: Option<Arc<JsonText>>,
}

impl From<JsonText> for Arguments {
    fn from(json: JsonText) -> Self {
        Self { json: Arc::new(json), assignments: Arc::default(), before_files: None }
    }
}

impl Arguments {
    /// Returns the number of bytes in the arguments.
    pub fn size(&self) -> usize {
        let assigned: usize = self.assignments.iter().map(Assignment::size).sum();
        self.json.size() + self.before_files.as_deref().map_or(0, JsonText::size) + assigned
    }

    /// The arguments as one object, before any is typed and before `file://` strings are expanded. This copies them.
    pub fn as_written(&self) -> JsonText {
        let object = self.before_files.as_deref().unwrap_or(&self.json);
        if self.assignments.is_empty() {
            return object.clone();
        }
        let mut values_by_key = IndexMap::<&str, Vec<JsonText>>::new();
        for Assignment { key, value } in self.assignments.iter() {
            values_by_key.entry(key).or_default().push(match value {
                Assigned::Text(text) | Assigned::FileText(text) => JsonText::of(text),
                Assigned::Json(json) => json.clone(),
            });
        }
        // A key that is assigned several times stands for a list.
        let join = |mut values: Vec<JsonText>| {
            if values.len() == 1 { values.remove(0) } else { JsonText::array(&values) }
        };
        let assigned: Vec<_> = values_by_key.into_iter().map(|(key, values)| (key, join(values))).collect();
        let members = json::all_members(object.as_str()).unwrap_or_default();
        let members = members.iter().map(|(key, value)| (key.as_str(), value.get()));
        JsonText::object(members.chain(assigned.iter().map(|(key, value)| (*key, value.as_str()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_of_a_repeated_key_is_shown() {
        let assign =
            |text: &str| Assignment { key: "ids".to_owned(), value: Assigned::Text(text.to_owned()) };
        let json = JsonText::trusted(r#"{"a":1,"a":2}"#.to_owned());
        let arguments =
            Arguments { assignments: Arc::new(vec![assign("prod"), assign("tmp")]), ..Arguments::from(json) };
        assert_eq!(arguments.as_written().as_str(), r#"{"a":1,"a":2,"ids":["prod","tmp"]}"#);
    }
}
