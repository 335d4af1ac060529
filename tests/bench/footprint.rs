//! What the daemon costs while nobody calls, and what many servers add.

use std::time::Duration;

use crate::child::{self, Call};
use crate::contenders::{Contender, Tool};
use crate::http::{self, Client};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};
use crate::{api, system};

/// Longer than spare threads and open connections live.
const SETTLING: Duration = Duration::from_secs(15);
const WATCHED: Duration = Duration::from_secs(10);
const RUNNING: usize = 200;

pub fn measure() {
    let contender = Contender::new(Tool::Ours);
    let (port, pid) = contender.start_daemon();
    let idle = system::resident(pid);
    report::judge("Idle daemon, resident", idle, "MB", AtMost(15.0));

    http::rate(port, 32, Duration::from_secs(3), Call::Echo);
    std::thread::scope(|scope| {
        for call in [Call::Text(8), Call::Structured(8), Call::Text(80)] {
            let (mut client, expected) = (Client::connect(port, "s"), call.result());
            scope.spawn(move || (0..5).for_each(|_| child::check(client.call(call), &expected)));
        }
    });
    contender.run(&["stop", "s"]);
    std::thread::sleep(SETTLING);
    report::judge("More than that after a burst", system::resident(pid) - idle, "MB", AtMost(5.0));
    let before = system::wakeups(pid);
    std::thread::sleep(WATCHED);
    report::judge("Wake-ups in 10 s without sessions", system::wakeups(pid) - before, "", AtMost(0.0));
}

pub fn at_scale() {
    let (one, many) = (Contender::new(Tool::Ours), Contender::with_servers(Tool::Ours, 1000));
    let ((small_port, _), (port, pid)) = (one.start_daemon(), many.start_daemon());
    many.echo(0);
    system::wait_for(|| (system::children(pid).len() == 1).then_some(()));
    let private =
        || system::private(pid) + system::children(pid).into_iter().map(system::private).sum::<f64>();
    let before = private();
    (1..RUNNING).for_each(|n| drop(many.run(&["call", &format!("s{n}"), "echo"])));
    system::wait_for(|| (system::children(pid).len() == RUNNING).then_some(()));
    report::judge(
        "Each session, private, with its shim",
        (private() - before) / (RUNNING - 1) as f64,
        "MB",
        AtMost(1.0),
    );

    let mut clients = [small_port, port].map(|port| (Client::connect(port, "s"), Samples::default()));
    for _ in 0..api::ROUNDS {
        for (client, times) in &mut clients {
            api::time_calls(times, |n| api::echo(client, n));
        }
    }
    let floor = clients[0].1.show("API call, one server", "ms");
    let ratio = clients[1].1.show("API call, 1,000 servers with 200 running", "ms") / floor;
    report::judge("Many ÷ one", ratio, "×", AtMost(1.2));
}
