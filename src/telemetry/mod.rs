//! What the daemon records about its own work: metrics, the audit log, logs, traces and token savings.

pub mod audit;
pub mod logs;
pub mod metrics;
pub mod savings;
pub mod traces;
