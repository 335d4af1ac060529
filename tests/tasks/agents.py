"""The four ways of reaching the servers. Each runs a task's calls, and records the turns that a model would take."""

import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mcp_client import Client, Json
from transcript import NotShown, Transcript, compact, words

# The words of SQL and jq that the scripts use. A model knows these without being shown them.
LANGUAGE_WORDS = words("select from where group by order desc limit sum 0 1")
# The keys of a tool's result, which are part of MCP.
RESULT_KEYS = "content text"


@dataclass
class Call:
    server: str
    tool: str
    args: Json = field(default_factory=dict)
    # Only mcp-on-demand has the following, so the other arms get the whole result.
    jq: str = ""
    grep: str = ""
    flags: str = ""
    for_each: str = ""

    def as_step(self) -> Json:
        step = {"server": self.server, "tool": self.tool, "args": self.args}
        return step | ({"forEach": self.for_each} if self.for_each else {})


@dataclass
class Setup:
    binary: Path
    work: Path
    env: dict[str, str]
    entries: dict[str, Json]
    # What each server told a client of its own.
    tools: dict[str, list[Json]]
    instructions: dict[str, str]


def leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def keys(value: object) -> Iterator[str]:
    """Yields the names of arguments at every depth."""
    if isinstance(value, dict):
        yield from (key for key in value if key != "$jq")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from keys(item)


def definition(name: str, description: str, schema: Json) -> str:
    return compact({"name": name, "description": description, "input_schema": schema})


def definition_of(server: str, tool: Json) -> str:
    return definition(
        f"mcp__{server}__{tool['name']}",
        tool.get("description", ""),
        tool["inputSchema"],
    )


def host_tool(name: str, description: str, argument: str) -> str:
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    return definition(name, description, schema)


class Agent(ABC):
    name: str

    def __init__(self, setup: Setup, prefix: str, prompt: str) -> None:
        self.setup = setup
        self.transcript = Transcript(prefix, prompt)
        # What has been shown of each tool's definition, by server and tool.
        self.shown: dict[tuple[str, str], str] = {}

    @abstractmethod
    def find(self, queries: dict[str, str]) -> None:
        """Takes the turns that show some tools. Each key is "SERVER TOOL", and its value the words to search for."""

    @abstractmethod
    def call(self, *calls: Call) -> list[str]:
        """Makes the calls in one turn, and returns what the model reads."""

    @abstractmethod
    def close(self) -> None:
        """Stops every process that the task has started."""

    def answer(self, text: str) -> None:
        self.transcript.add_turn([text], [])

    def knows_arguments(self, call: Call) -> bool:
        shown = self.shown.get((call.server, call.tool))
        return shown is not None and words(" ".join(keys(call.args))) <= words(shown)

    def check(self, call: Call, taught: str = "") -> None:
        """Refuses a call that uses a name or value which neither the conversation nor `taught` has shown."""
        if not self.knows_arguments(call):
            raise NotShown(
                f"Nothing has shown {call.server} {call.tool} with {list(call.args)}."
            )
        values = [*leaves(call.args), call.jq, call.grep, call.for_each]
        used = words(
            " ".join(str(value) for value in values if not isinstance(value, bool))
        )
        self.transcript.require_shown(used - LANGUAGE_WORDS - words(taught))


class AllLoaded(Agent):
    name = "All loaded"

    def __init__(self, setup: Setup, prompt: str) -> None:
        self.definitions = {
            (server, tool["name"]): definition_of(server, tool)
            for server, tools in setup.tools.items()
            for tool in tools
        }
        super().__init__(
            setup,
            "\n".join([*self.listing(), *filter(None, setup.instructions.values())]),
            prompt,
        )
        self.clients: dict[str, Client] = {}

    def listing(self) -> list[str]:
        return list(self.definitions.values())

    def find(self, queries: dict[str, str]) -> None:
        self.shown = self.definitions

    def call(self, *calls: Call) -> list[str]:
        for call in calls:
            self.check(Call(call.server, call.tool, call.args))
            if call.server not in self.clients:
                self.clients[call.server] = Client(
                    self.setup.entries[call.server], self.setup.env, self.setup.work
                )
        results = [
            self.clients[call.server].call(call.tool, call.args) for call in calls
        ]
        self.transcript.add_turn(
            [f"mcp__{call.server}__{call.tool} {compact(call.args)}" for call in calls],
            results,
        )
        return results

    def close(self) -> None:
        for client in self.clients.values():
            client.close()


class Deferred(AllLoaded):
    """A host that lists only the tools' names. The model loads exactly the right ones, all in one turn."""

    name = "Deferred"

    def listing(self) -> list[str]:
        loader = host_tool(
            "load_tools",
            "Load the definitions of the named tools, so that you can call them.",
            "names",
        )
        return [
            loader,
            *(f"mcp__{server}__{tool}" for server, tool in self.definitions),
        ]

    def find(self, queries: dict[str, str]) -> None:
        wanted = {
            key: text
            for key, text in self.definitions.items()
            if " ".join(key) in queries
        }
        names = ",".join(f"mcp__{server}__{tool}" for server, tool in wanted)
        self.transcript.add_turn(
            [f"load_tools {compact({'names': names})}"], ["\n".join(wanted.values())]
        )
        self.shown |= wanted


class OnDemand(Agent):
    """What the gateway and the CLI share. A search that misses, or shows too few arguments, costs further turns."""

    # The text that explains batches to the model.
    manual: str

    @abstractmethod
    def turn(self, requests: list[tuple[str, Json]]) -> list[str]:
        """Takes one turn. Each request is the name and the arguments of one of the gateway's tools."""

    def find(self, queries: dict[str, str]) -> None:
        hits = self.turn(
            [("search", {"query": query}) for query in dict.fromkeys(queries.values())]
        )
        for server, tool, rest in re.findall(
            r"^(\S+) ([\w-]+)(\(.*)", "\n".join(hits), re.MULTILINE
        ):
            self.shown[server, tool] = rest
        missed = sorted(
            {
                server
                for server, tool in map(str.split, queries)
                if (server, tool) not in self.shown
            }
        )
        if not missed:
            return
        if not words(" ".join(missed)) <= words(
            "\n".join([self.transcript.prefix, *hits])
        ):
            self.turn([("search", {})])
        for server, listing in zip(
            missed, self.turn([("describe", {"server": server}) for server in missed])
        ):
            for tool, rest in re.findall(r"^([\w-]+)(.*)", listing, re.MULTILINE):
                self.shown.setdefault((server, tool), rest)

    def describe_where_needed(self, calls: tuple[Call, ...]) -> None:
        unclear = sorted(
            {
                (call.server, call.tool)
                for call in calls
                if not self.knows_arguments(call)
            }
            & set(self.shown)
        )
        if unclear:
            replies = self.turn(
                [
                    ("describe", {"server": server, "tool": tool})
                    for server, tool in unclear
                ]
            )
            self.shown.update(zip(unclear, replies))

    def call(self, *calls: Call) -> list[str]:
        self.describe_where_needed(calls)
        requests = []
        for call in calls:
            self.check(call)
            fields = call.as_step() | {
                "jq": call.jq,
                "grep": call.grep,
                "flags": call.flags,
            }
            requests.append(
                ("call", {key: value for key, value in fields.items() if value})
            )
        return self.turn(requests)

    def batch(self, *calls: Call, jq: str = "") -> str:
        self.describe_where_needed(calls)
        for call in calls:
            self.check(call, taught=f"{self.manual} {RESULT_KEYS}")
        self.transcript.require_shown(
            words(jq) - LANGUAGE_WORDS - words(f"{self.manual} {RESULT_KEYS}")
        )
        steps = {"steps": [call.as_step() for call in calls]}
        return self.turn([("batch", steps | ({"jq": jq} if jq else {}))])[0]

    def close(self) -> None:
        subprocess.run(
            [self.setup.binary, "shutdown"],
            env=self.setup.env,
            check=True,
            capture_output=True,
        )


class Gateway(OnDemand):
    name = "Gateway"

    def __init__(self, setup: Setup, prompt: str) -> None:
        self.client = Client(
            {"command": setup.binary, "args": ["mcp"]}, setup.env, setup.work
        )
        self.manual = "\n".join(
            definition_of("mcp-on-demand", tool) for tool in self.client.tools()
        )
        super().__init__(setup, f"{self.manual}\n{self.client.instructions}", prompt)

    def turn(self, requests: list[tuple[str, Json]]) -> list[str]:
        results = [self.client.call(tool, args) for tool, args in requests]
        self.transcript.add_turn(
            [f"mcp__mcp-on-demand__{tool} {compact(args)}" for tool, args in requests],
            results,
        )
        return results

    def close(self) -> None:
        self.client.close()
        super().close()


class Cli(OnDemand):
    """A host with a shell. It lists the skill's description, and the model spends a turn on reading the rest."""

    name = "CLI"

    def __init__(self, setup: Setup, prompt: str) -> None:
        skill = Path(
            setup.env["HOME"], ".claude/skills/mcp-on-demand/SKILL.md"
        ).read_text()
        _, front_matter, self.manual = skill.split("---\n", 2)
        tools = [
            host_tool(
                "shell",
                "Run a command in a shell, and return its output and exit status.",
                "command",
            ),
            host_tool(
                "skill", "Read the instructions of one of the listed skills.", "name"
            ),
        ]
        super().__init__(setup, "\n".join([*tools, front_matter]), prompt)
        self.transcript.add_turn(
            [f"skill {compact({'name': 'mcp-on-demand'})}"], [self.manual]
        )

    def turn(self, requests: list[tuple[str, Json]]) -> list[str]:
        commands = [command_line(tool, args) for tool, args in requests]
        for command in commands:
            self.transcript.require_shown(
                words(" ".join(word for word in command if word.startswith("--")))
            )
        results = [self.run(command) for command in commands]
        lines = [shlex.join(["mcp-on-demand", *command]) for command in commands]
        self.transcript.add_turn(
            [f"shell {compact({'command': line})}" for line in lines], results
        )
        return results

    def run(self, command: list[str]) -> str:
        done = subprocess.run(
            [self.setup.binary, *command],
            env=self.setup.env,
            cwd=self.setup.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{command} failed: {done.stdout}{done.stderr}")
        return done.stdout + done.stderr


def command_line(tool: str, fields: Json) -> list[str]:
    """Returns the CLI's arguments that do what this call of the gateway does."""
    options = [
        word
        for key in ("jq", "grep")
        if key in fields
        for word in (f"--{key}", fields[key])
    ]
    options = (
        options
        + fields.get("flags", "").split()
        + ([] if "jq" in fields else ["--text"])
    )
    match tool:
        case "search":
            return ["search", *fields["query"].split()] if fields else ["servers"]
        case "describe":
            return ["describe" if "tool" in fields else "tools", *fields.values()]
        case "batch":
            [server] = {step["server"] for step in fields["steps"]}
            steps = [
                {key: value for key, value in step.items() if key != "server"}
                for step in fields["steps"]
            ]
            return ["batch", server, compact(steps), *options]
        case _:
            args = fields.get("args", {}).items()
            pairs = [
                f"{key}={value}"
                if isinstance(value, str | int)
                else f"{key}:={compact(value)}"
                for key, value in args
            ]
            return ["call", fields["server"], fields["tool"], *pairs, *options]


ARMS: list[type[AllLoaded | Gateway | Cli]] = [AllLoaded, Deferred, Gateway, Cli]
