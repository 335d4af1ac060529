"""A user who has package managers but no Rust, and whose host has the filesystem server."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from registry import Registry
from releases import COMMAND

REAL = Path(os.environ["REAL_SERVERS"])
TOOLS = Path(os.environ["PACKAGE_TOOLS"])
DEADLINE = 120
NOTE = "Buy tea"


class User:
    def __init__(self, clean_up):
        self.home = Path(tempfile.mkdtemp(prefix="packages-"))
        clean_up(shutil.rmtree, self.home)
        self.registry = Registry(clean_up)
        self.node_prefix = self.home / ".nvm/versions/node/v24.0.0"
        self.link_programs()
        folders = [".local/bin", "pnpm", self.node_prefix / "bin", "system"]
        self.env = {
            "HOME": str(self.home),
            "PATH": ":".join(str(self.home / folder) for folder in folders),
            "npm_config_prefix": str(self.node_prefix),
            "npm_config_registry": self.registry.url,
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
            "PNPM_HOME": str(self.home / "pnpm"),
            "UV_OFFLINE": "1",
            "UV_NO_CONFIG": "1",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(TOOLS / "wheels"),
        }
        self.write(".mcp-on-demand/settings.toml", "port = 0\n")
        note = self.write("notes/todo.txt", NOTE)
        server = REAL / "node_modules/.bin/mcp-server-filesystem"
        entry = {
            "command": shutil.which("node"),
            "args": [str(server), str(note.parent)],
        }
        self.write(".cursor/mcp.json", json.dumps({"mcpServers": {"files": entry}}))
        clean_up(self.stop_daemon)

    def link_programs(self):
        """Fills the PATH with chosen programs, since the system's folders may have Rust."""
        node = {name: shutil.which(name) for name in ("node", "npm", "npx")}
        names = [
            "bash",
            "dirname",
            "gzip",
            "realpath",
            "sed",
            "sh",
            "sha256sum",
            "tar",
            "uname",
        ]
        system = {name: shutil.which(name) for name in names} | {
            "python3": os.path.realpath(TOOLS / "python/bin/python"),
            "pipx": TOOLS / "python/bin/pipx",
            "pnpm": os.path.realpath(TOOLS / "node_modules/.bin/pnpm"),
            "uv": REAL / "uv/bin/uv",
            "uvx": REAL / "uv/bin/uvx",
        }
        folders = {self.node_prefix / "bin": node, self.home / "system": system}
        for folder, programs in folders.items():
            folder.mkdir(parents=True)
            for name, path in programs.items():
                (folder / name).symlink_to(path)
        (self.node_prefix / "lib").mkdir()

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def try_run(self, *command, cwd=None):
        return subprocess.run(
            command,
            cwd=cwd or self.home,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
            check=False,
        )

    def run(self, *command, cwd=None):
        done = self.try_run(*command, cwd=cwd)
        assert done.returncode == 0, done
        return done.stdout

    def which(self, name):
        return Path(shutil.which(name, path=self.env["PATH"]))

    def entry(self):
        """Returns the one entry that `connect` left in the host's config."""
        config = json.loads((self.home / ".cursor/mcp.json").read_text())
        assert list(config["mcpServers"]) == [COMMAND], config
        return config["mcpServers"][COMMAND]

    def use_host(self):
        """Reads the note as a desktop host would, with no PATH. Returns the daemon's version."""
        entry = self.entry()
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "host", "version": "1"},
        }
        read = {
            "server": "files",
            "tool": "read_text_file",
            "arguments": {"path": str(self.home / "notes/todo.txt")},
        }
        with subprocess.Popen(
            [shutil.which("timeout"), str(DEADLINE), entry["command"], *entry["args"]],
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": str(self.home / "system")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as gateway:
            server = request(gateway, "initialize", hello)["serverInfo"]
            send(gateway, {"method": "notifications/initialized"})
            result = request(gateway, "tools/call", {"name": "call", "arguments": read})
        assert NOTE in result["content"][0]["text"].splitlines(), result
        return server["version"]

    def stop_servers(self):
        """Leaves the daemon running and idle, as it is some minutes after its last call."""
        cli = self.entry()["command"]
        for name in json.loads(self.run(cli, "list"))["sessions"]:
            self.run(cli, "stop", name)

    def stop_daemon(self):
        session = self.home / ".mcp-on-demand/session.json"
        self.try_run(os.environ["BINARY"], "shutdown")
        deadline = time.monotonic() + DEADLINE
        while session.exists():
            assert time.monotonic() < deadline, "the daemon did not stop"
            time.sleep(0.02)


def send(gateway, message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)


def request(gateway, method, params):
    send(gateway, {"id": method, "method": method, "params": params})
    for line in gateway.stdout:
        message = json.loads(line)
        if message.get("id") == method:
            assert "result" in message, message
            return message["result"]
    raise AssertionError(f"The gateway exited before it answered {method}.")
