// The page's state. The panels read it, and any code that changes it must call `redraw`.

/** @import { Overview, ServerTool } from "./api.js" */

export const state = {
  /** @type {Overview | null} */
  overview: null,
  /** @type {"connecting" | "live" | "stale" | "locked"} `stale`: the last poll failed. `locked`: a token is needed. */
  connection: "connecting",
  /** The daemon's error message from the last failed poll. Empty if the daemon did not answer. */
  apiError: "",
  /** When `overview` arrived, in Unix seconds. */
  updatedAt: 0,
  /** @type {ServerTool[]} */
  tools: [],
  /** @type {Set<string>} The keys of the rows and lists that the user has expanded. */
  expanded: new Set(),
};

/** Carries requests from the panels to main.js. The panels cannot import main.js, because it imports them. */
export const pageEvents = new EventTarget();

/** Draws the page again from the current state. */
export const redraw = () => void pageEvents.dispatchEvent(new Event("redraw"));
/** Polls the daemon now, without waiting for the timer. */
export const refresh = () => void pageEvents.dispatchEvent(new Event("refresh"));

/**
 * Expands or collapses the row or list with this key.
 * @param {string} key
 */
export function toggle(key) {
  if (!state.expanded.delete(key)) state.expanded.add(key);
  redraw();
}
