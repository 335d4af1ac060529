//! Other processes on macOS and Windows.

use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Entry, Process};
use crate::platform::peer::UserId;

/// Of those `pids` that run, or without any of all processes.
fn read<T>(
    pids: Option<&[u32]>,
    kind: ProcessRefreshKind,
    tell: impl Fn(&sysinfo::Process) -> Option<T>,
) -> Vec<T> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    let pids: Option<Vec<_>> = pids.map(|pids| pids.iter().copied().map(Pid::from_u32).collect());
    system.refresh_processes_specifics(
        pids.as_deref().map_or(ProcessesToUpdate::All, ProcessesToUpdate::Some),
        true,
        kind,
    );
    system.processes().values().filter(|it| it.status() != ProcessStatus::Zombie).filter_map(tell).collect()
}

fn pids(tree: &[Process]) -> Vec<u32> {
    tree.iter().map(|process| process.pid).collect()
}

pub fn start_time(pid: u32) -> Option<u64> {
    read(Some(&[pid]), ProcessRefreshKind::nothing(), |it| Some(it.start_time())).pop()
}

pub fn program_name(pid: u32) -> Option<String> {
    read(Some(&[pid]), ProcessRefreshKind::nothing(), |it| Some(it.name().to_string_lossy().into_owned()))
        .pop()
}

/// Every shim asks for these again and again, and sysinfo would read each process's arguments too.
#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "libproc has no safe wrapper that builds without Apple's headers")]
pub fn entries() -> Vec<Entry> {
    const MOST_PROCESSES: usize = 100_000;
    let mut pids = vec![0_i32; MOST_PROCESSES];
    // SAFETY: it writes at most the size given.
    let count =
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(pids.as_slice()) as i32) };
    let entry = |pid: i32| {
        let size = size_of::<libc::proc_bsdinfo>() as i32;
        // SAFETY: it holds only numbers, and the call writes at most its size.
        let (info, session) = unsafe {
            let mut info: libc::proc_bsdinfo = std::mem::zeroed();
            let written = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size);
            ((written == size && info.pbi_status != libc::SZOMB).then_some(info)?, libc::getsid(pid))
        };
        let process = Process { pid: info.pbi_pid, started: info.pbi_start_tvsec };
        Some(Entry { process, parent: info.pbi_ppid, session: session.try_into().unwrap_or(0) })
    };
    pids.into_iter().take(count.try_into().unwrap_or(0)).filter_map(entry).collect()
}

#[cfg(windows)]
pub fn entries() -> Vec<Entry> {
    read(None, ProcessRefreshKind::nothing(), |it| {
        Some(Entry {
            process: Process { pid: it.pid().as_u32(), started: it.start_time() },
            parent: it.parent().map_or(0, Pid::as_u32),
            // A Windows session is a logon, and its number no pid.
            session: 0,
        })
    })
}

impl Process {
    #[cfg(unix)]
    pub fn user(self) -> Option<UserId> {
        let kind = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
        read(Some(&[self.pid]), kind, |it| it.effective_user_id().map(|user| **user)).pop()
    }

    #[cfg(windows)]
    pub fn user(self) -> Option<UserId> {
        crate::platform::security::user_of(self.pid)
    }

    /// Asks it to end, and wakes it in case it was stopped. Windows has no way to ask.
    pub fn terminate(self) {
        let ask = |it: &sysinfo::Process| {
            it.kill_with(sysinfo::Signal::Term).and(it.kill_with(sysinfo::Signal::Continue))
        };
        self.if_alive(|it| ask(it).unwrap_or_else(|| it.kill()));
    }

    pub fn kill(self) {
        self.if_alive(sysinfo::Process::kill);
    }

    fn if_alive(self, act: impl Fn(&sysinfo::Process) -> bool) {
        read(Some(&[self.pid]), ProcessRefreshKind::nothing(), |it| {
            (it.start_time() == self.started).then(|| act(it))
        });
    }

    /// A variable that it was started with, if we may look. Jobs leave no strays to look for on Windows.
    pub fn variable(self, name: &str) -> Option<String> {
        let kind = cfg!(unix).then(|| ProcessRefreshKind::nothing().with_environ(UpdateKind::Always))?;
        let value = |entry: &std::ffi::OsString| {
            Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned())
        };
        read(Some(&[self.pid]), kind, |it| it.environ().iter().find_map(value)).pop()
    }
}

pub fn pid_namespace() -> String {
    String::new()
}

/// Pages that the processes share count once for each.
pub fn memory(tree: &[Process]) -> u64 {
    read(Some(&pids(tree)), ProcessRefreshKind::nothing().with_memory(), |it| Some(it.memory())).iter().sum()
}

pub fn proportional_memory(tree: &[Process]) -> u64 {
    memory(tree)
}

/// Of the members that still run.
pub fn cpu_time(_anchor: u32, members: &[Process]) -> Duration {
    let millis = read(Some(&pids(members)), ProcessRefreshKind::nothing().with_cpu(), |it| {
        Some(it.accumulated_cpu_time())
    });
    Duration::from_millis(millis.iter().sum())
}

/// Those of Prometheus's usual process metrics that the dashboards need.
pub fn register_own_metrics(registry: &prometheus::Registry) -> prometheus::Result<()> {
    let own = Process::find(std::process::id());
    let gauge =
        |name, help, value| registry.register(Box::new(prometheus::PullingGauge::new(name, help, value)?));
    let started = move || own.map_or(0.0, |own| own.started as f64);
    gauge(
        "process_start_time_seconds",
        "Start time of the process, in seconds since 1970.",
        Box::new(started),
    )?;
    gauge(
        "process_resident_memory_bytes",
        "Resident memory in bytes.",
        Box::new(move || memory(own.as_slice()) as f64),
    )
}
