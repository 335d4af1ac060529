//! Refuses arguments that hold a shortened result. A tool would take it for the whole, and might overwrite a file
//! with it.

use std::sync::Arc;

use super::context::CallContext;
use super::request::Frontend;
use crate::api::{CallOptions, Code, Error};
use crate::render::note;
use crate::render::served_pages::MIN_PAGE_BYTES;
use crate::util::blocking;
use crate::util::json::JsonText;

pub(super) async fn refuse(
    context: &CallContext,
    options: &CallOptions,
    arguments: &Arc<JsonText>,
) -> Result<(), Error> {
    if options.allow_excerpt {
        return Ok(());
    }
    let may_be_excerpt = arguments.size() >= MIN_PAGE_BYTES || note::may_be_in(arguments.as_str());
    if !may_be_excerpt {
        return Ok(());
    }
    let Some(id) = Box::pin(find_excerpt(context, arguments)).await else { return Ok(()) };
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

/// Returns the id of the result of which `arguments` hold an excerpt or a page.
async fn find_excerpt(context: &CallContext, arguments: &Arc<JsonText>) -> Option<String> {
    let store = context.deps.results.of(context.caller.principal.guest_name());
    let (pages, json) = (store.clone(), arguments.clone());
    let scan = move || (pages.find_page_in(json.as_str()), note::may_be_in(json.as_str()));
    let (page_of, may_have_note) = blocking::if_large(arguments.size(), scan).await;
    if page_of.is_some() || !may_have_note {
        return page_of;
    }
    let json = arguments.clone();
    // A note that is out of place may be an example in a manual. Its id then names no result.
    let find_note = move || {
        let notes = note::find_in_json(json.as_str());
        notes.into_iter().find(|note| note.is_in_place || store.contains(&note.id))
    };
    Some(blocking::always(find_note).await?.id)
}
