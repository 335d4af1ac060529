//! Large results, and small calls beside them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::child::{self, Call, Direct};
use crate::contenders::{Contender, Tool};
use crate::http::Client;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};
use crate::{api, system};

/// Until the last byte has come, and until the reply is parsed too.
#[derive(Default)]
struct Times {
    received: Samples,
    parsed: Samples,
}

impl Times {
    fn add<'a>(&mut self, expected: &str, call: impl FnOnce() -> &'a [u8]) {
        self.parsed.time(|| child::check(self.received.time(call), expected));
    }
}

pub fn measure() {
    for (kind, call) in [("text", Call::Text as fn(usize) -> Call), ("structured", Call::Structured)] {
        let (direct, ours, peak) = compare(call(8), 21);
        let floor = direct.parsed.show(&format!("8 MB {kind}, from the child"), "ms");
        let small = ours.parsed.show(&format!("8 MB {kind}, through the API"), "ms");
        report::judge("Ours ÷ the child", small / floor, "×", AtMost(2.0));
        report::show(
            "The same, up to the last byte, unparsed",
            ours.received.median() / direct.received.median(),
            "×",
        );
        report::judge("Peak resident ÷ its size", peak / 8.0, "×", AtMost(4.0));
        let (_, ours, peak) = compare(call(80), 5);
        let large = ours.parsed.show(&format!("80 MB {kind}, through the API"), "ms");
        report::judge("Its time a byte ÷ that at 8 MB", large / 10.0 / small, "×", AtMost(1.25));
        report::judge("Peak resident ÷ its size", peak / 80.0, "×", AtMost(4.0));
    }
    for (server, whose) in [("s1", "another server"), ("s", "the same server")] {
        let times = beside_large_results(server);
        times.show(&format!("Small call while {whose} sends 8 MB results"), "ms");
        report::judge("Its p99", times.percentile(99), "ms", AtMost(10.0));
    }
}

/// Directly and through a new daemon, with that one's peak memory.
fn compare(call: Call, count: usize) -> (Times, Times, f64) {
    let (contender, expected) = (Contender::new(Tool::Ours), call.result());
    let (port, pid) = contender.start_daemon();
    let (mut direct, mut client) = (Direct::start(), Client::connect(port, "s"));
    child::check(direct.call(call), &expected);
    child::check(client.call(call), &expected);
    let (mut theirs, mut ours) = <(Times, Times)>::default();
    for _ in 0..count {
        theirs.add(&expected, || direct.call(call));
        ours.add(&expected, || client.call(call));
    }
    (theirs, ours, system::peak_resident(pid))
}

fn beside_large_results(large_from: &'static str) -> Samples {
    let contender = Contender::with_servers(Tool::Ours, 2);
    let (port, _) = contender.start_daemon();
    let (mut small, mut large) = (Client::connect(port, "s"), Client::connect(port, large_from));
    let calls = [Call::Text(8), Call::Structured(8)].map(|call| (call, call.result()));
    let mut fetch_both =
        || calls.iter().for_each(|(call, expected)| child::check(large.call(*call), expected));
    fetch_both();
    api::echo(&mut small, 0);
    let (is_over, mut times, began) = (AtomicBool::new(false), Samples::default(), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                fetch_both();
            }
        });
        // Spaced out, or the quick calls between two large results would drown the slow ones.
        while began.elapsed() < Duration::from_secs(6) {
            std::thread::sleep(Duration::from_millis(5));
            times.time(|| api::echo(&mut small, 1));
        }
        is_over.store(true, Ordering::Relaxed);
    });
    times
}
