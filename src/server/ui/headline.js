// The top of the page: whether the daemon answers, and a one-line summary of the servers' health.

import { badge, command, icon, message } from "./components.js";
import { allDenials } from "./denials.js";
import { h, patch } from "./dom.js";
import { elapsed, plural, shortCount, timeOfDay } from "./format.js";
import { generalConfigProblems, isUnconfigured } from "./health.js";
import { serverName } from "./names.js";
import { state } from "./state.js";

/** @import { Overview } from "./api.js" */
/** @import { Tone } from "./components.js" */
/** @import { Child } from "./dom.js" */
/** @import { ServerHealth } from "./health.js" */
/** @typedef {{tone: Tone, title: string, detail: Child[]}} Headline */

/** A longer list of server names is hard to read at a glance, so the headline shows a count instead. */
const MAX_NAMES_LENGTH = 48;
const list = new Intl.ListFormat("en-GB");

/** @type {Record<typeof state.connection, {tone: Tone, label: string}>} */
const CONNECTION_BADGES = {
  connecting: { tone: "busy", label: "Connecting" },
  live: { tone: "good", label: "Live" },
  stale: { tone: "warn", label: "Stale" },
  locked: { tone: "off", label: "Locked" },
};

/** @param {ServerHealth[]} unhealthy */
function titleFor(unhealthy) {
  if (unhealthy.length === 1) return `${serverName(unhealthy[0].server)} ${unhealthy[0].symptom}`;
  const names = list.format(unhealthy.map(({ server }) => serverName(server)));
  return `${names.length > MAX_NAMES_LENGTH ? plural(unhealthy.length, "server") : names} need attention`;
}

/**
 * @param {Overview} overview
 * @param {ServerHealth[]} health
 * @returns {Headline}
 */
function serversHeadline(overview, health) {
  const { servers, questions, tokensSaved } = overview;
  const ready = servers.filter(({ sessions }) => sessions.some((session) => session.state === "ready")).length;
  const starting = servers.filter((server) => server.state === "starting").length;
  const denials = allDenials(overview).length;
  const savings = ` · ${shortCount(tokensSaved.context)} tokens saved in every prompt`;
  const detail = [
    `${ready} of ${plural(servers.length, "server")} running`,
    starting > 0 && ` · ${starting} starting`,
    questions.length > 0 && ` · ${plural(questions.length, "open question")}`,
    denials > 0 && ` · ${plural(denials, "sandbox denial")}`,
    tokensSaved.context > 0 && h("span.wide-only", {}, savings),
  ];
  const flagged = health.filter(({ symptom }) => symptom);
  const unhealthy = flagged.filter(({ tone }) => tone !== "recovered");
  if (unhealthy.length) return { tone: unhealthy[0].tone, title: titleFor(unhealthy), detail };
  if (generalConfigProblems(overview).length) return { tone: "warn", title: "The config has a problem", detail };
  if (questions.length) {
    const title = questions.length > 1 ? `${questions.length} questions wait` : "A question waits";
    return { tone: "asking", title: `${title} for an answer`, detail };
  }
  if (flagged.length > 1) return { tone: "recovered", title: `${flagged.length} servers have just recovered`, detail };
  if (flagged.length) return { tone: "recovered", title: titleFor(flagged), detail };
  if (isUnconfigured(overview)) {
    return {
      tone: "idle",
      title: "No servers of your own yet",
      detail: ["The daemon is running. Add a server to begin."],
    };
  }
  return { tone: "good", title: "All servers are healthy", detail };
}

/** @returns {Headline} */
function staleHeadline() {
  const age = `${timeOfDay(state.updatedAt)}, ${elapsed(Date.now() / 1000 - state.updatedAt)} ago`;
  return {
    tone: "warn",
    title: state.apiError ? "The daemon refused the status request" : "The daemon is not answering",
    detail: [
      state.overview && `Everything below is stale, as of ${age}. `,
      ...(state.apiError ? message(state.apiError) : ["Check on it with ", command("status")]),
    ],
  };
}

/**
 * @param {ServerHealth[]} health
 * @returns {Headline}
 */
function currentHeadline(health) {
  if (state.connection === "stale") return staleHeadline();
  if (state.connection === "locked") {
    return { tone: "off", title: state.apiError, detail: ["The daemon cannot tell who you are."] };
  }
  return state.overview ? serversHeadline(state.overview, health) : { tone: "busy", title: "Connecting…", detail: [] };
}

/** @param {ServerHealth[]} health */
export function drawHeadline(health) {
  const { tone, title, detail } = currentHeadline(health);
  // Screen readers announce only the title, because the numbers in the detail change all the time.
  patch("headline", icon(tone), h("h1", { "aria-live": "polite" }, title), h("p.muted", {}, detail));
  const tabTitle = `${title} · mcp-on-demand`;
  if (document.title !== tabTitle) document.title = tabTitle;

  const { overview } = state;
  const who = overview && (overview.caller === overview.role ? overview.role : `${overview.caller} (${overview.role})`);
  const facts =
    overview && h("span.muted.wide-only", {}, `v${overview.version} · up ${elapsed(overview.uptime)} · ${who}`);
  patch("daemon", facts, badge(CONNECTION_BADGES[state.connection]));
}
