//! The `whoami` action.

use super::context::ActionContext;
use crate::api::{KnownBy, Response, data, pattern_list};
use crate::util::text;

pub fn whoami(context: &ActionContext) -> Response {
    let principal = context.principal();
    let caller = principal.unique_name();
    let mut name = text::printable_name(&principal.name);
    if caller != principal.name {
        name += &format!(" ({} in sessions and the audit log)", text::printable_name(&caller));
    }
    let text = format!(
        "Name: {name}\nRole: {}\nServers: {}\nTool limits: {}\nKnown by: {}",
        principal.role,
        principal.servers.as_deref().map_or("all".to_owned(), pattern_list),
        principal.tool_limits,
        describe(&principal.known_by)
    );
    let data = data::Whoami {
        name: principal.name.clone(),
        caller,
        role: principal.role,
        servers: principal.servers.clone(),
        tool_limits: principal.tool_limits.clone(),
        known_by: principal.known_by.clone(),
    };
    context.respond(&data, text)
}

fn describe(known_by: &KnownBy) -> String {
    match known_by {
        KnownBy::User => "your Unix user".to_owned(),
        KnownBy::Group { group } => format!("your Unix user, in the group {}", text::printable_name(group)),
        KnownBy::Token { expires: None } => "a token that never expires".to_owned(),
        KnownBy::Token { expires: Some(time) } => format!("a token that expires {time}"),
        KnownBy::SettingsToken => "a token in the settings".to_owned(),
        KnownBy::OwnerToken => "the owner's token".to_owned(),
        KnownBy::Loopback => "the setting trust_loopback".to_owned(),
    }
}
