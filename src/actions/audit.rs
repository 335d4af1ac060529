//! Records actions and rejected requests in the audit log and the metrics. The pipeline records each call itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::api::{Action, Code, Principal};
use crate::call::observer::{audit_entry, refusal_for};
use crate::call::{CallContext, Frontend};
use crate::session::SessionDeps;
use crate::telemetry::audit::Entry;
use crate::telemetry::metrics::Refusal;
use crate::util::text;

/// This limit keeps anyone who can reach the port from pushing real lines out of the audit log.
const ANONYMOUS_LINES_PER_SECOND: u32 = 10;

/// What an action's line in the audit log says that it was about.
#[derive(Clone, Default)]
pub struct AuditSubject {
    pub action: &'static str,
    pub server: Option<String>,
    pub tool: Option<String>,
    /// Whether the action changes the daemon's state, and so gets a line even if it succeeds.
    pub is_always_recorded: bool,
}

impl AuditSubject {
    pub fn of(action: &Action) -> Self {
        let approved_tools;
        let (server, tool, is_always_recorded) = match action {
            Action::Call(call) | Action::Run(Some(call)) | Action::Prompt(call) => {
                (Some(&call.step.server), Some(&call.step.tool), false)
            }
            Action::Batch(batch) => (batch.server.as_ref(), None, false),
            Action::Read(read) => (Some(&read.server), None, false),
            Action::Resources(listing) | Action::Prompts(listing) => (Some(&listing.server), None, false),
            Action::Tools { server } | Action::Describe { server, .. } => (Some(server), None, false),
            Action::Logs(logs) => (logs.server.as_ref(), None, false),
            Action::Audit(query) => (query.server.as_ref(), None, false),
            Action::Start(start) => (Some(&start.server), None, true),
            Action::Stop { server } | Action::Restart { server } => (Some(server), None, true),
            Action::Login { server, .. } | Action::Logout { server } => (Some(server), None, true),
            Action::Review(review) => (review.server.as_ref(), None, review.shows_held),
            Action::Approve(approve) => {
                approved_tools = approve.tools.join(" ");
                (Some(&approve.server), Some(&approved_tools).filter(|tools| !tools.is_empty()), true)
            }
            Action::Secret(command) => (None, command.name(), command.name().is_some()),
            Action::Token(command) => (None, command.name(), command.name().is_some()),
            Action::Index(_) | Action::Reload | Action::Shutdown => (None, None, true),
            Action::Doctor { .. }
            | Action::Skill(_)
            | Action::Run(None)
            | Action::Job(_)
            | Action::Answer { .. }
            | Action::Search(_)
            | Action::Whoami
            | Action::Servers
            | Action::Result(_)
            | Action::List
            | Action::Status
            | Action::Overview { .. } => (None, None, false),
        };
        Self {
            action: match action {
                Action::Secret(command) => command.into(),
                Action::Token(command) => command.into(),
                _ => action.into(),
            },
            server: server.map(|name| text::printable_name(name)),
            tool: tool.map(|name| text::printable_name(name)),
            is_always_recorded,
        }
    }

    /// Records an error that no call's observer has recorded, if it is a refusal or kept a tool from being called.
    pub fn record_error(&self, context: &CallContext, code: Code, began: Instant) {
        let refusal = refusal_for(code);
        if let Some(refusal) = refusal {
            context.deps.shared.metrics.refused(refusal);
        }
        if self.is_always_recorded || refusal.is_some() || self.tool.is_some() {
            self.write_line(context, code.into(), began);
        }
    }

    fn write_line(&self, context: &CallContext, outcome: &'static str, began: Instant) {
        let mut entry = Entry {
            server: self.server.clone(),
            tool: self.tool.clone(),
            outcome,
            duration: began.elapsed(),
            ..audit_entry(&context.caller, self.action)
        };
        if let Some(chosen) = &*context.history.chosen_session.borrow() {
            entry.server = Some(chosen.name.clone());
            entry.instance.clone_from(&chosen.tenant.instance);
            entry.acting_for = match &chosen.tenant.caller {
                caller if caller.as_deref() == context.caller.principal.guest_name() => None,
                None if !chosen.has_one_session() => Some(Principal::owner().name),
                caller => caller.clone(),
            };
        }
        context.deps.shared.audit.record(entry);
    }
}

/// Records an action when it is dropped, so that an action whose caller hung up is recorded too.
pub struct ActionObserver<'a> {
    context: &'a CallContext,
    subject: &'a AuditSubject,
    began: Instant,
    /// `None` until the action has ended.
    pub ending: Option<Result<(), Code>>,
}

impl<'a> ActionObserver<'a> {
    pub fn begin(context: &'a CallContext, subject: &'a AuditSubject) -> Self {
        Self { context, subject, began: Instant::now(), ending: None }
    }
}

impl Drop for ActionObserver<'_> {
    fn drop(&mut self) {
        match self.ending {
            Some(Err(code)) => self.subject.record_error(self.context, code, self.began),
            _ if !self.subject.is_always_recorded => {}
            Some(Ok(())) => self.subject.write_line(self.context, "ok", self.began),
            None => self.subject.write_line(self.context, "cancelled", self.began),
        }
    }
}

/// Limits the lines for requests whose sender is unknown. It holds the current second's start and its count.
#[derive(Default)]
pub struct AnonymousAuditLimiter(Cell<Option<(Instant, u32)>>);

impl AnonymousAuditLimiter {
    /// Records a request that was rejected before it became an action.
    pub fn record_rejection(
        &self,
        shared: &SessionDeps,
        frontend: Frontend,
        caller: Option<&Principal>,
        refusal: Refusal,
    ) {
        shared.metrics.refused(refusal);
        if caller.is_none() && !self.admits(Instant::now()) {
            return shared.audit.skip();
        }
        shared.audit.record(Entry {
            caller: caller.map(Principal::unique_name),
            caller_kind: caller.map(Principal::kind),
            door: frontend.into(),
            action: "request",
            outcome: refusal.into(),
            ..Entry::default()
        });
    }

    fn admits(&self, now: Instant) -> bool {
        let current = self.0.get().filter(|(start, _)| now - *start < Duration::from_secs(1));
        let (start, count) = current.unwrap_or((now, 0));
        self.0.set(Some((start, count.saturating_add(1))));
        count < ANONYMOUS_LINES_PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anonymous_lines_are_limited_in_each_second() {
        let (limiter, start) = (AnonymousAuditLimiter::default(), Instant::now());
        for now in [start, start + Duration::from_secs(1)] {
            assert_eq!((0..25).filter(|_| limiter.admits(now)).count(), 10);
        }
    }
}
