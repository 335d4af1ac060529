//! The second suite: real servers, a real browser, real users and real disks.
//! `tests/real/run` installs what it needs and runs it.

mod browser;
mod conformance;
mod disks;
mod hosts;
mod sdks;
mod servers;
mod tokens;
mod users;

use std::path::PathBuf;

fn installed(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("REAL_SERVERS").expect("run these tests with tests/real/run")).join(path)
}

/// The interpreter and the script of one of `tests/real/peers`.
fn peer(file: &str) -> [String; 2] {
    let interpreter = match file {
        "server-old.py" => installed("python-old/bin/python"),
        _ if file.ends_with(".py") => installed("python-sdk/bin/python"),
        _ => "node".into(),
    };
    [interpreter, installed("peers").join(file)].map(|path| path.display().to_string())
}
