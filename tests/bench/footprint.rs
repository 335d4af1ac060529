//! Measures the memory and wake-ups of an idle daemon, and the cost of running many servers.

use std::time::Duration;

use crate::child::{self, Call};
use crate::contenders::{Contender, Product};
use crate::http::{self, Client};
use crate::report::{self, Samples};
use crate::{api, system};

/// The wait after a burst of calls. Idle threads and connections end within this time.
const SETTLE_TIME: Duration = Duration::from_secs(15);
const WATCH_TIME: Duration = Duration::from_secs(10);
const RUNNING_SERVERS: usize = 200;

pub fn measure() {
    let contender = Contender::new(Product::Ours);
    let (port, pid) = contender.start_daemon();
    let idle = system::resident_mb(pid);
    report::show("Idle daemon, resident", idle, "MB");

    http::calls_per_second(port, 32, Duration::from_secs(3), Call::Echo);
    std::thread::scope(|scope| {
        for call in [Call::Text(8), Call::Structured(8), Call::Text(80)] {
            let mut client = Client::connect(port, "s");
            let expected = call.result();
            scope.spawn(move || (0..5).for_each(|_| child::assert_result(client.call(call), &expected)));
        }
    });
    contender.run(&["stop", "s"]);
    std::thread::sleep(SETTLE_TIME);
    report::show("Resident growth after a burst", system::resident_mb(pid) - idle, "MB");
    let before = system::wakeups(pid);
    std::thread::sleep(WATCH_TIME);
    report::show("Wake-ups in 10 s without sessions", system::wakeups(pid) - before, "");
}

pub fn measure_many_servers() {
    let one = Contender::new(Product::Ours);
    let many = Contender::with_servers(Product::Ours, 1000);
    let (one_server_port, _) = one.start_daemon();
    let (port, pid) = many.start_daemon();
    many.echo(0);
    system::wait_for(|| (system::children(pid).len() == 1).then_some(()));
    let private =
        || system::private_mb(pid) + system::children(pid).into_iter().map(system::private_mb).sum::<f64>();
    let before = private();
    for n in 1..RUNNING_SERVERS {
        many.run(&["call", &format!("s{n}"), "echo"]);
    }
    system::wait_for(|| (system::children(pid).len() == RUNNING_SERVERS).then_some(()));
    report::show(
        "Each session, private, with its shim",
        (private() - before) / (RUNNING_SERVERS - 1) as f64,
        "MB",
    );

    let mut clients = [one_server_port, port].map(|port| (Client::connect(port, "s"), Samples::default()));
    for _ in 0..api::ROUNDS {
        for (client, times) in &mut clients {
            api::time_calls(times, |n| api::echo(client, n));
        }
    }
    let baseline = clients[0].1.show("API call, one server", "ms");
    let ratio = clients[1].1.show("API call, 1,000 servers with 200 running", "ms") / baseline;
    report::show("Many ÷ one", ratio, "×");
}
