"""Makes the release write each of its stored formats, and takes the files with placeholders for what varies.

{{HOME}}         The user's home
{{BINARY}}       The binary's path
{{SERVER}}       The origin of the remote server
{{ISSUER}}       The origin of that server's issuer
{{YESTERDAY}}    The day of the recording
{{NEXT_WEEK}}    A later day, on which a token expires
{{NOW}}          The time at which a login was received, in seconds
{{SHA256:NAME}}  The hash of the text NAME under "hashed", once that text is filled in
"""

import hashlib
import json
import re
from datetime import UTC, datetime

SETTINGS = """\
# A comment.
result_budget = "1KiB"
idleTimeout = "30m"

[restart]
attempts = 3

[[callers]]
name = "listed"
token_sha256 = "{hash}"
role = "viewer"
"""
LISTED_TOKEN = "a-token-that-the-settings-name"
WORKFLOW = {
    "version": 1,
    "description": "Adds a number to itself.",
    "parameters": {"n": "integer"},
    "mcpName": "demo",
    "toolCalls": [
        {"tool": "add", "args": {"a": {"$jq": ".params.n"}, "b": {"$jq": ".params.n"}}}
    ],
    "output": ".results[0].result.content[0].text",
    "stopOnError": True,
    "timeout": "30s",
}
SCRIPTED = {
    "command": "scripted-server",
    "args": ['{"primitives":true,"record":"${HOME}/s.record"}'],
}
SERVER_KEYS = {
    "env": {"GREETING": "hello"},
    "description": "Misbehaves on request.",
    "denyTools": ["crash"],
    "confirmTools": ["close"],
    "memoryLimit": "1GiB",
}


def record(user, site):
    today = datetime.now(UTC).date()
    facts = fill(user, site)
    user.run("shutdown")
    assert datetime.now(UTC).date() == today, "midnight has passed: record again"
    hashed = hashed_texts(user, site)
    placeholders = {
        sha256(text): f"{{{{SHA256:{name}}}}}" for name, text in hashed.items()
    }
    placeholders |= {
        str(user.root): "{{HOME}}",
        str(user.binary): "{{BINARY}}",
        site.server: "{{SERVER}}",
        site.issuer: "{{ISSUER}}",
    }

    def generalize(text):
        for value, placeholder in placeholders.items():
            text = text.replace(value, placeholder)
        text = re.sub(r"(?<=\"receivedAt\":)\d+", "{{NOW}}", text)
        text = text.replace(f"{today}T", "{{YESTERDAY}}T")
        return re.sub(r"\d{4}-\d\d-\d\d(?=T)", "{{NEXT_WEEK}}", text)

    files = {}
    for path in sorted(user.root.rglob("*")):
        name = str(path.relative_to(user.root))
        if name.startswith("bin") or name.endswith((".record", ".lock", ".sock")):
            continue
        files[name] = {"mode": f"{path.stat().st_mode & 0o777:o}"}
        if path.is_file():
            files[name]["text"] = generalize(path.read_text())
    for name in hashed:
        catalog = files[f".mcp-on-demand/catalogs/{name}.json"]["text"]
        assert f"SHA256:{name}" in catalog, f"hashed_texts is out of date for {name}"
    hashed = {name: generalize(text) for name, text in hashed.items()}
    return {"facts": facts, "hashed": hashed, "files": files}


def fill(user, site):
    """Uses the release. Returns the tokens and ids that a user would have kept."""
    user.run("setup")
    user.write(
        ".mcp-on-demand/settings.toml", SETTINGS.format(hash=sha256(LISTED_TOKEN))
    )
    user.write(".mcp-on-demand/workflows/double.json", json.dumps(WORKFLOW))
    user.run("add", "s", json.dumps(SCRIPTED | SERVER_KEYS))
    user.run("add", "r", f"{site.server}/mcp")
    user.write("project/.mcp.json", json.dumps({"mcpServers": {"p": SCRIPTED}}))
    user.run("trust", "project")
    user.run("service", "install")

    begun = user.json("login", "r", "--no-wait")
    user.run("login", "r", site.approve(begun["authorizationUrl"]))
    user.run("call", "r", "echo")
    user.run("skill", "s")
    # The seal of this skill must be told from an edit although the skill's text is out of date.
    user.run(
        "add",
        "--force",
        "s",
        json.dumps(SCRIPTED | SERVER_KEYS | {"description": "Echoes."}),
    )

    def token(name, *flags):
        return user.json("token", "create", name, *flags)["token"]

    def job(tool, *words):
        return user.json("call", "s", tool, *words, "--detach")["jobId"]

    facts = {
        "listedToken": LISTED_TOKEN,
        "token": token("ci", "--servers", "s", "--expires", "30d"),
        "expiredToken": token("late", "--expires", "1s"),
        "doneJob": job("echo", "answer:=42"),
        "failedJob": job("reject"),
    }
    user.run("job", "wait", facts["doneJob"])
    user.attempt(["job", "wait", facts["failedJob"]])
    user.run("call", "s", "stderr", "line=a line on stderr\n", "times:=1")
    lines = "\n".join(f"line {number}" for number in range(1, 201))
    result = {"content": [{"type": "text", "text": lines}]}
    shortened = user.run(
        "call", "s", "result", f"result:={json.dumps(result)}", "--text"
    )
    facts["result"] = re.search(r"result (\d+)", shortened)[1]
    return facts


def hashed_texts(user, site):
    """Returns what the release hashes for the fingerprint of each catalog, which covers a path and a port."""
    launch = {
        "env": {},
        "env_file": None,
        "inherit_env": False,
        "cwd": None,
        "folder": str(user.state),
    }
    oauth = dict.fromkeys(
        ["client_id", "client_secret", "client_metadata_url", "redirect_uri"]
    )
    remote = {
        "url": f"{site.server}/mcp",
        "headers": {},
        "prefers_sse": False,
        "ca_file": None,
        "oauth": oauth | {"scopes": []},
    }
    launches = {
        "s": SCRIPTED | launch | {"env": SERVER_KEYS["env"]},
        "r": remote | launch,
    }
    return {
        name: json.dumps(it, separators=(",", ":")) for name, it in launches.items()
    }


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()
