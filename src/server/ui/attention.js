// The cards for whatever needs the user's attention: unhealthy servers, open questions, sandbox denials, config
// problems, or having no server yet.

import { isAdmin } from "./api.js";
import { badge, command, lastError, message, projectTag, scrollable, showAllButton } from "./components.js";
import { sessionControls } from "./controls.js";
import { denialsCard } from "./denials.js";
import { h, patch } from "./dom.js";
import { count, plural } from "./format.js";
import { generalConfigProblems, isUnconfigured } from "./health.js";
import { currentSessions, serverName, sessionName } from "./names.js";
import { questionsCard } from "./questions.js";
import { state } from "./state.js";

/** @import { Overview, Server } from "./api.js" */
/** @import { ServerHealth } from "./health.js" */

/** More cards than this would push the activity panel off the first screen. */
const MAX_COLLAPSED_CARDS = 4;

/**
 * @param {Server} server
 * @param {Overview} overview
 */
function unapprovedChanges({ name, project, unapprovedChanges: changes, holdsChanges, heldTools }, overview) {
  const state = holdsChanges ? "held until approved" : "in use and not approved";
  const word = /^[\w.-]+$/.test(name) ? ` ${name}` : "";
  const verb = isAdmin(overview) ? "run" : "ask an admin to run";
  const run = project ? `In ${project}, ${verb}` : `To decide, ${verb}`;
  return [
    heldTools.length > 0 && h("p", { key: "held" }, "Held tools: ", h("code", {}, heldTools.join(", "))),
    h("p", { key: "changes" }, `${plural(changes, "change")} ${state}. ${run} `, command(`review${word}`)),
  ];
}

/**
 * @param {Server} server
 * @param {Overview} overview
 */
function failedCalls(server, { recent }) {
  const failure = recent.find((call) => call.server === server.id && !["ok", "cancelled"].includes(call.outcome));
  const latest = failure ? ` The latest, to ${failure.tool}, ended in ${failure.outcome.replaceAll("_", " ")}.` : "";
  return h("p", { key: "calls" }, `${count(server.latestFailures)} of its last calls failed.${latest}`);
}

/**
 * @param {ServerHealth} health
 * @param {Overview} overview
 */
function serverCard(health, overview) {
  const { server, fault, tone, downCount } = health;
  const sessions = currentSessions(server);
  const session = fault ?? (sessions.length === 1 ? sessions[0] : undefined);
  const needsName = session && (sessions.length > 1 || session.id !== server.sessionId);
  const facts = [
    sessions.length > 1 && downCount > 0 && `${count(downCount)} of ${count(sessions.length)} sessions down`,
    server.restarts > 0 && plural(server.restarts, "restart"),
    fault?.waiting && `${plural(fault.waiting, "call")} waiting`,
    server.errors > 0 && `${count(server.errors)} of ${plural(server.calls, "call")} failed in the last hour`,
  ].filter(Boolean);
  return h(
    `article.card.${tone}`,
    { key: `server ${server.id}`, "data-server": serverName(server) },
    h(
      "header",
      {},
      h("h2", {}, server.name),
      projectTag(server),
      needsName && h("span.muted", { key: "session" }, sessionName(server, session)),
      badge(health),
      session && sessionControls(server, session),
    ),
    server.problem && h("p.reason", { key: "problem" }, message(server.problem)),
    server.refusesCalls && h("p", { key: "refuses" }, "Its calls are refused until a mistake in the config is fixed."),
    fault ? lastError(fault, overview.now) : server.latestFailures > 1 && failedCalls(server, overview),
    server.unapprovedChanges > 0 && unapprovedChanges(server, overview),
    facts.length > 0 && h("p.facts.muted", { key: "facts" }, facts.join(" · ")),
  );
}

/**
 * @param {string[]} problems
 * @param {Overview} overview
 */
function configCard(problems, overview) {
  const advice = isAdmin(overview)
    ? ["An edit takes effect at once. Check it with ", command("doctor")]
    : ["Tell an admin of this daemon."];
  return h(
    "article.card.warn",
    { key: "config" },
    h("header", {}, h("h2", {}, "Config"), badge({ tone: "warn", label: plural(problems.length, "problem") })),
    h(
      "div.problems",
      scrollable("Config problems"),
      problems.map((problem) => h("p.reason", {}, message(problem))),
    ),
    h("p.facts.muted", {}, advice),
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
    unhealthy.length > MAX_COLLAPSED_CARDS &&
      showAllButton("attention", `Show all ${count(unhealthy.length)} that need attention`),
    problems.length > 0 ? configCard(problems, overview) : isUnconfigured(overview) && welcomeCard(),
    overview.questions.length > 0 && questionsCard(overview),
    denialsCard(overview),
  );
}
