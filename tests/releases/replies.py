"""Records the bytes that the release's daemon answers with, for a stand-in to replay."""

import json
import re
import socket

REQUESTS = {
    "list": {"action": "list"},
    "status": {"action": "status"},
    "call": {"action": "call", "mcpName": "s", "toolName": "echo"},
    "batch": {"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "echo"}]},
    "unknown": {"action": "of-a-later-release"},
}


def record(user):
    # Only an idle daemon that a command started makes way for a newer command.
    user.run("service", "uninstall")
    user.run("shutdown")
    user.run("start")
    session = user.session()
    responses = {name: exchange(user, request) for name, request in REQUESTS.items()}
    user.run("stop", "s")
    newer = "mcp-on-demand-version: 999.0.0\r\n"
    responses["retiring"] = exchange(user, REQUESTS["list"], newer)
    return {"session": session, "responses": responses}


def exchange(user, request, headers=""):
    body = json.dumps(request | {"stream": True})
    head = (
        f"host: localhost\r\nconnection: close\r\n{headers}content-length: {len(body)}"
    )
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(user.state / "manager.sock"))
        connection.sendall(f"POST / HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        response = connection.makefile("rb").read().decode()
    return re.sub(r"date: .*\r\n", "", response)
