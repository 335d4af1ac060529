"""A user of the release, with a temporary home. tests/suite/contract/releases sets up the same."""

import http.client
import json
import subprocess
import time
from pathlib import Path

DEADLINE = 60


def wait_until(what, condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


class User:
    def __init__(self, root, binary, scripted_server):
        self.root = root
        self.binary = binary
        self.state = root / ".mcp-on-demand"
        programs = root / "bin"
        programs.mkdir()
        (programs / "mcp-on-demand").symlink_to(binary)
        (programs / "scripted-server").symlink_to(scripted_server)
        (programs / "systemctl").symlink_to(
            Path(__file__).resolve().parent / "systemctl"
        )
        self.env = {
            "HOME": str(root),
            "PATH": f"{programs}:/usr/bin:/bin",
            "MCP_ON_DEMAND_PORT": "0",
        }

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def attempt(self, args, env=None):
        return subprocess.run(
            [self.binary, *args],
            env=self.env | (env or {}),
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
            check=False,
        )

    def run(self, *args):
        done = self.attempt(args)
        assert done.returncode == 0, done
        return done.stdout

    def json(self, *args):
        return json.loads(self.run(*args, "--json"))

    def session(self):
        return json.loads((self.state / "session.json").read_text())

    def http(self, method, path, body=None):
        """Returns the status and the body of the daemon's response."""
        port = self.session()["port"]
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
        connection.request(method, path, None if body is None else json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode()

    def ask_gateway(self, messages):
        """Sends each message to `mcp` in turn, and returns the response to the last."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [self.binary, "mcp"], env=self.env, cwd=self.root, **pipes
        ) as proxy:
            for message in messages:
                print(
                    json.dumps({"jsonrpc": "2.0"} | message),
                    file=proxy.stdin,
                    flush=True,
                )
                response = json.loads(proxy.stdout.readline())
        return response
