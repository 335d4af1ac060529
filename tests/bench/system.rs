//! Processes, and what Linux says of them.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// Ends a process when dropped.
pub struct Guard(pub Child);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn myself(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(role);
    command
}

#[track_caller]
pub fn wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match probe() {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "gave up waiting"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The sum of the numbers on those lines of a file of `/proc` that have `key` in their name.
fn field(path: impl AsRef<Path>, key: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let values = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.contains(key));
    values.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<f64>().ok()).sum()
}

const MEGABYTES_PER_KIB: f64 = 1024.0 / 1e6;

pub fn resident(pid: u32) -> f64 {
    field(format!("/proc/{pid}/status"), "VmRSS") * MEGABYTES_PER_KIB
}

pub fn peak_resident(pid: u32) -> f64 {
    field(format!("/proc/{pid}/status"), "VmHWM") * MEGABYTES_PER_KIB
}

pub fn private(pid: u32) -> f64 {
    field(format!("/proc/{pid}/smaps_rollup"), "Private_") * MEGABYTES_PER_KIB
}

fn threads(pid: u32) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().map(|thread| thread.path())
}

/// How often its threads have been woken.
pub fn wakeups(pid: u32) -> f64 {
    threads(pid).map(|thread| field(thread.join("status"), "ctxt_switches")).sum()
}

pub fn children(pid: u32) -> Vec<u32> {
    let parent = |child: &u32| field(format!("/proc/{child}/status"), "PPid") as u32;
    all().filter(|child| parent(child) == pid).collect()
}

/// Those with this `HOME` that run Node.
pub fn node_processes(home: &Path) -> Vec<u32> {
    let mark = format!("HOME={}\0", home.display());
    let is_node = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it.ends_with("node"));
    let is_marked =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains(&mark));
    all().filter(is_node).filter(is_marked).collect()
}

fn all() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
