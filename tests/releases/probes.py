"""What the release is asked. A new release adds here what it has added to the product."""

import json

SETTINGS = {
    "host": "127.0.0.1",
    "port": 0,
    "socket": "daemon.sock",
    "allowed_hosts": ["mcp.example.com"],
    "trust_loopback": False,
    "shared": False,
    "allow_writable_config": False,
    "allow_same_user": False,
    "allow_plaintext": False,
    "run_as": "nobody",
    "tls_cert": "cert.pem",
    "tls_key": "key.pem",
    "max_sessions": 100,
    "max_sessions_per_caller": 10,
    "max_calls_per_caller": 10,
    "url": "unix:///nowhere",
    "token": "a-token",
    "ca_file": "ca.pem",
    "start_timeout": "1m",
    "call_timeout": "1m",
    "timeout": 60000,
    "max_call_time": "never",
    "idle_timeout": "1m",
    "stop_timeout": "1s",
    "max_concurrency": 2,
    "max_waiting_calls": 2,
    "memory_limit": "1GiB",
    "restart.initial": "1s",
    "restart.max": "1m",
    "restart.attempts": 2,
    "restart.reset_after": "1m",
    "mutating_tools": "confirm",
    "audit": True,
    "audit_arguments": True,
    "audit_max_size": "1MiB",
    "output": "text",
    "client_timeout": "5s",
    "drain_timeout": "5s",
    "stall_timeout": "5s",
    "log_level": "debug",
    "log_max_size": "1MiB",
    "listing_wait": "5s",
    "result_budget": "1KiB",
    "result_store_size": "1GB",
    "result_max_age": "1h",
    "answer_timeout": "1m",
    "gateway_wait": "5s",
    "job_max_age": "1d",
    "jq_timeout": "1s",
    "max_request_size": "1MiB",
    "max_message_size": "1MiB",
    "max_config_size": "1MiB",
    "max_json_depth": 64,
    "max_batch_calls": 10,
}
CALLERS = f"""
[[callers]]
user = "nobody"
role = "caller"
servers = ["s*"]
[[callers]]
group = "nogroup"
role = "admin"
[[callers]]
name = "ci"
token_sha256 = "{"0" * 64}"
role = "viewer"
"""

LOCAL_KEYS = {
    "args": ["a"],
    "env": {"A": "b"},
    "envFile": "a.env",
    "inheritEnv": ["A*"],
    "cwd": "/",
    "description": "A server.",
    "disabled": False,
    "roots": ["/"],
    "sampling": True,
    "scope": "project",
    "runAs": "nobody",
    "allowTools": ["a*"],
    "denyTools": ["b"],
    "confirmTools": ["c"],
    "mutatingTools": "deny",
    "startTimeout": "1m",
    "callTimeout": "1m",
    "timeout": 60000,
    "maxCallTime": "never",
    "idleTimeout": "1m",
    "stopTimeout": "1s",
    "restart.initial": "1s",
    "restart.max": "1m",
    "restart.attempts": 2,
    "restart.resetAfter": "1m",
    "maxConcurrency": 2,
    "maxWaitingCalls": 2,
    "memoryLimit": "1GiB",
    # These are other clients' keys.
    "environment": {"A": "b"},
    "env_vars": ["A"],
    "enabled": True,
    "enabled_tools": ["a"],
    "includeTools": ["a"],
    "disabled_tools": ["b"],
    "disabledTools": ["b"],
    "excludeTools": ["b"],
    "startup_timeout_ms": 1000,
    "startup_timeout_sec": 10,
    "tool_timeout_sec": 10,
    "alwaysAllow": ["a"],
    "autoApprove": ["a"],
}
REMOTE_KEYS = {
    "headers": {"A": "b"},
    "type": "sse",
    "transport": "sse",
    "caFile": "ca.pem",
    "oauth": False,
    "oauth.clientId": "a",
    "oauth.clientSecret": "b",
    "oauth.clientMetadataUrl": "https://mcp.example.com/client.json",
    "oauth.redirectUri": "http://localhost:8123/callback",
    "oauth.callbackPort": 8123,
    "oauth.scopes": ["a"],
    # These are other clients' keys.
    "http_headers": {"A": "b"},
    "env_http_headers": {"A": "B"},
    "bearer_token_env_var": "A",
}
# An entry is only added, so neither of these is ever run or reached.
ENTRIES = [
    ({"command": "c"}, LOCAL_KEYS),
    ({"url": "https://mcp.example.com/mcp"}, REMOTE_KEYS),
]

ROUTES = [
    ("GET", "/health"),
    ("GET", "/metrics"),
    ("GET", "/ui"),
    ("GET", "/"),
    ("POST", "/"),
    ("POST", "/mcp"),
    ("POST", "/mcp/s"),
    ("GET", "/nowhere"),
]

QUESTION = {
    "message": "Which?",
    "requestedSchema": {"type": "object", "properties": {"a": {"type": "string"}}},
}
ASK = {"method": "elicitation/create", "params": QUESTION}
PICTURE = {"content": [{"type": "image", "mimeType": "image/png", "data": "cGl4ZWxz"}]}


def requests(facts):
    """Returns requests that use each action and each field, and get each kind of reply."""

    def on_s(action, **fields):
        return {"action": action, "mcpName": "s", **fields}

    def call(tool, **fields):
        return on_s("call", toolName=tool, **fields)

    def job(command, name, **fields):
        return {"action": "job", "command": command, "id": facts[name], **fields}

    assignments = [
        {"key": "a", "text": "1"},
        {"key": "b", "json": 2},
        {"key": "c", "fileText": "3"},
    ]
    shaping = {"jq": ".", "save": "saved.txt", "full": True}
    steps = [{"tool": "echo", "args": {}}, {"mcpName": "s", "tool": "fail"}]
    return [
        {"action": "servers"},
        on_s("start", showTools=True),
        on_s("start", showTools=False),
        call(
            "echo",
            args={"z": 0},
            assignments=assignments,
            timeout="30s",
            fileRefs=False,
        ),
        call("echo", args={"z": 0}, **shaping),
        call("fail", format="text"),
        call("echo", detach=True, instance="second"),
        call("wait", args={"ms": 100, "progress": True}, stream=True, interactive=True),
        call("result", args={"result": PICTURE}, format="text", inlineMedia=True),
        call("ask", args=ASK, answers=["a=b"], confirm=True),
        # The tokens of so large a result are estimated, which has a metric of its own.
        call("big", args={"bytes": 33 << 20}, format="text"),
        call("crash"),
        call("close"),
        call("reject"),
        call("missing"),
        call("wait", timeout="100ms"),
        {"action": "call", "mcpName": "missing", "toolName": "echo"},
        on_s(
            "batch",
            toolCalls=steps,
            params={},
            timeout="30s",
            fileRefs=False,
            full=True,
        ),
        on_s("batch", toolCalls=steps, stopOnError=True),
        {"action": "run"},
        {"action": "run", "name": "double", "args": {"n": 2}},
        {"action": "job", "command": "list"},
        job("wait", "doneJob", timeout="30s", **shaping),
        job("result", "doneJob"),
        job("result", "failedJob"),
        job("cancel", "doneJob"),
        {"action": "search", "query": "echo", "limit": 2},
        on_s("tools"),
        on_s("describe", toolName="echo"),
        {"action": "result", "id": facts["result"], "page": 2},
        {
            "action": "result",
            "id": facts["result"],
            "jq": ".",
            "lines": "1-9",
            "grep": "1",
            "full": True,
        },
        on_s("resources", timeout="30s", full=True),
        on_s("prompts"),
        on_s("read", uri="note://plain"),
        on_s("prompt", promptName="review", args={"code": "a"}),
        {"action": "answer", "id": "1", "answers": ["decline"]},
        {
            "action": "login",
            "mcpName": "r",
            "redirectUri": "http://127.0.0.1:8123/callback",
            "scopes": ["a"],
        },
        {
            "action": "login",
            "mcpName": "r",
            "redirect": "http://127.0.0.1:8123/callback?code=a&state=b",
        },
        {"action": "logout", "mcpName": "r"},
        on_s("doctor"),
        on_s("skill", command=True),
        on_s("restart"),
        {"action": "list"},
        {"action": "status"},
        on_s("logs", limit=5, follow=False),
        {"action": "overview", "tools": True},
        {
            "action": "token",
            "command": "create",
            "name": "new",
            "role": "viewer",
            "servers": ["s"],
            "expires": "1d",
        },
        {"action": "token", "command": "list"},
        {"action": "token", "command": "revoke", "name": "new"},
        on_s("stop", caller="ci"),
        on_s("stop"),
        call("ask", args=ASK),
        {"action": "start", "mcpName": "demo", "cwd": "/", "callerEnv": {}},
    ]


def commands(facts):
    """Returns command lines that show the order of arguments, the default formats and the exit statuses."""
    return [
        ["call", "s", "echo", "a=1", "b:=2"],
        ["call", "s", "echo", '{"a":1}'],
        ["call", "s", "fail"],
        ["call", "s", "crash"],
        ["call", "s", "wait", "--timeout", "100"],
        ["batch", "s", json.dumps([{"tool": "echo"}])],
        ["run", "double", "n=2", "--json"],
        ["job", "wait", facts["doneJob"], "--json"],
        ["result", facts["result"], "--json"],
        ["describe", "s", "echo", "--json"],
        ["read", "s", "note://plain", "--json"],
        ["prompt", "s", "review", "code=a", "--json"],
        ["start", "s"],
        ["list"],
        ["stop", "s"],
        ["status", "--json"],
        ["skill", "--json"],
        ["import", "project/.mcp.json", "--dry-run", "--json"],
        ["trust", "project", "--revoke", "--json"],
        ["add", "new", "--json", "--", "c", "a"],
        ["remove", "new", "--json"],
        ["completions", "bash"],
        ["setup", "--json"],
    ]
