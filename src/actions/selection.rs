//! Selects what a caller asked for from a result's text: by a jq filter, by what has changed, and by lines.

use std::time::Duration;

use super::advice::Audience;
use super::context::ActionContext;
use crate::api::{Delivery, Error, LineFilter, LineRange, Shaping};
use crate::jq;
use crate::render::note::Source;
use crate::render::store::Stored;
use crate::render::{diff, excerpt, grep};
use crate::util::{blocking, clock, compute, text};

/// The result that `--diff` compares with.
pub struct Baseline {
    pub stored: Stored,
    /// The name of its tool.
    pub name: String,
    pub age: Duration,
}

/// Refuses a filter or a pattern that cannot run, so that no call is made for it.
pub async fn check(context: &ActionContext, shaping: &Shaping) -> Result<(), Error> {
    shaping.lines.check()?;
    if let Some(filter) = &shaping.jq {
        context.call.run_filter(jq::check(filter, context.settings().jq_timeout.0)).await?;
    }
    if shaping.lines.grep.is_some() {
        let search = grep::search(&shaping.lines, "", context.settings().grep_timeout.0);
        context.call.run_filter(search).await?;
    }
    Ok(())
}

/// Applies the filter, the diff and the choice of lines, in that order. If the caller may need more of `whole` than
/// is selected, it is stored, so that nobody has to repeat its call. An error's advice says how to read it.
pub async fn select(
    context: &ActionContext,
    whole: Stored,
    baseline: Option<Baseline>,
    shaping: &Shaping,
) -> Result<Stored, Error> {
    let selection = match Selection::of(context, &whole, baseline, shaping).await {
        Ok(selection) => selection,
        Err(error) => {
            let advice = format!("The call ran; {}", keep(context, whole).await);
            return Err(error.with_delivery(Delivery::Ran).with_own_advice(&advice));
        }
    };
    let Selection { mut text, is_filter_empty, comparison, line_summary, is_empty } = selection;
    let server = whole.server.clone();
    let is_large = whole.text.len() > context.settings().result_budget.bytes();
    if let Some(summary) = comparison {
        let store = context.results();
        match blocking::always(move || store.put(&whole)).await {
            Ok(id) => {
                let source = Source { id: &id, is_for_host: context.is_for_host() };
                text = format!("{}\n{text}", source.note(&summary, "--grep REGEX or --full", "grep or page"));
            }
            Err(cause) => {
                context.add_notice(format!("{summary} The whole result could not be kept: {cause}."))
            }
        }
    } else if is_filter_empty {
        context.add_notice(format!("The filter selected nothing; {}", keep(context, whole).await));
    } else if let Some(summary) = line_summary.filter(|_| is_large || is_empty) {
        let store = context.results();
        context.add_notice(match blocking::always(move || store.put(&whole)).await {
            Ok(id) if context.is_for_host() => {
                format!("{summary} The tool result has the rest, as id \"{id}\".")
            }
            Ok(id) => format!("{summary} For the rest: mcp-on-demand result {id} --full"),
            Err(cause) => format!("{summary} The rest could not be kept: {cause}."),
        });
    }
    Ok(Stored { server, text, structured: None })
}

#[derive(Default)]
struct Selection {
    text: String,
    is_filter_empty: bool,
    /// Says what `text` was compared with, if it holds changes.
    comparison: Option<String>,
    /// Says how many lines were chosen, if some were to be.
    line_summary: Option<String>,
    /// Whether no line was chosen.
    is_empty: bool,
}

impl Selection {
    async fn of(
        context: &ActionContext,
        whole: &Stored,
        baseline: Option<Baseline>,
        shaping: &Shaping,
    ) -> Result<Self, Error> {
        let mut selection = Self::default();
        if let Some(filter) = &shaping.jq {
            selection.text = apply_filter(context, filter, whole).await?.text;
            selection.is_filter_empty = jq::is_empty_or_null(&selection.text);
        } else {
            selection.text = whole.text.clone();
        }
        if let Some(baseline) = baseline {
            selection.compare(context, baseline, shaping.jq.as_deref()).await;
        }
        if !shaping.lines.is_empty() {
            let chosen = choose_lines(context, std::mem::take(&mut selection.text), &shaping.lines).await?;
            selection.is_empty = chosen.text.is_empty();
            selection.line_summary = Some(chosen.summary);
            selection.text = chosen.text;
        }
        Ok(selection)
    }

    /// Replaces the text with its changes, or else says why all of it is shown.
    async fn compare(&mut self, context: &ActionContext, baseline: Baseline, filter: Option<&str>) {
        let age = clock::show(Duration::from_secs(baseline.age.as_secs()));
        let earlier = format!("your last result of {}, {age} ago", text::printable_name(&baseline.name));
        let old = match filter {
            Some(filter) => {
                run_filter(context, filter, &baseline.stored).await.ok().map(|output| output.text)
            }
            None => Some(baseline.stored.text),
        };
        let Some(old) = old else {
            return context.add_notice(format!("The filter fails on {earlier}, so this is not a diff."));
        };
        let new = std::mem::take(&mut self.text);
        let (changes, new) = compute::turn().await.run(move || (diff::changes(&old, &new), new)).await;
        match changes {
            Some(changes) => {
                let what = if changes.is_empty() { "Nothing has changed" } else { "Only the changes" };
                self.comparison = Some(format!("{what} since {earlier}."));
                self.text = changes;
            }
            None => {
                context
                    .add_notice(format!("A diff with {earlier}, would be no shorter, so this is all of it."));
                self.text = new;
            }
        }
    }
}

pub struct ChosenLines {
    pub text: String,
    /// Whole sentences that say how many of the lines were chosen.
    pub summary: String,
}

pub async fn choose_lines(
    context: &ActionContext,
    text: String,
    filter: &LineFilter,
) -> Result<ChosenLines, Error> {
    let range = filter.lines.unwrap_or(LineRange::ALL);
    let (mut text, total, mut chosen) = blocking::if_large(text.len(), move || {
        let mut text = text;
        let (span, total) = (excerpt::line_span(&text, (range.first, range.last)), text.lines().count());
        text.truncate(span.end);
        text.drain(..span.start);
        let in_range = text.lines().count();
        (text, total, in_range)
    })
    .await;
    if filter.grep.is_some() {
        let search = grep::search(filter, &text, context.settings().grep_timeout.0);
        let matches = context.call.run_filter(search).await?;
        if matches.has_cut_lines {
            let how = if context.is_for_host() { "page" } else { "--lines N --full, without --grep" };
            context.add_notice(format!("Long lines are cut at each …. To read one whole, use {how}."));
        }
        (text, chosen) = (matches.text, matches.count);
    }
    let total = text::count(total, "line");
    let mut summary = match chosen {
        0 => format!("No line matches, of {total}."),
        _ => format!("Selected {chosen} of {total}."),
    };
    if chosen == 0 && filter.grep.as_ref().is_some_and(|pattern| pattern.contains("\\|")) {
        summary += " For alternatives, write | without a backslash.";
    }
    Ok(ChosenLines { text: if filter.count { format!("{chosen}\n") } else { text }, summary })
}

/// Runs a jq filter on a result, and tells the caller if its input was not the JSON that they may have expected.
pub async fn apply_filter(context: &ActionContext, filter: &str, stored: &Stored) -> Result<Stored, Error> {
    let output = run_filter(context, filter, stored).await?;
    context.call.history.add_notices(output.notice);
    Ok(Stored { server: stored.server.clone(), text: output.text, structured: None })
}

async fn run_filter(context: &ActionContext, filter: &str, stored: &Stored) -> Result<jq::Output, Error> {
    let timeout = context.settings().jq_timeout.0;
    context.call.run_filter(jq::apply(filter, &stored.text, stored.structured.as_ref(), timeout)).await
}

/// Stores a result that the reply does not show, so that nobody has to repeat its call. Returns the end of a sentence
/// that says how to read it.
pub async fn keep(context: &ActionContext, stored: Stored) -> String {
    let store = context.results();
    match blocking::always(move || store.put(&stored)).await {
        Ok(id) => Audience::of(&context.call).how_to_read(&id),
        Err(cause) => format!("its result could not be kept: {cause}."),
    }
}
