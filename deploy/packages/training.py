"""Uses a binary as hosts, scripts and people do, so that `pgo.py` learns which code matters."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from project import HERE, BuildError

SERVERS = [f"server{number}" for number in range(8)]
START_TIMEOUT_SECONDS = 30
# How many small calls each front end gets.
CALLS = 20_000


@dataclass
class Trainee:
    binary: Path
    home: Path
    # The folder for the counts of the commands and of the daemon.
    counts: Path
    calls: int

    @property
    def state(self) -> Path:
        return self.home / ".mcp-on-demand"

    def start(
        self, *arguments: str, stderr: int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        role = "daemon" if arguments[0] == "manager" else "command"
        variables = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "MCP_ON_DEMAND_PORT": "0",
            "LLVM_PROFILE_FILE": f"{self.counts}/{role}-%m.profraw",
        }
        pipe = subprocess.PIPE
        command = [str(self.binary), *arguments]
        return subprocess.Popen(
            command,
            env=variables,
            cwd=self.home,
            stdin=pipe,
            stdout=pipe,
            stderr=stderr,
        )

    def run(self, *arguments: str) -> None:
        command = self.start(*arguments, stderr=subprocess.PIPE)
        _, error = command.communicate()
        if command.returncode != 0:
            raise BuildError(f"A training command failed: {error.decode()}")

    @contextlib.contextmanager
    def daemon(self) -> Iterator[http.client.HTTPConnection]:
        """Runs a daemon, and yields a connection to its API."""
        log = self.home / "daemon-errors"
        with (
            log.open("wb") as errors,
            self.start("manager", stderr=errors.fileno()) as daemon,
        ):
            try:
                deadline = time.monotonic() + START_TIMEOUT_SECONDS
                while not (self.state / "manager.sock").exists():
                    if daemon.poll() is not None or time.monotonic() > deadline:
                        raise BuildError(
                            f"The daemon for the training did not start: {log.read_text()}"
                        )
                    time.sleep(0.01)
                port = json.loads((self.state / "session.json").read_text())["port"]
                api = http.client.HTTPConnection("127.0.0.1", port)
                with contextlib.closing(api):
                    yield api
            finally:
                daemon.terminate()


def arguments_of(number: int) -> dict[str, Any]:
    """Most results are a line or a few, and some are long enough to be cut."""
    lines = 2000 if number % 500 == 0 else 1 + number % 3
    return {"lines": lines, "label": f"call {number}"}


def post(api: http.client.HTTPConnection, request: dict[str, Any]) -> None:
    api.request("POST", "/", json.dumps(request), {"content-type": "application/json"})
    reply = json.load(api.getresponse())
    if not reply["success"]:
        raise BuildError(f"A training request failed: {reply}")


def act_as_host(
    trainee: Trainee, command: list[str], params_of: Callable[[int], dict[str, Any]]
) -> None:
    handshake = {"protocolVersion": "2025-11-25", "capabilities": {}}
    requests = [("initialize", handshake), ("tools/list", {})]
    requests += [("tools/call", params_of(number)) for number in range(trainee.calls)]
    with trainee.start(*command) as proxy:
        assert proxy.stdin and proxy.stdout
        for number, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": number, "method": method}
            proxy.stdin.write(json.dumps(request | {"params": params}).encode() + b"\n")
            proxy.stdin.flush()
            reply = json.loads(proxy.stdout.readline())
            if "result" not in reply or reply["result"].get("isError"):
                raise BuildError(f"A training request failed: {reply}")


def idle_daemon(trainee: Trainee) -> None:
    with trainee.daemon():
        trainee.run("list")


def commands(trainee: Trainee) -> None:
    with trainee.daemon():
        for number in range(1 + trainee.calls // 200):
            call = ["call", SERVERS[0], "read_file"]
            trainee.run(*call, json.dumps(arguments_of(number)))
            trainee.run(*call, "lines=2", "label=typed", "--text")
        trainee.run("search", "create", "an", "issue")
        trainee.run("tools", SERVERS[0])
        trainee.run("describe", SERVERS[0], "read_file")
        trainee.run("status")


def hosts(trainee: Trainee) -> None:
    def through_gateway(number: int) -> dict[str, Any]:
        call = {"server": SERVERS[0], "tool": "read_file", "args": arguments_of(number)}
        return {"name": "call", "arguments": call}

    def passed_through(number: int) -> dict[str, Any]:
        return {"name": "read_file", "arguments": arguments_of(number)}

    with trainee.daemon():
        act_as_host(trainee, ["mcp"], through_gateway)
        act_as_host(trainee, ["mcp", SERVERS[0]], passed_through)


def api_clients(trainee: Trainee) -> None:
    call = {"action": "call", "mcpName": SERVERS[0], "toolName": "read_file"}
    with trainee.daemon() as api:
        for number in range(trainee.calls):
            post(api, call | {"args": arguments_of(number)})
            if number % 20 == 0:
                post(api, {"action": "search", "query": f"update table {number}"})
        large = {"lines": 1 + trainee.calls * 2, "label": "large"}
        for tool in "read_file", "list_table":
            post(api, call | {"toolName": tool, "args": large})


STAGES = [idle_daemon, commands, hosts, api_clients]


def run_all(binary: Path, counts: Path, calls: int = CALLS) -> None:
    """Runs each stage. An instrumented binary writes to the stage's folder in `counts`."""
    entry = {
        "command": sys.executable,
        "args": [str(HERE / "training_server.py")],
        "denyTools": ["delete_*"],
    }
    config = json.dumps({"mcpServers": dict.fromkeys(SERVERS, entry)})
    for stage in STAGES:
        with tempfile.TemporaryDirectory() as home:
            trainee = Trainee(binary, Path(home), counts / stage.__name__, calls)
            trainee.state.mkdir(mode=0o700)
            (trainee.state / "mcp-configs.json").write_text(config)
            stage(trainee)
