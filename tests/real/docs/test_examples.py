"""Runs the code blocks of each page in order. docs/development.md explains how they are checked."""

import json
import re
import subprocess
import unittest

from pages import PAGES, code_blocks, output_regex, parse_console_block
from sandbox import DEADLINE, Sandbox

DEPLOY = "tests/real/deploy runs it"
# The blocks that are not run, and why. A key is the block's page, and some words that no
# other block of that page contains.
NOT_RUN = {
    ("README.md", "cargo install"): "needs cargo",
    ("README.md", "npm install"): "tests/real/packages runs the same",
    ("architecture.md", "actions/router"): "a diagram",
    ("benchmark.md", "tests/bench/run"): "needs cargo",
    ("benchmark.md", "tests/tasks/run"): "installs 16 servers, and takes minutes",
    ("benchmark.md", "tests/real/run"): "needs cargo",
    ("benchmark.md", "measure_recall"): "needs cargo and a data set",
    ("benchmark.md", "long_run"): "needs cargo",
    ("compatibility.md", "needed cookies"): "needs a server that sets cookies",
    ("containers.md", "docker build"): "needs a container engine and a registry",
    ("containers.md", "mkdir -m 0700 team"): DEPLOY,
    ("containers.md", "kubectl apply"): DEPLOY,
    ("containers.md", "export MCP_ON_DEMAND_URL"): DEPLOY,
    ("install.md", "rollback files"): "tests/suite/real/published.rs runs the same",
    ("install.md", '"pin"'): "an entry that only `install` can make",
    ("monitoring.md", "docker compose"): "needs a container engine",
    ("monitoring.md", "systemctl enable"): "needs root and systemd",
    ("monitoring.md", "job_name"): "needs Prometheus and a second machine",
    ("monitoring.md", "sum_over_time"): "needs Prometheus",
    ("quick-start.md", "cargo install"): "needs cargo",
    ("reliability.md", "stateDiagram"): "a diagram",
    (
        "sandbox.md",
        "refused a connection",
    ): "tests/suite/sandbox_denials.rs checks these",
    ("sandbox.md", "userns"): "needs AppArmor",
    ("team.md", "service install"): DEPLOY,
    ("team.md", "systemd-sysusers"): DEPLOY,
    ("team.md", "usermod"): DEPLOY,
    ("team.md", "/dev/stdin"): DEPLOY,
    ("team.md", "useradd"): DEPLOY,
    ("team.md", "secret set"): DEPLOY,
    ("team.md", "mcp-on-demand reload"): DEPLOY,
    ("team.md", "systemctl reload"): DEPLOY,
    ("team.md", "manager --check"): DEPLOY,
    ("team.md", "openssl req"): DEPLOY,
    ("team.md", "allowed_hosts"): DEPLOY,
    ("team.md", "token create"): DEPLOY,
    ("team.md", "MCP_ON_DEMAND_CA_FILE"): DEPLOY,
}

# The steps that prepare the sandbox before a page's examples run.
SETUP = {
    "README.md": [Sandbox.write_other_clients_configs],
    "hosts.md": [Sandbox.write_other_clients_configs],
    "importing.md": [Sandbox.write_other_clients_configs],
    "monitoring.md": [Sandbox.add_files_server, Sandbox.make_some_calls],
    "servers.md": [
        Sandbox.add_browser_server,
        Sandbox.add_tracker_with_login,
        Sandbox.write_project_config,
    ],
    "tools.md": [
        Sandbox.add_files_server,
        Sandbox.add_browser_server,
        Sandbox.add_notes_server,
    ],
    "workflows.md": [Sandbox.add_files_server, Sandbox.add_browser_server],
}
# The pages use this as the id of any result or job. The real id is captured from the
# output, and substituted in the commands that follow.
EXAMPLE_ID = "482913067"


def check_shell(sandbox, text):
    sandbox.sh(text)


def check_console(sandbox, text):
    for command, shown, status in parse_console_block(text):
        actual_status, printed = sandbox.try_sh(sandbox.substitute(command))
        expected = output_regex(shown).replace(EXAMPLE_ID, r"(\w+)")
        found = re.fullmatch(expected, printed.rstrip("\n") + "\n" if printed else "")
        report = f"$ {command}{printed[:3000]}\nThe page shows:\n{shown}"
        assert found, report
        assert actual_status == status, (
            f"Exit status {actual_status}, not {status}, of\n{report}"
        )
        if found.groups():
            sandbox.substitutions[EXAMPLE_ID] = lambda found=found: found[1]


def check_settings(sandbox, text):
    sandbox.cli("shutdown")
    sandbox.write(sandbox.state / "settings.toml", text)
    report = sandbox.cli("doctor", "demo")
    assert re.fullmatch(r"(ok .*\n)+", report), report


def parse_jsonc(text):
    return json.loads(re.sub(r"(?m)^\s*//.*|,(?=\s*[]}])", "", text))


def check_server_entry(sandbox, text):
    """Checks an entry without starting its server: `add` warns of each key that it ignores."""
    printed = sandbox.cli("add", "--force", "example", text)
    assert re.fullmatch(r"Added example\..*\n", printed), printed


def check_config(sandbox, text):
    file = sandbox.state / "mcp-configs.json"
    before = file.read_text() if file.exists() else "{}"
    file.write_text(text)
    servers = parse_jsonc(text)
    loaded = sandbox.post(action="overview")
    assert not loaded["problems"], loaded
    assert {server["name"] for server in loaded["servers"]} == set(servers), loaded
    for entry in servers.values():
        check_server_entry(sandbox, json.dumps(entry))
    file.write_text(before)


def check_workflow(sandbox, text):
    sandbox.write(sandbox.state / "workflows/save-page.json", text)
    assert "save-page(" in sandbox.cli("run"), sandbox.last_output


def check_host_entry(sandbox, text):
    [server] = json.loads(text)["mcpServers"].values()
    client = {"name": "host", "version": "1"}
    initialize_params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": client,
    }
    with subprocess.Popen(
        ["timeout", str(DEADLINE), server["command"], *server["args"]],
        cwd=sandbox.work,
        env=sandbox.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for method, params in ("initialize", initialize_params), ("tools/list", {}):
            request = {"jsonrpc": "2.0", "id": method, "method": method}
            print(json.dumps(request | {"params": params}), file=process.stdin)
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
    assert len(reply["result"]["tools"]) == 8, reply


def has_fields(real, shown):
    """Whether `real` has every field of `shown`, with a value of the same type."""
    if isinstance(shown, dict):
        return all(key in real and has_fields(real[key], shown[key]) for key in shown)
    if isinstance(shown, list):
        return len(real) >= len(shown) and all(map(has_fields, real, shown))
    return type(real) is type(shown)


def assert_same_shape(real, shown):
    real, shown = json.loads(real), json.loads(shown)
    assert list(real) == list(shown) and has_fields(real, shown), real


def check_audit_line(sandbox, text):
    log = sandbox.state / "audit.jsonl"
    # Earlier examples of the page have written lines of their own.
    sandbox.cli("shutdown")
    log.unlink(missing_ok=True)
    sandbox.cli("call", "demo", "echo", "message=hi")
    sandbox.cli("shutdown")
    assert_same_shape(log.read_text().splitlines()[0], text)


def check_tokens_file(sandbox, text):
    sandbox.cli("token", "create", "ci")
    assert_same_shape((sandbox.state / "tokens.json").read_text(), text)


def check_filter_input(sandbox, text):
    steps = [
        {"tool": "add", "args": {"a": 2, "b": 3}},
        {"tool": "echo", "args": {"message": {"$jq": "tojson"}}},
    ]
    reply = json.loads(sandbox.cli("batch", "demo", json.dumps(steps)))
    assert_same_shape(reply["results"][1]["result"]["content"][0]["text"], text)


def check_service_file(sandbox, text):
    service = json.loads(text)
    sandbox.write(sandbox.state / "service.json", text)
    sandbox.write(service["file"], "")
    sandbox.fake_program("systemctl", 'echo "$@" >~/asked; exit 1')
    sandbox.try_sh("mcp-on-demand start")
    assert f"start {service['name']}" in (sandbox.home / "asked").read_text()
    # Later examples of the page need a daemon that is not a service.
    (sandbox.state / "service.json").unlink()


CHECKS_BY_LANGUAGE = {
    "sh": check_shell,
    "console": check_console,
    "toml": check_settings,
}
# A JSON block can be many things, so each has its own check. The keys are as in NOT_RUN.
JSON_CHECKS = {
    ("config.md", "clientId"): check_server_entry,
    ("config.md", "github-mcp-server"): check_config,
    ("hosts.md", "mcpServers"): check_host_entry,
    ("policy.md", "confirmTools"): check_config,
    ("policy.md", "inProjects"): check_config,
    ("sandbox.md", '"network"'): check_config,
    ("security.md", "durationMs"): check_audit_line,
    ("security.md", '"tokens"'): check_tokens_file,
    ("servers.md", "client_credentials"): check_server_entry,
    ("team.md", '"manager"'): check_service_file,
    ("workflows.md", '"params"'): check_filter_input,
    ("workflows.md", "toolCalls"): check_workflow,
}


def look_up(table, block):
    return next((table[name] for name in table if block.matches(*name)), None)


def check_for(block):
    return look_up(JSON_CHECKS, block) or CHECKS_BY_LANGUAGE.get(block.language)


class Tables(unittest.TestCase):
    def test_each_block_is_checked_or_listed_as_not_run(self):
        all_blocks = [block for page in PAGES for block in code_blocks(page)]
        unchecked = [
            block
            for block in all_blocks
            if not check_for(block) and not look_up(NOT_RUN, block)
        ]
        self.assertEqual(list(map(str, unchecked)), [])

    def test_each_table_key_matches_exactly_one_block(self):
        for page, words in NOT_RUN | JSON_CHECKS:
            with self.subTest(page=page, words=words):
                named = [
                    block for block in code_blocks(page) if block.matches(page, words)
                ]
                self.assertEqual(len(named), 1, list(map(str, named)))
        self.assertLessEqual(set(SETUP), set(PAGES))

    def test_wrong_examples_fail(self):
        sandbox = Sandbox(self.addCleanup)
        add = "$ mcp-on-demand call demo add a=2 b=3 --text\n"
        for check, text in [
            (check_shell, "mcp-on-demand call demo nothing\ntrue"),
            (check_console, add + "6\n"),
            (check_console, add),
            (check_console, add + "5\n$ echo $?\n1\n"),
            (check_console, "$ mcp-on-demand call demo nothing\n…\n"),
            (check_config, '{"a": {"command": 7}}'),
            (check_config, '{"a": {"command": "true", "idleTimout": 1}}'),
            (check_settings, "prot = 1"),
        ]:
            with self.subTest(text), self.assertRaises(AssertionError):
                check(sandbox, text)


class Examples(unittest.TestCase):
    def run_examples(self, page, examples):
        sandbox = Sandbox(self.addCleanup)
        for prepare in SETUP.get(page, []):
            prepare(sandbox)
        for block in examples:
            with self.subTest(str(block)):
                check = check_for(block)
                # A console block is substituted one command at a time, because a command
                # may use a value from the output of an earlier one.
                text = (
                    block.text
                    if check is check_console
                    else sandbox.substitute(block.text)
                )
                check(sandbox, text)


def add_test(page):
    examples = [
        block
        for block in code_blocks(page)
        if check_for(block) and not look_up(NOT_RUN, block)
    ]
    if examples:
        name = "test_" + page.removesuffix(".md").replace("-", "_").lower()
        setattr(Examples, name, lambda self: self.run_examples(page, examples))


for page in PAGES:
    add_test(page)
