//! Measures large results, and the latency of small calls while large results are being sent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::child::{self, Call, DirectClient};
use crate::contenders::{Contender, Product};
use crate::http::Client;
use crate::report::{self, Samples};
use crate::{api, system};

/// The times of calls until the last byte is received, and until the reply is also parsed.
#[derive(Default)]
struct Times {
    received: Samples,
    parsed: Samples,
}

impl Times {
    fn add<'a>(&mut self, expected: &str, call: impl FnOnce() -> &'a [u8]) {
        self.parsed.time(|| child::assert_result(self.received.time(call), expected));
    }
}

pub fn measure() {
    for (kind, call) in [("text", Call::Text as fn(usize) -> Call), ("structured", Call::Structured)] {
        let mut small = Comparison::new(call(8));
        let mut large = Comparison::new(call(80));
        for _ in 0..7 {
            small.run(5);
            large.run(1);
        }
        let baseline = small.direct_times.parsed.show(&format!("8 MB {kind}, from the child"), "ms");
        let time = small.our_times.parsed.show(&format!("8 MB {kind}, through the API"), "ms");
        report::show("Ours ÷ the child", time / baseline, "×");
        let unparsed = small.our_times.received.median() / small.direct_times.received.median();
        report::show("The same, up to the last byte, unparsed", unparsed, "×");
        report::show("Peak resident ÷ the result's size", system::peak_resident_mb(small.pid) / 8.0, "×");
        let longer = large.our_times.parsed.show(&format!("80 MB {kind}, through the API"), "ms");
        report::show("Time per byte at 80 MB ÷ at 8 MB", longer / 10.0 / time, "×");
        report::show("Peak resident ÷ the result's size", system::peak_resident_mb(large.pid) / 80.0, "×");
    }
    for (server, whose) in [("s1", "another server"), ("s", "the same server")] {
        let times = time_small_calls_during_large_results(server);
        times.show(&format!("Small call while {whose} sends 8 MB results"), "ms");
        report::show("p99 of those small calls", times.percentile(99), "ms");
    }
}

/// Times one kind of call, both directly and through a daemon that serves nothing else.
struct Comparison {
    call: Call,
    expected: String,
    direct: DirectClient,
    client: Client,
    pid: u32,
    direct_times: Times,
    our_times: Times,
    _contender: Contender,
}

impl Comparison {
    fn new(call: Call) -> Self {
        let contender = Contender::new(Product::Ours);
        let expected = call.result();
        let (port, pid) = contender.start_daemon();
        let mut direct = DirectClient::start();
        let mut client = Client::connect(port, "s");
        child::assert_result(direct.call(call), &expected);
        child::assert_result(client.call(call), &expected);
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

fn time_small_calls_during_large_results(large_from: &'static str) -> Samples {
    let contender = Contender::with_servers(Product::Ours, 2);
    let (port, _) = contender.start_daemon();
    let mut small = Client::connect(port, "s");
    let mut large = Client::connect(port, large_from);
    let calls = [Call::Text(8), Call::Structured(8)].map(|call| (call, call.result()));
    let mut fetch_both =
        || calls.iter().for_each(|(call, expected)| child::assert_result(large.call(*call), expected));
    fetch_both();
    api::echo(&mut small, 0);
    let is_done = AtomicBool::new(false);
    let mut times = Samples::default();
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                fetch_both();
            }
        });
        // The calls are spaced out. Otherwise the many quick calls between two large results would hide the
        // few slow ones from the percentiles.
        while start.elapsed() < Duration::from_secs(6) {
            std::thread::sleep(Duration::from_millis(5));
            times.time(|| api::echo(&mut small, 1));
        }
        is_done.store(true, Ordering::Relaxed);
    });
    times
}
