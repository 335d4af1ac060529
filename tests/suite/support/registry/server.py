"""The MCP server in the test registry's Python packages. about.json, beside it, tells the versions apart."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

ABOUT = json.loads(Path(__file__).with_name("about.json").read_text())
version = ABOUT["version"]


def version_of(package):
    try:
        return package and importlib.import_module(package.replace("-", "_")).version
    except ImportError:
        return None


def info():
    return {
        "name": ABOUT["name"],
        "version": version,
        "dependency": version_of(ABOUT["dependency"]),
        "program": Path(sys.argv[0]).name,
        "args": sys.argv[1:],
        "env": dict(os.environ),
        "cwd": os.getcwd(),
    }


def read(path):
    return {"text": Path(path).read_text()}


def wait(started, until):
    Path(started).touch()
    while not Path(until).exists():
        time.sleep(0.01)
    return {**info(), "isStillInstalled": Path(__file__).exists()}


def call(params):
    tool = {"info": info, "read": read, "wait": wait}[params["name"]]
    try:
        result = tool(**params.get("arguments", {}))
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {
        "content": [{"type": "text", "text": json.dumps(result)}],
        "structuredContent": result,
    }


METHODS = {
    "initialize": lambda _: {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": ABOUT["name"], "version": version},
    },
    "ping": lambda _: {},
    "tools/list": lambda _: {"tools": ABOUT["tools"]},
    "tools/call": call,
}


def main():
    if ABOUT["crashes"]:
        sys.exit("this version crashes")
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request:
            continue
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        if request["method"] in METHODS:
            reply["result"] = METHODS[request["method"]](request.get("params"))
        else:
            reply["error"] = {"code": -32601, "message": "Method not found"}
        print(json.dumps(reply), flush=True)
