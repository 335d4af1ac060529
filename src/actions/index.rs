//! The action `index`, which turns search by meaning on or off.

use super::context::ActionContext;
use super::find;
use crate::api::{Error, IndexCommand, Response, data};
use crate::embeddings::Setup;
use crate::upstream::RequestNotification;
use crate::util::text;

pub async fn index(context: &ActionContext, command: IndexCommand) -> Result<Response, Error> {
    let embeddings = &context.daemon.embeddings;
    let IndexCommand::On { model } = command else {
        embeddings.turn_off().await?;
        let data = data::Indexed { model: None, tool_count: 0 };
        return Ok(context.respond(&data, "Search by meaning is off".to_owned()));
    };
    let (_, index) = find::searchable_tools(context).await?;
    let sink = context.call.client.peer().notification_sink();
    let report = |progress| sink(RequestNotification::Progress(progress));
    let setup = Setup { model, variables: context.call.launch_context.variables(), report: &report };
    let model = embeddings.turn_on(setup, &index).await?;

    let tool_count = index.tool_count();
    let text = format!("Search by meaning is on: {} indexed with {model}", text::count(tool_count, "tool"));
    Ok(context.respond(&data::Indexed { model: Some(model), tool_count }, text))
}
