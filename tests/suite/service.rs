//! The command `service`, against a stand-in for systemctl. `tests/real/deploy` tests the real systemd.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use crate::support::*;

const UNIT: &str = ".config/systemd/user/mcp-on-demand.service";

/// Installs a stand-in for systemctl, which records its arguments in the file `calls`, starts a daemon when told
/// to, and fails while the file `broken` exists.
fn with_systemctl() -> Fixture {
    let fixture = Fixture::new();
    let script = format!(
        "#!/bin/sh\necho \"$*\" >>\"$HOME/calls\"\n[ -e \"$HOME/broken\" ] && echo no bus >&2 && exit 1\n\
         [ \"$2\" = start ] || exit 0\n'{BINARY}' manager >/dev/null 2>&1 &\n\
         until '{BINARY}' status >/dev/null; do sleep 0.01; done\n"
    );
    // Another process writes the script, because a fork of this one might hold it open when it is run.
    fixture.write("bin/draft", script);
    RunningCommand::start(fixture.program("cp").args(["bin/draft", "bin/systemctl"])).finish().ok();
    std::fs::set_permissions(fixture.path("bin/systemctl"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/odd 100%:/usr/bin:/bin", fixture.path("bin").display());
    fixture.set("PATH", path)
}

#[test]
fn once_the_service_is_installed_the_cli_starts_it_instead_of_its_own_daemon() {
    let fixture = with_systemctl();
    let starts = || {
        std::fs::read_to_string(fixture.path("calls")).unwrap().matches("--user start mcp-on-demand").count()
    };
    fixture.run(&["start"]).ok();
    let earlier = fixture.daemon_pid();
    fixture.run(&["service", "install"]).ok();
    assert_ne!(fixture.daemon_pid(), earlier);
    assert_contains(std::fs::read_to_string(fixture.path(UNIT)).unwrap(), ":/odd 100%%:/usr/bin:/bin\"\n");

    fixture.run(&["shutdown"]).ok();
    fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
    assert_eq!(starts(), 2);
    assert_contains(os::read_proc_file(fixture.daemon_pid(), "cmdline"), "manager");

    fixture.run(&["service", "uninstall"]).ok();
    fixture.run(&["shutdown"]).ok();
    fixture.run(&["start"]).ok();
    assert_eq!((starts(), fixture.path(UNIT).exists()), (2, false));
}

#[test]
fn an_install_that_fails_leaves_nothing_behind() {
    let fixture = with_systemctl();
    fixture.write("broken", "");
    fixture.run(&["service", "install"]).fails(3, "no bus");
    assert!(!fixture.path(UNIT).exists());
    fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
}

#[test]
fn a_record_of_format_1_is_read() {
    let fixture = with_systemctl();
    let record = json!({"version": 1, "manager": "systemd", "name": "older", "file": fixture.write("older.service", "")});
    fixture.write_state("service.json", record.to_string());
    fixture.run(&["start"]).ok();
    assert_eq!(std::fs::read_to_string(fixture.path("calls")).unwrap(), "--user start older\n");
}

#[test]
fn the_daemon_reports_ready_alive_and_stopping() {
    let fixture = Fixture::plain();
    let manager = UnixDatagram::bind(fixture.path("notify")).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let wait_for_notification = |state: &str| {
        let mut message = [0; 64];
        while !manager.recv(&mut message).map(|size| message[..size].starts_with(state.as_bytes())).unwrap() {
        }
    };
    let mut command = fixture.program("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" manager", BINARY]);
    let _daemon = RunningCommand::start(
        command.env("NOTIFY_SOCKET", fixture.path("notify")).env("WATCHDOG_USEC", "300000"),
    );
    wait_for_notification("READY=1");
    assert_eq!(fixture.info("s")["env"]["NOTIFY_SOCKET"], Value::Null);
    wait_for_notification("WATCHDOG=1");
    let _shutdown = fixture.spawn(&["shutdown"]);
    wait_for_notification("STOPPING=1");
}

#[test]
fn the_files_for_launchd_and_schtasks_escape_xml() {
    let fixture = Fixture::new().set("PATH", "/a&b<c").set("USERNAME", "d&e");
    let print = |manager| fixture.run(&["service", "install", "--print", "--manager", manager]).ok().stdout;
    assert_contains(print("launchd"), "<string>/a&amp;b&lt;c</string>");
    assert_contains(print("schtasks"), "<LogonTrigger><UserId>d&amp;e</UserId>");
}
