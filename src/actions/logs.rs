//! The `logs` action.

use tokio::sync::mpsc;

use super::context::{ActionContext, lines_or};
use super::session_choice;
use crate::api::{Code, Error, Event, LogRecord, Logs, Response, data};

const FOLLOWER_QUEUE: usize = 1024;

pub async fn logs(context: &ActionContext, request: Logs) -> Result<Response, Error> {
    let log_name = match &request.server {
        Some(name) => Some(log_name(context, name).await?),
        None => None,
    };
    let (follower, later_lines) = mpsc::channel(FOLLOWER_QUEUE);
    let tail =
        context.shared().logs.tail(log_name.as_deref(), request.limit, request.follow.then_some(follower));
    let Some(mut lines) = tail.await else {
        return Err(Code::Unavailable
            .error("The log files did not answer in time. Check the disk of the state folder."));
    };
    if let Some(name) = request.server.as_ref().filter(|_| lines.is_empty()) {
        // An empty log may mean a misspelt name.
        context.call.resolve(name)?;
    }

    let peer = context.call.client.peer();
    if let Some(events) = peer.event_stream().filter(|_| request.follow) {
        let following = follow(events, std::mem::take(&mut lines), later_lines);
        context.daemon.shutdown.run_until_cancelled(following).await;
    }
    let text = lines_or(&lines, "");
    Ok(context.respond(&data::LogLines { lines }, text))
}

async fn log_name(context: &ActionContext, name: &str) -> Result<String, Error> {
    Ok(match session_choice::find_to_operate(context, name).await? {
        Some(server) => server.log_name(),
        None if context.call.caller.tenant().caller.is_some() => context.call.resolve(name)?.log_name(),
        // A removed server's log can still be read, unless the name has the `@` of a project's server.
        None => name.replace('@', " "),
    })
}

/// Returns when the caller has gone.
async fn follow(
    events: &mpsc::Sender<Event>,
    first: Vec<LogRecord>,
    mut later: mpsc::Receiver<LogRecord>,
) -> Option<()> {
    for record in first {
        events.send(Event::Log(record)).await.ok()?;
    }
    loop {
        events.send(Event::Log(later.recv().await?)).await.ok()?;
    }
}
