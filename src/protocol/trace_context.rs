//! W3C Trace Context: the `traceparent` and `tracestate` by which a request names its place in a trace.

use std::sync::Arc;

use serde_json::{Map, Value};

/// The names are the same for an HTTP header and for a key of `_meta`.
pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";

const SAMPLED_FLAG: u8 = 0x01;
/// Says that the trace's id is random.
const RANDOM_FLAG: u8 = 0x02;
const MAX_STATE_MEMBERS: usize = 32;
/// The length of `tracestate` that the standard asks every system to pass on.
const MAX_STATE_BYTES: usize = 512;
const MAX_STATE_KEY_OR_VALUE_BYTES: usize = 256;

/// Names one span of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    pub span_id: u64,
    flags: u8,
    /// The `tracestate`, which holds only printable ASCII.
    pub state: Option<Arc<str>>,
}

impl TraceContext {
    /// Begins a trace. The ids must be random, and not zero.
    pub fn root(trace_id: u128, span_id: u64) -> Self {
        Self { trace_id, span_id, flags: RANDOM_FLAG, state: None }
    }

    /// Returns `None` for a malformed `traceparent`. A malformed `tracestate` is left out.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut fields = traceparent.trim_matches([' ', '\t']).split('-');
        let version = parse_hex(fields.next()?, 2).filter(|version| *version != 0xff)?;
        let trace_id = parse_hex(fields.next()?, 32).filter(|id| *id != 0)?;
        let span_id = parse_hex(fields.next()?, 16).filter(|id| *id != 0)? as u64;
        let flags = parse_hex(fields.next()?, 2)? as u8 & (SAMPLED_FLAG | RANDOM_FLAG);
        // Only a later version may have further fields.
        if version == 0 && fields.next().is_some() {
            return None;
        }
        Some(Self { trace_id, span_id, flags, state: tracestate.and_then(parse_state) })
    }

    pub fn from_meta(meta: &Map<String, Value>) -> Option<Self> {
        Self::parse(meta.get(TRACEPARENT)?.as_str()?, meta.get(TRACESTATE).and_then(Value::as_str))
    }

    /// Writes this context into a request's `_meta`, in place of any other.
    pub fn write_to_meta(&self, meta: &mut Map<String, Value>) {
        meta.insert(TRACEPARENT.to_owned(), self.traceparent().into());
        match &self.state {
            Some(state) => meta.insert(TRACESTATE.to_owned(), state.as_ref().into()),
            None => meta.shift_remove(TRACESTATE),
        };
    }

    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }

    /// Returns the context of another span of the same trace.
    pub fn with_span_id(&self, span_id: u64) -> Self {
        Self { span_id, ..self.clone() }
    }

    pub fn flags(&self) -> u8 {
        self.flags
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED_FLAG != 0
    }

    pub fn set_sampled(&mut self, is_sampled: bool) {
        self.flags = if is_sampled { self.flags | SAMPLED_FLAG } else { self.flags & !SAMPLED_FLAG };
    }
}

/// Parses exactly `digits` hexadecimal digits in lower case.
fn parse_hex(text: &str, digits: usize) -> Option<u128> {
    if text.len() != digits || !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    u128::from_str_radix(text, 16).ok()
}

/// A list that is too long loses whole members from its end, as the standard prescribes.
fn parse_state(text: &str) -> Option<Arc<str>> {
    let members = text.split(',').map(|member| member.trim_matches([' ', '\t']));
    let mut members: Vec<_> =
        members.filter(|member| !member.is_empty()).take(MAX_STATE_MEMBERS + 1).collect();
    if members.len() > MAX_STATE_MEMBERS || !members.iter().all(|member| is_state_member(member)) {
        return None;
    }
    while members.join(",").len() > MAX_STATE_BYTES {
        members.pop();
    }
    (!members.is_empty()).then(|| members.join(",").into())
}

fn is_state_member(member: &str) -> bool {
    let Some((key, value)) = member.split_once('=') else { return false };
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    key.starts_with(is_alphanumeric)
        && key.len() <= MAX_STATE_KEY_OR_VALUE_BYTES
        && key.chars().all(|c| is_alphanumeric(c) || "_-*/@".contains(c))
        && (1..=MAX_STATE_KEY_OR_VALUE_BYTES).contains(&value.len())
        && value.chars().all(|c| matches!(c, ' '..='~') && c != '=')
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0123456789abcdef0123456789abcdef-00000000000000a1";

    #[test]
    fn a_later_version_is_read_as_far_as_it_is_known() {
        for traceparent in [format!(" 00-{IDS}-01\t"), format!("cc-{IDS}-09-more")] {
            assert_eq!(
                TraceContext::parse(&traceparent, None).unwrap().traceparent(),
                format!("00-{IDS}-01")
            );
        }
    }

    #[test]
    fn a_malformed_parent_is_ignored_with_its_state() {
        for traceparent in [
            String::new(),
            format!("ff-{IDS}-01"),
            format!("00-{IDS}-01-more"),
            format!("00-{IDS}-+1"),
            format!("00-{IDS}-é"),
            format!("00-{IDS}"),
            format!("00-{}-01", IDS.to_uppercase()),
            format!("00-{:032}-00000000000000a1-01", 0),
            format!("00-{:032}-{:016}-01", 1, 0),
        ] {
            assert_eq!(TraceContext::parse(&traceparent, Some("a=1")), None, "{traceparent}");
        }
    }

    #[test]
    fn a_state_is_checked_and_bounded() {
        assert_eq!(parse_state("a=1, ,t@v=x y\t").as_deref(), Some("a=1,t@v=x y"));
        for malformed in ["", "a", "A=1", "a=", "a=1=2", "a=1\r\nb: 2", &"a=1,".repeat(33)] {
            assert_eq!(parse_state(malformed), None, "{malformed}");
        }
        let long = "x".repeat(256);
        assert_eq!(parse_state(&format!("a={long},b={long}")), Some(format!("a={long}").into()));
    }
}
