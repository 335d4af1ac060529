// The buttons that start, restart and stop a server's sessions.

import { h } from "./dom.js";
import { currentSessions, targetName } from "./names.js";
import { ACTIONS, operate, pendingAction } from "./operations.js";
import { state } from "./state.js";

/** @import { Server, Session } from "./api.js" */
/** @import { Action } from "./operations.js" */

/**
 * The place of each action's button. Actions that share one share an element, which so keeps the focus when Start turns
 * into Restart.
 * @type {Record<Action, string>}
 */
const SLOTS = { start: "start", retry: "start", restart: "start", stop: "stop", clear: "stop", tools: "tools" };

/**
 * @param {Action} action
 * @param {Server} server
 * @param {Session} [session]
 */
export function actionButton(action, server, session) {
  const [slot, target] = [SLOTS[action], targetName(server, session)];
  const pending = pendingAction(server, session);
  const doing = pending && SLOTS[pending] === slot ? ACTIONS[pending].doing : null;
  const isDisabled = doing !== null || state.connection !== "live";
  const { label } = ACTIONS[action];
  const props = {
    key: `${slot} ${session?.id ?? server.sessionId}`,
    "aria-label": `${doing ?? label} ${target}`,
    // Unlike `disabled`, `aria-disabled` leaves the focus where it is.
    "aria-disabled": isDisabled,
    onclick: () => isDisabled || operate(action, server, session),
  };
  return h(`button.${slot}`, props, doing ?? (action === "tools" ? target : label));
}

/**
 * Builds the buttons of one session, or nothing if the user may not operate it.
 * @param {Server} server
 * @param {Session} session
 */
export function sessionControls(server, session) {
  const isStopped = session.state === "stopped";
  return (
    session.mayOperate &&
    h(
      "div.controls",
      { key: "controls" },
      !server.disabled && !server.problem && actionButton(isStopped ? "retry" : "restart", server, session),
      actionButton(isStopped ? "clear" : "stop", server, session),
    )
  );
}

/**
 * Builds the buttons of the user's own session, which they can also start.
 * @param {Server} server
 */
export function ownControls(server) {
  const own = currentSessions(server).find(({ id }) => id === server.sessionId);
  if (own) return sessionControls(server, own);
  const mayStart = server.mayOperate && server.sessionId !== null;
  return mayStart && h("div.controls", { key: "controls" }, actionButton("start", server));
}
