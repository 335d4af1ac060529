//! Other processes: finding, measuring, signalling and reaping them.

use std::collections::{HashMap, HashSet};
use std::fmt;

use procfs::FromRead;
use procfs::process::{Stat, StatM};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

/// One process. Its start time tells it from a later one that got the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: u32,
    pub started: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A zombie is dead, unless only its first thread has ended.
fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        stat(pid).filter(is_running).map(|stat| Self { pid, started: stat.starttime })
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn user(self) -> Option<super::peer::UserId> {
        procfs::process::Status::from_file(format!("/proc/{}/status", self.pid))
            .ok()
            .map(|status| status.euid)
    }

    /// Asks it to end, and wakes it in case it was stopped.
    pub fn terminate(self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    pub fn kill(self) {
        self.signal(Signal::KILL);
    }

    fn signal(self, signal: Signal) {
        let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) else {
            return;
        };
        // Opened before the check, the handle cannot come to mean another process after it.
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        if self.is_alive() {
            let _ = match handle {
                Ok(handle) => rustix::process::pidfd_send_signal(handle, signal),
                Err(_) => rustix::process::kill_process(pid, signal),
            };
        }
    }

    /// A variable that it was started with, if we may look.
    pub fn variable(self, name: &str) -> Option<String> {
        let environment = std::fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let value = environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        String::from_utf8(value.to_vec()).ok()
    }
}

/// The program and arguments that run a command line.
pub fn shell(command_line: &str) -> (String, Vec<String>) {
    ("/bin/sh".to_owned(), vec!["-c".to_owned(), command_line.to_owned()])
}

/// Pids mean something only within one of these.
pub fn pid_namespace() -> String {
    std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().to_string_lossy().into_owned()
}

pub struct Entry {
    pub process: Process,
    pub parent: u32,
    pub session: u32,
}

/// Every running process at one moment.
pub struct Table(Vec<Entry>);

impl Table {
    pub fn read() -> Self {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
            let pid = entry.ok()?.file_name().to_str()?.parse().ok()?;
            let stat = stat(pid).filter(is_running)?;
            Some(Entry {
                process: Process { pid, started: stat.starttime },
                parent: stat.ppid.unsigned_abs(),
                session: stat.session.unsigned_abs(),
            })
        });
        Self(entries.collect())
    }

    /// The processes that `is_root` picks, and all their descendants.
    pub fn trees(&self, is_root: impl Fn(&Entry) -> bool) -> Vec<Process> {
        Self::below(self.0.iter().filter(|e| is_root(e)).map(|e| e.process).collect(), &mut self.children())
    }

    fn children(&self) -> HashMap<u32, Vec<Process>> {
        let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
        for entry in &self.0 {
            children.entry(entry.parent).or_default().push(entry.process);
        }
        children
    }

    fn below(mut queue: Vec<Process>, children: &mut HashMap<u32, Vec<Process>>) -> Vec<Process> {
        let mut found = HashSet::new();
        while let Some(process) = queue.pop() {
            if found.insert(process) {
                queue.extend(children.remove(&process.pid).unwrap_or_default());
            }
        }
        found.into_iter().collect()
    }

    /// The same as [`Self::descendants`] for many at once.
    pub fn descendants_of_each(&self, pids: &[u32]) -> Vec<Vec<Process>> {
        let mut children = self.children();
        pids.iter().map(|pid| Self::below(children.remove(pid).unwrap_or_default(), &mut children)).collect()
    }

    pub fn descendants(&self, pid: u32) -> Vec<Process> {
        self.trees(|entry| entry.parent == pid)
    }
}

/// Resident bytes of a tree: what each process has to itself, plus the largest shared part once.
/// A plain sum would count a browser's binary again for each of its dozen processes.
pub fn memory(tree: &[Process]) -> u64 {
    let (mut private, mut shared) = (0, 0);
    for process in tree {
        if let Ok(pages) = StatM::from_file(format!("/proc/{}/statm", process.pid)) {
            private += pages.resident.saturating_sub(pages.shared);
            shared = shared.max(pages.shared);
        }
    }
    (private + shared) * procfs::page_size()
}

/// What the processes have used, with the children that they have reaped. A zombie still tells.
pub fn cpu_time(pids: impl Iterator<Item = u32>) -> std::time::Duration {
    let ticks = pids
        .filter_map(stat)
        .map(|it| it.utime + it.stime + it.cutime.unsigned_abs() + it.cstime.unsigned_abs());
    std::time::Duration::from_secs_f64(ticks.sum::<u64>() as f64 / procfs::ticks_per_second() as f64)
}

/// Bytes of a tree, with each shared page divided among those who share it.
pub fn proportional_memory(tree: &[Process]) -> u64 {
    let exact = |process: &Process| {
        let rollup = procfs::process::Process::new(process.pid.cast_signed()).ok()?.smaps_rollup().ok()?;
        rollup.memory_map_rollup.iter().next()?.extension.map.get("Pss").copied()
    };
    tree.iter().map(|process| exact(process).unwrap_or_else(|| memory(&[*process]))).sum()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => {
                let name = match number {
                    libc::SIGKILL => " (SIGKILL)",
                    libc::SIGTERM => " (SIGTERM)",
                    libc::SIGSEGV => " (SIGSEGV)",
                    libc::SIGABRT => " (SIGABRT)",
                    _ => "",
                };
                write!(f, "was killed by signal {number}{name}")
            }
        }
    }
}

/// Waits for any child to end. `None` once there are no children.
pub fn reap_child() -> Option<(u32, Exit)> {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => {
                let exit = match status.terminating_signal() {
                    Some(signal) => Exit::Signal(signal),
                    None => Exit::Status(status.exit_status().unwrap_or_default()),
                };
                return Some((pid.as_raw_pid().unsigned_abs(), exit));
            }
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_reused_pid_is_never_signalled() {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let process = Process::find(cat.id()).unwrap();

        Process { started: process.started - 1, ..process }.kill();
        cat.stdin.as_ref().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

        process.kill();
        assert_eq!(cat.wait().unwrap().code(), None);
    }
}
