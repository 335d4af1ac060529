//! Posts batches of spans to the collector, one batch at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use prost::bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response};
use tokio::time::Instant;

use super::config::Config;
use super::otlp::{self, KeyValue};
use super::queue::{Loss, SpanQueue};
use crate::api;
use crate::util::{clock, text};

/// The pause before the second attempt. Each further pause is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The statuses after which OTLP allows another attempt.
const TEMPORARY_STATUSES: [u16; 4] = [429, 502, 503, 504];
const MAX_REPLY_BYTES: usize = 64 * 1024;

pub struct Exporter {
    config: Config,
    queue: Arc<SpanQueue>,
}

/// Why one attempt failed.
struct Failure {
    /// Continues a sentence that begins with the collector. It holds nothing that the collector wrote.
    cause: String,
    /// The least time to wait before another attempt, or `None` if there must be none.
    retry_after: Option<Duration>,
}

impl Exporter {
    pub(super) fn new(config: Config, queue: Arc<SpanQueue>) -> Self {
        Self { config, queue }
    }

    /// The certificates to trust besides the system's.
    pub fn ca_file(&self) -> Option<PathBuf> {
        self.config.ca_file.clone()
    }

    /// Exports for as long as the daemon runs. If there is no client, every batch is lost with that error, which
    /// continues a sentence about the exporter.
    pub async fn run(self, client: Result<Client, String>) {
        loop {
            let spans = self.queue.next_batch(self.config.delay).await;
            let outcome = match &client {
                Ok(client) => self.export(client, spans).await,
                Err(cause) => {
                    Err(Loss { spans: spans.len(), cause: format!("The exporter of traces {cause}.") })
                }
            };
            self.queue.finish_batch(outcome);
        }
    }

    /// All attempts together have the configured timeout.
    async fn export(&self, client: &Client, spans: Vec<otlp::Span>) -> Result<(), Loss> {
        let count = spans.len();
        let body = self.encode(spans);
        let deadline = Instant::now() + self.config.timeout;
        let mut backoff = FIRST_PAUSE;
        loop {
            let failure = match tokio::time::timeout_at(deadline, self.post(client, body.clone())).await {
                Ok(Ok(0)) => return Ok(()),
                Ok(Ok(rejected)) => {
                    let rejected = rejected.min(count);
                    return Err(self.loss(rejected, &format!("rejected {}", text::count(rejected, "span"))));
                }
                Ok(Err(failure)) => failure,
                Err(_) => {
                    let cause = format!("did not answer within {}", clock::show(self.config.timeout));
                    return Err(self.loss(count, &cause));
                }
            };
            let jittered = backoff.mul_f64(0.8 + 0.4 * fastrand::f64());
            let pause = failure.retry_after.map(|least| least.max(jittered));
            match pause {
                Some(pause) if pause < deadline - Instant::now() && !self.queue.closing.is_cancelled() => {
                    let _ = tokio::time::timeout(pause, self.queue.closing.cancelled()).await;
                    backoff *= 2;
                }
                _ => return Err(self.loss(count, &failure.cause)),
            }
        }
    }

    fn loss(&self, spans: usize, cause: &str) -> Loss {
        Loss { spans, cause: format!("The collector at {} {cause}.", self.config.origin()) }
    }

    fn encode(&self, spans: Vec<otlp::Span>) -> Bytes {
        let attributes =
            self.config.resource.iter().map(|(key, value)| KeyValue::new(key, value.clone())).collect();
        let scope = otlp::InstrumentationScope {
            name: env!("CARGO_PKG_NAME").to_owned(),
            version: api::version().to_owned(),
        };
        let resource_spans = vec![otlp::ResourceSpans {
            resource: Some(otlp::Resource { attributes }),
            scope_spans: vec![otlp::ScopeSpans { scope: Some(scope), spans }],
        }];
        otlp::ExportTraceServiceRequest { resource_spans }.encode_to_vec().into()
    }

    /// Returns how many spans the collector rejected, of a request that it accepted.
    async fn post(&self, client: &Client, body: Bytes) -> Result<usize, Failure> {
        let mut headers = self.config.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        let request = client.post(self.config.url.clone()).headers(headers).body(body);
        let response = request.send().await.map_err(connection_failure)?;
        let status = response.status();
        if status.is_success() {
            return Ok(rejected_spans(response).await);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let is_temporary = TEMPORARY_STATUSES.contains(&status.as_u16());
        Err(Failure {
            cause: format!("answered with HTTP status {}", status.as_u16()),
            retry_after: is_temporary.then_some(Duration::from_secs(seconds.unwrap_or(0))),
        })
    }
}

fn connection_failure(error: reqwest::Error) -> Failure {
    // The URL may hold a secret.
    let cause = format!("cannot be reached: {}", text::root_cause(&error.without_url()));
    Failure { cause, retry_after: Some(Duration::ZERO) }
}

/// A reply that cannot be read rejects nothing, since its status said that the request was accepted.
async fn rejected_spans(mut response: Response) -> usize {
    let mut body = Vec::new();
    while body.len() < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let reply = otlp::ExportTraceServiceResponse::decode(body.as_slice()).unwrap_or_default();
    reply.partial_success.and_then(|partial| usize::try_from(partial.rejected_spans).ok()).unwrap_or(0)
}
