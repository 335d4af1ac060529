// The table of recent calls, newest first.

import { badge, command, emptyState, scrollable, tableHead } from "./components.js";
import { byId, containsSelection, h, patch } from "./dom.js";
import { duration, timeOfDay, unixSeconds } from "./format.js";
import { nameOfServerId } from "./names.js";

/** @import { Call, Overview } from "./api.js" */

/** @param {string} outcome */
function outcomeBadge(outcome) {
  if (outcome === "ok") return badge({ tone: "good", label: "ok" });
  const tone = outcome === "cancelled" ? "off" : outcome === "tool_error" ? "warn" : "bad";
  return badge({ tone, label: outcome.replaceAll("_", " ") });
}

/**
 * @param {Call} call
 * @param {boolean} showsCaller
 */
function callRow({ time, caller, server, tool, outcome, durationMs }, showsCaller) {
  return h(
    "tr",
    { key: `${time} ${server} ${tool} ${durationMs}` },
    h("td.time.muted", {}, h("time", { datetime: time }, timeOfDay(unixSeconds(time)))),
    h(
      "td.what",
      {},
      h("span.muted", {}, nameOfServerId(server)),
      " ",
      h("code", {}, tool),
      showsCaller && h("span.muted", {}, ` by ${caller}`),
    ),
    h("td.outcome", {}, outcomeBadge(outcome)),
    h("td.number", {}, duration(durationMs)),
  );
}

/** @param {Overview} overview */
export function drawCalls({ recent, caller }) {
  // Updates pause during a selection, or new calls would push the row off the list before it could be copied.
  const isPaused = recent.length > 0 && containsSelection(byId("calls"));
  patch("calls-note", isPaused && "Paused while text is selected");
  if (isPaused) return;
  if (!recent.length) return patch("calls", emptyState("No calls yet. Try one:", command("call demo echo message=hi")));

  const showsCaller = recent.some((call) => call.caller !== caller);
  const head = tableHead([["Time", ".time"], ["Tool"], ["Outcome", ".outcome"], ["Took", ".number"]]);
  const rows = recent.map((call) => callRow(call, showsCaller));
  patch("calls", h("div.scroll", scrollable("Recent calls"), h("table", {}, head, h("tbody", {}, rows))));
}
