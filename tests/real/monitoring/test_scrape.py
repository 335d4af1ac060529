"""Prometheus scrapes a daemon under traffic and faults, and answers the dashboards' queries."""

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
    folder,
    panels,
    run,
)

HEALTH = {
    "broken": "Failed",
    "crashing": "Crash loop",
    "rejecting": "Calls fail",
    "hanging": "Calls time out",
    "good": "Ready",
    "rested": "Stopped",
    "unused": "Stopped",
}
# Every other query has to show something above zero.
MAY_BE_ZERO = re.compile(r"audit_lines_lost_total")


def scripted(script=None, **keys):
    command = os.environ["SCRIPTED_SERVER"]
    return {"command": command, "args": [json.dumps(script or {})]} | keys


def expand(query, server):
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
    [panel] = [it for it in panels(DASHBOARDS[dashboard]) if it["title"] == title]
    return panel


class Scrape(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.began = time.time()
        cls.calls = Counter()
        clean_up = cls.addClassCleanup
        work = folder(clean_up)
        patient = {"initial": "10ms", "attempts": 100}
        impatient = {"initial": "10ms", "attempts": 3, "max": "1h"}
        servers = {name: scripted() for name in HEALTH} | {
            "good": scripted(memoryLimit="1GiB"),
            "crashing": scripted(restart=patient),
            "broken": scripted({"failWhile": str(work)}, restart=impatient),
            "misspelt": {"command": 7},
        }
        daemon = cls.daemon = Daemon(clean_up, servers).start()

        # As when a call starts the daemon, these precede the first scrape.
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
        resting = 'sgn(mcp_on_demand_session_memory_bytes{server="rested"})'
        eventually(lambda: prometheus.values(resting), {"": 1})

        daemon.cli("stop", "rested")
        cls.call("good", "echo", "ok", times=20)
        cls.call("good", "fail", "tool_error", times=4)
        cls.call("good", "nonesuch", "unknown_tool", label="unknown")
        cls.call("good", "big", "ok", args={"bytes": 20_000}, format="text")
        image = {"type": "image", "mimeType": "image/png", "data": "cGl4ZWxz" * 100}
        cls.call(
            "good", "result", "ok", args={"result": {"content": [image]}}, format="text"
        )
        cls.call("crashing", "crash", "outcome_unknown", times=3)
        cls.call("rejecting", "reject", "server_error", times=3)
        daemon.cli("start", "hanging")
        cls.call("hanging", "wait", "timeout", times=3, timeout=50)
        daemon.cli("describe", "good", "echo")
        # It stays in flight, and its progress costs the server CPU time.
        daemon.cli("call", "good", "wait", '{"progress":true}', "--detach")
        assert daemon.post(b"{")[0] == 400
        assert daemon.post(b"{}", {"Authorization": "Bearer wrong"})[0] == 401
        assert daemon.post(b"{}", {"Origin": "http://example.invalid"})[0] == 403

    @classmethod
    def call(cls, server, tool, outcome, times=1, label=None, **fields):
        for _ in range(times):
            reply = cls.daemon.act("call", mcpName=server, toolName=tool, **fields)
            is_error = reply.get("result", {}).get("isError")
            assert reply.get("code", "tool_error" if is_error else "ok") == outcome, (
                reply
            )
            cls.calls[f"{server} {label or tool} {outcome}"] += 1

    def shows(self, dashboard, title, expected, *labels, server=".+", column=0):
        query = expand(find_panel(dashboard, title)["targets"][column]["expr"], server)
        eventually(lambda: self.prometheus.values(query, *labels), expected)

    def test_promtool_has_nothing_against_the_metrics(self):
        status, text = fetch(f"http://{self.daemon.address}/metrics")
        self.assertEqual(status, 200)
        self.assertIn("mcp_on_demand_calls_total{", text)
        run("promtool", "check", "metrics", input=text)

    def test_counts_match_the_calls_made(self):
        labels = "server", "tool", "outcome"
        added = 'sum_over_time(mcp_on_demand:added{counter="calls_total"}[1h])'
        for query in "mcp_on_demand_calls_total > 0", f"{added} > 0":
            eventually(lambda it=query: self.prometheus.values(it, *labels), self.calls)

        total = sum(self.calls.values())
        timed = "sum(mcp_on_demand_call_duration_seconds_count)"
        self.assertEqual(self.prometheus.values(timed), {"": total})
        self.shows("overview", "Calls", {"": total})
        self.shows("overview", "Failed calls", {"": 10 / total})
        failed = {"broken": 1, "crashing": 3, "rejecting": 3, "hanging": 3}
        fine = {"good": 0, "rested": 0}
        self.shows("overview", "Servers", failed | fine, "server", column=2)
        tools = {"echo": 22, "fail": 4, "unknown": 1, "big": 1, "result": 1}
        self.shows("server", "Tools", tools, "tool", server="good")
        self.shows("server", "Failed calls", {"": 0}, server="good")
        self.shows("server", "Restarts", {"": 3}, server="crashing")

    def test_the_overview_says_which_server_is_sick_and_why(self):
        [mapping] = find_panel("overview", "Health by server")["fieldConfig"][
            "defaults"
        ]["mappings"]
        codes = {it["text"]: int(code) for code, it in mapping["options"].items()}
        health = {server: codes[text] for server, text in HEALTH.items()}
        self.shows("overview", "Servers", health, "server")
        sick = {it: health[it] for it in ("broken", "crashing", "rejecting", "hanging")}
        self.shows("overview", "What is sick, and why", sick, "server")
        self.shows("overview", "Sick servers", {"": len(sick)})
        self.shows("overview", "Daemons down", {"": 1})
        self.shows("overview", "Config errors", {"": 1})

    def test_savings_match_the_daemons_own(self):
        def saved():
            return self.daemon.act("status")["tokensSaved"]

        eventually(lambda: saved()["text"] > 0, True)
        self.shows("overview", "Result tokens saved", {"": saved()["text"]})

    def test_the_faults_raise_their_alerts_and_no_others(self):
        def raised():
            return {
                (
                    it["alertname"].removeprefix("McpOnDemand"),
                    it.get("server", it["instance"]),
                )
                for it in (
                    it["labels"] for it in self.prometheus.api("alerts")["alerts"]
                )
            }

        expected = {
            ("DaemonDown", "gone"),
            ("ConfigBroken", "desk"),
            ("SessionFailed", "broken"),
            ("CrashLoop", "broken"),
            ("CrashLoop", "crashing"),
            ("CallErrors", "crashing"),
            ("CallErrors", "rejecting"),
            ("CallTimeouts", "hanging"),
        }
        eventually(raised, expected)
        for group in self.prometheus.api("rules")["groups"]:
            for rule in group["rules"]:
                self.assertEqual(rule["health"], "ok", rule)

    def test_the_variables_offer_every_daemon_and_server(self):
        expected = {"instance": {"desk", "gone"}, "server": set(HEALTH)}
        for dashboard in DASHBOARDS.values():
            for variable in dashboard["templating"]["list"][1:]:
                query = expand(variable["query"], "")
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
        query = expand(target["expr"], server)
        if target["instant"]:
            result = self.prometheus.api("query", query=query)["result"]
            samples = [it["value"] for it in result]
        else:
            span = {"start": self.began, "end": time.time(), "step": 2}
            result = self.prometheus.api("query_range", query=query, **span)["result"]
            samples = [sample for it in result for sample in it["values"]]
        for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
            for series in result:
                self.assertIn(label, series["metric"], query)
        values = [float(value) for _, value in samples]
        may_be_zero = MAY_BE_ZERO.search(query)
        return any(math.isfinite(it) and (it > 0 or may_be_zero) for it in values)

    def test_every_query_of_every_panel_returns_data(self):
        servers = {"overview": [".+"], "server": ["good", "crashing"]}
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
