//! Real servers do real work in the sandbox, as an unprivileged user. The tests need root to give that user's
//! daemon a mount namespace, with host names of its own for the test's listeners.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::{browser, installed};
use crate::sandbox_matrix::kernel::Kernel;
use crate::sandbox_matrix::user::{UID, User};
use crate::support::*;

const PAGE: &str = "<title>Prices</title><p>Tea: 3</p>";
const HOSTS: &str = "127.0.0.1 localhost granted.test other.test\n";

/// A daemon whose servers are real ones, each in a sandbox.
struct Servers {
    user: User,
    /// The ports of two listeners. The servers that use the network are granted only the first.
    granted_port: u16,
    other_port: u16,
    /// The daemon sees the installed servers here, because its user may be unable to read the checkout.
    _mount_point: TempDir,
}

fn serve_page() -> u16 {
    let url = browser::serve_page(PAGE);
    url.trim_end_matches('/').rsplit(':').next().unwrap().parse().unwrap()
}

impl Servers {
    fn start(kernel: Kernel) -> Self {
        let mut user = User::new();
        let mount_point = TempDir::with_prefix("mod-installed-").unwrap();
        let installed_at = |path: &str| mount_point.path().join(path);
        let [granted_port, other_port] = [serve_page(), serve_page()];
        for file in ["notes/note.txt", "notes/out/old.txt", "private/secret.txt", "repository/new.txt"] {
            user.home.write(file, file);
        }

        let network = ["localhost", "granted.test"].map(|host| format!("{host}:{granted_port}"));
        let python = installed_at("system-python/bin/python");
        let mut browser = browser::config_entry();
        browser["command"] = json!(installed_at("node_modules/.bin/chrome-devtools-mcp"));
        // Chromium's own sandbox needs user namespaces too.
        browser["args"]
            .as_array_mut()
            .unwrap()
            .retain(|arg| !kernel.has_namespaces() || arg != "--chromeArg=--no-sandbox");
        browser["sandbox"] = json!({"network": network, "write": ["~/notes/out"]});
        user.home.configure(json!({
            "files": {
                // The server itself would allow the whole home.
                "command": installed_at("node_modules/.bin/mcp-server-filesystem"),
                "args": [user.home.path("notes"), user.home.root()],
                "sandbox": {"read": ["~/notes"], "write": ["~/notes/out"]},
            },
            "git": {"command": python, "args": ["-m", "mcp_server_git"], "sandbox": {"write": ["~/repository"]}},
            "fetch": {
                "command": python,
                "args": ["-m", "mcp_server_fetch", "--allow-private-ips"],
                "sandbox": {"network": network},
            },
            "public-fetch": {"command": python, "args": ["-m", "mcp_server_fetch"], "sandbox": {"network": network}},
            "name-only": {
                "command": "node",
                "args": [installed_at("peers/fetch.mjs")],
                "sandbox": {"network": ["granted.test"]},
            },
            "node": {"command": "node", "args": [installed_at("peers/fetch.mjs")], "sandbox": {"network": network}},
            "browser": browser,
        }));

        let hosts = user.home.write("hosts", HOSTS);
        fs::set_permissions(user.home.root(), PermissionsExt::from_mode(0o755)).unwrap();
        let script = format!(
            r#"mount --bind "$1" /etc/hosts && mount --bind "$2" "$3" &&
            PATH="$3/node/bin:/usr/local/bin:/usr/bin:/bin" \
            exec setpriv --reuid={UID} --regid={UID} --clear-groups "$0" manager"#
        );
        let mut command = user.home.program("unshare");
        command.args(["--mount", "sh", "-c", &script]).arg(user.binary());
        command.args([&hosts, &installed(""), mount_point.path()]);
        user.start_daemon_with(kernel, &mut command);
        Self { user, granted_port, other_port, _mount_point: mount_point }
    }

    /// Calls a tool that must succeed, and returns its text.
    #[track_caller]
    fn works(&self, server: &str, tool: &str, args: Value) -> String {
        let reply = self.user.call(server, tool, args);
        assert!(reply["success"] == true && reply["result"]["isError"] != true, "{reply}");
        text_of(&reply).to_owned()
    }

    /// Calls a tool that must run and report an error.
    #[track_caller]
    fn fails(&self, server: &str, tool: &str, args: Value) {
        let reply = self.user.call(server, tool, args);
        assert_eq!(reply["result"]["isError"], true, "{reply}");
    }

    fn granted_urls(&self) -> [String; 2] {
        ["localhost", "granted.test"].map(|host| format!("http://{host}:{}/", self.granted_port))
    }

    fn denied_urls(&self) -> [String; 2] {
        ["localhost", "granted.test"].map(|host| format!("http://{host}:{}/", self.other_port))
    }

    fn use_files(&self) {
        let path = |name| self.user.home.path(name);
        assert_eq!(
            self.works("files", "read_text_file", json!({"path": path("notes/note.txt")})),
            "notes/note.txt"
        );
        self.works("files", "write_file", json!({"path": path("notes/out/new.txt"), "content": "one"}));
        let edits = json!([{"oldText": "one", "newText": "two"}]);
        self.works("files", "edit_file", json!({"path": path("notes/out/new.txt"), "edits": edits}));
        assert_eq!(fs::read_to_string(path("notes/out/new.txt")).unwrap(), "two");
        self.fails("files", "write_file", json!({"path": path("notes/note.txt"), "content": ""}));
        self.fails("files", "read_text_file", json!({"path": path("private/secret.txt")}));
    }

    fn use_git(&self) {
        let repository = self.user.home.path("repository");
        let git = |args: &[&str]| {
            RunningCommand::start(self.user.program("git").current_dir(&repository).args(args)).finish().ok()
        };
        git(&["init"]);
        git(&["config", "user.name", "Test"]);
        git(&["config", "user.email", "test@example.invalid"]);
        self.works("git", "git_add", json!({"repo_path": repository, "files": ["new.txt"]}));
        self.works("git", "git_commit", json!({"repo_path": repository, "message": "From the sandbox"}));
        assert_contains(git(&["log", "--stat"]).stdout, "new.txt");
        assert_contains(self.works("git", "git_log", json!({"repo_path": repository})), "From the sandbox");
    }

    fn use_fetch(&self) {
        for server in ["fetch", "node"] {
            for url in self.granted_urls() {
                assert_contains(self.works(server, "fetch", json!({"url": url, "raw": true})), "Tea: 3");
            }
            for url in self.denied_urls() {
                self.fails(server, "fetch", json!({"url": url, "raw": true}));
            }
        }
        // The name leads to a private address, which this server is not granted.
        self.fails("name-only", "fetch", json!({"url": self.granted_urls()[1]}));
    }

    /// Without namespaces a server reads `/etc/hosts` itself, and so never asks for these names.
    fn use_resolver(&self) {
        let page_at = |host| json!({"url": format!("http://{host}:{}/", self.granted_port), "raw": true});
        self.fails("node", "fetch", page_at("other.test"));
        // This server refuses a name unless the address that it gets for it looks public.
        assert_contains(self.works("public-fetch", "fetch", page_at("granted.test")), "Tea: 3");
    }

    fn use_browser(&self) {
        let screenshot = self.user.home.path("notes/out/shot.png");
        for url in self.granted_urls() {
            let pages = self.works("browser", "new_page", json!({"url": url}));
            let selected = pages.lines().find(|line| line.contains("[selected]")).unwrap();
            let page: u64 = selected.split(':').next().unwrap().parse().unwrap();
            let script = json!({"pageId": page, "function": "() => document.body.innerText"});
            assert_contains(self.works("browser", "evaluate_script", script), "Tea: 3");
            self.works("browser", "take_screenshot", json!({"pageId": page, "filePath": screenshot}));
            assert!(fs::read(&screenshot).unwrap().starts_with(b"\x89PNG"));
            fs::remove_file(&screenshot).unwrap();
        }
        let secret = format!("file://{}", self.user.home.path("private/secret.txt").display());
        for url in [&self.denied_urls()[0], &secret] {
            let request =
                json!({"action": "call", "mcpName": "browser", "toolName": "new_page", "args": {"url": url}});
            assert_contains(self.user.post(request).to_string(), "net::ERR_");
        }

        let tree = os::descendants(
            self.user.shim_of(self.user.session_status("browser")["pid"].as_u64().unwrap() as u32),
        );
        assert!(tree.iter().filter(|&&pid| os::name(pid).starts_with("chrom")).count() > 3);
        self.user.stop("browser");
        assert!(!tree.into_iter().any(os::is_alive));
    }
}

fn use_all(kernel: Kernel) {
    let servers = Servers::start(kernel);
    servers.use_files();
    servers.use_git();
    servers.use_fetch();
    if kernel.has_namespaces() {
        servers.use_resolver();
    }
    servers.use_browser();
}

#[test]
#[ignore = "needs tests/real/run and root"]
fn real_servers_work_with_namespaces() {
    use_all(Kernel::WITH_NAMESPACES);
}

#[test]
#[ignore = "needs tests/real/run and root"]
fn real_servers_work_without_namespaces() {
    use_all(Kernel::OLDEST_FALLBACK);
}
