//! Records each call in the metrics, the audit log and the list of recent calls.

use super::context::CallContext;
use super::outcome::{CallError, CallResult};
use super::request::{CallRequest, RequestContext};
use crate::api::Code;
use crate::config::Server;
use crate::telemetry::audit::{Audit, Entry};
use crate::telemetry::metrics::{CallRecord, Refusal};
use crate::util::{blocking, text};

/// Records a call when it is dropped, so that a call whose caller hung up is recorded too.
pub struct CallObserver<'a> {
    context: &'a CallContext,
    server: &'a Server,
    /// The tool's name, until it is known to be in the server's catalog.
    unlisted_tool: Option<&'a str>,
    record: CallRecord<'a>,
    entry: Entry,
}

impl<'a> CallObserver<'a> {
    pub fn begin(context: &'a CallContext, server: &'a Server, request: &'a CallRequest) -> Self {
        let shared = &context.deps.shared;
        let action = if request.tool().is_some() { "call" } else { request.method.name() };
        let entry = Entry {
            server: Some(server.name.clone()),
            tool: request.tool().map(text::printable_name),
            ..audit_entry(&context.caller, action)
        };
        let record = shared.metrics.call_started(&server.name);
        let mut observer = Self { context, server, unlisted_tool: request.tool(), record, entry };
        observer.label_tool_if_listed();
        observer
    }

    /// Adds the call's arguments to its line in the audit log, if the settings ask for that.
    pub async fn record_arguments(&mut self, request: &CallRequest) {
        if self.context.settings.audit_arguments {
            let arguments = request.arguments.clone();
            let size = arguments.size();
            let shorten = move || Audit::arguments(arguments.as_written());
            self.entry.arguments = Some(Box::pin(blocking::if_large(size, shorten)).await);
        }
    }

    pub fn set_outcome(&mut self, result: &Result<CallResult, CallError>) {
        match result {
            Ok(result) => {
                self.context.history.recorded_error.set(None);
                self.record.outcome = if result.is_error { "tool_error" } else { "ok" };
            }
            Err(error) => self.set_error(error),
        }
    }

    pub fn set_error(&mut self, error: &CallError) {
        self.context.history.recorded_error.set(Some(error.code()));
        self.record.outcome = error.code().into();
        if let Some(refusal) = refusal_for(error.code()) {
            self.context.deps.shared.metrics.refused(refusal);
        }
    }

    /// Only a name from the catalog becomes a metric's label, so that callers cannot create labels at will.
    fn label_tool_if_listed(&mut self) {
        let Some(name) = self.unlisted_tool else { return };
        let Some(catalog) = self.context.deps.shared.catalogs.in_memory(self.server) else { return };
        if catalog.get(name).is_some_and(|tool| self.server.tool_policy.is_visible(tool.name, tool.json)) {
            self.record.tool = name;
            self.unlisted_tool = None;
        }
    }
}

impl Drop for CallObserver<'_> {
    fn drop(&mut self) {
        self.label_tool_if_listed();
        let shared = &self.context.deps.shared;
        let mut entry = std::mem::take(&mut self.entry);
        entry.secrets = self.context.history.secrets.take().filter(|_| entry.arguments.is_some());
        if entry.arguments.is_some() && entry.secrets.is_none() {
            // The call was refused before it got a process.
            entry.secrets =
                shared.hubs.running(self.server).map(|session| session.connection.secrets().clone());
        }
        let requested = entry.tool.as_deref().unwrap_or(entry.action);
        shared.metrics.call_ended(&self.record, &self.context.caller.principal, requested);
        shared.audit.record(Entry {
            outcome: self.record.outcome,
            duration: self.record.began.elapsed(),
            ..entry
        });
    }
}

/// Begins a line of the audit log with the facts about its caller.
pub fn audit_entry(request: &RequestContext, action: &'static str) -> Entry {
    Entry {
        caller: Some(request.principal.unique_name()),
        caller_kind: Some(request.principal.kind()),
        door: request.frontend.into(),
        action,
        acting_for: request.acting_for.as_deref().map(text::printable_name),
        instance: request.instance.clone(),
        ..Entry::default()
    }
}

/// The reason under which an error counts as a refusal in the metrics, if it does.
pub fn refusal_for(code: Code) -> Option<Refusal> {
    match code {
        Code::Denied => Some(Refusal::Denied),
        Code::ConfirmationRequired => Some(Refusal::ConfirmationRequired),
        Code::Busy => Some(Refusal::Busy),
        Code::TooLarge => Some(Refusal::TooLarge),
        Code::BadRequest => Some(Refusal::BadRequest),
        _ => None,
    }
}
