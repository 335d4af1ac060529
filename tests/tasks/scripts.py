"""The tasks. Each script stands for a model, takes its values from earlier outputs, and checks the end result."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import workspace
from agents import Agent, Call, OnDemand

FIRST_TEXT = ".results[0].result.content[0].text"


@dataclass
class Task:
    name: str
    # What the user asks. {work} and {site} stand for the workspace's folder and address.
    prompt: str
    script: Callable[[Agent, Path, str], None]


TASKS: list[Task] = []


def task(
    name: str, prompt: str
) -> Callable[[Callable[[Agent, Path, str], None]], None]:
    return lambda script: TASKS.append(Task(name, prompt, script))


def extract(pattern: str, text: str) -> str:
    if match := re.search(pattern, text):
        return match[1]
    raise RuntimeError(f"{pattern} is not in this output:\n{text}")


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise RuntimeError(f"The task ended with {actual!r} instead of {expected!r}.")


def reply(agent: Agent, text: str, expected: object) -> None:
    agent.answer(text)
    expect(text, str(expected))


@task("Convert a time", "What is 09:30 UTC in Asia/Tokyo?")
def convert_time(agent: Agent, work: Path, site: str) -> None:
    agent.find({"time convert_time": "convert time between timezones"})
    args = {"source_timezone": "UTC", "time": "09:30", "target_timezone": "Asia/Tokyo"}
    [times] = agent.call(Call("time", "convert_time", args))
    reply(agent, extract(r"T(\d\d:\d\d):00\+09", times), "18:30")


@task("Read a setting", "Which port does {work}/app.toml set?")
def read_setting(agent: Agent, work: Path, site: str) -> None:
    agent.find({"filesystem read_text_file": "read a text file"})
    [text] = agent.call(
        Call("filesystem", "read_text_file", {"path": f"{work}/app.toml"})
    )
    reply(agent, extract(r"port = (\d+)", text), 8431)


@task(
    "Commit one file",
    "In {work}/repo, commit the modified file but no untracked one, as 'Retitle a page'.",
)
def commit(agent: Agent, work: Path, site: str) -> None:
    agent.find(
        {
            "git git_status": "git status",
            "git git_add": "git stage files",
            "git git_commit": "git commit",
        }
    )
    repo = {"repo_path": f"{work}/repo"}
    [status] = agent.call(Call("git", "git_status", repo))
    agent.call(
        Call(
            "git", "git_add", repo | {"files": [extract(r"modified: +(\S+)", status)]}
        ),
        Call("git", "git_commit", repo | {"message": "Retitle a page"}),
    )
    agent.answer("committed")
    expect(
        workspace.git(work, "show", "--name-only", "--format=%s"),
        "Retitle a page\n\npage3.md\n",
    )


@task(
    "Find a commit",
    "One of the last 20 commits in {work}/repo raised the timeout. To what?",
)
def find_commit(agent: Agent, work: Path, site: str) -> None:
    agent.find({"git git_log": "git commit history", "git git_show": "show a commit"})
    repo = {"repo_path": f"{work}/repo"}
    [log] = agent.call(Call("git", "git_log", repo | {"max_count": 20}))
    revision = extract(r"([0-9a-f]{40})(?:.*\n){3}.*timeout", log)
    [change] = agent.call(Call("git", "git_show", repo | {"revision": revision}))
    reply(agent, extract(r"\+TIMEOUT = (\d+)", change), 45)


@task(
    "Query a database",
    "Write the name of the customer who spent most, by the SQLite database, to {work}/best.txt.",
)
def query_database(agent: Agent, work: Path, site: str) -> None:
    agent.find(
        {
            "sqlite list_tables": "sqlite tables and their schema",
            "sqlite describe_table": "sqlite tables and their schema",
            "sqlite read_query": "run a sql query",
            "filesystem write_file": "write a file",
        }
    )
    [tables] = agent.call(Call("sqlite", "list_tables"))
    table = extract(r"'name': '(\w+)'", tables)
    agent.call(Call("sqlite", "describe_table", {"table_name": table}))
    query = f"select customer from {table} group by customer order by sum(total) desc limit 1"
    [rows] = agent.call(Call("sqlite", "read_query", {"query": query}))
    best = extract(r"'customer': '(\w+)'", rows)
    agent.call(
        Call("filesystem", "write_file", {"path": f"{work}/best.txt", "content": best})
    )
    agent.answer(best)
    spent: Counter[str] = Counter()
    for order in workspace.orders():
        spent[order["customer"]] += order["total"]
    expect((work / "best.txt").read_text(), spent.most_common(1)[0][0])


@task(
    "Fetch and remember",
    "Find the newest version at {site}/releases, and remember it for the product Importer.",
)
def remember(agent: Agent, work: Path, site: str) -> None:
    agent.find(
        {
            "fetch fetch": "fetch a web page",
            "memory create_entities": "remember a fact in memory",
        }
    )
    [page] = agent.call(Call("fetch", "fetch", {"url": f"{site}/releases"}))
    version = extract(r"(Version [\d.]+)", page)
    entity = {"name": "Importer", "entityType": "product", "observations": [version]}
    agent.call(Call("memory", "create_entities", {"entities": [entity]}))
    agent.answer(version)
    expect(
        json.loads((work / "memory.jsonl").read_text())["observations"],
        ["Version 4.17.0"],
    )


@task(
    "Fill in a web form",
    "Subscribe user@example.com at {site}/shop in the browser, and tell me the confirmation code.",
)
def subscribe(agent: Agent, work: Path, site: str) -> None:
    browser = "chrome-devtools"
    agent.find(
        {
            f"{browser} new_page": "open a url in a new browser page",
            f"{browser} take_snapshot": "page snapshot",
            f"{browser} fill": "fill an input",
            f"{browser} click": "click an element",
        }
    )
    [pages] = agent.call(Call(browser, "new_page", {"url": f"{site}/shop"}))
    page = {"pageId": int(extract(r"(\d+): .*/shop", pages))}
    [snapshot] = agent.call(Call(browser, "take_snapshot", page))
    *_, after = agent.call(
        Call(
            browser,
            "fill",
            page
            | {
                "uid": extract(r"uid=(\S+) textbox", snapshot),
                "value": "user@example.com",
            },
        ),
        Call(browser, "click", page | {"uid": extract(r"uid=(\S+) button", snapshot)}),
        Call(browser, "take_snapshot", page, flags="--diff"),
    )
    reply(agent, extract(r"code is (\w+)", after), "K4417")
    expect(workspace.Site.subscribers, ["user@example.com"])


@task("Search a log", "Which certificate does the error in {work}/app.log name?")
def search_log(agent: Agent, work: Path, site: str) -> None:
    agent.find({"filesystem read_text_file": "read a text file"})
    [log] = agent.call(
        Call(
            "filesystem",
            "read_text_file",
            {"path": f"{work}/app.log"},
            grep="error",
            flags="-i -C 2",
        )
    )
    reply(agent, extract(r"certificate (\S+)", log), "pay-7731")


@task("Look up in JSON", "Who placed order 5120 in {work}/orders.json?")
def look_up(agent: Agent, work: Path, site: str) -> None:
    agent.find({"filesystem read_text_file": "read a text file"})
    path = {"path": f"{work}/orders.json"}
    [text] = agent.call(Call("filesystem", "read_text_file", path))
    if isinstance(agent, OnDemand):
        [text] = agent.call(
            Call(
                "filesystem",
                "read_text_file",
                path,
                jq=".orders[] | select(.id == 5120)",
            )
        )
    reply(
        agent,
        extract(r'"id": ?5120,\s*"customer": ?"(\w+)"', text),
        workspace.orders()[120]["customer"],
    )


@task("Copy a document", "Copy {work}/handbook.md to {work}/archive/handbook.md.")
def copy(agent: Agent, work: Path, site: str) -> None:
    agent.find(
        {
            "filesystem read_text_file": "read a text file",
            "filesystem write_file": "write a file",
        }
    )
    read = Call("filesystem", "read_text_file", {"path": f"{work}/handbook.md"})
    target = work / "archive/handbook.md"

    def write(content: object) -> Call:
        return Call(
            "filesystem", "write_file", {"path": str(target), "content": content}
        )

    if isinstance(agent, OnDemand):
        agent.batch(
            read, write({"$jq": FIRST_TEXT}), jq=".results[1].result.content[0].text"
        )
    else:
        agent.call(write(agent.call(read)[0]))
    agent.answer("handbook.md")
    expect(target.read_text(), workspace.HANDBOOK)


@task("Move 12 files", "Move every PDF in {work}/inbox to {work}/archive.")
def move_files(agent: Agent, work: Path, site: str) -> None:
    agent.find(
        {
            "filesystem list_directory": "list a directory",
            "filesystem move_file": "move a file",
        }
    )
    [listing] = agent.call(
        Call("filesystem", "list_directory", {"path": f"{work}/inbox"})
    )
    names = re.findall(r"\S+\.pdf", listing)
    folders = {"source": f"{work}/inbox/", "destination": f"{work}/archive/"}
    if isinstance(agent, OnDemand):
        args = {key: {"$jq": f'"{folder}" + .item'} for key, folder in folders.items()}
        agent.batch(
            Call(
                "filesystem",
                "move_file",
                args,
                for_each=",".join(map(json.dumps, names)),
            )
        )
    else:
        moves = [
            {key: folder + name for key, folder in folders.items()} for name in names
        ]
        agent.call(*(Call("filesystem", "move_file", args) for args in moves))
    agent.answer("moved")
    moved = sorted(path.name for path in (work / "archive").iterdir())
    expect(moved, [name for name in workspace.INBOX if name.endswith(".pdf")])
