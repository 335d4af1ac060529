//! The `token` action. Each change reads and writes the token file in one turn on it, so two requests at once cannot
//! lose each other's change.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::context::{ActionContext, lines_or};
use super::secrets;
use crate::api::{Code, Error, Principal, Response, TokenCommand, ToolLimits, data, pattern_list};
use crate::config::grants::{self, Token};
use crate::config::{Home, caller_policy};
use crate::util::{blocking, clock, text};

const TOKEN_PREFIX: &str = "modc1_";

pub async fn token(context: &ActionContext, command: TokenCommand) -> Result<Response, Error> {
    match command {
        TokenCommand::List => Ok(list(context, with_tokens(context, |_, tokens| Ok(tokens)).await?)),
        TokenCommand::Create { caller, lifetime } => {
            check_limits(context, &caller.tool_limits)?;
            let holder = caller.clone();
            let created =
                with_tokens(context, move |home, tokens| create(home, tokens, caller, lifetime)).await?;
            // An expired token leaves its secrets behind. Nobody has the new token until they are gone.
            if delete_secrets(context, holder).await? {
                context
                    .add_notice(format!("The secrets of the earlier token {} were deleted.", created.name));
            }
            Ok(context.respond(&created, created.token.clone()))
        }
        TokenCommand::Revoke { name } => {
            let mut message = format!("Revoked the token of {name}");
            let holder = with_tokens(context, move |home, tokens| revoke(home, tokens, &name)).await?;
            match delete_secrets(context, holder).await {
                Ok(true) => message += ", and deleted its secrets",
                Ok(false) => {}
                Err(error) => context.add_notice(error.message),
            }
            Ok(context.respond_with_message(message))
        }
    }
}

/// A pattern for an unknown server gets only a notice, since that server may be added later.
fn check_limits(context: &ActionContext, limits: &ToolLimits) -> Result<(), Error> {
    caller_policy::check(limits)
        .map_err(|cause| Code::BadRequest.error(format!("No token was made: {cause}.")))?;
    for pattern in caller_policy::patterns_without_server(limits, &context.call.deps.server_names()) {
        context.add_notice(format!(
            "The tool pattern {} names no configured server.",
            text::printable_name(pattern)
        ));
    }
    Ok(())
}

/// Deletes the secrets of a token's holder, and returns whether there were any.
async fn delete_secrets(context: &ActionContext, holder: Principal) -> Result<bool, Error> {
    if context.settings().callers.iter().any(|grant| grant.name.as_ref() == Some(&holder.name)) {
        context.add_notice(format!(
            "settings.toml also has a token named {}. Tokens of one name are one caller, whose secrets were kept.",
            holder.name
        ));
        return Ok(false);
    }
    // A Unix user of the same name is another caller, and keeps theirs.
    let holder = context.daemon.caller_names.distinguish(Rc::new(holder), &context.settings().callers).await;
    match holder.guest_name() {
        Some(caller) => secrets::delete_all(context, caller).await,
        None => Ok(false),
    }
}

/// Runs `work` on the stored tokens, off the serving thread.
async fn with_tokens<T: Send + 'static>(
    context: &ActionContext,
    work: impl FnOnce(&Home, Vec<Token>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let home = context.daemon.home.clone();
    let path = home.tokens();
    blocking::on_disk(&path, move || work(&home, grants::load_tokens(&home)?)).await.unwrap_or_else(|| {
        let message =
            format!("The disk of {} does not answer. Check it, and then list the tokens.", path.display());
        Err(Code::Timeout.error(message))
    })
}

fn list(context: &ActionContext, tokens: Vec<Token>) -> Response {
    let text = lines_or(tokens.iter().map(describe), "No tokens");
    let summarize = |token: Token| data::TokenSummary {
        principal: token.caller,
        created: token.created,
        expires: token.expires,
    };
    context.respond(&data::Tokens { tokens: tokens.into_iter().map(summarize).collect() }, text)
}

fn create(
    home: &Home,
    mut tokens: Vec<Token>,
    principal: Principal,
    lifetime: Option<Duration>,
) -> Result<data::TokenCreated, Error> {
    let name = principal.name.clone();
    if name == Principal::owner().name {
        return Err(Code::BadRequest.error("The name owner is the daemon's own user's. Choose another."));
    }
    tokens.retain(|token| token.caller.name != name || !token.has_expired());
    if tokens.iter().any(|token| token.caller.name == name) {
        return Err(Code::BadRequest
            .error(format!("{name} has a token already. Revoke it first, or choose another name.")));
    }
    let secret = grants::new_secret(TOKEN_PREFIX).map_err(|cause| {
        Code::Unavailable.error(format!("The system cannot make random numbers: {cause}."))
    })?;
    let now = SystemTime::now();
    let expires = lifetime.map(|lifetime| clock::format_rfc3339(now + lifetime));
    let sha256 = Token::hash(&secret);
    tokens.push(Token {
        caller: principal,
        sha256,
        created: clock::format_rfc3339(now),
        expires: expires.clone(),
    });
    grants::save_tokens(home, tokens)?;
    Ok(data::TokenCreated { name, token: secret, expires })
}

fn revoke(home: &Home, mut tokens: Vec<Token>, name: &str) -> Result<Principal, Error> {
    let Some(index) = tokens.iter().position(|token| token.caller.name == name) else {
        let others = text::suggest_or_list(name, tokens.iter().map(|token| token.caller.name.as_str()));
        return Err(
            Code::BadRequest.error(format!("There is no token {}. {others}", text::printable_name(name)))
        );
    };
    let revoked = tokens.remove(index);
    grants::save_tokens(home, tokens)?;
    Ok(revoked.caller)
}

fn describe(token: &Token) -> String {
    let Principal { name, role, servers, tool_limits, .. } = &token.caller;
    let servers = servers.as_deref().map_or("all servers".to_owned(), pattern_list);
    let limits = if tool_limits.is_empty() { String::new() } else { format!("; {tool_limits}") };
    let verb = if token.has_expired() { "expired" } else { "expires" };
    let expiry = token.expires.as_ref().map(|time| format!(", {verb} {time}")).unwrap_or_default();
    format!("{name} ({role}) {servers}{limits}{expiry}")
}
