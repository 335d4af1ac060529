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
mod host;
mod http;
mod installed;
mod large;
mod replay;
mod report;
mod sandbox;
mod search;
mod stdio;
mod system;

const PARTS: [(&str, fn()); 12] = [
    ("cli", cli::measure),
    ("api", api::measure),
    ("peer-api", api::measure_peers),
    ("stdio", stdio::measure),
    ("large", large::measure),
    ("footprint", footprint::measure),
    ("scale", footprint::measure_many_servers),
    ("sandbox", sandbox::measure),
    ("installed", installed::measure),
    ("search", search::measure),
    ("costly", costly::measure),
    ("growth", growth::measure),
];

/// The parts that run other products, which get no network but loopback.
const PARTS_WITH_PEERS: [&str; 3] = ["cli", "peer-api", "stdio"];

/// The argument that makes the benchmark's executable run one part, inside the namespaces that were made for it.
const ISOLATED_SUBCOMMAND: &str = "__isolated";

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some(child::SUBCOMMAND) => return child::serve(),
        Some(contenders::BARE_SUBCOMMAND) => return contenders::serve_bare(),
        Some(replay::SUBCOMMAND) => return replay::serve(&args[1]),
        Some(ISOLATED_SUBCOMMAND) => return measure(&args[1]),
        _ => {}
    }
    let names = PARTS.map(|(name, _)| name);
    assert!(args.iter().all(|arg| names.contains(&arg.as_str())), "unknown part; choose from {names:?}");
    report::print_header();
    for name in names.into_iter().filter(|name| args.is_empty() || args.iter().any(|arg| arg == name)) {
        if PARTS_WITH_PEERS.contains(&name) {
            measure_in_namespaces(name);
        } else {
            measure(name);
        }
    }
}

fn measure(part: &str) {
    let (_, measure) = PARTS.into_iter().find(|(name, _)| *name == part).unwrap();
    measure();
}

/// Runs a part where it can reach only loopback, and where every process ends with it.
fn measure_in_namespaces(part: &str) {
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as the namespace's first process, which collects the daemons that have ended.
    command.args(["bash", "-c", r#"ip link set lo up && "$@"; exit"#, "-"]);
    command.arg(std::env::current_exe().unwrap()).args([ISOLATED_SUBCOMMAND, part]);
    assert!(command.status().expect("install unshare, from util-linux").success(), "the part {part} failed");
}
