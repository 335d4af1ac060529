//! What a shim has reported about its program's sandbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use crate::platform::sandbox::{Denial, Mechanism};
use crate::util::sync::Mutex;

/// How many different denials are remembered for one process tree.
const MAX_RECENT_DENIALS: usize = 128;

/// A handle to the reports of one process tree, which stays usable after the tree has ended. Without a
/// sandbox there are no reports.
#[derive(Clone, Default)]
pub struct SandboxReports {
    state: Arc<Mutex<State>>,
    /// Reaches the task that reads the shim's socket. Windows has no shim.
    reader: Option<mpsc::UnboundedSender<ReaderRequest>>,
}

#[derive(Default)]
struct State {
    mechanism: Option<Mechanism>,
    /// Each denial appears once, and the latest is first.
    recent: VecDeque<RecentDenial>,
}

#[derive(Clone, Debug)]
pub struct RecentDenial {
    pub denial: Denial,
    /// When the daemon last read a report of this denial.
    pub last_seen: Instant,
}

#[cfg_attr(windows, expect(dead_code, reason = "Windows has no shim"))]
pub(super) enum ReaderRequest {
    /// The reader drops the sender once it has read all that the shim has written so far.
    CatchUp(oneshot::Sender<()>),
    Subscribe(mpsc::UnboundedSender<Denial>),
}

impl SandboxReports {
    /// Returns what enforces the sandbox, once the program has started in one.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.state.lock().mechanism
    }

    /// Returns the recent denials, the latest first. The list includes every refusal that the program has
    /// already noticed, even if the program's own output arrived before the shim's report was read.
    pub async fn denials(&self) -> Vec<RecentDenial> {
        let (done, caught_up) = oneshot::channel();
        self.ask_reader(ReaderRequest::CatchUp(done));
        let _ = caught_up.await;
        self.state.lock().recent.iter().cloned().collect()
    }

    /// Returns a channel with every later denial, repeats included, which closes when the tree has ended. A
    /// tree has one subscriber, who must keep reading.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Denial> {
        let (sender, denials) = mpsc::unbounded_channel();
        self.ask_reader(ReaderRequest::Subscribe(sender));
        denials
    }

    fn ask_reader(&self, request: ReaderRequest) {
        if let Some(reader) = &self.reader {
            let _ = reader.send(request);
        }
    }
}

#[cfg_attr(windows, expect(dead_code, reason = "Windows has no shim"))]
impl SandboxReports {
    pub(super) fn with_reader(reader: mpsc::UnboundedSender<ReaderRequest>) -> Self {
        Self { state: Arc::default(), reader: Some(reader) }
    }

    pub(super) fn set_mechanism(&self, mechanism: Option<Mechanism>) {
        self.state.lock().mechanism = mechanism;
    }

    pub(super) fn add(&self, denial: Denial, now: Instant) {
        let recent = &mut self.state.lock().recent;
        if let Some(index) = recent.iter().position(|earlier| earlier.denial == denial) {
            recent.remove(index);
        }
        recent.truncate(MAX_RECENT_DENIALS - 1);
        recent.push_front(RecentDenial { denial, last_seen: now });
    }
}
