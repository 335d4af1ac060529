//! Waits out the restart of a daemon that is reached by URL, for a request that has not been sent.
//!
//! A refused connection alone does not tell a restart from a wrong URL or a daemon that is down. So the wait is
//! short, unless something shows that a daemon was there a moment ago.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::config::Settings;
use crate::util::clock::show;
use crate::util::text;

/// This covers the time from one daemon's exit, or crash, until systemd has started the next.
const WAIT_WITHOUT_SIGN: Duration = Duration::from_secs(5);
/// This also covers the time that the old daemon takes to drain.
const WAIT_FOR_RESTART: Duration = Duration::from_secs(30);
/// A restart that is over by this time is not worth a line of output.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a client has found at the daemon's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Serving,
    /// A daemon is shutting down there, or served this client earlier.
    Restarting,
    Absent,
}

/// The wait of one request. Its deadline holds for all of that request's attempts together.
pub struct RestartWait<'a> {
    settings: &'a Settings,
    began: Instant,
    has_seen_restart: bool,
    has_told_user: bool,
}

impl<'a> RestartWait<'a> {
    pub fn begin(settings: &'a Settings) -> Self {
        Self { settings, began: Instant::now(), has_seen_restart: false, has_told_user: false }
    }

    /// Calls `probe` until a daemon serves. Returns false if the deadline passes first.
    pub fn until_serving(&mut self, mut presence: Presence, probe: impl Fn() -> Presence) -> bool {
        while presence != Presence::Serving {
            self.has_seen_restart |= presence == Presence::Restarting;
            let time_left = self.limit().saturating_sub(self.began.elapsed());
            if time_left.is_zero() {
                return false;
            }
            if self.began.elapsed() >= NOTICE_DELAY && !self.has_told_user {
                self.tell_user();
            }
            std::thread::sleep(POLL_INTERVAL.min(time_left));
            presence = probe();
        }
        true
    }

    fn limit(&self) -> Duration {
        let default = if self.has_seen_restart { WAIT_FOR_RESTART } else { WAIT_WITHOUT_SIGN };
        self.settings.reconnect_wait.map_or(default, |wait| wait.0)
    }

    fn tell_user(&mut self) {
        self.has_told_user = true;
        let url = text::printable_name(self.settings.url.as_deref().unwrap_or_default());
        let _ = writeln!(
            io::stderr(),
            "Notice: Waiting up to {} for the daemon at {url}, which may be restarting.",
            show(self.limit())
        );
    }
}
