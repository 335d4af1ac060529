//! The one table of what each role may do.

use crate::api::{Action, Code, Error, JobCommand, Logs, Principal, Role, Shaping};
use crate::config::{Scope, Server};
use crate::util::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    View,
    CallTools,
    ReadResults,
    UseResourcesAndPrompts,
    Subscribe,
    OperateSessions,
    LogIn,
    ManageOwnSecrets,
    ReadServerLog,
    ReadDaemonLog,
    ReadOwnAuditLines,
    ReadOthersAuditLines,
    RunDoctor,
    ApproveChanges,
    ManageSearch,
    ManageTokens,
    Reload,
    ShutDown,
    ActForOthers,
}

impl Permission {
    /// The least role that has this permission, and the words that follow "may not" in a refusal.
    fn requirement(self) -> (Role, &'static str) {
        match self {
            Self::View => (Role::Viewer, "view servers"),
            Self::CallTools => (Role::Caller, "call tools"),
            Self::ReadResults => (Role::Caller, "read results"),
            Self::UseResourcesAndPrompts => (Role::Caller, "use resources or prompts"),
            Self::Subscribe => (Role::Caller, "listen to a server"),
            Self::OperateSessions => (Role::Caller, "start or stop servers"),
            Self::LogIn => (Role::Caller, "log in or out"),
            Self::ManageOwnSecrets => (Role::Caller, "keep secrets"),
            Self::ReadServerLog => (Role::Caller, "read logs"),
            Self::ReadDaemonLog => (Role::Admin, "read the daemon's log"),
            Self::ReadOwnAuditLines => (Role::Viewer, "read the audit log"),
            Self::ReadOthersAuditLines => (Role::Admin, "read another caller's lines of the audit log"),
            Self::RunDoctor => (Role::Admin, "run doctor"),
            Self::ApproveChanges => (Role::Admin, "review or approve changed definitions"),
            Self::ManageSearch => (Role::Admin, "turn search by meaning on or off"),
            Self::ManageTokens => (Role::Admin, "manage tokens"),
            Self::Reload => (Role::Admin, "reload the settings"),
            Self::ShutDown => (Role::Admin, "shut the daemon down"),
            Self::ActForOthers => (Role::Admin, "act for another caller"),
        }
    }

    fn affects_every_server(self) -> bool {
        matches!(
            self,
            Self::ReadDaemonLog | Self::ManageSearch | Self::ManageTokens | Self::Reload | Self::ShutDown
        )
    }

    /// Whether the permission would show a caller the tools beyond their limits, or let them grant those.
    fn needs_every_tool(self) -> bool {
        self.affects_every_server()
            || matches!(self, Self::RunDoctor | Self::ApproveChanges | Self::ReadOthersAuditLines)
    }

    fn needed_for(action: &Action) -> Self {
        match action {
            Action::Servers
            | Action::Tools { .. }
            | Action::Describe { .. }
            | Action::Search(_)
            | Action::Skill(_)
            | Action::Whoami
            | Action::List
            | Action::Status
            | Action::Overview { .. }
            | Action::Run(None) => Self::View,
            Action::Call(_) | Action::Batch(_) | Action::Run(Some(_)) | Action::Answer { .. } => {
                Self::CallTools
            }
            Action::Job(_) | Action::Result(_) => Self::ReadResults,
            Action::Resources(_) | Action::Read(_) | Action::Prompts(_) | Action::Prompt(_) => {
                Self::UseResourcesAndPrompts
            }
            Action::Start(_) | Action::Stop { .. } | Action::Restart { .. } => Self::OperateSessions,
            Action::Login { .. } | Action::Logout { .. } => Self::LogIn,
            Action::Secret(_) => Self::ManageOwnSecrets,
            Action::Logs(Logs { server: Some(_), .. }) => Self::ReadServerLog,
            Action::Logs(Logs { server: None, .. }) => Self::ReadDaemonLog,
            Action::Audit(_) => Self::ReadOwnAuditLines,
            Action::Doctor { .. } => Self::RunDoctor,
            Action::Review(_) | Action::Approve(_) => Self::ApproveChanges,
            Action::Index(_) => Self::ManageSearch,
            Action::Token(_) => Self::ManageTokens,
            Action::Reload => Self::Reload,
            Action::Shutdown => Self::ShutDown,
        }
    }
}

pub fn authorize(principal: &Principal, permission: Permission) -> Result<(), Error> {
    let (role, activity) = permission.requirement();
    require_role(principal, role, activity)?;
    if permission.affects_every_server() && !principal.may_use_all_servers() {
        return Err(principal.refusal(&format!("{activity} while limited to some servers")));
    }
    if permission.needs_every_tool() && !principal.tool_limits.is_empty() {
        return Err(principal.refusal(&format!("{activity} while limited to some tools")));
    }
    Ok(())
}

/// `acting_for` names the caller whose session an admin wants to operate.
pub fn authorize_action(
    principal: &Principal,
    acting_for: Option<&str>,
    action: &Action,
) -> Result<(), Error> {
    authorize(principal, Permission::needed_for(action))?;
    if let Action::Audit(query) = action
        && query.caller.as_ref().is_some_and(|caller| *caller != principal.unique_name())
    {
        authorize(principal, Permission::ReadOthersAuditLines)?;
    }
    let saves_a_file = shaping_of(action).is_some_and(|shaping| shaping.save.is_some());
    if saves_a_file && principal.guest_name().is_some() {
        return Err(Code::Denied.error(
            "The daemon writes files only for its owner. Leave out save, and write the reply yourself.",
        ));
    }
    match (acting_for, action) {
        (None, _) => Ok(()),
        (Some(_), Action::Start(_) | Action::Stop { .. } | Action::Restart { .. } | Action::Logs(_)) => {
            authorize(principal, Permission::ActForOthers)
        }
        (Some(_), _) => {
            Err(Code::Denied.error("Only start, stop, restart and logs can be done for another caller."))
        }
    }
}

/// Stopping a shared session or reading its log affects other callers, so only an admin may.
pub fn authorize_operating(principal: &Principal, server: &Server) -> Result<(), Error> {
    let role = if server.tenant.caller.is_some() { Role::Caller } else { Role::Admin };
    require_role(principal, role, &format!("operate {}, which is shared", text::printable_name(&server.name)))
}

pub fn authorize_login(principal: &Principal, server: &Server) -> Result<(), Error> {
    let role = if server.scope == Scope::Shared { Role::Admin } else { Role::Caller };
    require_role(
        principal,
        role,
        &format!("change the login of {}, which is shared", text::printable_name(&server.name)),
    )
}

fn require_role(principal: &Principal, role: Role, activity: &str) -> Result<(), Error> {
    if principal.role >= role { Ok(()) } else { Err(principal.refusal(activity)) }
}

fn shaping_of(action: &Action) -> Option<&Shaping> {
    match action {
        Action::Call(call) | Action::Run(Some(call)) | Action::Prompt(call) => Some(&call.shaping),
        Action::Read(read) => Some(&read.shaping),
        Action::Job(JobCommand::Wait { shaping, .. } | JobCommand::Result { shaping, .. }) => Some(shaping),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn principal(role: Role, servers: Option<&str>) -> Principal {
        Principal::new("p".to_owned(), role, servers.map(|glob| vec![glob.to_owned()]))
    }

    #[test]
    fn each_role_adds_to_the_one_below_it() {
        let granted = |role| {
            [Permission::View, Permission::CallTools, Permission::ShutDown]
                .map(|permission| authorize(&principal(role, None), permission).is_ok())
        };
        assert_eq!(granted(Role::Viewer), [true, false, false]);
        assert_eq!(granted(Role::Caller), [true, true, false]);
        assert_eq!(granted(Role::Admin), [true, true, true]);
    }

    #[test]
    fn an_admin_of_some_servers_may_not_affect_all() {
        let admin = principal(Role::Admin, Some("docs"));
        assert_eq!(authorize(&admin, Permission::ShutDown).unwrap_err().code, Code::Denied);
        assert_eq!(authorize(&admin, Permission::RunDoctor), Ok(()));
    }

    #[test]
    fn only_an_admin_acts_for_another_caller_and_only_on_sessions() {
        let stop = Action::Stop { server: "s".to_owned() };
        assert_eq!(authorize_action(&principal(Role::Admin, None), Some("other"), &stop), Ok(()));
        assert!(authorize_action(&principal(Role::Caller, None), Some("other"), &stop).is_err());
        assert!(authorize_action(&principal(Role::Admin, None), Some("other"), &Action::List).is_err());
    }
}
