// The sessions of one server: a row for each, and their details.

import { badge, lastError, showAllButton } from "./components.js";
import { ownControls, sessionControls } from "./controls.js";
import { h } from "./dom.js";
import { bytes, count, countOrDash, plural } from "./format.js";
import { checkSession } from "./health.js";
import { currentSessions, sessionName } from "./names.js";
import { state } from "./state.js";

/** @import { Server, Session } from "./api.js" */

const MAX_COLLAPSED_ROWS = 5;

const LANDLOCK_LIMITS =
  "Without user namespaces it can see the names and metadata of other files and the command lines of other " +
  "processes, and it cannot listen on a port.";

/** @type {Omit<Session, "id" | "name" | "restarts">} */
const NOT_RUNNING = {
  state: "stopped",
  unresolvedFault: undefined,
  pid: null,
  inFlight: 0,
  waiting: 0,
  memoryBytes: 0,
  mayOperate: false,
};

/** @type {Map<string, Session[]>} The sessions that had a row in the last draw, by the id of their server. */
const lastRows = new Map();

/**
 * Returns the sessions that get a row of their own, those that are down first. The user's own session needs none while
 * it is the only one, and has one beside any other even if it is stopped.
 * @param {Server} server
 * @param {boolean} isInUse Whether the user points at the table. The rows then keep their places, even that of a
 *   session that has ended, or a second click on Stop would land on the next session.
 */
export function sessionsWithRows(server, isInUse) {
  const current = currentSessions(server);
  const earlier = (isInUse && lastRows.get(server.id)) || [];
  const isOwnOnly = !earlier.length && current.every(({ id }) => id === server.sessionId);
  /** @type {Map<string, Session>} */
  const rows = new Map();
  for (const session of earlier) rows.set(session.id, { ...session, ...NOT_RUNNING });
  const downFirst = current.toSorted((a, b) => Number(!a.unresolvedFault) - Number(!b.unresolvedFault));
  for (const session of isOwnOnly ? [] : downFirst) rows.set(session.id, session);
  if (rows.size && server.mayOperate && server.sessionId !== null && !rows.has(server.sessionId)) {
    rows.set(server.sessionId, { ...NOT_RUNNING, id: server.sessionId, name: server.name, restarts: 0 });
  }
  lastRows.set(server.id, [...rows.values()]);
  return [...rows.values()];
}

/**
 * @param {Server} server
 * @param {Session[]} sessions
 * @param {number} now
 * @param {number} columnCount The number of columns in the table.
 */
export function sessionRows(server, sessions, now, columnCount) {
  const key = `sessions ${server.id}`;
  const shown = state.expanded.has(key) ? sessions : sessions.slice(0, MAX_COLLAPSED_ROWS);
  const rows = shown.map((session) =>
    h(
      "tr.session-row",
      { key: `session ${session.id}` },
      h("th", { scope: "row", title: session.project }, sessionName(server, session)),
      h("td.state", {}, badge(checkSession(session, now))),
      h("td.wide-only", { colspan: columnCount - 5 }),
      h("td.number.wide-only", {}, bytes(session.memoryBytes)),
      h("td.number.wide-only", {}, countOrDash(session.restarts)),
      h("td.actions", {}, session.id === server.sessionId ? ownControls(server) : sessionControls(server, session)),
    ),
  );
  const more = showAllButton(key, `Show all ${plural(sessions.length, "session")}`);
  if (sessions.length > MAX_COLLAPSED_ROWS) {
    rows.push(h("tr.more-sessions", { key }, h("td", { colspan: columnCount }, more)));
  }
  return rows;
}

/**
 * Shows a session in the open row of its server.
 * @param {Server} server
 * @param {Session} session
 * @param {number} now
 */
export function sessionDetails(server, session, now) {
  const facts = [
    session.project !== server.project && session.project,
    session.pid && `pid ${session.pid}`,
    session.protocolVersion && `protocol ${session.protocolVersion}`,
    session.sandbox && `sandboxed by ${session.sandbox}`,
    `${count(session.inFlight)} in flight`,
    `${count(session.waiting)} waiting`,
  ];
  const needsName = server.sessions.length > 1 || session.id !== server.sessionId;
  return h(
    "div.session",
    { key: session.id },
    h(
      "header",
      {},
      badge(checkSession(session, now)),
      needsName && h("strong", {}, sessionName(server, session)),
      h("span.muted", {}, facts.filter(Boolean).join(" · ")),
    ),
    session.sandbox === "landlock" && h("p.muted", { key: "landlock" }, LANDLOCK_LIMITS),
    lastError(session, now),
  );
}
