"""The files, repository, database and web pages that the tasks work on. They are the same in every run."""

import json
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qs

from mcp_client import Json

CUSTOMERS = [
    "Acme",
    "Borealis",
    "Cobalt",
    "Dunmore",
    "Eastgate",
    "Fairway",
    "Granite",
    "Halcyon",
]
INBOX = [
    f"scan-{number}.{'pdf' if number % 3 else 'png'}" for number in range(101, 119)
]
HANDBOOK = "".join(
    f"## Rule {n}\n\nA change to module {n} needs {n % 3 + 1} reviews and a passing build.\n\n"
    for n in range(60)
)
# The request is synchronous, so that the page has changed by the time that a click returns.
FORM = """<form><input name=email aria-label=Email><button>Subscribe</button></form><p id=note></p>
<script>
document.forms[0].onsubmit = (event) => {
  const request = new XMLHttpRequest();
  request.open("POST", "/", false);
  request.send(new URLSearchParams(new FormData(event.target)));
  note.textContent = request.responseText;
  return false;
};
</script>"""


def orders() -> list[Json]:
    dice = random.Random(1)
    return [
        {
            "id": 5000 + number,
            "customer": dice.choice(CUSTOMERS),
            "status": dice.choice(["paid", "paid", "shipped", "refunded"]),
            "total": dice.randrange(10, 900),
        }
        for number in range(200)
    ]


def log() -> str:
    lines = [
        f"09:{n // 60:02}:{n % 60:02} INFO GET /orders/{5000 + n} 200 {n * 7 % 90}ms"
        for n in range(400)
    ]
    lines[171] = "09:02:51 ERROR payment gateway refused certificate pay-7731"
    return "\n".join(lines) + "\n"


def git(work: Path, *args: str) -> str:
    env = {"PATH": "/usr/bin:/bin"} | {
        f"GIT_{role}_DATE": "2026-03-02T10:00Z" for role in ("AUTHOR", "COMMITTER")
    }
    return subprocess.check_output(
        ["git", "-C", work / "repo", *args], env=env, text=True
    )


def create_repository(work: Path) -> None:
    (work / "repo").mkdir()
    git(work, "init", "-q", "-b", "main")
    git(work, "config", "user.name", "User")
    git(work, "config", "user.email", "user@example.com")
    for number in range(12):
        (work / "repo/client.py").write_text(f"TIMEOUT = {30 if number < 7 else 45}\n")
        if number != 7:
            (work / f"repo/page{number}.md").write_text(f"# Page {number}\n")
        git(work, "add", ".")
        git(
            work,
            "commit",
            "-qm",
            "Raise the timeout" if number == 7 else f"Add page {number}",
        )
    (work / "repo/page3.md").write_text("# Refunds\n")
    (work / "repo/scratch.txt").write_text("Not for the repository.\n")


def create_database(work: Path) -> None:
    with closing(sqlite3.connect(work / "shop.db")) as database, database:
        database.execute(
            "create table orders (id integer, customer text, status text, total integer)"
        )
        database.executemany(
            "insert into orders values (:id, :customer, :status, :total)", orders()
        )


def reset(work: Path) -> None:
    shutil.rmtree(work, ignore_errors=True)
    for folder in "inbox", "archive":
        (work / folder).mkdir(parents=True)
    for name in INBOX:
        (work / "inbox" / name).write_text(name)
    (work / "app.toml").write_text('[server]\nhost = "localhost"\nport = 8431\n')
    (work / "app.log").write_text(log())
    (work / "orders.json").write_text(json.dumps({"orders": orders()}, indent=2))
    (work / "handbook.md").write_text(HANDBOOK)
    create_repository(work)
    create_database(work)
    Site.subscribers.clear()


class Site(BaseHTTPRequestHandler):
    subscribers: ClassVar[list[str]] = []

    def do_GET(self) -> None:
        if self.path == "/releases":
            notes = (
                f"<h2>Version 4.{n}.0</h2><p>This release mends {n + 2} bugs in the importer, and starts faster.</p>"
                for n in range(17, 0, -1)
            )
            self.reply(
                f"<html><title>Releases</title><article>{''.join(notes)}</article></html>"
            )
        elif self.path == "/shop":
            products = (
                f"<li><a href='/tea/{n}'>Tea no. {n}</a> costs {n % 9 + 3} euros</li>"
                for n in range(40)
            )
            self.reply(
                f"<title>Shop</title><h1>Teas</h1><ul>{''.join(products)}</ul>{FORM}"
            )
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.subscribers.extend(form["email"])
        self.reply("Your confirmation code is K4417")

    def reply(self, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass
