//! Measures a call from a shell, with and without a running daemon. The contenders take turns, so that a busy
//! moment on the machine slows them all.

use crate::contenders::{Contender, PEERS, Product};
use crate::report::{self, Samples};
use crate::system;

const ROUNDS: usize = 11;
/// Our warm calls are so much quicker than a peer's that a round has time for many.
const OUR_WARM_CALLS_PER_ROUND: usize = 50;

pub fn measure() {
    let ours = Contender::new(Product::Ours);
    let peers = PEERS.map(Contender::new);
    let mut our_cold = Samples::default();
    let mut our_warm = Samples::default();
    let mut empty_process = Samples::default();
    let mut peer_cold = <[Samples; 2]>::default();
    let mut peer_warm = <[Samples; 2]>::default();
    let mut memory = [0.0; 2];
    for round in 0..ROUNDS {
        for _ in 0..3 {
            ours.shut_down();
            our_cold.time(|| ours.echo(round));
        }
        // A helper process counts the tokens of a new tool list. Wait until it has exited.
        let pid = ours.start_daemon().1;
        system::wait_for(|| (system::children(pid).len() == 1).then_some(()));
        for n in 0..OUR_WARM_CALLS_PER_ROUND {
            our_warm.time(|| ours.echo(n));
            empty_process.time(|| assert!(ours.program("/bin/true").output().unwrap().status.success()));
        }
        for (index, peer) in peers.iter().enumerate() {
            peer_cold[index].time(|| {
                peer.prepare();
                peer.echo(round);
            });
            peer_warm[index].time(|| peer.echo(round));
            memory[index] = system::node_processes(peer.home()).into_iter().map(system::resident_mb).sum();
            peer.shut_down();
        }
    }

    let fastest = |what: &str, samples: &[Samples; 2]| {
        let medians = peers
            .iter()
            .zip(samples)
            .map(|(peer, times)| times.show(&format!("{what}, {}", peer.name()), "ms"));
        medians.fold(f64::MAX, f64::min)
    };
    let baseline = empty_process.show("An empty process", "ms");
    let our_warm = our_warm.show("Warm CLI call", "ms");
    report::show("The fastest peer ÷ ours", fastest("Warm CLI call", &peer_warm) / our_warm, "×");
    report::show("Ours ÷ an empty process", our_warm / baseline, "×");
    let our_cold = our_cold.show("First call, no daemon", "ms");
    report::show("The fastest peer ÷ ours", fastest("First call", &peer_cold) / our_cold, "×");
    for (peer, memory) in peers.iter().zip(memory) {
        report::show(&format!("Resident with one session, {}", peer.name()), memory, "MB");
    }
}
