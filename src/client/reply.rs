//! The daemon's reply to an action.

use serde::de::DeserializeOwned;

use crate::api::{Code, Delivery, Error, Response};
use crate::util::json::{self, JsonText};

pub struct Reply {
    /// The reply as the daemon wrote it, which `--json` prints unchanged.
    pub json: JsonText,
    pub response: Response,
    pub daemon_version: String,
}

impl Reply {
    /// Returns `line` as the error if it is not a reply.
    pub fn decode(line: String, daemon_version: &str) -> Result<Self, String> {
        match Response::decode(&line) {
            Some(response) => Ok(Self {
                json: JsonText::trusted(line),
                response,
                daemon_version: daemon_version.to_owned(),
            }),
            None => Err(line),
        }
    }

    /// Returns the action's own fields, or the reply's error if the action failed.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if let Some(error) = &self.response.error {
            return Err(error.clone());
        }
        serde_json::from_str(self.json.as_str()).map_err(|cause| {
            Code::ServerError.error(format!(
                "This command cannot read the daemon's reply: {}. Use the same version for both.",
                json::reason(&cause)
            ))
        })
    }

    /// Whether the daemon does not know the action. A command sends only those of its own version, so such a daemon is
    /// older.
    pub(super) fn is_unknown_action(&self) -> bool {
        let error = self.response.error.as_ref().filter(|error| error.code == Code::BadRequest);
        error.is_some_and(|error| error.message.starts_with("Unknown action: "))
    }

    /// The CLI's exit status. A result with `isError` gives 1, even though the action succeeded.
    pub fn exit_status(&self) -> u8 {
        let Response { error, is_error, result, results, failed_index, text, .. } = &self.response;
        if let Some(error) = error {
            // A daemon of the first release does not say that the earlier steps of a failed batch ran.
            let has_steps = results.as_ref().is_some_and(|steps| !steps.is_empty())
                || (failed_index.is_some() && text.as_ref().is_some_and(|text| !text.is_empty()));
            let steps = if has_steps { Delivery::Ran } else { Delivery::NotSent };
            return error.clone().with_delivery(error.delivery.and(steps)).exit_status();
        }
        let step_results = results.iter().flatten().map(|step| &step.result);
        u8::from(*is_error || result.iter().chain(step_results).any(is_tool_error))
    }
}

/// The result of a step with `forEach` is a list of results.
fn is_tool_error(result: &JsonText) -> bool {
    if result.as_str().starts_with('[') {
        return serde_json::from_str::<Vec<JsonText>>(result.as_str())
            .is_ok_and(|items| items.iter().any(is_tool_error));
    }
    json::members(result.as_str()).is_some_and(|fields| json::member(&fields, "isError") == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exit_status_follows_the_error_or_else_any_failed_result() {
        for (line, status) in [
            (r#"{"success":true,"result":{"isError":false,"structuredContent":{"isError":true}}}"#, 0),
            (r#"{"success":true,"result":{"isError":true}}"#, 1),
            (r#"{"success":true,"isError":true,"text":""}"#, 1),
            (r#"{"error":"","code":"busy","failedIndex":0,"results":[]}"#, 3),
            (r#"{"error":"","code":"busy","failedIndex":1,"results":[{"tool":"a","result":{}}]}"#, 1),
            (
                r#"{"success":true,"results":[{"tool":"a","result":{}},{"tool":"b","result":{"isError":true}}]}"#,
                1,
            ),
            (r#"{"error":"","code":"start_failed"}"#, 3),
            (r#"{"error":"","code":"start_failed","delivery":"ran"}"#, 1),
            (r#"{"error":"","code":"start_failed","delivery":"maybe_ran"}"#, 5),
            (r#"{"error":"","code":"of_a_newer_daemon"}"#, 1),
            (r#"{"error":"","code":"of_a_newer_daemon","delivery":"maybe_ran"}"#, 5),
        ] {
            assert_eq!(Reply::decode(line.to_owned(), "1.0.0").unwrap().exit_status(), status, "{line}");
        }
    }

    #[test]
    fn the_text_of_a_reply_is_kept_byte_for_byte() {
        let line = r#"{"new":1.10, "result":{"n":123456789012345678901234567890},"success":true}"#;
        assert_eq!(Reply::decode(line.to_owned(), "1.0.0").unwrap().json.as_str(), line);
    }
}
