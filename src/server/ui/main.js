// Polls the daemon and draws the page.

import { drawActivity } from "./activity.js";
import { ApiError, fetchOverview, setToken, UnauthorizedError } from "./api.js";
import { drawAttention } from "./attention.js";
import { drawCalls } from "./calls.js";
import { byId } from "./dom.js";
import { drawHeadline } from "./headline.js";
import { checkServers } from "./health.js";
import { drawNotices, placeNotices } from "./notices.js";
import { followOperations } from "./operations.js";
import { drawServers } from "./servers.js";
import { pageEvents, state } from "./state.js";
import { drawTools } from "./tools.js";

/** @import { Overview } from "./api.js" */

const POLL_MS = 1000;
/** A hidden tab still shows the headline as its title, which must not stay green. */
const HIDDEN_POLL_MS = 15_000;

const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
let timer = 0;
let isPolling = false;
/** @type {string | null} The tool counts that `state.tools` was fetched for. */
let loadedToolCounts = null;

function draw() {
  const { overview, connection } = state;
  const health = overview ? checkServers(overview) : [];
  document.body.dataset.connection = connection;
  byId("login").hidden = connection !== "locked";
  byId("data").hidden = !overview;
  drawHeadline(health);
  if (overview) {
    drawAttention(overview, health);
    drawActivity(overview);
    drawServers(overview, health);
    drawCalls(overview);
    drawTools(overview);
  }
  // The notices come last, because their place depends on where the focused control now is.
  drawNotices();
}

/** @param {Overview} overview */
const toolCounts = ({ servers }) =>
  JSON.stringify(servers.map((server) => [server.id, server.toolCount, server.unapprovedChanges]));

/** Fetches the overview. Tool lists can be large, so they are fetched only when a server's counts change. */
async function loadOverview() {
  const withoutTools = loadedToolCounts === null ? null : await fetchOverview(false);
  if (withoutTools && toolCounts(withoutTools) === loadedToolCounts) return withoutTools;
  const overview = await fetchOverview(true);
  loadedToolCounts = toolCounts(overview);
  state.tools = overview.servers.flatMap(({ id, tools }) => (tools ?? []).map((tool) => ({ server: id, ...tool })));
  return overview;
}

async function poll() {
  // Polling pauses until the user enters a token, or each poll would add to the daemon's count of refusals.
  if (isPolling || state.connection === "locked") return;
  clearTimeout(timer);
  isPolling = true;
  let isLocked = false;
  try {
    const askedAt = performance.now();
    state.overview = await loadOverview();
    followOperations(state.overview, askedAt);
    state.updatedAt = Date.now() / 1000;
    state.connection = "live";
  } catch (failure) {
    isLocked = failure instanceof UnauthorizedError;
    state.connection = isLocked ? "locked" : "stale";
    state.apiError = failure instanceof ApiError ? failure.message : "";
    if (isLocked) {
      state.overview = null;
      loadedToolCounts = null;
    }
  }
  isPolling = false;
  timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  draw();
  if (isLocked) tokenField.focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(tokenField.value.trim());
  tokenField.value = "";
  state.connection = "connecting";
  poll();
});
byId("server-query").addEventListener("input", draw);
byId("tool-query").addEventListener("input", draw);
addEventListener("resize", draw);
addEventListener("focusin", placeNotices);
addEventListener("scroll", placeNotices, { capture: true, passive: true });
document.addEventListener("visibilitychange", poll);
pageEvents.addEventListener("redraw", draw);
pageEvents.addEventListener("refresh", poll);

draw();
poll();
