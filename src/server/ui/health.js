// Decides which servers are unhealthy, and ranks them by severity.

import { unixSeconds } from "./format.js";
import { currentSessions, serverName } from "./names.js";

/** @import { Lifecycle, Overview, Server, Session } from "./api.js" */
/** @import { Tone } from "./components.js" */

/**
 * @typedef {object} Health
 * @property {Tone} tone
 * @property {string} label
 * @property {number} rank Servers with a lower rank are listed first.
 * @property {string} [symptom] Set if the server needs attention. Continues a sentence that begins with its name.
 *
 * @typedef {Health & {server: Server, fault?: Session, downCount: number}} ServerHealth `fault` is the session whose
 *   error best explains the server's health, and `downCount` counts the sessions that are down.
 */

/** How long a fault stays on display. A crashed server is back within a second, too soon for anyone to notice. */
const RECENT_FAULT_SECONDS = 120;
/** A server is failing its calls once this many of the last ten have failed. */
const MIN_FAILURES = 5;

const collator = new Intl.Collator("en", { numeric: true });

/** @type {Record<Lifecycle, Health>} */
const LIFECYCLE = {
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
 * @param {Session} session
 * @param {number} now
 * @returns {Health}
 */
export function checkSession(session, now) {
  const { state, unresolvedFault } = session;
  const isRecent = now - faultTime(session) < RECENT_FAULT_SECONDS;
  if (LIFECYCLE[state].symptom) return LIFECYCLE[state];
  // A remote server may close an idle connection at any time, so that counts as a fault only for a while.
  if (unresolvedFault === "disconnected" && state !== "starting") {
    return isRecent ? { tone: "warn", label: "Disconnected", rank: 3, symptom: "has disconnected" } : LIFECYCLE[state];
  }
  if (unresolvedFault && state === "stopped") {
    const symptom = unresolvedFault === "start_failed" ? "could not start" : "is down";
    return { tone: "bad", label: "Down", rank: 0, symptom };
  }
  // A crash loop passes through `starting` and `stopping`, and the headline must not turn green each time.
  if (unresolvedFault) return LIFECYCLE.backoff;
  if (state === "ready" && isRecent) {
    return { tone: "recovered", label: "Recovered", rank: 4, symptom: "has just recovered from a fault" };
  }
  return LIFECYCLE[state];
}

/**
 * Judges what concerns all sessions of a server. Returns undefined if nothing does.
 * @param {Server} server
 * @returns {Health | undefined}
 */
function checkEntry(server) {
  if (server.disabled && server.state === "stopped") return { tone: "off", label: "Disabled", rank: 7 };
  if (server.problem || server.refusesCalls) {
    return { tone: "bad", label: "Bad config", rank: 1, symptom: "cannot be used until its config is fixed" };
  }
  if (server.latestFailures >= MIN_FAILURES) {
    return { tone: "warn", label: "Calls failing", rank: 3, symptom: "is failing its calls" };
  }
  if (server.unapprovedChanges > 0) {
    const label = server.holdsChanges ? "Changes held" : "Changed";
    return { tone: "warn", label, rank: 3, symptom: "has changed its definitions" };
  }
  return undefined;
}

/**
 * @param {Server} server
 * @param {number} now
 * @returns {ServerHealth}
 */
function checkServer(server, now) {
  const faults = currentSessions(server)
    .map((session) => ({ ...checkSession(session, now), session }))
    .filter(({ symptom }) => symptom)
    .sort((a, b) => a.rank - b.rank || faultTime(b.session) - faultTime(a.session));
  const ofEntry = checkEntry(server);
  const worst = faults[0] && (!ofEntry || faults[0].rank <= ofEntry.rank) ? faults[0] : ofEntry;
  const downCount = faults.filter(({ tone }) => tone !== "recovered").length;
  return { ...(worst ?? LIFECYCLE[server.state]), server, fault: faults[0]?.session, downCount };
}

/**
 * @param {Overview} overview
 * @returns {ServerHealth[]} Every server, the least healthy first.
 */
export function checkServers({ servers, now }) {
  return servers
    .map((server) => checkServer(server, now))
    .sort((a, b) => a.rank - b.rank || collator.compare(serverName(a.server), serverName(b.server)));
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
