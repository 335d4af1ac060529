//! Several Unix users on one machine. The tests need root to run commands as each of them.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

/// A sandbox that belongs to `uid`, and whose commands run as that user.
struct User {
    fixture: Fixture,
    uid: u32,
}

impl User {
    fn new(uid: u32, default_port: u16) -> Self {
        let fixture = Fixture::new().set("MCP_ON_DEMAND_PORT", "").set("TEST_DEFAULT_PORT", default_port);
        // The binary is copied because other users may be unable to read the checkout.
        RunningCommand::start(fixture.program("cp").args([BINARY, "mcp-on-demand"])).finish().ok();
        std::fs::set_permissions(fixture.root(), PermissionsExt::from_mode(0o755)).unwrap();
        chown(fixture.root(), Some(uid), Some(uid)).unwrap();
        Self { fixture, uid }
    }

    fn run(&self, program: &str, args: &[&str]) -> CommandOutput {
        RunningCommand::start(self.fixture.program(program).args(args).uid(self.uid).gid(self.uid)).finish()
    }

    fn cli(&self, args: &[&str]) -> CommandOutput {
        self.run("./mcp-on-demand", args)
    }

    /// Runs curl as this user, and returns the HTTP status. `000` means that no response came.
    fn http_status(&self, args: &[&str]) -> String {
        self.run("curl", &[&["-s", "-o", "/dev/null", "-w", "%{http_code}"], args].concat()).stdout
    }
}

#[test]
#[ignore = "needs root"]
fn each_user_gets_a_daemon_that_refuses_the_other() {
    let call = ["call", "demo", "echo", r#"{"message":"hi"}"#];
    let list = r#"{"action":"list"}"#;
    let first = User::new(61001, 0);
    first.cli(&call).ok();
    let url = first.fixture.url();
    let second = User::new(61002, first.fixture.port());
    assert_contains(second.cli(&call).ok().stderr, "is taken");

    assert_eq!(first.http_status(&[&url, "-d", list]), "200");
    assert_eq!(second.http_status(&[&second.fixture.url(), "-d", list]), "200");
    assert_eq!(second.http_status(&[&url, "-d", list]), "401");
    assert_eq!(first.fixture.post_raw(&[], list).0, 401, "root is not the owner either");
    assert_eq!(second.http_status(&[&format!("{url}/health")]), "200");
    assert_eq!(second.http_status(&[&format!("{url}/metrics")]), "200");
    let socket = first.fixture.home.join("manager.sock");
    assert_eq!(
        second.http_status(&["--unix-socket", socket.to_str().unwrap(), "http://localhost/", "-d", list]),
        "000"
    );

    let token = first.fixture.home.join("token");
    assert_contains(second.run("cat", &[token.to_str().unwrap()]).stderr, "Permission denied");
    let bearer = format!("Authorization: Bearer {}", std::fs::read_to_string(token).unwrap());
    assert_eq!(second.http_status(&[&url, "-H", &bearer, "-d", list]), "200");

    for _ in 0..2 {
        second.cli(&["shutdown"]).ok();
    }
    first.cli(&["status"]).ok();
}

// These users exist on every Debian system.
const DAEMON_UID: u32 = 1;
const SERVER_USER: &str = "nobody";
const SERVER_UID: u32 = 65534;
const CALLERS: [(&str, u32); 2] = [("bin", 2), ("sys", 3)];

/// The folders of a shared daemon that runs as a user of its own, as it does under the systemd unit.
struct SharedDaemon {
    service: User,
    /// This folder belongs to root, as `/etc` does. It holds `config/`, and the scripted server as `server`.
    etc: Fixture,
}

impl SharedDaemon {
    fn new() -> Self {
        let etc = Fixture::new();
        std::fs::set_permissions(etc.root(), PermissionsExt::from_mode(0o755)).unwrap();
        RunningCommand::start(etc.program("cp").args([SCRIPTED_SERVER, "server"])).finish().ok();
        Self { service: User::new(DAEMON_UID, 0), etc }
    }

    fn socket(&self) -> PathBuf {
        self.service.fixture.path("socket")
    }

    fn write_settings(&self, callers: &str) {
        let socket = self.socket();
        let settings = format!("shared = true\nrun_as = '{SERVER_USER}'\nsocket = '{}'\n", socket.display());
        self.etc.write("config/settings.toml", settings + callers);
    }

    fn command(&self) -> Command {
        let mut command = self.service.fixture.program("setpriv");
        command.args(["--reuid=1", "--regid=1", "--clear-groups", "--inh-caps=+setuid,+setgid,+kill"]);
        command.args(["--ambient-caps=+setuid,+setgid,+kill", "./mcp-on-demand", "manager"]);
        command.env("MCP_ON_DEMAND_CONFIG", self.etc.path("config"));
        command
    }

    fn start(&self) -> RunningCommand {
        let daemon = RunningCommand::start(&mut self.command());
        wait_until("the socket", || self.socket().exists());
        daemon
    }

    /// Returns a user whose commands go to this daemon's socket.
    fn user(&self, uid: u32) -> User {
        let url = format!("unix://{}", self.socket().display());
        User { fixture: User::new(uid, 0).fixture.set("MCP_ON_DEMAND_URL", url), uid }
    }
}

#[test]
#[ignore = "needs root"]
fn a_shared_daemon_identifies_callers_by_unix_user_and_is_protected_from_its_servers() {
    let shared = SharedDaemon::new();
    let (fixture, etc) = (&shared.service.fixture, &shared.etc);
    let [(first, _), (second, _)] = CALLERS;
    let grants = [("user", first), ("group", second), ("user", "daemon"), ("user", SERVER_USER)]
        .map(|(key, name)| format!("[[callers]]\n{key} = '{name}'\nrole = 'caller'\n"));
    shared.write_settings(&grants.concat());
    etc.write("config/mcp-configs.json", json!({"s": {"command": etc.path("server")}}).to_string());

    for (path, owner) in [("config/mcp-configs.json", SERVER_UID), ("", DAEMON_UID)] {
        chown(etc.path(path), Some(owner), None).unwrap();
        RunningCommand::start(&mut shared.command()).finish().fails(1, "it or a server could write");
        chown(etc.path(path), Some(0), None).unwrap();
    }
    let daemon = shared.start();
    let user = |uid| shared.user(uid);
    let server_pid = |user: &User| {
        let reply = user.cli(&["call", "s", "info"]).ok().json();
        reply["result"]["structuredContent"]["pid"].as_u64().unwrap() as u32
    };
    let [first, second] = CALLERS.map(|(_, uid)| user(uid));
    let first_server_pid = server_pid(&first);
    second.cli(&["stop", "s"]).fails(1, "No active session");
    second.cli(&["shutdown"]).fails(6, "may not");
    assert_ne!(server_pid(&second), first_server_pid);
    assert_eq!(first.http_status(&[&fixture.url(), "-d", r#"{"action":"list"}"#]), "200");
    for uid in [0, DAEMON_UID, SERVER_UID, 61003] {
        user(uid).cli(&["list"]).fails(6, "does not know you");
    }

    let status = std::fs::read_to_string(format!("/proc/{first_server_pid}/status")).unwrap();
    let no_capabilities = "0000000000000000";
    assert_contains(&status, &format!("Uid:{}\n", format!("\t{}", SERVER_UID).repeat(4)));
    for line in [
        format!("CapInh:\t{no_capabilities}\nCapPrm:\t{no_capabilities}\nCapEff:\t{no_capabilities}"),
        format!("CapAmb:\t{no_capabilities}\nNoNewPrivs:\t1"),
    ] {
        assert_contains(&status, &line);
    }
    let as_server = user(SERVER_UID);
    for path in [fixture.home.join("audit.jsonl"), format!("/proc/{}/environ", daemon.pid()).into()] {
        assert_contains(as_server.run("cat", &[path.to_str().unwrap()]).stderr, "Permission denied");
    }
    let private = format!("text=file://{}", fixture.home.join("session.json").display());
    first.cli(&["call", "s", "echo", &private]).fails(1, "Permission denied");

    os::signal(daemon.pid(), rustix::process::Signal::KILL);
    os::wait_for_exit(&[first_server_pid]);
}

#[test]
#[ignore = "needs root"]
fn two_users_and_a_token_each_have_their_own_key_and_tools() {
    let shared = SharedDaemon::new();
    let etc = &shared.etc;
    let [(admin_name, admin_uid), (user_name, user_uid)] = CALLERS;
    let callers = |denied: &str| {
        format!(
            "[[callers]]\nuser = '{admin_name}'\nrole = 'admin'\n\
             [[callers]]\nuser = '{user_name}'\nrole = 'caller'\ndeny_tools = ['s:{denied}']\n"
        )
    };
    shared.write_settings(&callers("fail"));
    let tools =
        json!([{"name": "info", "annotations": {"readOnlyHint": true}}, {"name": "echo"}, {"name": "fail"}]);
    let script = json!({"catalog": etc.write("tools.json", tools.to_string())}).to_string();
    let entry = json!({"command": etc.path("server"), "args": [script], "env": {"KEY": "${secret:KEY}"}});
    etc.write("config/mcp-configs.json", json!({"s": entry}).to_string());
    let _daemon = shared.start();

    let (admin, user) = (shared.user(admin_uid), shared.user(user_uid));
    // The token has the second user's name, and is used by someone whom the daemon does not know.
    let token = admin.cli(&["token", "create", user_name, "--read-only"]).ok().stdout;
    let mut ci = shared.user(61003);
    ci.fixture.env.push(("MCP_ON_DEMAND_TOKEN", token.trim().to_owned()));

    let keys = ["key-of-the-admin", "key-of-the-user", "key-of-the-token"];
    let everyone = [&admin, &user, &ci];
    for (caller, key) in everyone.into_iter().zip(keys) {
        caller.cli(&["call", "s", "info"]).fails(3, "secret set KEY");
        caller.run("sh", &["-c", &format!("echo {key} | ./mcp-on-demand secret set KEY")]).ok();
    }
    let info = |caller: &User| caller.cli(&["call", "s", "info"]).structured();
    let sessions = everyone.map(info);
    assert_eq!(sessions.each_ref().map(|session| &session["env"]["KEY"]), keys);

    let assert_tools = |caller: &User, expected: &[&str]| {
        let listed = caller.cli(&["tools", "s"]).ok().stdout;
        for tool in ["info", "echo", "fail"] {
            let is_allowed = expected.contains(&tool);
            assert_eq!(listed.contains(tool), is_allowed, "{tool} in {listed}");
            assert_eq!(caller.cli(&["call", "s", tool]).status != Some(6), is_allowed, "{tool}");
        }
    };
    assert_tools(&admin, &["info", "echo", "fail"]);
    assert_tools(&user, &["info", "echo"]);
    assert_tools(&ci, &["info"]);

    let state = &shared.service.fixture.home;
    let reports = "for command in 'secret list' servers list status 'logs s' logs doctor audit; do \
                   ./mcp-on-demand $command; ./mcp-on-demand $command --json; done 2>&1";
    let server_files = sessions.iter().map(|session| format!("/proc/{}/environ", session["pid"]));
    let files: Vec<_> = server_files.chain([format!("{}/secrets/*", state.display())]).collect();
    for caller in everyone {
        let seen = caller.run("sh", &["-c", &format!("{reports}; cat {}", files.join(" "))]).stdout;
        assert_contains(&seen, "KEY: set");
        assert!(keys.iter().all(|key| !seen.contains(key)), "{seen}");
    }
    let audited_callers = |caller: &User| -> BTreeSet<String> {
        let lines =
            caller.cli(&["audit", "--json", "--server", "s", "-n", "1000"]).ok().json()["lines"].take();
        lines.as_array().unwrap().iter().map(|line| line["caller"].as_str().unwrap().to_owned()).collect()
    };
    wait_until("the audit log to name all three", || audited_callers(&admin).len() == 3);
    assert_eq!(audited_callers(&user), [user_name.to_owned()].into());
    assert_eq!(audited_callers(&ci), [format!("token:{user_name}")].into());

    shared.write_settings(&callers("echo"));
    user.cli(&["reload"]).fails(6, "may not");
    admin.cli(&["reload"]).ok();
    assert_tools(&user, &["info", "fail"]);
    assert_eq!(
        everyone.map(|caller| info(caller)["pid"].take()),
        sessions.map(|mut session| session["pid"].take())
    );
}
