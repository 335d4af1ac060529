"""An MCP server over stdio for `training.py`. Each tool returns as many lines as it is asked for."""

import json
import sys
from typing import Any

TOPICS = ["file", "issue", "page", "commit", "table", "message", "image", "event"]
VERBS = ["read", "list", "create", "update", "search", "delete"]
SCHEMA = {
    "type": "object",
    "properties": {"lines": {"type": "integer"}, "label": {"type": "string"}},
}


def result_of(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "training", "version": "1"},
        }
    if method == "tools/list":
        tools = [
            {
                "name": f"{verb}_{topic}",
                "description": f"Lets you {verb} a {topic} in the project.",
                "inputSchema": SCHEMA,
            }
            for verb in VERBS
            for topic in TOPICS
        ]
        return {"tools": tools}
    if method == "tools/call":
        label, count = params["arguments"]["label"], params["arguments"]["lines"]
        lines = [f'{label} "{number}" of the café' for number in range(count)]
        result: dict[str, Any] = {
            "content": [{"type": "text", "text": "\n".join(lines)}]
        }
        if params["name"].startswith("list"):
            result["structuredContent"] = {"rows": [{"line": it} for it in lines]}
        return result
    return {}


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            result = result_of(request["method"], request.get("params", {}))
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            text = json.dumps(reply, ensure_ascii=False, separators=(",", ":"))
            sys.stdout.buffer.write(text.encode() + b"\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
