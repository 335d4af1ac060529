// The table of all servers. Each row expands to show the server's sessions.

import { badge, emptyState, icon, lastError, sessionLabel, showAllButton, tableHead } from "./components.js";
import { controls } from "./controls.js";
import { byId, h, patch } from "./dom.js";
import { bytes, count, duration, matcher, NO_VALUE, plural, sum } from "./format.js";
import { LIFECYCLE } from "./health.js";
import { state, toggle } from "./state.js";

/** @import { Overview, Sandbox, Server, Session } from "./api.js" */
/** @import { ServerHealth } from "./health.js" */

const MAX_COLLAPSED_ROWS = 12;

const LANDLOCK_LIMITS =
  "Without user namespaces it can see the names and metadata of other files and the command lines of other " +
  "processes, and it cannot listen on a port.";

/** @param {number | null} n */
const countOrDash = (n) => (n ? count(n) : NO_VALUE);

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

/** @type {Map<string, number>} The position of each server's row, by the server's name. */
let rowPositions = new Map();

/**
 * Keeps the rows in their current order while the pointer or the keyboard focus is on one. Otherwise a click on Stop
 * could land on another server.
 * @param {ServerHealth[]} health
 */
function inStableOrder(health) {
  const isInUse = byId("servers").querySelector("tbody:hover, tbody :focus-visible");
  if (!isInUse) rowPositions = new Map(health.map(({ server }, index) => [server.name, index]));
  const position = (/** @type {ServerHealth} */ { server }) => rowPositions.get(server.name) ?? rowPositions.size;
  return health.toSorted((a, b) => position(a) - position(b));
}

/**
 * @param {Server} server
 * @param {Session} session
 * @param {number} now
 */
function sessionView(server, session, now) {
  const facts = [
    sessionLabel(session),
    session.pid && `pid ${session.pid}`,
    session.protocolVersion && `protocol ${session.protocolVersion}`,
    session.sandbox && `sandboxed by ${session.sandbox}`,
    `${count(session.inFlight)} in flight`,
    `${count(session.waiting)} waiting`,
  ];
  return h(
    "div.session",
    { key: sessionLabel(session) },
    h(
      "header",
      {},
      badge(LIFECYCLE[session.state]),
      h("span.muted", {}, facts.filter(Boolean).join(" · ")),
      server.sessions.length > 1 && controls(server, session),
    ),
    session.sandbox === "landlock" && h("p.muted", { key: "landlock" }, LANDLOCK_LIMITS),
    lastError(session, now),
  );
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
    { colspan: NUMBER_COLUMNS.length + 3 },
    server.description && h("p", {}, server.description),
    server.problem && h("p.reason", { key: "problem" }, server.problem),
    h("dl.narrow-only", {}, figures),
    server.sandbox && sandboxView(server.sandbox),
    server.sessions.map((session) => sessionView(server, session, now)),
    !server.sessions.length &&
      h("p.muted", { key: "none" }, server.disabled ? "Disabled in the config." : "Not running."),
  );
}

/**
 * @param {ServerHealth} health
 * @param {number} now
 */
function serverRows(health, now) {
  const { server } = health;
  const key = `server ${server.name}`;
  const isOpen = state.expanded.has(key);
  const expandProps = { "aria-expanded": isOpen, onclick: () => toggle(key) };
  const name = h("button.expand", expandProps, icon("chevron"), h("span", {}, server.name));
  const sessions = server.sessions.length > 1 && `${server.sessions.length} sessions`;
  // An open row has room for the whole description below.
  const summary = [server.sandbox && "Sandboxed", sessions, !isOpen && server.description].filter(Boolean).join(" · ");
  return h(
    "tbody",
    { key, "data-server": server.name },
    h(
      "tr.server",
      {},
      h("th", { scope: "row" }, h("div.named", {}, name, h("span.muted.wide-only", {}, summary))),
      h("td.state", {}, badge(health)),
      NUMBER_COLUMNS.map(([, text]) => h("td.number.wide-only", {}, text(server))),
      h("td.actions", {}, controls(server)),
    ),
    isOpen && h("tr.details", { key: "details" }, details(server, now)),
  );
}

/**
 * @param {Overview} overview
 * @param {ServerHealth[]} health
 */
export function drawServers({ servers, now }, health) {
  const matches = matcher(/** @type {HTMLInputElement} */ (byId("server-query")).value);
  const found = inStableOrder(health).filter(({ server, label }) =>
    matches(`${server.name} ${label} ${server.description ?? ""}`),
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
          shown.map((row) => serverRows(row, now)),
        )
      : emptyState(servers.length ? "No server matches." : "No servers yet."),
    found.length > MAX_COLLAPSED_ROWS && showAllButton("servers", `Show all ${plural(found.length, "server")}`),
  );
}
