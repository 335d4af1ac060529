//! Sets up the daemon's threads and heap so that both stay small, and measures how promptly the serving thread works.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use crate::platform::own_process;
use crate::telemetry::metrics::Metrics;
use crate::util::{clock, memory};

/// Each thread takes 2 MiB of address space for its stack. Further blocking work waits for a free thread.
const MAX_BLOCKING_THREADS: usize = 128;
/// The least time between two releases of free memory.
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// The actors run on tokio's local runtime. actix's own `System` keeps them in a `LocalSet` beside the other tasks,
/// where waking one costs two system calls.
pub fn start() -> io::Result<LocalRuntime> {
    own_process::tune_allocator();
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build_local(LocalOptions::default())
}

/// Reports the serving thread's lag, and hands free memory back to the system after each spell of work. Both rest
/// while the daemon is idle.
pub async fn maintain(metrics: Arc<Metrics>) {
    clock::observe_lag(move |lag| metrics.record_event_loop_lag(lag));
    loop {
        memory::next_activity().await;
        // Waiting on this clock also keeps its heartbeats going, by which the lag is measured.
        clock::expiry(Some(RELEASE_INTERVAL)).await;
        // `blocking::always` would count as activity, and so keep this loop going for ever.
        let _ = tokio::task::spawn_blocking(own_process::release_free_memory).await;
    }
}
