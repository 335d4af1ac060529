//! Records a process's denials in the logs, the audit log, the metrics and the status page's history.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::UnboundedReceiver;

use super::connections;
use crate::config::Server;
use crate::platform::sandbox::Denial;
use crate::telemetry::audit::{Audit, Entry};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::metrics::history::RecentDenial;
use crate::util::secrets::Secrets;
use crate::util::text;

/// In each period, a process gets one line for each of its first few different denials, and one for all the rest.
const PERIOD: Duration = Duration::from_secs(60);
const MAX_LINES_PER_PERIOD: usize = 20;

pub struct DenialRecorder<'a> {
    pub server: &'a Server,
    pub secrets: Arc<Secrets>,
    pub audit: &'a Audit,
    pub metrics: &'a Metrics,
}

impl DenialRecorder<'_> {
    /// Records `denials` until the channel closes. A period begins with a denial, so an idle process has no timer.
    pub async fn run(self, mut denials: UnboundedReceiver<Denial>) {
        while let Some(first) = denials.recv().await {
            let (mut recorded, mut left_out) = (HashSet::new(), 0);
            let period = async {
                let mut next = Some(first);
                while let Some(denial) = next {
                    self.metrics.count_sandbox_denial(&self.server.name, &denial.reason);
                    if recorded.len() < MAX_LINES_PER_PERIOD && recorded.insert(denial.clone()) {
                        self.record(&denial);
                    } else {
                        left_out += 1;
                    }
                    next = denials.recv().await;
                }
            };
            let _ = tokio::time::timeout(PERIOD, period).await;
            if left_out > 0 {
                self.record_left_out(left_out);
            }
        }
    }

    fn record(&self, denial: &Denial) {
        let name = text::shell_quote(self.server.unqualified_name());
        let allow = connections::allow_command(denial, &name, &self.secrets);
        let refusal = connections::describe(denial, &self.secrets);
        tracing::warn!(server = self.server.log_name(), allow, "the sandbox {refusal}");
        self.metrics.history.lock().add_denial(RecentDenial {
            time: SystemTime::now(),
            server: self.server.name.clone(),
            fingerprint: self.server.fingerprint.clone(),
            caller: self.server.tenant.caller.clone(),
            refusal,
            command: allow,
        });
        let target = connections::printable_target(denial, &self.secrets);
        self.audit.record(Entry { target: Some(target), ..self.audit_entry() });
    }

    fn record_left_out(&self, count: u64) {
        tracing::warn!(
            server = self.server.log_name(),
            "denials that are not listed, because they were repeats or too many: {count}"
        );
        self.audit.record(Entry { left_out: Some(count), ..self.audit_entry() });
    }

    fn audit_entry(&self) -> Entry {
        Entry {
            caller: self.server.tenant.caller.clone(),
            instance: self.server.tenant.instance.clone(),
            door: "sandbox",
            action: "connect",
            server: Some(self.server.name.clone()),
            outcome: "denied",
            ..Entry::default()
        }
    }
}
