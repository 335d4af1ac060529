"""Runs each page's blocks in order. docs/development.md says how they are read."""

import json
import re
import subprocess
import unittest

from pages import PAGES, blocks, pattern, transcript
from reader import DEADLINE, Reader

DEPLOY = "tests/real/deploy runs it"
# A block is named by its page, and by words that no other block of that page has.
NOT_RUN = {
    ("README.md", "cargo install"): "needs cargo",
    ("architecture.md", "identify"): "a diagram",
    ("benchmark.md", "tests/bench/run"): "needs cargo",
    ("containers.md", "docker build"): "needs a container engine and a registry",
    ("containers.md", "mkdir -m 0700 team"): DEPLOY,
    ("containers.md", "kubectl apply"): DEPLOY,
    ("containers.md", "export MCP_ON_DEMAND_URL"): DEPLOY,
    ("measurements.md", "tests/real/run"): "needs cargo",
    ("measurements.md", "measure_recall"): "needs cargo and a data set",
    ("measurements.md", "long_run"): "needs cargo",
    ("monitoring.md", "docker compose"): "needs a container engine",
    ("monitoring.md", "systemctl enable"): "needs root and systemd",
    ("monitoring.md", "job_name"): "needs Prometheus and a second machine",
    ("monitoring.md", "sum_over_time"): "needs Prometheus",
    ("quick-start.md", "cargo install"): "needs cargo",
    ("supervision.md", "stateDiagram"): "a diagram",
    ("team.md", "service install"): DEPLOY,
    ("team.md", "systemd-sysusers"): DEPLOY,
    ("team.md", "usermod"): DEPLOY,
    ("team.md", "/dev/stdin"): DEPLOY,
    ("team.md", "useradd"): DEPLOY,
    ("team.md", "openssl req"): DEPLOY,
    ("team.md", "allowed_hosts"): DEPLOY,
    ("team.md", "token create"): DEPLOY,
    ("team.md", "MCP_ON_DEMAND_CA_FILE"): DEPLOY,
}

GIVEN = {
    "README.md": [Reader.has_other_clients],
    "arguments.md": [Reader.has_files, Reader.has_browser],
    "finding-tools.md": [Reader.has_files],
    "import.md": [Reader.has_other_clients],
    "login.md": [Reader.has_tracker_with_login],
    "projects.md": [Reader.has_project],
    "questions.md": [Reader.has_notes],
    "resources.md": [Reader.has_notes],
    "results.md": [Reader.has_files],
    "servers.md": [Reader.has_browser],
    "status-page.md": [Reader.has_files, Reader.has_made_calls],
    "workflows.md": [Reader.has_files, Reader.has_browser],
}
# In output it stands for the id of a result or job, and then for that id in commands.
ID = "482913067"


def shell(reader, text):
    reader.sh(text)


def console(reader, text):
    for command, shown, status in transcript(text):
        ended, printed = reader.attempt(reader.localize(command))
        expected = pattern(shown).replace(ID, r"(\w+)")
        found = re.fullmatch(expected, printed.rstrip("\n") + "\n" if printed else "")
        report = f"$ {command}{printed[:3000]}\nThe page shows:\n{shown}"
        assert found, report
        assert ended == status, f"Exit status {ended}, not {status}, of\n{report}"
        if found.groups():
            reader.stand_ins[ID] = lambda found=found: found[1]


def settings(reader, text):
    reader.cli("shutdown")
    reader.write(reader.state / "settings.toml", text)
    report = reader.cli("doctor", "demo")
    assert re.fullmatch(r"(ok .*\n)+", report), report


def without_comments(text):
    return json.loads(re.sub(r"(?m)^\s*//.*|,(?=\s*[]}])", "", text))


def entry(reader, text):
    """Nothing is started: `add` reads each key, and warns of those that it ignores."""
    printed = reader.cli("add", "--force", "example", text)
    assert re.fullmatch(r"Added example\..*\n", printed), printed


def config(reader, text):
    file = reader.state / "mcp-configs.json"
    before = file.read_text() if file.exists() else "{}"
    file.write_text(text)
    servers, loaded = without_comments(text), reader.post(action="overview")
    assert not loaded["problems"], loaded
    assert {it["name"] for it in loaded["servers"]} == set(servers), loaded
    for it in servers.values():
        entry(reader, json.dumps(it))
    file.write_text(before)


def workflow(reader, text):
    reader.write(reader.state / "workflows/save-page.json", text)
    assert "save-page(" in reader.cli("run"), reader.printed


def host_entry(reader, text):
    [server] = json.loads(text)["mcpServers"].values()
    client = {"name": "host", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    with subprocess.Popen(
        ["timeout", str(DEADLINE), server["command"], *server["args"]],
        cwd=reader.work,
        env=reader.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for method, params in ("initialize", hello), ("tools/list", {}):
            request = {"jsonrpc": "2.0", "id": method, "method": method}
            print(json.dumps(request | {"params": params}), file=process.stdin)
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
    assert len(reply["result"]["tools"]) == 5, reply


def has_fields(real, shown):
    if isinstance(shown, dict):
        return all(key in real and has_fields(real[key], shown[key]) for key in shown)
    if isinstance(shown, list):
        return len(real) >= len(shown) and all(map(has_fields, real, shown))
    return type(real) is type(shown)


def assert_like(real, shown):
    real, shown = json.loads(real), json.loads(shown)
    assert list(real) == list(shown) and has_fields(real, shown), real


def audit_line(reader, text):
    reader.cli("call", "demo", "echo", "message=hi")
    reader.cli("shutdown")
    assert_like((reader.state / "audit.jsonl").read_text().splitlines()[0], text)


def tokens_file(reader, text):
    reader.cli("token", "create", "ci")
    assert_like((reader.state / "tokens.json").read_text(), text)


def filter_input(reader, text):
    steps = [
        {"tool": "add", "args": {"a": 2, "b": 3}},
        {"tool": "echo", "args": {"message": {"$jq": "tojson"}}},
    ]
    reply = json.loads(reader.cli("batch", "demo", json.dumps(steps)))
    assert_like(reply["results"][1]["result"]["content"][0]["text"], text)


def service_file(reader, text):
    service = json.loads(text)
    reader.write(reader.state / "service.json", text)
    reader.write(service["file"], "")
    reader.program("systemctl", 'echo "$@" >~/asked; exit 1')
    reader.attempt("mcp-on-demand start")
    assert f"start {service['name']}" in (reader.home / "asked").read_text()


BY_LANGUAGE = {"sh": shell, "console": console, "toml": settings}
JSON = {
    ("audit.md", "durationMs"): audit_line,
    ("gateway.md", "mcpServers"): host_entry,
    ("login.md", "clientId"): entry,
    ("policy.md", "denyTools"): config,
    ("servers.md", "github-mcp-server"): config,
    ("service.md", "manager"): service_file,
    ("shared.md", '"tokens"'): tokens_file,
    ("workflows.md", '"params"'): filter_input,
    ("workflows.md", "toolCalls"): workflow,
}


def look_up(table, block):
    return next((table[name] for name in table if block.is_named(*name)), None)


def check_of(block):
    return look_up(JSON, block) or BY_LANGUAGE.get(block.language)


class Tables(unittest.TestCase):
    def test_each_block_is_run_or_named(self):
        every = [block for page in PAGES for block in blocks(page)]
        left = [it for it in every if not check_of(it) and not look_up(NOT_RUN, it)]
        self.assertEqual(list(map(str, left)), [])

    def test_each_name_fits_one_block(self):
        for page, words in NOT_RUN | JSON:
            with self.subTest(page=page, words=words):
                named = [it for it in blocks(page) if it.is_named(page, words)]
                self.assertEqual(len(named), 1, list(map(str, named)))
        self.assertLessEqual(set(GIVEN), set(PAGES))

    def test_wrong_examples_fail(self):
        reader = Reader(self.addCleanup)
        add = "$ mcp-on-demand call demo add a=2 b=3 --text\n"
        for check, text in [
            (shell, "mcp-on-demand call demo nothing\ntrue"),
            (console, add + "6\n"),
            (console, add),
            (console, add + "5\n$ echo $?\n1\n"),
            (console, "$ mcp-on-demand call demo nothing\n…\n"),
            (config, '{"a": {"command": 7}}'),
            (config, '{"a": {"command": "true", "idleTimout": 1}}'),
            (settings, "prot = 1"),
        ]:
            with self.subTest(text), self.assertRaises(AssertionError):
                check(reader, text)


class Examples(unittest.TestCase):
    def follow(self, page, examples):
        reader = Reader(self.addCleanup)
        for prepare in GIVEN.get(page, []):
            prepare(reader)
        for block in examples:
            with self.subTest(str(block)):
                check = check_of(block)
                # A transcript's commands depend on the output of those before them.
                text = block.text if check is console else reader.localize(block.text)
                check(reader, text)


def add_test(page):
    examples = [it for it in blocks(page) if check_of(it) and not look_up(NOT_RUN, it)]
    if examples:
        name = "test_" + page.removesuffix(".md").replace("-", "_").lower()
        setattr(Examples, name, lambda self: self.follow(page, examples))


for page in PAGES:
    add_test(page)
