"""Makes calls and causes faults, lets Prometheus scrape the daemon, and checks the dashboards."""

import json
import math
import os
import re
import time
import unittest
from collections import Counter

from support import (
    DASHBOARDS,
    Daemon,
    Prometheus,
    eventually,
    fetch,
    panels,
    run,
    temp_folder,
)

EXPECTED_HEALTH = {
    "broken": "Failed",
    "keyless": "Down",
    "crashing": "Crash loop",
    "rejecting": "Calls fail",
    "hanging": "Calls time out",
    "good": "Ready",
    "asking": "Ready",
    "changed": "Stopped",
    "rested": "Stopped",
    "unused": "Stopped",
}
# Every query except those that match this must return a value above zero.
MAY_BE_ZERO = re.compile(r"audit_lines_lost_total")


def scripted(script=None, **keys):
    command = os.environ["SCRIPTED_SERVER"]
    return {"command": command, "args": [json.dumps(script or {})]} | keys


def expand_variables(query, server):
    variables = {
        "$instance": ".+",
        "$server": server,
        "$__range": "1h",
        "$__interval_ms": "2000",
        "$__interval": "2s",
    }
    for name, value in variables.items():
        query = query.replace(name, value)
    return query


def find_panel(dashboard, title):
    [panel] = [
        panel for panel in panels(DASHBOARDS[dashboard]) if panel["title"] == title
    ]
    return panel


class Scrape(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.began = time.time()
        cls.calls = Counter()
        clean_up = cls.addClassCleanup
        work = temp_folder(clean_up)
        many_restarts = {"initial": "10ms", "attempts": 100}
        few_restarts = {"initial": "10ms", "attempts": 3, "max": "1h"}
        catalog = work / "tools.json"
        catalog.write_text(json.dumps([{"name": "echo"}]))
        servers = {name: scripted() for name in EXPECTED_HEALTH} | {
            "good": scripted(memoryLimit="1GiB"),
            "crashing": scripted({"probes": True}, restart=many_restarts, sandbox=True),
            "broken": scripted({"failWhile": str(work)}, restart=few_restarts),
            "keyless": scripted(env={"KEY": "${secret:KEY}"}),
            "changed": scripted({"catalog": str(catalog)}, onToolChange="hold"),
            "misspelt": {"command": 7},
        }
        daemon = cls.daemon = Daemon(clean_up, servers).start()

        # These calls come before the first scrape, as they do when a call starts the daemon.
        cls.call("good", "echo", "ok", times=2)
        cls.call("rested", "echo", "ok")
        cls.call("broken", "echo", "start_failed", label="unknown")

        # The second target is the same daemon, on a path that it does not serve.
        gone = {"instance": "gone", "expected": "up", "__metrics_path__": "/nothing"}
        groups = [
            {"targets": [daemon.address], "labels": labels}
            for labels in ({"instance": "desk", "expected": "up"}, gone)
        ]
        (work / "targets.json").write_text(json.dumps(groups))
        prometheus = cls.prometheus = Prometheus(clean_up, work / "targets.json")
        memory_is_scraped = 'sgn(mcp_on_demand_session_memory_bytes{server="rested"})'
        eventually(lambda: prometheus.values(memory_is_scraped), {"": 1})

        daemon.cli("stop", "rested")
        cls.call("good", "echo", "ok", times=20)
        cls.call("good", "fail", "tool_error", times=4)
        cls.call("good", "nonesuch", "unknown_tool", label="unknown")
        cls.call("good", "big", "ok", args={"bytes": 20_000}, format="text")
        image = {"type": "image", "mimeType": "image/png", "data": "cGl4ZWxz" * 100}
        cls.call(
            "good", "result", "ok", args={"result": {"content": [image]}}, format="text"
        )
        cls.call("crashing", "connect", "tool_error", args={"address": daemon.address})
        cls.call("crashing", "crash", "outcome_unknown", times=3)
        cls.call("rejecting", "reject", "server_error", times=3)
        reply = daemon.post_action("start", mcpName="keyless")
        assert reply["code"] == "start_failed", reply
        daemon.cli("start", "hanging")
        cls.call("hanging", "wait", "timeout", times=3, timeout=50)
        daemon.cli("tools", "changed")
        names = "echo", "added", "also_added"
        catalog.write_text(json.dumps([{"name": name} for name in names]))
        daemon.cli("start", "changed")
        daemon.cli("stop", "changed")
        # This call stays open, and so is not counted.
        form = {"message": "Go on?", "requestedSchema": {"type": "object"}}
        question = {"method": "elicitation/create", "params": form}
        reply = daemon.post_action(
            "call", mcpName="asking", toolName="ask", args=question
        )
        assert reply["code"] == "confirmation_required", reply
        daemon.cli("describe", "good", "echo")
        # This call stays in flight, and its progress reports make the server use CPU time.
        daemon.cli("call", "good", "wait", '{"progress":true}', "--detach")
        assert daemon.post(b"{")[0] == 400
        assert daemon.post(b"{}", {"Authorization": "Bearer wrong"})[0] == 401
        assert daemon.post(b"{}", {"Origin": "http://example.invalid"})[0] == 403

    @classmethod
    def call(cls, server, tool, outcome, times=1, label=None, **fields):
        """Calls a tool, asserts the outcome, and counts the call under its metric labels."""
        for _ in range(times):
            reply = cls.daemon.post_action(
                "call", mcpName=server, toolName=tool, **fields
            )
            is_error = reply.get("result", {}).get("isError")
            assert reply.get("code", "tool_error" if is_error else "ok") == outcome, (
                reply
            )
            cls.calls[f"{server} {label or tool} {outcome}"] += 1

    def assert_panel_shows(
        self, dashboard, title, expected, *labels, server=".+", column=0
    ):
        query = expand_variables(
            find_panel(dashboard, title)["targets"][column]["expr"], server
        )
        eventually(lambda: self.prometheus.values(query, *labels), expected)

    def test_promtool_accepts_the_metrics(self):
        status, text = fetch(f"http://{self.daemon.address}/metrics")
        self.assertEqual(status, 200)
        self.assertIn("mcp_on_demand_calls_total{", text)
        run("promtool", "check", "metrics", input=text)

    def test_counts_match_the_calls_made(self):
        labels = "server", "tool", "outcome"
        added = 'sum_over_time(mcp_on_demand:added{counter="calls_total"}[1h])'
        for query in "mcp_on_demand_calls_total > 0", f"{added} > 0":
            eventually(
                lambda query=query: self.prometheus.values(query, *labels), self.calls
            )

        total = sum(self.calls.values())
        timed = "sum(mcp_on_demand_call_duration_seconds_count)"
        self.assertEqual(self.prometheus.values(timed), {"": total})
        self.assert_panel_shows("overview", "Calls", {"": total})
        self.assert_panel_shows("overview", "Failed calls", {"": 10 / total})
        failed = {"broken": 1, "crashing": 3, "rejecting": 3, "hanging": 3}
        without_failures = {"good": 0, "rested": 0}
        self.assert_panel_shows(
            "overview", "Servers", failed | without_failures, "server", column=2
        )
        tools = {"echo": 22, "fail": 4, "unknown": 1, "big": 1, "result": 1}
        self.assert_panel_shows("server", "Tools", tools, "tool", server="good")
        self.assert_panel_shows("server", "Failed calls", {"": 0}, server="good")
        self.assert_panel_shows("server", "Restarts", {"": 3}, server="crashing")

    def test_the_overview_says_which_server_is_sick_and_why(self):
        panel = find_panel("overview", "Health by server")
        [mapping] = panel["fieldConfig"]["defaults"]["mappings"]
        codes = {
            option["text"]: int(code) for code, option in mapping["options"].items()
        }
        health = {server: codes[text] for server, text in EXPECTED_HEALTH.items()}
        self.assert_panel_shows("overview", "Servers", health, "server")
        sick = {
            name: health[name]
            for name in ("broken", "keyless", "crashing", "rejecting", "hanging")
        }
        self.assert_panel_shows("overview", "What is sick, and why", sick, "server")
        self.assert_panel_shows("overview", "Sick servers", {"": len(sick)})
        self.assert_panel_shows("overview", "Daemons down", {"": 1})
        self.assert_panel_shows("overview", "Config errors", {"": 1})

    def test_the_overview_shows_denials_held_tools_and_open_questions(self):
        self.assert_panel_shows("overview", "Sandbox denials", {"": 1})
        self.assert_panel_shows("overview", "Changed definitions", {"": 2})
        self.assert_panel_shows("overview", "Held tools", {"": 2})
        self.assert_panel_shows("overview", "Open questions", {"": 1})
        self.assert_panel_shows("overview", "Held tools", {"": 0}, server="good")

    def test_the_savings_panel_matches_the_daemons_status(self):
        def saved():
            return self.daemon.post_action("status")["tokensSaved"]

        eventually(lambda: saved()["text"] > 0, True)
        self.assert_panel_shows(
            "overview", "Result tokens saved", {"": saved()["text"]}
        )

    def test_the_faults_raise_their_alerts_and_no_others(self):
        def raised():
            alerts = set()
            for alert in self.prometheus.api("alerts")["alerts"]:
                labels = alert["labels"]
                name = labels["alertname"].removeprefix("McpOnDemand")
                alerts.add((name, labels.get("server", labels["instance"])))
            return alerts

        expected = {
            ("DaemonDown", "gone"),
            ("ConfigBroken", "desk"),
            ("SessionFailed", "broken"),
            ("SessionDown", "keyless"),
            ("CrashLoop", "broken"),
            ("CrashLoop", "crashing"),
            ("CallErrors", "crashing"),
            ("CallErrors", "rejecting"),
            ("CallTimeouts", "hanging"),
            ("SandboxDenials", "crashing"),
            ("ToolsHeld", "changed"),
            ("QuestionsOpen", "asking"),
        }
        eventually(raised, expected)
        for group in self.prometheus.api("rules")["groups"]:
            for rule in group["rules"]:
                self.assertEqual(rule["health"], "ok", rule)

    def test_the_variables_offer_every_daemon_and_server(self):
        expected = {"instance": {"desk", "gone"}, "server": set(EXPECTED_HEALTH)}
        for dashboard in DASHBOARDS.values():
            for variable in dashboard["templating"]["list"][1:]:
                query = expand_variables(variable["query"], "")
                selector, label = re.fullmatch(
                    r"label_values\((.+), (\w+)\)", query
                ).groups()
                route, match = f"label/{label}/values", {"match[]": selector}
                eventually(
                    lambda route=route, match=match: set(
                        self.prometheus.api(route, **match)
                    ),
                    expected[variable["name"]],
                )

    def has_data(self, target, server):
        query = expand_variables(target["expr"], server)
        if target["instant"]:
            result = self.prometheus.api("query", query=query)["result"]
            samples = [series["value"] for series in result]
        else:
            span = {"start": self.began, "end": time.time(), "step": 2}
            result = self.prometheus.api("query_range", query=query, **span)["result"]
            samples = [sample for series in result for sample in series["values"]]
        for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
            for series in result:
                self.assertIn(label, series["metric"], query)
        values = [float(value) for _, value in samples]
        may_be_zero = MAY_BE_ZERO.search(query)
        return any(
            math.isfinite(value) and (value > 0 or may_be_zero) for value in values
        )

    def test_every_query_of_every_panel_returns_data(self):
        examples = ["good", "crashing", "changed", "asking"]
        servers = {"overview": [".+"], "server": examples}
        empty = {
            f"{name}: {panel['title']}: {target['refId']}": (target, servers[name])
            for name, dashboard in DASHBOARDS.items()
            for panel in panels(dashboard)
            for target in panel["targets"]
        }
        self.assertGreater(len(empty), 50)

        def still_empty():
            for key, (target, choices) in list(empty.items()):
                if any(self.has_data(target, server) for server in choices):
                    del empty[key]
            return list(empty)

        eventually(still_empty, [])
