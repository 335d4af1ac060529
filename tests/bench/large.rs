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
        let mut small = Comparison::of(call(8));
        let mut large = Comparison::of(call(80));
        for _ in 0..7 {
            small.run(5);
            large.run(1);
        }
        let floor = small.direct_times.parsed.show(&format!("8 MB {kind}, from the child"), "ms");
        let time = small.our_times.parsed.show(&format!("8 MB {kind}, through the API"), "ms");
        report::judge("Ours ÷ the child", time / floor, "×", AtMost(2.0));
        let unparsed = small.our_times.received.median() / small.direct_times.received.median();
        report::show("The same, up to the last byte, unparsed", unparsed, "×");
        report::judge("Peak resident ÷ its size", system::peak_resident(small.pid) / 8.0, "×", AtMost(4.0));
        let longer = large.our_times.parsed.show(&format!("80 MB {kind}, through the API"), "ms");
        report::judge("Its time a byte ÷ that at 8 MB", longer / 10.0 / time, "×", AtMost(1.25));
        report::judge("Peak resident ÷ its size", system::peak_resident(large.pid) / 80.0, "×", AtMost(4.0));
    }
    for (server, whose) in [("s1", "another server"), ("s", "the same server")] {
        let times = beside_large_results(server);
        times.show(&format!("Small call while {whose} sends 8 MB results"), "ms");
        report::judge("Its p99", times.percentile(99), "ms", AtMost(10.0));
    }
}

/// One call, made directly and through a daemon of its own.
struct Comparison {
    call: Call,
    expected: String,
    direct: Direct,
    client: Client,
    pid: u32,
    direct_times: Times,
    our_times: Times,
    _contender: Contender,
}

impl Comparison {
    fn of(call: Call) -> Self {
        let (contender, expected) = (Contender::new(Tool::Ours), call.result());
        let (port, pid) = contender.start_daemon();
        let (mut direct, mut client) = (Direct::start(), Client::connect(port, "s"));
        child::check(direct.call(call), &expected);
        child::check(client.call(call), &expected);
        let (direct_times, our_times) = Default::default();
        Self { call, expected, direct, client, pid, direct_times, our_times, _contender: contender }
    }

    fn run(&mut self, count: usize) {
        for _ in 0..count {
            self.direct_times.add(&self.expected, || self.direct.call(self.call));
            self.our_times.add(&self.expected, || self.client.call(self.call));
        }
    }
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
