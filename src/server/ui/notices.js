// The notices that report the result of a button. They float above the page, clear of the focused control.

import { icon, message } from "./components.js";
import { byId, h, patch } from "./dom.js";
import { redraw } from "./state.js";

const SUCCESS_NOTICE_MS = 4000;

/** @type {Map<string, {title: string, error?: string}>} The latest notice for each session. */
const notices = new Map();

/**
 * Shows a notice in the place of an earlier one with the same key. An error stays until it is dismissed.
 * @param {string} key
 * @param {string} title
 * @param {string} [error]
 */
export function showNotice(key, title, error) {
  const notice = { title, error };
  notices.set(key, notice);
  if (!error) setTimeout(() => notices.get(key) === notice && dismissNotice(key), SUCCESS_NOTICE_MS);
}

/** @param {string} key */
export function dismissNotice(key) {
  notices.delete(key);
  redraw();
}

/**
 * Returns the area that two elements have in common.
 * @param {Element} first
 * @param {Element} second
 */
function overlap(first, second) {
  const [a, b] = [first.getBoundingClientRect(), second.getBoundingClientRect()];
  const width = Math.min(a.right, b.right) - Math.max(a.left, b.left);
  const height = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
  return Math.max(0, width) * Math.max(0, height);
}

/**
 * Moves the notices to the other edge of the window if they cover the focused control. Scrolling the control into the
 * open instead would slide another button under the pointer.
 */
export function placeNotices() {
  const [list, focused] = [byId("notices"), document.activeElement];
  if (!notices.size) return list.classList.remove("at-top");
  if (!focused || focused === document.body || list.contains(focused)) return;
  const covered = overlap(list, focused);
  if (!covered) return;
  list.classList.toggle("at-top");
  if (overlap(list, focused) >= covered) list.classList.toggle("at-top");
}

export function drawNotices() {
  const views = [...notices].map(([key, { title, error }]) =>
    h(
      "div.notice",
      { key },
      icon(error ? "bad" : "good"),
      h("strong", {}, title),
      error && h("button", { onclick: () => dismissNotice(key) }, "Dismiss"),
      error && h("p", {}, message(error)),
    ),
  );
  // The list scrolls when it is full, and the newest notice must not be the one out of sight.
  patch("notices", views.toReversed());
  placeNotices();
}
