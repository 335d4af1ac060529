//! Turns the pipeline's errors into messages that say what to do next. Whatever is said here about repeating a call
//! derives from its [`Delivery`]; how to confirm, answer or read a result depends on the front end.

use std::time::Duration;

use crate::api::{Code, Delivery, Error, Question, Role, SandboxHint};
use crate::call::{CallContext, CallError, Frontend, Unanswered, UnansweredState};
use crate::render::signature;
use crate::schema::Schema;
use crate::util::{clock, text};

const MAX_QUESTION_LENGTH: usize = 2000;
const MAX_FORM_BYTES_FOR_SIGNATURE: usize = 64 * 1024;
const MAX_FORM_LENGTH: usize = 4000;

/// Who reads an error.
#[derive(Clone, Copy)]
pub struct Audience {
    frontend: Frontend,
    is_admin: bool,
    /// Whether servers get their variables from the host that sent the request. A host on HTTP supplies none.
    has_variables_from_host: bool,
    answer_timeout: Duration,
}

/// Where a call stood among others when it failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Alone,
    /// This many calls of a batch or workflow had finished. A step with `forEach` makes several.
    After(usize),
}

impl Audience {
    pub fn of(context: &CallContext) -> Self {
        Self {
            frontend: context.caller.frontend,
            is_admin: context.caller.principal.role >= Role::Admin,
            has_variables_from_host: context.caller.frontend == Frontend::Mcp && context.caller.env.is_some(),
            answer_timeout: context.settings.answer_timeout.0,
        }
    }

    /// Completes the message of an error. Call it once for each error.
    pub fn explain(self, error: impl Into<CallError>, position: Position) -> Error {
        let error = error.into();
        let (code, delivery) = (error.code(), error.delivery());
        let mut calls_run = if let Position::After(count) = position { count } else { 0 };
        let mut is_open = false;
        let mut error = match error {
            CallError::Other(error) => error,
            CallError::Unconfirmed { server, tool, could_ask } => {
                code.error(self.unconfirmed(&server, &tool, could_ask))
            }
            CallError::Unanswered(unanswered) => {
                is_open = matches!(unanswered.state, UnansweredState::Open { .. });
                let error = code.error(self.unanswered(&unanswered));
                Error { question: Some(Box::new(unanswered.question)), ..error }
            }
            CallError::NoLongerOpen { calls_run: earlier, result_id, was_continued, .. } => {
                calls_run = earlier;
                self.no_longer_open(code, result_id.as_deref(), was_continued)
            }
        };
        // The stderr of a shared session may hold what other callers did.
        if let Some(evidence) = error.evidence.as_mut().filter(|it| it.is_stderr_shared && !self.is_admin) {
            evidence.stderr.clear();
        }
        if let Some(evidence) = &mut error.evidence {
            evidence.hints.extend(SandboxHint::render(&evidence.sandbox_hints, self.is_admin));
        }

        if let Some(hint) = self.how_to_forward_variable(&error) {
            error = error.with_hint(hint);
        }

        let calls = text::count(calls_run, "call");
        let advice = match (is_open, calls_run, delivery) {
            (true, 0, _) => String::new(),
            (true, ..) => format!("The {calls} before it will not run again."),
            (_, 0, Delivery::NotSent) if position != Position::Alone && !error.is_temporary => {
                "Nothing ran.".to_owned()
            }
            // A server's own error says best what it did, and often means that it refused the arguments.
            (_, 0, _) if error.rpc_error.is_some() => String::new(),
            (_, 0, _) => delivery.advice(error.is_temporary).to_owned(),
            (.., Delivery::NotSent) => {
                format!("{calls} ran already and must not be repeated; no other call was sent.")
            }
            _ => format!("{} {calls} before it ran already.", delivery.advice(false)),
        };
        let earlier = if calls_run > 0 { Delivery::Ran } else { Delivery::NotSent };
        error.with_delivery(delivery.and(earlier)).with_own_advice(&advice)
    }

    /// Says how to read a stored result, as the end of a sentence.
    pub fn how_to_read(self, id: &str) -> String {
        match self.frontend {
            Frontend::Mcp => format!("read or filter it with the tool result, id \"{id}\"."),
            Frontend::Api => format!("read or filter it with: mcp-on-demand result {id} --jq FILTER"),
        }
    }

    /// Says how to forward a variable, if `error` lacks one that the caller's host may have withheld.
    pub fn how_to_forward_variable(self, error: &Error) -> Option<String> {
        let name = text::printable_name(error.evidence.as_ref()?.unset_variable.as_deref()?);
        self.has_variables_from_host.then(|| {
            format!(
                "The host may withhold {name} from its MCP servers. Have the user run `mcp-on-demand secret set {name}` \
                 and write ${{secret:{name}}} in the server's entry. Or forward the variable: run \
                 `mcp-on-demand connect HOST` again, or name it in the host's entry for mcp-on-demand \
                 (env_vars in Codex, env elsewhere), and then restart the host."
            )
        })
    }

    fn unconfirmed(self, server: &str, tool: &str, could_ask: bool) -> String {
        let remedy = match (self.frontend, could_ask) {
            (_, true) => "Nobody answered; the user has to be there to confirm it",
            (Frontend::Mcp, false) => "This host cannot ask its user; have them run it from a terminal",
            (Frontend::Api, false) => "Ask the user, and if they agree add --confirm",
        };
        let (tool, server) = (text::printable_name(tool), text::printable_name(server));
        format!("{tool} of {server} needs the user's confirmation, and was not called. {remedy}.")
    }

    fn unanswered(self, Unanswered { question, state, .. }: &Unanswered) -> String {
        let details = match &question.url {
            Some(url) => format!("\nHave the user open: {url}"),
            None if has_fields(question) => format!("\n{}", show_form(question)),
            None => String::new(),
        };
        let status = match state {
            UnansweredState::Open { problem, has_earlier_answers } => {
                let problem = problem.as_ref().map(|problem| format!("{problem} ")).unwrap_or_default();
                problem + &self.how_to_answer(question, *has_earlier_answers)
            }
            UnansweredState::TimedOut(timeout) => {
                format!("No answer came within {} (the setting answer_timeout).", clock::show(*timeout))
            }
            UnansweredState::ClientFailed => "Nobody answered.".to_owned(),
            UnansweredState::CannotStayOpen => {
                "The question was cancelled, because the same call or too many others wait for an answer."
                    .to_owned()
            }
        };
        let message = format!(
            "{} asks: {}{}\n{status}",
            text::printable_name(&question.mcp_name),
            text::truncate(&question.message, MAX_QUESTION_LENGTH),
            text::truncate(&details, MAX_FORM_LENGTH),
        );
        text::strip_controls(&message).into_owned()
    }

    fn how_to_answer(self, question: &Question, has_earlier_answers: bool) -> String {
        let order = if has_earlier_answers { ", after the answers to its earlier questions" } else { "" };
        let remedy = match self.frontend {
            Frontend::Mcp => {
                r#"Ask the user, then call it again with the same server, tool and args, and answers: ["KEY=VALUE", …], ["accept"] or ["decline"]"#
            }
            Frontend::Api if has_fields(question) => {
                "Run the command again with --answer KEY=VALUE (once for each field) or --answer decline"
            }
            Frontend::Api => "Run the command again with --answer accept or --answer decline",
        };
        format!(
            "{remedy}{order}. That continues this call, which waits for {}.",
            clock::show(self.answer_timeout)
        )
    }

    fn no_longer_open(self, code: Code, result_id: Option<&str>, was_continued: bool) -> Error {
        let error = code.error(if was_continued {
            "The call that asked is no longer open. An earlier request continued it, so an answer may have reached it."
        } else {
            "The call that asked is no longer open, so the answer was not sent."
        });
        match result_id {
            Some(id) => {
                error.with_hint(format!("The call's result so far was stored; {}", self.how_to_read(id)))
            }
            None => error,
        }
    }
}

/// A form that is too large to make a signature of on the serving thread is shown as JSON.
fn show_form(question: &Question) -> String {
    match &question.requested_schema {
        Some(form) if form.size() > MAX_FORM_BYTES_FOR_SIGNATURE => form.as_str().to_owned(),
        _ => signature::fields(&question.form()),
    }
}

fn has_fields(question: &Question) -> bool {
    question.url.is_none() && !Schema::new(&question.form()).properties().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Evidence;

    const GUEST: Audience = Audience {
        frontend: Frontend::Api,
        is_admin: false,
        has_variables_from_host: false,
        answer_timeout: Duration::from_secs(1),
    };

    #[test]
    fn a_retry_is_advised_only_if_no_step_ran() {
        let explain = |position| GUEST.explain(Code::Busy.error("No room.").temporary(), position);
        for position in [Position::Alone, Position::After(0)] {
            assert_eq!(explain(position).exit_status(), 3);
            assert!(explain(position).message.contains("try again"));
        }
        let late = explain(Position::After(2));
        assert_eq!((late.code, late.delivery, late.exit_status()), (Code::Busy, Delivery::Ran, 1));
        assert!(!late.message.contains("try again"), "{late}");
    }

    #[test]
    fn only_an_admin_sees_the_stderr_of_a_shared_session() {
        let evidence =
            Evidence { stderr: "secret".to_owned(), is_stderr_shared: true, ..Evidence::default() };
        let error = Error { evidence: Some(Box::new(evidence)), ..Code::StartFailed.error("It crashed.") };
        let shows_stderr =
            |audience: Audience| audience.explain(error.clone(), Position::Alone).message.contains("secret");
        assert!(shows_stderr(Audience { is_admin: true, ..GUEST }) && !shows_stderr(GUEST));
    }
}
