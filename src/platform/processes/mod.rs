//! Other processes: finding, measuring and signalling them.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod os;

use std::collections::{HashMap, HashSet};

#[cfg(not(target_os = "linux"))]
pub use os::program_name;
pub use os::{cpu_time, memory, pid_namespace, proportional_memory, register_own_metrics};

/// One process. Its start time tells it from a later one that got the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: u32,
    pub started: u64,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        os::start_time(pid).map(|started| Self { pid, started })
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }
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
        Self(os::entries())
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
                // Windows keeps an orphan's parent pid, which a younger process may have by now.
                let named = children.remove(&process.pid).unwrap_or_default();
                queue.extend(named.into_iter().filter(|child| child.started >= process.started));
            }
        }
        found.into_iter().collect()
    }

    /// The processes of each server's tree. Its anchor is the shim, or on Windows the server itself.
    pub fn members(&self, anchors: &[u32]) -> Vec<Vec<Process>> {
        let (mut children, by_pid) = (
            self.children(),
            self.0.iter().map(|it| (it.process.pid, it.process)).collect::<HashMap<_, _>>(),
        );
        let tree = |anchor: &u32| {
            let mut tree = Self::below(by_pid.get(anchor).copied().into_iter().collect(), &mut children);
            tree.retain(|process| cfg!(windows) || process.pid != *anchor);
            tree
        };
        anchors.iter().map(tree).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_takes_no_stranger_who_names_a_reused_pid_and_survives_a_loop() {
        let entry = |(pid, started, parent)| Entry { process: Process { pid, started }, parent, session: 0 };
        let table =
            Table([(1, 10, 3), (2, 10, 1), (3, 10, 2), (4, 5, 2), (5, 20, 4), (6, 20, 3)].map(entry).into());
        let mut found: Vec<_> = table.trees(|it| it.process.pid == 1).iter().map(|it| it.pid).collect();
        found.sort_unstable();
        assert_eq!(found, [1, 2, 3, 6]);
    }

    #[test]
    #[cfg(unix)]
    fn a_reused_pid_is_never_signalled() {
        use std::io::{Read, Write};
        use std::process::{Command, Stdio};

        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let process = Process::find(cat.id()).unwrap();

        Process { started: process.started - 1, ..process }.kill();
        cat.stdin.as_ref().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

        process.kill();
        assert_eq!(cat.wait().unwrap().code(), None);
    }
}
