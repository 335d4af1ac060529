"""The environment in which a page's examples run: a temporary home, a free port and servers."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REAL = Path(os.environ["REAL_SERVERS"])
PYTHON_SERVER = [f"{REAL}/python-sdk/bin/python", "-B", f"{REAL}/peers/server.py"]
FILESYSTEM = "@modelcontextprotocol/server-filesystem"
DEADLINE = 60


class WebPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<title>Prices</title><p>Tea: 3</p>")

    def log_message(self, *_):
        pass


class Sandbox:
    def __init__(self, clean_up):
        self.clean_up = clean_up
        self.home = Path(tempfile.mkdtemp(prefix="docs-"))
        clean_up(shutil.rmtree, self.home)
        self.state = self.home / ".mcp-on-demand"
        self.state.mkdir(mode=0o700)
        self.work = self.home / "work"
        self.data = self.home / "data"
        for folder in self.work, self.data, self.home / "bin":
            folder.mkdir()
        self.binary = self.home / "bin/mcp-on-demand"
        self.binary.symlink_to(os.environ["BINARY"])
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.home}/bin:{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "MCP_ON_DEMAND_PORT": "0",
            "MCP_ON_DEMAND_DRAIN_TIMEOUT": "100ms",
        }
        self.fake_program(
            "npx",
            f'[ "$1 $2" = "-y {FILESYSTEM}" ] || exit 127\n'
            f'shift 2; exec "{REAL}/node_modules/.bin/mcp-server-filesystem" "$@"',
        )
        # These programs always fail, so that a new example cannot change the real machine.
        for name in "sudo", "systemctl", "docker", "kubectl":
            self.fake_program(
                name, f"echo 'Examples run without {name}.' >&2; exit 127"
            )
        # Each placeholder that the pages use, and a function that gives its real value here.
        self.substitutions = {
            r"/srv/data": lambda: str(self.data),
            r"/run/mcp-on-demand": lambda: str(self.home),
            r"/home/you": lambda: str(self.home),
            r"(?<=port = )9876": lambda: "0",
            r"http://127\.0\.0\.1:9876": self.url,
            r"http://localhost:3000": self.serve_web_page,
            r"https://\w+\.example\.com": self.serve_web_page,
        }
        self.last_output = ""
        clean_up(self.try_sh, "mcp-on-demand shutdown")

    def substitute(self, text):
        """Replaces the placeholders in an example with values that work in this sandbox."""
        for placeholder, make_value in self.substitutions.items():
            text = re.sub(
                placeholder, lambda _, make_value=make_value: make_value(), text
            )
        return text

    def try_sh(self, script):
        """Runs a script. Returns its exit status, and its stdout and stderr interleaved."""
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=DEADLINE,
            check=False,
        )
        self.last_output = done.stdout
        return done.returncode, done.stdout

    def sh(self, script):
        """Runs a script that must succeed, and returns its output."""
        status, printed = self.try_sh(script)
        assert status == 0, f"Exit status {status} of\n{script}\n{printed}"
        return printed

    def cli(self, *words):
        return self.sh(shlex.join(["mcp-on-demand", *words]))

    def write(self, path, text):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def fake_program(self, name, script):
        """Puts a shell script with this name first on the PATH."""
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def add(self, name, entry):
        return self.cli("add", "--force", name, json.dumps(entry))

    def url(self):
        self.cli("start")
        return json.loads(self.cli("status", "--json"))["url"]

    def post(self, **request):
        curl = ["curl", "-sf", self.url(), "-d", json.dumps(request)]
        return json.loads(self.sh(shlex.join(curl)))

    def serve_web_page(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), WebPage)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.clean_up(server.server_close)
        self.clean_up(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    # The methods below set up what some pages assume that the reader already has.

    def files_entry(self):
        lines = [f"INFO request {n} served\n" for n in range(1, 20_001)]
        lines[4020] = "ERROR the disk is full\n"
        self.write("data/app.log", "".join(lines))
        return {"command": "npx", "args": ["-y", FILESYSTEM, str(self.data)]}

    def add_files_server(self):
        self.add("files", self.files_entry())

    def add_notes_server(self):
        command, *args = PYTHON_SERVER
        self.add("notes", {"command": command, "args": [*args, "stdio"]})
        self.write("work/main.rs", "fn main() {}\n")

    def add_browser_server(self):
        flags = ["disable-gpu", "disable-quic", "disable-background-networking"]
        flags += ["disable-component-update", "disable-sync"]
        flags += ["no-sandbox"] if os.geteuid() == 0 else []
        chromium = shutil.which("chromium")
        assert chromium, "These tests need chromium on PATH"
        args = ["--headless", "--isolated", f"--executablePath={chromium}"]
        args += ["--no-usage-statistics", "--no-performance-crux"]
        entry = {
            "command": f"{REAL}/node_modules/.bin/chrome-devtools-mcp",
            "args": args + [f"--chromeArg=--{flag}" for flag in flags],
            "env": {"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"},
        }
        self.add("browser", entry)
        self.write("work/check.js", "() => document.title\n")

    def write_other_clients_configs(self):
        cursor = {"mcpServers": {"files": self.files_entry()}}
        self.write(".cursor/mcp.json", json.dumps(cursor))
        self.write(".codex/config.toml", '[mcp_servers.a]\ncommand = "true"\n')
        self.write("work/path/to/any.json", '{"b": {"command": "true"}}')

    def write_project_config(self):
        config = '{"mcpServers": {"db": {"command": "true"}}}'
        self.write("my-project/.mcp.json", config)

    def add_tracker_with_login(self):
        server = subprocess.Popen(
            [*PYTHON_SERVER, "oauth"], stdout=subprocess.PIPE, text=True
        )
        self.clean_up(server.communicate, timeout=DEADLINE)
        self.clean_up(server.kill)
        self.add("tracker", {"url": server.stdout.readline().strip()})
        # The authorization server approves at once, so a browser only has to follow redirects.
        self.env["BROWSER"] = "curl -sL"

        def address_after_approval():
            address = re.search(r"http\S+/authorize\S+", self.last_output)[0]
            return self.sh(f"curl -s -o /dev/null -w '%{{redirect_url}}' '{address}'")

        self.substitutions[r"http://\S+/callback\?code=…&state=…"] = (
            address_after_approval
        )

    def make_some_calls(self):
        restart = {"initial": "1h", "max": "1h"}
        self.add("tracker", {"command": "false", "restart": restart})
        self.try_sh("mcp-on-demand call tracker search")
        self.cli("call", "files", "list_allowed_directories")
