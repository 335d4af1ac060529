// Formats numbers, sizes, durations and times for display, and matches the filter of servers.

export const NO_VALUE = "–";

const fullFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const twoDigitFormat = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 2,
  maximumFractionDigits: 2,
  roundingPriority: "lessPrecision",
});
const minuteFormat = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const secondFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

export const count = fullFormat.format;
export const compact = compactFormat.format;

/**
 * Formats a count in full, as in 12,345, or compactly once it is large, as in 123K.
 * @param {number} n
 */
export const shortCount = (n) => (n < 100_000 ? count(n) : compact(n));

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number | null} n */
export const countOrDash = (n) => (n ? count(n) : NO_VALUE);

/** @param {number} n */
const rounded = (n) => (n < 10 ? twoDigitFormat.format(n) : count(Math.round(n)));

/** @param {number} fraction */
export const percent = (fraction) => `${rounded(fraction * 100)}%`;

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return NO_VALUE;
  if (ms < 999.5) return `${rounded(ms)} ms`;
  return ms <= 120_000 ? `${rounded(ms / 1000)} s` : `${rounded(ms / 60_000)} min`;
}

/** @param {number} n */
export function bytes(n) {
  if (!n) return NO_VALUE;
  return n < 2 ** 30 ? `${rounded(n / 2 ** 20)} MiB` : `${rounded(n / 2 ** 30)} GiB`;
}

/** @param {number} time In seconds. */
export function elapsed(time) {
  const whole = Math.max(0, Math.floor(time));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 172_800) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86_400)} days`;
}

/** @param {string} time RFC 3339. */
export const unixSeconds = (time) => Date.parse(time) / 1000;

/**
 * Formats how long ago something happened.
 * @param {string} time RFC 3339.
 * @param {number} now In Unix seconds.
 */
export const age = (time, now) =>
  now - unixSeconds(time) >= 1 ? `${elapsed(now - unixSeconds(time))} ago` : "just now";

/** @param {number} time In Unix seconds. */
export const hourAndMinute = (time) => minuteFormat.format(time * 1000);

/** @param {number} time In Unix seconds. */
export const timeOfDay = (time) => secondFormat.format(time * 1000);

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);

/**
 * @param {string} query
 * @returns {(text: string) => boolean} Whether a text contains every word of the query.
 */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}
