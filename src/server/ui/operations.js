// Starts, restarts and stops sessions. The daemon replies early to a slow action, whose end then shows in the polls.

import { ApiError, post } from "./api.js";
import { targetName } from "./names.js";
import { dismissNotice, showNotice } from "./notices.js";
import { redraw, refresh } from "./state.js";

/** @import { Overview, Server, Session } from "./api.js" */

/**
 * @typedef {keyof typeof ACTIONS} Action
 *
 * @typedef {object} Operation
 * @property {Action} action
 * @property {string} serverId
 * @property {string} target The name of the server or session, for the notice.
 * @property {string} [earlierErrorAt] The time of the session's last error from before the action.
 * @property {number} [repliedAt] When the daemon said that the action goes on, by `performance.now()`.
 */

export const ACTIONS = {
  start: { label: "Start", doing: "Starting…", done: "Started", fields: { action: "start", showTools: false } },
  // `restart` is how a chosen session is started, because `start` takes no id.
  retry: { label: "Start", doing: "Starting…", done: "Started", fields: { action: "restart" } },
  restart: { label: "Restart", doing: "Restarting…", done: "Restarted", fields: { action: "restart" } },
  stop: { label: "Stop", doing: "Stopping…", done: "Stopped", fields: { action: "stop" } },
  clear: { label: "Clear", doing: "Clearing…", done: "Cleared the error of", fields: { action: "stop" } },
  tools: {
    label: "List tools of",
    doing: "Listing…",
    done: "Listed the tools of",
    fields: { action: "tools", format: "text" },
  },
};

/** @type {Map<string, Operation>} The operation in progress on each session, by the session's id. */
const operations = new Map();

/**
 * @param {Server} server
 * @param {Session} [session]
 */
const sessionIdOf = (server, session) => session?.id ?? server.sessionId ?? server.id;

/**
 * Returns the action in progress on a session, or else on the one that the user would start.
 * @param {Server} server
 * @param {Session} [session]
 */
export const pendingAction = (server, session) => operations.get(sessionIdOf(server, session))?.action;

/**
 * Reports how an operation ended, unless a later one has taken its place, as a stop does that of a slow start.
 * @param {string} id
 * @param {Operation} operation
 * @param {string} [error]
 */
function finish(id, operation, error) {
  if (operations.get(id) !== operation) return;
  operations.delete(id);
  const { label, done } = ACTIONS[operation.action];
  showNotice(id, error ? `Could not ${label.toLowerCase()} ${operation.target}` : `${done} ${operation.target}`, error);
}

/**
 * @param {Action} action
 * @param {Server} server
 * @param {Session} [session]
 */
export async function operate(action, server, session) {
  const id = sessionIdOf(server, session);
  const earlierErrorAt = server.sessions.find((known) => known.id === id)?.lastErrorAt;
  /** @type {Operation} */
  const operation = { action, serverId: server.id, target: targetName(server, session), earlierErrorAt };
  operations.set(id, operation);
  dismissNotice(id);
  const choice = session ? { session: session.id } : { cwd: server.project };
  try {
    const reply = await post({ ...ACTIONS[action].fields, mcpName: server.name, ...choice, background: true });
    if (/** @type {{pending?: boolean}} */ (reply).pending) operation.repliedAt = performance.now();
    else finish(id, operation);
  } catch (failure) {
    finish(id, operation, failure instanceof ApiError ? failure.message : "The daemon did not answer.");
  }
  redraw();
  refresh();
}

/**
 * Ends the slow operations whose sessions have settled.
 * @param {Overview} overview
 * @param {number} askedAt When `overview` was asked for, by `performance.now()`. An earlier state would prove nothing.
 */
export function followOperations({ servers }, askedAt) {
  for (const [id, operation] of operations) {
    if ((operation.repliedAt ?? Infinity) > askedAt) continue;
    const server = servers.find((known) => known.id === operation.serverId);
    const session = server?.sessions.find((known) => known.id === id);
    const isStop = ACTIONS[operation.action].fields.action === "stop";
    const isListed = operation.action === "tools" && typeof server?.toolCount === "number";
    if (!isStop && session?.unresolvedFault && session.lastErrorAt !== operation.earlierErrorAt) {
      finish(id, operation, `${session.name} ${session.lastError}\n${session.stderr ?? ""}`.trimEnd());
    } else if (session?.state === "stopping" || (session?.state === "starting" && !isStop)) {
      continue;
    } else if (isStop || isListed || session?.state === "ready") {
      finish(id, operation);
    } else {
      finish(id, operation, "It was stopped or removed before it was ready.");
    }
  }
}
