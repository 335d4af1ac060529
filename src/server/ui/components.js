// Small components that several panels share.

import { h } from "./dom.js";
import { age, timeOfDay, unixSeconds } from "./format.js";
import { projectName } from "./names.js";
import { state, toggle } from "./state.js";

/** @import { Server, Session } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {Exclude<keyof typeof SHAPES, "chevron" | "folder">} Tone */

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5z";

/** The SVG path of each icon. Each tone has its own shape, so that no status depends on colour alone. */
const SHAPES = {
  good: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  bad: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4M10 6l-4 4",
  warn: "M8 2l6.5 11.5h-13zM8 6.6v2.8M8 11.4v.1",
  recovered: "M2.3 9.5A5.9 5.9 0 1 0 3 4.9M2.5 1.9v3.3h3.3",
  busy: `${RING}M8 4.8V8l2.2 1.4`,
  idle: RING,
  off: `${RING}M3.7 12.3l8.6-8.6`,
  asking: `${RING}M6.3 6.4a1.75 1.75 0 1 1 2.5 1.6c-.5.25-.8.5-.8 1M8 11.3v.1`,
  folder: "M1.75 3.25h4.1l1.5 1.75h6.9v7.75H1.75z",
  chevron: "M6 4l4 4-4 4",
};

/** @param {keyof typeof SHAPES} name */
export const icon = (name) =>
  h(`svg.icon.${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: SHAPES[name] }));

/** @param {{tone: Tone, label: string}} status */
export const badge = ({ tone, label }) => h(`span.badge.${tone}`, {}, icon(tone), label);

/**
 * Shows a command line that the user can copy.
 * @param {string} words
 */
export const command = (words) => h("code.command", {}, `mcp-on-demand ${words}`);

/**
 * Shows a message of the daemon's, with what it quotes in backticks as code.
 * @param {string} text
 */
export const message = (text) =>
  text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/**
 * Shows a message in place of an empty list.
 * @param {Child[]} children
 */
export const emptyState = (...children) => h("p.empty-state", { key: "empty" }, children);

/**
 * @param {string} key The key in `state.expanded` that the button toggles.
 * @param {string} label
 */
export function showAllButton(key, label) {
  const isOpen = state.expanded.has(key);
  const props = { key, "aria-expanded": isOpen, onclick: () => toggle(key) };
  return h("button.more", props, isOpen ? "Show fewer" : label);
}

/** @param {[label: string, classes?: string][]} columns */
export function tableHead(columns) {
  const cells = columns.map(([label, classes = ""]) => h(`th${classes}`, { scope: "col" }, label));
  return h("thead", {}, h("tr", {}, cells));
}

/**
 * Returns the props of a scrolling area. The area must be focusable, or the keyboard could not scroll it.
 * @param {string} label
 */
export const scrollable = (label) => ({ tabindex: 0, role: "group", "aria-label": label });

/**
 * Shows which project a server belongs to, if any.
 * @param {Server} server
 */
export const projectTag = ({ project }) =>
  project && h("span.project", { title: project }, icon("folder"), h("span", {}, projectName(project)));

/**
 * Shows how long ago something happened.
 * @param {string} time
 * @param {number} now
 */
export const timeAgo = (time, now) =>
  h("time.muted", { datetime: time, title: timeOfDay(unixSeconds(time)) }, age(time, now));

/**
 * Shows a session's last error, with its stderr.
 * @param {Session} session
 * @param {number} now
 */
export function lastError({ name, lastError, lastErrorAt, stderr }, now) {
  if (!lastError) return [];
  return [
    h(
      "p.reason",
      { key: "reason" },
      h("span", { freezeWhileSelected: true }, message(`${name} ${lastError}`)),
      " ",
      lastErrorAt && timeAgo(lastErrorAt, now),
    ),
    stderr?.trim() &&
      h(
        "pre.stderr",
        { freezeWhileSelected: true, ...scrollable(`Stderr of ${name}`) },
        h("samp", {}, stderr.trimEnd()),
      ),
  ];
}
