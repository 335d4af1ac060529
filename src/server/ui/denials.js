// The card of the connections that sandboxes have refused in the last hour.

import { isAdmin } from "./api.js";
import { badge, scrollable, timeAgo } from "./components.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { serverName } from "./names.js";

/** @import { Denial, Overview, Server } from "./api.js" */

const MAX_SHOWN = 50;

/**
 * Returns the denials of all servers, newest first.
 * @param {Overview} overview
 */
export const allDenials = ({ servers }) =>
  servers
    .flatMap((server) => server.denials.map((denial) => ({ server, denial })))
    .sort((a, b) => b.denial.time.localeCompare(a.denial.time));

/**
 * @param {Server} server
 * @param {Denial} denial
 * @param {Overview} overview
 */
function denialItem(server, { time, refusal, command, caller }, overview) {
  const who = isAdmin(overview) ? "run" : "ask an admin to run";
  const where = server.project ? ` this in ${server.project}:` : "";
  return h(
    "li",
    { key: `${server.id} ${caller} ${refusal}` },
    h(
      "p.subject",
      {},
      h("strong", {}, serverName(server)),
      caller && h("span.muted", {}, `for ${caller}`),
      timeAgo(time, overview.now),
    ),
    h("p", {}, `The sandbox ${refusal}.`),
    command
      ? h("p.advice.muted", {}, `If it is needed, ${who}${where} `, h("code.command", {}, command))
      : h("p.advice.muted", {}, "Compare it with the grants in the server's row below."),
  );
}

/** @param {Overview} overview */
export function denialsCard(overview) {
  const denials = allDenials(overview);
  if (!denials.length) return null;
  const items = denials.slice(0, MAX_SHOWN).map(({ server, denial }) => denialItem(server, denial, overview));
  if (denials.length > MAX_SHOWN) items.push(h("li.muted", {}, `${count(denials.length - MAX_SHOWN)} more`));
  return h(
    "article.card.off",
    { key: "denials", id: "denials" },
    h("header", {}, h("h2", {}, "Sandbox denials"), badge({ tone: "off", label: `${count(denials.length)} recent` })),
    h("div.items", scrollable("Sandbox denials"), h("ul", {}, items)),
    h("p.facts.muted", {}, "The server chooses what it asks for, so read a command before you run it."),
  );
}
