//! Starts tracing, if the settings or the daemon's variables ask for it.

use std::sync::Arc;

use crate::config::Settings;
use crate::platform::variables;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
use crate::upstream;

/// Call this once the daemon's log is open.
pub fn start(settings: &Settings, metrics: Arc<Metrics>) -> Tracer {
    let variables = variables::own();
    let (tracer, exporter) = Tracer::new(settings.otlp_endpoint.as_deref(), &variables, metrics);
    for problem in tracer.problems() {
        tracing::warn!("{problem}");
    }
    if let Some(collector) = tracer.collector() {
        tracing::info!("sending traces to {collector}");
    }
    if let Some(exporter) = exporter {
        actix::spawn(async move {
            let client = upstream::collector_client(variables, exporter.ca_file()).await;
            exporter.run(client).await;
        });
    }
    tracer
}
