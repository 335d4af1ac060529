//! Small calls over HTTP, from one client and from many.

use std::time::Duration;

use crate::child::{self, Call, Direct};
use crate::contenders::{self, Contender, PEERS, Tool};
use crate::http::{self, Client};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Samples};

pub const ROUNDS: usize = 20;
const CALLS_PER_ROUND: usize = 1000;

/// Adds one round's times.
pub fn time_calls(samples: &mut Samples, mut call_and_check: impl FnMut(usize)) {
    (0..CALLS_PER_ROUND).for_each(|n| samples.time(|| call_and_check(n)));
}

pub fn echo(client: &mut Client, n: usize) {
    child::check(client.call(Call::Echo(n)), &Call::Echo(n).result());
}

pub fn measure() {
    let contender = Contender::new(Tool::Ours);
    let ((port, _), (bare_port, _bare)) = (contender.start_daemon(), contenders::start_bare());
    let (mut ours, mut bare, mut direct) =
        (Client::connect(port, "s"), Client::connect(bare_port, "s"), Direct::start());
    let mut times = <[Samples; 3]>::default();
    for _ in 0..ROUNDS {
        time_calls(&mut times[0], |n| child::check(direct.call(Call::Echo(n)), &Call::Echo(n).result()));
        time_calls(&mut times[1], |_| echo(&mut bare, 0));
        time_calls(&mut times[2], |n| echo(&mut ours, n));
    }
    let floor =
        times[0].show("The child, called directly", "ms") + times[1].show("A bare actix-web handler", "ms");
    let ratio = times[2].show("API call, one client", "ms") / floor;
    report::judge("Ours ÷ the sum of those two", ratio, "×", AtMost(1.5));

    let (mut ours, mut bare) = <(Samples, Samples)>::default();
    for _ in 0..7 {
        bare.0.push(http::rate(bare_port, 32, Duration::from_secs(1), |_| Call::Echo(0)));
        ours.0.push(http::rate(port, 32, Duration::from_secs(1), Call::Echo));
    }
    let floor = bare.show("The bare handler, 32 clients", "/s");
    report::judge(
        "Ours ÷ the bare handler",
        100.0 * ours.show("API, 32 clients", "/s") / floor,
        "%",
        AtLeast(60.0),
    );
}

pub fn measure_peers() {
    PEERS.into_iter().for_each(measure_peer);
}

/// A peer's API is MCP over HTTP.
fn measure_peer(tool: Tool) {
    let peer = Contender::new(tool);
    let (url, _server) = peer.serve_http();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let post = |session: Option<&str>, body: &str| {
        let request = agent.post(&url).header("accept", "application/json, text/event-stream");
        let request = session.iter().fold(request, |request, id| request.header("mcp-session-id", *id));
        request.content_type("application/json").send(body).unwrap()
    };
    let client =
        r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
    let greeting =
        post(None, &format!(r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{client}}}"#));
    let session = greeting.headers().get("mcp-session-id").map(|id| id.to_str().unwrap());
    for (what, call, count) in [("API call", Call::Echo(7), 300), ("8 MB of text", Call::Text(8), 5)] {
        let (mut times, expected) = (Samples::default(), call.result());
        let text = expected.split_once(r#""text":"#).unwrap().1.trim_end_matches(['}', ']']);
        let read =
            || post(session, &call.request()).body_mut().with_config().limit(u64::MAX).read_to_string();
        let wrong = (0..count).filter(|_| !times.time(read).unwrap().contains(text)).count();
        let flaw = if wrong > 0 { format!(" ({wrong} of {count} replies differed)") } else { String::new() };
        times.show(&format!("{what}, {}{flaw}", peer.name()), "ms");
    }
}
