"""Follows docs/team.md under a real systemd."""

import json
import plistlib
import re
import shlex

from machine import PATH, Machine, blocks, until

UNIT = "/etc/systemd/system/mcp-on-demand.service"
CONFIG = "/etc/mcp-on-demand"
ADMIN, CALLER, STRANGER = "check-admin", "check-caller", "check-stranger"
ECHO = "mcp-on-demand call demo echo message=hi"
SHELL = {"command": "python3", "args": ["/opt/checks/shell_server.py"]}
DENIED = 6


def guide(heading):
    return blocks("team.md", heading)


class Units(Machine):
    def assert_verifies(self, command, unit, user="root"):
        """systemd-analyze exits 0 after most warnings, so it must also say nothing."""
        done = self.attempt(f"{command} {unit}", user)
        self.assertEqual((done.returncode, done.stdout + done.stderr), (0, ""))
        self.sh(f"sed 's/^Restart=/Restrat=/' {unit} >~/typo.service", user)
        self.assertIn("Restrat", self.attempt(f"{command} ~/typo.service", user).stderr)


class SharedDaemon(Units):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        for name in ADMIN, CALLER, STRANGER:
            cls.add_user(name)
        rules = f"Defaults secure_path={PATH}\n{ADMIN} ALL=(ALL) NOPASSWD: ALL\n"
        cls.write("/etc/sudoers", rules)
        cls.write(
            f"{UNIT}.d/checks.conf",
            "[Unit]\nStartLimitIntervalSec=0\n"
            "[Service]\nEnvironment=MCP_ON_DEMAND_HOST=127.0.0.1\n",
        )
        (install,) = guide("Install the shared daemon")
        cls.sh(f"cd /checkout\n{install}", ADMIN)
        for block in guide("Let people in"):
            cls.sh(block, ADMIN)
        cls.sh(f"usermod -aG mcp-callers {CALLER}")
        for block in guide("Add servers"):
            cls.sh(f"cat | {block}", ADMIN, stdin="a-tracker-secret\n")
        servers = json.loads(cls.sh(f"cat {CONFIG}/mcp-configs.json"))
        secret = f"${{file:{CONFIG}/secrets/tracker}}"
        servers["shell"] = SHELL
        servers["apart"] = SHELL | {"runAs": "mcp-tracker", "env": {"KEY": secret}}
        cls.write(f"{CONFIG}/mcp-configs.json", json.dumps(servers))

    @staticmethod
    def call(script, server="shell"):
        args = shlex.quote(json.dumps({"script": script}))
        return f"mcp-on-demand call {server} run {args}"

    def as_server(self, script, server="shell"):
        reply = json.loads(self.sh(self.call(script, server), CALLER))
        return reply["result"]["content"][0]["text"].strip()

    def show(self, name):
        return self.sh(f"systemctl show mcp-on-demand --value -p {name}")

    def test_the_unit_verifies(self):
        self.assert_verifies("systemd-analyze verify", UNIT)

    def test_the_example_entries_have_no_unknown_key(self):
        path = f"{CONFIG}/mcp-configs.json"
        before = self.sh(f"cat {path}")
        self.addCleanup(self.write, path, before)
        servers = {"typo": SHELL | {"idleTimout": "1s"}}
        for folder in "systemd", "kubernetes":
            text = self.sh(f"cat /checkout/deploy/{folder}/mcp-configs.json")
            for name, entry in json.loads(text).items():
                # The real programs would have to be downloaded.
                with_its_tool = SHELL | {"args": [*SHELL["args"], "move_file"]}
                stand_in = with_its_tool if "command" in entry else {}
                servers[f"{folder}-{name}"] = entry | stand_in
        self.write(path, json.dumps(servers))
        report = self.attempt("mcp-on-demand doctor", ADMIN).stdout
        faults = re.findall(r"^(?!ok )\w+ (\S+):", report, re.MULTILINE)
        self.assertEqual(faults, ["typo"], report)
        self.assertIn("ok systemd-files:", report)

    def test_the_daemon_has_three_capabilities(self):
        status = f"/proc/{self.show('MainPID')}/status"
        self.assertEqual(self.sh(f"stat -c %U {status}"), "mcp-on-demand")
        self.assertEqual(self.sh(f"grep CapEff {status}"), "CapEff:\t00000000000000e0")

    def test_a_server_has_its_own_user_and_no_capabilities(self):
        home = "/var/lib/mcp-servers/default"
        self.assertEqual(
            self.as_server("id -un; id -Gn; echo $HOME; pwd").split(),
            ["mcp-servers", "mcp-servers", home, home],
        )
        lines = self.as_server("cat /proc/$PPID/status").splitlines()
        status = dict(line.split(":", 1) for line in lines)
        for name in "CapInh", "CapPrm", "CapEff", "CapAmb":
            self.assertEqual(int(status[name], 16), 0, name)
        self.assertEqual(len(set(status["Uid"].split())), 1)
        self.assertEqual(int(status["NoNewPrivs"]), 1)

    def test_a_server_keeps_to_its_own_files(self):
        for path in CONFIG, "/var/lib/mcp-on-demand", "/var/lib/mcp-servers/tracker":
            self.assertIn("Permission denied", self.as_server(f"ls {path}"), path)
        self.sh("install -d -o mcp-servers /srv/other")
        self.assertIn("Read-only", self.as_server("touch /srv/other/file"))
        writable = "touch ~/a /tmp/a /var/lib/mcp-servers/files/a && echo written"
        self.assertEqual(self.as_server(writable), "written")

    def test_a_server_kept_apart_gets_its_secret(self):
        self.assertEqual(
            self.as_server("id -un; echo $KEY", "apart").split(),
            ["mcp-tracker", "a-tracker-secret"],
        )

    def test_the_unlisted_have_no_rights(self):
        self.assertEqual(self.attempt(ECHO, STRANGER).returncode, DENIED)
        door = "MCP_ON_DEMAND_URL=unix:///run/mcp-on-demand/socket"
        self.assertEqual(self.attempt(f"{door} {ECHO}").returncode, DENIED)
        said = self.as_server(f"{door} {ECHO} >/dev/null 2>&1; echo $?")
        self.assertEqual(said, str(DENIED))

    def test_node_and_chromium_run_in_the_sandbox(self):
        self.assertEqual(self.as_server("node -p '6 * 7'"), "42")
        page = self.as_server(
            "chromium --headless --disable-gpu --disable-quic --no-first-run"
            " --disable-background-networking --disable-component-update --disable-sync"
            " --dump-dom 'data:text/html,<body><script>document.write(6*7)</script>'"
            " >page 2>errors; cat page; tail -n 5 errors"
        )
        self.assertIn("</script>42", page)

    def test_a_stop_lets_a_call_finish(self):
        home = "/var/lib/mcp-servers/default"
        held = "touch began; until [ -e release ]; do sleep 0.1; done; echo finished"
        call = self.start(self.call(held), CALLER)
        until("the call", lambda: self.works(f"test -e {home}/began"))
        self.addCleanup(self.sh, "systemctl start mcp-on-demand")
        self.sh("systemctl stop --no-block mcp-on-demand")
        until("the drain", lambda: not self.works("mcp-on-demand list", CALLER))
        self.sh(f"touch {home}/release")
        self.assertIn("finished", call.communicate(timeout=30)[0])
        until("the stop", lambda: self.show("ActiveState") != "deactivating")
        self.assertEqual(self.show("Result"), "success")

    def test_a_killed_daemon_comes_back(self):
        server = self.as_server("echo $PPID")
        self.sh(f"kill -KILL {self.show('MainPID')}")
        until("a new daemon", lambda: self.works(ECHO, CALLER))
        self.assertFalse(self.works(f"test -e /proc/{server}"))

    def test_the_watchdog_is_fed(self):
        first, pid = self.show("WatchdogTimestampMonotonic"), self.show("MainPID")
        until("a ping", lambda: self.show("WatchdogTimestampMonotonic") != first)
        self.assertEqual(self.show("MainPID"), pid)

    def test_a_token_works_over_tls_until_it_is_revoked(self):
        certificate, settings, token, call = guide("Reach it from other machines")
        self.sh(certificate, ADMIN)
        path = f"{CONFIG}/settings.toml"
        self.write(path, settings + self.sh(f"cat {path}"))
        self.sh(token, ADMIN)
        files = f"/home/{ADMIN}/ci.token /home/{ADMIN}/tls.crt"
        self.sh(f"install -o {STRANGER} {files} /home/{STRANGER}/")
        self.assertIn("hi", self.sh(call, STRANGER))
        audit = "grep echo /var/lib/mcp-on-demand/audit.jsonl | grep -w ci"
        until("the audit line", lambda: self.works(audit))
        self.sh("mcp-on-demand token revoke ci", ADMIN)
        self.assertEqual(self.attempt(call, STRANGER).returncode, DENIED)


class OwnDaemon(Units):
    SESSION = "export XDG_RUNTIME_DIR=/run/user/$(id -u)\n"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install_binary()
        cls.add_user(CALLER)
        # What logind would start at a login.
        runtime = f"user/{cls.sh(f'id -u {CALLER}')}"
        cls.sh(
            f"systemd-run --uid {CALLER} -p Type=notify -p Delegate=yes"
            f" -p RuntimeDirectory={runtime} -E XDG_RUNTIME_DIR=/run/{runtime}"
            " /lib/systemd/systemd --user"
        )

    def test_the_unit_verifies(self):
        self.sh("mcp-on-demand service install --print >printed.service", CALLER)
        verify = f"{self.SESSION}systemd-analyze --user verify"
        self.assert_verifies(verify, "~/printed.service", CALLER)

    def test_the_service_answers_the_cli(self):
        (install,) = guide("A daemon for each user")
        self.sh(self.SESSION + install, CALLER)
        show = f"{self.SESSION}systemctl --user show mcp-on-demand --value -p MainPID"
        status = self.sh(f"{self.SESSION}mcp-on-demand status", CALLER)
        self.assertRegex(status, rf"PID\W+{self.sh(show, CALLER)}\b")
        self.sh(f"{self.SESSION}mcp-on-demand service uninstall", CALLER)
        self.assertEqual(self.sh(show, CALLER), "0")

    def test_the_plist_parses(self):
        text = self.sh(
            "mcp-on-demand service install --print --manager launchd", CALLER
        )
        agent = plistlib.loads(text.encode())
        self.assertEqual(
            agent["ProgramArguments"][:2], ["/usr/local/bin/mcp-on-demand", "manager"]
        )
        self.assertIn("mcp-on-demand", agent["Label"])
        self.assertIn("/usr/local/bin", agent["EnvironmentVariables"]["PATH"])
