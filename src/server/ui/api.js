// Sends requests to the daemon's action API, and declares the types of its replies.

/**
 * @typedef {"stopped" | "starting" | "ready" | "stopping" | "backoff" | "failed"} Lifecycle
 *
 * @typedef {object} Session
 * @property {string} id
 * @property {string} name
 * @property {Lifecycle} state
 * @property {number | null} pid
 * @property {number} restarts
 * @property {number} inFlight
 * @property {number} waiting
 * @property {string} [protocolVersion]
 * @property {"namespaces" | "landlock"} [sandbox] What enforces the sandbox of the running process.
 * @property {string} [lastError] Continues a sentence that begins with the server's name.
 * @property {string} [lastErrorAt]
 * @property {string} [stderr]
 * @property {string} [unresolvedFault] The kind of the last fault, if the server has not run since.
 * @property {number} memoryBytes
 * @property {boolean} mayOperate
 * @property {string} [caller]
 * @property {string} [instance]
 * @property {string} [project]
 *
 * @typedef {{read?: string[], write?: string[], network?: string[]}} Sandbox Only an admin gets the grants.
 *
 * @typedef {{time: string, refusal: string, command?: string, caller?: string}} Denial
 * @typedef {{name: string, description: string}} Tool
 * @typedef {Tool & {server: string}} ServerTool A tool, with the id of its server.
 *
 * @typedef {object} Server A configured server. The calls, errors and percentiles cover the last hour.
 * @property {string} id Unlike the name, this differs between projects.
 * @property {string} name
 * @property {string} [project]
 * @property {string} description
 * @property {Lifecycle} state The worst state among the server's sessions.
 * @property {boolean} disabled
 * @property {string | null} problem
 * @property {boolean} refusesCalls
 * @property {number | null} toolCount
 * @property {number} unapprovedChanges
 * @property {boolean} holdsChanges
 * @property {string[]} heldTools
 * @property {number} calls
 * @property {number} errors
 * @property {number} latestFailures How many of the last ten calls failed, or 0 if the very last one succeeded.
 * @property {number | null} p50Ms
 * @property {number | null} p95Ms
 * @property {number} memoryBytes
 * @property {number} restarts
 * @property {boolean} mayOperate
 * @property {Sandbox} [sandbox]
 * @property {Denial[]} denials
 * @property {string | null} sessionId The id of the session that `start` would start for this user.
 * @property {Session[]} sessions
 * @property {Tool[]} [tools]
 *
 * @typedef {object} Question
 * @property {string} askedAt
 * @property {string} caller
 * @property {string} server
 * @property {string} [tool]
 * @property {string} [message] Missing if another caller was asked.
 * @property {"client" | "repeat"} answerBy
 *
 * @typedef {{time: string, caller: string, server: string, tool: string, outcome: string, durationMs: number}} Call
 * @typedef {{time: number, calls: number, errors: number, p50Ms: number, p95Ms: number, tokensSaved: number}} Minute
 *
 * @typedef {object} Overview
 * @property {string} version
 * @property {number} uptime
 * @property {string} caller
 * @property {string} role
 * @property {{context: number, text: number, media: number, estimated: number}} tokensSaved
 * @property {string[]} problems
 * @property {Server[]} servers
 * @property {Question[]} questions
 * @property {Call[]} recent
 * @property {Minute[]} history
 * @property {number} now
 */

const TOKEN_STORAGE_KEY = "mcp-on-demand-token";
const OVERVIEW_TIMEOUT_MS = 5000;

/** The daemon answered with an error, as opposed to not answering at all. */
export class ApiError extends Error {}
/** The daemon needs a token, or rejected the one that was sent. */
export class UnauthorizedError extends ApiError {}

/** Returns `sessionStorage`, or null in a browser that blocks storage and so throws on any use of it. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

let token = storage()?.getItem(TOKEN_STORAGE_KEY) ?? "";

/**
 * Sets the token for later requests. An empty string forgets the token.
 * @param {string} value
 */
export function setToken(value) {
  token = value;
  if (value) storage()?.setItem(TOKEN_STORAGE_KEY, value);
  else storage()?.removeItem(TOKEN_STORAGE_KEY);
}

/**
 * Posts an action, and returns its reply. Throws an `ApiError` if the action fails.
 * @param {Record<string, unknown>} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<unknown>}
 */
export async function post(request, signal) {
  const headers = new Headers({ "Content-Type": "application/json" });
  // `Headers` throws on some characters. No valid token contains them, so replacing them is harmless.
  if (token) headers.set("Authorization", `Bearer ${token.replace(/[^!-~]/g, "?")}`);
  const response = await fetch("/", { method: "POST", headers, body: JSON.stringify(request), signal });
  if (response.status === 401) {
    const reason = headers.has("Authorization") ? "That token was not accepted" : "This daemon needs a token";
    // The daemon rejects a wrong token even from a caller who needs none. Forget it, so that a reload can succeed.
    setToken("");
    throw new UnauthorizedError(reason);
  }
  const reply = await response.json();
  if (!reply.success) throw new ApiError(reply.error ?? `The daemon answered with status ${response.status}.`);
  return reply;
}

/** @param {boolean} tools Whether to include the cached tool lists, which can be large. */
export async function fetchOverview(tools) {
  const request = tools ? { action: "overview", tools } : { action: "overview" };
  return /** @type {Overview} */ (await post(request, AbortSignal.timeout(OVERVIEW_TIMEOUT_MS)));
}

/**
 * Ranks the cached tools for a query. This starts no server.
 * @param {string} search
 */
export async function searchTools(search) {
  const reply = await post({ action: "overview", search });
  return /** @type {{matches: ServerTool[], notice?: string}} */ (reply);
}

/** @param {Overview} overview */
export const isAdmin = ({ role }) => role === "admin" || role === "owner";
