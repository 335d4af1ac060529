//! The benchmark, which shares no code with the product. `tests/bench/run` starts it, and `docs/benchmark.md`
//! describes the method.

mod api;
mod child;
mod cli;
mod contenders;
mod costly;
mod daemon;
mod footprint;
mod growth;
mod http;
mod installed;
mod large;
mod replay;
mod report;
mod sandbox;
mod search;
mod system;

const PARTS: [(&str, fn()); 11] = [
    ("cli", cli::measure),
    ("api", api::measure),
    ("peer-api", api::measure_peers),
    ("large", large::measure),
    ("footprint", footprint::measure),
    ("scale", footprint::measure_many_servers),
    ("sandbox", sandbox::measure),
    ("installed", installed::measure),
    ("search", search::measure),
    ("costly", costly::measure),
    ("growth", growth::measure),
];

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some(child::SUBCOMMAND) => return child::serve(),
        Some(contenders::BARE_SUBCOMMAND) => return contenders::serve_bare(),
        Some(replay::SUBCOMMAND) => return replay::serve(&args[1]),
        _ => {}
    }
    let names = PARTS.map(|(name, _)| name);
    assert!(args.iter().all(|arg| names.contains(&arg.as_str())), "unknown part; choose from {names:?}");
    report::print_header();
    for (name, measure) in PARTS {
        if args.is_empty() || args.iter().any(|arg| arg == name) {
            measure();
        }
    }
}
