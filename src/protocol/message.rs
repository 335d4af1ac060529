//! Parses a host's JSON-RPC messages and builds ours. Parameters and results stay text.

use serde_json::{Map, Value};

use super::error::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, RpcError};
use crate::util::json::{self, Extent, FewMembers, JsonText, Members, ObjectError};
use crate::util::text;

/// A request's `_meta` is parsed into a tree, and is copied for the server.
const MAX_META: Extent = Extent { bytes: 256 * 1024, values: 4096 };

pub enum Message {
    Request(RpcRequest),
    Notification {
        method: String,
        params: JsonText,
    },
    /// The host's reply to a request of ours. `result` is `None` if the host replied with an error.
    Response {
        id: JsonText,
        result: Option<JsonText>,
    },
}

pub struct RpcRequest {
    pub id: JsonText,
    pub method: String,
    pub params: Params,
    pub meta: Map<String, Value>,
}

/// The members of a message's `params`. A request's `_meta` is taken out, into [`RpcRequest::meta`].
pub struct Params(indexmap::IndexMap<String, JsonText, foldhash::fast::RandomState>);

impl Params {
    pub fn of(object: &JsonText) -> Self {
        Self::from_members(json::members(object.as_str()).unwrap_or_default())
    }

    pub fn from_members(members: Members) -> Self {
        Self(members.into_iter().map(|(key, raw)| (key, raw.into())).collect())
    }

    /// The parameter `key`, if it is present and has the type asked for.
    pub fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.as_str()).ok()
    }

    /// The string parameter `key`, or the error to reply with.
    pub fn required(&self, key: &str) -> Result<String, RpcError> {
        self.get(key).ok_or_else(|| RpcError::new(INVALID_PARAMS, format!("{key} must be a string.")))
    }

    /// Removes the parameter `key`, and returns it unless it is null.
    pub fn take(&mut self, key: &str) -> Option<JsonText> {
        self.0.shift_remove(key).filter(|json| json.as_str() != "null")
    }

    /// Yields each parameter with its value as text.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &JsonText)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The parameter `key` as text.
    pub fn raw(&self, key: &str) -> Option<&JsonText> {
        self.0.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn to_json(&self) -> JsonText {
        JsonText::object(self.0.iter().map(|(key, value)| (key.as_str(), value.as_str())))
    }
}

impl Message {
    pub fn parse(body: &[u8], max_depth: usize) -> Result<Self, RpcError> {
        let invalid = |why: &str| RpcError::new(INVALID_REQUEST, why);
        let members = json::parse_object(body, max_depth).map_err(|error| match error {
            ObjectError::TooDeep(_) | ObjectError::TooWide => invalid(&error.to_string()),
            _ if body.trim_ascii_start().starts_with(b"[") => {
                invalid("Send one message at a time, not a batch.")
            }
            _ => RpcError::new(PARSE_ERROR, "The message is not a JSON object."),
        })?;
        let present = |key| members.get(key).copied().filter(|raw| raw.get() != "null");
        let params = match present("params") {
            Some(raw) => match serde_json::from_str(raw.get()) {
                Ok(FewMembers(Some(params))) => params,
                Ok(FewMembers(None)) => return Err(invalid(&ObjectError::TooWide.to_string())),
                Err(_) => return Err(invalid("params must be an object.")),
            },
            None => Members::default(),
        };
        match (json::member::<String>(&members, "method"), present("id").map(JsonText::from)) {
            (_, Some(id)) if id.as_str().starts_with(['{', '[', 't', 'f']) => {
                Err(invalid("id must be a string or a number."))
            }
            (Some(method), Some(id)) => {
                let mut params = Params::from_members(params);
                let meta = params.take("_meta");
                if meta.as_ref().is_some_and(|meta| !MAX_META.fits(meta.as_str())) {
                    return Err(invalid(&format!("_meta may have {MAX_META}. Send less.")));
                }
                let meta = meta.and_then(|meta| serde_json::from_str(meta.as_str()).ok());
                Ok(Self::Request(RpcRequest { id, method, params, meta: meta.unwrap_or_default() }))
            }
            (Some(method), None) => {
                Ok(Self::Notification { method, params: Params::from_members(params).to_json() })
            }
            (None, Some(id)) if present("result").or(present("error")).is_some() => {
                Ok(Self::Response { id, result: present("result").map(JsonText::from) })
            }
            (None, _) => Err(invalid("The message has no method.")),
        }
    }
}

/// The id of a request that is too large to parse. It is found if it precedes the parameters in `head`, or is the
/// last member in `tail`.
pub fn id_at_either_end(head: &str, tail: &str) -> Option<JsonText> {
    id_in_head(head).or_else(|| id_in_tail(tail))
}

/// The id of a request that [`Message::parse`] refused, so that its sender is not left waiting. An id that could
/// belong to a response or to broken JSON is not returned.
pub fn id_of_refused(body: &[u8]) -> Option<JsonText> {
    const MAX_ID_BYTES: usize = 1024;
    let members =
        json::parse_object(body, usize::MAX).ok().filter(|members| members.contains_key("method"))?;
    parse_id(members.get("id").map(|id| id.get()).filter(|id| id.len() <= MAX_ID_BYTES)?)
}

fn id_in_head(head: &str) -> Option<JsonText> {
    // This covers `jsonrpc`, `method` and `id`, with their punctuation.
    const MAX_TOKENS: usize = 16;
    let before_params: Vec<_> = json::tokens(head)
        .skip(1)
        .take_while(|token| token.kind != json::Kind::Open)
        .take(MAX_TOKENS)
        .collect();
    before_params.windows(3).find_map(|member| match member {
        [key, _colon, value] if key.kind == json::Kind::Key && key.text == r#""id""# => parse_id(value.text),
        _ => None,
    })
}

fn id_in_tail(tail: &str) -> Option<JsonText> {
    let (_, id) = tail.trim_end().strip_suffix('}')?.rsplit_once(r#","id":"#)?;
    parse_id(id)
}

fn parse_id(text: &str) -> Option<JsonText> {
    let id: Value = serde_json::from_str(text).ok()?;
    (id.is_string() || id.is_number()).then(|| JsonText::of(&id))
}

/// The full name of a `_meta` key that the protocol reserves.
pub fn reserved(name: &str) -> String {
    format!("io.modelcontextprotocol/{name}")
}

fn envelope() -> JsonText {
    JsonText::empty_object().with("jsonrpc", &"2.0")
}

pub fn response(id: &JsonText, outcome: &Result<JsonText, RpcError>) -> JsonText {
    let envelope = envelope().with_json("id", id);
    match outcome {
        Ok(result) => envelope.with_json("result", result),
        Err(error) => envelope.with_json("error", &error_object(error)),
    }
}

pub fn error_object(RpcError { code, message, data }: &RpcError) -> JsonText {
    let error = JsonText::empty_object().with("code", code).with("message", message);
    match data {
        Some(data) => error.with_json("data", data),
        None => error,
    }
}

pub fn notification(method: &str, params: &JsonText) -> JsonText {
    envelope().with("method", &method).with_json("params", params)
}

pub fn unknown_method(method: &str) -> RpcError {
    RpcError::new(METHOD_NOT_FOUND, format!("Method not found: {}", text::printable_name(method)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_its_parameters_as_text_apart_from_its_meta() {
        let body = br#"{"id":"a","method":"m","params":{"n":1.10,"_meta":{"k":1}}}"#;
        let Ok(Message::Request(request)) = Message::parse(body, 8) else { panic!("not a request") };
        assert_eq!((request.id.as_str(), request.params.to_json().as_str()), (r#""a""#, r#"{"n":1.10}"#));
        assert_eq!(request.meta["k"], 1);
    }

    #[test]
    fn an_invalid_message_gets_the_code_that_fits() {
        for (body, code) in [
            ("{", PARSE_ERROR),
            ("[]", INVALID_REQUEST),
            (r#"{"id":1}"#, INVALID_REQUEST),
            (r#"{"id":true,"method":"m"}"#, INVALID_REQUEST),
            (r#"{"id":1,"method":"m","params":[]}"#, INVALID_REQUEST),
        ] {
            assert_eq!(
                Message::parse(body.as_bytes(), 8).err().map(|error| error.code),
                Some(code),
                "{body}"
            );
        }
    }

    #[test]
    fn the_id_of_an_oversized_request_is_never_taken_from_its_parameters() {
        let id = |head, tail| id_at_either_end(head, tail).map(JsonText::into_string);
        assert_eq!(id(r#"{"jsonrpc":"2.0","id":1,"params":{"id":2"#, "").as_deref(), Some("1"));
        assert_eq!(id(r#"{"params":{"id":2"#, r#"},"id":"x"}"#).as_deref(), Some(r#""x""#));
        assert_eq!(id(r#"{"params":{"id":2"#, r#","id":3}}"#), None);
    }
}
