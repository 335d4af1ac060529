//! Measures small calls over HTTP, from one client and from many.

use std::time::Duration;

use crate::child::{self, Call, DirectClient};
use crate::contenders::{self, Contender, PEERS, Product};
use crate::http::{self, Client};
use crate::report::{self, Samples};

pub const ROUNDS: usize = 20;
const CALLS_PER_ROUND: usize = 1000;

/// Makes one round of calls, and records the time of each.
pub fn time_calls(samples: &mut Samples, mut call_and_check: impl FnMut(usize)) {
    for n in 0..CALLS_PER_ROUND {
        samples.time(|| call_and_check(n));
    }
}

pub fn echo(client: &mut Client, n: usize) {
    child::assert_result(client.call(Call::Echo(n)), &Call::Echo(n).result());
}

pub fn measure() {
    let contender = Contender::new(Product::Ours);
    let (port, _) = contender.start_daemon();
    let (bare_port, _bare) = contenders::start_bare();
    let mut ours = Client::connect(port, "s");
    let mut bare = Client::connect(bare_port, "s");
    let mut direct = DirectClient::start();
    let mut direct_times = Samples::default();
    let mut bare_times = Samples::default();
    let mut our_times = Samples::default();
    for _ in 0..ROUNDS {
        time_calls(&mut direct_times, |n| {
            child::assert_result(direct.call(Call::Echo(n)), &Call::Echo(n).result())
        });
        time_calls(&mut bare_times, |_| echo(&mut bare, 0));
        time_calls(&mut our_times, |n| echo(&mut ours, n));
    }
    let baseline = direct_times.show("The child, called directly", "ms")
        + bare_times.show("A bare actix-web handler", "ms");
    let ratio = our_times.show("API call, one client", "ms") / baseline;
    report::show("Ours ÷ the sum of those two", ratio, "×");

    let mut our_rates = Samples::default();
    let mut bare_rates = Samples::default();
    for _ in 0..7 {
        bare_rates.0.push(http::calls_per_second(bare_port, 32, Duration::from_secs(1), |_| Call::Echo(0)));
        our_rates.0.push(http::calls_per_second(port, 32, Duration::from_secs(1), Call::Echo));
    }
    let baseline = bare_rates.show("The bare handler, 32 clients", "/s");
    report::show("Ours ÷ the bare handler", 100.0 * our_rates.show("API, 32 clients", "/s") / baseline, "%");
}

pub fn measure_peers() {
    PEERS.into_iter().for_each(measure_peer);
}

/// Measures a peer through MCP over HTTP, which is the API that the peers offer.
fn measure_peer(product: Product) {
    let peer = Contender::new(product);
    let (url, _server) = peer.serve_http();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let post = |session: Option<&str>, body: &str| {
        let mut request = agent.post(&url).header("accept", "application/json, text/event-stream");
        if let Some(id) = session {
            request = request.header("mcp-session-id", id);
        }
        request.content_type("application/json").send(body).unwrap()
    };
    let client =
        r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
    let handshake =
        post(None, &format!(r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{client}}}"#));
    let session = handshake.headers().get("mcp-session-id").map(|id| id.to_str().unwrap());
    for (what, call, count) in [("API call", Call::Echo(7), 300), ("8 MB of text", Call::Text(8), 5)] {
        let mut times = Samples::default();
        let expected = call.result();
        let text = expected.split_once(r#""text":"#).unwrap().1.trim_end_matches(['}', ']']);
        let read =
            || post(session, &call.request()).body_mut().with_config().limit(u64::MAX).read_to_string();
        let wrong = (0..count).filter(|_| !times.time(read).unwrap().contains(text)).count();
        let note = if wrong > 0 { format!(" ({wrong} of {count} replies differed)") } else { String::new() };
        times.show(&format!("{what}, {}{note}", peer.name()), "ms");
    }
}
