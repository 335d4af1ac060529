"""The conformance suite's client: it uses a server as a user would, through the CLI alone.

Usage: client.py BINARY URL
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BINARY, URL = sys.argv[1:]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "sample"}
MAX_LOGINS = 3


def run(*args):
    done = subprocess.run(
        [BINARY, *args, "--json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=False,
    )
    return json.loads(done.stdout)


def sample(schema):
    properties = schema.get("properties", {})
    return {
        name: SAMPLES.get(properties[name].get("type"), {})
        for name in schema.get("required", [])
    }


def use(*args):
    """Runs a command, and does what its errors ask for."""
    logins, answer = 0, "accept"
    while "error" in (
        reply := run(*args, *(["--answer", answer] if args[0] == "call" else []))
    ):
        if (
            reply["code"] == "auth_required"
            and logins < MAX_LOGINS
            and "error" not in run("login", "s")
        ):
            logins += 1
        elif "question" in reply and answer == "accept":
            answer = json.dumps(sample(reply["question"]["requestedSchema"]))
        else:
            sys.exit(reply["error"])
    return reply


def exercise():
    tools = use("start", "s")["tools"]
    calls = [
        {"name": tool["name"], "arguments": sample(tool["inputSchema"])}
        for tool in tools
    ]
    for call in CONTEXT.get("toolCalls", calls):
        use("call", "s", call["name"], json.dumps(call["arguments"]))
    for resource in use("resources", "s")["resources"]:
        use("read", "s", resource["uri"])
    for prompt in use("prompts", "s")["prompts"]:
        use("prompt", "s", prompt["name"])


with tempfile.TemporaryDirectory() as home:
    os.environ.update(
        MCP_ON_DEMAND_HOME=home,
        MCP_ON_DEMAND_PORT="0",
        BROWSER="curl --silent --location",
    )
    oauth = {
        "clientId": CONTEXT.get("client_id"),
        "clientSecret": CONTEXT.get("client_secret"),
        "clientMetadataUrl": "https://conformance-test.local/client-metadata.json",
    }
    Path(home, "mcp-configs.json").write_text(
        json.dumps({"s": {"url": URL, "oauth": oauth}})
    )
    try:
        exercise()
    finally:
        run("shutdown")
