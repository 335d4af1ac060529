//! Properties that our parsers must satisfy for any input. The fuzz targets in `tests/fuzz` call these
//! functions.

use std::io::Read;
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::{Action, Request};
use crate::call::FileRefs;
use crate::client;
use crate::config::{self, Supervision};
use crate::process::lines::{LineSplitter, Segment};
use crate::upstream::decode::{self, Inbound, Strictness};
use crate::util::json::{self, JsonText};
use crate::util::secrets::Secrets;
use crate::util::text;

fn assert_one_line_of_json(json: &JsonText) {
    assert!(
        serde_json::from_str::<IgnoredAny>(json.as_str()).is_ok() && !json.as_str().contains(['\n', '\r'])
    );
}

/// Checks that a server's stdout splits into the same lines however it is chunked, and that each decoded
/// result is valid JSON.
pub fn server_output(input: &[u8]) {
    const LIMIT: usize = 512;
    let split = |chunk_size: usize| {
        let mut splitter = LineSplitter::new(LIMIT);
        let mut segments: Vec<_> = input.chunks(chunk_size).flat_map(|chunk| splitter.push(chunk)).collect();
        segments.extend(splitter.finish());
        segments
    };
    let segments = split(usize::MAX);
    assert_eq!(segments, split(7));
    for segment in segments {
        match segment {
            Segment::Line(line) => {
                assert!(line.len() <= LIMIT);
                for inbound in decode::decode(line, Strictness::Strict, &Secrets::default()) {
                    if let Inbound::Reply { outcome: Ok(result), .. } = inbound {
                        assert_one_line_of_json(&result);
                    }
                }
            }
            Segment::Overlong { head: edge } | Segment::OverlongEnd { tail: edge } => {
                let edge = String::from_utf8_lossy(&edge);
                std::hint::black_box(decode::reply_id_at_ends(&edge, &edge, Strictness::Strict));
            }
        }
    }
}

/// Checks that reformatting and repairing never change the value of valid JSON.
pub fn json_text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(!text::strip_controls(&text).contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
    let mut with_surrogates_repaired = text.to_string();
    json::repair_surrogates(&mut with_surrogates_repaired);
    let forms = [json::compact(&text), json::indent(&text), with_surrogates_repaired];
    let repaired = json::repair(&text);
    if let Ok(value) = serde_json::from_str::<Value>(&text) {
        assert_eq!(repaired, None, "valid JSON needs no repair");
        assert!(forms.iter().all(|form| serde_json::from_str::<Value>(form).is_ok_and(|same| same == value)));
    }
}

/// Checks that the arguments of an accepted request are valid JSON within the depth limit, and that errors
/// stay short.
pub fn request(input: &[u8]) {
    let steps = match Request::members(input, 16)
        .and_then(Request::from_members)
        .map(|request| request.action)
    {
        Ok(Action::Call(call)) => vec![call.step],
        Ok(Action::Batch(batch)) => batch.steps.into_iter().map(|step| step.call).collect(),
        Ok(_) => return,
        Err(error) => return assert!(error.message.len() < 2000, "an error must not echo a whole request"),
    };
    for step in steps {
        assert_one_line_of_json(&step.args);
        assert!(json::depth(step.args.as_str()) < 16);
        std::hint::black_box(FileRefs::find(&step.args));
    }
}

/// Checks that no timeout in an accepted config overflows when it is added to the current time.
pub fn config(input: &[u8]) {
    std::hint::black_box(config::template::segments(&String::from_utf8_lossy(input)));
    let place = config::servers::Place::ConfigFolder(Path::new("/"));
    let entries =
        config::servers::parse(Path::new(""), input, place, &Supervision::default()).unwrap_or_default();
    for supervision in entries.values().flatten().map(|server| server.supervision) {
        let waits = [
            supervision.idle_timeout,
            supervision.call_timeout,
            Some(supervision.restart.max),
            Some(supervision.stop_timeout * 2),
        ];
        assert!(
            waits.into_iter().flatten().all(|wait| std::time::Instant::now().checked_add(wait).is_some())
        );
    }
}

/// Checks that a response's body is always shorter than the bytes it was read from.
pub fn http_response(input: &[u8]) {
    if let Ok(mut response) = client::http::read_response(input) {
        let mut body = Vec::new();
        let _ = response.body.read_to_end(&mut body);
        assert!(body.len() < input.len());
    }
}
