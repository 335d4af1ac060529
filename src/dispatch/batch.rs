//! Calls in order. Whatever ends a batch, the results so far are kept.

use super::call::ToolResult;
use super::{Reply, Task};
use crate::api::{self, Batch, Code, Error, Format};
use crate::json::JsonText;
use crate::render::store::Stored;
use crate::{offload, text};

impl Task<'_> {
    pub(super) async fn batch(&self, batch: Batch) -> Result<Reply, Error> {
        let settings = &self.daemon.settings;
        if batch.steps.len() > settings.max_batch_calls {
            return Err(Code::TooLarge.error(format!(
                "A batch may hold {} (the setting max_batch_calls), and this has {}. Nothing ran; split it.",
                text::count(settings.max_batch_calls, "call"),
                batch.steps.len()
            )));
        }
        self.server(&batch.server)?;

        let mut results = Vec::new();
        let mut size = 0;
        let mut failure = None;
        for (index, step) in batch.steps.into_iter().enumerate() {
            let tool = step.tool.clone();
            let outcome = if size > settings.max_message_size.bytes() {
                Err(Code::TooLarge.error(format!(
                    "The results so far exceed {} (the setting max_message_size). Send the remaining calls separately.",
                    settings.max_message_size
                )))
            } else {
                // Looked up each time, or a long batch would bring back a definition that was edited.
                async { self.run_step(&self.server(&batch.server)?, step, &batch.options).await }.await
            };
            let error = match outcome {
                Ok(result) => {
                    let ends_batch = result.is_error && batch.stop_on_error;
                    let message =
                        || format!("{} returned an error, so later calls did not run.", text::label(&tool));
                    let error =
                        result.unanswered.clone().or(ends_batch.then(|| Code::ServerError.error(message())));
                    size += result.json.size();
                    results.push((tool, result));
                    error
                }
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                failure = Some(error.reply().with("failedIndex", &index));
                break;
            }
        }

        let reply = failure.unwrap_or_else(api::success);
        if self.format == Format::Text {
            return Ok(match self.lean_batch(&batch.server, &results, batch.full).await {
                Ok(text) => {
                    Reply::text_on(reply, text, results.iter().any(|(_, result)| result.is_error)).await
                }
                Err(cause) => self.unshaped(&cause, assemble(reply, results)),
            });
        }
        Ok(Reply::Json(offload::if_large(size, || assemble(reply, results)).await))
    }

    /// Each result under a line with its step's index, and all of them within one budget.
    async fn lean_batch(
        &self,
        server: &str,
        results: &[(String, ToolResult)],
        full: bool,
    ) -> std::io::Result<String> {
        let (mut sections, mut whole, mut media) = (Vec::new(), String::new(), Vec::new());
        for (index, (tool, result)) in results.iter().enumerate() {
            let flat = self.flatten(server, &result.json, None).await?;
            let mark = if result.is_error { " failed" } else { "" };
            sections.push(format!("[{index}] {}{mark}\n{}", text::label(tool), flat.stored.text.trim_end()));
            sections.extend(result.signature.clone());
            whole += &flat.full;
            media.extend(flat.media);
        }
        let stored = Stored { server: server.to_owned(), text: sections.join("\n"), structured: None };
        let text = self.within_budget(stored, full).await;
        self.daemon.services.ledger.result(server, whole, media, &text);
        Ok(text)
    }
}

fn assemble(reply: JsonText, results: Vec<(String, ToolResult)>) -> JsonText {
    let entry =
        |(tool, result): (String, ToolResult)| result.added_to(JsonText::empty_object().with("tool", &tool));
    reply.with_json("results", &JsonText::array(&results.into_iter().map(entry).collect::<Vec<_>>()))
}
