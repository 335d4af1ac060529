//! A call from a shell, with and without a daemon running. Contenders take turns, so that a busy moment hits all.

use crate::contenders::{Contender, PEERS, Tool};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Samples};
use crate::system;

const ROUNDS: usize = 11;
/// How many of ours fit in a round.
const OURS_PER_ROUND: usize = 50;

pub fn measure() {
    let (ours, peers) = (Contender::new(Tool::Ours), PEERS.map(Contender::new));
    let (mut our_cold, mut our_warm, mut empty) = <(Samples, Samples, Samples)>::default();
    let (mut cold, mut warm) = <([Samples; 2], [Samples; 2])>::default();
    let mut memory = [0.0; 2];
    for round in 0..ROUNDS {
        for _ in 0..3 {
            ours.shut_down();
            our_cold.time(|| ours.echo(round));
        }
        // The daemon counts a new catalog's tokens in the background.
        let pid = ours.start_daemon().1;
        system::wait_for(|| (system::children(pid).len() == 1).then_some(()));
        for n in 0..OURS_PER_ROUND {
            our_warm.time(|| ours.echo(n));
            empty.time(|| assert!(ours.program("/bin/true").output().unwrap().status.success()));
        }
        for (index, peer) in peers.iter().enumerate() {
            cold[index].time(|| (peer.prepare(), peer.echo(round)));
            warm[index].time(|| peer.echo(round));
            memory[index] = system::node_processes(peer.home()).into_iter().map(system::resident).sum();
            peer.shut_down();
        }
    }

    let fastest = |what: &str, samples: &[Samples; 2]| {
        let medians =
            peers.iter().zip(samples).map(|(peer, it)| it.show(&format!("{what}, {}", peer.name()), "ms"));
        medians.fold(f64::MAX, f64::min)
    };
    let (floor, our_warm) = (empty.show("An empty process", "ms"), our_warm.show("Warm CLI call", "ms"));
    report::judge("The fastest peer ÷ ours", fastest("Warm CLI call", &warm) / our_warm, "×", AtLeast(150.0));
    report::judge("Ours ÷ an empty process", our_warm / floor, "×", AtMost(3.0));
    let our_cold = our_cold.show("First call, no daemon", "ms");
    report::judge("The fastest peer ÷ ours", fastest("First call", &cold) / our_cold, "×", AtLeast(30.0));
    for (peer, memory) in peers.iter().zip(memory) {
        report::show(&format!("Resident with one session, {}", peer.name()), memory, "MB");
    }
}
