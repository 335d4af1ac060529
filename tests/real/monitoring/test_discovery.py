"""Discovery is limited here to users made up for the test, so that no other daemon is scraped."""

import json
import os
import pwd
import socket
import subprocess
import unittest

from support import (
    PROMETHEUS,
    Daemon,
    Prometheus,
    attempt,
    end,
    eventually,
    folder,
    run,
)

DISCOVER = PROMETHEUS / "discovery/mcp-on-demand-discover"
# Those of the unit.
RIGHTS = [
    "setpriv",
    "--no-new-privs",
    "--bounding-set=-all,+dac_read_search,+sys_ptrace",
]
HOST = socket.gethostname()
UID = 50_000 + os.getpid() % 5_000 * 2


def target(address, user, suffix=""):
    labels = {"user": str(user), "instance": f"{user}@{HOST}{suffix}", "expected": "up"}
    return {"targets": [address], "labels": labels}


@unittest.skipUnless(os.geteuid() == 0, "needs root")
class Discovery(unittest.TestCase):
    def setUp(self):
        self.file = folder(self.addCleanup) / "targets.json"

    def discover(self, *users):
        run(*RIGHTS, DISCOVER, self.file, *map(str, users))
        return json.loads(self.file.read_text())

    def listen(self, uid, name, role, host="127.0.0.1"):
        """A process that holds a listening socket of `uid`, under any command line."""
        os.seteuid(uid)
        try:
            listener = socket.create_server((host, 0))
        finally:
            os.seteuid(0)
        with listener:
            work = folder(self.addCleanup)
            # cat waits on its stdin before it looks for the next file.
            (work / role).symlink_to("/dev/stdin")
            process = subprocess.Popen(
                [name, role],
                executable="/bin/cat",
                cwd=work,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )
            self.addCleanup(process.stdin.close)
            self.addCleanup(end, process)
            return f"{host}:{listener.getsockname()[1]}"

    def test_daemons_are_found_and_their_calls_counted_across_a_restart(self):
        first = Daemon(self.addCleanup, {}, UID).start()
        second = Daemon(self.addCleanup, {}, UID + 1).start()
        self.assertEqual(self.discover(UID), [target(first.address, UID)])
        both = [target(first.address, UID), target(second.address, UID + 1)]
        self.assertCountEqual(self.discover(UID, UID + 1), both)
        self.assertEqual(self.file.stat().st_mode & 0o777, 0o644)

        prometheus = Prometheus(self.addCleanup, self.file)
        added = 'sum_over_time(mcp_on_demand:added{counter="calls_total"}[1h]) > 0'
        call = "call", "demo", "echo", "message=hi"
        first.cli(*call)
        second.cli(*call)
        eventually(
            lambda: prometheus.values(added, "user"), {f"{UID}": 1, f"{UID + 1}": 1}
        )

        end(first.process)
        self.assertEqual(self.discover(UID, UID + 1), both[1:])
        # The call starts the daemon, and its counter reads 1 again.
        self.addCleanup(first.cli, "shutdown")
        first.cli(*call)
        both[0] = target(first.address, UID)
        self.assertCountEqual(self.discover(UID, UID + 1), both)
        eventually(
            lambda: prometheus.values(added, "user"), {f"{UID}": 2, f"{UID + 1}": 1}
        )

    def test_nothing_that_a_user_writes_reaches_the_file(self):
        address = self.listen(UID, '"}],\n{"user": "root/mcp-on-demand', "manager")
        self.listen(UID, "mcp-on-demand", "login")
        self.listen(UID, "another-program", "manager")
        self.assertEqual(self.discover(UID), [target(address, UID)])

    def test_one_user_gets_four_targets_with_distinct_names(self):
        addresses = [
            self.listen(UID, "mcp-on-demand", "__daemon", "127.0.0.2") for _ in range(5)
        ]
        found = self.discover(UID)
        self.assertEqual(len(found), 4)
        self.assertLess({it["targets"][0] for it in found}, set(addresses))
        ports = [f":{it['targets'][0].split(':')[1]}" for it in found[1:]]
        names = [f"{UID}@{HOST}{suffix}" for suffix in ["", *ports]]
        self.assertEqual([it["labels"]["instance"] for it in found], names)

    def test_users_go_by_name_and_all_are_listed_by_default(self):
        address = self.listen(pwd.getpwnam("games").pw_uid, "mcp-on-demand", "manager")
        for users in ["games"], []:
            found = [it for it in self.discover(*users) if it["targets"] == [address]]
            self.assertEqual([it["labels"]["user"] for it in found], ["games"])

    def test_a_failure_leaves_the_last_file(self):
        self.assertEqual(self.discover(UID), [])
        self.assertEqual(attempt(DISCOVER, self.file, "no such user").returncode, 2)
        self.assertEqual(list(self.file.parent.iterdir()), [self.file])
        self.assertEqual(json.loads(self.file.read_text()), [])
