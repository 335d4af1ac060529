//! The clock for deadlines. It stands still while the daemon is frozen (suspended or stalled), so a freeze
//! extends every deadline by the time that was lost, and by no more. The server was probably frozen too, or its
//! reply is still waiting to be read.
//!
//! An [`Instant`] from [`now`] may only be compared with others from [`now`].

use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use super::sync::Mutex;

/// How often the clock checks for a freeze. At most this much of a freeze counts as running time.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A timer that is this late was delayed by a freeze rather than by ordinary load.
pub const FREEZE_THRESHOLD: Duration = Duration::from_secs(1);

/// Turns real time into running time, by subtracting the lateness of heartbeats. It reads no clock itself.
#[derive(Debug)]
pub struct FreezeDetector {
    lost: Duration,
    /// The real time at which the next heartbeat is due, or `None` while there are no heartbeats.
    next_heartbeat: Option<Instant>,
}

impl FreezeDetector {
    pub const fn new() -> Self {
        Self { lost: Duration::ZERO, next_heartbeat: None }
    }

    /// Returns the running time at `real`. Whoever reads it first after a freeze has the freeze subtracted,
    /// so it does not matter which timer fires first.
    pub fn running_time(&mut self, real: Instant) -> Instant {
        if let Some(due) = self.next_heartbeat
            && real >= due + FREEZE_THRESHOLD
        {
            self.lost += real - due;
            self.next_heartbeat = Some(real);
        }
        real - self.lost
    }

    /// Records a heartbeat, and expects the next one after [`HEARTBEAT_INTERVAL`].
    pub fn heartbeat(&mut self, real: Instant) {
        self.running_time(real);
        self.next_heartbeat = Some(real + HEARTBEAT_INTERVAL);
    }
}

struct Clock {
    detector: FreezeDetector,
    /// How many tasks wait for a deadline. Heartbeats stop at zero, so that an idle daemon never wakes.
    sleepers: usize,
}

static CLOCK: Mutex<Clock> = Mutex::new(Clock { detector: FreezeDetector::new(), sleepers: 0 });

static LAG_OBSERVER: OnceLock<Box<dyn Fn(Duration) + Send + Sync>> = OnceLock::new();

/// Has `observer` told how late each heartbeat is, which is how long any task would have waited for the thread at
/// that moment. Heartbeats run only while something waits for a deadline, so measuring adds no wake-up.
pub fn observe_lag(observer: impl Fn(Duration) + Send + Sync + 'static) {
    let _ = LAG_OBSERVER.set(Box::new(observer));
}

/// Returns the current time, less all the time that was lost to freezes.
pub fn now() -> Instant {
    CLOCK.lock().detector.running_time(Instant::now())
}

/// Sleeps until [`now`] reaches `deadline`.
pub async fn sleep_until(deadline: Instant) {
    let _sleeper = Sleeper::new();
    loop {
        tokio::time::sleep(deadline.saturating_duration_since(now())).await;
        if now() >= deadline {
            return;
        }
    }
}

/// Sleeps for `limit` of running time, or for ever if there is no limit.
pub async fn expiry(limit: Option<Duration>) {
    match limit {
        Some(limit) => sleep_until(now() + limit).await,
        None => std::future::pending().await,
    }
}

/// Runs `work` for at most `limit` of running time. Returns `None` if it did not finish.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = expiry(Some(limit)) => None,
    }
}

/// Sleeps for `period`, and starts over if the daemon was frozen when it ran out. This needs no heartbeats, so
/// it suits a watchdog that runs all the time and may safely be late. For a deadline, use [`expiry`].
pub async fn sleep_awake(period: Duration) {
    loop {
        let due = Instant::now() + period;
        tokio::time::sleep_until(due.into()).await;
        if due.elapsed() < FREEZE_THRESHOLD {
            return;
        }
    }
}

/// Keeps the heartbeats going while it lives.
struct Sleeper;

impl Sleeper {
    fn new() -> Self {
        let mut clock = CLOCK.lock();
        clock.sleepers += 1;
        if clock.detector.next_heartbeat.is_none() {
            let started = Instant::now();
            clock.detector.heartbeat(started);
            drop(clock);
            tokio::spawn(Heartbeats.run(started));
        }
        Self
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        CLOCK.lock().sleepers -= 1;
    }
}

/// The task that makes the heartbeats. However it ends, the detector stops expecting them.
struct Heartbeats;

impl Heartbeats {
    async fn run(self, mut last_heartbeat: Instant) {
        loop {
            let due = last_heartbeat + HEARTBEAT_INTERVAL;
            tokio::time::sleep_until(due.into()).await;
            last_heartbeat = Instant::now();
            if let Some(observer) = LAG_OBSERVER.get() {
                observer(last_heartbeat.saturating_duration_since(due));
            }
            let mut clock = CLOCK.lock();
            clock.detector.heartbeat(last_heartbeat);
            if clock.sleepers == 0 {
                return;
            }
        }
    }
}

impl Drop for Heartbeats {
    fn drop(&mut self) {
        CLOCK.lock().detector.next_heartbeat = None;
    }
}

/// Formats a duration as the config writes it, to the millisecond: "250ms", "1m 30s".
pub fn show(duration: Duration) -> humantime::FormattedDuration {
    let whole_millis = Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    humantime::format_duration(whole_millis)
}

/// Returns the Unix time in seconds. Unlike [`now`], it follows the system's clock.
pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Formats a time in RFC 3339, to the millisecond.
pub fn format_rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn beating_since(start: Instant) -> FreezeDetector {
        let mut detector = FreezeDetector::new();
        detector.heartbeat(start);
        detector
    }

    #[test]
    fn a_freeze_is_subtracted_once_whoever_notices_it_first() {
        let start = Instant::now();
        let thaw = start + HOUR;
        for is_heartbeat_first in [false, true] {
            let mut detector = beating_since(start);
            if is_heartbeat_first {
                detector.heartbeat(thaw);
            }
            assert_eq!(detector.running_time(thaw), start + HEARTBEAT_INTERVAL);
            detector.heartbeat(thaw);
            assert_eq!(detector.running_time(thaw + HEARTBEAT_INTERVAL), start + HEARTBEAT_INTERVAL * 2);
        }
    }

    #[test]
    fn a_heartbeat_that_is_slightly_late_loses_no_time() {
        let start = Instant::now();
        let late = start + HEARTBEAT_INTERVAL + FREEZE_THRESHOLD / 2;
        let mut detector = beating_since(start);
        detector.heartbeat(late);
        assert_eq!(detector.running_time(late), late);
    }

    #[test]
    fn time_without_heartbeats_is_not_a_freeze() {
        let later = Instant::now() + HOUR;
        assert_eq!(FreezeDetector::new().running_time(later), later);
    }

    #[test]
    fn a_duration_is_shown_to_the_millisecond() {
        assert_eq!(show(Duration::from_micros(90_250_999)).to_string(), "1m 30s 250ms");
    }
}
