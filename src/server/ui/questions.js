// The card of the questions that wait for an answer.

import { badge, scrollable, timeAgo } from "./components.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { nameOfServerId } from "./names.js";

/** @import { Overview, Question } from "./api.js" */

/** The oldest questions are shown, because they are the first to run out of time. */
const MAX_SHOWN = 20;

/** @param {Question} question */
function advice({ caller, message, answerBy }) {
  const isOwn = message !== undefined;
  if (answerBy === "client") {
    return [isOwn ? "Answer in the terminal or host that made the call." : `${caller} is being asked in their client.`];
  }
  const subject = isOwn ? "Repeat" : `Only ${caller} can answer. They repeat`;
  return [
    `${subject} the call with `,
    h("code", {}, "--answer"),
    ", or in a host with ",
    h("code", {}, "answers"),
    ".",
  ];
}

/**
 * @param {Question} question
 * @param {number} now
 */
function questionItem(question, now) {
  const { askedAt, server, tool, message } = question;
  return h(
    "li",
    { key: `${askedAt} ${server} ${tool}` },
    h("p.subject", {}, h("strong", {}, nameOfServerId(server)), tool && h("code", {}, tool), timeAgo(askedAt, now)),
    message && h("blockquote", {}, message),
    h("p.advice.muted", {}, advice(question)),
  );
}

/** @param {Overview} overview */
export function questionsCard({ questions, now }) {
  const items = questions.slice(0, MAX_SHOWN).map((question) => questionItem(question, now));
  if (questions.length > MAX_SHOWN) items.push(h("li.muted", {}, `${count(questions.length - MAX_SHOWN)} more`));
  const status = badge({ tone: "asking", label: `${count(questions.length)} waiting` });
  return h(
    "article.card.asking",
    { key: "questions", id: "questions" },
    h("header", {}, h("h2", {}, "Open questions"), status),
    h("div.items", scrollable("Open questions"), h("ul", {}, items)),
  );
}
