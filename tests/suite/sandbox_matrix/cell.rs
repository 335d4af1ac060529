//! One cell of the matrix: a daemon on one kind of kernel, and the ways to say what its servers can do.

use std::cell::RefCell;
use std::fs;

use super::kernel::Kernel;
use super::listeners::Listeners;
use super::user::User;
use crate::support::*;

/// The server without a sandbox. Whatever a sandbox denies must work here, or the check proves nothing.
pub const UNCONFINED: &str = "unconfined";

/// Collects the failed checks, so that one run shows them all.
pub struct Cell {
    pub user: User,
    pub kernel: Kernel,
    pub listeners: Listeners,
    servers: RefCell<Value>,
    failures: RefCell<Vec<String>>,
}

impl Cell {
    /// Starts a daemon whose state folder is `work/tools/state`, and whose environment names an SSH agent in
    /// `keys` and a desktop session in `desktop`.
    pub fn start(kernel: Kernel) -> Self {
        let mut user = User::new();
        user.home.home = user.home.path("work/tools/state");
        let listeners = Listeners::default();
        for socket in ["keys/agent.sock", "desktop/bus"] {
            let path = user.home.path(socket);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            listeners.unix_stream(path.to_str().unwrap());
        }
        for (name, path) in [("SSH_AUTH_SOCK", "keys/agent.sock"), ("XDG_RUNTIME_DIR", "desktop")] {
            user.home.env.push((name, user.home.path(path).display().to_string()));
        }
        let servers = json!({UNCONFINED: user.probing_server(json!({}), json!({}))});
        user.home.configure(servers.clone());
        user.start_daemon(kernel);
        Self { user, kernel, listeners, servers: RefCell::new(servers), failures: RefCell::default() }
    }

    /// Returns the absolute path of something in the scratch home.
    pub fn path(&self, name: &str) -> String {
        self.user.home.path(name).display().to_string()
    }

    /// Makes files of the user's, each of which holds its own name.
    pub fn create(&self, names: &[&str]) {
        for name in names {
            self.user.home.write(name, name);
        }
        self.user.take_ownership();
    }

    /// Adds a server whose entry has this value for `sandbox`.
    pub fn add_server(&self, name: &str, fixture: Value) {
        let mut servers = self.servers.borrow_mut();
        servers[name] = self.user.probing_server(json!({}), json!({"sandbox": fixture}));
        self.user.home.configure(servers.clone());
    }

    pub fn check(&self, holds: bool, failure: impl FnOnce() -> String) {
        if !holds {
            self.failures.borrow_mut().push(failure());
        }
    }

    /// Runs a probe, and returns its value or its error message. Panics if the probe did not run.
    #[track_caller]
    pub fn probe(&self, server: &str, probe: &str, args: &Value) -> Result<String, String> {
        let reply = self.user.call(server, probe, args.clone());
        let outcome = &reply["result"]["structuredContent"];
        match (outcome["value"].as_str(), outcome["message"].as_str()) {
            (Some(value), _) => Ok(value.to_owned()),
            (_, Some(message)) => Err(message.to_owned()),
            _ => panic!("{server} did not run {probe} {args}: {reply}"),
        }
    }

    /// Checks that the probe succeeds, and returns its value.
    #[track_caller]
    pub fn allows(&self, server: &str, probe: &str, args: Value) -> String {
        let outcome = self.probe(server, probe, &args);
        self.check(outcome.is_ok(), || format!("{server} cannot {probe} {args}: {outcome:?}"));
        outcome.unwrap_or_default()
    }

    /// Checks that the probe succeeds with this value.
    #[track_caller]
    pub fn returns(&self, server: &str, probe: &str, args: Value, expected: &str) {
        let outcome = self.probe(server, probe, &args);
        self.check(outcome.as_deref() == Ok(expected), || {
            format!("{server} gets {outcome:?} and not {expected:?} from {probe} {args}")
        });
    }

    /// Checks that the probe fails in the server and in a detached descendant, and then succeeds unconfined.
    #[track_caller]
    pub fn denies(&self, server: &str, probe: &str, args: Value) {
        for args in here_and_detached(&args) {
            let outcome = self.probe(server, probe, &args);
            self.check(outcome.is_err(), || format!("{server} can {probe} {args}"));
        }
        self.allows(UNCONFINED, probe, args);
    }

    /// Checks that no line from the server arrives at a listener, although a later one from outside the sandbox
    /// does. A sender of datagrams cannot tell, so the probe's own outcome does not count.
    #[track_caller]
    pub fn delivers_nothing(&self, server: &str, probe: &str, mut args: Value) {
        let attempt = format!("{probe} {args}");
        let [confined_line, unconfined_line] = [server, UNCONFINED].map(|name| format!("{name}: {attempt}"));
        args["text"] = json!(confined_line);
        for args in here_and_detached(&args) {
            let _ = self.probe(server, probe, &args);
        }
        let unconfined_line = format!("{unconfined_line} after {server}");
        args["text"] = json!(unconfined_line);
        self.probe(UNCONFINED, probe, &args).unwrap();
        wait_until(&unconfined_line, || self.listeners.has_received(&unconfined_line));
        self.check(!self.listeners.has_received(&confined_line), || format!("{server} can {attempt}"));
    }

    /// Checks that the server does not start, with an error that contains `part`.
    pub fn refuses(&self, server: &str, part: &str) {
        let reply = self.user.call(server, "echo", json!({}));
        let is_refused = reply["error"].as_str().is_some_and(|error| error.contains(part));
        self.check(is_refused, || format!("{server} is not refused with {part:?}: {reply}"));
    }
}

fn here_and_detached(args: &Value) -> [Value; 2] {
    let mut detached = args.clone();
    detached["detached"] = json!(true);
    [args.clone(), detached]
}

impl Drop for Cell {
    fn drop(&mut self) {
        let failures = self.failures.borrow().join("\n");
        if std::thread::panicking() {
            println!("{failures}");
        } else {
            assert!(failures.is_empty(), "with {:?}:\n{failures}", self.kernel);
        }
    }
}
