//! Puts the state directory on a file system that is really full or read-only. Mounting one needs root.

use std::io::Write;

use crate::support::registry::{Package, Registry};
use crate::support::*;

/// A sandbox whose state directory is a small tmpfs.
struct SmallDisk {
    fixture: Fixture,
}

impl SmallDisk {
    fn new() -> Self {
        let disk = Self::under(Fixture::new(), "size=256k");
        disk.fixture.configure(json!({"s": disk.fixture.scripted("s", json!({}), json!({}))}));
        disk
    }

    fn under(fixture: Fixture, options: &str) -> Self {
        let disk = Self { fixture };
        std::fs::create_dir(&disk.fixture.home).unwrap();
        disk.mount(&["-t", "tmpfs", "-o", options, "tmpfs"]);
        disk
    }

    fn mount(&self, args: &[&str]) {
        RunningCommand::start(self.fixture.program("mount").args(args).arg(&self.fixture.home)).finish().ok();
    }

    fn assert_daemon_works(&self) {
        self.fixture.run(&["call", "s", "stderr", r#"{"line":"a line to log\n","times":5000}"#]).ok();
        for command in [&["restart", "s"][..], &["logs", "s"], &["status"]] {
            self.fixture.run(command).ok();
        }
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.fixture.command(&["shutdown", "--force"]).output();
        // A test may have stacked several mounts, so unmount until none is left.
        let mut unmount = self.fixture.program("umount");
        unmount.arg("--lazy").arg(&self.fixture.home);
        while unmount.output().is_ok_and(|output| output.status.success()) {}
    }
}

#[test]
#[ignore = "needs root"]
fn starts_and_calls_work_on_a_full_disk() {
    let disk = SmallDisk::new();
    let filler = disk.fixture.home.join("filler");
    let error = std::fs::File::create(&filler).unwrap().write_all(&vec![0; 1 << 20]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    disk.assert_daemon_works();

    std::fs::remove_file(filler).unwrap();
    disk.fixture.run(&["restart", "s"]).ok();
    assert_contains(disk.fixture.run(&["logs", "s"]).ok().stdout, "restarted on request");
    assert_contains(disk.fixture.run(&["logs"]).ok().stdout, "log lines were dropped");
}

#[test]
#[ignore = "needs root"]
fn a_job_that_ends_on_a_full_disk_is_saved_once_there_is_room() {
    let disk = SmallDisk::new();
    let fixture = &disk.fixture;
    let arguments = json!({"until": fixture.path("held"), "tag": "kept"}).to_string();
    let id =
        fixture.run(&["call", "s", "wait", &arguments, "--detach", "--text"]).ok().stdout.trim().to_owned();
    let filler = fixture.home.join("filler");
    std::fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
    fixture.release("held");
    assert_contains(fixture.run(&["job", "wait", &id]).ok().stderr, "No space left");

    std::fs::remove_file(filler).unwrap();
    wait_until("the job to be saved", || fixture.run(&["job", "result", &id]).ok().stderr.is_empty());
    fixture.run(&["shutdown", "--force"]).ok();
    assert_eq!(fixture.run(&["job", "result", &id, "--jq", ".tag"]).ok().stdout, "kept\n");
}

#[test]
#[ignore = "needs root"]
fn a_running_daemon_survives_a_read_only_state_directory_and_the_next_start_reports_it() {
    let disk = SmallDisk::new();
    disk.fixture.run(&["start", "s"]).ok();
    // A remount fails while a file is open for writing, so a read-only bind mount goes on top instead.
    disk.mount(&["--bind", "-o", "ro", disk.fixture.home.to_str().unwrap()]);
    disk.assert_daemon_works();
    disk.fixture.run(&["shutdown"]).ok();
    disk.fixture.run(&["list"]).fails(3, "Read-only file system");
}

#[test]
#[ignore = "needs root"]
fn an_update_that_fills_the_disk_at_any_point_leaves_the_old_version_working() {
    let registry = Registry::start();
    let disk = SmallDisk::under(registry.fixture(), "size=8m");
    let user = &disk.fixture;
    registry.publish_npm(&Package::new("tiny", "1.0.0"));
    user.run(&["install", "s", "npm:tiny"]).ok();
    assert_eq!(user.info("s")["version"], "1.0.0");
    registry.publish_npm(&Package { tools: vec![("info", "Is new")], ..Package::new("tiny", "2.0.0") });

    // Each round has more room, and so fails at a later step, until one succeeds.
    let filler = user.home.join("filler");
    let mut failures = 0;
    for room in (0..).step_by(12 << 10) {
        std::fs::write(&filler, vec![0; 8 << 20]).unwrap_err();
        let file = std::fs::File::options().write(true).open(&filler).unwrap();
        file.set_len(file.metadata().unwrap().len().checked_sub(room).unwrap()).unwrap();
        let update = user.run(&["update", "s"]);
        user.run(&["stop", "s"]);
        if update.status == Some(0) {
            break;
        }
        failures += 1;
        assert_eq!(user.info("s")["version"], "1.0.0", "{update:?}");
        assert_eq!(crate::packages::folders(user), ["v1.0.0"]);
    }
    assert!(failures > 1);
    assert_eq!(user.info("s")["version"], "2.0.0");
}
