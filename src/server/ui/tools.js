// The searchable list of cached tools.

import { ApiError, searchTools } from "./api.js";
import { emptyState, scrollable, showAllButton } from "./components.js";
import { actionButton } from "./controls.js";
import { byId, h, patch } from "./dom.js";
import { count } from "./format.js";
import { nameOfServerId } from "./names.js";
import { redraw, state } from "./state.js";

/** @import { Overview, Server, ServerTool } from "./api.js" */

const MAX_TOOLS_SHOWN = 100;
const MAX_LIST_BUTTONS = 6;
const SEARCH_RETRY_MS = 2000;

/** @type {{query: string, tools: ServerTool[] | null, matches: ServerTool[], notice?: string, hasFailed?: boolean}} */
let lastSearch = { query: "", tools: null, matches: [] };
let isSearching = false;

/**
 * Has the daemon rank the tools, unless the last search was the same. Only one search runs at a time, and the draw
 * that follows it picks up whatever has been typed since.
 * @param {string} query
 */
async function updateSearch(query) {
  const { tools } = state;
  if (isSearching || state.connection !== "live" || (query === lastSearch.query && tools === lastSearch.tools)) return;
  isSearching = true;
  try {
    const { matches, notice } = await searchTools(query);
    lastSearch = { query, tools, matches, notice };
  } catch (failure) {
    const notice = failure instanceof ApiError ? failure.message : "The daemon did not answer.";
    lastSearch = { query, tools, matches: [], notice, hasFailed: true };
    setTimeout(() => (lastSearch.tools = null), SEARCH_RETRY_MS);
  }
  isSearching = false;
  redraw();
}

/** @param {ServerTool} tool */
function toolItem({ server, name, description }) {
  const summary = h(
    "summary",
    {},
    h("span.muted.server-name", {}, nameOfServerId(server)),
    " ",
    h("code", {}, name),
    h("span.preview", {}, description),
  );
  const body = h("p", {}, description || "No description.");
  return h("li", { key: `${server} ${name}` }, h("details", {}, summary, body));
}

/**
 * Builds a button to fetch the tool list of each server whose tools are not cached yet.
 * @param {Server[]} servers
 */
function listToolsButtons(servers) {
  const unlisted = servers.filter((server) => server.toolCount === null && server.sessionId !== null);
  const shown = state.expanded.has("unlisted") ? unlisted : unlisted.slice(0, MAX_LIST_BUTTONS);
  return (
    unlisted.length > 0 &&
    h(
      "div.unlisted",
      { key: "unlisted" },
      h("span.muted", {}, "Not listed yet. List tools of"),
      shown.map((server) => actionButton("tools", server)),
      unlisted.length > MAX_LIST_BUTTONS &&
        showAllButton("unlisted", `${count(unlisted.length - MAX_LIST_BUTTONS)} more`),
    )
  );
}

/**
 * Says why the list is empty.
 * @param {string} query
 */
function emptyMessage(query) {
  if (!state.tools.length) return "No tools are known yet.";
  if (query !== lastSearch.query) return state.connection === "live" ? "Searching…" : "A search needs the daemon.";
  return lastSearch.hasFailed ? "The search failed." : "No tool matches.";
}

/** @param {Overview} overview */
export function drawTools({ servers }) {
  const query = /** @type {HTMLInputElement} */ (byId("tool-query")).value.trim();
  if (query) updateSearch(query);
  else lastSearch = { query, tools: null, matches: state.tools };
  // The last matches stay while the next are on their way, so that the list does not flicker with each key.
  const isCurrent = query === lastSearch.query;
  const found = isCurrent || isSearching ? lastSearch.matches : [];
  const hiddenCount = found.length - MAX_TOOLS_SHOWN;
  const items = found.slice(0, MAX_TOOLS_SHOWN).map(toolItem);
  const truncationNote =
    hiddenCount > 0 && h("p.truncated.muted", {}, `${count(hiddenCount)} more. Search to narrow the list.`);
  const listProps = { key: lastSearch.query, "aria-busy": !isCurrent, ...scrollable("Tools") };

  patch("tools-note", lastSearch.query ? found.length > 0 && `top ${count(found.length)}` : count(state.tools.length));
  patch(
    "tools",
    found.length ? h("div.scroll", listProps, h("ul", {}, items), truncationNote) : emptyState(emptyMessage(query)),
    lastSearch.notice && h("p.truncated.muted", { key: "notice" }, lastSearch.notice),
    listToolsButtons(servers),
  );
}
