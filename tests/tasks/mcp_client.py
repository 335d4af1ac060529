"""A small MCP client over stdio, which stands for a host."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Client:
    def __init__(self, entry: Json, env: dict[str, str], cwd: Path) -> None:
        self.process = subprocess.Popen(
            [entry["command"], *entry["args"]],
            env=env | entry.get("env", {}),
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.last_id = 0
        greeting = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "benchmark", "version": "1"},
        }
        self.instructions: str = self.request("initialize", greeting).get(
            "instructions", ""
        )
        self.send({"method": "notifications/initialized"})

    def send(self, message: Json) -> None:
        print(
            json.dumps({"jsonrpc": "2.0"} | message),
            file=self.process.stdin,
            flush=True,
        )

    def request(self, method: str, params: Json) -> Json:
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        for line in self.process.stdout or []:
            message = json.loads(line)
            if "method" in message:
                continue
            if "error" in message:
                raise RuntimeError(f"{method} failed: {message['error']}")
            return dict(message["result"])
        raise RuntimeError(f"{self.process.args!r} ended before it answered {method}.")

    def tools(self) -> list[Json]:
        return list(self.request("tools/list", {})["tools"])

    def call(self, tool: str, arguments: Json) -> str:
        """Returns the result's text. Structured content only repeats it here, so a model is not charged for that."""
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        text = "\n".join(block["text"] for block in result["content"])
        if result.get("isError"):
            raise RuntimeError(f"{tool} failed: {text}")
        return text

    def close(self) -> None:
        try:
            self.process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
