//! Starts processes, and reads their memory, CPU time and wake-ups from Linux.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};

/// Kills a child process when dropped.
pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Prepares a command that runs the benchmark's executable as one of its helper servers.
pub fn own_executable(subcommand: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(subcommand);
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

/// Sums the values of the `name: value` lines of a `/proc` file whose name contains `key`.
fn sum_fields(path: impl AsRef<Path>, key: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let values = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.contains(key));
    values.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<f64>().ok()).sum()
}

const MEGABYTES_PER_KIB: f64 = 1024.0 / 1e6;

pub fn resident_mb(pid: u32) -> f64 {
    sum_fields(format!("/proc/{pid}/status"), "VmRSS") * MEGABYTES_PER_KIB
}

pub fn peak_resident_mb(pid: u32) -> f64 {
    sum_fields(format!("/proc/{pid}/status"), "VmHWM") * MEGABYTES_PER_KIB
}

/// Returns the memory that the process shares with no other.
pub fn private_mb(pid: u32) -> f64 {
    sum_fields(format!("/proc/{pid}/smaps_rollup"), "Private_") * MEGABYTES_PER_KIB
}

/// Returns the process's memory, in which a page that several processes share is divided among them.
pub fn proportional_mb(pid: u32) -> f64 {
    let rollup = format!("/proc/{pid}/smaps_rollup");
    ["Pss_Anon", "Pss_File", "Pss_Shmem"].map(|key| sum_fields(&rollup, key)).iter().sum::<f64>()
        * MEGABYTES_PER_KIB
}

/// Returns the memory that the whole machine's kernel holds and cannot reclaim, such as that of namespaces.
pub fn kernel_mb() -> f64 {
    let keys = ["SUnreclaim", "KernelStack", "PageTables", "Percpu"];
    keys.map(|key| sum_fields("/proc/meminfo", key)).iter().sum::<f64>() * MEGABYTES_PER_KIB
}

fn threads(pid: u32) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().map(|thread| thread.path())
}

/// Counts the context switches of all the threads of the process.
pub fn wakeups(pid: u32) -> f64 {
    threads(pid).map(|thread| sum_fields(thread.join("status"), "ctxt_switches")).sum()
}

pub fn children(pid: u32) -> Vec<u32> {
    let parent = |child: &u32| sum_fields(format!("/proc/{child}/status"), "PPid") as u32;
    all_pids().filter(|child| parent(child) == pid).collect()
}

/// Returns the CPU time of a process and of all below it, including the threads and processes that have ended.
/// The benchmark's own servers are left out.
pub fn cpu_time_of_tree(pid: u32) -> Duration {
    if fs::read_link(format!("/proc/{pid}/exe")).ok() == std::env::current_exe().ok() {
        return Duration::ZERO;
    }
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32));
    let own = clock.and_then(ClockId::now).map(Duration::from).unwrap_or_default();
    let running: Duration = children(pid).into_iter().map(cpu_time_of_tree).sum();
    own + running + cpu_time_of_ended_children(pid)
}

/// Reads `cutime` and `cstime`, which Linux rounds down to a hundredth of a second.
fn cpu_time_of_ended_children(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let times = after_name.split_whitespace().skip(13).take(2);
    let ticks: f64 = times.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    Duration::from_secs_f64(ticks / sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64)
}

/// Returns the Node processes that have this `HOME`.
pub fn node_processes(home: &Path) -> Vec<u32> {
    let home_variable = format!("HOME={}\0", home.display());
    let is_node =
        |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ends_with("node"));
    let has_home = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/environ"))
            .is_ok_and(|environ| environ.contains(&home_variable))
    };
    all_pids().filter(is_node).filter(has_home).collect()
}

fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
