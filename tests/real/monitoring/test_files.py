"""What can be checked without a daemon."""

import copy
import json
import os
import re
import shutil
import unittest
from itertools import combinations
from pathlib import Path

from support import (
    DASHBOARDS,
    PROMETHEUS,
    ROOT,
    attempt,
    folder,
    load_yaml,
    panels,
    run,
)

RULE_TESTS = Path(__file__).with_name("rules.test.yml")
PLUGINS = {
    "stat": "StatPanelCfg",
    "state-timeline": "StateTimelinePanelCfg",
    "table": "TablePanelCfg",
    "timeseries": "TimeSeriesPanelCfg",
}
# The schema is published as TypeScript types. JSON holds an enum's value, not its member.
PRELUDE = """import type * as schema from "@grafana/schema";
type Json<T> = unknown extends T ? T : T extends string ? `${T}`
  : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
"""


def typed_parts(dashboard):
    """Each part with its type. The dashboard's own type leaves a plugin's options open."""
    yield "schema.Dashboard", dashboard
    for panel in panels(dashboard):
        name = panel["type"].replace("-", "")
        path = f"{name}/panelcfg/x/{PLUGINS[panel['type']]}_types.gen"
        plugin = f'import("@grafana/schema/dist/esm/raw/composable/{path}")'
        yield f"{plugin}.Options", panel["options"]
        config = panel["fieldConfig"]
        if "custom" in config["defaults"]:
            yield f"{plugin}.FieldConfig", config["defaults"]["custom"]
        for override in config["overrides"]:
            for it in override["properties"]:
                prefix, _, key = it["id"].rpartition(".")
                owner = plugin if prefix == "custom" else "schema"
                yield f"Partial<{owner}.FieldConfig>", {key: it["value"]}


def cells(panel):
    x, y, w, h = (panel["gridPos"][key] for key in "xywh")
    return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}


class Dashboards(unittest.TestCase):
    def test_they_match_grafanas_schema_and_spoilt_copies_do_not(self):
        spoilt = {f"spoilt{n}": copy.deepcopy(DASHBOARDS["overview"]) for n in range(3)}
        spoilt["spoilt0"]["panels"][0]["gridPos"]["w"] = "3"
        spoilt["spoilt1"]["panels"][0]["options"]["colorMode"] = "backdrop"
        spoilt["spoilt2"]["panels"][0]["fieldConfig"]["defaults"]["units"] = "s"

        work = folder(self.addCleanup)
        (work / "node_modules").symlink_to(Path(os.environ["TOOLS"], "node_modules"))
        for name, dashboard in (DASHBOARDS | spoilt).items():
            lines = [
                f"export const part{n}: Json<{kind}> = {json.dumps(part)};"
                for n, (kind, part) in enumerate(typed_parts(dashboard))
            ]
            (work / f"{name}.ts").write_text(PRELUDE + "\n".join(lines))
        flags = "--noEmit --strict --skipLibCheck --module preserve --lib es2022"
        sources = [path.name for path in work.glob("*.ts")]
        report = attempt("tsc", *flags.split(), *sources, cwd=work).stdout
        faulted = set(re.findall(r"^(\S+?)\.ts\(", report, re.MULTILINE))
        self.assertEqual(faulted, set(spoilt), report)

    def test_panels_are_described_filtered_and_laid_out(self):
        self.assertEqual(list(DASHBOARDS), ["overview", "server"])
        for name, dashboard in DASHBOARDS.items():
            variables = [it["name"] for it in dashboard["templating"]["list"]]
            self.assertEqual(variables, ["datasource", "instance", "server"])
            for one, other in combinations(dashboard["panels"], 2):
                self.assertNotEqual(one["id"], other["id"])
                self.assertFalse(cells(one) & cells(other), (one["id"], other["id"]))
            for panel in panels(dashboard):
                with self.subTest(dashboard=name, panel=panel["title"]):
                    self.assertTrue(panel["description"])
                    self.assertTrue(panel["fieldConfig"]["defaults"]["unit"])
                    self.assertEqual(panel["datasource"]["uid"], "${datasource}")
                    for target in panel["targets"]:
                        self.assertIn('instance=~"$instance"', target["expr"])
                        if name == "server":
                            self.assertIn('server="$server"', target["expr"])

    def test_links_lead_to_the_dashboards(self):
        linked = set(re.findall(r'"/d/([\w-]+)', json.dumps(DASHBOARDS)))
        self.assertEqual(linked, {it["uid"] for it in DASHBOARDS.values()})


class Rules(unittest.TestCase):
    def test_the_config_and_rules_are_valid(self):
        run(
            "promtool", "check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yml"
        )

    def test_the_rules_pass_their_unit_tests(self):
        run("promtool", "test", "rules", RULE_TESTS)

    def test_each_alert_has_a_runbook_entry_and_is_tested_both_ways(self):
        [group] = load_yaml(PROMETHEUS / "rules/alerts.yml")["groups"]
        names = [rule["alert"] for rule in group["rules"]]
        runbook = (ROOT / "docs/alerts.md").read_text()
        self.assertEqual(re.findall(r"^## (Mcp\w+)$", runbook, re.MULTILINE), names)
        for rule in group["rules"]:
            link = f"docs/alerts.md#{rule['alert'].lower()}"
            self.assertEqual(rule["annotations"]["runbook"], link)
        tested = {
            (case["alertname"], bool(case["exp_alerts"]))
            for test in load_yaml(RULE_TESTS)["tests"]
            for case in test.get("alert_rule_test", [])
        }
        self.assertEqual(
            tested, {(it, fires) for it in names for fires in (True, False)}
        )


class Deployment(unittest.TestCase):
    def test_the_units_are_valid(self):
        work = folder(self.addCleanup)
        source = PROMETHEUS / "discovery"
        for unit in source.glob("mcp-on-demand-discover.*"):
            text = unit.read_text().replace("/usr/local/sbin", str(source))
            (work / unit.name).write_text(text)
        done = attempt("systemd-analyze", "verify", "--man=no", *work.iterdir())
        self.assertEqual(done.returncode, 0, done.stderr)
        # An unknown key only earns a warning.
        self.assertNotIn("mcp-on-demand-discover", done.stderr)

    @unittest.skipUnless(shutil.which("docker-compose"), "needs it, or micromamba")
    def test_compose_mounts_each_file_where_it_is_looked_for(self):
        command = ["docker-compose", "-f", ROOT / "deploy/compose.yaml", "config"]
        environment = os.environ | {"GRAFANA_PASSWORD": ""}
        self.assertIn("GRAFANA_PASSWORD", attempt(*command, env=environment).stderr)
        environment["GRAFANA_PASSWORD"] = "secret"
        config = json.loads(run(*command, "--format=json", env=environment))
        prometheus, grafana = (
            config["services"][it] for it in ("prometheus", "grafana")
        )

        def on_host(service, path):
            [mount] = [it for it in service["volumes"] if path.startswith(it["target"])]
            return Path(mount["source"], Path(path).relative_to(mount["target"]))

        flags = dict(flag.split("=") for flag in prometheus["command"])
        [job] = load_yaml(on_host(prometheus, flags["--config.file"]))["scrape_configs"]
        targets = on_host(prometheus, job["file_sd_configs"][0]["files"][0])
        unit = PROMETHEUS / "discovery/mcp-on-demand-discover.service"
        self.assertIn(f" {targets}\n", unit.read_text())

        def provisioned(kind):
            path = f"/etc/grafana/provisioning/{kind}/mcp-on-demand.yml"
            return load_yaml(on_host(grafana, path))

        [source] = provisioned("datasources")["datasources"]
        self.assertEqual(source["url"], f"http://{flags['--web.listen-address']}")
        [provider] = provisioned("dashboards")["providers"]
        dashboards = on_host(grafana, provider["options"]["path"])
        self.assertEqual(dashboards, ROOT / "grafana/dashboards")
        home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
        self.assertTrue(on_host(grafana, home).is_file())
