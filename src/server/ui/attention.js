// The cards for whatever needs the user's attention: unhealthy servers, config problems, or having no server yet.

import { badge, command, lastError, scrollable, sessionLabel, showAllButton } from "./components.js";
import { controls } from "./controls.js";
import { h, patch } from "./dom.js";
import { count, plural } from "./format.js";
import { generalConfigProblems, isUnconfigured } from "./health.js";
import { state } from "./state.js";

/** @import { Overview, Server } from "./api.js" */
/** @import { ServerHealth } from "./health.js" */

/** More cards than this would push the activity panel off the first screen. */
const MAX_COLLAPSED_CARDS = 4;

/** @param {Server} server */
function unapprovedChanges({ name, unapprovedChanges: changes, holdsChanges }) {
  const state = holdsChanges ? "held until approved" : "in use and not approved";
  const word = /^[\w.-]+$/.test(name) ? ` ${name}` : "";
  return h("p.facts", { key: "changes" }, `${plural(changes, "change")} ${state}. Run `, command(`review${word}`));
}

/**
 * @param {ServerHealth} health
 * @param {Overview} overview
 */
function serverCard(health, { now, recent }) {
  const { server, fault, tone } = health;
  const failure = recent.find((call) => call.server === server.name && !["ok", "cancelled"].includes(call.outcome));
  const facts = [
    fault && sessionLabel(fault),
    server.restarts > 0 && plural(server.restarts, "restart"),
    fault?.waiting && `${plural(fault.waiting, "call")} waiting`,
    server.errors > 0 && `${count(server.errors)} of ${plural(server.calls, "call")} failed in the last hour`,
  ].filter(Boolean);
  return h(
    `article.card.${tone}`,
    { key: `server ${server.name}`, "data-server": server.name },
    h("header", {}, h("h2", {}, server.name), badge(health), controls(server, fault)),
    server.problem && h("p.reason", { key: "problem" }, server.problem),
    fault
      ? lastError(fault, now)
      : failure && h("p.reason", {}, `A call to ${failure.tool} ended in ${failure.outcome}.`),
    server.unapprovedChanges > 0 && unapprovedChanges(server),
    facts.length > 0 && h("p.facts.muted", { key: "facts" }, facts.join(" · ")),
  );
}

/** @param {string[]} problems */
function configCard(problems) {
  return h(
    "article.card.warn",
    { key: "config" },
    h("header", {}, h("h2", {}, "Config"), badge({ tone: "warn", label: plural(problems.length, "problem") })),
    h(
      "div.problems",
      scrollable("Config problems"),
      problems.map((problem) => h("p.reason", {}, problem)),
    ),
    h("p.facts.muted", {}, "An edit takes effect at once. Check it with ", command("doctor")),
  );
}

function welcomeCard() {
  const steps = [
    ["Import from Claude, Cursor, VS Code and others", "import"],
    ["Or add one by its command", "add NAME -- COMMAND"],
    ["Then teach your agent to use them", "skill"],
  ];
  const items = steps.map(([text, words]) => h("li", {}, h("p", {}, text), command(words)));
  return h("article.card.welcome", { key: "welcome" }, h("h2", {}, "Add your servers"), h("ul", {}, items));
}

/**
 * @param {Overview} overview
 * @param {ServerHealth[]} health
 */
export function drawAttention(overview, health) {
  const unhealthy = health.filter(({ symptom }) => symptom);
  const problems = generalConfigProblems(overview);
  const shown = state.expanded.has("attention") ? unhealthy : unhealthy.slice(0, MAX_COLLAPSED_CARDS);
  patch(
    "attention",
    shown.map((server) => serverCard(server, overview)),
    problems.length > 0 ? configCard(problems) : isUnconfigured(overview) && welcomeCard(),
    unhealthy.length > MAX_COLLAPSED_CARDS &&
      showAllButton("attention", `Show all ${count(unhealthy.length)} that need attention`),
  );
}
