"""Follows docs/team.md under a real systemd."""

import json
import plistlib
import re
import shlex

from machine import PATH, Machine, code_blocks, wait_until

UNIT = "/etc/systemd/system/mcp-on-demand.service"
CONFIG = "/etc/mcp-on-demand"
ADMIN, CALLER, UNLISTED = "check-admin", "check-caller", "check-unlisted"
ECHO = "mcp-on-demand call demo echo message=hi"
SHELL_SERVER = {"command": "python3", "args": ["/opt/checks/shell_server.py"]}
EXIT_DENIED = 6


def guide_blocks(heading):
    return code_blocks("team.md", heading)


class UnitFileTest(Machine):
    def assert_verifies(self, command, unit, user="root"):
        """Asserts that the unit verifies, and that a copy with a typo does not.

        systemd-analyze exits 0 after most warnings, so its output must be empty too.
        """
        done = self.try_sh(f"{command} {unit}", user)
        self.assertEqual((done.returncode, done.stdout + done.stderr), (0, ""))
        self.sh(f"sed 's/^Restart=/Restrat=/' {unit} >~/typo.service", user)
        self.assertIn("Restrat", self.try_sh(f"{command} ~/typo.service", user).stderr)


class SharedDaemon(UnitFileTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        for name in ADMIN, CALLER, UNLISTED:
            cls.add_user(name)
        rules = f"Defaults secure_path={PATH}\n{ADMIN} ALL=(ALL) NOPASSWD: ALL\n"
        cls.write("/etc/sudoers", rules)
        cls.write(
            f"{UNIT}.d/checks.conf",
            "[Unit]\nStartLimitIntervalSec=0\n"
            "[Service]\nEnvironment=MCP_ON_DEMAND_HOST=127.0.0.1\n",
        )
        (install,) = guide_blocks("Install the shared daemon")
        cls.sh(f"cd /checkout\n{install}", ADMIN)
        for block in guide_blocks("Let people in"):
            cls.sh(block, ADMIN)
        cls.sh(f"usermod -aG mcp-callers {CALLER}")
        for block in guide_blocks("Add servers"):
            cls.sh(f"cat | {block}", ADMIN, stdin="a-tracker-secret\n")
        servers = json.loads(cls.sh(f"cat {CONFIG}/mcp-configs.json"))
        secret = f"${{file:{CONFIG}/secrets/tracker}}"
        servers["shell"] = SHELL_SERVER
        servers["apart"] = SHELL_SERVER | {
            "runAs": "mcp-tracker",
            "env": {"KEY": secret},
        }
        own_key = f"${{secret:TRACKER_TOKEN:-{secret}}}"
        servers["own-key"] = SHELL_SERVER | {"env": {"KEY": own_key}}
        servers["sandboxed"] = SHELL_SERVER | {"sandbox": True}
        cls.write(f"{CONFIG}/mcp-configs.json", json.dumps(servers))

    @staticmethod
    def call_command(script, server="shell"):
        args = shlex.quote(json.dumps({"script": script}))
        return f"mcp-on-demand call {server} run {args}"

    def run_as_server(self, script, server="shell"):
        """Makes the shell server run a script, and returns the script's output."""
        reply = json.loads(self.sh(self.call_command(script, server), CALLER))
        return reply["result"]["content"][0]["text"].strip()

    def unit_property(self, name):
        return self.sh(f"systemctl show mcp-on-demand --value -p {name}")

    def test_the_unit_verifies(self):
        self.assert_verifies("systemd-analyze verify", UNIT)

    def test_the_example_entries_have_no_unknown_key(self):
        path = f"{CONFIG}/mcp-configs.json"
        before = self.sh(f"cat {path}")
        self.addCleanup(self.write, path, before)
        servers = {"typo": SHELL_SERVER | {"idleTimout": "1s"}}
        for folder in "systemd", "kubernetes":
            text = self.sh(f"cat /checkout/deploy/{folder}/mcp-configs.json")
            for name, entry in json.loads(text).items():
                # The real programs would have to be downloaded.
                with_its_tool = SHELL_SERVER | {
                    "args": [*SHELL_SERVER["args"], "move_file"]
                }
                replacement = with_its_tool if "command" in entry else {}
                servers[f"{folder}-{name}"] = entry | replacement
        self.write(path, json.dumps(servers))
        report = self.try_sh("mcp-on-demand doctor", ADMIN).stdout
        faults = re.findall(r"^(?!ok )\w+ (\S+):", report, re.MULTILINE)
        self.assertEqual(faults, ["typo"], report)
        self.assertIn("ok systemd-files:", report)

    def test_the_daemon_has_three_capabilities(self):
        status = f"/proc/{self.unit_property('MainPID')}/status"
        self.assertEqual(self.sh(f"stat -c %U {status}"), "mcp-on-demand")
        self.assertEqual(self.sh(f"grep CapEff {status}"), "CapEff:\t00000000000000e0")

    def test_a_server_has_its_own_user_and_no_capabilities(self):
        home = "/var/lib/mcp-servers/default"
        self.assertEqual(
            self.run_as_server("id -un; id -Gn; echo $HOME; pwd").split(),
            ["mcp-servers", "mcp-servers", home, home],
        )
        lines = self.run_as_server("cat /proc/$PPID/status").splitlines()
        status = dict(line.split(":", 1) for line in lines)
        for name in "CapInh", "CapPrm", "CapEff", "CapAmb":
            self.assertEqual(int(status[name], 16), 0, name)
        self.assertEqual(len(set(status["Uid"].split())), 1)
        self.assertEqual(int(status["NoNewPrivs"]), 1)

    def test_a_server_can_access_only_its_own_files(self):
        for path in CONFIG, "/var/lib/mcp-on-demand", "/var/lib/mcp-servers/tracker":
            self.assertIn("Permission denied", self.run_as_server(f"ls {path}"), path)
        self.sh("install -d -o mcp-servers /srv/other")
        self.assertIn("Read-only", self.run_as_server("touch /srv/other/file"))
        writable = "touch ~/a /tmp/a /var/lib/mcp-servers/files/a && echo written"
        self.assertEqual(self.run_as_server(writable), "written")

    def test_a_server_with_its_own_user_gets_its_secret(self):
        self.assertEqual(
            self.run_as_server("id -un; echo $KEY", "apart").split(),
            ["mcp-tracker", "a-tracker-secret"],
        )

    def test_a_caller_replaces_the_teams_key_with_their_own(self):
        (set_secret,) = guide_blocks("Let callers bring their own keys")
        self.sh(f"cat | {set_secret}", CALLER, stdin="a-key-of-my-own\n")
        self.assertEqual(self.run_as_server("echo $KEY", "own-key"), "a-key-of-my-own")
        of_admin = self.sh(self.call_command("echo $KEY", "own-key"), ADMIN)
        self.assertIn("a-tracker-secret", of_admin)

    def test_users_who_are_not_listed_have_no_rights(self):
        self.assertEqual(self.try_sh(ECHO, UNLISTED).returncode, EXIT_DENIED)
        socket_url = "MCP_ON_DEMAND_URL=unix:///run/mcp-on-demand/socket"
        self.assertEqual(self.try_sh(f"{socket_url} {ECHO}").returncode, EXIT_DENIED)
        exit_status = self.run_as_server(
            f"{socket_url} {ECHO} >/dev/null 2>&1; echo $?"
        )
        self.assertEqual(exit_status, str(EXIT_DENIED))

    def test_the_unit_allows_a_sandbox(self):
        script = (
            "id -un; echo $PPID; touch ~/a && echo written; ls /var/lib/mcp-servers"
        )
        user, pid, written, listing = self.run_as_server(
            script, "sandboxed"
        ).splitlines()
        self.assertEqual([user, pid, written], ["mcp-servers", "2", "written"])
        self.assertIn("No such file", listing)
        connect = "curl -sS http://127.0.0.1:9/"
        self.run_as_server(connect, "sandboxed")
        logs = "mcp-on-demand logs sandboxed | grep -F 127.0.0.1:9"
        wait_until("the denial", lambda: self.succeeds(logs, CALLER))

    def test_node_and_chromium_run_under_the_unit(self):
        self.assertEqual(self.run_as_server("node -p '6 * 7'"), "42")
        page = self.run_as_server(
            "chromium --headless --disable-gpu --disable-quic --no-first-run"
            " --disable-background-networking --disable-component-update --disable-sync"
            " --dump-dom 'data:text/html,<body><script>document.write(6*7)</script>'"
            " >page 2>errors; cat page; tail -n 5 errors"
        )
        self.assertIn("</script>42", page)

    def test_a_stop_lets_a_call_finish(self):
        home = "/var/lib/mcp-servers/default"
        blocking_script = (
            "touch began; until [ -e release ]; do sleep 0.1; done; echo finished"
        )
        call = self.start(self.call_command(blocking_script), CALLER)
        wait_until("the call", lambda: self.succeeds(f"test -e {home}/began"))
        self.addCleanup(self.sh, "systemctl start mcp-on-demand")
        self.sh("systemctl stop --no-block mcp-on-demand")
        wait_until(
            "the drain", lambda: not self.succeeds("mcp-on-demand status", CALLER)
        )
        self.sh(f"touch {home}/release")
        self.assertIn("finished", call.communicate(timeout=30)[0])
        wait_until(
            "the stop", lambda: self.unit_property("ActiveState") != "deactivating"
        )
        self.assertEqual(self.unit_property("Result"), "success")

    def test_a_reload_changes_the_callers_and_keeps_the_sessions(self):
        by_command, by_systemd, check = guide_blocks("Change the settings")
        path = f"{CONFIG}/settings.toml"
        before = self.sh(f"cat {path}") + "\n"
        self.addCleanup(self.sh, "systemctl reload mcp-on-demand")
        self.addCleanup(self.write, path, before)
        server = self.run_as_server("echo $PPID")
        self.assertEqual(self.try_sh(ECHO, UNLISTED).returncode, EXIT_DENIED)

        entry = f'[[callers]]\nuser = "{UNLISTED}"\nrole = "caller"\n'
        self.write(path, before + entry)
        self.assertIn("Applied: callers", self.sh(by_command, ADMIN))
        self.sh(ECHO, UNLISTED)

        self.write(path, "prot = 1\n" + before)
        self.assertFalse(self.succeeds(by_systemd, ADMIN))
        for block in by_command, check:
            done = self.try_sh(block, ADMIN)
            self.assertEqual(done.returncode, 1)
            self.assertIn(f"{path}:1:1", done.stderr)
        self.sh(ECHO, UNLISTED)

        self.write(path, before)
        self.sh(check, ADMIN)
        self.sh(by_systemd, ADMIN)
        self.assertEqual(self.try_sh(ECHO, UNLISTED).returncode, EXIT_DENIED)
        self.assertEqual(self.run_as_server("echo $PPID"), server)

    def test_commands_wait_out_a_restart(self):
        pid = self.unit_property("MainPID")
        calls = self.start(f"until [ -e restarted ]; do {ECHO}; done", CALLER)
        self.assertIn("hi", calls.stdout.readline())
        self.sh(f"systemctl restart mcp-on-demand; touch ~{CALLER}/restarted")
        errors = calls.communicate(timeout=60)[1]
        self.assertEqual(calls.returncode, 0, errors)
        self.assertNotEqual(self.unit_property("MainPID"), pid)

    def test_a_killed_daemon_comes_back(self):
        server = self.run_as_server("echo $PPID")
        self.sh(f"kill -KILL {self.unit_property('MainPID')}")
        wait_until("a new daemon", lambda: self.succeeds(ECHO, CALLER))
        self.assertFalse(self.succeeds(f"test -e /proc/{server}"))

    def test_the_daemon_pings_the_watchdog(self):
        first = self.unit_property("WatchdogTimestampMonotonic")
        pid = self.unit_property("MainPID")
        wait_until(
            "a ping", lambda: self.unit_property("WatchdogTimestampMonotonic") != first
        )
        self.assertEqual(self.unit_property("MainPID"), pid)

    def test_a_token_works_over_tls_until_it_is_revoked(self):
        certificate, settings, token, call = guide_blocks(
            "Reach it from other machines"
        )
        self.sh(certificate, ADMIN)
        path = f"{CONFIG}/settings.toml"
        self.write(path, settings + self.sh(f"cat {path}"))
        self.sh(token, ADMIN)
        files = f"/home/{ADMIN}/ci.token /home/{ADMIN}/tls.crt"
        self.sh(f"install -o {UNLISTED} {files} /home/{UNLISTED}/")
        self.assertIn("hi", self.sh(call, UNLISTED))
        audit = "grep echo /var/lib/mcp-on-demand/audit.jsonl | grep -w ci"
        wait_until("the audit line", lambda: self.succeeds(audit))
        self.sh("mcp-on-demand token revoke ci", ADMIN)
        self.assertEqual(self.try_sh(call, UNLISTED).returncode, EXIT_DENIED)


class OwnDaemon(UnitFileTest):
    SESSION = "export XDG_RUNTIME_DIR=/run/user/$(id -u)\n"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install_binary()
        cls.add_user(CALLER)
        # Start the user's systemd instance, as logind would at a login.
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
        (install,) = guide_blocks("A daemon for each user")
        self.sh(self.SESSION + install, CALLER)
        show_pid = (
            f"{self.SESSION}systemctl --user show mcp-on-demand --value -p MainPID"
        )
        status = self.sh(f"{self.SESSION}mcp-on-demand status", CALLER)
        self.assertRegex(status, rf"PID\W+{self.sh(show_pid, CALLER)}\b")
        reload = f"{self.SESSION}systemctl --user reload mcp-on-demand"
        self.sh("echo 'prot = 1' >.mcp-on-demand/settings.toml", CALLER)
        self.assertFalse(self.succeeds(reload, CALLER))
        self.sh("echo 'max_jobs = 8' >.mcp-on-demand/settings.toml", CALLER)
        self.sh(reload, CALLER)
        self.assertIn("Applied: max_jobs", self.sh("mcp-on-demand logs", CALLER))
        self.sh(f"{self.SESSION}mcp-on-demand service uninstall", CALLER)
        self.assertEqual(self.sh(show_pid, CALLER), "0")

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
