"""A host on the Python SDK. Usage: host.py legacy|modern TARGET STEPS

TARGET is a URL or a JSON command line; STEPS is a JSON array of {method, params}.
"""

import asyncio
import json
import os
import sys
from functools import partial

from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult

# Pinning the version would skip `server/discover`, which a real host sends.
MODES = {"legacy": "legacy", "modern": "auto"}

report = {"protocolVersion": None, "results": [], "progress": 0, "questions": []}


async def answer(_context, params):
    report["questions"].append(params.message)
    return ElicitResult(action="accept", content={"name": "World"})


async def count_progress(_progress, _total, _message):
    report["progress"] += 1


def connection_target(target):
    if not target.startswith("["):
        return target
    command, *args = json.loads(target)
    return StdioServerParameters(command=command, args=args, env=dict(os.environ))


async def run_step(client, step):
    call = {
        "tools/list": client.list_tools,
        "tools/call": partial(client.call_tool, progress_callback=count_progress),
        "resources/list": client.list_resources,
        "resources/read": client.read_resource,
        "prompts/list": client.list_prompts,
        "prompts/get": client.get_prompt,
    }[step["method"]]
    try:
        result = await call(**step.get("params", {}))
    except MCPError as error:
        return {"error": {"code": error.code, "message": error.message}}
    return result.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def main(era, target, steps):
    client = Client(
        connection_target(target), mode=MODES[era], elicitation_callback=answer
    )
    async with client:
        report["protocolVersion"] = client.protocol_version
        if era == "modern" and client.protocol_version != "2026-07-28":
            raise RuntimeError(f"the server fell back to {client.protocol_version}")
        for step in json.loads(steps):
            report["results"].append(await run_step(client, step))
    print(json.dumps(report))


asyncio.run(main(*sys.argv[1:]))
