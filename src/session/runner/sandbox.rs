//! What a runner does for a process in a sandbox: it records the denials, and explains a fault by them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::common::Runner;
use crate::api::SandboxHint;
use crate::platform::tree::SandboxReports;
use crate::process::denials::{DenialExplainer, DenialRecorder, Failure};
use crate::session::fault::{Fault, FaultKind};
use crate::util::secrets::Secrets;

/// A denial this long before a crash may have caused it.
const TIME_BEFORE_CRASH: Duration = Duration::from_secs(10);

/// Records denials in the background until the process tree has ended.
pub fn record_denials(runner: &Runner, reports: &SandboxReports, secrets: Arc<Secrets>) {
    let (deps, server, denials) = (runner.deps.clone(), runner.server.clone(), reports.subscribe());
    actix::spawn(async move {
        let recorder =
            DenialRecorder { server: &server, secrets, audit: &deps.audit, metrics: &deps.metrics };
        recorder.run(denials).await;
    });
}

pub async fn explain_fault(runner: &Runner, explainer: &DenialExplainer, fault: &Fault) -> Vec<SandboxHint> {
    // A process that never ran was denied nothing.
    if explainer.mechanism().is_none() {
        return Vec::new();
    }
    let is_shared = runner.server.tenant.caller.is_none();
    let failure_since =
        |began| Failure::new(began, is_shared).with_text(&fault.cause).with_text(&fault.stderr);
    match fault.kind {
        FaultKind::StartFailed => explainer.explain_start(&failure_since(None)).await,
        FaultKind::Crashed => {
            let mut hints =
                explainer.explain(&failure_since(Instant::now().checked_sub(TIME_BEFORE_CRASH))).await;
            // The hints draw on stderr, which in a shared session may hold what other callers did.
            hints.iter_mut().for_each(|hint| hint.is_for_admins |= is_shared);
            hints
        }
        _ => Vec::new(),
    }
}
