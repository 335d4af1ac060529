//! The actions `review` and `approve`, and what `doctor` says about a server's pins.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::context::{ActionContext, lines_or};
use crate::api::review::{Approval, DefinitionChange, InvisibleText, Reviews, ServerReview};
use crate::api::{Approve, Check, Code, Error, Response, Review};
use crate::catalog::pins::{self, PinFile, Record, Subject, diff, invisible};
use crate::config::Server;
use crate::util::{compute, text};

/// How many different invisible characters `doctor` names.
const MAX_NAMED_CHARACTERS: usize = 8;

/// A server that is named is listed afresh. Without a name, no server is started.
pub async fn review(context: &ActionContext, request: Review) -> Result<Response, Error> {
    let servers: Vec<_> = match &request.server {
        Some(name) => {
            let server = context.call.resolve(name)?;
            list_afresh(context, &server).await;
            vec![server]
        }
        None => context.servers()?.into_values().flatten().collect(),
    };
    let mut reviews = Vec::new();
    for server in servers {
        // Loading the catalog pins one that an earlier release cached.
        context.shared().catalogs.get(&server).await;
        let (file, reviewer) = (pin_file(context, &server), context.principal().unique_name());
        let reviewer = (request.shows_held || !server.holds_changes()).then_some(reviewer);
        let review =
            compute::turn().await.run(move || review_server(&server, &file, reviewer.as_deref())).await;
        if !review.is_empty() {
            reviews.push(review);
        }
    }
    let text = lines_or(&reviews, "No changes to review");
    Ok(context.respond(&Reviews { servers: reviews }, text))
}

pub async fn approve(context: &ActionContext, request: Approve) -> Result<Response, Error> {
    let server = context.call.resolve(&request.server)?;
    let (file, reviewer) = (pin_file(context, &server), context.principal().unique_name());
    let edit = move || {
        file.edit(|record| approve_reviewed(record, &reviewer, &request)).unwrap_or_else(|cause| {
            Err(Code::Unavailable.error(format!("Nothing was approved. {}", unusable(&file, &cause))))
        })
    };
    // The approval takes effect in a task of its own, so that a caller who hangs up cannot leave it half done.
    let shared = context.call.deps.shared.clone();
    let approving = actix::spawn(async move {
        let approval = compute::turn().await.run(edit).await?;
        shared.apply_approval(&server).await;
        Ok::<_, Error>(approval)
    });
    let approval = approving.await.map_err(|_| crate::api::internal_error())??;
    Ok(context.respond(&approval, approval.message.clone()))
}

/// Names a server's unapproved definitions, and those with invisible characters. It shows no held text.
pub async fn check(context: &ActionContext, name: &str, server: &Server) -> Vec<Check> {
    let (file, name, is_held) = (pin_file(context, server), name.to_owned(), server.holds_changes());
    let check = move || {
        let record = match file.read() {
            Ok(record) => record,
            Err(cause) => return vec![Check::fail(&name, unusable(&file, &cause))],
        };
        let mut warnings = Vec::new();
        if record.was_damaged {
            warnings.push(damaged(&file));
        }
        if record.pending_subjects().next().is_some() {
            let state = if is_held { "held" } else { "in use" };
            warnings.push(format!(
                "Changes are {state} and not approved: {}.",
                pins::list(record.pending_subjects())
            ));
        }
        warnings.extend(invisible_warning(&record));
        let command = format!("Run: mcp-on-demand review {}", text::shell_quote(&name));
        warnings.iter().map(|warning| Check::warn(&name, format!("{warning} {command}"))).collect()
    };
    compute::turn().await.run(check).await
}

fn pin_file(context: &ActionContext, server: &Server) -> PinFile {
    PinFile::of(&context.daemon.home, &server.name)
}

async fn list_afresh(context: &ActionContext, server: &Arc<Server>) {
    if context.shared().hubs.running(server).is_some() {
        context.shared().refresh_catalog(server).await;
    } else if context.probe(server).await.is_err() {
        let name = text::printable_name(server.unqualified_name());
        context.add_notice(format!("{name} cannot be listed now, so this is what it listed last."));
    }
}

/// The new text is shown only if there is a `reviewer`, who may then approve exactly that.
fn review_server(server: &Server, file: &PinFile, reviewer: Option<&str>) -> ServerReview {
    let mut problem = None;
    let mut record = file.read().unwrap_or_else(|cause| {
        problem = Some(unusable(file, &cause));
        Record::default()
    });
    if let Some(reviewer) = reviewer.filter(|_| record.pending_subjects().next().is_some()) {
        let marked = file.edit(|record| {
            record.mark_reviewed(reviewer);
            record.clone()
        });
        match marked {
            Ok(marked) => record = marked,
            Err(cause) => problem = Some(unusable(file, &cause)),
        }
    }
    let changes = record.changes().map(|change| DefinitionChange {
        subject: if reviewer.is_some() { diff::heading(change.subject) } else { change.subject.to_string() },
        kind: if change.approved.is_some() { "changed" } else { "new" },
        diff: reviewer.map(|_| diff::of_one(change.approved, change.listed)),
    });
    ServerReview {
        mcp_name: server.unqualified_name().to_owned(),
        is_held: server.holds_changes(),
        problem: problem.or_else(|| record.was_damaged.then(|| damaged(file))),
        changes: changes.collect(),
        invisible: invisible_texts(&record),
    }
}

fn invisible_texts(record: &Record) -> Vec<InvisibleText> {
    let affected = record.approved().filter(|(_, definition)| !invisible::find(definition).is_empty());
    let texts = affected.map(|(subject, definition)| InvisibleText {
        subject: diff::heading(subject),
        lines: diff::layout(definition).lines().filter(|line| has_escape(line)).map(str::to_owned).collect(),
    });
    texts.collect()
}

/// Whether a line of a definition's layout may have a character that was written out, or one of JSON's escaped controls.
fn has_escape(line: &str) -> bool {
    ["<U+", "\\u", "\\b", "\\f", "\\r"].iter().any(|escape| line.contains(escape))
}

fn invisible_warning(record: &Record) -> Option<String> {
    let mut subjects = indexmap::IndexSet::new();
    let mut characters = BTreeSet::new();
    for (subject, definition) in record.approved().chain(record.changes().map(|it| (it.subject, it.listed))) {
        let found = invisible::find(definition);
        if !found.is_empty() {
            subjects.insert(subject);
            characters.extend(found);
        }
    }
    let mut named: Vec<_> =
        characters.iter().take(MAX_NAMED_CHARACTERS).map(|it| invisible::code_point(*it)).collect();
    if characters.len() > named.len() {
        named.push("others".to_owned());
    }
    (!subjects.is_empty()).then(|| {
        format!(
            "Invisible or direction-changing characters ({}) are in: {}.",
            named.join(", "),
            pins::list(subjects)
        )
    })
}

/// Fails, and approves nothing, if a tool that was named has no reviewed change, or if no change was reviewed.
fn approve_reviewed(record: &mut Record, reviewer: &str, request: &Approve) -> Result<Approval, Error> {
    let name = text::printable_name(&request.server);
    let review = format!("mcp-on-demand review {}", text::shell_quote(&request.server));
    let named: Vec<_> = request.tools.iter().cloned().map(Subject::Tool).collect();
    let mut edited = record.clone();
    let approved = edited.approve_reviewed(reviewer, |subject| named.is_empty() || named.contains(subject));
    let pending: Vec<_> = edited.pending_subjects().cloned().collect();
    let unreviewed = match named.iter().find(|subject| !approved.contains(*subject)) {
        Some(subject) if !pending.contains(subject) => {
            let message = format!("Nothing was approved: {name} has no change of {subject}. See: {review}");
            return Err(Code::BadRequest.error(message));
        }
        Some(subject) => Some(subject),
        None => pending.first().filter(|_| approved.is_empty()),
    };
    if let Some(subject) = unreviewed {
        return Err(Code::BadRequest.error(format!(
            "Nothing was approved: the change of {subject} has not been reviewed. \
             Have the user run in a terminal: {review}"
        )));
    }
    *record = edited;

    let mut message = match approved.as_slice() {
        [] => format!("{name} has no changes to approve."),
        approved => format!("Approved for {name}: {}.", pins::list(approved)),
    };
    let (changed_again, others): (Vec<_>, Vec<_>) = pending.iter().partition(|it| approved.contains(*it));
    if !changed_again.is_empty() {
        message +=
            &format!(" Changed again since the review, and not approved: {}.", pins::list(changed_again));
    }
    if !others.is_empty() {
        message += &format!(" Still not approved: {}.", pins::list(others));
    }
    if !pending.is_empty() {
        message += &format!(" See: {review}");
    }
    let names = |subjects: &[Subject]| subjects.iter().map(Subject::to_string).collect();
    Ok(Approval { message, approved: names(&approved), pending: names(&pending) })
}

fn unusable(file: &PinFile, cause: &io::Error) -> String {
    format!(
        "The pins in {} cannot be read or saved: {cause}. Check that file and its disk.",
        file.path().display()
    )
}

fn damaged(file: &PinFile) -> String {
    format!(
        "The pins in {} were damaged or of a newer version, so every definition needs approval again.",
        file.path().display()
    )
}
