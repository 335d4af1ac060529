// Decides which servers are unhealthy, and ranks them by severity.

import { unixSeconds } from "./format.js";

/** @import { Lifecycle, Overview, Server, Session } from "./api.js" */
/** @import { Tone } from "./components.js" */

/**
 * @typedef {object} Health
 * @property {Tone} tone
 * @property {string} label
 * @property {number} rank Servers with a lower rank are listed first.
 * @property {string} [symptom] Set if the server needs attention. Continues a sentence that begins with its name.
 *
 * @typedef {Health & {server: Server, fault?: Session}} ServerHealth
 */

/** How long a fault stays on display. A crashed server is back within a second, too soon for anyone to notice. */
const RECENT_FAULT_SECONDS = 120;
/** Fewer errors than this never make a server unhealthy, however few calls it had. */
const MIN_ERRORS = 5;

const collator = new Intl.Collator("en", { numeric: true });

/** @type {Record<Lifecycle, Health>} */
export const LIFECYCLE = {
  failed: { tone: "bad", label: "Failed", rank: 0, symptom: "has failed" },
  backoff: { tone: "warn", label: "Restarting", rank: 2, symptom: "is down and restarting" },
  starting: { tone: "busy", label: "Starting", rank: 5 },
  ready: { tone: "good", label: "Ready", rank: 5 },
  stopping: { tone: "busy", label: "Stopping", rank: 5 },
  stopped: { tone: "idle", label: "Stopped", rank: 6 },
};

/** @param {Session} session */
const faultTime = (session) => (session.lastErrorAt ? unixSeconds(session.lastErrorAt) : 0);

/**
 * Finds the session whose error best explains the server's state.
 * @param {Server} server
 * @returns {Session | undefined}
 */
function faultySession({ sessions }) {
  return sessions
    .filter((session) => session.lastError && session.state !== "stopped")
    .sort((a, b) => LIFECYCLE[a.state].rank - LIFECYCLE[b.state].rank || faultTime(b) - faultTime(a))[0];
}

/**
 * @param {Server} server
 * @param {Session | undefined} recentFault
 * @returns {Health}
 */
function healthOf(server, recentFault) {
  const lifecycle = LIFECYCLE[server.state];
  if (lifecycle.symptom) return lifecycle;
  if (server.disabled && server.state === "stopped") return { tone: "off", label: "Disabled", rank: 7 };
  if (server.problem) return { tone: "bad", label: "Bad config", rank: 1, symptom: "has a broken config entry" };
  // A crash loop passes through `starting`, and the headline must not turn green each time.
  if (recentFault?.state === "starting") return LIFECYCLE.backoff;
  if (server.errors >= MIN_ERRORS && server.errors * 2 >= server.calls) {
    return { tone: "warn", label: "Calls failing", rank: 3, symptom: "is failing its calls" };
  }
  if (server.unapprovedChanges > 0) {
    const label = server.holdsChanges ? "Changes held" : "Changed";
    return { tone: "warn", label, rank: 3, symptom: "has changed its definitions" };
  }
  if (recentFault?.state === "ready") {
    return { tone: "recovered", label: "Recovered", rank: 4, symptom: "has just recovered from a fault" };
  }
  return lifecycle;
}

/**
 * @param {Overview} overview
 * @returns {ServerHealth[]} Every server, the least healthy first.
 */
export function checkServers({ servers, now }) {
  return servers
    .map((server) => {
      const fault = faultySession(server);
      const isRecent = fault && now - faultTime(fault) < RECENT_FAULT_SECONDS;
      return { ...healthOf(server, isRecent ? fault : undefined), server, fault };
    })
    .sort((a, b) => a.rank - b.rank || collator.compare(a.server.name, b.server.name));
}

/**
 * Returns the config problems that are not already shown with one of the servers.
 * @param {Overview} overview
 */
export const generalConfigProblems = ({ problems, servers }) =>
  problems.filter((text) => !servers.some(({ problem }) => problem && text.includes(problem)));

/**
 * Whether the user has added no server yet. The `demo` server is built in, so it does not count.
 * @param {Overview} overview
 */
export const isUnconfigured = ({ servers }) => servers.every(({ name }) => name === "demo");
