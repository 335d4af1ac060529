//! Refuses arguments that hold a shortened result. A tool would take it for the whole, and might overwrite a file
//! with it.

use std::sync::Arc;

use super::context::CallContext;
use super::request::Frontend;
use crate::api::{CallOptions, Code, Error};
use crate::render::note;
use crate::util::blocking;
use crate::util::json::JsonText;

pub(super) async fn refuse(
    context: &CallContext,
    options: &CallOptions,
    arguments: &Arc<JsonText>,
) -> Result<(), Error> {
    let searched = arguments.clone();
    if options.allow_excerpt
        || !blocking::if_large(arguments.size(), move || note::may_be_in(searched.as_str())).await
    {
        return Ok(());
    }
    let store = context.deps.results.of(context.caller.principal.guest_name());
    let arguments = arguments.clone();
    // A note that is out of place may be an example in a manual. Its id then names no result.
    let find = move || {
        let notes = note::find_in_json(arguments.as_str());
        notes.into_iter().find(|note| note.is_in_place || store.contains(&note.id))
    };
    let Some(note::FoundNote { id, .. }) = Box::pin(blocking::always(find)).await else { return Ok(()) };
    let advice = match context.caller.frontend {
        Frontend::Api => format!(
            "Get all of it with: mcp-on-demand result {id} --full\nTo send the excerpt on purpose, add --allow-excerpt."
        ),
        Frontend::Mcp => format!(
            "Read every page of it with the tool result, id \"{id}\". \
             To send the excerpt on purpose, set flags to --allow-excerpt."
        ),
    };
    Err(Code::BadRequest.error(format!(
        "An argument holds only an excerpt of result {id}, so the call was not sent. {advice}"
    )))
}
