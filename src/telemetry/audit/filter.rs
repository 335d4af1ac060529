//! Decides which lines of the audit log a caller gets: those that they may see, and that their query selects.

use jiff::Timestamp;

use crate::api::Principal;
use crate::api::audit::{AuditLine, AuditQuery};
use crate::config::without_project_suffix;

pub struct Filter {
    pub principal: Principal,
    pub query: AuditQuery,
    pub instance: Option<String>,
}

impl Filter {
    pub fn accepts(&self, line: &AuditLine, time: Timestamp) -> bool {
        let query = &self.query;
        let is_of_server = |wanted: &str| {
            line.server
                .as_deref()
                .is_some_and(|server| server == wanted || without_project_suffix(server) == wanted)
        };
        may_see(&self.principal, line)
            && (query.caller.is_none() || query.caller == line.caller)
            && (self.instance.is_none() || self.instance == line.instance)
            && query.server.as_deref().is_none_or(is_of_server)
            && query.selects_outcome(&line.outcome)
            && query.since.is_none_or(|since| time >= since)
            && query.until.is_none_or(|until| time <= until)
    }
}

/// An admin who is limited to some servers sees other callers' lines only for those servers. One who is limited to
/// some tools sees none, because those lines would name other tools.
fn may_see(principal: &Principal, line: &AuditLine) -> bool {
    let is_within_reach = || match &line.server {
        Some(server) => principal.may_use(without_project_suffix(server)),
        None => principal.may_use_all_servers(),
    };
    (principal.is_admin_of_all_tools() && is_within_reach()) || is_own_line(principal, line)
}

/// Whether `principal` is the caller that `line` records. A line without a kind, as the first release wrote them,
/// belongs to whoever holds its name now.
fn is_own_line(principal: &Principal, line: &AuditLine) -> bool {
    let Some(caller) = line.caller.as_deref() else { return false };
    // A sandbox's denial names the guest as their session does.
    if line.door == "sandbox" {
        return principal.guest_name() == Some(caller);
    }
    caller == principal.unique_name() && line.caller_kind.is_none_or(|kind| kind == principal.kind())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Role;

    fn line(caller: &str, kind: Option<&str>, door: &str) -> AuditLine {
        let line = json!({
            "version": 1, "time": "", "caller": caller, "callerKind": kind, "door": door,
            "action": "call", "outcome": "ok", "durationMs": 0,
        });
        AuditLine::parse(&line.to_string()).unwrap()
    }

    #[test]
    fn a_token_does_not_see_the_lines_of_a_user_of_the_same_name() {
        let token = Principal::new("guest".to_owned(), Role::Caller, None);
        let lines = [
            line("guest", None, "api"),
            line("guest", None, "sandbox"),
            line("guest", Some("user"), "api"),
            line("token:guest", Some("token"), "api"),
        ];
        assert_eq!(lines.each_ref().map(|line| may_see(&token, line)), [true, true, false, false]);
        let token = token.with_qualified_name();
        assert_eq!(lines.each_ref().map(|line| may_see(&token, line)), [false, false, false, true]);
    }

    #[test]
    fn a_guest_named_owner_does_not_see_the_owners_lines() {
        let guest = Principal::new("owner".to_owned(), Role::Caller, None);
        assert!(!may_see(&guest, &line("owner", None, "api")));
        assert!(may_see(&guest, &line("token:owner", Some("token"), "api")));
    }
}
