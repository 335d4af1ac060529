"""Records the release's interface, by asking it everything in probes.py in the home that home.py has filled.

A reply is recorded as its shape: "" stands for any string, 0 for any number and null for anything.
"""

import json
import re

import probes
from user import wait_until

# No field or key takes this, so a release that refuses it reads that field or key.
WRONG = [[[]]]
# The fields whose value a script compares.
FIXED_FIELDS = {"code", "event"}
# The fields whose members depend on what happened to be logged.
OPEN_FIELDS = {"fields"}
# The labels whose values a query names.
FIXED_LABELS = {"state", "reason", "kind", "outcome"}


def record(user, facts):
    user.run("start")
    return {
        "commands": dict(commands(user, [])),
        "requests": [request(user, it) for it in probes.requests(facts)],
        "routes": [route(user, *it) for it in probes.ROUTES],
        "gatewayTools": gateway_tools(user),
        "metrics": metrics(user),
        "session": shape(user.session()),
        # The command lines get a new daemon, as they do in their test.
        "shutdown": shut_down(user),
        "runs": [run(user, args) for args in probes.commands(facts)],
        "serverKeys": list(server_keys(user)),
        "settings": list(settings(user)),
    }


def shape(value, field=None):
    if field in OPEN_FIELDS:
        return None
    if isinstance(value, dict):
        return {key: shape(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return list({json.dumps(it): it for it in map(shape, value)}.values())
    if value is None or isinstance(value, bool) or field in FIXED_FIELDS:
        return value
    return "" if isinstance(value, str) else 0


def commands(user, words):
    """Yields each command with its flags, their aliases and their possible values, as its help has them."""
    usage = user.run(*words, "--help")
    flags = []
    for entry in re.split(r"\n(?= {2,6}--?\w)", usage.partition("\nOptions:")[2])[1:]:
        names = re.match(r" +(-\w, )?(--[\w-]+)( <)?", entry)
        flags.append(names[0].strip())
        for listed in re.findall(r"\[(?:alias(?:es)?|possible values): (.*?)\]", entry):
            flags += listed.split(", ")
        flags += re.findall(r"^ +- (\w+)", entry, re.MULTILINE)
    yield " ".join(words), flags
    listing = usage.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\w\S*)", listing, re.MULTILINE):
        if name != "help":
            yield from commands(user, [*words, name])


def request(user, fields):
    for field in fields.keys() - {"action"}:
        reply = json.loads(user.http("POST", "/", fields | {field: WRONG})[1])
        assert reply["code"] == "bad_request" and field in reply["error"], reply
    lines = [json.loads(it) for it in user.http("POST", "/", fields)[1].splitlines()]
    lines = [line for line in lines if line.get("event") != "heartbeat"]
    # A result stands beside a question only if the server went on without the answer, which is not promised.
    if "question" in lines[-1]:
        lines[-1].pop("result", None)
    assert lines[-1].get("code") != "start_failed", lines
    return {"request": fields, "lines": shape(lines)}


def shut_down(user):
    recorded = request(user, {"action": "shutdown"})
    user.run("shutdown")
    return recorded


def route(user, method, path):
    status, body = user.http(method, path)
    reply = shape(json.loads(body)) if body.startswith("{") else None
    return {"method": method, "path": path, "status": status, "reply": reply}


def gateway_tools(user):
    messages = [
        {
            "id": 0,
            "method": "initialize",
            "params": {"protocolVersion": "2025-11-25", "capabilities": {}},
        },
        {"id": 1, "method": "tools/list"},
    ]
    tools = user.ask_gateway(messages)["result"]["tools"]
    return {tool["name"]: tool["inputSchema"] for tool in tools}


def metrics(user):
    """Returns the type of each metric, and the labels of its series."""

    def scrape():
        return user.http("GET", "/metrics")[1]

    wait_until("the tokens to be counted", lambda: "catalog_tokens{" in scrape())
    found = {}
    for line in scrape().splitlines():
        if family := re.match(r"# TYPE (\S+) (\S+)", line):
            series = []
            found[family[1]] = {"type": family[2], "series": series}
        elif not line.startswith("#"):
            pairs = re.findall(r'(\w+)="(.*?)"', line)
            labels = {key: value if key in FIXED_LABELS else "" for key, value in pairs}
            if labels not in series:
                series.append(labels)
    return found


def run(user, args, env=None, files=None, names=None):
    """Runs a command. With `names`, records whether stderr is empty or has that word."""
    for name, text in (files or {}).items():
        user.write(name, text)
    done = user.attempt(args, env)
    outcome = {
        "args": args,
        "env": env,
        "files": files,
        "status": done.returncode,
        "reply": shape(json.loads(done.stdout))
        if done.stdout.startswith("{")
        else None,
        "quiet": True if names and not done.stderr else None,
        "names": names if names and names in done.stderr else None,
    }
    return {key: value for key, value in outcome.items() if value is not None}


def server_keys(user):
    """Adds an entry with each key. An unknown key would get a warning, and a wrong value for it no error."""
    for base, keys in probes.ENTRIES:
        for path, value in keys.items():
            *outer, key = path.split(".")

            def add(value, base=base, outer=outer, key=key):
                member = {outer[0]: {key: value}} if outer else {key: value}
                entry = json.dumps(base | member)
                return run(user, ["add", "--force", "k", entry], names=key)

            accepted, refused = add(value), add(WRONG)
            assert accepted["status"] == 0 and "quiet" in accepted, accepted
            yield accepted
            if "names" in refused:
                yield refused


def settings(user):
    """Loads each setting from a file and from a variable.

    With the setting url, `remove` exits with 6 if the settings load, and with 1 if not. It connects to nothing.
    """
    args = ["remove", "k"]
    lines = [f"{key} = {json.dumps(value)}" for key, value in probes.SETTINGS.items()]
    files = {"config/settings.toml": "\n".join(lines) + probes.CALLERS}
    folder = {"MCP_ON_DEMAND_CONFIG": "config"}
    variables = {
        "MCP_ON_DEMAND_" + key.upper().replace(".", "__"): variable_text(value)
        for key, value in probes.SETTINGS.items()
    }
    for loaded in [
        run(user, args, folder, files),
        run(user, args, {"MCP_ON_DEMAND_HOME": "config"}),
        run(user, args, variables),
    ]:
        assert loaded["status"] == 6, loaded
        yield loaded
    for variable in variables:
        # A setting that takes any text still refuses a table, which a further part of the name makes it.
        wrongs = [{variable: "wrong"}, {f"{variable}__WRONG": "1"}]
        runs = (run(user, args, folder | wrong) for wrong in wrongs)
        refused = next((it for it in runs if it["status"] == 1), None)
        assert refused, f"{variable} is not read"
        yield refused


def variable_text(value):
    if isinstance(value, list):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value)
