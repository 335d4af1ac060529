//! A collector on loopback. Its protobuf messages are written from OTLP's `.proto` files, and share nothing with the
//! daemon's.

use prost::Message;

use crate::support::wait_for;
use crate::support::web::{HttpRequest, MockHttpServer, Responder};

pub const INTERNAL: i32 = 1;
pub const SERVER: i32 = 2;
pub const CLIENT: i32 = 3;

#[derive(Message)]
struct ExportTraceServiceRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    pub trace_state: String,
    #[prost(bytes = "vec", tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    string_value: String,
}

fn find<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    attributes.iter().find(|pair| pair.key == key).map(|pair| pair.value.string_value.as_str())
}

impl Span {
    pub fn attribute(&self, key: &str) -> Option<&str> {
        find(&self.attributes, key)
    }

    /// Returns `error.type`, and asserts that the status agrees with it.
    pub fn error(&self) -> Option<&str> {
        let error = self.attribute("error.type");
        assert_eq!(self.status.as_ref().map(|status| status.code), error.map(|_| 2), "{self:?}");
        error
    }

    /// Returns the ids as a `traceparent` has them, between its version and its flags.
    pub fn ids(&self) -> String {
        format!("{}-{}", hex::encode(&self.trace_id), hex::encode(&self.span_id))
    }
}

pub struct Collector(MockHttpServer);

impl Collector {
    pub fn accepting() -> Self {
        Self::start(|_, responder| responder.reply(200, "", ""))
    }

    pub fn start(handle: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static) -> Self {
        Self(MockHttpServer::start(handle))
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.0.address)
    }

    pub fn requests(&self) -> Vec<HttpRequest> {
        self.0.requests("POST /v1/traces")
    }

    fn received(&self) -> Vec<ResourceSpans> {
        let decode = |request: &HttpRequest| ExportTraceServiceRequest::decode(&*request.bytes).unwrap();
        self.requests().iter().flat_map(|request| decode(request).resource_spans).collect()
    }

    pub fn resource_attribute(&self, key: &str) -> Option<String> {
        find(&self.received()[0].resource.attributes, key).map(str::to_owned)
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received().into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
    }

    /// Waits for a span that satisfies `is_wanted`.
    #[track_caller]
    pub fn span(&self, is_wanted: impl Fn(&Span) -> bool) -> Span {
        wait_for("a span", || self.spans().into_iter().find(&is_wanted))
    }

    /// Returns the children of `parent` in the order in which they ended. They are exported before their parent.
    pub fn children(&self, parent: &Span) -> Vec<Span> {
        let is_child =
            |span: &Span| span.trace_id == parent.trace_id && span.parent_span_id == parent.span_id;
        self.spans().into_iter().filter(is_child).collect()
    }
}
