//! Turns results into responses. For a model's context it makes them lean, and counts the tokens that this saved.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::context::ActionContext;
use super::last_results::{self, LastResult, LastResults, ResultKey};
use super::selection::{self, Baseline};
use crate::api::{Delivery, Error, Format, Response, Shaping};
use crate::call::{BatchResults, CallContext, CallOutcome, CallResult, StepResult};
use crate::render::flat::{self, FlatResult, MediaOptions};
use crate::render::note::Source;
use crate::render::store::{ResultStore, Stored};
use crate::render::{excerpt, shape};
use crate::util::json::JsonText;
use crate::util::{blocking, compute, text};

/// The name under which the tokens saved on a result of the server `name` are counted.
pub fn credited_server(context: &CallContext, name: &str) -> String {
    context.resolve(name).map_or_else(|_| name.to_owned(), |server| server.name.clone())
}

/// `server` yields the name to which saved tokens are credited. The result is remembered under `key`, for `--diff`.
pub async fn call_response(
    context: &ActionContext,
    server: impl FnOnce() -> String,
    key: Option<ResultKey>,
    CallOutcome { result, error, notices, .. }: CallOutcome<Error>,
    shaping: &Shaping,
) -> Response {
    context.call.history.add_notices(notices);
    let Some(result) = result else { return Response { error, ..Response::default() } };
    // With an error, the server went on without an answer. The filter and the file were meant for another result.
    let unfiltered = error.is_some().then(|| Shaping { full: shaping.full, ..Shaping::default() });
    let shaping = unfiltered.as_ref().unwrap_or(shaping);
    let key = key.filter(|_| error.is_none() && !result.is_error);
    let is_remembered = LastResults::has_room_for(result.json.size(), shaping.diff);
    let last_results = &context.daemon.last_results;
    let response = if context.format == Format::Text || shaping.implies_text() {
        let result = Arc::new(result);
        let diff_name = key.as_ref().filter(|_| shaping.diff).map(|key| key.name.clone());
        let last = key.and_then(|key| last_results.replace(key, is_remembered.then(|| result.clone())));
        Box::pin(async {
            let baseline = match diff_name {
                Some(name) => baseline(context, name, last, is_remembered).await,
                None => None,
            };
            lean_response(context, &server(), result, baseline, shaping).await
        })
        .await
    } else {
        if let Some(key) = key {
            last_results.replace(key, is_remembered.then(|| Arc::new(result.clone())));
        }
        whole_response(result)
    };
    Response { error: error.or(response.error), ..response }
}

/// Prepares the last result of the tool `name` for a comparison, or tells the caller why there will be none.
async fn baseline(
    context: &ActionContext,
    name: String,
    last: Option<LastResult>,
    is_comparable: bool,
) -> Option<Baseline> {
    if !is_comparable {
        let limit = last_results::MAX_RESULT;
        context.add_notice(format!("A result of over {limit} is not compared, so this is not a diff."));
        return None;
    }
    let Some(LastResult { result, received }) = last else {
        let name = text::printable_name(&name);
        context.add_notice(format!("No earlier result of {name} is remembered, so this is not a diff."));
        return None;
    };
    // With these options, the earlier result's media are not written to files a second time.
    let (store, options) =
        (context.results(), MediaOptions { reads_our_files: false, ..media_options(context) });
    let flat =
        blocking::always(move || flat::flatten(String::new(), &result.json, &store, None, options)).await;
    Some(Baseline { stored: flat.ok()?.stored, name, age: received.elapsed() })
}

fn whole_response(result: CallResult) -> Response {
    Response { result: Some(result.json), signature: result.signature, ..Response::default() }
}

pub async fn lean_response(
    context: &ActionContext,
    server: &str,
    result: Arc<CallResult>,
    baseline: Option<Baseline>,
    shaping: &Shaping,
) -> Response {
    let save_to = shaping.save.as_ref().map(|path| context.call.launch_context.directory().join(path));
    let mut flat = match flatten(context, server, &result, save_to.clone()).await {
        Ok(flat) => flat,
        Err(cause) => {
            mention_unsaved_media(context, &cause);
            return whole_response(Arc::unwrap_or_clone(result));
        }
    };
    if shaping.selects() && !result.is_error {
        match Box::pin(selection::select(context, flat.stored, baseline, shaping)).await {
            Ok(selected) => flat.stored = selected,
            Err(error) => return error.into(),
        }
    }
    if let Some(path) = save_to.filter(|_| flat.media.is_empty() && !result.is_error) {
        let text = std::mem::take(&mut flat.stored.text);
        let save = move || match flat::save(&path, 0, "txt", text.as_bytes()) {
            Ok(written) => (written.display().to_string(), None),
            Err(cause) => (text, Some(cause)),
        };
        (flat.stored.text, flat.unsaved) = blocking::always(save).await;
    }

    let is_lines = shaping.diff || !shaping.lines.is_empty();
    let shorten = if is_lines { head_and_tail } else { shape_or_head_and_tail };
    let mut text = fit_budget_with(context, flat.stored, shaping.full, shorten).await;
    context.shared().savings.result(server, flat.full, flat.media, &text);
    if let Some(signature) = &result.signature {
        text += &format!("\n{signature}");
    }
    Response {
        error: flat.unsaved.map(|cause| flat::save_failed(&cause).with_delivery(Delivery::Ran)),
        media: flat.blocks,
        is_error: result.is_error,
        ..Response::text(text)
    }
}

pub async fn batch_response(context: &ActionContext, results: BatchResults, is_full: bool) -> Response {
    let failed_index = results.current_step;
    if context.format == Format::Text {
        match lean_batch(context, &results, is_full).await {
            Ok(response) => return Response { failed_index, ..response },
            Err(cause) => mention_unsaved_media(context, &cause),
        }
    }
    let steps = blocking::if_large(results.size(), move || results.to_responses()).await;
    Response { failed_index, results: Some(steps), ..Response::default() }
}

/// All the results share one budget.
async fn lean_batch(context: &ActionContext, results: &BatchResults, is_full: bool) -> io::Result<Response> {
    // The savings cannot be divided among the steps, so they are credited to the server with the largest result.
    let Some(largest) = results.steps.iter().max_by_key(|step| step.result.json.size()) else {
        return Ok(Response::text(""));
    };
    let server = credited_server(&context.call, &largest.server);
    let (steps, names_servers) = (results.steps.clone(), results.names_servers);
    let (store, options) = (context.results(), media_options(context));
    let flat = blocking::always(move || flatten_steps(&steps, names_servers, &store, options)).await?;
    let text = fit_budget(context, Stored { server: server.clone(), ..flat.stored }, is_full).await;
    context.shared().savings.result(&server, flat.full, flat.media, &text);
    let is_error = results.steps.iter().any(|step| step.result.is_error);
    Ok(Response { media: flat.blocks, is_error, ..Response::text(text) })
}

/// Shows each result under a line with its step's index. This blocks on the disk.
fn flatten_steps(
    steps: &[Arc<StepResult>],
    names_servers: bool,
    store: &ResultStore,
    options: MediaOptions,
) -> io::Result<FlatResult> {
    let mut sections = Vec::new();
    let mut full = String::new();
    let mut media = Vec::new();
    let mut blocks = Vec::new();
    let calls = steps.iter().enumerate().flat_map(|(index, step)| {
        step.labelled_calls(index, names_servers)
            .into_iter()
            .map(|(label, result)| (&step.server, label, result))
    });
    for (server, label, result) in calls {
        let Some(result) = result else {
            sections.push(label);
            continue;
        };
        let options = MediaOptions { blocks_before: blocks.len(), ..options };
        let flat = flat::flatten(server.clone(), &result.json, store, None, options)?;
        sections.push(format!("{label}\n{}", flat.stored.text.trim_end()));
        sections.extend(result.signature);
        full += &flat.full;
        media.extend(flat.media);
        blocks.extend(flat.blocks);
    }
    let stored = Stored { server: String::new(), text: sections.join("\n"), structured: None };
    Ok(FlatResult { stored, full, media, blocks, unsaved: None })
}

/// Reduces a result to its text, and saves its media to files.
async fn flatten(
    context: &ActionContext,
    server: &str,
    result: &Arc<CallResult>,
    save_to: Option<PathBuf>,
) -> io::Result<FlatResult> {
    let may_write_files =
        |json: &JsonText| ["\"data\"", "\"blob\""].iter().any(|key| json.as_str().contains(key));
    let is_quick = result.json.size() < blocking::LARGE && !may_write_files(&result.json);
    let (server, result, store) = (server.to_owned(), result.clone(), context.results());
    let options = media_options(context);
    let flatten = move || flat::flatten(server, &result.json, &store, save_to.as_deref(), options);
    if is_quick { flatten() } else { blocking::always(flatten).await }
}

/// Returns the text of one step's result, or `None` if its media cannot be saved.
pub async fn text_of_step(context: &ActionContext, step: Arc<StepResult>) -> Option<String> {
    let (store, options) = (context.results(), media_options(context));
    let flatten = move || flat::flatten(step.server.clone(), &step.result.json, &store, None, options);
    Some(blocking::always(flatten).await.ok()?.stored.text)
}

fn media_options(context: &ActionContext) -> MediaOptions {
    MediaOptions {
        keeps_media_inline: context.is_for_host(),
        reads_our_files: context.call.caller.reads_daemon_files,
        blocks_before: 0,
    }
}

fn mention_unsaved_media(context: &ActionContext, cause: &io::Error) {
    context.add_notice(format!(
        "The result's media cannot be saved in the state folder ({cause}), so this is the whole result."
    ));
}

/// Returns the text if it fits `result_budget`. Otherwise it stores the text, and returns its two ends and its id.
pub async fn fit_budget(context: &ActionContext, stored: Stored, is_full: bool) -> String {
    fit_budget_with(context, stored, is_full, head_and_tail).await
}

fn head_and_tail(stored: &Stored, budget: usize, source: Source) -> String {
    excerpt::head_and_tail(&stored.text, budget, source)
}

fn shape_or_head_and_tail(stored: &Stored, budget: usize, source: Source) -> String {
    shape::describe(stored, budget, source).unwrap_or_else(|| head_and_tail(stored, budget, source))
}

async fn fit_budget_with(
    context: &ActionContext,
    stored: Stored,
    is_full: bool,
    shorten: fn(&Stored, usize, Source) -> String,
) -> String {
    let budget = context.settings().result_budget.bytes();
    if is_full || stored.text.len() <= budget {
        return stored.text;
    }
    let (store, is_for_host) = (context.results(), context.is_for_host());
    let (id, stored) = blocking::always(move || (store.put(&stored), stored)).await;
    let id = match id {
        Ok(id) => id,
        Err(cause) => {
            context.add_notice(format!(
                "The result cannot be kept in the state folder ({cause}), so it is printed whole."
            ));
            return stored.text;
        }
    };
    // The note in the text is enough for a host, but a command's text may go into a pipe unread.
    if !is_for_host {
        context.add_notice(format!("The output is cut. For all of it: mcp-on-demand result {id} --full"));
    }
    // Describing JSON may read it twenty times.
    let cost = stored.text.len().saturating_mul(20);
    compute::if_large(cost, move || shorten(&stored, budget, Source { id: &id, is_for_host })).await
}
