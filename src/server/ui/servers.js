// The table of all servers. A server's row expands to show its details.

import { badge, emptyState, icon, message, projectTag, showAllButton, tableHead } from "./components.js";
import { ownControls } from "./controls.js";
import { byId, h, patch } from "./dom.js";
import { bytes, count, countOrDash, duration, matcher, NO_VALUE, plural, sum } from "./format.js";
import { serverName } from "./names.js";
import { sessionDetails, sessionRows, sessionsWithRows } from "./sessions.js";
import { state, toggle } from "./state.js";

/** @import { Overview, Sandbox, Server } from "./api.js" */
/** @import { ServerHealth } from "./health.js" */

const MAX_COLLAPSED_ROWS = 12;

/** @type {[label: string, text: (server: Server) => string][]} */
const NUMBER_COLUMNS = [
  ["Tools", ({ toolCount }) => (toolCount === null ? NO_VALUE : count(toolCount))],
  ["Calls", ({ calls }) => countOrDash(calls)],
  ["Failed", ({ errors }) => countOrDash(errors)],
  ["Median", ({ p50Ms }) => duration(p50Ms)],
  ["p95", ({ p95Ms }) => duration(p95Ms)],
  ["Memory", ({ memoryBytes }) => bytes(memoryBytes)],
  ["Restarts", ({ restarts }) => countOrDash(restarts)],
];
const COLUMN_COUNT = NUMBER_COLUMNS.length + 3;

/** @type {Map<string, number>} The position of each server's row, by the server's id. */
let rowPositions = new Map();

/**
 * Keeps the rows in their current order while the pointer or the keyboard focus is on one. Otherwise a click on Stop
 * could land on another server.
 * @param {ServerHealth[]} health
 * @param {boolean} isInUse
 */
function inStableOrder(health, isInUse) {
  if (!isInUse) rowPositions = new Map(health.map(({ server }, index) => [server.id, index]));
  const position = (/** @type {ServerHealth} */ { server }) => rowPositions.get(server.id) ?? rowPositions.size;
  return health.toSorted((a, b) => position(a) - position(b));
}

/** @param {Sandbox} sandbox */
function sandboxView({ read, write, network }) {
  if (!read || !write || !network) return h("p.muted", { key: "sandbox" }, "Runs in a sandbox.");
  const grants = Object.entries({ "May read": read, "May write": write, "May connect to": network });
  const rows = grants.flatMap(([label, values]) => [
    h("dt.muted", {}, label),
    h("dd", {}, values.length ? h("code", {}, values.join(", ")) : NO_VALUE),
  ]);
  return h("dl.grants", { key: "grants", "aria-label": "Sandbox" }, rows);
}

/**
 * @param {Server} server
 * @param {number} now
 */
function details(server, now) {
  const figures = NUMBER_COLUMNS.map(([label, text]) =>
    h("div", {}, h("dt.muted", {}, label), h("dd", {}, text(server))),
  );
  return h(
    "td",
    { colspan: COLUMN_COUNT },
    server.description && h("p", {}, server.description),
    server.project && h("p.muted", { key: "project" }, "Only in the project ", h("code", {}, server.project)),
    server.problem && h("p.reason", { key: "problem" }, message(server.problem)),
    h("dl.narrow-only", {}, figures),
    server.sandbox && sandboxView(server.sandbox),
    server.sessions.map((session) => sessionDetails(server, session, now)),
    !server.sessions.length &&
      h("p.muted", { key: "none" }, server.disabled ? "Disabled in the config." : "Not running."),
  );
}

/**
 * @param {ServerHealth} health
 * @param {number} now
 * @param {boolean} isInUse
 */
function serverRows(health, now, isInUse) {
  const { server } = health;
  const key = `server ${server.id}`;
  const isOpen = state.expanded.has(key);
  const expandProps = { "aria-expanded": isOpen, title: server.name, onclick: () => toggle(key) };
  const name = h("button.expand", expandProps, icon("chevron"), h("span", {}, server.name));
  const sessions = sessionsWithRows(server, isInUse);
  // An open row has room for the whole description below.
  const summary = [server.sandbox && "Sandboxed", !isOpen && server.description].filter(Boolean).join(" · ");
  return h(
    "tbody",
    { key, "data-server": serverName(server) },
    h(
      "tr.server",
      {},
      h("th", { scope: "row" }, h("div.named", {}, name, projectTag(server), h("span.muted.wide-only", {}, summary))),
      h("td.state", {}, badge(health)),
      NUMBER_COLUMNS.map(([, text]) => h("td.number.wide-only", {}, text(server))),
      h("td.actions", {}, !sessions.length && ownControls(server)),
    ),
    sessionRows(server, sessions, now, COLUMN_COUNT),
    isOpen && h("tr.details", { key: "details" }, details(server, now)),
  );
}

/**
 * @param {Overview} overview
 * @param {ServerHealth[]} health
 */
export function drawServers({ servers, now }, health) {
  const matches = matcher(/** @type {HTMLInputElement} */ (byId("server-query")).value);
  const isInUse = byId("servers").querySelector("tbody:hover, tbody :focus-visible") !== null;
  const found = inStableOrder(health, isInUse).filter(({ server, label }) =>
    matches(`${server.name} ${server.project ?? ""} ${label} ${server.description ?? ""}`),
  );
  const shown = state.expanded.has("servers") ? found : found.slice(0, MAX_COLLAPSED_ROWS);
  const head = tableHead([
    ["Server"],
    ["State", ".state"],
    ...NUMBER_COLUMNS.map(([label]) => /** @type {[string, string]} */ ([label, ".number.wide-only"])),
    ["Actions", ".actions"],
  ]);
  const memory = sum(servers.map((server) => server.memoryBytes));

  patch(
    "servers-note",
    found.length < servers.length && `${count(found.length)} of `,
    count(servers.length),
    h("span.aside.wide-only", {}, "Calls and latency cover the last hour.", memory > 0 && ` ${bytes(memory)} in use.`),
  );
  patch(
    "servers",
    found.length
      ? h(
          "table",
          { "aria-labelledby": "servers-title" },
          head,
          shown.map((row) => serverRows(row, now, isInUse)),
        )
      : emptyState(servers.length ? "No server matches." : "No servers yet."),
    found.length > MAX_COLLAPSED_ROWS && showAllButton("servers", `Show all ${plural(found.length, "server")}`),
  );
}
