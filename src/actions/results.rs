//! The `result` action, which reads part of a stored result.

use super::context::ActionContext;
use super::selection;
use crate::api::{Code, Error, Excerpt, Response, data};
use crate::render::excerpt;
use crate::util::{blocking, text};

pub async fn result(context: &ActionContext, wanted: Excerpt) -> Result<Response, Error> {
    wanted.lines.check()?;
    let (store, id) = (context.results(), wanted.id.clone());
    let Some(mut stored) = blocking::always(move || store.get(&id)).await else {
        return Err(not_found(context, &wanted.id).await);
    };
    if let Some(filter) = &wanted.jq {
        stored = selection::apply_filter(context, filter, &stored).await?;
    }
    let selected = selection::choose_lines(context, stored.text, &wanted.lines).await?;

    let budget = if wanted.full { usize::MAX } else { context.settings().result_budget.bytes() };
    let (page, store, id) = (wanted.page.get(), context.results(), wanted.id);
    let (text, pages) = blocking::if_large(selected.text.len(), move || {
        let all_pages = excerpt::pages(&selected.text, budget);
        let text = all_pages.get(page - 1).copied().unwrap_or_default();
        if all_pages.len() > 1 {
            store.record_page(&id, text);
        }
        (text.to_owned(), all_pages.len())
    })
    .await;
    if page > pages.max(1) {
        return Err(Code::BadRequest.error(format!("There is no page {page}. The last is {pages}.")));
    }
    // The page number goes in a notice, so that the pages printed one after another are exactly the text.
    let notice = match pages {
        0 => Some(selected.summary),
        1 => None,
        _ if context.is_for_host() => Some(format!("Page {page} of {pages}.")),
        _ if page == pages => Some(format!("Page {page} of {pages}. For all pages, use --full.")),
        _ => Some(format!("Page {page} of {pages}. For the next, add --page {}; for all, --full.", page + 1)),
    };
    context.call.history.add_notices(notice);
    context.shared().savings.result(&stored.server, String::new(), Vec::new(), &text);
    Ok(Response {
        text: Some(text),
        source: Some(stored.server),
        ..Response::of(&data::Page { page, pages })
    })
}

/// A model easily takes the id of a job for that of a result.
async fn not_found(context: &ActionContext, id: &str) -> Error {
    if context.daemon.jobs.record(id, context.principal().guest_name()).await.is_none() {
        return Code::FileError.error(format!(
            "There is no result {}; it may have expired. Repeat its call only if that has no effects.",
            text::printable_name(id)
        ));
    }
    let command = if context.is_for_host() {
        "the tool job".to_owned()
    } else {
        format!("mcp-on-demand job wait {id}")
    };
    Code::BadRequest.error(format!("{id} is a job. Do not call it again; get its result with {command}"))
}
