"""Runs every task in every arm, and prints the tables of docs/benchmark.md. `run` starts this file."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from http.server import ThreadingHTTPServer
from pathlib import Path

import servers
import workspace
from agents import ARMS, Setup, definition_of
from mcp_client import Client
from scripts import TASKS, Task
from transcript import Transcript, count

SYSTEM_PROMPT = 2_000
OTHER_SYSTEM_PROMPTS = [0, 15_000]

# The transcripts of each task, in the order of ARMS.
Results = dict[str, list[Transcript]]


def prepare(binary: Path, home: Path) -> Setup:
    """Lists each server's tools, and leaves mcp-on-demand as a user has it after the first search."""
    work = home / "work"
    workspace.reset(work)
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "MCP_ON_DEMAND_PORT": "0",
    }
    setup = Setup(binary, work, env, servers.entries(work), tools={}, instructions={})
    (home / ".mcp-on-demand").mkdir(mode=0o700)
    (home / ".mcp-on-demand/mcp-configs.json").write_text(
        json.dumps({"mcpServers": setup.entries})
    )
    for name, entry in setup.entries.items():
        client = Client(entry, env, work)
        setup.tools[name], setup.instructions[name] = (
            client.tools(),
            client.instructions,
        )
        client.close()
    for command in (
        *(["tools", name] for name in setup.entries),
        ["skill"],
        ["shutdown"],
    ):
        subprocess.run(
            [binary, *command], env=env, cwd=home, check=True, stdout=subprocess.DEVNULL
        )
    return setup


def run_task(task: Task, setup: Setup, site: str) -> list[Transcript]:
    transcripts = []
    for arm in ARMS:
        workspace.reset(setup.work)
        agent = arm(setup, task.prompt.format(work=setup.work, site=site))
        try:
            task.script(agent, setup.work, site)
        finally:
            agent.close()
        transcripts.append(agent.transcript)
    return transcripts


def print_servers(setup: Setup) -> None:
    for name, tools in setup.tools.items():
        tokens = sum(count(definition_of(name, tool)) for tool in tools)
        print(f"{name}: {len(tools)} tools, {tokens:,} tokens")


def print_table(title: str, rows: dict[str, list[str]]) -> None:
    print(
        f"\n| {title} | {' | '.join(arm.name for arm in ARMS)} |\n{'| --- ' * (len(ARMS) + 1)}|"
    )
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def print_totals(results: Results) -> None:
    def totals(measure: Callable[..., float], *args: int) -> list[str]:
        sums = [
            sum(measure(transcript, *args) for transcript in arm)
            for arm in zip(*results.values())
        ]
        return [
            f"{sums[0]:,.0f}",
            *(f"{total:,.0f} ({total / sums[0]:.1%})" for total in sums[1:]),
        ]

    rows = {
        "Definitions in every turn": [
            f"{count(it.prefix):,}" for it in next(iter(results.values()))
        ],
        "Turns": [
            str(sum(len(it.inputs) for it in arm)) for arm in zip(*results.values())
        ],
        "Input tokens": totals(Transcript.uncached, SYSTEM_PROMPT),
        "With caching": totals(Transcript.cached, SYSTEM_PROMPT),
        "With the definitions already cached": totals(
            Transcript.cached_with_warm_prefix, SYSTEM_PROMPT
        ),
    }
    for size in OTHER_SYSTEM_PROMPTS:
        rows[f"Input tokens, system prompt of {size:,}"] = totals(
            Transcript.uncached, size
        )
    rows["Output tokens"] = totals(lambda transcript: transcript.output_tokens)
    print_table(f"All {len(results)} tasks", rows)


def print_tasks(results: Results) -> None:
    def cell(it: Transcript) -> str:
        return f"{len(it.inputs)} / {it.uncached(SYSTEM_PROMPT):,.0f} / {it.cached(SYSTEM_PROMPT):,.0f}"

    print_table(
        "Turns / input tokens / with caching",
        {name: list(map(cell, arms)) for name, arms in results.items()},
    )


def save(folder: Path, task: Task, transcripts: list[Transcript]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for arm, it in zip(ARMS, transcripts):
        (folder / f"{task.name}, {arm.name}.txt").write_text(
            "\n\n".join([it.prefix, it.prompt, *it.messages])
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/tasks/run")
    parser.add_argument("binary", type=Path)
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="run the tasks whose name matches"
    )
    parser.add_argument(
        "--transcripts",
        type=Path,
        metavar="FOLDER",
        help="save what each model would read",
    )
    options = parser.parse_args()

    site = ThreadingHTTPServer(("127.0.0.1", 8000), workspace.Site)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    results: Results = {}
    with tempfile.TemporaryDirectory(prefix="") as home:
        setup = prepare(options.binary.resolve(), Path(home))
        print_servers(setup)
        for task in TASKS:
            if re.search(options.only, task.name):
                results[task.name] = run_task(task, setup, "http://127.0.0.1:8000")
                if options.transcripts:
                    save(options.transcripts, task, results[task.name])
    print_totals(results)
    print_tasks(results)


if __name__ == "__main__":
    main()
