//! Turns `tracing` events into records in the daemon's log. An event with a `server` field also goes to that
//! server's log.

use std::sync::OnceLock;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, reload};

use super::queue::LogQueue;
use super::record::{MAX_MESSAGE_BYTES, new_record};
use crate::config::LogLevel;
use crate::util::text;

/// The subscriber is global, and so is the handle by which its filter is replaced.
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Routes this crate's `tracing` events, and panic messages, to `queue`.
pub fn install(queue: LogQueue, level: LogLevel) {
    let (filter, handle) = reload::Layer::new(filter_for(level));
    let _ = FILTER.set(handle);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(queue));
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

pub fn set_level(level: LogLevel) {
    if let Some(handle) = FILTER.get() {
        let _ = handle.reload(filter_for(level));
    }
}

fn filter_for(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Events from libraries are left out, because they can contain whole messages, including secrets.
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

impl<S: Subscriber> Layer<S> for LogQueue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = event.metadata().level().as_str().to_lowercase();
        let mut record = new_record(&level, &fields.message);
        record.fields = fields.others;
        if let Some(Value::String(server)) = record.fields.get("server") {
            let mut server_record = record.clone();
            server_record.fields.shift_remove("server");
            self.write(Some(server.as_str().into()), server_record);
        }
        self.write(None, record);
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Map<String, Value>,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.others.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            name => {
                self.others.insert(name.to_owned(), text::truncate(value, MAX_MESSAGE_BYTES).into());
            }
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
